//! Errors for hulls that are empty, unbounded or inconsistent with their silhouettes.

use std::path::Path;

use super::bitmap::Mask;
use super::consistency::{
    ANALYSIS_GRID_RESOLUTION, MAX_UNOBSERVED_FRACTION, MIN_COVERAGE, compute_coverage, compute_unobserved_fraction,
};
use super::hull;
use super::locate::Silhouettes;
use super::mask_source::MaskSource;
use super::scene::Scene;
use super::silhouette_pyramid::{BACKGROUND, SilhouettePyramid};
use super::view::View;
use super::voxels::{Bounds, VoxelGrid, Voxels, format_significant, to_grid_point};
use crate::error::{Error, Result};

/// Returns the error for an empty hull. It names the view that carves the largest part of what the others keep.
pub(super) fn diagnose_empty_hull(
    scene: &Scene,
    views: &[View],
    silhouettes: &Silhouettes,
    bounds: Option<Bounds>,
) -> Error {
    if let Some((hull_bounds, _)) = silhouettes.find_tight_bounds() {
        let coordinates = hull_bounds.to_array().map(format_significant).join(",");
        return Error::invalid_argument(format!(
            "no cell center is inside the hull, whose bounds are {coordinates}; change --bounds or increase --grid"
        ));
    }
    let grid = VoxelGrid { bounds: bounds.unwrap_or(silhouettes.search_bounds()), resolution: 128 };
    let outlier_limits =
        std::iter::successors(Some(1), |count| Some(count * 2)).take_while(|&count| count < 2 * views.len());
    let mut hulls =
        outlier_limits.map(|max_outlier_views| hull::carve_hull(&silhouettes.pyramids, grid, max_outlier_views));
    let Some(robust_hull) = hulls.find(|voxels| voxels.count() > 0) else {
        let message =
            "the hull is empty: no other view's silhouette intersects this view's; check the masks and cameras";
        return create_error(scene, views.first().map(|view| view.file.as_path()), message);
    };
    let message =
        "the hull is empty: this view carves away every cell that the others keep; check its mask and its camera";
    create_error(scene, find_outlier_view(&robust_hull, views, silhouettes), message)
}

/// Attributes `message` to the view whose file is `view_path`, or else to the scene.
fn create_error(scene: &Scene, view_path: Option<&Path>, message: &str) -> Error {
    view_path.map_or_else(|| scene.create_error(message), |path| scene.create_view_error(path, message))
}

/// Returns the file of the view that sees background at the most cells of `hull`.
fn find_outlier_view<'a>(hull: &Voxels, views: &'a [View], silhouettes: &Silhouettes) -> Option<&'a Path> {
    let count_carved_cells = |pyramid: &SilhouettePyramid| {
        let projector = pyramid.create_projector(hull.grid);
        hull.cells().filter(|&cell| projector.classify_point(to_grid_point(cell)) == BACKGROUND).count()
    };
    let outlier = views.iter().zip(&silhouettes.pyramids).max_by_key(|(_, pyramid)| count_carved_cells(pyramid));
    outlier.map(|(view, _)| view.file.as_path())
}

/// Fails if the extent of `hull` is determined by the fields of view instead of the silhouettes.
pub(super) fn check_constrained(
    scene: &Scene,
    hull: &Voxels,
    silhouettes: &Silhouettes,
    source: MaskSource,
    is_unbounded: bool,
) -> Result<()> {
    let is_estimated = source != MaskSource::Given;
    let cause = if is_unbounded {
        "the hull is unbounded"
    } else if is_estimated && compute_unobserved_fraction(hull, &silhouettes.pyramids) > MAX_UNOBSERVED_FRACTION {
        "over half of the hull is visible in fewer than half of the views"
    } else {
        return Ok(());
    };
    let hint = if is_estimated {
        "the estimated silhouettes may include background, so put masks in masks/, add views or set --bounds"
    } else {
        "add views from other directions, or set --bounds"
    };
    Err(scene.create_error(format!("the silhouettes do not enclose an object: {cause}; {hint}")))
}

/// Fails if the hull covers too little of the silhouettes. Unless a coarse copy of `carved_hull` clearly covers them, the
/// hull is carved again, because `Settings::bounds` may have cropped it.
pub(super) fn check_consistency(
    scene: &Scene,
    carved_hull: &Voxels,
    views: &[View],
    masks: &[Mask],
    silhouettes: &Silhouettes,
    source: MaskSource,
) -> Result<()> {
    const COARSE_RESOLUTION: usize = 40;
    // This exceeds `MIN_COVERAGE`, because large cells overestimate the coverage.
    const MIN_COARSE_COVERAGE: f64 = 0.95;
    if let Some((bounds, _)) = carved_hull.compute_occupied_bounds() {
        let grid = VoxelGrid { bounds: bounds.expand(carved_hull.grid.cell_size()), resolution: COARSE_RESOLUTION };
        if compute_coverage(&hull::carve_hull(&silhouettes.pyramids, grid, 0), views, masks) >= MIN_COARSE_COVERAGE {
            return Ok(());
        }
    }
    let find_hull = |max_outlier_views| silhouettes.find_hull(ANALYSIS_GRID_RESOLUTION, max_outlier_views, |_| ());
    let Some(hull) = find_hull(0) else { return Ok(()) };
    let coverage = compute_coverage(&hull, views, masks);
    if coverage >= MIN_COVERAGE {
        return Ok(());
    }
    let robust_hull = find_hull(1).filter(|hull| compute_coverage(hull, views, masks) >= MIN_COVERAGE);
    let outlier = robust_hull.and_then(|hull| find_outlier_view(&hull, views, silhouettes));
    let (path, cause, hint) = match outlier {
        _ if source != MaskSource::Given => (
            None,
            "the estimated silhouettes contradict each other",
            "check the cameras, and put masks in masks/ or photograph the object against a plain background",
        ),
        Some(path) => (Some(path), "this view's silhouette contradicts the others", "check its mask and its camera"),
        None => (
            None,
            "the silhouettes contradict each other",
            "check the cameras and the masks, or use --masks ignore if black means \"ignore this pixel\"",
        ),
    };
    let percent = 100.0 * coverage;
    let message = format!(
        "{cause}: the hull covers only {percent:.0}% of the median silhouette; {hint} (--mend off skips this check)"
    );
    Err(create_error(scene, path, &message))
}
