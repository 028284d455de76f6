//! Lowers preprocessing ops to int8 operators. Every result is a byte, so it may differ slightly from dimsight's.

use dimsight_nn::Conv;
use dimsight_nn::quantization::Requantizer;

use super::builder::{
    CHANNEL_AXIS, Filters, HEIGHT_AXIS, MASK, SIGNED, TfliteBuilder, Value, WIDTH_AXIS, create_unpadded_window,
};
use super::input::{InputScale, add_input};
use super::restoration::{apply_filter, inpaint_stuck_pixels, replace_outliers};
use super::schema::Opcode;
use crate::error::{Error, Result};
use crate::export::resize_weights::ResizeWeights;
use crate::export::tensor_scales::TensorScale;
use crate::frame::{Color, Format, LUMA_WEIGHTS, OutlierLimits, SampleType, Size};
use crate::gradient::Quantizer;
use crate::int8::{FixedPoint, QuantizedPreprocessor};
use crate::preprocess::{LevelShift, PreprocessOp, Preprocessor};

const GRADIENT_WEIGHTS: [i8; 9] = [0, -1, 0, -1, 0, 1, 0, 1, 0];
/// A resize is a matrix product along each axis, whose matrix may have this many weights.
const MAX_RESIZE_WEIGHTS: usize = 16 << 20;

/// The color channels or the depth. A sample is `origin + step × tensor`.
#[derive(Clone, Copy)]
pub struct Samples {
    pub tensor: Value,
    pub origin: f64,
    pub step: f64,
    /// The conversion of samples to the integers that dimsight's int8 preprocessing has at this point.
    fixed_point: Option<FixedPoint>,
}

impl Samples {
    /// Returns the value of the tensor that stands for `sample`.
    pub fn convert_sample(self, sample: f32) -> f64 {
        (f64::from(sample) - self.origin) / self.step
    }

    /// Moves the frame's `level`, which has the scale of the tensor, to the reference of `shift`.
    fn subtract_level(self, builder: &TfliteBuilder, level: Value, shift: LevelShift) -> Self {
        let LevelShift { reference, max_shift } = shift;
        let level = builder.apply_limit(Opcode::Maximum, level, self.convert_sample(reference - max_shift));
        let level = builder.apply_limit(Opcode::Minimum, level, self.convert_sample(reference + max_shift));
        let scale = TensorScale { zero_point: self.convert_sample(reference).round() as u8, ..level.scale };
        Self { tensor: builder.combine(Opcode::Sub, self.tensor, level, scale), origin: reference.into(), ..self }
    }

    /// Returns the multiplier and the offset from the tensor to a channel of the network's input.
    fn compute_input_terms(self, requantizer: &Requantizer) -> [f64; 2] {
        let (factor, offset) = self.fixed_point.map_or((1.0, 0.0), |fixed| (fixed.factor(), fixed.offset as f64));
        [self.step * factor, self.origin * factor - offset + f64::from(requantizer.bias)]
            .map(|term| term * requantizer.factor())
    }

    fn convert_to_input(self, builder: &TfliteBuilder, requantizers: &[Requantizer]) -> Value {
        let terms: Vec<_> = requantizers.iter().map(|requantizer| self.compute_input_terms(requantizer)).collect();
        if self.tensor.scale == TensorScale::BYTE && terms.iter().all(|&terms| terms == [1.0, 0.0]) {
            return self.tensor;
        }
        builder.map_linearly(self.tensor, &terms, TensorScale::BYTE)
    }
}

/// Rejects preprocessing that 8-bit tensors cannot express, for frames of `input_size`.
pub(crate) fn check_supported_ops(preprocessor: &Preprocessor, input_size: Size) -> Result<()> {
    let Preprocessor { format, ops } = preprocessor;
    let mut sizes = vec![input_size, format.size];
    for op in ops {
        let (reason, hint) = match op {
            PreprocessOp::Gradient { .. } if format.depth.is_some() => {
                ("8-bit depth is too coarse for it", "train without --gradient or without --depth")
            }
            PreprocessOp::InpaintStuckPixels { .. } if format.levels.sample != SampleType::U8 => (
                "an 8-bit input cannot tell stuck pixels from others in 16-bit or float frames",
                "train without salt-pepper in --degrade",
            ),
            &PreprocessOp::Resize { size } => {
                sizes.push(size);
                continue;
            }
            PreprocessOp::Gradient { .. }
            | PreprocessOp::InpaintStuckPixels { .. }
            | PreprocessOp::ReplaceOutliers(_)
            | PreprocessOp::Filter2d { .. }
            | PreprocessOp::CenterLevels(_)
            | PreprocessOp::Normalize { .. } => continue,
        };
        return Err(Error::unsupported(format!(
            "TFLite cannot express the preprocessing step '{op}', because {reason}; {hint}, or use --to c"
        )));
    }
    let is_too_large = |[from, to]: &&[Size; 2]| {
        from != to && (from.width * to.width).max(from.height * to.height) > MAX_RESIZE_WEIGHTS
    };
    sizes.array_windows().find(is_too_large).map_or(Ok(()), |[from, to]| {
        Err(Error::limit_exceeded(format!(
            "TFLite cannot resize frames as large as {from} to {to}; use a smaller --size"
        )))
    })
}

/// Adds the input for frames of `input_format`, and returns the bytes that the network reads.
pub fn add_preprocessing(
    builder: &TfliteBuilder,
    preprocessor @ Preprocessor { format, ops }: &Preprocessor,
    quantized: &QuantizedPreprocessor,
    input_format: Format,
) -> Value {
    let (input, scales) = (add_input(builder, input_format), InputScale::list_for_format(input_format));
    let [source, _] = format.resize.compute_regions(input_format.size, format.size);
    let input = [WIDTH_AXIS, HEIGHT_AXIS].into_iter().zip(source.to_ranges()).fold(input, |input, (axis, range)| {
        if range.len() == input.shape[axis] { input } else { builder.gather(input, axis, range) }
    });
    let select_channels = |channels: std::ops::Range<usize>, fixed_point| {
        let scale = scales.get(channels.clone())?.first()?;
        let tensor = if channels.len() == scales.len() { input } else { builder.gather(input, CHANNEL_AXIS, channels) };
        Some(Samples { tensor, origin: scale.min_sample(), step: scale.scale.into(), fixed_point })
    };
    let input_color_count = input_format.color.channel_count();
    let color = select_channels(0..input_color_count, quantized.color_fixed_point);
    let depth = select_channels(input_color_count..scales.len(), quantized.depth_fixed_point);
    let (color_requantizers, depth_requantizers) = quantized.requantizers.split_at(format.color.channel_count());

    let color = color.map(|mut samples| {
        samples.tensor = resize_color(builder, convert_color(builder, samples.tensor, format.color), format.size);
        let apply_op = |samples, op| apply_color_op(builder, samples, op, *format, color_requantizers);
        ops.iter().fold(samples, apply_op).convert_to_input(builder, color_requantizers)
    });
    let depth = depth.map(|mut samples| {
        let sizes = ops.iter().filter_map(|op| if let PreprocessOp::Resize { size } = op { Some(*size) } else { None });
        for size in std::iter::once(format.size).chain(sizes) {
            samples.tensor = resize_depth(builder, samples.tensor, size);
        }
        let is_valid = builder.mask_at_least(samples.tensor, 1.0);
        if let Some(shift) = preprocessor.level_centering().and_then(|centering| centering.depth) {
            let [mean, fraction] = [samples.tensor, is_valid].map(|value| builder.compute_mean(value, value.scale));
            samples = samples.subtract_level(builder, builder.divide_by_fraction(mean, fraction), shift);
        }
        let invalid_byte = quantized.zero_points[color_requantizers.len()];
        let fill = builder.add_constant([1; 4], TensorScale::BYTE, &[invalid_byte]);
        builder.select(is_valid, samples.convert_to_input(builder, depth_requantizers), fill)
    });
    builder.concatenate(&color.into_iter().chain(depth).collect::<Vec<_>>(), CHANNEL_AXIS)
}

fn apply_color_op(
    builder: &TfliteBuilder,
    samples: Samples,
    op: &PreprocessOp,
    format: Format,
    requantizers: &[Requantizer],
) -> Samples {
    let tensor = match op {
        &PreprocessOp::ReplaceOutliers(limits) => {
            let [low, high] = [limits.low, limits.high].map(|limit| samples.convert_sample(limit) as f32);
            let min_change = limits.min_change / samples.step as f32;
            replace_outliers(builder, samples.tensor, OutlierLimits { low, high, min_change })
        }
        &PreprocessOp::InpaintStuckPixels { vote_threshold, preserve_solid_regions } => {
            inpaint_stuck_pixels(builder, samples.tensor, vote_threshold, preserve_solid_regions)
        }
        PreprocessOp::Filter2d { weights } => apply_filter(builder, samples.tensor, weights),
        &PreprocessOp::Resize { size } => resize_color(builder, samples.tensor, size),
        &PreprocessOp::Gradient { quantizer } => {
            return compute_gradient(builder, samples, quantizer, format, requantizers);
        }
        PreprocessOp::CenterLevels(centering) => {
            let Some(shift) = centering.color else { return samples };
            let mut level = builder.compute_mean(samples.tensor, samples.tensor.scale);
            if let channels @ 2.. = level.shape[CHANNEL_AXIS] {
                level = builder.sum_channels(level, &vec![1; channels], [(channels as f64).recip(), 0.0], level.scale);
            }
            return samples.subtract_level(builder, level, shift);
        }
        // The scales of the network's input implement it.
        PreprocessOp::Normalize { .. } => samples.tensor,
    };
    Samples { tensor, ..samples }
}

/// Returns `weights` scaled to int8, and the reciprocal of their new sum, so that a constant image stays constant.
fn quantize_mean_weights(weights: &[i64]) -> (Vec<i8>, f64) {
    let max = weights.iter().map(|weight| weight.abs()).max().unwrap_or(1) as f64;
    let bytes: Vec<_> = weights.iter().map(|&weight| (weight as f64 * 127.0 / max).round() as i8).collect();
    let total: f64 = bytes.iter().copied().map(f64::from).sum();
    (bytes, total.recip())
}

fn convert_color(builder: &TfliteBuilder, image: Value, color: Color) -> Value {
    match (image.shape[CHANNEL_AXIS], color) {
        (1, Color::Rgb) => builder.concatenate(&[image; 3], CHANNEL_AXIS),
        (3, Color::Gray) => {
            let (weights, multiplier) = quantize_mean_weights(&LUMA_WEIGHTS.map(i64::from));
            builder.sum_channels(image, &weights, [multiplier, 0.0], image.scale)
        }
        _ => image,
    }
}

/// Resizes with the bicubic filter. Each axis successively becomes the channel axis of a 1×1 convolution.
fn resize_color(builder: &TfliteBuilder, image: Value, size: Size) -> Value {
    let (mut image, mut axes) = (image, [0, HEIGHT_AXIS, WIDTH_AXIS, CHANNEL_AXIS]);
    let mut reorder_axes = |image: Value, order: [usize; 4]| {
        let permutation = order.map(|axis| axes.iter().position(|&current| current == axis).unwrap_or(0));
        if std::mem::replace(&mut axes, order) == order { image } else { builder.transpose(image, permutation) }
    };
    let shape = image.shape;
    for (axis, other_axis, output_len) in
        [(WIDTH_AXIS, HEIGHT_AXIS, size.width), (HEIGHT_AXIS, WIDTH_AXIS, size.height)]
    {
        if shape[axis] == output_len {
            continue;
        }
        let ResizeWeights { tap_count, start_indices, weights } =
            ResizeWeights::new(shape[axis], output_len, SampleType::U8);
        let (mut matrix, mut factors) = (vec![0; shape[axis] * output_len], Vec::new());
        for (output, (start, weights)) in start_indices.into_iter().zip(weights.chunks(tap_count)).enumerate() {
            let (weights, factor) = quantize_mean_weights(weights);
            (start..).zip(weights).for_each(|(input, weight)| matrix[input * output_len + output] = weight);
            factors.push(factor);
        }
        let filters = Filters { weights: &matrix, factors: &factors, biases: &vec![0; output_len] };
        let rows = reorder_axes(image, [0, other_axis, CHANNEL_AXIS, axis]);
        image = builder.convolve(rows, Conv::new(output_len, 1, 1), &filters, image.scale);
    }
    reorder_axes(image, [0, HEIGHT_AXIS, WIDTH_AXIS, CHANNEL_AXIS])
}

/// Resizes to the nearest neighbor.
fn resize_depth(builder: &TfliteBuilder, depth: Value, size: Size) -> Value {
    let axes = [(WIDTH_AXIS, size.width), (HEIGHT_AXIS, size.height)].into_iter();
    axes.filter(|&(axis, len)| depth.shape[axis] != len).fold(depth, |value, (axis, len)| {
        builder.gather(value, axis, (0..len).map(|index| (2 * index + 1) * depth.shape[axis] / (2 * len)))
    })
}

fn compute_gradient(
    builder: &TfliteBuilder,
    samples: Samples,
    quantizer: Quantizer,
    format: Format,
    requantizers: &[Requantizer],
) -> Samples {
    let (padded, window) = (builder.replicate_edges(samples.tensor, 1), create_unpadded_window(3));
    let compute_signed_mask = |threshold: f32| {
        let terms = [[1.0, -(f64::from(threshold) / samples.step).floor()]];
        let compare = |sign: i8| builder.filter(padded, window, &GRADIENT_WEIGHTS.map(|tap| sign * tap), &terms, MASK);
        builder.combine(Opcode::Sub, compare(1), compare(-1), SIGNED)
    };
    let masks = quantizer.scale_thresholds(format.levels).map(compute_signed_mask);
    if let Some(tensor) = masks.reduce(|sum, mask| builder.combine(Opcode::Add, sum, mask, SIGNED)) {
        return Samples { tensor, origin: 0.0, step: 1.0, fixed_point: None };
    }
    // A full gradient has no offset. Its tensor covers the range of the network's input.
    let fixed_point = samples.fixed_point.map(|fixed_point| FixedPoint { offset: 0, ..fixed_point });
    let samples = Samples { origin: 0.0, fixed_point, ..samples };
    let terms = requantizers.iter().map(|requantizer| samples.compute_input_terms(requantizer));
    let max_magnitude = terms.map(|[multiplier, offset]| offset.max(255.0 - offset) / multiplier).fold(1.0, f64::max);
    let scale = TensorScale { scale: max_magnitude / 127.0, ..SIGNED };
    Samples { tensor: builder.filter(padded, window, &GRADIENT_WEIGHTS, &[[1.0, 0.0]], scale), ..samples }
}
