//! Inference of an array's axis order and value scale, for reading it as frames.

use crate::error::{Error, Result};
use crate::formats::array::{Array, ArrayHeader, ElementType};
use crate::frame::raster::deinterleave;
use crate::frame::{Color, Format, Frame, Levels, SampleType, Size};

/// The maximum height of a frame that is 2 or 4 pixels wide. Above it, a last dimension of 2 or 4 is channels.
const MAX_NARROW_FRAME_HEIGHT: usize = 16;
/// The maximum distance of `255 * value` from an integer in normalized 8-bit data. It allows for 16-bit floats.
const LEVEL_TOLERANCE: f64 = 0.07;

/// The caller's knowledge of whether an array is one image or a batch.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum RankHint {
    /// The first axis indexes images.
    Batch,
    /// The array is one image.
    Single,
    /// The array is one image or a batch, and related arrays are gray.
    Gray,
    Unknown,
}

#[derive(Clone, Copy)]
pub(super) struct ArrayLayout {
    pub frame_count: usize,
    pub format: Format,
    /// The element strides of the frame, channel, row and column axes.
    pub strides: [usize; 4],
}

impl ArrayLayout {
    pub fn infer(header: &ArrayHeader, rank_hint: RankHint) -> Result<Self> {
        Self::infer_with_depth(header, rank_hint, false)
    }

    /// With `may_have_depth`, the last of two or four channels is depth.
    pub fn infer_with_depth(header: &ArrayHeader, rank_hint: RankHint, may_have_depth: bool) -> Result<Self> {
        let reject = |message: &str| {
            Err(Error::invalid_data(format!("the array's shape is {}, {message}", header.format_shape())))
        };
        let (is_rank_unknown, is_single) =
            (matches!(rank_hint, RankHint::Gray | RankHint::Unknown), rank_hint == RankHint::Single);
        let is_channel_count =
            |dimension: usize| matches!(dimension, 1 | 3) || (may_have_depth && matches!(dimension, 2 | 4));
        let channel_count_message =
            "and frames have 1 or 3 channels; remove the others, or enable depth if the last is depth";
        // The indices of the frame, channel, row and column axes.
        let axes = match header.shape[..] {
            _ if !header.element_type.is_numeric() => {
                return Err(Error::invalid_data("the array has a string dtype, expected numeric pixel values"));
            }
            _ if header.byte_len() == 0 => return reject("which is empty; add images"),
            [_, _] if rank_hint != RankHint::Batch => [None, None, Some(0), Some(1)],
            [first, _, last] if is_single && is_channel_count(first) && is_channel_count(last) => {
                return reject("so channels may come first or last; give a gray image as HxW");
            }
            [_, _, last] if rank_hint != RankHint::Batch && is_channel_count(last) => [None, Some(2), Some(0), Some(1)],
            [first, _, _] if is_single && is_channel_count(first) => [None, Some(0), Some(1), Some(2)],
            [_, _, _] if is_single => return reject(channel_count_message),
            _ if is_single => return reject("which is not one image; give HxW, or HxWx3 for color"),
            [3, _, _] if rank_hint == RankHint::Unknown => {
                return reject("which is three gray frames or one in color; give it as 3xHxWx1 or HxWx3");
            }
            [_, rows, 2 | 4] if is_rank_unknown && rows > MAX_NARROW_FRAME_HEIGHT => {
                return reject(channel_count_message);
            }
            [_, _, _] => [Some(0), None, Some(1), Some(2)],
            [_, first, _, last] => match (is_channel_count(first), is_channel_count(last)) {
                (true, true) => return reject("so channels may come first or last; give gray images as NxHxW"),
                (false, true) => [Some(0), Some(3), Some(1), Some(2)],
                (true, false) => [Some(0), Some(1), Some(2), Some(3)],
                (false, false) => return reject(channel_count_message),
            },
            _ => return reject("which does not determine the image size; reshape it to NxHxW, or NxHxWx3 for color"),
        };
        let [frame_count, channels, height, width] = axes.map(|axis| axis.map_or(1, |axis| header.shape[axis]));
        let sample = match header.element_type {
            ElementType::Bool | ElementType::Unsigned(1) => SampleType::U8,
            ElementType::Unsigned(2) => SampleType::U16,
            _ => SampleType::F32,
        };
        let (color, levels) = (if channels >= 3 { Color::Rgb } else { Color::Gray }, Levels::from_values(sample, []));
        let depth = (channels % 2 == 0).then_some(levels);
        let format = Format { depth, ..Format::new(Size::new(width, height).validate()?, color, levels) };
        let strides = header.strides();
        Ok(Self { frame_count, format, strides: axes.map(|axis| axis.map_or(0, |axis| strides[axis])) })
    }

    /// Yields the element offset of each row of frame `index`, channel by channel.
    pub fn iter_row_offsets(&self, index: usize) -> impl Iterator<Item = usize> + use<> {
        let ([frame_stride, channel_stride, row_stride, _], height) = (self.strides, self.format.size.height);
        (0..self.format.channel_count() * height)
            .map(move |row| index * frame_stride + row / height * channel_stride + row % height * row_stride)
    }

    /// Yields the values of the color channels, without depth.
    pub fn iter_values<'a>(&self, array: &'a Array) -> impl Iterator<Item = f64> + use<'a> {
        // The array consists of runs of one channel each, which cycle through the channels.
        let (run_length, runs_per_cycle) =
            if self.format.depth.is_some() { (self.strides[1], self.format.channel_count()) } else { (array.len(), 1) };
        let color_length = run_length * (runs_per_cycle - usize::from(self.format.depth.is_some()));
        (0..array.len())
            .step_by(run_length * runs_per_cycle)
            .flat_map(move |start| start..start + color_length)
            .map(|index| array.get_number(index))
    }

    pub fn has_u8_values(&self, array: &Array) -> bool {
        array.header.element_type == ElementType::Unsigned(1)
            || self.iter_values(array).all(|value| f64::from(value as u8) == value)
    }

    /// Returns whether the array holds 8-bit pixels in a wider type, as it does when it was made from a Python list or
    /// shares its dtype with depth.
    pub fn is_widened_u8(&self, array: &Array) -> bool {
        let is_wide =
            self.format.levels.sample == SampleType::F32 && !matches!(array.header.element_type, ElementType::Float(_));
        (is_wide || self.format.depth.is_some()) && self.has_u8_values(array)
    }

    /// Fails if either `array` or the training data, but not both, was divided by 255. The `Levels` must be measured.
    pub fn check_scale(&self, array: &Array, Levels { sample, white, .. }: Levels) -> Result<()> {
        if sample != SampleType::F32 || !matches!(array.header.element_type, ElementType::Float(_)) {
            return Ok(());
        }
        // A few hot pixels must not make values from 0 to 1 appear to be on a 0 to 255 scale.
        let (count, white) = (self.iter_values(array).count(), f64::from(white));
        let above_one_count = self.iter_values(array).filter(|&value| value > 1.0).count();
        let limit = if above_one_count * 16 < count && white <= 1.0 { 1.0 } else { f64::INFINITY };
        let max_value = self.iter_values(array).filter(|&value| value <= limit).fold(f64::MIN, f64::max);
        let is_fraction_of = |small: f64, large: f64| small > 0.0 && small <= 1.0 && large > 50.0 && large <= 255.0;
        if is_fraction_of(white, max_value) || (is_fraction_of(max_value, white) && !self.has_u8_values(array)) {
            let message =
                format!("the maximum value is {max_value:.2}, but {white:.2} in the training data; scale both alike");
            return Err(Error::invalid_data(message));
        }
        Ok(())
    }
}

/// Reads the frames of an array in a target format.
pub(super) struct ArrayFrames<'a> {
    array: &'a Array,
    /// Has 8-bit levels if the values represent 8-bit pixels.
    pub layout: ArrayLayout,
    target_format: Format,
    /// The factor that converts array values to samples.
    pub scale: f64,
}

impl<'a> ArrayFrames<'a> {
    /// A wider type is read as 8-bit pixels only if all values are integers from 0 to 255, or such integers over 255.
    pub fn new(array: &'a Array, mut layout: ArrayLayout, target_format: &Format) -> Self {
        let mut scale = if array.header.element_type == ElementType::Bool { 255.0 } else { 1.0 };
        let (source_type, has_depth) = (layout.format.levels.sample, layout.format.depth.is_some());
        if target_format.levels.sample == SampleType::U8 && (source_type == SampleType::F32 || has_depth) {
            let is_u8_value =
                |value: f64| (0.0..=255.0).contains(&value) && (value - value.round()).abs() < LEVEL_TOLERANCE;
            let is_float = matches!(array.header.element_type, ElementType::Float(_));
            if is_float && !has_depth && array.iter_numbers().all(|value| is_u8_value(255.0 * value)) {
                (layout.format.levels, scale) = (Levels::U8, 255.0);
            } else if layout.has_u8_values(array) {
                layout.format.levels = Levels::U8;
            }
        }
        Self { array, layout, target_format: *target_format, scale }
    }

    pub fn read_frame(&self, index: usize) -> Result<Frame> {
        let mut frame = self.layout.format.frame(self.read_values(index));
        if self.target_format.color == Color::None {
            return self.target_format.convert_frame(frame.into_depth()?);
        }
        let depth = frame.split_off_depth().map(Frame::into_depth).transpose()?;
        self.target_format.convert_frame(frame.with_depth(depth))
    }

    fn read_values(&self, index: usize) -> Vec<f32> {
        let (ArrayLayout { format, strides: [.., column_stride], .. }, header) = (self.layout, &self.array.header);
        if header.element_type == ElementType::Unsigned(1) && !header.is_fortran_order {
            return deinterleave(
                &self.array.bytes[index * format.element_count()..][..format.element_count()],
                column_stride,
                f32::from,
            );
        }
        let (mut values, sample) =
            (Vec::with_capacity(format.element_count()), format.depth.unwrap_or(format.levels).sample);
        for start in self.layout.iter_row_offsets(index) {
            let get_value = |column| sample.round(self.scale * self.array.get_number(start + column * column_stride));
            values.extend((0..format.size.width).map(get_value));
        }
        values
    }
}
