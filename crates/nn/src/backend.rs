//! The interface between networks and the hardware that runs them.

use std::collections::HashMap;
use std::sync::Arc;

use crate::error::{Error, Result};
use crate::graph::{Graph, Shape};
use crate::loss::{Loss, LossTerm, TensorWriter};
use crate::optimizer::{Optimizer, ParamGroup};
use crate::params::{ParamSpec, Params};
use crate::quantization::QuantizedGraph;

/// Creates sessions on one device.
pub trait Backend: Send + Sync {
    /// Returns the number of samples that are computed together. Memory use rounds a batch up to a multiple of it.
    fn batch_alignment(&self) -> usize;

    /// Creates a session that maps samples in channel, row, column order to the first output of `graph`.
    fn create_inference_session(
        &self,
        graph: &Graph,
        params: Arc<Params>,
        lifetime: SessionLifetime,
    ) -> Result<Box<dyn InferenceSession>>;

    /// Creates a session that maps bytes in row, column, channel order to integer logits.
    fn create_quantized_session(&self, graph: Arc<QuantizedGraph>) -> Result<Box<dyn InferenceSession<u8, i32>>>;

    /// Creates a session that maps a sample to every value of the graph as [`crate::passes::fuse_for_inference`]
    /// returns it, the input first. Each value is in row, column, channel order.
    fn create_tracing_session(
        &self,
        graph: &Graph,
        params: &Params,
    ) -> Result<Box<dyn InferenceSession<f32, Vec<f32>>>>;

    fn create_training_session(
        &self,
        graph: &Graph,
        params: &Params,
        config: &TrainingConfig,
    ) -> Result<Box<dyn TrainingSession>>;
}

/// Tells a back end whether preparing the weights for low latency will be repaid.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SessionLifetime {
    /// The session serves one job.
    Transient,
    /// The session serves many calls, such as one for each frame of a camera.
    Persistent,
}

/// Runs a network on batches. Several threads may use one session at once.
pub trait InferenceSession<Input = f32, Output = f32>: Send + Sync {
    /// Returns the batch size at which throughput peaks. Callers that split a job use multiples of it.
    fn preferred_batch_size(&self) -> usize;

    /// Returns the outputs of `sample_count` samples, concatenated. Memory use is bounded for any `sample_count`,
    /// apart from the result.
    fn run(&self, sample_count: usize, write_input: TensorWriter<Input>) -> Result<Vec<Output>>;
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct TrainingConfig {
    pub param_groups: Vec<ParamGroup>,
    /// The names of batch norm nodes that use their running statistics and do not update them.
    pub frozen_batch_norms: Vec<String>,
    /// Whether matrix products may round their factors to 16 bits, on devices where that is faster.
    pub allows_reduced_precision: bool,
}

impl TrainingConfig {
    /// Validates all names, and returns each trainable parameter with its optimizer and its learning rate scale.
    pub fn resolve_groups(&self, graph: &Graph) -> Result<Vec<(ParamSpec, Optimizer, f32)>> {
        self.frozen_batch_norms.iter().try_for_each(|name| graph.find_value(name).map(drop))?;
        let specs = graph.list_params().into_iter().filter(|spec| spec.kind.is_trainable());
        let mut unassigned: HashMap<_, _> = specs.map(|spec| (spec.name.clone(), spec)).collect();
        let members = self.param_groups.iter().flat_map(|group| group.names.iter().map(move |name| (name, group)));
        let resolved = members.map(|(name, group)| {
            let spec = unassigned.remove(name).ok_or_else(|| {
                Error::mismatch(format!("{name:?} is not a trainable parameter of the graph, or is in two groups"))
            })?;
            Ok((spec, group.optimizer, group.learning_rate_scale))
        });
        resolved.collect()
    }
}

#[derive(Clone, Copy)]
pub struct TrainingBatch<'a> {
    pub sample_count: usize,
    pub write_input: TensorWriter<'a>,
    /// Each output of the graph needs at least one term.
    pub loss_terms: &'a [LossTerm<'a>],
    pub dropout_seed: u32,
}

impl<'a> TrainingBatch<'a> {
    /// Returns the loss terms of each output of `graph`, after validating them.
    pub fn group_terms(&self, graph: &Graph) -> Result<Vec<Vec<LossTerm<'a>>>> {
        let names: Vec<_> = graph.outputs().iter().map(|&output| graph.value_name(output)).collect();
        let select_terms = |name: &&str| self.loss_terms.iter().copied().filter(|term| term.output == *name).collect();
        let groups: Vec<Vec<_>> = names.iter().map(select_terms).collect();
        if groups.iter().any(Vec::is_empty) || groups.iter().map(Vec::len).sum::<usize>() < self.loss_terms.len() {
            let actual: Vec<_> = self.loss_terms.iter().map(|term| term.output).collect();
            return Err(Error::mismatch(format!("the loss terms are on {actual:?}, expected each of {names:?}")));
        }
        for (terms, &output) in groups.iter().zip(graph.outputs()) {
            let node = &graph.nodes()[output - 1];
            let expected = node.output_shape.element_count();
            for term in terms {
                if let Loss::CosineDistance { center, .. } = term.loss
                    && center.len() != expected
                {
                    let message = format!("the center of its loss has {} values, expected {expected}", center.len());
                    return Err(Error::mismatch(message).at_node(&node.name));
                }
            }
        }
        Ok(groups)
    }
}

/// Gives each dropout node a separate mask.
pub fn derive_dropout_seed(seed: u32, node_index: usize) -> u32 {
    seed.wrapping_add((node_index as u32) << 20)
}

/// Returns the weight of a batch in the running statistics. `step_number` counts from 1. The first batches are averaged
/// equally, so that short runs work.
pub fn compute_batch_norm_momentum(step_number: usize) -> f32 {
    (1.0 / step_number as f32).max(0.1)
}

/// Everything that later training steps depend on.
#[derive(Clone, Debug, PartialEq)]
pub struct TrainingState {
    pub step_count: usize,
    /// The parameters under their names, and the optimizer's buffers as `NAME.first_moment` and `NAME.second_moment`.
    pub tensors: Params,
}

/// Owns the parameters and the optimizer state of a network on a device.
pub trait TrainingSession: Send {
    /// Returns the graph at the current input shape.
    fn graph(&self) -> &Graph;

    /// Runs the forward pass, the backward pass and the update. Returns the weighted sum of the losses.
    fn train_step(&mut self, batch: TrainingBatch, learning_rate: f32) -> Result<f32>;

    /// Continues with inputs of another height and width, which must not change the shape of any parameter.
    fn set_input_shape(&mut self, input_shape: Shape) -> Result<()>;

    /// Copies the parameters from the device.
    fn download_params(&self) -> Result<Params>;

    /// Copies the last step's gradient of each parameter that is in a group.
    fn download_gradients(&self) -> Result<Params>;

    fn export_state(&self) -> Result<TrainingState>;

    /// Resumes from a state that a session with the same graph and configuration exported.
    fn import_state(&mut self, state: &TrainingState) -> Result<()>;
}
