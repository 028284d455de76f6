//! Lowers a fused float network to ONNX operators.

use dimsight_nn::layout::transpose;
use dimsight_nn::passes::{AffineParams, FusedNode, fuse_for_inference};
use dimsight_nn::{Activation, Conv, Op, Pool, PoolKind, Window};

use super::builder::{OnnxBuilder, TensorElement, ValueId};
use super::proto::Attribute;
use crate::model::Model;

pub(super) struct NetworkOutputs {
    /// Floats of shape N×classes.
    pub logits: ValueId,
    /// The N×C×H×W floats that the last node reads. In int8, they are proportional to `byte − zero point`.
    pub features: ValueId,
}

pub(super) fn add_float_network(builder: &OnnxBuilder, model: &Model, input: ValueId) -> NetworkOutputs {
    let (graph, mut values) = (fuse_for_inference(model.graph()), vec![input]);
    for node in &graph.nodes {
        let input = values[node.inputs[0]];
        let AffineParams { weight, bias } = node.compute_channels_last_params(model.params());
        let output = match node.op {
            Op::Conv(conv) => {
                add_conv(builder, conv, [input, add_conv_weights(builder, conv, &weight), builder.add_vector(&bias)])
            }
            Op::Linear { .. } | Op::RandomProjection { .. } => {
                let features = builder.add_op("Flatten", &[input]);
                let inputs = [features, add_weight_matrix(builder, node, &weight), builder.add_vector(&bias)];
                builder.add_op("Unsqueeze", &[builder.add_op("Gemm", &inputs), builder.add_vector(&[2i64, 3])])
            }
            Op::BatchNorm { .. } => {
                let scaled = builder.add_op("Mul", &[input, builder.add_channel_constant(&weight)]);
                builder.add_op("Add", &[scaled, builder.add_channel_constant(&bias)])
            }
            Op::Activation { function } => add_activation(builder, function, input),
            Op::Dropout { .. } | Op::Identity => input,
            // OpenCV 5.1 mistakes any product with the direct output of `HardSigmoid` for a hard-swish.
            Op::Mul => {
                let shape = builder.add_vector(&[-1, node.output_shape.channels as i64, 1, 1]);
                builder.add_op("Mul", &[input, builder.add_op("Reshape", &[values[node.inputs[1]], shape])])
            }
            Op::Add | Op::Pool(_) | Op::Upsample { .. } => add_weightless_op(builder, node, &values),
        };
        values.push(node.activation.map_or(output, |function| add_activation(builder, function, output)));
    }
    let logits = builder.add_op("Flatten", &[values[graph.outputs[0]]]);
    NetworkOutputs { logits, features: values[graph.nodes[graph.outputs[0] - 1].inputs[0]] }
}

pub(super) fn add_activation(builder: &OnnxBuilder, function: Activation, input: ValueId) -> ValueId {
    match function {
        Activation::Relu => builder.add_op("Relu", &[input]),
        Activation::Relu6 => builder.add_op("Clip", &[input, builder.add_scalar(0f32), builder.add_scalar(6f32)]),
        Activation::HardSigmoid => {
            let attributes = vec![Attribute::float("alpha", 1.0 / 6.0), Attribute::float("beta", 0.5)];
            builder.add_node("HardSigmoid", &[input], attributes)
        }
        // The operator `HardSwish` needs opset 14.
        Activation::HardSwish => {
            builder.add_op("Mul", &[input, add_activation(builder, Activation::HardSigmoid, input)])
        }
        Activation::Softplus => builder.add_op("Softplus", &[input]),
    }
}

/// Adds `node` without its activation. `values` has the tensor of each earlier value of the graph.
pub(super) fn add_weightless_op(builder: &OnnxBuilder, node: &FusedNode, values: &[ValueId]) -> ValueId {
    let inputs: Vec<_> = node.inputs.iter().map(|&input| values[input]).collect();
    match node.op {
        Op::Add => builder.add_op("Add", &inputs),
        Op::Mul => builder.add_op("Mul", &inputs),
        Op::Pool(Pool { kind: PoolKind::Average, window: None }) => builder.add_op("GlobalAveragePool", &inputs),
        Op::Pool(pool) => {
            let operator = if pool.kind == PoolKind::Max { "MaxPool" } else { "AveragePool" };
            builder.add_node(operator, &inputs, build_window_attributes(pool.resolve_window(node.input_shape)))
        }
        Op::Upsample { scale } => {
            let upsample_axis = |value, (axis, len): (i64, usize)| {
                builder.gather(value, axis, &[len], (0..len).map(|index| index / scale))
            };
            [(2, node.output_shape.height), (3, node.output_shape.width)].into_iter().fold(inputs[0], upsample_axis)
        }
        Op::Conv(_)
        | Op::Linear { .. }
        | Op::RandomProjection { .. }
        | Op::BatchNorm { .. }
        | Op::Activation { .. }
        | Op::Dropout { .. }
        | Op::Identity => unreachable!("{} has weights", node.name),
    }
}

/// `inputs` are the feature map, the weights and the biases.
pub(super) fn add_conv(builder: &OnnxBuilder, conv: Conv, inputs: [ValueId; 3]) -> ValueId {
    let mut attributes = build_window_attributes(conv.window);
    attributes.push(Attribute::int("group", conv.group as i64));
    builder.add_node("Conv", &inputs, attributes)
}

/// Reorders channels-last `weights` to output channel, input channel, row and column.
pub(super) fn add_conv_weights<T: TensorElement>(builder: &OnnxBuilder, conv: Conv, weights: &[T]) -> ValueId {
    let ([rows, columns], filter_len) = (conv.window.kernel_shape, weights.len() / conv.out_channels);
    let by_in_channel = transpose(weights, rows * columns, conv.out_channels);
    let by_out_channel = transpose(&by_in_channel, filter_len, 1);
    builder.add_constant(&[conv.out_channels, filter_len / (rows * columns), rows, columns], &by_out_channel)
}

/// Reorders the rows of channels-last `weights` to match a flattened channels-first input.
fn add_weight_matrix(builder: &OnnxBuilder, node: &FusedNode, weights: &[f32]) -> ValueId {
    let by_in_channel = transpose(weights, node.input_shape.pixel_count(), node.output_shape.channels);
    builder.add_constant(&[node.input_shape.element_count(), node.output_shape.channels], &by_in_channel)
}

pub(super) fn build_window_attributes(Window { kernel_shape, strides, pads }: Window) -> Vec<Attribute> {
    vec![
        Attribute::ints("kernel_shape", &kernel_shape),
        Attribute::ints("strides", &strides),
        Attribute::ints("pads", &pads),
    ]
}
