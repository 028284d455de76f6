//! Encodes the input of a restorer's network, and decodes its output.
//!
//! The network predicts a residual on an initial estimate, in units of the threshold or of the sample range. For
//! gradients it sees only levels and slopes, so one network suits any brightness, bit depth and threshold.

use std::borrow::Cow;
use std::ops::Range;

use super::tiles::Rect;
use crate::frame::Frame;
use crate::gradient::{DEPTH_THRESHOLD_DIVISOR, Encoded};
use crate::preprocess::Preprocessor;

/// Steeper slopes between block means, such as at a depth discontinuity, never occur in training.
const MAX_SLOPE: f32 = 6.0;
/// For pixels, one unit of the residual is the sample range divided by this.
const RANGE_DIVISOR: f32 = 8.0;

pub(crate) enum RestorerSource<'a> {
    Gradients(&'a Encoded),
    Pixels { original: &'a Frame, preprocessed: Cow<'a, Frame> },
}

impl<'a> RestorerSource<'a> {
    pub fn from_pixels(preprocessor: &Preprocessor, original: &'a Frame) -> Self {
        let preprocessed = (!preprocessor.ops.is_empty()).then(|| preprocessor.apply(original.clone()));
        Self::Pixels { original, preprocessed: preprocessed.map_or(Cow::Borrowed(original), Cow::Owned) }
    }
}

/// The channels of a source that the network restores together.
pub(crate) struct RestorerInput<'a> {
    pub source: &'a RestorerSource<'a>,
    pub channels: Range<usize>,
}

impl RestorerInput<'_> {
    /// Writes the network's input for `region`. Edge pixels are replicated beyond the image.
    pub fn write_input(&self, region: Rect, input: &mut [f32]) {
        let mut planes = input.chunks_exact_mut(region.size.pixel_count());
        match self.source {
            RestorerSource::Pixels { original, preprocessed } => {
                let (midpoint, scale) =
                    (original.levels.black + original.levels.span() / 2.0, 0.5 / self.create_residual_scale()(0.0));
                let frames = [preprocessed, *original].into_iter();
                let sources = frames.flat_map(|frame| self.channels.clone().map(|channel| frame.plane(channel)));
                for (plane, source) in planes.zip(sources) {
                    copy_region(source.values, original.size.width, region, plane, |value| (value - midpoint) * scale);
                }
            }
            RestorerSource::Gradients(encoded) => {
                let levels = &encoded.channels()[self.channels.start].levels;
                copy_region(levels, encoded.format().size.width, region, planes.next().unwrap_or_default(), f32::from);
                if let (Some(x_slopes), Some(y_slopes)) = (planes.next(), planes.next()) {
                    self.write_slopes(region, x_slopes, y_slopes);
                }
            }
        }
    }

    fn write_slopes(&self, Rect { left, top, size }: Rect, x_slopes: &mut [f32], y_slopes: &mut [f32]) {
        let mut rows = [(); 3].map(|()| vec![0.0; size.width + 2]);
        let write_row =
            |y: isize, row: &mut [f32]| self.write_initial_estimate(self.channels.start, left as isize - 1, y, row);
        (top as isize - 1..).zip(&mut rows[1..]).for_each(|(y, row)| write_row(y, row));
        let (residual_scale, slope_rows) =
            (self.create_residual_scale(), x_slopes.chunks_mut(size.width).zip(y_slopes.chunks_mut(size.width)));
        for (y, (x_slopes, y_slopes)) in (top as isize..).zip(slope_rows) {
            rows.rotate_left(1);
            write_row(y + 1, &mut rows[2]);
            let neighbors = rows[1].windows(3).zip(rows[0][1..].iter().zip(&rows[2][1..]));
            for ((x_slope, y_slope), (line, (above, below))) in x_slopes.iter_mut().zip(y_slopes).zip(neighbors) {
                let scale = residual_scale(line[1]).recip();
                [*x_slope, *y_slope] = [line[2] - line[0], below - above]
                    .map(|difference| (difference * scale).clamp(-MAX_SLOPE, MAX_SLOPE));
            }
        }
    }

    /// Writes the output that would reconstruct `clean`, whose width and height are multiples of `output_stride`.
    pub fn write_target(&self, clean: &Frame, output_stride: usize, target: &mut [f32]) {
        let (region, residual_scale) = (Rect { size: clean.size, ..Rect::default() }, self.create_residual_scale());
        let mut estimates = vec![0.0; clean.size.width];
        for (channel, y) in self.iter_rows(0..clean.size.height) {
            self.write_initial_estimate(channel, 0, y as isize, &mut estimates);
            let indices = self.iter_pixel_shuffle_indices(region, output_stride, channel, y, 0);
            for ((estimate, value), index) in estimates.iter().zip(clean.plane(channel).row(y)).zip(indices) {
                target[index] = (value - estimate) / residual_scale(*estimate);
            }
        }
    }

    /// Writes the `valid` region of `frame` from the network's `output` for `region`.
    pub fn apply_residual(&self, region: Rect, output_stride: usize, output: &[f32], valid: Rect, frame: &mut Frame) {
        let (size, residual_scale) = (frame.size, self.create_residual_scale());
        for (channel, y) in self.iter_rows(valid.top..valid.top + valid.size.height) {
            let row =
                &mut frame.values[channel * size.pixel_count() + y * size.width + valid.left..][..valid.size.width];
            self.write_initial_estimate(channel, valid.left as isize, y as isize, row);
            let indices = self.iter_pixel_shuffle_indices(
                region,
                output_stride,
                channel,
                y - region.top,
                valid.left - region.left,
            );
            row.iter_mut().zip(indices).for_each(|(value, index)| *value += residual_scale(*value) * output[index]);
        }
    }

    fn iter_rows(&self, rows: Range<usize>) -> impl Iterator<Item = (usize, usize)> + use<> {
        self.channels.clone().flat_map(move |channel| rows.clone().map(move |y| (channel, y)))
    }

    /// Returns the output index of each pixel of row `y`, from column `left` on. Each offset in a cell has a plane.
    fn iter_pixel_shuffle_indices(
        &self,
        region: Rect,
        stride: usize,
        channel: usize,
        y: usize,
        left: usize,
    ) -> impl Iterator<Item = usize> {
        let (width, plane_len) = (region.size.width / stride, region.size.pixel_count() / (stride * stride));
        let row_start =
            ((channel - self.channels.start) * stride + y % stride) * stride * plane_len + y / stride * width;
        let cell_starts = row_start + left / stride..;
        cell_starts.flat_map(move |start| (0..stride).map(move |x| start + x * plane_len)).skip(left % stride)
    }

    /// Writes part of a row of the initial estimate. Only for gradients may it extend beyond the image.
    fn write_initial_estimate(&self, channel: usize, left: isize, y: isize, row: &mut [f32]) {
        match self.source {
            RestorerSource::Pixels { preprocessed, .. } => {
                row.copy_from_slice(&preprocessed.plane(channel).row(y as usize)[left as usize..][..row.len()]);
            }
            RestorerSource::Gradients(encoded) => match &encoded.channels()[channel].block_means {
                Some(block_means) => block_means.interpolate_row(left, y, row),
                None => row.fill(encoded.format().levels.black + encoded.format().levels.span() / 2.0),
            },
        }
    }

    /// Returns the function from a pixel's initial estimate to the size of a residual of 1. For depth it is
    /// proportional to the distance, as the thresholds are.
    fn create_residual_scale(&self) -> impl Fn(f32) -> f32 {
        let (offset, slope) = match self.source {
            RestorerSource::Pixels { original, .. } => (original.levels.span() / RANGE_DIVISOR, 0.0),
            RestorerSource::Gradients(encoded) => {
                let (quantizer, format) = (encoded.coding().quantizer, encoded.format());
                let thresholds = quantizer.thresholds().iter().map(|&threshold| f32::from(threshold));
                let geometric_mean = thresholds.product::<f32>().powf((quantizer.thresholds().len() as f32).recip());
                match format.depth {
                    Some(_) => (f32::MIN_POSITIVE, geometric_mean / DEPTH_THRESHOLD_DIVISOR as f32),
                    None => (geometric_mean * format.levels.span() / 255.0, 0.0),
                }
            }
        };
        move |estimate| offset + slope * estimate
    }
}

fn copy_region<T: Copy>(source: &[T], width: usize, region: Rect, plane: &mut [f32], convert: impl Fn(T) -> f32) {
    for (y, row) in (region.top..).zip(plane.chunks_exact_mut(region.size.width)) {
        let source_row = &source[(y * width).min(source.len() - width)..][region.left..width];
        let (inside, outside) = row.split_at_mut(source_row.len().min(region.size.width));
        inside.iter_mut().zip(source_row).for_each(|(value, &sample)| *value = convert(sample));
        outside.fill(convert(source_row[source_row.len() - 1]));
    }
}
