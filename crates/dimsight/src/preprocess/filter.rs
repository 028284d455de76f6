//! A square linear filter with fixed-point weights, and its fitting as a deblurring filter.

use nalgebra::{DMatrix, DVector};

use super::frame_pair::FramePair;
use crate::frame::filter::Tap;
use crate::frame::{Frame, Size};

/// The integer weight that represents 1.0.
pub const FILTER_SCALE: u32 = 1024;
const FILTER_SCALE_F64: f64 = FILTER_SCALE as f64;
const KERNEL_SIZE: usize = 9;
const KERNEL_RADIUS: usize = KERNEL_SIZE / 2;
const TAP_COUNT: usize = KERNEL_SIZE * KERNEL_SIZE;
/// The maximum number of pixels to which a filter is fitted.
const MAX_FIT_PIXELS: usize = 60_000;

/// Filters each channel, with replicated borders. `weights` is a square kernel of odd size, in row-major order.
pub(super) fn apply_filter(mut frame: Frame, weights: &[i32]) -> Frame {
    let kernel_size = weights.len().isqrt();
    let to_offset = |coordinate: usize| coordinate as isize - (kernel_size / 2) as isize;
    let create_tap = |(index, &weight)| Tap {
        dx: to_offset(index % kernel_size),
        dy: to_offset(index / kernel_size),
        weight: f64::from(weight) / FILTER_SCALE_F64,
    };
    let taps: Vec<_> = weights.iter().enumerate().map(create_tap).collect();
    // Large weights could overflow an integer accumulator, and `f64` represents these sums exactly.
    frame.modify_raster(|raster| raster.correlate_with::<f64>(&[], &taps, 0));
    frame
}

/// Pads `plane` by `KERNEL_RADIUS` pixels in each direction, by replicating its border.
fn pad_replicate(plane: &[f32], Size { width, height }: Size) -> Vec<f64> {
    let (padded_width, padded_height) = (width + 2 * KERNEL_RADIUS, height + 2 * KERNEL_RADIUS);
    let mut padded = Vec::with_capacity(padded_width * padded_height);
    for y in 0..padded_height {
        let row = &plane[y.saturating_sub(KERNEL_RADIUS).min(height - 1) * width..][..width];
        padded.extend((0..padded_width).map(|x| f64::from(row[x.saturating_sub(KERNEL_RADIUS).min(width - 1)])));
    }
    padded
}

/// Returns the index of the coefficient that `tap` has in common with its reflections and rotations.
///
/// The center tap has none: its weight follows from the others.
fn get_coefficient_index(tap: usize) -> Option<usize> {
    let (dy, dx) = ((tap / KERNEL_SIZE).abs_diff(KERNEL_RADIUS), (tap % KERNEL_SIZE).abs_diff(KERNEL_RADIUS));
    (dy.max(dx) * (dy.max(dx) + 1) / 2 + dy.min(dx)).checked_sub(1)
}

/// Fits the least-squares filter from degraded to clean frames. It has the symmetries of a square, and sums to 1.
///
/// Returns `None` if the system is singular, or if the filter smooths: on noisy frames, the network is more accurate
/// with the detail preserved.
pub(super) fn fit_wiener_filter(pairs: &[FramePair]) -> Option<Vec<i32>> {
    let size = pairs.first()?.clean.size;
    let (coefficient_count, row_stride) = (get_coefficient_index(0)? + 1, size.width + KERNEL_SIZE - 1);
    let mut gram = DMatrix::<f64>::zeros(coefficient_count, coefficient_count);
    let mut cross_correlation = DVector::zeros(coefficient_count);
    let step = (pairs.len() * size.pixel_count() / MAX_FIT_PIXELS).max(1);
    for (pair_index, pair) in pairs.iter().enumerate() {
        let channel = pair_index % pair.clean.channels;
        let (clean, degraded) = (pair.clean.planes().nth(channel)?, pair.degraded.planes().nth(channel)?);
        let padded = pad_replicate(degraded, size);
        for pixel in (pair_index % step..size.pixel_count()).step_by(step) {
            let window_offset = pixel / size.width * row_stride + pixel % size.width;
            let mut differences = DVector::zeros(coefficient_count);
            for (tap, index) in (0..TAP_COUNT).filter_map(|tap| Some((tap, get_coefficient_index(tap)?))) {
                differences[index] += padded[window_offset + tap / KERNEL_SIZE * row_stride + tap % KERNEL_SIZE]
                    - f64::from(degraded[pixel]);
            }
            gram.ger(1.0, &differences, &differences, 1.0);
            cross_correlation.axpy(f64::from(clean[pixel] - degraded[pixel]), &differences, 1.0);
        }
    }
    let coefficients = gram.cholesky()?.solve(&cross_correlation);
    let quantize_weight = |index: usize| (coefficients[index].clamp(-100.0, 100.0) * FILTER_SCALE_F64).round() as i32;
    let mut weights: Vec<_> = (0..TAP_COUNT).map(|tap| get_coefficient_index(tap).map_or(0, quantize_weight)).collect();
    let (center, unit_weight) = (TAP_COUNT / 2, FILTER_SCALE as i32);
    weights[center] = unit_weight - weights.iter().sum::<i32>();
    (weights[center] > unit_weight).then_some(weights)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn apply_filter_replicates_borders() {
        let frame = Frame {
            size: Size::new(3, 2),
            channels: 1,
            values: vec![10.0, 20.0, 40.0, 50.0, 60.0, 91.0],
            ..Frame::default()
        };
        assert_eq!(apply_filter(frame, &[0, 512, 0, 0, 0, 512, 0, 0, 0]).values, [15.0, 30.0, 40.0, 35.0, 56.0, 66.0]);
    }
}
