//! The fusion pass, which merges batch norms and activations into the preceding node.
//!
//! Every executor and exporter starts from its result. It depends on the graph alone, so the cost on a device is known
//! before training.

use std::borrow::Cow;

use super::liveness::{compute_peak_size, count_uses};
use crate::graph::{Activation, Conv, Graph, Node, Op, Shape, ValueId};
use crate::layout::transpose;
use crate::params::{ParamKind, Params, generate_projection};

/// A node, then optionally a folded batch norm, then optionally an activation.
#[derive(Clone, Debug, PartialEq)]
pub struct FusedNode {
    /// The name of the first source node, and its index in the source graph.
    pub name: String,
    pub source_index: usize,
    /// A source [`Op::Activation`] that cannot be merged becomes [`Op::Identity`] with an `activation`.
    pub op: Op,
    pub inputs: Vec<ValueId>,
    pub input_shape: Shape,
    pub output_shape: Shape,
    pub activation: Option<Activation>,
    /// The name and epsilon of the batch norm that is folded into the weights.
    folded_batch_norm: Option<(String, f32)>,
}

/// Value 0 is the input, and node `i` produces value `i + 1`.
#[derive(Clone, Debug, PartialEq)]
pub struct FusedGraph {
    pub input_shape: Shape,
    pub nodes: Vec<FusedNode>,
    /// These correspond to the source graph's outputs.
    pub outputs: Vec<ValueId>,
}

/// The weights and biases of a fused node. The last dimension of `weight` is the output channel.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct AffineParams {
    pub weight: Vec<f32>,
    pub bias: Vec<f32>,
}

/// Folds every batch norm that can be folded, and removes dropout.
pub fn fuse_for_inference(graph: &Graph) -> FusedGraph {
    fuse_nodes(graph, false, |_| true)
}

/// Keeps dropout, and folds only the batch norms for whose node index `is_foldable` is true.
pub(crate) fn fuse_for_training(graph: &Graph, is_foldable: impl Fn(usize) -> bool) -> FusedGraph {
    fuse_nodes(graph, true, is_foldable)
}

fn fuse_nodes(graph: &Graph, keeps_dropout: bool, is_foldable: impl Fn(usize) -> bool) -> FusedGraph {
    let uses = graph.nodes().iter().flat_map(|node| &node.inputs).chain(graph.outputs());
    let use_counts = count_uses(graph.nodes().len() + 1, uses.copied());
    let (mut nodes, mut fused_ids) = (Vec::<FusedNode>::new(), vec![Graph::INPUT]);
    // The last fused node can absorb the next source node only while nothing else reads the value between them.
    let mut is_open = false;
    for (index, node) in graph.nodes().iter().enumerate() {
        is_open &= node.inputs[0] == index && use_counts[index] == 1;
        let is_no_op = node.op == Op::Identity || (!keeps_dropout && matches!(node.op, Op::Dropout { .. }));
        if is_no_op && !graph.outputs().contains(&(index + 1)) {
            fused_ids.push(fused_ids[node.inputs[0]]);
            continue;
        }
        if !nodes.last_mut().is_some_and(|last| is_open && last.absorb_node(node, is_foldable(index))) {
            let (op, activation) = match node.op {
                Op::Activation { function } => (Op::Identity, Some(function)),
                op @ (Op::Conv(_)
                | Op::Linear { .. }
                | Op::RandomProjection { .. }
                | Op::BatchNorm { .. }
                | Op::Pool(_)
                | Op::Upsample { .. }
                | Op::Dropout { .. }
                | Op::Identity
                | Op::Add
                | Op::Mul) => (if is_no_op { Op::Identity } else { op }, None),
            };
            nodes.push(FusedNode {
                name: node.name.clone(),
                source_index: index,
                op,
                inputs: node.inputs.iter().map(|&input| fused_ids[input]).collect(),
                input_shape: node.input_shape,
                output_shape: node.output_shape,
                activation,
                folded_batch_norm: None,
            });
        }
        fused_ids.push(nodes.len());
        is_open = true;
    }
    let outputs = graph.outputs().iter().map(|&output| fused_ids[output]).collect();
    FusedGraph { input_shape: graph.input_shape(), nodes, outputs }
}

impl FusedGraph {
    /// Returns, for each value, the number of nodes that read it, plus one if it is an output.
    pub fn count_uses(&self) -> Vec<usize> {
        let uses = self.nodes.iter().flat_map(|node| &node.inputs).chain(&self.outputs);
        count_uses(self.nodes.len() + 1, uses.copied())
    }

    /// Returns the peak number of elements that a runtime holds if it keeps complete feature maps.
    pub fn compute_peak_element_count(&self) -> usize {
        let shapes = std::iter::once(self.input_shape).chain(self.nodes.iter().map(|node| node.output_shape));
        let node_inputs: Vec<_> = self.nodes.iter().map(|node| &node.inputs[..]).collect();
        compute_peak_size(&node_inputs, &shapes.map(Shape::element_count).collect::<Vec<_>>())
    }

    /// Inserts an [`Op::Identity`] of `value` as node `index`. The nodes from that index on read it instead of `value`.
    pub(crate) fn insert_identity(&mut self, index: usize, value: ValueId, name: String) {
        let shape = value.checked_sub(1).map_or(self.input_shape, |producer| self.nodes[producer].output_shape);
        for input in self.nodes[index..].iter_mut().flat_map(|node| &mut node.inputs).chain(&mut self.outputs) {
            *input = if *input == value { index + 1 } else { *input + usize::from(*input > index) };
        }
        let identity = FusedNode {
            name,
            source_index: self.nodes[index].source_index,
            op: Op::Identity,
            inputs: vec![value],
            input_shape: shape,
            output_shape: shape,
            activation: None,
            folded_batch_norm: None,
        };
        self.nodes.insert(index, identity);
    }
}

impl FusedNode {
    /// Merges `next`, the only reader of this node's output, into it. Returns whether that was possible.
    fn absorb_node(&mut self, next: &Node, is_foldable: bool) -> bool {
        let (takes_batch_norm, takes_activation) = match self.op {
            Op::Conv(_) | Op::Linear { .. } => (self.folded_batch_norm.is_none(), true),
            Op::RandomProjection { .. } | Op::BatchNorm { .. } | Op::Activation { .. } | Op::Identity | Op::Add => {
                (false, true)
            }
            Op::Pool(_) | Op::Upsample { .. } | Op::Dropout { .. } | Op::Mul => (false, false),
        };
        if let Op::BatchNorm { epsilon } = next.op
            && takes_batch_norm
            && is_foldable
            && self.activation.is_none()
        {
            self.folded_batch_norm = Some((next.name.clone(), epsilon));
            return true;
        }
        // ReLU is idempotent, so a second one can be dropped.
        if let Op::Activation { function } = next.op
            && takes_activation
            && self.activation.is_none_or(|activation| [activation, function] == [Activation::Relu; 2])
        {
            self.activation = Some(function);
            return true;
        }
        false
    }

    /// Returns a fully connected node as a convolution over a single pixel, with that pixel's shape.
    pub(crate) fn to_pointwise_conv(&self) -> (Conv, Shape) {
        (Conv::new(self.output_shape.channels, 1, 1), Shape::flat(self.input_shape.element_count()))
    }

    /// Returns the weights for feature maps in row, column, channel order, with the batch norm folded in.
    ///
    /// They are ordered by row, column, input channel and output channel, for fully connected layers too. A node that
    /// works per channel has one weight and bias for each, and any other node has none.
    pub fn compute_channels_last_params(&self, params: &Params) -> AffineParams {
        let (weight, bias) = self.get_channels_last_weights(params);
        self.fold_batch_norm(AffineParams { weight: weight.into_owned(), bias }, params)
    }

    /// Returns what [`Self::compute_channels_last_params`] does, before folding.
    pub(crate) fn get_channels_last_weights<'a>(&self, params: &'a Params) -> (Cow<'a, [f32]>, Vec<f32>) {
        let (weight, bias) = self.get_weights(params);
        if matches!(self.op, Op::Linear { .. } | Op::RandomProjection { .. }) && self.input_shape.pixel_count() > 1 {
            return (transpose(&weight, self.input_shape.channels, self.output_shape.channels).into(), bias);
        }
        (weight, bias)
    }

    pub(crate) fn has_folded_batch_norm(&self) -> bool {
        self.folded_batch_norm.is_some()
    }

    /// Returns the weights in their stored order, with the batch norm folded in.
    pub(crate) fn compute_folded_params(&self, params: &Params) -> AffineParams {
        let (weight, bias) = self.get_weights(params);
        self.fold_batch_norm(AffineParams { weight: weight.into_owned(), bias }, params)
    }

    /// Returns the weights in their stored order and the biases, before folding.
    fn get_weights<'a>(&self, params: &'a Params) -> (Cow<'a, [f32]>, Vec<f32>) {
        let channels = self.output_shape.channels;
        match self.op {
            Op::Conv(_) | Op::Linear { .. } => {
                let [weight, bias] =
                    [ParamKind::Weight, ParamKind::Bias].map(|kind| params.node_param(&self.name, kind));
                (weight.into(), bias.into())
            }
            Op::RandomProjection { seed, .. } => {
                (generate_projection(seed, self.input_shape.element_count(), channels).into(), vec![0.0; channels])
            }
            Op::BatchNorm { .. } | Op::Activation { .. } | Op::Dropout { .. } | Op::Identity => {
                (vec![1.0; channels].into(), vec![0.0; channels])
            }
            Op::Pool(_) | Op::Upsample { .. } | Op::Add | Op::Mul => Default::default(),
        }
    }

    /// Multiplies the node's batch norm, with its running statistics, into `affine`.
    pub(crate) fn fold_batch_norm(&self, mut affine: AffineParams, params: &Params) -> AffineParams {
        let unfolded = if let Op::BatchNorm { epsilon } = self.op { Some((&self.name, epsilon)) } else { None };
        let folded = self.folded_batch_norm.as_ref().map(|(name, epsilon)| (name, *epsilon));
        let Some((name, epsilon)) = folded.or(unfolded) else { return affine };
        let kinds = [ParamKind::Weight, ParamKind::Bias, ParamKind::RunningMean, ParamKind::RunningVariance];
        let [gamma, beta, mean, variance] = kinds.map(|kind| params.node_param(name, kind));
        let scales: Vec<_> =
            gamma.iter().zip(variance).map(|(gamma, variance)| gamma * (variance + epsilon).sqrt().recip()).collect();
        for (channel, bias) in affine.bias.iter_mut().enumerate() {
            *bias = (*bias - mean[channel]) * scales[channel] + beta[channel];
        }
        for row in affine.weight.chunks_exact_mut(scales.len()) {
            row.iter_mut().zip(&scales).for_each(|(weight, scale)| *weight *= scale);
        }
        affine
    }
}
