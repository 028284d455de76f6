//! Runs an execution plan forward and backward on a batch, with one sample in each SIMD lane.

use dimsight_kernels::{self as kernels, ChannelStats, DepthwiseConv, Gradients, Linear, SimdLevel, Tensor};

use super::plan::ExecutionPlan;
use super::step::{Kernel, Step};
use super::tensor_pool::TensorPool;
use crate::backend::derive_dropout_seed;
use crate::graph::{Graph, ValueId};
use crate::loss::TensorWriter;
use crate::params::Params;
use crate::passes::AffineParams;

pub(super) struct BatchExecutor {
    plan: ExecutionPlan,
    pub pool: TensorPool,
}

impl BatchExecutor {
    pub fn new(simd: SimdLevel, plan: ExecutionPlan) -> Self {
        Self { pool: TensorPool::new(simd, plan.count_uses()), plan }
    }

    /// Returns the graph's outputs. Only trainable parameters may differ from those that the plan was built with.
    pub fn forward(&mut self, params: &Params, batch_size: usize, write_input: TensorWriter, seed: u32) -> Vec<Tensor> {
        let mut input = self.pool.allocate(self.plan.input_shape, batch_size);
        input.fill(write_input);
        self.pool.insert(Graph::INPUT, input);
        // Outside the thread pool, each kernel would wait for a thread to wake.
        rayon::scope(|_| {
            for step in &mut self.plan.steps {
                let output = run_forward(step, &mut self.pool, params, batch_size, seed);
                self.pool.insert(step.output, output);
            }
        });
        self.plan.outputs.iter().map(|&output| self.pool.take(output)).collect()
    }

    /// Computes the parameter gradients from those of the last forward pass's outputs. `seed` must be that pass's.
    pub fn backward(&mut self, params: &Params, output_gradients: Vec<Tensor>, seed: u32) {
        let ExecutionPlan { steps, outputs, requires_gradient, .. } = &mut self.plan;
        let mut gradients = GradientSums { requires_gradient, sums: requires_gradient.iter().map(|_| None).collect() };
        for (&output, gradient) in outputs.iter().zip(output_gradients) {
            gradients.accumulate(&mut self.pool, output, gradient);
        }
        rayon::scope(|_| {
            for step in steps.iter_mut().rev().filter(|step| step.has_backward()) {
                run_backward(step, &mut self.pool, params, &mut gradients, seed);
            }
        });
    }

    /// Returns the name and the last gradient of the weight and the bias of each trainable node.
    pub fn list_gradients(&self) -> impl Iterator<Item = (&str, &[f32])> {
        self.iter_steps().filter(|step| step.is_trainable).flat_map(|step| {
            let ([weight_name, bias_name], AffineParams { weight, bias }) = (&step.param_names, &step.gradients);
            [(weight_name.as_str(), &weight[..]), (bias_name.as_str(), &bias[..])]
        })
    }

    /// Returns the name of each batch norm that measures its batch, and the last statistics.
    pub fn list_batch_stats(&self) -> impl Iterator<Item = (&str, &[ChannelStats])> {
        self.iter_steps().filter_map(|step| {
            let Kernel::NormActivationPool { batch_norm: Some(config), .. } = &step.kernel else { return None };
            config.running_stats.is_none().then_some((step.node_name.as_str(), &step.stats[..]))
        })
    }

    /// Yields every step, prologues included.
    fn iter_steps(&self) -> impl Iterator<Item = &Step> {
        self.plan.steps.iter().flat_map(|step| step.prologue.as_deref().into_iter().chain([step]))
    }
}

/// The gradient of each value, summed over its readers.
struct GradientSums<'a> {
    requires_gradient: &'a [bool],
    sums: Vec<Option<Tensor>>,
}

impl GradientSums<'_> {
    fn accumulate(&mut self, pool: &mut TensorPool, value: ValueId, gradient: Tensor) {
        match &mut self.sums[value] {
            _ if !self.requires_gradient[value] => pool.recycle(gradient),
            Some(sum) => {
                kernels::add(sum, &gradient);
                pool.recycle(gradient);
            }
            empty @ None => *empty = Some(gradient),
        }
    }
}

fn run_forward(step: &mut Step, pool: &mut TensorPool, params: &Params, batch_size: usize, seed: u32) -> Tensor {
    if step.is_trainable {
        step.pack_weights(params, batch_size);
    }
    let ([weights, bias], norm_kernel, mut stats) =
        (step.get_params(params), step.bind_norm_kernel(params), Vec::new());
    let mut run_out_of_place = |kernel: &mut dyn FnMut(&Tensor, &mut Tensor)| {
        let mut output = pool.allocate(step.output_shape, batch_size);
        kernel(pool.get(step.input), &mut output);
        pool.release(step.input);
        output
    };
    let output = match *step.select_kernel(batch_size) {
        Kernel::Conv { ref conv, .. } => run_out_of_place(&mut |input, output| conv.forward(input, output)),
        Kernel::DirectConv(ref conv) => run_out_of_place(&mut |input, output| conv.forward(input, output)),
        Kernel::DepthwiseConv { params, activation } => {
            let conv = DepthwiseConv { params, weights, bias, prologue: norm_kernel, activation };
            run_out_of_place(&mut |input, output| stats = conv.forward(input, output))
        }
        Kernel::Linear { relu } => {
            run_out_of_place(&mut |input, output| Linear { weights, bias, relu }.forward(input, output))
        }
        Kernel::NormActivationPool { .. } => {
            run_out_of_place(&mut |input, output| stats = norm_kernel.forward(input, output))
        }
        Kernel::PaddedMaxPool(kernel) => run_out_of_place(&mut |input, output| kernel.forward(input, output)),
        Kernel::Upsample { scale } => run_out_of_place(&mut |input, output| kernels::upsample(input, scale, output)),
        Kernel::Dropout { ratio, node_index } => {
            let mut values = pool.take(step.input);
            kernels::dropout(&mut values, ratio, derive_dropout_seed(seed, node_index));
            values
        }
        Kernel::Add { addend } => {
            let mut sum = pool.take(step.input);
            kernels::add(&mut sum, pool.get(addend));
            pool.release(addend);
            sum
        }
        Kernel::Mul { gates } => {
            let mut product = pool.allocate(step.output_shape, batch_size);
            kernels::multiply_channels(pool.get(step.input), pool.get(gates), &mut product);
            pool.release(step.input);
            pool.release(gates);
            product
        }
    };
    if let Some(norm_step) = step.find_norm_step() {
        norm_step.stats = stats;
    }
    output
}

/// Stores the step's parameter gradients, and adds the gradients of its inputs to `sums`.
fn run_backward(step: &mut Step, pool: &mut TensorPool, params: &Params, sums: &mut GradientSums, seed: u32) {
    let mut gradient = sums.sums[step.output].take().expect("every value contributes to an output");
    let (mut param_gradients, mut norm_gradients) = (std::mem::take(&mut step.gradients), Vec::new());
    let ([weights, bias], norm_kernel, batch_size) =
        (step.get_params(params), step.bind_norm_kernel(params), gradient.batch_size());
    let stats = &step.prologue.as_deref().unwrap_or(step).stats;
    let mut run_weighted = |relu: bool, kernel: &mut dyn FnMut(&Tensor, Option<&Tensor>, Gradients)| {
        let mut input_gradient = step.needs_input_gradient.then(|| pool.allocate(step.input_shape, batch_size));
        let AffineParams { weight, bias } = &mut param_gradients;
        let gradients = Gradients { weights: weight, bias, input: input_gradient.as_mut() };
        kernel(pool.get(step.input), relu.then(|| pool.get(step.output)), gradients);
        pool.release(step.input);
        if relu {
            pool.release(step.output);
        }
        input_gradient
    };
    let input_gradient = match *step.select_kernel(batch_size) {
        Kernel::Conv { ref conv, relu } => {
            run_weighted(relu, &mut |input, output, gradients| conv.backward(input, output, &gradient, gradients))
        }
        Kernel::DirectConv(ref conv) => {
            run_weighted(false, &mut |input, _, gradients| conv.backward(input, &gradient, gradients))
        }
        Kernel::Linear { relu } => run_weighted(relu, &mut |input, output, gradients| {
            Linear { weights, bias, relu }.backward(input, output, &mut gradient, gradients);
        }),
        Kernel::DepthwiseConv { params, activation } => {
            let (conv, mut values) =
                (DepthwiseConv { params, weights, bias, prologue: norm_kernel, activation }, pool.take(step.input));
            let AffineParams { weight, bias } = &mut param_gradients;
            norm_gradients = conv.backward(stats, &mut values, &gradient, weight, bias);
            Some(values)
        }
        Kernel::NormActivationPool { .. } => {
            let mut values = pool.take(step.input);
            norm_gradients = norm_kernel.backward(stats, &mut values, &gradient);
            Some(values)
        }
        Kernel::PaddedMaxPool(kernel) => {
            let mut input_gradient = pool.allocate(step.input_shape, batch_size);
            kernel.backward(pool.get(step.input), &gradient, &mut input_gradient);
            pool.release(step.input);
            Some(input_gradient)
        }
        Kernel::Upsample { scale } => {
            let mut input_gradient = pool.allocate(step.input_shape, batch_size);
            kernels::upsample_backward(&gradient, scale, &mut input_gradient);
            Some(input_gradient)
        }
        Kernel::Dropout { ratio, node_index } => {
            kernels::dropout(&mut gradient, ratio, derive_dropout_seed(seed, node_index));
            return sums.accumulate(pool, step.input, gradient);
        }
        Kernel::Add { addend } => {
            let copy = pool.copy(&gradient);
            sums.accumulate(pool, addend, copy);
            return sums.accumulate(pool, step.input, gradient);
        }
        Kernel::Mul { gates } => {
            let mut gate_values = pool.take(gates);
            kernels::multiply_channels_backward(pool.get(step.input), &mut gate_values, &mut gradient);
            pool.release(step.input);
            sums.accumulate(pool, gates, gate_values);
            return sums.accumulate(pool, step.input, gradient);
        }
    };
    pool.recycle(gradient);
    if let Some(input_gradient) = input_gradient {
        sums.accumulate(pool, step.input, input_gradient);
    }
    step.gradients = param_gradients;
    if let Some(norm_step) = step.find_norm_step() {
        (norm_step.gradients.weight, norm_step.gradients.bias) = norm_gradients.into_iter().unzip();
    }
}
