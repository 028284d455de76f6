//! The scales of a quantized graph as ONNX and TFLite state them: one for each tensor, and one for each filter.
//!
//! A tensor has the scale of its first channel. The other channels' values are then off by constant factors, which the
//! weights on both sides already compensate.

use dimsight_nn::quantization::{QuantizedActivation, QuantizedGraph, QuantizedNode};
use dimsight_nn::{Conv, Graph, Op, ValueId, Window};

/// A byte stands for `(byte − zero_point) × scale`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct TensorScale {
    pub scale: f64,
    pub zero_point: u8,
}

impl TensorScale {
    /// Each byte stands for itself.
    pub const BYTE: Self = Self { scale: 1.0, zero_point: 0 };

    pub fn from_value(graph: &QuantizedGraph, value: ValueId) -> Self {
        let params = &graph.quant_params[value];
        let scale = if value == Graph::INPUT { 1.0 } else { params.scales[0] };
        Self { scale, zero_point: params.round_zero_points()[0] }
    }

    /// Returns the scale of the requantized accumulator of `node`, whose output has the scale `self`.
    pub fn to_preactivation(self, node: &QuantizedNode) -> Self {
        match &node.activation {
            QuantizedActivation::Saturate | QuantizedActivation::HardSwish { .. } => self,
            QuantizedActivation::ByteHardSwish(hard_swish) => Self {
                scale: self.scale * hard_swish.product.factor() * 255.0,
                zero_point: hard_swish.input_zero_point,
            },
            &QuantizedActivation::Table { input_zero_point, .. } => {
                Self { scale: node.accumulator_scales[0] / node.requantizers[0].factor(), zero_point: input_zero_point }
            }
        }
    }
}

/// Returns the convolution that computes `node`, or `None` if it has no weights.
pub(super) fn convert_to_conv(node: &QuantizedNode) -> Option<Conv> {
    let (input, out_channels) = (node.fused.input_shape, node.fused.output_shape.channels);
    let kernel_shape = match node.fused.op {
        Op::Conv(conv) => return Some(conv),
        Op::Linear { .. } | Op::RandomProjection { .. } => [input.height, input.width],
        Op::BatchNorm { .. } | Op::Activation { .. } | Op::Dropout { .. } | Op::Identity => [1; 2],
        Op::Pool(_) | Op::Upsample { .. } | Op::Add | Op::Mul => return None,
    };
    let window = Window { kernel_shape, strides: [1; 2], pads: [0; 4] };
    Some(Conv { out_channels, window, group: node.count_groups() })
}

/// Returns the requantization factor and the bias of each output channel.
pub(super) fn list_factors_and_biases(node: &QuantizedNode) -> (Vec<f64>, Vec<i32>) {
    let requantizers = node.requantizers.iter().cycle().take(node.fused.output_shape.channels);
    requantizers.map(|requantizer| (requantizer.factor(), requantizer.bias)).unzip()
}
