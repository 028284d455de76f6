//! Frost. The published corruption adds crops of photographs of ice, and this one adds a generated texture.

use std::f32::consts::{FRAC_PI_3, TAU};
use std::sync::LazyLock;

use rand::RngExt as _;

use super::filtering::{apply_gaussian_filter, create_raster};
use super::plasma::generate_plasma;
use super::severity::{Constants, Severity};
use crate::degrade::rounding::Rounding;
use crate::frame::Size;
use crate::frame::raster::Raster;
use crate::random::{self, Rng};

/// The weights of the image and of the frost.
const WEIGHTS: Constants<[f32; 2]> = [
    [[1.0, 0.2], [1.0, 0.3], [0.9, 0.4], [0.85, 0.4], [0.75, 0.45]],
    [[1.0, 0.4], [0.8, 0.6], [0.7, 0.7], [0.65, 0.7], [0.6, 0.75]],
];
/// These ranges cover the mean and the standard deviation of the photographs.
const MEAN_RANGE: std::ops::Range<f32> = 90.0..210.0;
const STD_RANGE: std::ops::Range<f32> = 18.0..42.0;
/// The largest bluish tint of the red, green and blue channel.
const MAX_TINT: [f32; 3] = [-30.0, 5.0, 22.0];
/// A small image gets every fifth pixel of the texture.
const SMALL_IMAGE_STRIDE: usize = 5;
const TEXTURE_SIDE: usize = 512;
const CRYSTAL_COUNT: usize = 500;

/// A periodic texture with mean 0 and variance 1.
static TEXTURE: LazyLock<Vec<f32>> = LazyLock::new(|| {
    let rng = &mut random::stream(0, &[random::hash_label("frost")]);
    let mut crystals = vec![0.0; TEXTURE_SIDE * TEXTURE_SIDE];
    for _ in 0..CRYSTAL_COUNT {
        let start = [(); 2].map(|()| rng.random_range(0.0..TEXTURE_SIDE as f32));
        draw_dendrite(&mut crystals, start, rng.random_range(0.0..TAU), rng.random_range(15.0..70.0), rng);
    }
    let mut crystals = create_raster(Size::new(TEXTURE_SIDE, TEXTURE_SIDE), crystals);
    apply_gaussian_filter(&mut crystals, [0.8; 2], [2; 2]);
    let haze = standardize(generate_plasma(TEXTURE_SIDE, 1.4, rng));
    standardize(
        standardize(crystals.values.into_owned()).iter().zip(haze).map(|(ice, haze)| ice + 0.8 * haze).collect(),
    )
});

/// Draws a needle whose side branches are shorter toward its tip.
fn draw_dendrite(texture: &mut [f32], [mut x, mut y]: [f32; 2], angle: f32, length: f32, rng: &mut Rng) {
    let ((sin, cos), brightness) = (angle.sin_cos(), rng.random_range(0.4..1.0f32));
    for distance in 0..length as usize {
        let [column, row] = [x, y].map(|coordinate| (coordinate as isize).rem_euclid(TEXTURE_SIDE as isize) as usize);
        let pixel = &mut texture[row * TEXTURE_SIDE + column];
        *pixel = brightness.max(*pixel);
        if length > 8.0 && rng.random_ratio(1, 4) {
            let turn = if rng.random() { FRAC_PI_3 } else { -FRAC_PI_3 };
            draw_dendrite(texture, [x, y], angle + turn, 0.35 * (length - distance as f32), rng);
        }
        (x, y) = (x + cos, y + sin);
    }
}

fn standardize(mut values: Vec<f32>) -> Vec<f32> {
    let mean = values.iter().sum::<f32>() / values.len() as f32;
    let std = (values.iter().map(|value| (value - mean).powi(2)).sum::<f32>() / values.len() as f32).sqrt();
    values.iter_mut().for_each(|value| *value = (*value - mean) / std);
    values
}

pub(super) fn add_frost(raster: &mut Raster<f32>, severity: Severity, rng: &mut Rng) {
    let (&[image_weight, frost_weight], Size { width, height }) = (severity.select(&WEIGHTS), raster.size);
    let stride = if severity.is_large { 1 } else { SMALL_IMAGE_STRIDE };
    let [left, top] = [(); 2].map(|()| rng.random_range(0..TEXTURE_SIDE as u32) as usize);
    let mut texture = Vec::with_capacity(width * height);
    for row in (0..height).map(|y| &TEXTURE[(top + y * stride) % TEXTURE_SIDE * TEXTURE_SIDE..][..TEXTURE_SIDE]) {
        texture.extend((0..width).map(|x| row[(left + x * stride) % TEXTURE_SIDE]));
    }
    let (mean, std) = (rng.random_range(MEAN_RANGE), rng.random_range(STD_RANGE));
    let tint_fraction = rng.random::<f32>() * f32::from(raster.plane_count() == 3);
    for (plane, tint) in raster.planes_mut().zip(MAX_TINT) {
        Rounding::NONE.zip_values(plane, &texture, |value, texture| {
            image_weight * value + frost_weight * (mean + tint_fraction * tint + std * texture).clamp(0.0, 255.0)
        });
    }
}
