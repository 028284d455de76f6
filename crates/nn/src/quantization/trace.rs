//! Measures each node's float output before its activation function.

use super::clipping::Clipping;
use super::graph::fuse_for_quantization;
use crate::error::Result;
use crate::graph::{Graph, Op, ValueId};
use crate::passes::{FusedNode, fuse_for_inference};

/// The statistics of one sample, with an entry for each output channel of each node of [`fuse_for_quantization`].
#[derive(Clone, Debug, Default)]
pub struct ChannelStatistics {
    pub ranges: Vec<[f32; 2]>,
    pub means: Vec<f32>,
}

pub struct PreactivationTracer {
    /// The source graph, with the input of each activation as another output, so that no activation is fused.
    pub graph: Graph,
    /// For each quantized node, the traced value that holds its pre-activation, and its channel count.
    values: Vec<(ValueId, usize)>,
}

impl PreactivationTracer {
    pub fn new(source: &Graph) -> Result<Self> {
        let activations = source.nodes().iter().filter(|node| matches!(node.op, Op::Activation { .. }));
        let mut outputs = vec![source.outputs()[0]];
        for input in activations.map(|node| node.inputs[0]) {
            if input != Graph::INPUT && !outputs.contains(&input) {
                outputs.push(input);
            }
        }
        let graph = source.with_outputs(&outputs.iter().map(|&value| source.value_name(value)).collect::<Vec<_>>())?;
        let traced_nodes = fuse_for_inference(&graph).nodes;
        let nodes = fuse_for_quantization(source).nodes;
        let find_traced = |node: &FusedNode| traced_nodes.iter().zip(1..).find(|(traced, _)| traced.name == node.name);
        let find_value = |node: &FusedNode, value: ValueId| match find_traced(node) {
            Some((traced, output)) => traced.activation.map_or(output, |_| traced.inputs[0]),
            // An inserted identity has the values of the operand that it replaces in the next node.
            None => {
                let mut operands = nodes[value]
                    .inputs
                    .iter()
                    .zip(find_traced(&nodes[value]).map_or(&[][..], |(traced, _)| &traced.inputs));
                operands.find(|(operand, _)| **operand == value).map_or(Graph::INPUT, |(_, &traced)| traced)
            }
        };
        let values = nodes.iter().zip(1..).map(|(node, value)| (find_value(node, value), node.output_shape.channels));
        Ok(Self { values: values.collect(), graph })
    }

    /// `tensors` is the output of a tracing session of `self.graph` for one sample.
    pub fn compute_statistics(&self, tensors: &[Vec<f32>], clipping: Clipping) -> ChannelStatistics {
        let mut statistics = ChannelStatistics::default();
        for &(value, channel_count) in &self.values {
            let tensor = &tensors[value];
            let [mut minima, mut maxima, mut sums] =
                [f32::INFINITY, f32::NEG_INFINITY, 0.0].map(|initial| vec![initial; channel_count]);
            for pixel in tensor.chunks_exact(channel_count) {
                for (((min, max), sum), &value) in minima.iter_mut().zip(&mut maxima).zip(&mut sums).zip(pixel) {
                    (*min, *max, *sum) = (min.min(value), max.max(value), *sum + value);
                }
            }
            statistics.means.extend(sums.iter().map(|sum| sum / (tensor.len() / channel_count) as f32));
            statistics.ranges.extend((0..channel_count).map(|channel| {
                if clipping.value_fraction == 0.0 {
                    return [minima[channel], maxima[channel]];
                }
                clipping.find_range(tensor[channel..].iter().step_by(channel_count).copied().collect())
            }));
        }
        statistics
    }
}
