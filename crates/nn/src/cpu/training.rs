//! A training session on the CPU.

use dimsight_kernels::{self as kernels, SimdLevel, Tensor};

use super::batch_executor::BatchExecutor;
use super::optimizer::OptimizerState;
use super::plan::ExecutionPlan;
use crate::backend::{TrainingBatch, TrainingConfig, TrainingSession, TrainingState, compute_batch_norm_momentum};
use crate::error::Result;
use crate::graph::{Graph, Shape};
use crate::loss::{Loss, LossTerm};
use crate::params::{ParamKind, Params};

pub(super) struct CpuTrainingSession {
    simd: SimdLevel,
    graph: Graph,
    config: TrainingConfig,
    params: Params,
    executor: BatchExecutor,
    optimizer: OptimizerState,
    step_count: usize,
}

impl CpuTrainingSession {
    pub fn new(simd: SimdLevel, graph: &Graph, initial_params: &Params, config: &TrainingConfig) -> Result<Self> {
        initial_params.validate(graph)?;
        let (optimizer, mut params) = (OptimizerState::new(config.resolve_groups(graph)?), Params::default());
        params.copy_nodes(initial_params, graph.nodes());
        let executor = BatchExecutor::new(simd, ExecutionPlan::for_training(simd, graph, &params, config));
        Ok(Self { simd, graph: graph.clone(), config: config.clone(), params, executor, optimizer, step_count: 0 })
    }

    fn rebuild_executor(&mut self) {
        let plan = ExecutionPlan::for_training(self.simd, &self.graph, &self.params, &self.config);
        self.executor = BatchExecutor::new(self.simd, plan);
    }

    /// Replaces `output` with the gradient of the sum of `terms`, and returns that sum.
    fn evaluate_terms(&mut self, terms: &[LossTerm], output: &mut Tensor) -> f32 {
        let [term, other_terms @ ..] = terms else { return 0.0 };
        let other_gradient = (!other_terms.is_empty()).then(|| self.executor.pool.copy(output));
        let mut loss = term.weight * self.evaluate_loss(term.loss, output);
        if term.weight != 1.0 {
            kernels::scale(output, term.weight);
        }
        if let Some(mut gradient) = other_gradient {
            loss += self.evaluate_terms(other_terms, &mut gradient);
            kernels::add(output, &gradient);
            self.executor.pool.recycle(gradient);
        }
        loss
    }

    fn evaluate_loss(&mut self, loss: Loss, output: &mut Tensor) -> f32 {
        match loss {
            Loss::CrossEntropy { labels, label_smoothing } => {
                kernels::cross_entropy_loss(output, labels, label_smoothing)
            }
            Loss::CosineDistance { write_target, center } => {
                kernels::cosine_distance_loss(output, write_target, center)
            }
            Loss::MeanSquaredError { write_target } => {
                let mut target = self.executor.pool.allocate(output.shape(), output.batch_size());
                target.fill(write_target);
                let loss = kernels::mse_loss(output, &target);
                self.executor.pool.recycle(target);
                loss
            }
        }
    }

    fn update_running_stats(&mut self) {
        let momentum = compute_batch_norm_momentum(self.step_count);
        for (name, stats) in self.executor.list_batch_stats() {
            let means = self.params.node_param_mut(name, ParamKind::RunningMean).iter_mut();
            means.zip(stats).for_each(|(mean, batch)| *mean += momentum * (batch.mean - *mean));
            let variances = self.params.node_param_mut(name, ParamKind::RunningVariance).iter_mut();
            variances.zip(stats).for_each(|(variance, batch)| *variance += momentum * (batch.variance - *variance));
        }
    }
}

impl TrainingSession for CpuTrainingSession {
    fn graph(&self) -> &Graph {
        &self.graph
    }

    fn train_step(&mut self, batch: TrainingBatch, learning_rate: f32) -> Result<f32> {
        let (terms, seed) = (batch.group_terms(&self.graph)?, batch.dropout_seed);
        let mut outputs = self.executor.forward(&self.params, batch.sample_count, batch.write_input, seed);
        let loss = terms.iter().zip(&mut outputs).map(|(terms, output)| self.evaluate_terms(terms, output)).sum();
        self.executor.backward(&self.params, outputs, seed);
        self.step_count += 1;
        let gradients = self.executor.list_gradients().collect();
        self.optimizer.apply_update(self.simd, self.step_count as u32, learning_rate, &mut self.params, &gradients);
        self.update_running_stats();
        Ok(loss)
    }

    fn set_input_shape(&mut self, input_shape: Shape) -> Result<()> {
        if input_shape != self.graph.input_shape() {
            let graph = self.graph.with_input_shape(input_shape)?;
            self.params.validate(&graph)?;
            self.graph = graph;
            self.rebuild_executor();
        }
        Ok(())
    }

    fn download_params(&self) -> Result<Params> {
        Ok(self.params.clone())
    }

    fn download_gradients(&self) -> Result<Params> {
        let gradients = self.executor.list_gradients().filter(|(name, _)| self.optimizer.contains(name));
        Ok(gradients.map(|(name, values)| (name.into(), values.into())).collect())
    }

    fn export_state(&self) -> Result<TrainingState> {
        let mut tensors = self.params.clone();
        let buffers = self.optimizer.list_buffers().filter(|(_, values)| !values.is_empty());
        buffers.for_each(|(name, values)| tensors.insert(name, values.clone()));
        Ok(TrainingState { step_count: self.step_count, tensors })
    }

    fn import_state(&mut self, TrainingState { step_count, tensors }: &TrainingState) -> Result<()> {
        tensors.validate(&self.graph)?;
        for (name, values) in self.optimizer.list_buffers_mut() {
            *values = tensors.get_sized(&name, values.len())?.into();
        }
        self.params.copy_nodes(tensors, self.graph.nodes());
        self.step_count = *step_count;
        // The execution plan holds a separate copy of frozen parameters.
        self.rebuild_executor();
        Ok(())
    }
}
