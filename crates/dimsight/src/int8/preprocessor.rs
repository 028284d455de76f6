//! Preprocessing in integers. Floats first become 16-bit samples, and requantization to bytes replaces normalization.

use dimsight_nn::quantization::{Clipping, QuantParams, Requantizer};
use rayon::prelude::*;

use super::fixed_point::FixedPoint;
use crate::error::{Error, Result};
use crate::frame::{Color, Format, Frame, SampleType};
use crate::predictor::FrameLoader;
use crate::preprocess::filter::FILTER_SCALE;
use crate::preprocess::{LevelCentering, PreprocessOp, Preprocessor};

pub(crate) struct QuantizedPreprocessor {
    float_preprocessor: Preprocessor,
    /// Each is present if those channels have float samples.
    pub color_fixed_point: Option<FixedPoint>,
    pub depth_fixed_point: Option<FixedPoint>,
    /// The same ops on integer samples, without the normalization.
    pub integer_preprocessor: Preprocessor,
    /// One for each channel maps the output of `integer_preprocessor` to bytes.
    pub requantizers: Vec<Requantizer>,
    /// The rounded zero point of each channel. An invalid depth pixel becomes the zero point of its channel.
    pub zero_points: Vec<u8>,
}

/// The normalization of one channel, in the units of the integer preprocessor's output.
struct ChannelNormalization {
    mean: f64,
    inverse_std: f64,
    limits: [f64; 2],
}

impl QuantizedPreprocessor {
    /// Leaves `requantizers` and `zero_points` empty, since they need calibration data.
    pub fn new(float_preprocessor: &Preprocessor) -> Result<Self> {
        let Preprocessor { format, ref ops } = *float_preprocessor;
        if !is_quantizable(float_preprocessor) {
            return Err(Error::unsupported(
                "int8 supports only the preprocessing that `dimsight train` generates; use --to onnx",
            ));
        }
        let color_shift = float_preprocessor.level_centering().and_then(|centering| centering.color);
        let color_fixed_point =
            FixedPoint::for_color(format.levels, color_shift).filter(|_| format.color != Color::None);
        let depth_fixed_point = format.depth.and_then(|range| FixedPoint::new(range, true));
        let convert_range =
            |fixed_point: Option<FixedPoint>, range| fixed_point.map_or(range, |fixed| fixed.convert_range(range));
        let first_fixed_point = if format.color == Color::None { depth_fixed_point } else { color_fixed_point };
        let levels = convert_range(first_fixed_point, format.levels);
        let depth = format.depth.map(|range| convert_range(depth_fixed_point, range));
        let integer_ops = ops[..ops.len() - 1].iter().map(|op| match (op, color_fixed_point) {
            (&PreprocessOp::ReplaceOutliers(limits), Some(fixed_point)) => {
                PreprocessOp::ReplaceOutliers(fixed_point.convert_limits(limits))
            }
            (&PreprocessOp::CenterLevels(LevelCentering { color, depth }), _) => {
                let convert = |fixed_point: Option<FixedPoint>, shift| {
                    fixed_point.map_or(shift, |fixed| fixed.convert_shift(shift))
                };
                PreprocessOp::CenterLevels(LevelCentering {
                    color: color.map(|shift| convert(color_fixed_point, shift)),
                    depth: depth.map(|shift| convert(depth_fixed_point, shift)),
                })
            }
            _ => op.clone(),
        });
        Ok(Self {
            float_preprocessor: float_preprocessor.clone(),
            color_fixed_point,
            depth_fixed_point,
            integer_preprocessor: Preprocessor {
                format: Format { levels, depth, ..format },
                ops: integer_ops.collect(),
            },
            requantizers: Vec::new(),
            zero_points: Vec::new(),
        })
    }

    /// Also returns the quantization of the network's input. A channel with at most 256 distinct values is lossless.
    pub(super) fn calibrate(
        float_preprocessor: &Preprocessor,
        clipping: Clipping,
        frame_count: usize,
        load_frame: FrameLoader,
    ) -> Result<(Self, QuantParams)> {
        let mut preprocessor = Self::new(float_preprocessor)?;
        let mut channels = 0..float_preprocessor.format.channel_count();
        let is_lossless = channels.all(|channel| preprocessor.find_lossless_range(channel).is_some());
        let frame_ranges = (0..if is_lossless { 1 } else { frame_count }).into_par_iter().map(|index| {
            let frame = preprocessor.integer_preprocessor.apply(preprocessor.convert_frame(load_frame(index))?);
            Ok(frame.planes().map(|plane| clipping.find_range(plane.to_vec())).collect())
        });
        let frame_ranges: Vec<Vec<_>> = frame_ranges.collect::<Result<_>>()?;
        let observed_ranges = clipping.merge_ranges(&frame_ranges.iter().map(Vec::as_slice).collect::<Vec<_>>());
        let mut quant_params = QuantParams::default();
        for (channel, observed_range) in observed_ranges.into_iter().enumerate() {
            let ChannelNormalization { mean, inverse_std, limits: [min, max] } =
                preprocessor.convert_normalization(channel);
            let [low, high] = preprocessor.find_lossless_range(channel).unwrap_or(observed_range).map(f64::from);
            // Bytes saturate, which implements the clamping of the float model.
            let (low, high) = (low.max(min.floor()).min(mean.floor()), high.min(max.ceil()).max(mean.ceil()));
            let factor = 255.0 / (high - low).max(1.0);
            let requantizer = Requantizer::new(-low as i32, if factor < 1.0 { factor } else { factor.floor() });
            quant_params.scales.push(inverse_std / requantizer.factor());
            quant_params.zero_points.push((mean - low) * requantizer.factor());
            preprocessor.requantizers.push(requantizer);
        }
        preprocessor.zero_points = quant_params.round_zero_points();
        Ok((preprocessor, quant_params))
    }

    fn is_depth(&self, channel: usize) -> bool {
        channel == self.integer_preprocessor.format.color.channel_count()
    }

    /// Returns the range of all possible values of `channel`, if a byte can represent each of them.
    fn find_lossless_range(&self, channel: usize) -> Option<[f32; 2]> {
        let format = self.integer_preprocessor.format;
        let range = format.depth.filter(|_| self.is_depth(channel)).unwrap_or(format.levels);
        match self.integer_preprocessor.quantizer().map(|quantizer| quantizer.thresholds().len() as f32) {
            Some(max_level) => (max_level > 0.0).then_some([-max_level, max_level]),
            None => (range.sample == SampleType::U8).then_some([0.0, 255.0]),
        }
    }

    fn convert_normalization(&self, channel: usize) -> ChannelNormalization {
        let Some(PreprocessOp::Normalize { mean, inverse_std, depth_inverse_std, limits }) =
            self.float_preprocessor.ops.last()
        else {
            unreachable!("`new` has checked that the last op is a normalization")
        };
        let (fixed_point, inverse_std) = if self.is_depth(channel) {
            (self.depth_fixed_point, depth_inverse_std.unwrap_or(*inverse_std))
        } else {
            (self.color_fixed_point, *inverse_std)
        };
        // A gradient cancels the offset, and its levels do not depend on the factor either.
        let (factor, offset) = match (fixed_point, self.integer_preprocessor.quantizer()) {
            (Some(fixed_point), None) => (fixed_point.factor(), fixed_point.offset as f64),
            (Some(fixed_point), Some(quantizer)) if quantizer.thresholds().is_empty() => (fixed_point.factor(), 0.0),
            _ => (1.0, 0.0),
        };
        let convert_value = |value: f32| (f64::from(value) * factor - offset).clamp(-2e5, 2e5);
        ChannelNormalization {
            mean: convert_value(mean[channel]),
            inverse_std: f64::from(inverse_std) / factor,
            limits: limits.get(channel).map_or([f64::MIN, f64::MAX], |limits| limits.map(convert_value)),
        }
    }

    /// Converts any frame to the format of `integer_preprocessor`. Floats become integers before they are resized or
    /// converted to another color, as they do in the exports.
    pub fn convert_frame(&self, frame: Frame) -> Result<Frame> {
        let float_format = self.float_preprocessor.resolve_input_format(frame.quantized)?;
        if frame.quantized.is_some() || (self.color_fixed_point.is_none() && self.depth_fixed_point.is_none()) {
            return float_format.convert_frame(frame);
        }
        let integer_format = self.integer_preprocessor.format;
        let color = if integer_format.color == Color::None { Color::None } else { frame.format().color };
        let mut frame = Format { size: frame.size, color, ..float_format }.convert_frame(frame)?;
        let (color_values, depth_values) = frame.values.split_at_mut(color.channel_count() * frame.size.pixel_count());
        if let Some(fixed_point) = self.color_fixed_point {
            color_values.iter_mut().for_each(|value| *value = fixed_point.convert_sample(*value));
        }
        if let Some(fixed_point) = self.depth_fixed_point {
            let valid_values = depth_values.iter_mut().filter(|value| **value != 0.0);
            valid_values.for_each(|value| *value = fixed_point.convert_sample(*value).max(1.0));
        }
        integer_format.convert_frame(Frame { levels: integer_format.levels, depth: integer_format.depth, ..frame })
    }

    /// Writes the network's input in row, column, channel order. `frame` must come from [`Self::convert_frame`].
    pub(super) fn write_input(&self, frame: Frame, input: &mut [u8]) {
        let frame = self.integer_preprocessor.apply(frame);
        for (channel, plane) in frame.planes().enumerate() {
            let invalid_byte = self.is_depth(channel).then_some(self.zero_points[channel]);
            for (byte, &value) in input[channel..].iter_mut().step_by(frame.channels).zip(plane) {
                let requantized = self.requantizers[channel].requantize_u8(value as i32, 0);
                *byte = invalid_byte.filter(|_| value == 0.0).unwrap_or(requantized);
            }
        }
    }
}

/// Returns whether the last op is the only normalization, and any gradient or centering directly precedes it.
fn is_quantizable(preprocessor: &Preprocessor) -> bool {
    let ([
        leading_ops @ ..,
        PreprocessOp::Gradient { .. } | PreprocessOp::CenterLevels(_),
        PreprocessOp::Normalize { .. },
    ]
    | [leading_ops @ .., PreprocessOp::Normalize { .. }]) = &preprocessor.ops[..]
    else {
        return false;
    };
    leading_ops.iter().all(|op| match op {
        // The conversion of floats adds an offset, which only a filter whose weights sum to 1 preserves.
        PreprocessOp::Filter2d { weights } => {
            preprocessor.format.levels.sample != SampleType::F32
                || weights.iter().map(|&weight| i64::from(weight)).sum::<i64>() == i64::from(FILTER_SCALE)
        }
        PreprocessOp::ReplaceOutliers(_) | PreprocessOp::InpaintStuckPixels { .. } | PreprocessOp::Resize { .. } => {
            true
        }
        PreprocessOp::Gradient { .. } | PreprocessOp::CenterLevels(_) | PreprocessOp::Normalize { .. } => false,
    })
}
