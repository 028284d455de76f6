//! Lowers a quantized network to ONNX in QDQ form: float operators between `DequantizeLinear` and `QuantizeLinear`.

use dimsight_nn::quantization::{LOGIT_SCALE, QuantizedActivation, QuantizedGraph, QuantizedNode};
use dimsight_nn::{Activation, Conv, Graph};

use super::builder::{OnnxBuilder, ValueId};
use super::network::{NetworkOutputs, add_activation, add_conv, add_conv_weights, add_weightless_op};
use super::proto::Attribute;
use crate::export::tensor_scales::{TensorScale, convert_to_conv, list_factors_and_biases};

/// Weights are stored as unsigned bytes with this zero point. On CPUs without VNNI, products of unsigned and signed
/// bytes accumulate in 16 bits and saturate, whereas two unsigned operands are widened first.
const WEIGHT_ZERO_POINT: u8 = 128;

/// `input` holds the network's input bytes as floats.
pub(super) fn add_int8_network(builder: &OnnxBuilder, graph: &QuantizedGraph, input: ValueId) -> NetworkOutputs {
    let mut values = vec![input];
    for (node, value) in graph.nodes.iter().zip(1..) {
        let (is_head, output_scale) = (value == graph.nodes.len(), TensorScale::from_value(graph, value));
        let preactivation_scale = output_scale.to_preactivation(node);
        let is_saturating = matches!(node.activation, QuantizedActivation::Saturate);
        let conv = convert_to_conv(node);
        let mut output = match conv {
            Some(conv) => {
                let (factors, _) = list_factors_and_biases(node);
                let unit = if is_head { LOGIT_SCALE } else { preactivation_scale.scale };
                let accumulator_scales = if let QuantizedActivation::HardSwish { .. } = node.activation {
                    node.accumulator_scales.iter().copied().cycle().take(factors.len()).collect::<Vec<_>>()
                } else {
                    factors.iter().map(|factor| factor * unit).collect()
                };
                add_int8_conv(builder, graph, node, conv, values[node.fused.inputs[0]], &accumulator_scales)
            }
            None => add_weightless_op(builder, &node.fused, &values),
        };
        if let QuantizedActivation::Table { .. } = node.activation {
            output = add_rounding(builder, output, preactivation_scale);
        }
        // A convolution's scales and biases make saturation its activation.
        if let Some(function) = node.fused.activation.filter(|_| !(is_saturating && conv.is_some())) {
            output = add_activation(builder, function, output);
        }
        let ratios: Vec<_> = graph.quant_params[value].scales.iter().map(|s| (output_scale.scale / s) as f32).collect();
        if node.fused.activation == Some(Activation::HardSwish) && ratios.iter().any(|&ratio| ratio != 1.0) {
            output = builder.add_op("Mul", &[output, builder.add_channel_constant(&ratios)]);
        }
        values.push(if is_head { output } else { add_rounding(builder, output, output_scale) });
    }
    let logits = builder.add_op("Flatten", &[values[graph.nodes.len()]]);
    NetworkOutputs { logits, features: values[graph.head().fused.inputs[0]] }
}

/// Quantizes `value` to bytes, and dequantizes it.
fn add_rounding(builder: &OnnxBuilder, value: ValueId, TensorScale { scale, zero_point }: TensorScale) -> ValueId {
    let (scale, zero_point) = (builder.add_scalar(scale as f32), builder.add_scalar(zero_point));
    let bytes = builder.add_op("QuantizeLinear", &[value, scale, zero_point]);
    builder.add_op("DequantizeLinear", &[bytes, scale, zero_point])
}

/// Adds `node` as `conv`. The result is each channel's accumulator times its entry in `accumulator_scales`.
fn add_int8_conv(
    builder: &OnnxBuilder,
    graph: &QuantizedGraph,
    node: &QuantizedNode,
    mut conv: Conv,
    mut input: ValueId,
    accumulator_scales: &[f64],
) -> ValueId {
    let (_, mut biases) = list_factors_and_biases(node);
    if node.fused.inputs[0] == Graph::INPUT {
        // ONNX has one zero point for all channels, so the input's are folded into the biases and the padding.
        let [top, left, bottom, right] = std::mem::take(&mut conv.window.pads);
        if top + left + bottom + right > 0 {
            let offsets: Vec<_> = node.input_zero_points.iter().copied().map(f32::from).collect();
            let offsets = builder.add_channel_constant(&offsets);
            let pads = builder.add_vector(&[0, 0, top, left, 0, 0, bottom, right].map(|pad| pad as i64));
            let padded = builder.add_op("Pad", &[builder.add_op("Sub", &[input, offsets]), pads]);
            input = builder.add_op("Add", &[padded, offsets]);
        }
        (input, biases) = (add_rounding(builder, input, TensorScale::BYTE), node.fold_zero_points());
    }
    let input_scale = TensorScale::from_value(graph, node.fused.inputs[0]).scale as f32;
    let weight_scales: Vec<_> = accumulator_scales.iter().map(|&scale| scale as f32 / input_scale).collect();
    let bias_scales: Vec<_> = weight_scales.iter().map(|scale| scale * input_scale).collect();
    let dequantize = |inputs: &[ValueId]| builder.add_node("DequantizeLinear", inputs, vec![Attribute::int("axis", 0)]);
    let weights: Vec<_> = node.weights.iter().map(|&weight| WEIGHT_ZERO_POINT.wrapping_add_signed(weight)).collect();
    let weights = dequantize(&[
        add_conv_weights(builder, conv, &weights),
        builder.add_vector(&weight_scales),
        builder.add_vector(&vec![WEIGHT_ZERO_POINT; conv.out_channels]),
    ]);
    let zeros = builder.add_vector(&vec![0i32; biases.len()]);
    let biases = dequantize(&[builder.add_vector(&biases), builder.add_vector(&bias_scales), zeros]);
    add_conv(builder, conv, [input, weights, biases])
}
