//! Collects the operators of a TFLite graph. Bytes are unsigned here, and 128 less in the file.

use std::cell::RefCell;

use dimsight_nn::layout::transpose;
use dimsight_nn::{Conv, Shape, Window};

use super::schema::{ElementType, Field, Opcode, Operator, Subgraph, Tensor};
use crate::export::tensor_scales::TensorScale;

pub const HEIGHT_AXIS: usize = 1;
pub const WIDTH_AXIS: usize = 2;
pub const CHANNEL_AXIS: usize = 3;
/// The bytes 0 and 255 stand for 0 and 1.
pub const MASK: TensorScale = TensorScale { scale: 1.0 / 255.0, zero_point: 0 };
/// The integers from −128 to 127.
pub const SIGNED: TensorScale = TensorScale { scale: 1.0, zero_point: 128 };
/// XNNPACK rejects requantization factors outside this range.
const FACTOR_RANGE: [f64; 2] = [1.0 / (1u32 << 31) as f64, 255.5];

/// A feature map of shape 1×H×W×C.
#[derive(Clone, Copy)]
pub struct Value {
    pub index: usize,
    pub shape: [usize; 4],
    pub scale: TensorScale,
}

/// A convolution's integers. `weights` are ordered by row, column, input channel of the group and output channel.
pub struct Filters<'a> {
    pub weights: &'a [i8],
    /// For each output channel, the number of output steps in one unit of the accumulator.
    pub factors: &'a [f64],
    pub biases: &'a [i32],
}

/// All methods take `&self`, so that calls can nest like the expressions that they build.
#[derive(Default)]
pub struct TfliteBuilder(RefCell<Subgraph>);

pub fn to_dimensions(Shape { channels, height, width }: Shape) -> [usize; 4] {
    [1, height, width, channels]
}

impl TfliteBuilder {
    pub fn finish(self) -> Subgraph {
        self.0.into_inner()
    }

    /// Returns the tensor's index. A tensor without a name is named after it.
    pub fn add_tensor(&self, mut tensor: Tensor) -> usize {
        let tensors = &mut self.0.borrow_mut().tensors;
        if tensor.name.is_empty() {
            tensor.name = format!("t{}", tensors.len());
        }
        tensors.push(tensor);
        tensors.len() - 1
    }

    pub fn add_operator(&self, opcode: Opcode, inputs: &[usize], options: &[Field], output: Tensor) -> usize {
        let output = self.add_tensor(output);
        self.0.borrow_mut().operators.push(Operator { opcode, inputs: inputs.into(), output, options: options.into() });
        output
    }

    pub fn add_op(
        &self,
        opcode: Opcode,
        inputs: &[usize],
        options: &[Field],
        shape: [usize; 4],
        scale: TensorScale,
    ) -> Value {
        Value { index: self.add_operator(opcode, inputs, options, create_tensor(&shape, scale, &[])), shape, scale }
    }

    pub fn add_constant(&self, shape: [usize; 4], scale: TensorScale, bytes: &[u8]) -> Value {
        Value { index: self.add_tensor(create_tensor(&shape, scale, bytes)), shape, scale }
    }

    pub fn add_integers(&self, shape: &[usize], values: impl IntoIterator<Item = usize>) -> usize {
        let data = values.into_iter().flat_map(|value| (value as i32).to_le_bytes()).collect();
        self.add_tensor(Tensor { shape: shape.into(), element_type: ElementType::Int32, data, ..Tensor::default() })
    }

    /// Applies an elementwise operator, which broadcasts dimensions of 1.
    pub fn combine(&self, opcode: Opcode, left: Value, right: Value, scale: TensorScale) -> Value {
        let shape = std::array::from_fn(|axis| left.shape[axis].max(right.shape[axis]));
        self.add_op(opcode, &[left.index, right.index], &[], shape, scale)
    }

    /// Applies `Minimum` or `Maximum` to `value` and the nearest representable number to `limit`.
    pub fn apply_limit(&self, opcode: Opcode, value: Value, limit: f64) -> Value {
        let byte = (limit / value.scale.scale + f64::from(value.scale.zero_point)).round() as u8;
        self.combine(opcode, value, self.add_constant([1; 4], value.scale, &[byte]), value.scale)
    }

    /// `fraction` has the scale [`MASK`]. If it is 0, it counts as one step.
    pub fn divide_by_fraction(&self, value: Value, fraction: Value) -> Value {
        self.combine(Opcode::Div, value, self.apply_limit(Opcode::Maximum, fraction, MASK.scale), value.scale)
    }

    pub fn gather(&self, value: Value, axis: usize, indices: impl IntoIterator<Item = usize>) -> Value {
        let (indices, mut shape): (Vec<_>, _) = (indices.into_iter().collect(), value.shape);
        shape[axis] = indices.len();
        let inputs = [value.index, self.add_integers(&[indices.len()], indices)];
        self.add_op(Opcode::Gather, &inputs, &[Field::Int(axis as i32)], shape, value.scale)
    }

    /// `parts` must have the same scale.
    pub fn concatenate(&self, parts: &[Value], axis: usize) -> Value {
        if let [only] = parts {
            return *only;
        }
        let (inputs, mut shape): (Vec<_>, _) = (parts.iter().map(|part| part.index).collect(), parts[0].shape);
        shape[axis] = parts.iter().map(|part| part.shape[axis]).sum();
        self.add_op(Opcode::Concatenation, &inputs, &[Field::Int(axis as i32)], shape, parts[0].scale)
    }

    pub fn transpose(&self, value: Value, axes: [usize; 4]) -> Value {
        let inputs = [value.index, self.add_integers(&[4], axes)];
        self.add_op(Opcode::Transpose, &inputs, &[], axes.map(|axis| value.shape[axis]), value.scale)
    }

    /// Returns the mean of each channel.
    pub fn compute_mean(&self, value: Value, scale: TensorScale) -> Value {
        let inputs = [value.index, self.add_integers(&[2], [HEIGHT_AXIS, WIDTH_AXIS])];
        self.add_op(Opcode::Mean, &inputs, &[Field::Byte(1)], [1, 1, 1, value.shape[CHANNEL_AXIS]], scale)
    }

    /// Returns the input of a sliding window, the first three of its options, and its output's height and width.
    ///
    /// TFLite's implicit padding has more after than before, so any other padding is an operator that adds `pad_byte`.
    fn prepare_window(&self, mut value: Value, window: Window, pad_byte: u8) -> (Value, Vec<Field>, [usize; 2]) {
        let Window { kernel_shape, strides, pads } = window;
        let padded = [0, 1].map(|axis| value.shape[axis + 1] + pads[axis] + pads[axis + 2]);
        let output = [0, 1].map(|axis| (padded[axis] - kernel_shape[axis]) / strides[axis] + 1);
        let is_implicit = [0, 1].into_iter().all(|axis| {
            let (input_len, covered_len) =
                (value.shape[axis + 1], (output[axis] - 1) * strides[axis] + kernel_shape[axis]);
            output[axis] == input_len.div_ceil(strides[axis]) && pads[axis] == covered_len.saturating_sub(input_len) / 2
        });
        if !is_implicit && pads != [0; 4] {
            let amounts = self.add_integers(&[4, 2], [0, 0, pads[0], pads[2], pads[1], pads[3], 0, 0]);
            let inputs = [value.index, amounts, self.add_tensor(create_tensor(&[], value.scale, &[pad_byte]))];
            let shape = [1, padded[0], padded[1], value.shape[CHANNEL_AXIS]];
            value = self.add_op(Opcode::PadV2, &inputs, &[], shape, value.scale);
        }
        // `Padding` is 0 for `SAME` and 1 for `VALID`.
        let padding = Field::Byte((!is_implicit || pads == [0; 4]).into());
        (value, vec![padding, Field::Int(strides[1] as i32), Field::Int(strides[0] as i32)], output)
    }

    pub fn pool_maximum(&self, value: Value, window: Window) -> Value {
        let (input, mut options, [height, width]) = self.prepare_window(value, window, 0);
        options.extend([1, 0].map(|axis| Field::Int(window.kernel_shape[axis] as i32)));
        let shape = [1, height, width, value.shape[CHANNEL_AXIS]];
        self.add_op(Opcode::MaxPool2d, &[input.index], &options, shape, value.scale)
    }

    /// `conv` must have one group, or one for each input channel.
    pub fn convolve(&self, value: Value, conv: Conv, filters: &Filters, scale: TensorScale) -> Value {
        let (input, mut options, [height, width]) = self.prepare_window(value, conv.window, value.scale.zero_point);
        let ([rows, columns], in_channels) = (conv.window.kernel_shape, value.shape[CHANNEL_AXIS]);
        let (opcode, shape, quantized_axis, weights) = if conv.group == 1 {
            let weights = transpose(filters.weights, rows * columns * in_channels, 1);
            (Opcode::Conv2d, vec![conv.out_channels, rows, columns, in_channels], 0, weights)
        } else {
            options.push(Field::Int((conv.out_channels / in_channels) as i32));
            (Opcode::DepthwiseConv2d, vec![1, rows, columns, conv.out_channels], 3, filters.weights.to_vec())
        };
        let factors = filters.factors.iter().map(|factor| factor.clamp(FACTOR_RANGE[0], FACTOR_RANGE[1]));
        let scales: Vec<_> = factors.map(|factor| (factor * scale.scale / value.scale.scale) as f32).collect();
        let biases = Tensor {
            shape: vec![conv.out_channels],
            element_type: ElementType::Int32,
            data: filters.biases.iter().flat_map(|bias| bias.to_le_bytes()).collect(),
            scales: scales.iter().map(|weight_scale| weight_scale * value.scale.scale as f32).collect(),
            zero_points: vec![0; conv.out_channels],
            ..Tensor::default()
        };
        let (data, zero_points) = (bytemuck::cast_slice(&weights).to_vec(), vec![0; conv.out_channels]);
        let weights = Tensor { shape, data, scales, zero_points, quantized_axis, ..Tensor::default() };
        let inputs = [input.index, self.add_tensor(weights), self.add_tensor(biases)];
        self.add_op(opcode, &inputs, &options, [1, height, width, conv.out_channels], scale)
    }

    /// Returns `multiplier × Σ weight × value + offset` over `window`, in each channel. `terms` has the multiplier and the offset
    /// of each channel, or one pair for all.
    pub fn filter(
        &self,
        value: Value,
        window: Window,
        weights: &[i8],
        terms: &[[f64; 2]],
        scale: TensorScale,
    ) -> Value {
        let channels = value.shape[CHANNEL_AXIS];
        let convert_terms = |&[multiplier, offset]: &[f64; 2]| {
            let unit = multiplier * value.scale.scale;
            (unit / scale.scale, (offset / unit).round() as i32)
        };
        let (factors, biases): (Vec<_>, Vec<_>) = terms.iter().cycle().take(channels).map(convert_terms).unzip();
        let weights: Vec<_> = weights.iter().flat_map(|&weight| std::iter::repeat_n(weight, channels)).collect();
        let conv = Conv { out_channels: channels, window, group: channels };
        self.convolve(value, conv, &Filters { weights: &weights, factors: &factors, biases: &biases }, scale)
    }

    /// Returns `multiplier × value + offset`, with `terms` as for [`Self::filter`]. The multipliers must have the same sign.
    pub fn map_linearly(&self, value: Value, terms: &[[f64; 2]], scale: TensorScale) -> Value {
        let weight = if terms[0][0] < 0.0 { -i8::MAX } else { i8::MAX };
        let terms: Vec<_> =
            terms.iter().map(|&[multiplier, offset]| [multiplier / f64::from(weight), offset]).collect();
        self.filter(value, Window::tiled([1; 2]), &[weight], &terms, scale)
    }

    /// Returns `multiplier × Σ weight × channel + offset`, as one channel.
    pub fn sum_channels(
        &self,
        value: Value,
        weights: &[i8],
        [multiplier, offset]: [f64; 2],
        scale: TensorScale,
    ) -> Value {
        let unit = multiplier * value.scale.scale;
        let filters = Filters { weights, factors: &[unit / scale.scale], biases: &[(offset / unit).round() as i32] };
        self.convolve(value, Conv::new(1, 1, 1), &filters, scale)
    }

    /// Returns the mask of `value ≥ threshold`, which saturation computes.
    pub fn mask_at_least(&self, value: Value, threshold: f64) -> Value {
        let step = value.scale.scale;
        self.map_linearly(value, &[[step.recip(), 1.0 - (threshold / step).ceil()]], MASK)
    }

    /// Returns the mask of `value ≤ threshold`.
    pub fn mask_at_most(&self, value: Value, threshold: f64) -> Value {
        let step = value.scale.scale;
        self.map_linearly(value, &[[-step.recip(), 1.0 + (threshold / step).floor()]], MASK)
    }

    /// Returns `value` where `mask` is 1, and 0 elsewhere.
    pub fn apply_mask(&self, value: Value, mask: Value) -> Value {
        self.combine(Opcode::Mul, value, mask, value.scale)
    }

    /// Returns `when_set` where `mask` is 1, and `otherwise` elsewhere.
    pub fn select(&self, mask: Value, when_set: Value, otherwise: Value) -> Value {
        let complement = self.map_linearly(mask, &[[-1.0, 1.0]], MASK);
        let (left, right) = (self.apply_mask(when_set, mask), self.apply_mask(otherwise, complement));
        self.combine(Opcode::Add, left, right, otherwise.scale)
    }

    /// Extends the height and the width by `radius` at each end, with replicated edges.
    pub fn replicate_edges(&self, value: Value, radius: usize) -> Value {
        [HEIGHT_AXIS, WIDTH_AXIS].into_iter().fold(value, |value, axis| {
            let len = value.shape[axis];
            self.gather(value, axis, (0..len + 2 * radius).map(|index| index.saturating_sub(radius).min(len - 1)))
        })
    }
}

/// Returns a square window with a stride of 1 and no padding.
pub fn create_unpadded_window(size: usize) -> Window {
    Window { pads: [0; 4], ..Window::padded(size, 1) }
}

/// Returns an int8 tensor, which is a constant unless `bytes` is empty.
pub fn create_tensor(shape: &[usize], TensorScale { scale, zero_point }: TensorScale, bytes: &[u8]) -> Tensor {
    Tensor {
        shape: shape.into(),
        data: bytes.iter().map(|byte| byte.wrapping_sub(128)).collect(),
        scales: vec![scale as f32],
        zero_points: vec![i64::from(zero_point) - 128],
        ..Tensor::default()
    }
}
