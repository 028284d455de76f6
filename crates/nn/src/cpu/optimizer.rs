//! The optimizer's state for each trainable parameter, and the update.

use std::collections::{BTreeMap, HashMap};

use dimsight_kernels::{Adam, Muon, Sgd, SimdLevel};
use rayon::prelude::*;

use crate::optimizer::Optimizer;
use crate::params::{ParamSpec, Params};

pub(super) struct OptimizerState(BTreeMap<String, ParamState>);

struct ParamState {
    optimizer: Optimizer,
    learning_rate_scale: f32,
    out_channels: usize,
    first_moment: Vec<f32>,
    /// Only Adam and AdamW have it.
    second_moment: Vec<f32>,
}

impl OptimizerState {
    pub fn new(trainable: Vec<(ParamSpec, Optimizer, f32)>) -> Self {
        let states = trainable.into_iter().map(|(spec, optimizer, learning_rate_scale)| {
            let (count, out_channels) = (spec.element_count(), spec.shape[spec.shape.len() - 1]);
            let is_adam = matches!(optimizer, Optimizer::Adam | Optimizer::AdamW { .. });
            let (first_moment, second_moment) = (vec![0.0; count], vec![0.0; if is_adam { count } else { 0 }]);
            (spec.name, ParamState { optimizer, learning_rate_scale, out_channels, first_moment, second_moment })
        });
        Self(states.collect())
    }

    pub fn contains(&self, name: &str) -> bool {
        self.0.contains_key(name)
    }

    /// Updates the trainable `params`. `step_number` counts from 1.
    pub fn apply_update(
        &mut self,
        simd: SimdLevel,
        step_number: u32,
        learning_rate: f32,
        params: &mut Params,
        gradients: &HashMap<&str, &[f32]>,
    ) {
        // Both maps are sorted by name.
        let trainable: Vec<_> = params.iter_mut().filter(|(name, _)| self.contains(name)).collect();
        let updates: Vec<_> = trainable.into_iter().zip(self.0.values_mut()).collect();
        updates.into_par_iter().with_max_len(1).for_each(|((name, values), state)| {
            let (rate, gradient) = (learning_rate * state.learning_rate_scale, gradients[name]);
            let ParamState { first_moment, second_moment, out_channels, .. } = state;
            let mut run_adam = |weight_decay| {
                Adam { step_count: step_number, weight_decay }.step(
                    simd,
                    rate,
                    values,
                    gradient,
                    first_moment,
                    second_moment,
                )
            };
            match state.optimizer {
                Optimizer::Adam => run_adam(0.0),
                Optimizer::AdamW { weight_decay } => run_adam(weight_decay),
                Optimizer::Sgd { momentum, weight_decay } => {
                    Sgd { momentum, weight_decay }.step(simd, rate, values, gradient, first_moment);
                }
                Optimizer::Muon => {
                    Muon { column_count: *out_channels }.step(simd, rate, values, gradient, first_moment)
                }
            }
        });
    }

    pub fn list_buffers(&self) -> impl Iterator<Item = (String, &Vec<f32>)> {
        self.0
            .iter()
            .flat_map(|(name, state)| format_buffer_names(name).zip([&state.first_moment, &state.second_moment]))
    }

    pub fn list_buffers_mut(&mut self) -> impl Iterator<Item = (String, &mut Vec<f32>)> {
        let states = self.0.iter_mut();
        states.flat_map(|(name, state)| {
            format_buffer_names(name).zip([&mut state.first_moment, &mut state.second_moment])
        })
    }
}

fn format_buffer_names(param_name: &str) -> impl Iterator<Item = String> {
    ["first_moment", "second_moment"].into_iter().map(move |suffix| format!("{param_name}.{suffix}"))
}
