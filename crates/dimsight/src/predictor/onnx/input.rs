//! The input tensor of an ONNX classifier: its frame format, its layout and its normalization.

use rayon::prelude::*;
use rten::{DataType, Dimension, Model, Value, ValueType};

use super::names::{ONNX_FORMAT_KEY, ONNX_PRODUCER};
use super::options::OnnxOptions;
use crate::error::{Error, Result};
use crate::frame::raster::interleave;
use crate::frame::{Color, Format, Levels, Size};
use crate::model::InputStatistics;
use crate::predictor::FrameLoader;
use crate::progress::Listener;

/// The number of values in one batch, if the file leaves the batch size open.
const TARGET_BATCH_VALUES: usize = 1 << 20;
const MAX_BATCH_SIZE: usize = 256;
const MAX_FIXED_BATCH_VALUES: usize = 1 << 28;

pub(super) struct InputLayout {
    pub format: Format,
    pub batch_size: usize,
    /// Whether a shorter batch must be padded.
    is_batch_size_fixed: bool,
    is_channels_last: bool,
    is_u8: bool,
    /// The scale and the offset of each channel, or nothing if the model takes samples as they are.
    normalization: Vec<[f32; 2]>,
}

impl InputLayout {
    pub fn new(model: &Model, options: &OnnxOptions, listener: &dyn Listener) -> Result<Self> {
        let ([batch_size, dimensions @ ..], is_u8) = read_input_type(model)?;
        let is_channel_count = |dimension| matches!(dimension, Some(1 | 3));
        let is_own_export = model.metadata().producer_name() == Some(ONNX_PRODUCER);
        let is_channels_last = is_own_export || !is_channel_count(dimensions[0]);
        let [channel_count, height, width] =
            if is_channels_last { [dimensions[2], dimensions[0], dimensions[1]] } else { dimensions };
        let size = resolve_size(width.zip(height).map(|(width, height)| Size::new(width, height)), options.size)?;
        let stored_format = model.metadata().get(ONNX_FORMAT_KEY).filter(|_| is_own_export);
        let format = match stored_format.and_then(|json| serde_json::from_str::<Format>(json).ok()) {
            Some(format) if format.size == size && Some(format.channel_count()) == channel_count => format,
            _ if is_own_export && !(is_u8 && is_channel_count(channel_count)) => {
                return Err(Error::unsupported("this export does not state the range of its frames; export it again"));
            }
            _ if !is_channel_count(channel_count) => {
                return Err(Error::unsupported("the input has neither 1 nor 3 channels; use a model for gray or RGB"));
            }
            _ => Format::new(size, if channel_count == Some(3) { Color::Rgb } else { Color::Gray }, Levels::U8),
        };
        let format = Format { resize: options.resize.unwrap_or(format.resize), ..format };
        format.validate()?;
        if batch_size.is_some_and(|count| !(1..=MAX_FIXED_BATCH_VALUES / format.element_count()).contains(&count)) {
            return Err(Error::limit_exceeded("the input's fixed batch is empty or over 1 GiB; export a smaller one"));
        }
        let takes_raw_samples = is_own_export || is_u8;
        if takes_raw_samples && (options.mean.is_some() || options.std.is_some()) {
            return Err(Error::invalid_argument("the model takes raw samples; remove --mean and --std"));
        }
        Ok(Self {
            format,
            batch_size: batch_size.unwrap_or((TARGET_BATCH_VALUES / format.element_count()).clamp(1, MAX_BATCH_SIZE)),
            is_batch_size_fixed: batch_size.is_some(),
            is_channels_last,
            is_u8,
            normalization: if takes_raw_samples {
                Vec::new()
            } else {
                resolve_normalization(&format, options, listener)?
            },
        })
    }

    /// Returns the tensor for at most `self.batch_size` frames, and its batch size.
    pub fn build_tensor(&self, frame_count: usize, load_frame: FrameLoader) -> (Value, usize) {
        let (Size { width, height }, channel_count) = (self.format.size, self.format.channel_count());
        let batch_size = if self.is_batch_size_fixed { self.batch_size } else { frame_count };
        let mut values = vec![0.0; batch_size * self.format.element_count()];
        values.par_chunks_mut(self.format.element_count()).take(frame_count).enumerate().for_each(|(index, input)| {
            let mut frame = load_frame(index);
            for (plane, [scale, offset]) in frame.planes_mut().zip(&self.normalization) {
                plane.iter_mut().for_each(|value| *value = *value * scale + offset);
            }
            input.copy_from_slice(&interleave(
                &frame.values,
                if self.is_channels_last { channel_count } else { 1 },
                |value| value,
            ));
        });
        let shape = if self.is_channels_last {
            [batch_size, height, width, channel_count]
        } else {
            [batch_size, channel_count, height, width]
        };
        let tensor = if self.is_u8 {
            Value::from_shape(shape, values.into_iter().map(|value| value as u8).collect::<Vec<_>>()).ok()
        } else {
            Value::from_shape(shape, values).ok()
        };
        (tensor.expect("the shape has the length of the values"), batch_size)
    }
}

/// Returns the fixed dimensions of the only input, and whether it has bytes instead of floats.
fn read_input_type(model: &Model) -> Result<([Option<usize>; 4], bool)> {
    let input = if let &[id] = model.input_ids() { model.node_info(id) } else { None };
    let get_fixed = |dimension| if let Dimension::Fixed(length) = dimension { Some(length) } else { None };
    let shape = input.as_ref().and_then(|input| <[Dimension; 4]>::try_from(input.shape()?).ok());
    match (shape, input.and_then(|input| input.dtype())) {
        (Some(shape), Some(ValueType::Tensor(data_type @ (DataType::Float | DataType::UInt8)))) => {
            Ok((shape.map(get_fixed), data_type == DataType::UInt8))
        }
        _ => Err(Error::unsupported("not an image classifier; it needs one float or uint8 input, N×C×H×W or N×H×W×C")),
    }
}

fn resolve_size(fixed_size: Option<Size>, requested_size: Option<Size>) -> Result<Size> {
    match (fixed_size, requested_size) {
        (Some(fixed), Some(requested)) if fixed != requested => {
            Err(Error::invalid_argument(format!("the model takes {fixed} frames, not {requested}; remove --size")))
        }
        _ => fixed_size.or(requested_size).ok_or_else(|| {
            Error::invalid_argument("the model takes any frame size; give the one that it was trained at with --size")
        }),
    }
}

/// The defaults are ImageNet's statistics for RGB, and none for gray.
fn resolve_normalization(format: &Format, options: &OnnxOptions, listener: &dyn Listener) -> Result<Vec<[f32; 2]>> {
    let (channel_count, InputStatistics { mean, std }) = (format.channel_count(), InputStatistics::IMAGENET);
    let (default_mean, default_std) = if channel_count == 3 { (&mean[..], &std[..]) } else { (&[0.0][..], &[1.0][..]) };
    let (mean, std) = (options.mean.as_deref().unwrap_or(default_mean), options.std.as_deref().unwrap_or(default_std));
    let has_valid_length = |values: &[f32]| [1, channel_count].contains(&values.len());
    // Means on a scale to 255 are a likely mistake.
    let are_valid =
        mean.iter().all(|mean| (0.0..=1.0).contains(mean)) && std.iter().all(|std| (1e-6..=2.0).contains(std));
    if !(has_valid_length(mean) && has_valid_length(std) && are_valid) {
        return Err(Error::invalid_argument(format!(
            "--mean is {mean:?} and --std is {std:?}; give one value or {channel_count} for each, on a scale from 0 to 1"
        )));
    }
    if options.mean.is_none() || options.std.is_none() {
        listener.on_note("normalization", &format!("assuming --mean {mean:?} and --std {std:?}"));
    }
    let statistics = mean.iter().cycle().zip(std.iter().cycle()).take(channel_count);
    Ok(statistics.map(|(mean, std)| [(255.0 * std).recip(), -mean / std]).collect())
}
