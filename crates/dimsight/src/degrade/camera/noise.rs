//! The noise of an image sensor and its readout. Every sigma is in the units of the samples.

use std::cell::RefCell;
use std::sync::Arc;

use rand::RngExt as _;
use rand_distr::StandardNormal;

use super::separable::{ROWS_PER_TASK, map_with_operands};
use crate::degrade::normal::map_with_normal_samples;
use crate::degrade::rounding::Rounding;
use crate::frame::raster::{PixelValue, Raster, for_each_chunk};
use crate::random::{self, Rng};

/// Adds noise whose variance is linear in the brightness, as that of read noise plus shot noise is.
pub fn add_sensor_noise<T: PixelValue>(raster: &mut Raster<T>, black_sigma: f32, white_sigma: f32, rng: &mut Rng) {
    let levels = raster.levels;
    let (rounding, black, span) = (Rounding::new(levels.sample), levels.black, levels.span());
    // Variances are relative to the span, since their absolute values could overflow.
    let [black_variance, white_variance] = [black_sigma, white_sigma].map(|sigma| (sigma / span).powi(2));
    let slope = (white_variance - black_variance) / span;
    map_with_normal_samples(raster, rng, |values, samples, _| {
        rounding.zip_values(values, samples, move |value, noise| {
            value + span * noise * (black_variance + slope * (value - black)).max(0.0).sqrt()
        });
    });
}

pub fn add_row_noise<T: PixelValue>(raster: &mut Raster<T>, sigma: f32, rng: &mut Rng) {
    let offsets = sample_offsets(raster.size.height, sigma, rng);
    map_with_operands(raster, |_, _| 0.0, |y| offsets[y], |value, _, offset| value + offset);
}

pub fn add_column_noise<T: PixelValue>(raster: &mut Raster<T>, sigma: f32, rng: &mut Rng) {
    let offsets = sample_offsets(raster.size.width, sigma, rng);
    map_with_operands(raster, |_, x| offsets[x], |_| 0.0, |value, offset, _| value + offset);
}

/// Adds an offset that depends only on `seed` and the pixel's position.
pub fn add_fixed_pattern<T: PixelValue>(raster: &mut Raster<T>, sigma: f32, seed: u64) {
    let pattern =
        get_fixed_pattern(PatternKey { seed, pixel_count: raster.size.pixel_count(), stride: raster.pixel_stride });
    let (rounding, task_len) = (Rounding::new(raster.levels.sample), ROWS_PER_TASK * raster.row_len());
    for plane in raster.planes_mut() {
        for_each_chunk(plane, task_len, |task, values| {
            rounding.zip_values(values, &pattern[task * task_len..], move |value, offset| value + sigma * offset);
        });
    }
}

#[derive(Clone, Copy, PartialEq)]
struct PatternKey {
    seed: u64,
    pixel_count: usize,
    stride: usize,
}

/// Returns a standard normal sample for each pixel, repeated `key.stride` times. Each thread keeps its last pattern.
fn get_fixed_pattern(key: PatternKey) -> Arc<[f32]> {
    thread_local!(static LAST_PATTERN: RefCell<Option<(PatternKey, Arc<[f32]>)>> = const { RefCell::new(None) });
    LAST_PATTERN.with_borrow_mut(|last| {
        last.take_if(|(last_key, _)| *last_key != key);
        let (_, pattern) = last.get_or_insert_with(|| {
            let mut rng = random::stream(key.seed, &[random::hash_label("fixed pattern")]);
            let samples = sample_offsets(key.pixel_count, 1.0, &mut rng);
            (key, (0..samples.len() * key.stride).map(|index| samples[index / key.stride]).collect())
        });
        pattern.clone()
    })
}

fn sample_offsets(count: usize, sigma: f32, rng: &mut Rng) -> Vec<f32> {
    (0..count).map(|_| sigma * rng.sample::<f32, _>(StandardNormal)).collect()
}
