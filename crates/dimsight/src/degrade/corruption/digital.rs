//! Brightness, contrast, pixelation and JPEG compression.

use super::severity::{Constants, Severity};
use crate::degrade::jpeg::{self, Subsampling};
use crate::degrade::rounding::Rounding;
use crate::frame::raster::{PixelValue, Raster, dispatch_simd};
use crate::frame::{Levels, Size};

/// These are fractions of the range.
const BRIGHTNESS_INCREASES: Constants<f32> = [[0.05, 0.1, 0.15, 0.2, 0.3], [0.1, 0.2, 0.3, 0.4, 0.5]];
const CONTRAST_FACTORS: Constants<f32> = [[0.75, 0.5, 0.4, 0.3, 0.15], [0.4, 0.3, 0.2, 0.1, 0.05]];
const PIXELATION_SCALES: Constants<f64> = [[0.95, 0.9, 0.85, 0.75, 0.65], [0.6, 0.5, 0.4, 0.3, 0.25]];
const JPEG_QUALITIES: Constants<u32> = [[80, 65, 58, 50, 40], [25, 18, 15, 10, 7]];

/// Raises the value in HSV, which is the largest channel, and keeps the hue and the saturation.
pub(super) fn increase_brightness(raster: &mut Raster<f32>, severity: Severity) {
    let increase = 255.0 * severity.select(&BRIGHTNESS_INCREASES);
    let mut maxima = vec![0.0; raster.plane_len()];
    raster.values.chunks(maxima.len()).for_each(|plane| Rounding::NONE.zip_values(&mut maxima, plane, f32::max));
    for plane in raster.planes_mut() {
        Rounding::NONE.zip_values(plane, &maxima, |value, max| {
            (max + increase).min(255.0) * if max > 0.0 { value / max } else { 1.0 }
        });
    }
}

pub(super) fn reduce_contrast(raster: &mut Raster<f32>, severity: Severity) {
    let factor = *severity.select(&CONTRAST_FACTORS);
    for plane in raster.planes_mut() {
        // A sum of integers vectorizes, and is exact.
        let sum: i64 = dispatch_simd(
            #[inline(always)]
            || plane.iter().map(|value| i64::from(value.to_i32())).sum(),
        );
        let mean = sum as f32 / plane.len() as f32;
        Rounding::NONE.map_values(plane, |value| mean + factor * (value - mean));
    }
}

/// Is Pillow's box filter down to a lower resolution, and its nearest neighbor back.
pub(super) fn pixelate<T: PixelValue>(raster: &mut Raster<T>, severity: Severity) {
    let (scale, Size { width, height }) = (*severity.select(&PIXELATION_SCALES), raster.size);
    let (columns, rows) = (list_cells(width, scale), list_cells(height, scale));
    let (pixel_stride, row_len, Levels { sample, black, white }) =
        (raster.pixel_stride, raster.row_len(), raster.levels);
    let (range, rounding) = (Rounding::NONE.with_bounds(black, white), Rounding::new(sample).with_bounds(black, white));
    // Each output column is a weighted sum of its neighbors, which vectorizes where a loop over cells would not.
    let margin = columns.iter().enumerate().map(|(x, cell)| x.abs_diff(cell.start).max(x.abs_diff(cell.end - 1))).max();
    let margin = margin.unwrap_or(0);
    let mut weights = vec![0.0; (2 * margin + 1) * row_len];
    for (x, cell) in columns.iter().enumerate() {
        for offset in cell.clone().map(|source_x| source_x + margin - x) {
            weights[offset * row_len + x * pixel_stride..][..pixel_stride].fill((cell.len() as f32).recip());
        }
    }
    let (mut line, mut sums) = (vec![0.0; row_len + 2 * margin * pixel_stride], vec![0.0; row_len]);
    let mut output = Vec::with_capacity(raster.values.len());
    dispatch_simd(
        #[inline(always)]
        || {
            for plane in raster.values.chunks(row_len * height) {
                for group in rows.chunk_by(PartialEq::eq) {
                    let (cell, start, row_weight) = (&group[0], output.len(), (group[0].len() as f32).recip());
                    line.fill(0.0);
                    for row in plane[cell.start * row_len..cell.end * row_len].chunks(row_len) {
                        for (sum, value) in line[margin * pixel_stride..].iter_mut().zip(row) {
                            *sum += row_weight * range.round(value.to_f32());
                        }
                    }
                    sums.fill(0.0);
                    for (offset, weights) in weights.chunks(row_len).enumerate() {
                        for ((sum, value), weight) in sums.iter_mut().zip(&line[offset * pixel_stride..]).zip(weights) {
                            *sum += weight * value;
                        }
                    }
                    output.resize(start + row_len, T::default());
                    for (value, &sum) in output[start..].iter_mut().zip(&sums) {
                        *value = T::from_f32(rounding.round(sum));
                    }
                    (1..group.len()).for_each(|_| output.extend_from_within(start..start + row_len));
                }
            }
        },
    );
    raster.values = output.into();
}

/// Returns, for each of `length` pixels, the pixels whose mean replaces it.
fn list_cells(length: usize, scale: f64) -> Vec<std::ops::Range<usize>> {
    let cell_count = ((length as f64 * scale) as usize).max(1);
    let find_start = |cell: usize| (2 * cell * length + cell_count) / (2 * cell_count);
    // Pillow accumulates the step, and its rounding errors decide the pixels that are centered on a boundary.
    let step = cell_count as f64 / length as f64;
    let cells =
        std::iter::successors(Some(0.5 * step), |position| Some(position + step)).map(|position| position as usize);
    cells.take(length).map(|cell| find_start(cell)..find_start(cell + 1)).collect()
}

pub(super) fn apply_jpeg_compression<T: PixelValue>(raster: &mut Raster<T>, severity: Severity) {
    jpeg::apply_compression(raster, *severity.select(&JPEG_QUALITIES), Subsampling::Both);
}
