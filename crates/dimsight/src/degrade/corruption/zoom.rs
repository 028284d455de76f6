//! Zoom blur, and the enlargement of an image's center, which snow uses too.

use super::severity::{Constants, Severity};
use crate::degrade::rounding::Rounding;
use crate::frame::Size;
use crate::frame::raster::{Raster, dispatch_simd};

/// The number of zoom factors, which start at 1, and the step between them.
const ZOOM: Constants<(u8, f64)> = [
    [(7, 0.01), (12, 0.01), (16, 0.01), (21, 0.01), (26, 0.01)],
    [(12, 0.01), (16, 0.01), (11, 0.02), (13, 0.02), (11, 0.03)],
];

/// The two source pixels of an enlarged pixel along one axis, and the weight of the second.
#[derive(Clone, Copy)]
struct Interpolation {
    indices: [u32; 2],
    fraction: f32,
}

/// A bilinear enlargement of the center of an image to the image's size.
pub(super) struct CenterZoom {
    columns: Vec<Interpolation>,
    rows: Vec<Interpolation>,
}

impl CenterZoom {
    /// An enlargement has a few excess pixels. Large images keep its start, and small ones its center.
    pub fn new(size: Size, factor: f64, severity: Severity) -> Self {
        let list_interpolations = |length: usize| {
            let crop_length = (length as f64 / factor - 1e-9).ceil() as usize;
            let zoomed_length = (crop_length as f64 * factor).round_ties_even() as usize;
            let step = (crop_length - 1) as f64 / (zoomed_length - 1).max(1) as f64;
            let first_index = if severity.is_large { 0 } else { (zoomed_length - length) / 2 };
            let interpolate = |index: usize| {
                let position = ((length - crop_length) / 2) as f64 + index as f64 * step;
                let indices = [position as u32, (position as u32 + 1).min(length as u32 - 1)];
                Interpolation { indices, fraction: (position - f64::from(indices[0])) as f32 }
            };
            (first_index..first_index + length).map(interpolate).collect()
        };
        Self { columns: list_interpolations(size.width), rows: list_interpolations(size.height) }
    }

    /// Adds the enlargement of each plane of `planes` to the same plane of `sums`.
    pub fn add_planes(&self, planes: &[f32], sums: &mut [f32]) {
        let (width, plane_len) = (self.columns.len(), self.columns.len() * self.rows.len());
        let mut line = vec![0.0; width];
        dispatch_simd(
            #[inline(always)]
            || {
                for (plane, sums) in planes.chunks(plane_len).zip(sums.chunks_mut(plane_len)) {
                    for (row, sums) in self.rows.iter().zip(sums.chunks_mut(width)) {
                        let [upper, lower] = row.indices.map(|y| &plane[y as usize * width..][..width]);
                        for ((value, upper), lower) in line.iter_mut().zip(upper).zip(lower) {
                            *value = upper + row.fraction * (lower - upper);
                        }
                        for (sum, column) in sums.iter_mut().zip(&self.columns) {
                            let (left, right) = (line[column.indices[0] as usize], line[column.indices[1] as usize]);
                            *sum += left + column.fraction * (right - left);
                        }
                    }
                }
            },
        );
    }
}

/// Averages the image with all of its enlargements.
pub(super) fn apply_zoom_blur(raster: &mut Raster<f32>, severity: Severity) {
    let (&(zoom_count, step), planes) = (severity.select(&ZOOM), raster.values.to_vec());
    for index in 0..zoom_count {
        CenterZoom::new(raster.size, 1.0 + f64::from(index) * step, severity)
            .add_planes(&planes, raster.values.to_mut());
    }
    let weight = f32::from(zoom_count + 1).recip();
    Rounding::NONE.map_values(raster.values.to_mut(), |sum| sum * weight);
}
