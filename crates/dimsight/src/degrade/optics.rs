//! Degradations that mix neighboring pixels. The Gaussian blur is a method of frames.

use rand::RngExt as _;

use crate::frame::SampleType;
use crate::frame::filter::Tap;
use crate::frame::raster::{PixelValue, Raster};
use crate::random::Rng;

/// The largest number of fraction bits in the weights for which a sum of 8-bit samples fits in `i32`.
const MOTION_FRACTION_BITS: u32 = 22;
/// A short motion has weights large enough for 16-bit sums, which have twice the SIMD lanes.
const MAX_SHORT_MOTION_LENGTH: f64 = 16.0;
const SHORT_MOTION_FRACTION_BITS: u32 = 8;

/// Reduces the resolution by `factor`, and then restores the original size.
pub fn downsample<T: PixelValue>(raster: &mut Raster<T>, factor: f64) {
    let size = raster.size;
    raster.resize(size.divided_by(factor));
    raster.resize(size);
}

/// Averages bilinear samples, at most one pixel apart, along a centered line of `length` pixels at a random angle.
pub fn apply_motion_blur<T: PixelValue>(raster: &mut Raster<T>, length: f64, rng: &mut Rng) {
    if length <= 1.0 {
        return;
    }
    let (sin, cos) = (rng.random::<f64>() * std::f64::consts::PI).sin_cos();
    let (point_count, mut taps) = (length.ceil(), Vec::<Tap>::new());
    for index in 0..point_count as usize {
        let distance = (index as f64 / (point_count - 1.0) - 0.5) * (length - 1.0);
        for (dy, row_weight) in compute_linear_weights(distance * sin) {
            for (dx, column_weight) in compute_linear_weights(distance * cos) {
                let weight = row_weight * column_weight / point_count;
                // Only the most recent points can have a tap on the same pixel.
                match taps.iter_mut().rev().take(8).find(|tap| (tap.dx, tap.dy) == (dx, dy)) {
                    Some(tap) => tap.weight += weight,
                    None => taps.push(Tap { dx, dy, weight }),
                }
            }
        }
    }
    if raster.levels.sample == SampleType::U8 && length <= MAX_SHORT_MOTION_LENGTH {
        round_weights(&mut taps, SHORT_MOTION_FRACTION_BITS);
        raster.correlate_with::<u16>(&[], &taps, SHORT_MOTION_FRACTION_BITS);
    } else {
        raster.correlate(&[], &taps, MOTION_FRACTION_BITS);
    }
}

/// Rounds the weights to `fraction_bits`. Each error is carried to the next tap, which preserves their sum.
fn round_weights(taps: &mut [Tap], fraction_bits: u32) {
    let (scale, mut error) = (f64::from(1 << fraction_bits), 0.0);
    for tap in taps {
        let target = tap.weight + error;
        tap.weight = (target * scale).round().max(0.0) / scale;
        error = target - tap.weight;
    }
}

/// Returns the two integers around `coordinate`, each with its linear interpolation weight.
fn compute_linear_weights(coordinate: f64) -> [(isize, f64); 2] {
    let floor = coordinate.floor();
    [(floor as isize, 1.0 - (coordinate - floor)), (floor as isize + 1, coordinate - floor)]
}
