//! Derives the sub-model that degradation-robust pre-training (Cheng et al.) trains to reconstruct its input.

use crate::error::{Error, Result};
use crate::graph::{Conv, Graph, GraphBuilder, Op, ValueId, Window};

const OUTPUT_NAME: &str = "reconstruction";
const OUTPUT_KERNEL_SIZE: usize = 5;

/// Returns the first `conv_count` convolutions of `graph` with their batch norms and activations, at full resolution,
/// followed by a linear convolution back to the input shape. All nodes but the last keep their names and parameters.
pub fn build_reconstruction_graph(graph: &Graph, conv_count: usize) -> Result<Graph> {
    let is_flat = |op: Op| matches!(op, Op::Linear { .. } | Op::RandomProjection { .. });
    let spatial_count = graph.nodes().iter().take_while(|node| !is_flat(node.op)).count();
    let is_main_conv =
        |&index: &usize| matches!(graph.nodes()[index].op, Op::Conv(_)) && !is_shortcut(graph, index + 1);
    let convs: Vec<_> = (0..spatial_count).filter(is_main_conv).collect();
    if !(1..=convs.len()).contains(&conv_count) {
        let message =
            format!("cannot pre-train {conv_count} convolutions of a network that starts with {}", convs.len());
        return Err(Error::mismatch(message));
    }
    let (mut builder, mut value) = (GraphBuilder::new(graph.input_shape())?, Graph::INPUT);
    for node in &graph.nodes()[..convs.get(conv_count).copied().unwrap_or(spatial_count)] {
        let op = match node.op {
            Op::Conv(conv) => Op::Conv(Conv { window: Window::padded(conv.kernel_size(), 1), ..conv }),
            Op::Pool(_) | Op::Upsample { .. } | Op::Dropout { .. } => Op::Identity,
            op @ (Op::Linear { .. }
            | Op::RandomProjection { .. }
            | Op::BatchNorm { .. }
            | Op::Activation { .. }
            | Op::Identity
            | Op::Add
            | Op::Mul) => op,
        };
        value = builder.add_node(&node.name, op, &node.inputs)?;
    }
    let conv = Conv::new(graph.input_shape().channels, OUTPUT_KERNEL_SIZE, 1);
    let output = builder.add_node(OUTPUT_NAME, Op::Conv(conv), &[value])?;
    builder.finish(&[output])
}

/// Returns whether `value` exists only as the second operand of a residual sum.
fn is_shortcut(graph: &Graph, value: ValueId) -> bool {
    let mut consumers = graph.nodes().iter().filter(|node| node.inputs.contains(&value));
    consumers.all(|node| node.op == Op::Add && node.inputs[0] != value)
}
