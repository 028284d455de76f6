//! Conversion between arrays and frames at their original size.

use std::borrow::Cow;

use super::array_layout::{ArrayFrames, ArrayLayout, RankHint};
use super::images::Image;
use crate::degrade::Chain;
use crate::error::{Error, Result};
use crate::formats::array::{Array, ArrayHeader, ElementType};
use crate::frame::raster::{Raster, for_each_chunk, interleave};
use crate::frame::{Color, Format, Frame, Levels, SampleType, SharedRanges};
use crate::image_io::read::{self, ImageKind};
use crate::random;

/// Properties of an array that its shape and values do not determine.
#[derive(Clone, Copy, Debug, Default)]
pub struct ArrayOptions {
    /// Whether the array is one image of a dataset. Its channels may then come first, and `range` cannot be inferred.
    pub is_single_sample: bool,
    /// Whether the only channel, or the last of two or four, is depth.
    pub depth: bool,
    /// The black and white values of data that is not 8-bit. The default is the array's range without stuck pixels.
    pub range: Option<[f32; 2]>,
}

impl Image {
    /// Reads the image at its original size. `depth` says whether it is a depth map; by default the file name decides.
    /// With `prefers_bytes`, array values are treated as 8-bit pixels if they can be.
    pub fn to_frame(&self, depth: Option<bool>, prefers_bytes: bool) -> Result<Frame> {
        match self {
            Self::File(path) => read::read_pixels_as(path, ImageKind::from_depth_option(depth)),
            Self::Page(page) => page.pages.read_pixels(page.index, ImageKind::from_depth_option(depth)),
            Self::Pixels(array) => {
                let options = ArrayOptions { depth: depth == Some(true), ..ArrayOptions::default() };
                let layout = ArrayLayout::infer(&array.header, RankHint::Single)?;
                ArrayFrames::new(array, layout, &array.infer_source_format(layout, options, prefers_bytes)?)
                    .read_frame(0)
            }
        }
    }
}

impl Array {
    /// Returns an H×W or H×W×3 array of the frame's sample type, or of floats for gradients. `frame` must be gray, RGB
    /// or depth only.
    pub fn from_frame(frame: &Frame) -> Self {
        let Frame { size, channels, levels, values, .. } = frame;
        let shape = [size.height, size.width].into_iter().chain((*channels > 1).then_some(*channels)).collect();
        match if frame.quantized.is_some() { SampleType::F32 } else { levels.sample } {
            SampleType::U8 => Self::from_element_bytes(shape, ElementType::Unsigned(1), frame.to_interleaved_bytes()),
            sample => Self::from_samples(shape, sample, &interleave(values, *channels, |value| value)),
        }
    }

    /// Degrades one image or a batch, and keeps the shape. Each image's random stream depends on `seed` and its index.
    pub fn degrade(mut self, chain: &Chain, seed: u64, options: ArrayOptions) -> Result<Self> {
        let rank_hint = if options.is_single_sample { RankHint::Single } else { RankHint::Unknown };
        let layout = ArrayLayout::infer_with_depth(&self.header, rank_hint, options.depth)?;
        let (Format { size, .. }, frame_length) = (layout.format, layout.format.element_count());
        let create_rng = |index: usize| random::stream(seed, &[index as u64]);
        if self.header.element_type == ElementType::Unsigned(1) && !self.header.is_fortran_order && !options.depth {
            let degrade_bytes = |index, values: Cow<[u8]>| {
                let mut raster = Raster { size, pixel_stride: layout.strides[3], levels: Levels::U8, values };
                chain.apply_to_bytes(&mut raster, &mut create_rng(index));
                raster.values.into_owned()
            };
            if layout.frame_count == 1 {
                self.bytes = degrade_bytes(0, self.bytes.into());
            } else {
                for_each_chunk(&mut self.bytes, frame_length, |index, bytes| {
                    bytes.copy_from_slice(&degrade_bytes(index, (&*bytes).into()))
                });
            }
            return Ok(self);
        }
        let frames =
            ArrayFrames::new(&self, layout, &self.infer_source_format(layout, options, options.range.is_none())?);
        let is_float = matches!(self.header.element_type, ElementType::Float(_));
        let (mut values, scale) = (vec![0.0; self.len()], if is_float { frames.scale as f32 } else { 1.0 });
        for index in 0..layout.frame_count {
            let mut frame = frames.read_frame(index)?;
            chain.apply(&mut frame, &mut create_rng(index));
            for (start, row) in layout.iter_row_offsets(index).zip(frame.values.chunks(size.width)) {
                values[start..]
                    .iter_mut()
                    .step_by(layout.strides[3])
                    .zip(row)
                    .for_each(|(target, value)| *target = value / scale);
            }
        }
        let sample = if is_float || options.depth { layout.format } else { frames.layout.format }.levels.sample;
        let array = Self::from_samples(Vec::new(), sample, &values);
        Ok(Self { header: ArrayHeader { element_type: array.header.element_type, ..self.header }, ..array })
    }

    fn infer_source_format(&self, layout: ArrayLayout, options: ArrayOptions, prefers_bytes: bool) -> Result<Format> {
        let stored_format = layout.format;
        let resolve_range = || match (stored_format.levels.sample, options.range) {
            (SampleType::U8, _) => Ok(Levels::U8),
            (sample, Some([black, white])) => Ok(Levels { sample, black, white }),
            _ if options.is_single_sample => Err(Error::invalid_argument(
                "the value range of one image cannot be inferred; set range to the dataset's black and white values, or use 8-bit pixels",
            )),
            (sample, None) => Ok(Levels::from_values(sample, [])),
        };
        let u8_format = Format { levels: Levels::U8, ..stored_format };
        let has_u8_levels = || ArrayFrames::new(self, layout, &u8_format).layout.format.levels == Levels::U8;
        let format = match stored_format.depth {
            Some(_) => {
                let levels = if has_u8_levels() { Levels::U8 } else { resolve_range()? };
                Format { levels, depth: Some(resolve_range()?), ..stored_format }
            }
            None if options.depth => {
                let levels = resolve_range()?;
                Format { color: Color::None, levels, depth: Some(levels), ..stored_format }
            }
            None if prefers_bytes && has_u8_levels() => u8_format,
            None => Format { levels: resolve_range()?, ..stored_format },
        };
        format.validate()?;
        if options.range.is_some() || format.depth.unwrap_or(format.levels).sample == SampleType::U8 {
            return Ok(format);
        }
        let frames = ArrayFrames::new(self, layout, &format);
        Ok(SharedRanges::estimate(layout.frame_count, |index| frames.read_frame(index).ok()).apply_to_format(format))
    }

    fn from_samples(shape: Vec<usize>, sample: SampleType, values: &[f32]) -> Self {
        let values = values.iter().map(|&value| sample.round(value.into()));
        match sample {
            SampleType::U8 => {
                Self::from_element_bytes(shape, ElementType::Unsigned(1), values.map(|value| value as u8).collect())
            }
            SampleType::U16 => Self::from_element_bytes(
                shape,
                ElementType::Unsigned(2),
                values.flat_map(|value| (value as u16).to_le_bytes()).collect(),
            ),
            SampleType::F32 => {
                Self::from_element_bytes(shape, ElementType::Float(4), values.flat_map(f32::to_le_bytes).collect())
            }
        }
    }

    fn from_element_bytes(shape: Vec<usize>, element_type: ElementType, bytes: Vec<u8>) -> Self {
        Self { header: ArrayHeader { shape, element_type, is_fortran_order: false }, bytes }
    }
}
