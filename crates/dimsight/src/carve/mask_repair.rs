//! Repair of mask defects from multi-view consistency.
//!
//! Where only one view carves a region, its mask may have a defect, or it may be the only view that sees through an
//! opening. It is therefore overridden only with evidence: its photo has foreground colors there, or other views have
//! foreground that no other cell explains. One kind of evidence suffices for a gap inside the silhouette. Moving an
//! outline requires both, because small calibration errors also cause conflicts along outlines. Valid masks are not
//! changed.

use rayon::prelude::*;

use super::bitmap::{Mask, Photo};
use super::camera::{Camera, Pixel};
use super::estimate::{ColorModel, MAX_PHOTO_SIZE, MixtureWeights, Palette};
use super::hull;
use super::locate::Silhouettes;
use super::surface_points::SurfacePoints;
use super::view::View;
use super::voxels::{Voxels, to_grid_point};

/// With fewer views, a valid view is too often the only one that carves a region.
const MIN_VIEWS: usize = 6;
const GRID_RESOLUTION: usize = 96;
/// Conflicts with a smaller half-width, in cells, are attributed to the rounding of outlines.
const MIN_CONFLICT_HALF_WIDTH: f64 = 1.0;
/// The magnitude of the log-odds at which a color is confidently foreground or background.
const CONFIDENT_LOG_ODDS: f32 = 2.5;
/// The minimum fraction of a conflict region that other views must support.
const MIN_SUPPORTED_FRACTION: f64 = 0.25;
/// A patch larger than the silhouette's area divided by this is applied even along the outline.
const LARGE_PATCH_DIVISOR: usize = 12;

/// The outcome of repairing one mask.
#[derive(Clone, Copy)]
pub(super) struct RepairResult {
    /// The number of added pixels, as a fraction of the original foreground area.
    pub added_fraction: f64,
    /// The fraction of the foreground that the other views exclude.
    pub unsupported_fraction: f64,
}

struct MaskConflict {
    camera: Camera,
    mask: Mask,
    /// The projection of the hull that tolerates one outlier view.
    allowed: Mask,
    /// The pixels of `allowed` that are not in `mask`, eroded by `margin` pixels.
    core: Mask,
    margin: f32,
}

/// Repairs `masks`, which correspond to `views`. Returns one result per mask, or none if repair is not possible.
pub(super) fn repair_masks(views: &[View], masks: &mut [Mask]) -> Vec<RepairResult> {
    let reduced_masks: Vec<Mask> =
        masks.par_iter().map(|mask| mask.resize_nearest(mask.size.fit_within(MAX_PHOTO_SIZE))).collect();
    let silhouettes = Silhouettes::new(views, &reduced_masks);
    let robust_hull = (views.len() >= MIN_VIEWS).then(|| silhouettes.find_hull(GRID_RESOLUTION, 1, |_| ()));
    let Some(robust_hull) = robust_hull.flatten() else { return Vec::new() };
    let strict_hull = hull::carve_hull(&silhouettes.pyramids, robust_hull.grid, 0);
    // The caller reports an empty hull as an error, which a repair would hide.
    if strict_hull.count() == 0 {
        return Vec::new();
    }
    let surface = SurfacePoints::from_voxels(&robust_hull);
    let find_conflict = |(view, mask): (&View, Mask)| {
        let (camera, mask) = (view.scale_camera(mask.size), view.clear_ignored(mask));
        let allowed = view.clear_ignored(surface.render_mask(&camera, mask.size));
        let margin = (MIN_CONFLICT_HALF_WIDTH * robust_hull.grid.compute_cell_size_in_pixels(&camera)).max(1.5) as f32;
        let core = allowed.subtract(&mask).erode(margin);
        MaskConflict { camera, mask, allowed, core, margin }
    };
    let conflicts: Vec<MaskConflict> = views.par_iter().zip(reduced_masks).map(find_conflict).collect();
    let supported_regions = find_supported_regions(&conflicts, &robust_hull, &strict_hull);
    let photos = views
        .par_iter()
        .zip(&conflicts)
        .map(|(view, conflict)| Some(view.photo.as_ref()?.resize_nearest(conflict.mask.size)));
    let palette = photos.collect::<Option<Vec<Photo>>>().map(|photos| Palette::new(&photos));
    let color_model = palette.as_ref().map(|palette| fit_color_model(palette, views, &conflicts));
    let repair_mask = |(view, mask): (usize, &mut Mask)| {
        let (conflict, supported) = (&conflicts[view], &supported_regions[view]);
        let patch = match color_model
            .as_ref()
            .filter(|_| conflict.core.count_foreground() > 0)
            .map(|model| model.compute_log_odds(view))
        {
            None => find_intruding_patches(supported.clone(), conflict),
            Some(log_odds) => {
                let select_above = |min_log_odds: f32, region| {
                    log_odds.map(|log_odds| log_odds > min_log_odds).erode(conflict.margin / 2.0).intersect(region)
                };
                find_intruding_patches(select_above(CONFIDENT_LOG_ODDS, &conflict.core).union(supported), conflict)
                    .union(&select_above(-CONFIDENT_LOG_ODDS, supported))
            }
        };
        apply_patch(mask, conflict, &patch)
    };
    masks.par_iter_mut().enumerate().map(repair_mask).collect()
}

fn apply_patch(mask: &mut Mask, conflict: &MaskConflict, patch: &Mask) -> RepairResult {
    let original_area = mask.count_foreground().max(1) as f64;
    let mut added_fraction = 0.0;
    if patch.count_foreground() > 0 {
        // Dilating by more than the margin fills the corners and leaves no seam.
        let patch = patch.dilate(2.0 * conflict.margin + 1.0).intersect(&conflict.allowed);
        *mask = mask.union(&patch.resize_nearest(mask.size));
        added_fraction = mask.count_foreground() as f64 / original_area - 1.0;
    }
    let unsupported = conflict.mask.subtract(&conflict.allowed);
    RepairResult {
        added_fraction,
        unsupported_fraction: unsupported.count_foreground() as f64 / conflict.mask.count_foreground().max(1) as f64,
    }
}

/// Returns each view's conflict regions whose cells project onto foreground of at least two other views that
/// `strict_hull` does not cover.
fn find_supported_regions(conflicts: &[MaskConflict], robust_hull: &Voxels, strict_hull: &Voxels) -> Vec<Mask> {
    let surface = SurfacePoints::from_voxels(strict_hull);
    let find_unexplained = |MaskConflict { camera, mask, margin, .. }: &MaskConflict| {
        mask.subtract(&surface.render_mask(camera, mask.size)).erode(margin / 2.0)
    };
    let unexplained: Vec<Mask> = conflicts.par_iter().map(find_unexplained).collect();
    let supporting_views: Vec<_> =
        conflicts.iter().zip(&unexplained).filter(|(_, unexplained)| unexplained.count_foreground() > 0).collect();
    let is_supported = |point: &_| {
        let supports_point = |(conflict, unexplained): &&(&MaskConflict, &Mask)| {
            conflict.camera.project(*point).is_some_and(|(pixel, _)| unexplained.get_pixel(pixel) == Some(true))
        };
        supporting_views.iter().filter(supports_point).nth(1).is_some()
    };
    let carved_points = robust_hull
        .cells()
        .filter(|&cell| !strict_hull.contains(cell))
        .map(|cell| robust_hull.grid.to_world_point(to_grid_point(cell)));
    let supported = SurfacePoints { grid: robust_hull.grid, points: carved_points.filter(is_supported).collect() };
    let create_patch = |MaskConflict { camera, core, .. }: &MaskConflict| {
        let (supported, mut patch) = (supported.render_mask(camera, core.size), core.clone());
        for region in core.find_connected_components() {
            let count = region.iter().filter(|&&pixel| supported.values[pixel]).count();
            region
                .iter()
                .for_each(|&pixel| patch.values[pixel] = count as f64 >= MIN_SUPPORTED_FRACTION * region.len() as f64);
        }
        patch
    };
    conflicts.par_iter().map(create_patch).collect()
}

/// Fits the color model to the pixels that are not in conflict.
fn fit_color_model<'a>(palette: &'a Palette, views: &[View], conflicts: &[MaskConflict]) -> ColorModel<'a> {
    let mixture_weights = [MixtureWeights { local: 0.0, view: 0.0 }, MixtureWeights { local: 0.5, view: 0.25 }];
    ColorModel::fit(palette, mixture_weights, |view| {
        let MaskConflict { mask, allowed, .. } = &conflicts[view];
        views[view].clear_ignored(
            mask.zip(allowed, |is_set, is_allowed| [is_set && is_allowed, !is_set && !is_allowed].map(f32::from)),
        )
    })
}

/// Returns the patches that are large or lie mostly inside the silhouette. A patch along the outline indicates only a
/// tight outline, and is dropped.
fn find_intruding_patches(mut patches: Mask, MaskConflict { mask, allowed, .. }: &MaskConflict) -> Mask {
    let (width, area) = (mask.size.width, mask.count_foreground());
    let meets_silhouette = |pixel: usize, step: Pixel| {
        let start = Pixel::new((pixel % width) as f64, (pixel / width) as f64);
        let path = std::iter::successors(Some(start), |point| Some(point + step));
        path.take_while(|&point| allowed.get_pixel(point) == Some(true))
            .any(|point| mask.get_pixel(point) == Some(true))
    };
    let is_enclosed = |&&pixel: &&usize| {
        let steps = [[1.0, 0.0], [0.0, 1.0], [1.0, 1.0], [1.0, -1.0]].map(Pixel::from);
        steps.iter().filter(|&&step| meets_silhouette(pixel, step) && meets_silhouette(pixel, -step)).count() >= 2
    };
    for region in patches.find_connected_components() {
        let is_intruding =
            region.len() > area / LARGE_PATCH_DIVISOR || 2 * region.iter().filter(is_enclosed).count() > region.len();
        region.iter().for_each(|&pixel| patches.values[pixel] = is_intruding);
    }
    patches
}
