//! Assigns a scale and a zero point to every value, and quantizes the nodes between them.

use rayon::prelude::*;

use super::activation::{ActivationPlan, HardSwishForm, map_range};
use super::node::{QuantizedNode, preserves_quant_params};
use super::quant_params::QuantParams;
use super::requantizer::LOGIT_SCALE;
use crate::error::{Error, Result};
use crate::graph::{Activation, Graph, Op, Pool, PoolKind, ValueId};
use crate::params::Params;
use crate::passes::{FusedGraph, FusedNode, fuse_for_inference};

/// The fraction of a channel's range that is added at each end if channels have separate scales. Such ranges are
/// tight, so other images exceed them more often than they exceed the range of a whole tensor.
const RANGE_MARGIN: f32 = 0.05;

/// Value 0 is the input, and node `i` produces value `i + 1`. The last value holds 32-bit logits, and all others bytes.
#[derive(Clone, Debug)]
pub struct QuantizedGraph {
    pub nodes: Vec<QuantizedNode>,
    /// There is one for each value.
    pub quant_params: Vec<QuantParams>,
}

/// Returns the nodes that a [`QuantizedGraph`] of `graph` has.
///
/// The input's channels have different scales, which only a node with a weight for each channel can absorb. If any
/// other node reads the input, an identity node first brings the channels to one scale.
///
/// The operands of a sum have one scale too, which is too coarse for a depthwise filter that amplifies the differences
/// in a weak channel. A value that both read therefore keeps its scales, and the sum reads it through an identity node.
pub fn fuse_for_quantization(graph: &Graph) -> FusedGraph {
    let mut fused = fuse_for_inference(graph);
    let absorbs_scales = |op: Op| matches!(op, Op::Conv(_) | Op::Linear { .. } | Op::BatchNorm { .. } | Op::Identity);
    if fused.nodes.iter().any(|node| node.inputs.contains(&Graph::INPUT) && !absorbs_scales(node.op)) {
        fused.insert_identity(0, Graph::INPUT, Graph::INPUT_NAME.into());
    }
    for index in (0..fused.nodes.len()).rev() {
        let node = &fused.nodes[index];
        let is_filtered = |value: &&ValueId| {
            fused.nodes[..index].iter().any(|reader| is_grouped(reader) && reader.inputs[0] == **value)
        };
        if let Some(&value) = node.inputs.iter().filter(|_| node.op == Op::Add).find(is_filtered) {
            fused.insert_identity(index, value, format!("{}.shortcut", node.name));
        }
    }
    fused
}

fn is_grouped(node: &FusedNode) -> bool {
    matches!(node.op, Op::Conv(conv) if conv.group > 1)
}

impl QuantizedGraph {
    /// Quantizes a classifier. `ranges` are those of [`super::ChannelStatistics`], merged over the samples.
    ///
    /// In a network with grouped convolutions, the ranges of a tensor's channels differ by orders of magnitude, so
    /// each channel has its own scale. The scales are folded into the weights, and cost nothing at run time.
    pub fn new(
        graph: &Graph,
        params: &Params,
        input: QuantParams,
        ranges: &[[f32; 2]],
        form: HardSwishForm,
    ) -> Result<Self> {
        params.validate(graph)?;
        let fused = fuse_for_quantization(graph);
        if fused.outputs != [fused.nodes.len()] || !matches!(graph.output_node().op, Op::Linear { .. }) {
            return Err(Error::invalid_graph("quantization needs a graph whose only output is a linear node"));
        }
        let expected_count: usize = fused.nodes.iter().map(|node| node.output_shape.channels).sum();
        if ranges.len() != expected_count {
            return Err(Error::mismatch(format!("there are {} ranges, expected {expected_count}", ranges.len())));
        }
        let has_groups = fused.nodes.iter().any(is_grouped);
        let input_ranges = split_ranges(&fused, ranges, if has_groups { RANGE_MARGIN } else { 0.0 });
        let (output_ranges, is_per_tensor) = (compute_output_ranges(&fused, &input_ranges), mark_per_tensor(&fused));
        let (mut quant_params, mut plans) = (vec![input], Vec::new());
        for (index, node) in fused.nodes.iter().enumerate() {
            let is_per_channel = has_groups && !is_per_tensor[index + 1];
            let plan = if index + 1 == fused.nodes.len() {
                ActivationPlan::from_output(QuantParams::uniform(LOGIT_SCALE, 0.0, node.output_shape.channels), 1.0)
            } else {
                let fit = |ranges: &[[f32; 2]]| fit_output(node, &quant_params, ranges, is_per_channel);
                ActivationPlan::new(node.activation, form, [&input_ranges[index], &output_ranges[index]], fit)
            };
            quant_params.push(plan.output.clone());
            plans.push(plan);
        }
        let nodes = fused.nodes.par_iter().zip(plans);
        let nodes = nodes.map(|(node, plan)| QuantizedNode::new(node, params, &quant_params, plan));
        Ok(Self { nodes: nodes.collect::<Result<_>>()?, quant_params })
    }

    /// Returns the last node, whose input is the feature vector and whose output is the logits.
    pub fn head(&self) -> &QuantizedNode {
        &self.nodes[self.nodes.len() - 1]
    }
}

/// Returns the quantization of the output of `node`. Without weights, a node cannot change the ratios between scales.
fn fit_output(node: &FusedNode, values: &[QuantParams], ranges: &[[f32; 2]], is_per_channel: bool) -> QuantParams {
    let input = &values[node.inputs[0]];
    // A channel of one pixel has too few calibration values for a range of its own, unless its range is bounded.
    let has_range = node.output_shape.pixel_count() > 1 || node.activation == Some(Activation::HardSigmoid);
    match node.op {
        Op::Pool(Pool { kind: PoolKind::Max, .. }) | Op::Upsample { .. } => input.clone(),
        Op::Pool(Pool { kind: PoolKind::Average, .. }) => QuantParams::fit_proportional(ranges, &input.scales),
        Op::Mul => {
            let factor_scales = input.scales.iter().zip(&values[node.inputs[1]].scales);
            QuantParams::fit_proportional(ranges, &factor_scales.map(|(left, right)| left * right).collect::<Vec<_>>())
        }
        Op::Add | Op::RandomProjection { .. } => QuantParams::fit_per_tensor(ranges),
        Op::Conv(_)
        | Op::Linear { .. }
        | Op::BatchNorm { .. }
        | Op::Activation { .. }
        | Op::Dropout { .. }
        | Op::Identity => {
            if is_per_channel && has_range {
                QuantParams::fit_per_channel(ranges)
            } else {
                QuantParams::fit_per_tensor(ranges)
            }
        }
    }
}

/// Returns the ranges of each node, extended at both ends by `margin` times their length.
fn split_ranges(fused: &FusedGraph, ranges: &[[f32; 2]], margin: f32) -> Vec<Vec<[f32; 2]>> {
    let mut ranges = ranges.iter().map(|&[min, max]| [min - margin * (max - min), max + margin * (max - min)]);
    fused.nodes.iter().map(|node| ranges.by_ref().take(node.output_shape.channels).collect()).collect()
}

/// Applies each node's activation to its ranges. A value that only a max pool reads has the range of the maxima.
fn compute_output_ranges(fused: &FusedGraph, input_ranges: &[Vec<[f32; 2]>]) -> Vec<Vec<[f32; 2]>> {
    let (use_counts, nodes) = (fused.count_uses(), fused.nodes.iter().zip(input_ranges));
    let mut ranges: Vec<Vec<_>> =
        nodes.map(|(node, ranges)| ranges.iter().map(|&range| map_range(node.activation, range)).collect()).collect();
    for (index, node) in fused.nodes.iter().enumerate().rev() {
        if preserves_quant_params(node.op) && use_counts[node.inputs[0]] == 1 {
            let maxima = ranges[index].clone();
            for (range, [min, max]) in ranges[node.inputs[0] - 1].iter_mut().zip(maxima) {
                // The margin of the maxima must not extend the range of the activation.
                *range = [min, max].map(|end| end.clamp(range[0], range[1]));
            }
        }
    }
    ranges
}

/// Returns, for each value, whether its channels must share a scale, as those of a sum or a projection do.
fn mark_per_tensor(fused: &FusedGraph) -> Vec<bool> {
    let mut is_per_tensor = vec![false; fused.nodes.len() + 1];
    // Callers compare the directions of feature vectors.
    if let Some(head) = fused.nodes.last().filter(|head| head.input_shape.pixel_count() == 1) {
        is_per_tensor[head.inputs[0]] = true;
    }
    for (index, node) in fused.nodes.iter().enumerate().rev() {
        let keeps_ratios = matches!(node.op, Op::Pool(_) | Op::Upsample { .. } | Op::Mul);
        if matches!(node.op, Op::Add | Op::RandomProjection { .. }) || (keeps_ratios && is_per_tensor[index + 1]) {
            node.inputs.iter().for_each(|&input| is_per_tensor[input] = true);
        }
    }
    is_per_tensor
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Sequential, Shape};

    #[test]
    fn value_that_a_depthwise_filter_and_a_sum_read_keeps_its_channel_scales() {
        let layers: Sequential = "conv:4:3,relu,skip,depthwise:3,relu,conv:4:1,add,globalavg".parse().unwrap();
        let graph = layers.build_classifier(Shape { channels: 1, height: 6, width: 6 }, 2, 0).unwrap();
        let fused = fuse_for_quantization(&graph);
        assert_eq!((fused.nodes[3].op, &fused.nodes[3].inputs[..]), (Op::Identity, &[1][..]));
        assert!(fused.nodes[4].op == Op::Add && fused.nodes[4].inputs.contains(&4));
        assert_eq!(mark_per_tensor(&fused)[1..5], [false, false, true, true]);
    }
}
