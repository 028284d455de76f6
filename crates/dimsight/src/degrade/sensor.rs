//! Degradations of sample values: noise and quantization.

use std::hint::select_unpredictable;

use rand::{Rng as _, RngExt as _};
use rand_distr::Poisson;

use super::normal::map_with_normal_samples;
use super::rounding::Rounding;
use crate::frame::raster::{PixelValue, Raster, dispatch_simd, for_each_chunk};
use crate::frame::{Levels, SampleType};
use crate::random::{self, Rng};

/// The mean photon count of a white pixel in full light.
const PHOTONS_AT_WHITE: f64 = 1000.0;
/// Above this mean photon count, a normal distribution approximates the slower Poisson distribution.
const NORMAL_APPROXIMATION_THRESHOLD: f64 = 12.0;
/// The number of values per generator. It is constant, so that the noise does not depend on the thread count.
const VALUES_PER_RNG: usize = 1 << 14;

pub fn add_salt_pepper_noise<T: PixelValue>(raster: &mut Raster<T>, probability: f64, rng: &mut Rng) {
    // One random word serves all channels of a pixel: 31 bits select the pixel, and the lowest bit its color.
    #[inline(always)]
    fn apply_impulses<const STRIDE: usize, T: PixelValue>(
        pixels: &mut [T],
        random_values: &[u32],
        threshold: u32,
        [black, white]: [T; 2],
    ) {
        for (pixel, random_value) in pixels.as_chunks_mut::<STRIDE>().0.iter_mut().zip(random_values) {
            let impulse = select_unpredictable(random_value & 1 == 0, black, white);
            for value in pixel {
                *value = select_unpredictable(random_value >> 1 < threshold, impulse, *value);
            }
        }
    }
    let (extremes, pixel_stride) = ([raster.levels.black, raster.levels.white].map(T::from_f32), raster.pixel_stride);
    let (threshold, seed) = ((probability * f64::from(1u32 << 31)) as u32, rng.next_u64());
    for plane in raster.planes_mut() {
        for_each_chunk(plane, VALUES_PER_RNG * pixel_stride, |index, pixels| {
            let mut random_values = vec![0u32; pixels.len() / pixel_stride];
            random::stream(seed, &[index as u64]).fill(&mut random_values[..]);
            dispatch_simd(
                #[inline(always)]
                || match pixel_stride {
                    1 => apply_impulses::<1, _>(pixels, &random_values, threshold, extremes),
                    _ => apply_impulses::<3, _>(pixels, &random_values, threshold, extremes),
                },
            );
        });
    }
}

pub fn add_gaussian_noise<T: PixelValue>(raster: &mut Raster<T>, sigma: f64, rng: &mut Rng) {
    if sigma == 0.0 {
        // Later stages get the same random numbers for every `sigma`.
        rng.next_u64();
        return;
    }
    let (rounding, scaled_sigma) = (Rounding::new(raster.levels.sample), sigma as f32 / 255.0 * raster.levels.span());
    map_with_normal_samples(raster, rng, |values, samples, _| {
        rounding.zip_values(values, samples, move |value, sample| value + scaled_sigma * sample);
    });
}

pub fn simulate_low_light<T: PixelValue>(raster: &mut Raster<T>, gain: f64, rng: &mut Rng) {
    let levels = raster.levels;
    map_with_normal_samples(raster, rng, |values, random_values, rng| {
        for (value, &random_value) in values.iter_mut().zip(random_values) {
            let mean = normalize_value(*value, levels) * gain * PHOTONS_AT_WHITE;
            let photon_count = if mean > NORMAL_APPROXIMATION_THRESHOLD {
                (mean + mean.sqrt() * f64::from(random_value)).max(0.0)
            } else {
                // A mean of zero or less has no Poisson distribution, and gives no photons.
                Poisson::new(mean).map_or(0.0, |poisson| rng.sample(poisson))
            };
            *value = denormalize_value(photon_count / PHOTONS_AT_WHITE, levels);
        }
    });
}

pub fn reduce_bit_depth<T: PixelValue>(raster: &mut Raster<T>, bit_depth: u32) {
    let (max_code, levels) = ((1 << bit_depth) - 1, raster.levels);
    for_each_chunk(raster.values.to_mut(), VALUES_PER_RNG, |_, values| {
        dispatch_simd(
            #[inline(always)]
            || {
                if levels.sample == SampleType::U8 {
                    // For 8-bit samples, no quotient is close enough to a tie for `f32` to round it incorrectly.
                    let (to_code_scale, to_sample_scale) =
                        (max_code.min(255) as f32 / 255.0, 255.0 / max_code.min(255) as f32);
                    for value in values {
                        *value =
                            T::from_i32(((value.to_f32() * to_code_scale).to_i32() as f32 * to_sample_scale).to_i32());
                    }
                } else {
                    for value in values {
                        let code =
                            SampleType::U16.round(normalize_value(*value, levels).min(1.0) * f64::from(max_code));
                        *value = denormalize_value(f64::from(code) / f64::from(max_code), levels);
                    }
                }
            },
        );
    });
}

/// Maps black to 0 and white to 1.
#[inline(always)]
fn normalize_value<T: PixelValue>(value: T, Levels { black, white, .. }: Levels) -> f64 {
    (f64::from(value.to_f32()) - f64::from(black)) * (f64::from(white) - f64::from(black)).recip()
}

#[inline(always)]
fn denormalize_value<T: PixelValue>(brightness: f64, Levels { sample, black, white }: Levels) -> T {
    T::from_f32(sample.round(f64::from(black) + (f64::from(white) - f64::from(black)) * brightness))
}
