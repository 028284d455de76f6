//! Lowers a quantized network to TFLite operators.

use dimsight_nn::quantization::{
    ByteHardSwish, GATE_WEIGHT, LOGIT_SCALE, QuantizedActivation, QuantizedGraph, QuantizedNode,
};
use dimsight_nn::{Activation, Conv, Graph, Op, Pool, PoolKind};

use super::builder::{
    CHANNEL_AXIS, Filters, HEIGHT_AXIS, MASK, SIGNED, TfliteBuilder, Value, WIDTH_AXIS, create_tensor, to_dimensions,
};
use super::schema::{ElementType, Field, Opcode, Tensor};
use crate::export::tensor_scales::{TensorScale, convert_to_conv, list_factors_and_biases};

/// TFLite's softmax has only this output scale.
pub const PROBABILITY_SCALE: TensorScale = TensorScale { scale: 1.0 / 256.0, zero_point: 0 };

/// Adds the network and the softmax. `input` has [`TensorScale::BYTE`].
pub fn add_network(builder: &TfliteBuilder, graph: &QuantizedGraph, input: Value, logit_scale: TensorScale) {
    let mut values = vec![input];
    for (node, value) in graph.nodes.iter().zip(1..) {
        let is_head = value == graph.nodes.len();
        let output_scale = if is_head { logit_scale } else { TensorScale::from_value(graph, value) };
        let scale = output_scale.to_preactivation(node);
        let preactivation = match convert_to_conv(node) {
            Some(conv) => {
                let multiplier = if is_head { LOGIT_SCALE / logit_scale.scale } else { 1.0 };
                add_conv(builder, node, conv, values[node.fused.inputs[0]], multiplier, scale)
            }
            None => add_weightless_op(builder, node, &values, scale),
        };
        values.push(match &node.activation {
            QuantizedActivation::Saturate => preactivation,
            QuantizedActivation::ByteHardSwish(hard_swish) => {
                builder.combine(Opcode::Mul, preactivation, add_gate(builder, preactivation, hard_swish), output_scale)
            }
            QuantizedActivation::Table { entries, .. } => add_lookup(builder, preactivation, entries, output_scale),
            QuantizedActivation::HardSwish { .. } => unreachable!("TFLite is calibrated with HardSwishForm::Byte"),
        });
    }
    let shape = [1, graph.head().fused.output_shape.channels];
    let inputs = [values[graph.nodes.len()].index, builder.add_integers(&[2], shape)];
    let logits = builder.add_operator(Opcode::Reshape, &inputs, &[], create_tensor(&shape, logit_scale, &[]));
    let output = Tensor { name: "probabilities".into(), ..create_tensor(&shape, PROBABILITY_SCALE, &[]) };
    builder.add_operator(Opcode::Softmax, &[logits], &[Field::Float(1.0)], output);
}

/// Adds `node` as `conv`, with its requantization factors multiplied by `multiplier`.
fn add_conv(
    builder: &TfliteBuilder,
    node: &QuantizedNode,
    mut conv: Conv,
    mut input: Value,
    multiplier: f64,
    scale: TensorScale,
) -> Value {
    let (mut factors, mut biases) = list_factors_and_biases(node);
    factors.iter_mut().for_each(|factor| *factor *= multiplier);
    if node.fused.inputs[0] == Graph::INPUT {
        // TFLite has one zero point for all channels, so the input's are folded into the biases and the padding.
        let [top, left, bottom, right] = std::mem::take(&mut conv.window.pads);
        for (axis, before, after) in [(WIDTH_AXIS, left, right), (HEIGHT_AXIS, top, bottom)] {
            let create_border = |len: usize| {
                let mut shape = input.shape;
                shape[axis] = len;
                let bytes = node.input_zero_points.repeat(shape[HEIGHT_AXIS] * shape[WIDTH_AXIS]);
                (len > 0).then(|| builder.add_constant(shape, input.scale, &bytes))
            };
            let parts: Vec<_> =
                [create_border(before), Some(input), create_border(after)].into_iter().flatten().collect();
            input = builder.concatenate(&parts, axis);
        }
        biases = node.fold_zero_points();
    }
    // The optimized kernels for microcontrollers have no other groups.
    let is_depthwise = conv.group == input.shape[CHANNEL_AXIS];
    let (group, weights) = if is_depthwise { (conv.group, node.weights.clone()) } else { (1, node.expand_groups()) };
    let filters = Filters { weights: &weights, factors: &factors, biases: &biases };
    builder.convolve(input, Conv { group, ..conv }, &filters, scale)
}

fn add_weightless_op(builder: &TfliteBuilder, node: &QuantizedNode, values: &[Value], scale: TensorScale) -> Value {
    let (fused, input) = (&node.fused, values[node.fused.inputs[0]]);
    match fused.op {
        Op::Add if fused.activation == Some(Activation::HardSigmoid) => {
            let sum_scale = TensorScale { scale: 6.0 / 254.0, ..SIGNED };
            let sum = builder.combine(Opcode::Add, input, values[fused.inputs[1]], sum_scale);
            builder.map_linearly(sum, &[[1.0 / 6.0, 0.5]], scale)
        }
        Op::Add => builder.combine(Opcode::Add, input, values[fused.inputs[1]], scale),
        Op::Mul => builder.combine(Opcode::Mul, input, values[fused.inputs[1]], scale),
        Op::Pool(pool @ Pool { kind: PoolKind::Max, .. }) => {
            builder.pool_maximum(input, pool.resolve_window(fused.input_shape))
        }
        Op::Pool(Pool { kind: PoolKind::Average, window: None }) => builder.compute_mean(input, scale),
        // `AVERAGE_POOL_2D` cannot change the scale.
        Op::Pool(Pool { kind: PoolKind::Average, window: Some(window) }) => {
            builder.filter(input, window, &vec![1; window.area()], &[[(window.area() as f64).recip(), 0.0]], scale)
        }
        Op::Upsample { scale } => [HEIGHT_AXIS, WIDTH_AXIS].into_iter().fold(input, |value, axis| {
            builder.gather(value, axis, (0..to_dimensions(fused.output_shape)[axis]).map(|index| index / scale))
        }),
        Op::Conv(_)
        | Op::Linear { .. }
        | Op::RandomProjection { .. }
        | Op::BatchNorm { .. }
        | Op::Activation { .. }
        | Op::Dropout { .. }
        | Op::Identity => unreachable!("{} has weights", fused.name),
    }
}

/// Returns the hard-sigmoid of `input`. The operator `HARD_SWISH` would need one scale for all channels.
fn add_gate(builder: &TfliteBuilder, input: Value, hard_swish: &ByteHardSwish) -> Value {
    let channels = input.shape[CHANNEL_AXIS];
    let (factors, biases): (Vec<_>, Vec<_>) = hard_swish.gates.iter().map(|gate| (gate.factor(), gate.bias)).unzip();
    let filters = Filters { weights: &vec![GATE_WEIGHT; channels], factors: &factors, biases: &biases };
    builder.convolve(input, Conv::depthwise(channels, 1, 1), &filters, MASK)
}

/// Replaces each byte of `input` by its entry. `GATHER` takes only 32-bit indices that are not negative.
fn add_lookup(builder: &TfliteBuilder, input: Value, entries: &[u8; 256], scale: TensorScale) -> Value {
    let integers = Tensor { shape: input.shape.into(), element_type: ElementType::Int32, ..Tensor::default() };
    let signed = builder.add_operator(Opcode::Cast, &[input.index], &[], integers.clone());
    let indices = builder.add_operator(Opcode::Add, &[signed, builder.add_integers(&[1], [128])], &[], integers);
    let table = builder.add_tensor(create_tensor(&[entries.len()], scale, entries));
    builder.add_op(Opcode::Gather, &[table, indices], &[Field::Int(0)], input.shape, scale)
}
