//! Elementwise optimizer steps, each of which updates one parameter tensor.

use rayon::prelude::*;

use crate::SimdLevel;
use crate::simd::with_isa;
use crate::tensor::compute_items_per_task;

/// Gradient descent with momentum, and with weight decay added to the gradient.
#[derive(Clone, Copy, Debug)]
pub struct Sgd {
    pub momentum: f32,
    pub weight_decay: f32,
}

impl Sgd {
    pub fn step(
        self,
        simd_level: SimdLevel,
        learning_rate: f32,
        weights: &mut [f32],
        gradients: &[f32],
        velocities: &mut [f32],
    ) {
        let chunk_len = compute_items_per_task(1);
        let chunks =
            (weights.par_chunks_mut(chunk_len), gradients.par_chunks(chunk_len), velocities.par_chunks_mut(chunk_len));
        chunks.into_par_iter().for_each(|(weights, gradients, velocities)| {
            let Self { momentum, weight_decay } = self;
            with_isa!(simd_level, _isa => {
                for ((weight, gradient), velocity) in weights.iter_mut().zip(gradients).zip(velocities) {
                    *velocity = momentum * *velocity + gradient + weight_decay * *weight;
                    *weight -= learning_rate * *velocity;
                }
            });
        });
    }
}

/// Adam with the default hyperparameters of Kingma and Ba. `step_count` is 1 on the first step.
#[derive(Clone, Copy, Debug)]
pub struct Adam {
    pub step_count: u32,
    /// The decay is decoupled from the gradient, as in AdamW.
    pub weight_decay: f32,
}

impl Adam {
    const BETA1: f32 = 0.9;
    const BETA2: f32 = 0.999;
    const EPSILON: f32 = 1e-8;

    pub fn step(
        self,
        simd_level: SimdLevel,
        learning_rate: f32,
        weights: &mut [f32],
        gradients: &[f32],
        first_moments: &mut [f32],
        second_moments: &mut [f32],
    ) {
        let step_size = learning_rate / (1.0 - Self::BETA1.powf(self.step_count as f32));
        let decay_factor = 1.0 - learning_rate * self.weight_decay;
        let bias_correction = 1.0 / (1.0 - Self::BETA2.powf(self.step_count as f32));
        let chunk_len = compute_items_per_task(1);
        let chunks = (
            weights.par_chunks_mut(chunk_len),
            gradients.par_chunks(chunk_len),
            first_moments.par_chunks_mut(chunk_len),
            second_moments.par_chunks_mut(chunk_len),
        );
        chunks.into_par_iter().for_each(|(weights, gradients, first_moments, second_moments)| {
            let values = weights.iter_mut().zip(gradients).zip(first_moments.iter_mut().zip(second_moments));
            with_isa!(simd_level, _isa => for ((weight, gradient), (first_moment, second_moment)) in values {
                *first_moment = flush_subnormal(Self::BETA1 * *first_moment + (1.0 - Self::BETA1) * gradient);
                *second_moment =
                    flush_subnormal(Self::BETA2 * *second_moment + (1.0 - Self::BETA2) * gradient * gradient);
                let denominator = (*second_moment * bias_correction).sqrt() + Self::EPSILON;
                *weight = *weight * decay_factor - step_size * *first_moment / denominator;
            });
        });
    }
}

/// Flushes tiny values to zero. The moments of a dead unit decay to subnormal numbers, which are about 100 times slower
/// on some CPUs.
#[inline(always)]
pub(crate) fn flush_subnormal(value: f32) -> f32 {
    if value.abs() < 1e-30 { 0.0 } else { value }
}
