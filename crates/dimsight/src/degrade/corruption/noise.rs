//! The noise corruptions, which treat each sample of each channel independently.

use std::sync::OnceLock;

use rand::{Rng as _, RngExt as _};

use super::severity::{Constants, SEVERITY_COUNT, Severity};
use crate::degrade::sensor;
use crate::frame::Size;
use crate::frame::raster::{PixelValue, Raster, for_each_chunk};
use crate::random::{self, Rng};

/// These are fractions of the range.
const GAUSSIAN_SIGMAS: Constants<f64> = [[0.04, 0.06, 0.08, 0.09, 0.1], [0.08, 0.12, 0.18, 0.26, 0.38]];
const PHOTONS_AT_WHITE: Constants<f64> = [[500.0, 250.0, 100.0, 75.0, 50.0], [60.0, 25.0, 12.0, 5.0, 3.0]];
const IMPULSE_PROBABILITIES: Constants<f64> = [[0.01, 0.02, 0.03, 0.05, 0.07], [0.03, 0.06, 0.09, 0.17, 0.27]];
/// The number of equally likely outputs that are tabulated for each input value.
const QUANTILE_COUNT: usize = 1024;
/// The number of values per generator. It is constant, so that the noise does not depend on the thread count.
const VALUES_PER_RNG: usize = 1 << 12;

type QuantileTable = Vec<[u8; QUANTILE_COUNT]>;

static SHOT_NOISE_TABLES: Constants<OnceLock<QuantileTable>> =
    [const { [const { OnceLock::new() }; SEVERITY_COUNT] }; 2];

pub(super) fn add_gaussian_noise(raster: &mut Raster<f32>, severity: Severity, rng: &mut Rng) {
    sensor::add_gaussian_noise(raster, 255.0 * severity.select(&GAUSSIAN_SIGMAS), rng);
}

/// A table lookup replaces a Poisson sampler, which is tens of times slower.
pub(super) fn add_shot_noise(raster: &mut Raster<f32>, severity: Severity, rng: &mut Rng) {
    let photons_at_white = *severity.select(&PHOTONS_AT_WHITE);
    let table = severity
        .select(&SHOT_NOISE_TABLES)
        .get_or_init(|| (0..=255).map(|value| list_poisson_quantiles(value, photons_at_white)).collect());
    let seed = rng.next_u64();
    for_each_chunk(raster.values.to_mut(), VALUES_PER_RNG, |index, values| {
        let mut random_values = [0u16; VALUES_PER_RNG];
        random::stream(seed, &[index as u64]).fill(&mut random_values[..values.len()]);
        for (value, random_value) in values.iter_mut().zip(random_values) {
            *value = table[usize::from(u8::from_f32(*value))][usize::from(random_value) % QUANTILE_COUNT].into();
        }
    });
}

/// Returns the brightness of the photon count at the center of each quantile.
fn list_poisson_quantiles(value: u8, photons_at_white: f64) -> [u8; QUANTILE_COUNT] {
    let mean = f64::from(value) / 255.0 * photons_at_white;
    let (mut photon_count, mut probability, mut cumulative) = (0.0, (-mean).exp(), (-mean).exp());
    std::array::from_fn(|index| {
        while cumulative < (index as f64 + 0.5) / QUANTILE_COUNT as f64 {
            photon_count += 1.0;
            probability *= mean / photon_count;
            cumulative += probability;
        }
        (255.0 * photon_count / photons_at_white).round() as u8
    })
}

pub(super) fn add_impulse_noise(raster: &mut Raster<f32>, severity: Severity, rng: &mut Rng) {
    // As rows of one gray plane, the channels get separate impulses.
    let stacked_size = Size::new(raster.size.width, raster.size.height * raster.plane_count());
    let size = std::mem::replace(&mut raster.size, stacked_size);
    sensor::add_salt_pepper_noise(raster, *severity.select(&IMPULSE_PROBABILITIES), rng);
    raster.size = size;
}
