//! The in-memory image, with one plane of `f32` samples for each channel.

use super::quantizer::Quantizer;
use super::{Color, Format, Levels, SampleType, Size};
use crate::error::{Error, Result};

/// Floats of larger magnitude mark invalid samples, and would overflow in sums.
pub(crate) const MAX_VALID_SAMPLE: f32 = 1e30;
/// The luma weights of red, green and blue, in units of 1/65536.
pub(crate) const LUMA_WEIGHTS: [u32; 3] = [19595, 38470, 7471];

/// An image in memory, with an optional depth channel.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Frame {
    pub size: Size,
    /// The channel count: 1 for gray or 3 for RGB, plus 1 for depth.
    pub channels: usize,
    pub levels: Levels,
    /// The range of the last channel, if that is depth.
    pub depth: Option<Levels>,
    /// The quantizer, if the values are gradients or gradient levels instead of pixels.
    pub quantized: Option<Quantizer>,
    /// The samples, ordered by channel, row and column, in the units of the sample type.
    pub values: Vec<f32>,
}

/// One channel of a frame.
#[derive(Clone, Copy)]
pub(crate) struct Plane<'a> {
    pub size: Size,
    pub levels: Levels,
    pub is_depth: bool,
    pub values: &'a [f32],
}

impl<'a> Plane<'a> {
    pub fn row(self, y: usize) -> &'a [f32] {
        &self.values[y * self.size.width..][..self.size.width]
    }
}

impl Format {
    /// Creates a frame of this format from `values`.
    pub fn frame(&self, values: Vec<f32>) -> Frame {
        let Self { size, levels, depth, quantized, .. } = *self;
        Frame { size, channels: self.channel_count(), levels, depth, quantized, values }
    }
}

impl Frame {
    pub fn format(&self) -> Format {
        Format { depth: self.depth, quantized: self.quantized, ..Format::new(self.size, self.color(), self.levels) }
    }

    /// Checks that `size`, `channels`, `depth` and the number of values are consistent.
    pub fn validate(&self) -> Result<()> {
        let (&Self { size, channels, .. }, value_count) = (self, self.values.len());
        let is_valid_channel_count =
            if self.depth.is_some() { matches!(channels, 1 | 2 | 4) } else { matches!(channels, 1 | 3) };
        if !is_valid_channel_count || value_count != size.validate()?.pixel_count() * channels {
            return Err(Error::invalid_data(format!(
                "{value_count} values in {channels} channels do not form a gray or RGB frame of size {size}"
            )));
        }
        Ok(())
    }

    pub(super) fn color(&self) -> Color {
        match self.channels - usize::from(self.depth.is_some()) {
            0 => Color::None,
            3 => Color::Rgb,
            _ => Color::Gray,
        }
    }

    pub(crate) fn plane(&self, channel: usize) -> Plane<'_> {
        let (depth, pixel_count) = (self.depth.filter(|_| channel + 1 == self.channels), self.size.pixel_count());
        let values = &self.values[channel * pixel_count..][..pixel_count];
        Plane { size: self.size, levels: depth.unwrap_or(self.levels), is_depth: depth.is_some(), values }
    }

    /// Returns the region of `size` at (`left`, `top`). The right and bottom edges are replicated as needed.
    #[must_use]
    pub fn crop(&self, left: usize, top: usize, size: Size) -> Frame {
        let mut values = Vec::with_capacity(self.channels * size.pixel_count());
        for plane in (0..self.channels).map(|channel| self.plane(channel)) {
            for row in (top..top + size.height).map(|y| plane.row(y.min(self.size.height - 1))) {
                values.extend((left..left + size.width).map(|x| row[x.min(row.len() - 1)]));
            }
        }
        Frame { size, values, ..*self }
    }

    /// Rounds every value to the sample type.
    pub(crate) fn round(&mut self) {
        let sample = self.levels.sample;
        self.values.iter_mut().for_each(|value| *value = sample.round(f64::from(*value)));
    }

    pub fn planes(&self) -> impl Iterator<Item = &[f32]> {
        self.values.chunks_exact(self.size.pixel_count().max(1))
    }

    pub fn planes_mut(&mut self) -> impl Iterator<Item = &mut [f32]> {
        self.values.chunks_exact_mut(self.size.pixel_count().max(1))
    }

    /// Converts with the integer luma of Pillow's "L" mode, or repeats gray in three channels.
    #[must_use]
    pub fn to_color(&self, color: Color) -> Frame {
        let color_values = &self.values[..self.color().channel_count() * self.size.pixel_count()];
        let mut values = match (self.color(), color) {
            (Color::Gray, Color::Rgb) => color_values.repeat(3),
            (Color::Rgb, Color::Gray) => {
                let (red, rest) = self.values.split_at(self.size.pixel_count());
                let (green, blue) = rest.split_at(self.size.pixel_count());
                let compute_luma = |((&r, &g), &b): ((&f32, &f32), &f32)| {
                    let [red_weight, green_weight, blue_weight] = LUMA_WEIGHTS.map(f64::from);
                    let sum = red_weight * f64::from(r) + green_weight * f64::from(g) + blue_weight * f64::from(b);
                    self.levels.sample.round(sum / 65536.0)
                };
                red.iter().zip(green).zip(blue).map(compute_luma).collect()
            }
            _ => return self.clone(),
        };
        values.extend(&self.values[color_values.len()..]);
        Frame { channels: values.len() / self.size.pixel_count(), values, ..*self }
    }

    /// Computes the mean squared error against `other`, which must have the same size and channel count.
    pub fn mean_squared_error(&self, other: &Frame) -> f64 {
        let squares = self.values.iter().zip(&other.values).map(|(a, b)| f64::from(a - b).powi(2));
        squares.sum::<f64>() / self.values.len() as f64
    }

    /// Returns whether all color channels are equal.
    pub(crate) fn is_gray(&self) -> bool {
        self.planes().take(self.color().channel_count()).skip(1).all(|plane| self.values.starts_with(plane))
    }

    pub(crate) fn find_min_max(&self) -> [f32; 2] {
        self.values.iter().fold([f32::MAX, f32::MIN], |[low, high], &value| [low.min(value), high.max(value)])
    }

    /// Replaces NaN and floats beyond [`MAX_VALID_SAMPLE`] with the minimum valid sample, which preserves the range.
    pub(crate) fn replace_invalid_samples(&mut self) -> Result<()> {
        if self.levels.sample == SampleType::F32 {
            let is_valid = |value: &f32| value.abs() <= MAX_VALID_SAMPLE;
            let min_value = self.values.iter().copied().filter(is_valid).reduce(f32::min);
            let min_value = min_value.ok_or_else(|| {
                Error::invalid_data("no pixel is a finite number; remove the image or export it again")
            })?;
            self.values.iter_mut().filter(|value| !is_valid(value)).for_each(|value| *value = min_value);
        }
        Ok(())
    }
}
