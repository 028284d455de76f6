//! Maps a fused graph to kernel calls. It adds two fusions: a pool into the step before it, and a norm and an activation
//! into the depthwise convolution after them.

use dimsight_kernels::{self as kernels, Activation, ChannelStats, DepthwiseConv, DirectConv, SimdLevel};

use super::convert::{convert_conv, convert_pool};
use super::step::{BatchNormConfig, Kernel, Step};
use crate::backend::TrainingConfig;
use crate::graph::{Conv, Graph, Op, Pool, Shape, ValueId};
use crate::params::{ParamKind, Params};
use crate::passes::liveness::count_uses;
use crate::passes::{AffineParams, FusedGraph, FusedNode, fuse_for_training};

pub(super) struct ExecutionPlan {
    pub input_shape: kernels::Shape,
    pub steps: Vec<Step>,
    pub outputs: Vec<ValueId>,
    /// For each value, whether a trainable parameter affects it.
    pub requires_gradient: Vec<bool>,
}

impl ExecutionPlan {
    pub fn for_inference(simd: SimdLevel, fused: &FusedGraph, params: &Params) -> Self {
        Planner { simd, params, config: None }.build_plan(fused)
    }

    pub fn for_training(simd: SimdLevel, graph: &Graph, params: &Params, config: &TrainingConfig) -> Self {
        let planner = Planner { simd, params, config: Some(config) };
        let mut requires_gradient = vec![false];
        for node in graph.nodes() {
            let is_affected = node.inputs.iter().any(|&input| requires_gradient[input]);
            requires_gradient.push(is_affected || planner.is_trainable(&node.name));
        }
        let is_foldable =
            |index: usize| !requires_gradient[index + 1] && !planner.uses_batch_stats(&graph.nodes()[index].name);
        planner.build_plan(&fuse_for_training(graph, is_foldable))
    }

    pub fn count_uses(&self) -> Vec<usize> {
        count_uses(
            self.requires_gradient.len(),
            self.steps.iter().flat_map(Step::list_uses).chain(self.outputs.clone()),
        )
    }
}

struct Planner<'a> {
    simd: SimdLevel,
    params: &'a Params,
    /// `None` plans for inference.
    config: Option<&'a TrainingConfig>,
}

impl Planner<'_> {
    fn is_param_trainable(&self, name: &String) -> bool {
        self.config.iter().flat_map(|config| &config.param_groups).any(|group| group.names.contains(name))
    }

    fn is_trainable(&self, node_name: &str) -> bool {
        format_param_names(node_name).iter().any(|name| self.is_param_trainable(name))
    }

    fn uses_batch_stats(&self, node_name: &str) -> bool {
        self.config.is_some_and(|config| !config.frozen_batch_norms.iter().any(|name| name == node_name))
    }

    fn build_plan(&self, fused: &FusedGraph) -> ExecutionPlan {
        let use_counts = fused.count_uses();
        let mut plan = ExecutionPlan {
            input_shape: fused.input_shape.into(),
            steps: Vec::new(),
            outputs: fused.outputs.clone(),
            requires_gradient: vec![false; use_counts.len()],
        };
        let mut nodes = fused.nodes.iter().zip(1..).peekable();
        while let Some((node, value)) = nodes.next() {
            let next =
                nodes.peek().map(|&(next, _)| next).filter(|next| next.inputs == [value] && use_counts[value] == 1);
            let needs_input_gradient = node.inputs.iter().any(|&input| plan.requires_gradient[input]);
            let (kernels, absorbs_pool) =
                self.select_kernels(node, next.and_then(|next| find_fusable_pool(node, next)), needs_input_gradient);
            let (last, output) = nodes.next_if(|_| absorbs_pool).unwrap_or((node, value));
            self.push_steps(&mut plan, node, kernels, output, last.output_shape, use_counts[node.inputs[0]] == 1);
        }
        plan
    }

    /// Returns the one or two kernels that compute `node`, and whether they also compute `next_pool`.
    fn select_kernels(
        &self,
        node: &FusedNode,
        next_pool: Option<kernels::Pool>,
        needs_input_gradient: bool,
    ) -> (Vec<Kernel>, bool) {
        let activation = node.activation.map_or(Activation::Identity, Activation::from);
        let create_epilogue = |batch_norm| Kernel::NormActivationPool {
            batch_norm,
            activation,
            pool: next_pool.unwrap_or(kernels::Pool::NONE),
        };
        // Before a pool, the ReLU is cheaper as part of the pool.
        let relu = activation == Activation::Relu && next_pool.is_none();
        // Kernels that apply any activation do not keep its input, which the backward pass needs.
        let has_backward = needs_input_gradient || self.is_trainable(&node.name);
        let is_fused = !has_backward && activation.is_fusable();
        let inner_activation = if is_fused { activation } else { Activation::Identity };
        let create_direct_conv = |conv: Conv, input_shape| {
            let AffineParams { weight, bias } = node.compute_folded_params(self.params);
            let mut conv = DirectConv::new(self.simd, convert_conv(conv, input_shape), conv.group, inner_activation);
            conv.pack_weights(&weight, &bias, needs_input_gradient);
            (Kernel::DirectConv(conv), is_fused)
        };
        let (kernel, applies_activation) = match node.op {
            Op::Conv(conv) if !is_linear_layer(conv, node.input_shape) => {
                let params = convert_conv(conv, node.input_shape);
                if conv.is_depthwise(node.input_shape) && DepthwiseConv::is_supported(params) {
                    (Kernel::DepthwiseConv { params, activation: inner_activation }, is_fused)
                } else if conv.group > 1 || DirectConv::is_faster(params) {
                    create_direct_conv(conv, node.input_shape)
                } else {
                    let AffineParams { weight, bias } = node.compute_folded_params(self.params);
                    let mut conv = Box::new(kernels::Conv::new(self.simd, params, relu));
                    conv.pack_weights(&weight, &bias);
                    let is_fusable = self.config.is_none() && next_pool == Some(kernels::Pool::MAX_2X2);
                    if is_fusable && conv.fuse_max_pool(activation == Activation::Relu) {
                        return (vec![Kernel::Conv { conv, relu }], true);
                    }
                    (Kernel::Conv { conv, relu }, relu)
                }
            }
            Op::Conv(_) | Op::Linear { .. } if !has_backward && benefits_from_packing(node) => {
                create_direct_conv(Conv::new(node.output_shape.channels, 1, 1), node.input_shape)
            }
            Op::Conv(_) | Op::Linear { .. } | Op::RandomProjection { .. } => (Kernel::Linear { relu }, relu),
            Op::BatchNorm { epsilon } => {
                let [means, variances] = [ParamKind::RunningMean, ParamKind::RunningVariance]
                    .map(|kind| self.params.node_param(&node.name, kind));
                let stats = means.iter().zip(variances).map(|(&mean, &variance)| ChannelStats { mean, variance });
                let running_stats = (!self.uses_batch_stats(&node.name)).then(|| stats.collect());
                return (vec![create_epilogue(Some(BatchNormConfig { epsilon, running_stats }))], next_pool.is_some());
            }
            Op::Activation { .. } | Op::Identity => return (vec![create_epilogue(None)], next_pool.is_some()),
            Op::Pool(Pool { window: Some(window), .. }) if !window.is_tiled() => {
                let pool = kernels::PaddedMaxPool { kernel_size: window.kernel_shape[0], stride: window.strides[0] };
                (Kernel::PaddedMaxPool(pool), false)
            }
            Op::Pool(pool) => {
                let pool = convert_pool(pool, node.input_shape);
                (Kernel::NormActivationPool { batch_norm: None, activation: Activation::Identity, pool }, false)
            }
            Op::Upsample { scale } => (Kernel::Upsample { scale }, false),
            Op::Dropout { ratio } => (Kernel::Dropout { ratio, node_index: node.source_index }, false),
            Op::Add => (Kernel::Add { addend: node.inputs[1] }, false),
            Op::Mul => (Kernel::Mul { gates: node.inputs[1] }, false),
        };
        let needs_epilogue = activation != Activation::Identity && !applies_activation;
        let kernels = std::iter::once(kernel).chain(needs_epilogue.then(|| create_epilogue(None)));
        (kernels.collect(), needs_epilogue && next_pool.is_some())
    }

    /// Returns the alternative to a trainable direct convolution that splits images into regions.
    fn create_small_batch_kernel(&self, node: &FusedNode, kernel: &Kernel) -> Option<(usize, Kernel)> {
        let (Op::Conv(conv @ Conv { group: 1, .. }), Kernel::DirectConv(_)) = (node.op, kernel) else { return None };
        self.is_trainable(&node.name).then(|| {
            let conv = Box::new(kernels::Conv::new(self.simd, convert_conv(conv, node.input_shape), false));
            (self.simd.lanes() / 2, Kernel::Conv { conv, relu: false })
        })
    }

    /// Appends a step for each of `kernels`. The last writes `output`, and any earlier one a new value.
    fn push_steps(
        &self,
        plan: &mut ExecutionPlan,
        node: &FusedNode,
        kernels: Vec<Kernel>,
        output: ValueId,
        output_shape: Shape,
        is_only_reader: bool,
    ) {
        let (mut input, mut input_shape, last_index) = (node.inputs[0], node.input_shape, kernels.len() - 1);
        let mut needs_input_gradient = node.inputs.iter().any(|&input| plan.requires_gradient[input]);
        for (index, kernel) in kernels.into_iter().enumerate() {
            let (output, output_shape) = if index == last_index {
                (output, output_shape)
            } else {
                plan.requires_gradient.push(false);
                (plan.requires_gradient.len() - 1, node.output_shape)
            };
            let is_prologue = |last: &mut Step| {
                last.output == input
                    && matches!(last.kernel, Kernel::NormActivationPool { pool: kernels::Pool::NONE, .. })
            };
            let takes_prologue = is_only_reader && matches!(kernel, Kernel::DepthwiseConv { .. });
            let prologue = plan.steps.pop_if(|last| takes_prologue && is_prologue(last)).map(Box::new);
            let has_fixed_params = matches!(kernel, Kernel::Linear { .. } | Kernel::DepthwiseConv { .. })
                && (node.has_folded_batch_norm() || matches!(node.op, Op::RandomProjection { .. }));
            let step = plan.steps.push_mut(Step {
                small_batch_kernel: self.create_small_batch_kernel(node, &kernel),
                kernel,
                input: prologue.as_ref().map_or(input, |prologue| prologue.input),
                prologue,
                node_name: node.name.clone(),
                param_names: format_param_names(&node.name),
                fixed_params: has_fixed_params.then(|| node.compute_folded_params(self.params)),
                output,
                input_shape: input_shape.into(),
                output_shape: output_shape.into(),
                is_trainable: index == 0 && self.is_trainable(&node.name),
                needs_input_gradient,
                stats: Vec::new(),
                gradients: AffineParams::default(),
            });
            if index == 0 && step.has_backward() {
                let lens = [
                    node.op.compute_weight_shape(input_shape).map_or(0, |shape| shape.iter().product()),
                    output_shape.channels,
                ];
                // This kernel skips the gradients for which it has no buffer.
                let skips_frozen = matches!(step.kernel, Kernel::DirectConv(_));
                let [weight, bias] = [0, 1].map(|index| {
                    if skips_frozen && !self.is_param_trainable(&step.param_names[index]) {
                        Vec::new()
                    } else {
                        vec![0.0; lens[index]]
                    }
                });
                step.gradients = AffineParams { weight, bias };
            }
            plan.requires_gradient[output] = step.has_backward();
            (input, input_shape, needs_input_gradient) = (output, output_shape, step.has_backward());
        }
    }
}

fn format_param_names(node_name: &str) -> [String; 2] {
    [ParamKind::Weight, ParamKind::Bias].map(|kind| kind.format_name(node_name))
}

/// Returns whether `conv` is a fully connected layer, as in a squeeze-excite block. The weights have the same order.
fn is_linear_layer(conv: Conv, input: Shape) -> bool {
    input.pixel_count() == 1 && conv.kernel_size() == 1 && conv.group == 1
}

/// Returns whether a frozen, fully connected node is faster as a direct convolution. That reads packed weights in order,
/// but once for each group of images, so they must stay in cache.
fn benefits_from_packing(node: &FusedNode) -> bool {
    let (input, out_features) = (node.input_shape, node.output_shape.channels);
    input.pixel_count() == 1 && out_features >= 32 && input.channels * out_features <= 1 << 21
}

/// Returns `next` if it is a pool that one kernel can compute together with the activation of `node`.
fn find_fusable_pool(node: &FusedNode, next: &FusedNode) -> Option<kernels::Pool> {
    let Op::Pool(pool) = next.op else { return None };
    let is_tiled = pool.resolve_window(next.input_shape).is_tiled();
    let is_lower_bound = node.activation.is_none_or(|activation| Activation::from(activation).is_lower_bound());
    let pool = convert_pool(pool, next.input_shape);
    (is_tiled && (is_lower_bound || pool.kind == kernels::PoolKind::Average)).then_some(pool)
}
