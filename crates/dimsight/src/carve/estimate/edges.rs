//! Edge-aware smoothing and boundary refinement.

use nalgebra::{Vector3, Vector4};
use rayon::prelude::*;

use super::palette::{compute_color_feature, squared_distance};
use crate::carve::bitmap::{Bitmap, Mask, Photo};
use crate::carve::camera::compute_median;
use crate::frame::Size;

/// The smoothing radius, as a fraction of the photo's longer dimension.
const SMOOTHING_RADIUS_FRACTION: f32 = 0.02;
/// This and the two edge thresholds are distances between color features.
const COLOR_NOISE: f32 = 1.0;
const WEAK_EDGE_THRESHOLD: f32 = 3.0;
const STRONG_EDGE_THRESHOLD: f32 = 10.0;
/// The maximum distance from the outline, in pixels, at which a pixel is reclassified.
const BOUNDARY_BAND_WIDTH: f32 = 1.5;
/// The radius, in pixels, of the window that gives the local foreground and background colors.
const COLOR_WINDOW_RADIUS: usize = 4;
/// The minimum distance between those two colors, on a 0 to 255 scale, at which a mixed pixel can be classified.
const MIN_CONTRAST: f32 = 12.0;
/// For each pass, the minimum number of pixels to remove, as a fraction of the outline's length.
const OVERSIZE_FRACTIONS: [f32; 4] = [0.5, 0.125, 0.125, 0.125];

/// Gastal and Oliveira's recursive filter, which smooths within uniform regions of a photo and stops at edges.
pub(super) struct DomainTransformFilter {
    /// The weights of each pixel's left and upper neighbor, scaled by 255.
    feedback_weights: Bitmap<[u8; 2]>,
}

impl DomainTransformFilter {
    pub fn new(photo: &Photo) -> Self {
        let features = photo.map(compute_color_feature);
        let radius = SMOOTHING_RADIUS_FRACTION * photo.size.width.max(photo.size.height) as f32;
        let compute_weight = |a, b| {
            let contrast = (squared_distance(features[a], features[b]).sqrt() - COLOR_NOISE).max(0.0);
            (255.0 * (-1.0 / radius - contrast / WEAK_EDGE_THRESHOLD).exp()) as u8
        };
        let compute_weights = |x: usize, y: usize| {
            [(x.saturating_sub(1), y), (x, y.saturating_sub(1))].map(|neighbor| compute_weight((x, y), neighbor))
        };
        Self { feedback_weights: Bitmap::from_fn(photo.size, compute_weights) }
    }

    pub fn smooth(&self, mut values: Bitmap<f32>) -> Bitmap<f32> {
        let (width, height) = (values.size.width, values.size.height);
        let blend_value = |value: &mut f32, neighbor: f32, weight: u8| {
            *value += f32::from(weight) * (1.0 / 255.0) * (neighbor - *value)
        };
        for _ in 0..2 {
            for y in 0..height {
                let (row, weights) = (values.row_mut(y), self.feedback_weights.row(y));
                let mut previous = row[0];
                for (value, weight) in row.iter_mut().zip(weights) {
                    blend_value(value, previous, weight[0]);
                    previous = *value;
                }
                for (value, weight) in row.iter_mut().rev().skip(1).zip(weights.iter().rev()) {
                    blend_value(value, previous, weight[0]);
                    previous = *value;
                }
            }
            for (y, is_forward) in (1..height).map(|y| (y, true)).chain((1..height).rev().map(|y| (y, false))) {
                let (above, below) = values.values[(y - 1) * width..][..2 * width].split_at_mut(width);
                let (target_row, source_row) = if is_forward { (below, above) } else { (above, below) };
                target_row
                    .iter_mut()
                    .zip(source_row)
                    .zip(self.feedback_weights.row(y))
                    .for_each(|((value, neighbor), weight)| blend_value(value, *neighbor, weight[1]));
            }
        }
        values
    }
}

/// Moves the outlines of `masks` to the color edges of `photos`.
///
/// A false background pixel in one view carves the hull, whereas a false foreground pixel is carved by other views.
/// Pixels are therefore removed only if the outlines are widely oversized, as when blur spreads foreground colors.
pub(super) fn refine_boundaries(mut masks: Vec<Mask>, photos: &[Photo]) -> Vec<Mask> {
    for min_fraction in OVERSIZE_FRACTIONS {
        let refined_masks: Vec<Mask> =
            masks.par_iter().zip(photos).map(|(mask, photo)| classify_boundary_pixels(mask, photo)).collect();
        let removed_count: usize =
            masks.iter().zip(&refined_masks).map(|(mask, refined)| mask.subtract(refined).count_foreground()).sum();
        let outline_length: usize =
            masks.par_iter().map(|mask| mask.subtract(&mask.erode(1.0)).count_foreground()).sum();
        if (removed_count as f32) < min_fraction * outline_length as f32 {
            return masks.iter().zip(&refined_masks).map(|(mask, refined)| mask.union(refined)).collect();
        }
        masks = refined_masks;
    }
    masks
}

/// Assigns each pixel near the outline to the foreground or background, whichever has the nearer local mean color.
fn classify_boundary_pixels(mask: &Mask, photo: &Photo) -> Mask {
    let distances = mask.compute_signed_distance();
    Mask::from_fn(mask.size, |x, y| {
        if distances[(x, y)].abs() > BOUNDARY_BAND_WIDTH {
            return mask[(x, y)];
        }
        let mut sums = [Vector4::<f32>::zeros(); 2];
        for row in y.saturating_sub(COLOR_WINDOW_RADIUS)..(y + COLOR_WINDOW_RADIUS + 1).min(mask.size.height) {
            for column in x.saturating_sub(COLOR_WINDOW_RADIUS)..(x + COLOR_WINDOW_RADIUS + 1).min(mask.size.width) {
                let (distance, [red, green, blue]) = (distances[(column, row)], photo[(column, row)].map(f32::from));
                // Outline pixels have mixed colors, so they matter only where a part is too thin to have others.
                let weight = if distance.abs() > 1.0 { 1.0 } else { 0.05 };
                sums[usize::from(distance > 0.0)] += weight * Vector4::new(red, green, blue, 1.0);
            }
        }
        let [background, foreground] = sums.map(|sum| sum.xyz() / sum.w);
        let (offset, contrast) = (Vector3::from(photo[(x, y)].map(f32::from)) - background, foreground - background);
        if contrast.norm() > MIN_CONTRAST {
            offset.dot(&contrast) > 0.5 * contrast.norm_squared()
        } else {
            mask[(x, y)]
        }
    })
}

/// Returns the pixels that strong edges separate from the background at the photo's border. Soft shadows have no strong
/// edges. The outline of `ignored` counts as border.
pub(super) fn find_edge_enclosed_pixels(photo: &Photo, foreground: &Mask, ignored: Option<Mask>) -> Mask {
    let ignored = ignored.map(|ignored| ignored.dilate(2.0));
    let (features, Size { width, height }) = (photo.map(compute_color_feature), photo.size);
    let contrast = Bitmap::from_fn(photo.size, |x, y| {
        let horizontal = squared_distance(features[(x.saturating_sub(1), y)], features[((x + 1).min(width - 1), y)]);
        (horizontal + squared_distance(features[(x, y.saturating_sub(1))], features[(x, (y + 1).min(height - 1))]))
            .sqrt()
    });
    let median_contrast = compute_median(contrast.values.iter().step_by(7).map(|&contrast| contrast.into())) as f32;
    let edge_threshold = STRONG_EDGE_THRESHOLD.max(3.0 * median_contrast);
    let is_background_seed = |&pixel: &usize| {
        let (x, y) = (pixel % width, pixel / width);
        let is_ignored = ignored.as_ref().is_some_and(|ignored| ignored.values[pixel]);
        (x == 0 || y == 0 || x == width - 1 || y == height - 1 || is_ignored) && !foreground.values[pixel]
    };
    let mut enclosed = Mask::filled(photo.size, true);
    let background_regions = contrast
        .map(|contrast| contrast < edge_threshold)
        .find_connected_components()
        .into_iter()
        .filter(|region| region.iter().any(is_background_seed));
    background_regions.flatten().for_each(|pixel| enclosed.values[pixel] = false);
    // Morphological opening removes the edge pixels themselves.
    enclosed.erode(2.0).dilate(1.0)
}
