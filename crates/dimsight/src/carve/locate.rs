//! Estimation of the object's bounding box from its silhouettes.

use std::borrow::Borrow;

use rayon::prelude::*;

use super::bitmap::{Mask, get_far_corner};
use super::camera::{Camera, Pixel, Point, compute_median, find_closest_point};
use super::hull;
use super::silhouette_pyramid::SilhouettePyramid;
use super::view::View;
use super::voxels::{Bounds, VoxelGrid, Voxels};

/// The number of times that bounds which clip the hull are expanded before the hull is considered unbounded.
const MAX_BOUNDS_EXPANSIONS: usize = 3;

/// The silhouettes of all views, prepared for carving.
pub(super) struct Silhouettes {
    pub pyramids: Vec<SilhouettePyramid>,
    /// A cube around the point at which the silhouettes' centroid rays converge.
    search_bounds: Bounds,
}

impl Silhouettes {
    pub fn new(views: &[impl Borrow<View> + Sync], masks: &[Mask]) -> Self {
        let cameras: Vec<Camera> =
            views.iter().zip(masks).map(|(view, mask)| view.borrow().scale_camera(mask.size)).collect();
        let create_pyramid = |(index, mask): (usize, &Mask)| {
            SilhouettePyramid::new(&cameras[index], mask, views[index].borrow().sample_ignored(mask.size))
        };
        let pyramids = masks.par_iter().enumerate().map(create_pyramid).collect();
        let iter_views = || cameras.iter().zip(masks);
        let target = find_closest_point(
            iter_views()
                .filter_map(|(camera, mask)| Some((camera.position(), camera.compute_ray(compute_centroid(mask)?)))),
        );
        let compute_half_extent = |(camera, mask): (&Camera, &Mask)| {
            (target - camera.position()).norm()
                * (get_far_corner(mask.size).max() / 2.0 / camera.focal_length()).min(1.0)
        };
        let search_bounds = Bounds { min: target, max: target }
            .expand(Point::repeat(1.5 * compute_median(iter_views().map(compute_half_extent))));
        Self { pyramids, search_bounds }
    }

    pub fn search_bounds(&self) -> Bounds {
        self.search_bounds
    }

    /// Returns the hull in loosely fitted bounds, or `None` if it is empty. `filter_voxels` may remove components
    /// before the bounds are fitted.
    pub fn find_hull(
        &self,
        resolution: usize,
        max_outlier_views: usize,
        filter_voxels: impl Fn(&mut Voxels),
    ) -> Option<Voxels> {
        let carve_bounds = |bounds, resolution| {
            let mut voxels = hull::carve_hull(&self.pyramids, VoxelGrid { bounds, resolution }, max_outlier_views);
            filter_voxels(&mut voxels);
            voxels.compute_occupied_bounds().map(|(extent, is_clipped)| (voxels, extent, is_clipped))
        };
        // A small or thin object may lie between the cell centers, so an empty hull is retried at a higher resolution.
        let (mut voxels, mut extent, mut is_clipped) = carve_bounds(self.search_bounds, resolution)
            .or_else(|| carve_bounds(self.search_bounds, 4 * resolution))?;
        for _ in 0..=MAX_BOUNDS_EXPANSIONS {
            let margin = Point::repeat(extent.size().max() * if is_clipped { 0.4 } else { 0.04 });
            (voxels, extent, is_clipped) = carve_bounds(extent.expand(margin + voxels.grid.cell_size()), resolution)?;
            if !is_clipped {
                break;
            }
        }
        Some(voxels)
    }

    /// Returns tight bounds of the hull, and whether they clip it.
    pub fn find_tight_bounds(&self) -> Option<(Bounds, bool)> {
        let voxels = self.find_hull(192, 0, |_| ())?;
        voxels
            .compute_occupied_bounds()
            .map(|(extent, is_clipped)| (extent.expand(2.0 * voxels.grid.cell_size()), is_clipped))
    }
}

fn compute_centroid(mask: &Mask) -> Option<Pixel> {
    let (mut sum, mut count) = (Pixel::zeros(), 0.0);
    for y in (0..mask.size.height).step_by(2) {
        for x in (0..mask.size.width).step_by(2).filter(|&x| mask[(x, y)]) {
            sum += Pixel::new(x as f64, y as f64);
            count += 1.0;
        }
    }
    (count > 0.0).then(|| sum / count)
}
