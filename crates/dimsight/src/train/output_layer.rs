//! Adjustments that are folded into a trained network's output layer, so that every export has them.

use dimsight_nn::{Graph, ParamKind, Params};

/// Multiplies all outputs by `factor`.
pub(super) fn scale_outputs(graph: &Graph, params: &mut Params, factor: f32) {
    for kind in [ParamKind::Weight, ParamKind::Bias] {
        params.node_param_mut(&graph.output_node().name, kind).iter_mut().for_each(|value| *value *= factor);
    }
}

/// Adds one of `offsets` to each output channel.
pub(super) fn offset_outputs(graph: &Graph, params: &mut Params, offsets: &[f32]) {
    let biases = params.node_param_mut(&graph.output_node().name, ParamKind::Bias);
    biases.iter_mut().zip(offsets).for_each(|(bias, offset)| *bias += offset);
}
