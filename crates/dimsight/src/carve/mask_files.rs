//! Interpreting mask files as silhouettes or as ignore masks.
//!
//! nerfstudio and COLMAP define black as "ignore this pixel". Users of both also store object silhouettes in the same
//! files, so the kind is inferred from the masks, the images and the cameras.

use std::collections::HashSet;
use std::path::PathBuf;

use rayon::prelude::*;

use super::bitmap::{Mask, Photo};
use super::camera::compute_median;
use super::consistency::{self, ANALYSIS_SIZE};
use super::view::{View, find_look_at_point};
use crate::frame::Size;

/// A lens circle spans at least this fraction of the image width or height.
const MIN_LENS_CIRCLE_EXTENT: f64 = 0.9;
/// The maximum median brightness outside a lens circle, on a 0 to 255 scale.
const MAX_VIGNETTE_BRIGHTNESS: f64 = 48.0;
/// Masks that cover this fraction of the image are silhouettes only if their outlines follow image edges.
const LARGE_MASK_FRACTION: f64 = 1.0 / 3.0;
/// The minimum of `compute_outline_contrast` for an outline that follows image edges.
const MIN_OUTLINE_CONTRAST: f64 = 1.3;

pub(super) struct MaskFile {
    pub path: PathBuf,
    /// The white pixels, or the opaque ones if `has_alpha`.
    pub mask: Mask,
    pub has_alpha: bool,
}

impl MaskFile {
    /// instant-ngp's ignore masks, in which white is ignored.
    fn is_dynamic_mask(&self) -> bool {
        self.path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"dynamic_mask_"))
    }

    fn to_silhouette(&self, size: Size, is_inverted: bool) -> Mask {
        self.mask.resize_nearest(size).map(|is_set| is_set != (is_inverted && !self.has_alpha))
    }
}

/// Makes each file its view's silhouette. The majority color of the masks' borders is the background.
pub(super) fn assign_silhouettes(views: &mut [View], files: Vec<Option<MaskFile>>) {
    let is_inverted = has_white_borders(&files);
    for (view, file) in views.iter_mut().zip(files) {
        let Some(MaskFile { mut mask, has_alpha, .. }) = file else { continue };
        if is_inverted && !has_alpha {
            mask.values.iter_mut().for_each(|is_set| *is_set = !*is_set);
        }
        view.mask = Some(mask);
    }
}

pub(super) fn assign_ignore_masks(views: &mut [View], files: Vec<Option<MaskFile>>) {
    views.par_iter_mut().zip(files).for_each(|(view, file)| {
        if let Some(file) = file {
            let ignored_value = file.is_dynamic_mask();
            view.ignore_pixels(&file.mask.map(|value| value == ignored_value));
        }
    });
}

/// Returns the evidence that `files` are ignore masks, or `None` if they are silhouettes.
pub(super) fn detect_ignore_masks(views: &[View], files: &[Option<MaskFile>]) -> Option<&'static str> {
    let is_inverted = has_white_borders(files);
    // Ignore masks are of no use without images.
    let (masked_views, files): (Vec<&View>, Vec<&MaskFile>) = views
        .iter()
        .zip(files)
        .filter_map(|(view, file)| view.photo.as_ref().and(Some(view).zip(file.as_ref())))
        .unzip();
    if files.is_empty() {
        return None;
    }
    if files.iter().all(|file| file.is_dynamic_mask()) {
        return Some("they are named dynamic_mask_*");
    }
    let image_count = masked_views.iter().map(|view| &view.file).collect::<HashSet<_>>().len();
    let are_mostly_duplicates = |distinct_count: usize| 2 * distinct_count <= image_count;
    if are_mostly_duplicates(files.iter().map(|file| &file.path).collect::<HashSet<_>>().len()) {
        return Some("several views use the same file");
    }
    let masks: Vec<Mask> = files
        .par_iter()
        .map(|file| file.to_silhouette(file.mask.size.fit_within(ANALYSIS_SIZE), is_inverted))
        .collect();
    // Equal masks are not sufficient evidence: a solid of revolution has equal silhouettes.
    let is_static = are_mostly_duplicates(masks.iter().map(|mask| &mask.values).collect::<HashSet<_>>().len());
    let iter_pairs = || masked_views.par_iter().zip(&masks);
    let is_lens_circle = |(view, mask): &(&&View, &Mask)| {
        compute_extent(mask) >= MIN_LENS_CIRCLE_EXTENT
            && (view.scale_camera(view.size).is_fisheye() || is_static && is_dark_outside(view, mask))
    };
    if 2 * iter_pairs().filter(is_lens_circle).count() > masks.len() {
        return Some("they mark the lens circle");
    }
    let area_fraction = compute_median(masks.iter().map(compute_area_fraction));
    let alpha_fraction =
        compute_median(masked_views.iter().map(|view| view.mask.as_ref().map_or(1.0, compute_area_fraction)));
    if is_static && area_fraction > 2.0 * alpha_fraction {
        return Some("they are identical and over twice as large as the images' opaque regions");
    }
    if is_static || area_fraction >= LARGE_MASK_FRACTION {
        let compute_contrast = |(view, mask): (&&View, &Mask)| {
            compute_outline_contrast(&view.photo.as_ref()?.resize_nearest(mask.size), mask)
        };
        let contrasts: Vec<f64> = iter_pairs().filter_map(compute_contrast).collect();
        if !contrasts.is_empty() && compute_median(contrasts) < MIN_OUTLINE_CONTRAST {
            return Some("their outlines do not follow edges in the images");
        }
    }
    (is_inverted && !consistency::is_object_at(find_look_at_point(views), &masked_views, &masks))
        .then_some("their black regions are not silhouettes of one object at which the cameras are aimed")
}

fn has_white_borders(files: &[Option<MaskFile>]) -> bool {
    let masks = files.iter().flatten().filter(|file| !file.has_alpha);
    masks.map(|file| compute_border_fraction(&file.mask) - 0.5).sum::<f64>() > 0.0
}

fn compute_area_fraction(mask: &Mask) -> f64 {
    mask.count_foreground() as f64 / mask.values.len() as f64
}

fn compute_border_fraction(mask: &Mask) -> f64 {
    let Size { width, height } = mask.size;
    let rows = (0..width).flat_map(|x| [(x, 0), (x, height - 1)]);
    let border = rows.chain((0..height).flat_map(|y| [(0, y), (width - 1, y)]));
    border.filter(|&pixel| mask[pixel]).count() as f64 / (2 * (width + height)) as f64
}

/// Returns the larger of the fractions of rows and of columns that contain a set pixel.
fn compute_extent(mask: &Mask) -> f64 {
    let Size { width, height } = mask.size;
    let row_count = (0..height).filter(|&y| mask.row(y).contains(&true)).count();
    let column_count = (0..width).filter(|&x| (0..height).any(|y| mask[(x, y)])).count();
    (row_count as f64 / height as f64).max(column_count as f64 / width as f64)
}

fn is_dark_outside(view: &View, mask: &Mask) -> bool {
    view.photo.as_ref().is_some_and(|photo| {
        let colors =
            photo.resize_nearest(mask.size).values.into_iter().zip(&mask.values).filter(|(_, is_set)| !**is_set);
        compute_median(colors.map(|([red, green, blue], _)| red.max(green).max(blue).into())) <= MAX_VIGNETTE_BRIGHTNESS
    })
}

/// Returns the mean color difference of pixel pairs across the outline of `mask`, relative to that of all pairs.
/// `None` if the mask has no outline or the image is uniform.
fn compute_outline_contrast(image: &Photo, mask: &Mask) -> Option<f64> {
    const PAIR_DISTANCE: usize = 3;
    let (mut sums, mut counts) = ([0.0; 2], [0.0; 2]);
    for y in PAIR_DISTANCE..mask.size.height {
        for x in PAIR_DISTANCE..mask.size.width {
            for other in [(x - PAIR_DISTANCE, y), (x, y - PAIR_DISTANCE)] {
                let differences = image[(x, y)].into_iter().zip(image[other]).map(|(a, b)| f64::from(a.abs_diff(b)));
                let index = usize::from(mask[(x, y)] != mask[other]);
                sums[index] += differences.sum::<f64>();
                counts[index] += 1.0;
            }
        }
    }
    let overall_mean = (sums[0] + sums[1]) / (counts[0] + counts[1]);
    Some(sums[1] / counts[1] / overall_mean).filter(|contrast| contrast.is_finite())
}
