//! Lowers preprocessing ops to ONNX operators.

use std::ops::Range;

use super::arithmetic::{Arithmetic, round_and_saturate};
use super::builder::{OnnxBuilder, ValueId};
use super::level_shift::add_level_shift;
use super::proto::Attribute;
use crate::export::resize_weights::{ResizeWeights, get_fraction_bits};
use crate::frame::{Color, Format, LUMA_WEIGHTS, MAX_VALID_SAMPLE, Region, SampleType, Size};
use crate::gradient::{DEPTH_THRESHOLD_DIVISOR, Quantizer};
use crate::int8::{FixedPoint, QuantizedPreprocessor};
use crate::preprocess::{PreprocessOp, Preprocessor};

pub(super) const CHANNEL_AXIS: i64 = 1;
pub(super) const HEIGHT_AXIS: i64 = 2;
pub(super) const WIDTH_AXIS: i64 = 3;
/// An 8-bit resize splits its weights into two parts of this many bits, whose sums are exact in `f32`.
const SPLIT_BITS: u32 = 11;

/// A batch of frames as N×C×H×W `f32` tensors, one for the color channels and one for depth.
#[derive(Clone, Copy)]
pub(super) struct FrameTensors<'a> {
    pub builder: &'a OnnxBuilder,
    pub format: Format,
    color: Option<ValueId>,
    depth: Option<ValueId>,
}

impl<'a> FrameTensors<'a> {
    /// Reads the graph's input. As in image files, an invalid color sample becomes the frame's minimum, and an invalid
    /// depth sample becomes 0.
    pub fn from_input(builder: &'a OnnxBuilder, format: Format) -> Self {
        let floats = builder.cast::<f32>(ValueId::INPUT);
        let frames = builder.add_node("Transpose", &[floats], vec![Attribute::ints("perm", &[0, 3, 1, 2])]);
        let color_count = format.color.channel_count();
        let select_channels = |start: usize, count: usize| {
            if count == format.channel_count() {
                frames
            } else {
                builder.gather(frames, CHANNEL_AXIS, &[count], start..start + count)
            }
        };
        let is_in_range =
            |value| builder.add_scalar_op("LessOrEqual", builder.add_op("Abs", &[value]), MAX_VALID_SAMPLE);
        let color = (color_count > 0).then(|| select_channels(0, color_count)).map(|image| {
            if format.levels.sample != SampleType::F32 {
                return image;
            }
            let is_valid = is_in_range(image);
            let valid_samples = builder.add_op("Where", &[is_valid, image, builder.add_scalar(MAX_VALID_SAMPLE)]);
            let min = builder.add_node("ReduceMin", &[valid_samples], vec![Attribute::ints("axes", &[1, 2, 3])]);
            builder.add_op("Where", &[is_valid, image, min])
        });
        let depth = format.depth.map(|_| select_channels(color_count, 1)).map(|depth| {
            let is_valid = builder.add_op("And", &[is_in_range(depth), builder.add_scalar_op("Greater", depth, 0f32)]);
            builder.add_op("Where", &[is_valid, depth, builder.add_scalar(0f32)])
        });
        Self { builder, format, color, depth }
    }

    pub fn build_float_input(self, preprocessor: &Preprocessor) -> ValueId {
        self.apply_preprocessor(preprocessor).concat_channels()
    }

    /// Returns the network's input bytes, as floats.
    pub fn build_quantized_input(self, preprocessor: &QuantizedPreprocessor) -> ValueId {
        let (builder, integer_format) = (self.builder, preprocessor.integer_preprocessor.format);
        let convert_samples = |value, fixed_point: FixedPoint| {
            let scaled = builder.add_scalar_op("Mul", value, fixed_point.factor().min(f32::MAX.into()) as f32);
            round_and_saturate(builder, builder.add_scalar_op("Sub", scaled, fixed_point.offset as f32), 65535.0)
        };
        let color = self.color.map(|image| {
            preprocessor.color_fixed_point.map_or(image, |fixed_point| convert_samples(image, fixed_point))
        });
        // A valid depth must not round to 0.
        let depth = self.depth.map(|depth| {
            preprocessor.depth_fixed_point.map_or(depth, |fixed_point| {
                builder.add_op("Max", &[convert_samples(depth, fixed_point), builder.mask_positive(depth)])
            })
        });
        let format = Format { levels: integer_format.levels, depth: integer_format.depth, ..self.format };
        let frames = Self { builder, format, color, depth }.apply_preprocessor(&preprocessor.integer_preprocessor);
        let requantize_channels = |value, channels: Range<usize>| {
            let (biases, factors): (Vec<_>, Vec<_>) = preprocessor.requantizers[channels]
                .iter()
                .map(|requantizer| (requantizer.bias as f32, requantizer.factor() as f32))
                .unzip();
            if biases.iter().zip(&factors).all(|(&bias, &factor)| (bias, factor) == (0.0, 1.0)) {
                return value;
            }
            let biased = builder.add_op("Add", &[value, builder.add_channel_constant(&biases)]);
            let scaled = builder.add_op("Mul", &[biased, builder.add_channel_constant(&factors)]);
            round_and_saturate(builder, scaled, 255.0)
        };
        let color_count = integer_format.color.channel_count();
        let color = frames.color.map(|image| requantize_channels(image, 0..color_count));
        let depth = frames.depth.map(|depth| {
            let bytes = requantize_channels(depth, color_count..color_count + 1);
            self.mask_invalid_depth(depth, preprocessor.zero_points[color_count].into(), bytes)
        });
        Self { color, depth, ..frames }.concat_channels()
    }

    fn apply_preprocessor(self, preprocessor: &Preprocessor) -> Self {
        let Format { size, color, resize, .. } = preprocessor.format;
        let [source, _] = resize.compute_regions(self.format.size, size);
        let converted = self.crop(source).convert_color(color).resize(size);
        preprocessor.ops.iter().fold(converted, Self::apply_op)
    }

    fn apply_op(self, op: &PreprocessOp) -> Self {
        match op {
            &PreprocessOp::ReplaceOutliers(limits) => self.map_color(|image| self.replace_outliers(image, limits)),
            &PreprocessOp::InpaintStuckPixels { vote_threshold, preserve_solid_regions } => {
                self.map_color(|image| self.inpaint_stuck_pixels(image, vote_threshold, preserve_solid_regions))
            }
            PreprocessOp::Filter2d { weights } => self.map_color(|image| self.apply_filter(image, weights)),
            &PreprocessOp::Resize { size } => self.resize(size),
            &PreprocessOp::Gradient { quantizer } => {
                let depth = self.depth.map(|depth| self.compute_depth_gradient(depth, quantizer));
                Self { depth, ..self.map_color(|image| self.compute_color_gradient(image, quantizer)) }
            }
            PreprocessOp::CenterLevels(centering) => {
                let (builder, Format { levels, depth, .. }) = (self.builder, self.format);
                let color = self
                    .color
                    .zip(centering.color)
                    .map(|(image, shift)| add_level_shift(builder, image, shift, levels.sample, false));
                let depth = self
                    .depth
                    .zip(centering.depth)
                    .zip(depth)
                    .map(|((depth, shift), range)| add_level_shift(builder, depth, shift, range.sample, true));
                Self { color: color.or(self.color), depth: depth.or(self.depth), ..self }
            }
            PreprocessOp::Normalize { mean, inverse_std, depth_inverse_std, limits } => {
                let (builder, color_count) = (self.builder, self.format.color.channel_count());
                let normalize_channels = |mut value, channels: Range<usize>, inverse_std: f32| {
                    if let Some(limits) = limits.get(channels.clone()) {
                        let (minima, maxima): (Vec<_>, Vec<_>) = limits.iter().map(|&[min, max]| (min, max)).unzip();
                        value = builder.add_op("Max", &[value, builder.add_channel_constant(&minima)]);
                        value = builder.add_op("Min", &[value, builder.add_channel_constant(&maxima)]);
                    }
                    let centered = builder.add_op("Sub", &[value, builder.add_channel_constant(&mean[channels])]);
                    builder.add_scalar_op("Mul", centered, inverse_std)
                };
                let depth = self.depth.zip(*depth_inverse_std).map(|(depth, inverse_std)| {
                    self.mask_invalid_depth(depth, 0.0, normalize_channels(depth, color_count..mean.len(), inverse_std))
                });
                Self { depth, ..self.map_color(|image| normalize_channels(image, 0..color_count, *inverse_std)) }
            }
        }
    }

    fn concat_channels(self) -> ValueId {
        match self.color.into_iter().chain(self.depth).collect::<Vec<_>>()[..] {
            [only] => only,
            ref both => self.builder.add_node("Concat", both, vec![Attribute::int("axis", CHANNEL_AXIS)]),
        }
    }

    fn map_color(self, transform: impl FnOnce(ValueId) -> ValueId) -> Self {
        Self { color: self.color.map(transform), ..self }
    }

    /// Returns `fill_value` where `depth` is 0, and `value` elsewhere.
    fn mask_invalid_depth(self, depth: ValueId, fill_value: f32, value: ValueId) -> ValueId {
        let is_invalid = self.builder.add_scalar_op("Equal", depth, 0f32);
        self.builder.add_op("Where", &[is_invalid, self.builder.add_scalar(fill_value), value])
    }

    /// Selects the type for sums of color samples whose integer weights have magnitudes that add up to `weight_total`.
    pub fn select_arithmetic(self, weight_total: u64) -> Arithmetic<'a> {
        Arithmetic::new(self.builder, self.format.levels.sample, weight_total)
    }

    fn convert_color(self, color: Color) -> Self {
        let builder = self.builder;
        let converted = self.map_color(|image| match (self.format.color, color) {
            (Color::Gray, Color::Rgb) => builder.gather(image, CHANNEL_AXIS, &[3], [0; 3].into_iter()),
            (Color::Rgb, Color::Gray) => {
                let (arithmetic, weights) = (self.select_arithmetic(65536), LUMA_WEIGHTS.map(f64::from));
                let weights = arithmetic.add_constant(&[3, 1, 1], &weights.map(|weight| weight / 65536.0));
                arithmetic.round_samples(arithmetic.sum_products(arithmetic.widen(image), weights, CHANNEL_AXIS, true))
            }
            _ => image,
        });
        Self { format: Format { color, ..self.format }, ..converted }
    }

    fn crop(self, region: Region) -> Self {
        if region.size == self.format.size {
            return self;
        }
        let crop_tensor = |value| {
            let axes = [WIDTH_AXIS, HEIGHT_AXIS].into_iter().zip(region.to_ranges());
            axes.fold(value, |value, (axis, range)| self.builder.gather(value, axis, &[range.len()], range))
        };
        let format = Format { size: region.size, ..self.format };
        Self { format, depth: self.depth.map(crop_tensor), ..self.map_color(crop_tensor) }
    }

    /// Resizes color with the bicubic filter, and depth to the nearest neighbor.
    fn resize(mut self, size: Size) -> Self {
        let (builder, Size { width, height }) = (self.builder, self.format.size);
        for (axis, input_len, output_len) in [(WIDTH_AXIS, width, size.width), (HEIGHT_AXIS, height, size.height)] {
            if input_len == output_len {
                continue;
            }
            self = self.map_color(|image| self.resize_axis(image, axis, input_len, output_len));
            let nearest_indices = (0..output_len).map(|index| (2 * index + 1) * input_len / (2 * output_len));
            self.depth = self.depth.map(|depth| builder.gather(depth, axis, &[output_len], nearest_indices));
        }
        Self { format: Format { size, ..self.format }, ..self }
    }

    fn resize_axis(self, image: ValueId, axis: i64, input_len: usize, output_len: usize) -> ValueId {
        let (builder, sample_type) = (self.builder, self.format.levels.sample);
        let ResizeWeights { tap_count, start_indices, weights } =
            ResizeWeights::new(input_len, output_len, sample_type);
        let arithmetic = self.select_arithmetic((tap_count as u64) << (SPLIT_BITS - 1));
        let indices = start_indices.into_iter().flat_map(|start| start..start + tap_count);
        let windows = builder.gather(arithmetic.widen(image), axis, &[output_len, tap_count], indices);
        let sum_windows = |weights: &[i64], fraction_bits: u32| {
            let weights: Vec<_> =
                weights.iter().map(|&weight| weight as f64 / f64::from(fraction_bits).exp2()).collect();
            let dimensions = &[output_len, tap_count, 1][..if axis == HEIGHT_AXIS { 3 } else { 2 }];
            arithmetic.sum_products(windows, arithmetic.add_constant(dimensions, &weights), axis + 1, false)
        };
        if arithmetic.is_f64 {
            return arithmetic.round_samples(sum_windows(&weights, get_fraction_bits(sample_type)));
        }
        let split_weight = |&weight: &i64| {
            let high = (weight + (1 << (SPLIT_BITS - 1))) >> SPLIT_BITS;
            (high, weight - (high << SPLIT_BITS))
        };
        let (high, low): (Vec<_>, Vec<_>) = weights.iter().map(split_weight).unzip();
        // The bits that `Floor` drops cannot carry into the rounded result.
        let carry = builder.add_op("Floor", &[sum_windows(&low, SPLIT_BITS)]);
        let carry = arithmetic.add_scalar_op("Mul", carry, f64::from(SPLIT_BITS).exp2().recip());
        arithmetic.round_samples(builder.add_op("Add", &[sum_windows(&high, SPLIT_BITS), carry]))
    }

    /// Returns each pixel's neighbor at `offset` along `axis`, with replicated edges.
    pub fn gather_neighbor(self, value: ValueId, axis: i64, offset: isize) -> ValueId {
        let len = if axis == HEIGHT_AXIS { self.format.size.height } else { self.format.size.width };
        self.builder.gather(value, axis, &[len], (0..len).map(|index| index.saturating_add_signed(offset).min(len - 1)))
    }

    /// Sums the central differences along both axes, after `map_neighbor` has been applied to each neighbor.
    fn compute_gradient(self, value: ValueId, map_neighbor: impl Fn(ValueId) -> ValueId) -> ValueId {
        let compute_difference = |axis| {
            self.builder.add_op("Sub", &[1, -1].map(|offset| map_neighbor(self.gather_neighbor(value, axis, offset))))
        };
        self.builder.add_op("Add", &[WIDTH_AXIS, HEIGHT_AXIS].map(compute_difference))
    }

    /// Returns the gradient's sign times the number of true `comparisons`, or the full gradient if there are none.
    fn quantize_gradient(self, gradient: ValueId, comparisons: impl Iterator<Item = ValueId>) -> ValueId {
        let builder = self.builder;
        let terms = comparisons.map(|comparison| builder.cast::<f32>(comparison));
        let count = terms.reduce(|sum, term| builder.add_op("Add", &[sum, term]));
        count.map_or(gradient, |count| builder.add_op("Mul", &[builder.add_op("Sign", &[gradient]), count]))
    }

    fn compute_color_gradient(self, image: ValueId, quantizer: Quantizer) -> ValueId {
        let (builder, gradient) = (self.builder, self.compute_gradient(image, |neighbor| neighbor));
        let compare_magnitude =
            |threshold| builder.add_scalar_op("Greater", builder.add_op("Abs", &[gradient]), threshold);
        self.quantize_gradient(gradient, quantizer.scale_thresholds(self.format.levels).map(compare_magnitude))
    }

    /// An invalid neighbor counts as the center pixel, and the thresholds are proportional to the center's depth.
    fn compute_depth_gradient(self, depth: ValueId, quantizer: Quantizer) -> ValueId {
        let builder = self.builder;
        let replace_invalid =
            |neighbor| builder.add_op("Where", &[builder.add_scalar_op("Equal", neighbor, 0f32), depth, neighbor]);
        let gradient = self.mask_invalid_depth(depth, 0.0, self.compute_gradient(depth, replace_invalid));
        let compare_magnitude = |&threshold: &u16| {
            let fraction = f64::from(threshold) / f64::from(DEPTH_THRESHOLD_DIVISOR);
            let scaled_threshold = builder.add_scalar_op("Mul", builder.cast::<f64>(depth), fraction);
            builder.add_op("Greater", &[builder.cast::<f64>(builder.add_op("Abs", &[gradient])), scaled_threshold])
        };
        self.quantize_gradient(gradient, quantizer.thresholds().iter().map(compare_magnitude))
    }
}
