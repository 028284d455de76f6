//! The elastic transform: smooth random displacements, after a random affine map for small images.

use nalgebra::{Matrix2x3, Matrix3, Vector3};
use rand::RngExt as _;

use super::filtering::{Border, apply_gaussian_filter, create_raster, filter_with_border};
use super::severity::{Constants, Severity};
use crate::frame::Size;
use crate::frame::raster::{PixelValue, Raster};
use crate::random::Rng;

/// The displacements are blurred uniform noise. These are the noise's amplitude as a fraction of the height, the blur's
/// sigma as a fraction of each side, and the largest shift of the affine map's anchors as a fraction of the shorter one.
const ELASTIC: Constants<[f64; 3]> = [
    [[0.0, 0.0, 0.08], [0.05, 0.2, 0.07], [0.08, 0.06, 0.06], [0.1, 0.04, 0.05], [0.1, 0.03, 0.03]],
    [[0.0625, 0.01, 0.0], [0.08125, 0.01, 0.0], [0.10625, 0.01, 0.0], [0.125, 0.01, 0.0], [0.15, 0.01, 0.0]],
];
/// The blur's radius is limited to this many pixels, which bounds the time for each pixel of a huge image.
const MAX_BLUR_RADIUS: usize = 300;

pub(super) fn apply_elastic_transform(raster: &mut Raster<f32>, severity: Severity, rng: &mut Rng) {
    let (&[amplitude, smoothness, anchor_shift], size) = (severity.select(&ELASTIC), raster.size);
    if let Some(map) = (anchor_shift > 0.0).then(|| sample_affine_map(size, anchor_shift, rng)).flatten() {
        resample(raster, Border::Mirror, |x, y| (map * Vector3::new(x as f32, y as f32, 1.0)).into());
    }
    if amplitude == 0.0 {
        return;
    }
    let amplitude = (amplitude * size.height as f64) as f32;
    let noise = (0..2 * size.pixel_count()).map(|_| amplitude * (2.0 * rng.random::<f32>() - 1.0));
    let mut displacements = create_raster(size, noise.collect());
    let sigmas = [size.width, size.height].map(|length| smoothness * length as f64);
    let radii = sigmas.map(|sigma| ((3.0 * sigma).round() as usize).min(MAX_BLUR_RADIUS));
    filter_with_border(&mut displacements, Border::Reflect, Size::new(radii[0], radii[1]), |padded| {
        apply_gaussian_filter(padded, sigmas, radii);
    });
    let (dx, dy) = displacements.values.split_at(size.pixel_count());
    resample(raster, Border::Reflect, |x, y| [x as f32 + dx[y * size.width + x], y as f32 + dy[y * size.width + x]]);
}

/// Shifts three corners of a central square at random, and returns the map from the new positions to the old ones.
fn sample_affine_map(Size { width, height }: Size, anchor_shift: f64, rng: &mut Rng) -> Option<Matrix2x3<f32>> {
    let (center, half_side) = ([width / 2, height / 2], (width.min(height) / 3) as f32);
    let signs = Matrix2x3::new(1.0, 1.0, -1.0, 1.0, -1.0, -1.0);
    let anchors = signs.map_with_location(|axis, _, sign| center[axis] as f32 + sign * half_side);
    let max_shift = (anchor_shift * width.min(height) as f64) as f32;
    let shifted: Matrix3<f32> =
        anchors.map(|value| value + rng.random_range(-max_shift..=max_shift)).insert_row(2, 1.0);
    shifted.try_inverse().filter(|_| half_side > 0.0).map(|inverse| anchors * inverse)
}

/// Replaces each pixel by the bilinear interpolation at the position that `locate_source` returns for it.
#[inline(always)]
fn resample(raster: &mut Raster<f32>, border: Border, locate_source: impl Fn(usize, usize) -> [f32; 2]) {
    let (Size { width, height }, planes) = (raster.size, raster.values.to_vec());
    let split_coordinate = |coordinate: f32, length: usize| {
        let floor = (coordinate - 0.5).to_i32() as isize;
        ([border.fold_index(floor, length), border.fold_index(floor + 1, length)], coordinate - floor as f32)
    };
    let output = raster.values.to_mut();
    for y in 0..height {
        for x in 0..width {
            let [source_x, source_y] = locate_source(x, y);
            let (([left, right], fraction_x), ([top, bottom], fraction_y)) =
                (split_coordinate(source_x, width), split_coordinate(source_y, height));
            for start in (0..planes.len()).step_by(width * height) {
                let [upper, lower] = [top, bottom].map(|row| {
                    let (left, right) = (planes[start + row * width + left], planes[start + row * width + right]);
                    left + fraction_x * (right - left)
                });
                output[start + y * width + x] = upper + fraction_y * (lower - upper);
            }
        }
    }
}
