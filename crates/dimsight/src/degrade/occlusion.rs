//! Degradations that hide regions of the image.

use rand::RngExt as _;

use crate::frame::Size;
use crate::frame::raster::{PixelValue, Raster};
use crate::random::Rng;

/// Fills `fraction` of the image with a mid-gray rectangle that has the image's aspect ratio and lies inside it.
pub fn add_occlusion<T: PixelValue>(raster: &mut Raster<T>, fraction: f64, rng: &mut Rng) {
    let (Size { width, height }, levels, pixel_stride) = (raster.size, raster.levels, raster.pixel_stride);
    let column_count = ((width as f64 * fraction.sqrt()).round() as usize).max(1);
    let row_count = ((fraction * raster.size.pixel_count() as f64 / column_count as f64).round() as usize).min(height);
    let (left, top) = (rng.random_range(0..=width - column_count), rng.random_range(0..=height - row_count));
    let gray = T::from_f32(levels.sample.round(f64::from(levels.black + levels.span() / 2.0)));
    for plane in raster.planes_mut() {
        let rows = plane.chunks_exact_mut(width * pixel_stride).skip(top).take(row_count);
        rows.for_each(|row| row[left * pixel_stride..][..column_count * pixel_stride].fill(gray));
    }
}

/// Sets random disks to zero until they cover `fraction` of the image.
pub fn add_holes<T: PixelValue>(raster: &mut Raster<T>, fraction: f64, rng: &mut Rng) {
    let (Size { width, height }, pixel_stride) = (raster.size, raster.pixel_stride);
    let mut mask = vec![0u8; width * height];
    let mut remaining_count = (fraction * mask.len() as f64).round() as usize;
    while remaining_count > 0 {
        let radius = rng.random_range(1..=(width.min(height) / 8).max(1));
        let (center_x, center_y) = (rng.random_range(0..width), rng.random_range(0..height));
        for y in center_y.saturating_sub(radius)..height.min(center_y + radius + 1) {
            let half_width = (radius.pow(2) - y.abs_diff(center_y).pow(2)).isqrt();
            let mut span =
                y * width + center_x.saturating_sub(half_width)..y * width + width.min(center_x + half_width + 1);
            let masked_count =
                mask[span.clone()].iter().fold(0u16, |count, &is_masked| count.wrapping_add(is_masked.into()));
            let mut new_count = span.len() - usize::from(masked_count);
            while new_count > remaining_count {
                span.end -= 1;
                new_count -= usize::from(mask[span.end] == 0);
            }
            remaining_count -= new_count;
            mask[span.clone()].fill(1);
            raster
                .planes_mut()
                .for_each(|plane| plane[span.start * pixel_stride..span.end * pixel_stride].fill(T::default()));
        }
    }
}
