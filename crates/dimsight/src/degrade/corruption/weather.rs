//! Snow and fog.

use rand::RngExt as _;
use rand_distr::StandardNormal;

use super::blur::apply_trail_filter;
use super::filtering::create_raster;
use super::plasma::generate_plasma;
use super::severity::{Constants, Severity};
use super::zoom::CenterZoom;
use crate::degrade::rounding::Rounding;
use crate::frame::Size;
use crate::frame::raster::Raster;
use crate::random::Rng;

/// The flakes are enlarged Gaussian noise above a threshold. These are its mean, sigma, zoom factor and threshold.
const FLAKES: Constants<[f32; 4]> = [
    [
        [0.1, 0.2, 1.0, 0.6],
        [0.1, 0.2, 1.0, 0.5],
        [0.15, 0.3, 1.75, 0.55],
        [0.25, 0.3, 2.25, 0.6],
        [0.3, 0.3, 1.25, 0.65],
    ],
    [[0.1, 0.3, 3.0, 0.5], [0.2, 0.3, 2.0, 0.5], [0.55, 0.3, 4.0, 0.9], [0.55, 0.3, 4.5, 0.85], [0.55, 0.3, 2.5, 0.85]],
];
/// The radius and the sigma of the flakes' motion blur.
const FLAKE_TRAILS: Constants<(usize, f64)> =
    [[(8, 3.0), (10, 4.0), (10, 4.0), (12, 6.0), (14, 12.0)], [(10, 4.0), (12, 4.0), (12, 8.0), (12, 8.0), (12, 12.0)]];
/// The weight of a brightened gray copy in the scene behind the flakes.
const WHITENING: Constants<f32> = [[0.05, 0.1, 0.1, 0.15, 0.2], [0.2, 0.3, 0.3, 0.35, 0.45]];
/// The fog's largest brightness as a multiple of white, and the square root of its plasma's decay.
const FOG: Constants<[f32; 2]> = [
    [[0.2, 3.0], [0.5, 3.0], [0.75, 2.5], [1.0, 2.0], [1.5, 1.75]],
    [[1.5, 2.0], [2.0, 2.0], [2.5, 1.7], [2.5, 1.5], [3.0, 1.4]],
];
/// A larger image repeats the pixels of a map of this side, whose finest detail is far below one level.
const MAX_FOG_SIDE: usize = 1024;

pub(super) fn add_snow(raster: &mut Raster<f32>, severity: Severity, rng: &mut Rng) {
    let (&[mean, sigma, zoom, threshold], size) = (severity.select(&FLAKES), raster.size);
    let noise: Vec<_> = (0..size.pixel_count()).map(|_| mean + sigma * rng.sample::<f32, _>(StandardNormal)).collect();
    let mut flakes = create_raster(size, vec![0.0; noise.len()]);
    CenterZoom::new(size, zoom.into(), severity).add_planes(&noise, flakes.values.to_mut());
    Rounding::NONE.map_values(flakes.values.to_mut(), |value| if value < threshold { 0.0 } else { value.min(1.0) });
    let &(radius, trail_sigma) = severity.select(&FLAKE_TRAILS);
    apply_trail_filter(&mut flakes, radius, trail_sigma, rng.random_range(-135.0..-45.0));
    // The flakes are added twice, once rotated by half a turn.
    let layer: Vec<_> = flakes.values.iter().zip(flakes.values.iter().rev()).map(|(a, b)| 255.0 * (a + b)).collect();
    let (luma, weight) = (raster.compute_luma(), *severity.select(&WHITENING));
    for plane in raster.planes_mut() {
        Rounding::NONE.zip_values(plane, &luma, |value, luma| value + weight * (1.5 * luma + 127.5 - value).max(0.0));
        Rounding::NONE.zip_values(plane, &layer, |value, flake| value + flake);
    }
}

pub(super) fn add_fog(raster: &mut Raster<f32>, severity: Severity, rng: &mut Rng) {
    let (&[strength, decay_root], Size { width, height }) = (severity.select(&FOG), raster.size);
    let full_side = width.max(height).next_power_of_two();
    let side = full_side.min(MAX_FOG_SIDE);
    let (plasma, shift) = (generate_plasma(side, decay_root * decay_root, rng), (full_side / side).ilog2());
    let mut fog = Vec::with_capacity(width * height);
    for row in (0..height).map(|y| &plasma[(y >> shift) * side..]) {
        fog.extend((0..width).map(|x| 255.0 * strength * row[x >> shift]));
    }
    // The samples are not negative, so their bits have their order, and an integer maximum vectorizes.
    let max_value = f32::from_bits(raster.values.iter().map(|value| value.abs().to_bits()).max().unwrap_or(0));
    let gain = max_value / (max_value + 255.0 * strength);
    raster.planes_mut().for_each(|plane| Rounding::NONE.zip_values(plane, &fog, |value, fog| (value + fog) * gain));
}
