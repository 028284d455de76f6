//! Consistency metrics: the projection of the hull of consistent silhouettes covers each one completely.

use std::borrow::Borrow;

use rayon::prelude::*;

use super::bitmap::Mask;
use super::camera::{Point, compute_median};
use super::locate::Silhouettes;
use super::silhouette_pyramid::{OUT_OF_VIEW, SilhouettePyramid};
use super::surface_points::SurfacePoints;
use super::view::View;
use super::voxels::{Voxels, to_grid_point};

/// The longer dimension, in pixels, to which masks are reduced for analysis.
pub(super) const ANALYSIS_SIZE: usize = 320;
/// The grid resolution of the hulls that are analyzed.
pub(super) const ANALYSIS_GRID_RESOLUTION: usize = 96;
/// Silhouettes with a lower `compute_coverage` contradict each other.
pub(super) const MIN_COVERAGE: f64 = 0.75;
/// Estimated silhouettes with a higher `compute_unobserved_fraction` include background.
pub(super) const MAX_UNOBSERVED_FRACTION: f64 = 0.5;

/// Returns the median, over the non-empty silhouettes, of the fraction that the projection of `hull` covers.
pub(super) fn compute_coverage(hull: &Voxels, views: &[impl Borrow<View> + Sync], masks: &[Mask]) -> f64 {
    let surface = SurfacePoints::from_voxels(hull);
    let compute_fraction = |view: &View, mask: &Mask| {
        let mask = view.clear_ignored(mask.resize_nearest(mask.size.fit_within(ANALYSIS_SIZE)));
        let covered = surface.render_mask(&view.scale_camera(mask.size), mask.size).intersect(&mask);
        (mask.count_foreground() > 0).then(|| covered.count_foreground() as f64 / mask.count_foreground() as f64)
    };
    let fractions: Vec<f64> =
        views.par_iter().zip(masks).filter_map(|(view, mask)| compute_fraction(view.borrow(), mask)).collect();
    compute_median(fractions)
}

/// Returns the fraction of `hull` that fewer than half of the views see, estimated from a sample of its cells.
pub(super) fn compute_unobserved_fraction(hull: &Voxels, pyramids: &[SilhouettePyramid]) -> f64 {
    const SAMPLE_COUNT: usize = 4096;
    let projectors: Vec<_> = pyramids.iter().map(|pyramid| pyramid.create_projector(hull.grid)).collect();
    let points: Vec<Point> = hull.cells().step_by(hull.count() / SAMPLE_COUNT + 1).map(to_grid_point).collect();
    let is_unobserved = |point: &&Point| {
        2 * projectors.iter().filter(|projector| projector.classify_point(**point) != OUT_OF_VIEW).count()
            < projectors.len()
    };
    points.iter().filter(is_unobserved).count() as f64 / points.len() as f64
}

/// Whether `masks`, apart from a few outliers, are consistent silhouettes of an object near `point`.
pub(super) fn is_object_at(point: Point, views: &[&View], masks: &[Mask]) -> bool {
    let max_outlier_views = if views.len() < 4 { 0 } else { views.len().div_ceil(8) };
    let Some(hull) = Silhouettes::new(views, masks).find_hull(ANALYSIS_GRID_RESOLUTION, max_outlier_views, |_| ())
    else {
        return false;
    };
    let bounds = hull.bounds();
    (point - bounds.center()).norm() < bounds.size().norm() / 2.0
        && compute_coverage(&hull, views, masks) >= MIN_COVERAGE
}
