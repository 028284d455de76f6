//! The uncompressed content of a gradient file.

use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use super::{BlockMeans, Quantizer, lossless};
use crate::error::{Error, Result};
use crate::frame::quantizer::MAX_THRESHOLD;
use crate::frame::raster::PixelValue;
use crate::frame::{Format, Frame, Levels, SampleType};

/// The minimum number of rows in a parallel task.
const ROWS_PER_TASK: usize = 128;

/// The options for encoding an image as gradients.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Coding {
    pub quantizer: Quantizer,
    /// Whether to store the means of 5×5 blocks. Full precision ignores this.
    pub anchors: bool,
}

impl Default for Coding {
    fn default() -> Self {
        Self { quantizer: Quantizer::THREE, anchors: true }
    }
}

/// An image that is represented by its gradients.
#[derive(Clone, Debug, PartialEq)]
pub struct Encoded {
    /// The format of the source image: gray, RGB or depth alone.
    pub(super) format: Format,
    pub(super) coding: Coding,
    pub(super) channels: Vec<EncodedChannel>,
}

/// The data of one channel. A vector is empty if the coding does not use it.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct EncodedChannel {
    pub invalid_mask: Vec<bool>,
    pub block_means: Option<BlockMeans>,
    pub levels: Vec<i8>,
    pub differences: Vec<i32>,
}

impl Encoded {
    /// Encodes an 8-bit or 16-bit frame that is gray, RGB or depth alone.
    pub fn new(frame: &Frame, coding: Coding) -> Result<Self> {
        frame.validate()?;
        let Coding { quantizer, anchors } = coding;
        if frame.levels.sample == SampleType::F32 {
            return Err(Error::unsupported(
                "gradient files hold only 8-bit and 16-bit images; convert floats to 16 bits",
            ));
        }
        if frame.quantized.is_some() || (frame.depth.is_some() && frame.channels > 1) {
            return Err(Error::invalid_data(format!(
                "a gradient file holds the pixels of one image or one depth map, but the frame is {}",
                frame.format()
            )));
        }
        if !quantizer.is_valid() {
            return Err(Error::invalid_argument(format!(
                "the thresholds of gradient {quantizer} must be increasing and from 1 to {MAX_THRESHOLD}"
            )));
        }
        Ok(Self::new_unchecked(frame, Coding { quantizer, anchors: anchors && quantizer != Quantizer::Full }))
    }

    /// Encodes a frame that is never written to a file, and may therefore hold floats.
    pub(crate) fn new_unchecked(frame: &Frame, coding: Coding) -> Self {
        let width = frame.size.width;
        let encode_channel = |channel| {
            let plane = frame.plane(channel);
            let invalid_mask =
                if plane.is_depth { plane.values.iter().map(|&value| value == 0.0).collect() } else { Vec::new() };
            if coding.quantizer == Quantizer::Full {
                return EncodedChannel {
                    invalid_mask,
                    differences: lossless::compute_differences(plane),
                    ..EncodedChannel::default()
                };
            }
            let mut levels = vec![0; plane.values.len()];
            let rows = levels.par_chunks_mut(width).with_min_len(ROWS_PER_TASK).enumerate();
            rows.for_each_with(vec![0.0; width], |row, (y, levels)| {
                coding.quantizer.quantize_row(plane, y, row);
                levels.iter_mut().zip(row).for_each(|(level, value)| *level = value.to_i32() as i8);
            });
            EncodedChannel {
                invalid_mask,
                block_means: coding.anchors.then(|| BlockMeans::new(plane)),
                levels,
                differences: Vec::new(),
            }
        };
        Self { format: frame.format(), coding, channels: (0..frame.channels).map(encode_channel).collect() }
    }

    /// Returns the format of the source image.
    pub fn format(&self) -> &Format {
        &self.format
    }

    pub fn coding(&self) -> Coding {
        self.coding
    }

    pub(crate) fn channels(&self) -> &[EncodedChannel] {
        &self.channels
    }

    /// Decodes the source image losslessly. Returns `None` unless the precision is full.
    pub fn exact(&self) -> Option<Frame> {
        let decode_channel = |channel: &EncodedChannel| {
            lossless::integrate_differences(&channel.differences, &channel.invalid_mask, self.format.size)
        };
        let values =
            self.channels.iter().flat_map(decode_channel).map(|pixel| self.format.levels.sample.round(pixel.into()));
        (self.coding.quantizer == Quantizer::Full).then(|| self.format.frame(values.collect()))
    }

    /// Returns a frame of the gradient levels, or at full precision of the gradients.
    pub fn to_level_frame(&self) -> Frame {
        if let Some(frame) = self.exact() {
            return Quantizer::Full.apply(&frame);
        }
        let values = self.channels.iter().flat_map(|channel| &channel.levels).map(|&level| level.into()).collect();
        Frame { quantized: Some(self.coding.quantizer), ..self.format.frame(values) }
    }

    /// Returns the fraction of samples at each level, in increasing order. The result is empty at full precision.
    pub fn compute_level_fractions(&self) -> Vec<f64> {
        let max_level = self.coding.quantizer.thresholds().len() as i8;
        let count_samples =
            |level| self.channels.iter().flat_map(|channel| &channel.levels).filter(|&&actual| actual == level).count();
        (-max_level..=max_level)
            .filter(|_| max_level > 0)
            .map(|level| count_samples(level) as f64 / self.format.element_count() as f64)
            .collect()
    }

    /// Renders the levels as an 8-bit image, in which level 0 is mid-gray.
    pub fn render_levels(&self) -> Frame {
        let Frame { size, channels, mut values, levels, .. } = self.to_level_frame();
        let max_level = match self.coding.quantizer.thresholds().len() {
            0 => levels.span() / 2.0,
            thresholds => thresholds as f32,
        };
        values
            .iter_mut()
            .for_each(|value| *value = SampleType::U8.round(f64::from(127.5 * (1.0 + *value / max_level))));
        Frame { size, channels, values, levels: Levels::U8, ..Frame::default() }
    }

    /// Reconstructs the image from the block means alone. Returns `None` if the coding has none.
    pub fn interpolate_block_means(&self) -> Option<Frame> {
        let mut frame = self.format.frame(vec![0.0; self.format.element_count()]);
        for (plane, channel) in frame.planes_mut().zip(&self.channels) {
            let block_means = channel.block_means.as_ref()?;
            (0..)
                .zip(plane.chunks_mut(self.format.size.width))
                .for_each(|(y, row)| block_means.interpolate_row(0, y, row));
        }
        self.finalize_frame(&mut frame);
        Some(frame)
    }

    /// Rounds a reconstructed `frame` to its sample type, and restores the invalid pixels of a depth map.
    pub(crate) fn finalize_frame(&self, frame: &mut Frame) {
        frame.round();
        let min_distance = if frame.levels.black > 0.0 { frame.levels.black } else { 1.0 };
        let pixels = frame.values.iter_mut().zip(&self.channels[0].invalid_mask);
        pixels.for_each(|(value, &is_invalid)| *value = if is_invalid { 0.0 } else { value.max(min_distance) });
    }
}
