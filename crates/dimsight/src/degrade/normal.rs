//! Standard normal samples for every value of an image, by a vectorized Box–Muller transform.
//!
//! It is several times as fast as `rand_distr`'s ziggurat, whose rejection loop does not vectorize.

use std::f32::consts::{FRAC_1_SQRT_2, FRAC_PI_2, LN_2};

use rand::{Rng as _, RngExt as _};

use crate::frame::raster::{PixelValue, Raster, dispatch_simd, for_each_chunk};
use crate::random::{self, Rng};

/// The number of values per generator. It is constant, so that the noise does not depend on the thread count.
const VALUES_PER_RNG: usize = 1 << 14;
const PAIRS_PER_BLOCK: usize = 128;
/// The Taylor coefficients of sin(x) / x and of cos(x), in x² and from the highest power.
const SINE_COEFFICIENTS: [f32; 5] = [1.0 / 362_880.0, -1.0 / 5040.0, 1.0 / 120.0, -1.0 / 6.0, 1.0];
const COSINE_COEFFICIENTS: [f32; 5] = [1.0 / 40_320.0, -1.0 / 720.0, 1.0 / 24.0, -0.5, 1.0];
/// The Taylor coefficients of 2 atanh(x) / x, likewise.
const ATANH_COEFFICIENTS: [f32; 3] = [2.0 / 5.0, 2.0 / 3.0, 2.0];

/// Calls `transform` on blocks of values, with a standard normal sample for each value.
pub fn map_with_normal_samples<T: PixelValue>(
    raster: &mut Raster<T>,
    rng: &mut Rng,
    transform: impl Fn(&mut [T], &[f32], &mut Rng) + Sync,
) {
    let seed = rng.next_u64();
    for_each_chunk(raster.values.to_mut(), VALUES_PER_RNG, |index, values| {
        let (mut rng, mut samples) = (random::stream(seed, &[index as u64]), [[0.0; PAIRS_PER_BLOCK]; 2]);
        for values in values.chunks_mut(2 * PAIRS_PER_BLOCK) {
            sample_block(&mut rng, &mut samples);
            transform(values, samples.as_flattened(), &mut rng);
        }
    });
}

fn sample_block(rng: &mut Rng, [cosine_samples, sine_samples]: &mut [[f32; PAIRS_PER_BLOCK]; 2]) {
    let mut words = [[0u32; PAIRS_PER_BLOCK]; 2];
    rng.fill(words.as_flattened_mut());
    dispatch_simd(
        #[inline(always)]
        || {
            for index in 0..PAIRS_PER_BLOCK {
                [cosine_samples[index], sine_samples[index]] = transform_words(words[0][index], words[1][index]);
            }
        },
    );
}

/// Maps two uniform words to two independent normal samples, whose magnitudes end at 6.7.
#[inline(always)]
fn transform_words(radius_word: u32, angle_word: u32) -> [f32; 2] {
    const WORD_SCALE: f32 = 1.0 / (1u32 << 31) as f32;
    let uniform = ((radius_word >> 1).cast_signed() as f32 + 0.5) * WORD_SCALE;
    // The angle covers half a circle, and the unused bit of `radius_word` selects the half.
    let radius = f32::from_bits((-2.0 * compute_logarithm(uniform)).sqrt().to_bits() ^ radius_word << 31);
    let angle = angle_word.cast_signed() as f32 * (WORD_SCALE * FRAC_PI_2);
    [
        radius * evaluate_polynomial(COSINE_COEFFICIENTS, angle * angle),
        radius * angle * evaluate_polynomial(SINE_COEFFICIENTS, angle * angle),
    ]
}

/// Returns the natural logarithm of a positive normal `value`, within 2e-6.
#[inline(always)]
fn compute_logarithm(value: f32) -> f32 {
    let exponent = value.to_bits().wrapping_sub(FRAC_1_SQRT_2.to_bits()).cast_signed() >> 23;
    let mantissa = f32::from_bits(value.to_bits().wrapping_sub((exponent << 23).cast_unsigned()));
    let ratio = (mantissa - 1.0) / (mantissa + 1.0);
    exponent as f32 * LN_2 + ratio * evaluate_polynomial(ATANH_COEFFICIENTS, ratio * ratio)
}

#[inline(always)]
fn evaluate_polynomial<const N: usize>(coefficients: [f32; N], x: f32) -> f32 {
    coefficients[1..].iter().fold(coefficients[0], |sum, coefficient| sum * x + coefficient)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn transform_matches_the_box_muller_formula() {
        let mut rng = random::stream(0, &[]);
        let extremes = [0, 1, 1 << 31, (1 << 31) - 1, u32::MAX];
        let edge_cases =
            extremes.into_iter().flat_map(|radius_word| extremes.map(|angle_word| [radius_word, angle_word]));
        for [radius_word, angle_word] in edge_cases.chain((0..10_000).map(|_| rng.random())) {
            let radius = (-2.0 * ((f64::from(radius_word / 2) + 0.5) / 2f64.powi(31)).ln()).sqrt();
            let half_turns = f64::from(angle_word.cast_signed()) / 2f64.powi(32) + f64::from(radius_word % 2);
            let (sine, cosine) = (half_turns * std::f64::consts::PI).sin_cos();
            for (actual, expected) in transform_words(radius_word, angle_word).into_iter().zip([cosine, sine]) {
                assert!((f64::from(actual) - radius * expected).abs() < 5e-4, "{radius_word} {angle_word}: {actual}");
            }
        }
    }
}
