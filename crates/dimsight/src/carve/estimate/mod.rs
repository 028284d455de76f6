//! Silhouette estimation from photos.
//!
//! The only assumptions are that the cameras are aimed at the object, and that each photo's border is mostly
//! background. Two steps then alternate. A color model classifies the pixels. The hull of the resulting masks, which
//! tolerates a few outlier views, then selects the training samples of the next iteration's color model.
//!
//! A pixel's hull distance is its signed distance to the outline of the projected hull: positive inside, in percent of
//! the photo's longer dimension.

mod color_model;
mod edges;
mod palette;

use rayon::prelude::*;

use super::bitmap::{Bitmap, Mask, Photo, get_far_corner};
use super::camera::{Camera, Pixel, Point};
use super::locate::Silhouettes;
use super::surface_points::SurfacePoints;
use super::view::{View, find_look_at_point};
use super::voxels::{VoxelRun, Voxels};
use crate::error::Result;
use crate::frame::Size;
use crate::progress::Listener;
use color_model::SampleWeights;
pub(super) use color_model::{ColorModel, MixtureWeights};
use edges::DomainTransformFilter;
pub(super) use palette::Palette;

/// The photos' longer dimension in the last iterations. The coarse iterations use half of it.
pub(super) const MAX_PHOTO_SIZE: usize = 640;
const ITERATION_COUNT: usize = 8;
const GROWTH_ITERATION_COUNT: usize = 2;
const COARSE_ITERATION_COUNT: usize = 6;
/// The number of cells along each axis of the consensus hull.
const GRID_RESOLUTION: usize = 96;
/// The hull distance below which a pixel is background, whatever its color.
const BACKGROUND_DISTANCE: f32 = -3.0;
/// The hull distance above which a growth iteration adds pixels that are enclosed by edges.
const GROWTH_DISTANCE: f32 = -8.0;

/// Returns one mask per view, or `None` if their consensus hull is empty. Each view must have a photo.
pub(super) fn estimate_silhouettes(views: &[View], listener: &dyn Listener) -> Result<Option<Vec<Mask>>> {
    let mut level = PyramidLevel::new(views, MAX_PHOTO_SIZE / 2);
    let Some((mut masks, mut hull)) = level.initialize_masks(find_look_at_point(views)) else { return Ok(None) };
    let find_enclosed = |(view, mask): (usize, &Mask)| {
        edges::find_edge_enclosed_pixels(&level.photos[view], mask, views[view].sample_ignored(mask.size))
    };
    let enclosed: Vec<Mask> = masks.par_iter().enumerate().map(find_enclosed).collect();
    for iteration in 0..ITERATION_COUNT {
        listener.report_count("estimating silhouettes", iteration, ITERATION_COUNT)?;
        if iteration == COARSE_ITERATION_COUNT {
            level = PyramidLevel::new(views, MAX_PHOTO_SIZE);
            masks = masks.par_iter().zip(&level.photos).map(|(mask, photo)| mask.resize_nearest(photo.size)).collect();
        }
        let view_distances = level.compute_signed_distances(&hull);
        masks = level.update_masks(&masks, &view_distances);
        if iteration < GROWTH_ITERATION_COUNT {
            // A part may have the colors of the background elsewhere, and still have local contrast.
            for ((mask, enclosed), hull_distances) in masks.iter_mut().zip(&enclosed).zip(&view_distances) {
                *mask = mask.union(&enclosed.intersect(&hull_distances.map(|distance| distance > GROWTH_DISTANCE)));
            }
        }
        let Some(next_hull) = carve_consensus_hull(views, &masks) else { return Ok(None) };
        hull = next_hull;
    }
    let masks = masks
        .par_iter()
        .zip(level.compute_signed_distances(&hull))
        .map(|(mask, hull_distances)| clean_mask(mask, &hull_distances))
        .collect();
    Ok(Some(edges::refine_boundaries(masks, &level.photos)))
}

/// The photos at one resolution, and the data derived from them.
struct PyramidLevel<'a> {
    views: &'a [View],
    photos: Vec<Photo>,
    cameras: Vec<Camera>,
    palette: Palette,
    edge_filters: Vec<DomainTransformFilter>,
}

impl<'a> PyramidLevel<'a> {
    fn new(views: &'a [View], max_size: usize) -> Self {
        let resize_view = |view: &View| {
            let photo = view.photo.as_ref()?.fit_within(max_size);
            Some((view.scale_camera(photo.size), photo))
        };
        let (cameras, photos): (_, Vec<Photo>) = views.par_iter().filter_map(resize_view).unzip();
        let edge_filters = photos.par_iter().map(DomainTransformFilter::new).collect();
        Self { views, palette: Palette::new(&photos), edge_filters, photos, cameras }
    }

    fn compute_smoothed_log_odds(&self, color_model: &ColorModel, view: usize) -> Bitmap<f32> {
        self.edge_filters[view].smooth(self.views[view].clear_ignored(color_model.compute_log_odds(view)))
    }

    fn initialize_masks(&self, target: Point) -> Option<(Vec<Mask>, Voxels)> {
        let mixture_weights = [MixtureWeights { local: 0.0, view: 0.0 }, MixtureWeights { local: 0.0, view: 0.5 }];
        let color_model = ColorModel::fit(&self.palette, mixture_weights, |view| {
            compute_initial_weights(&self.views[view], self.photos[view].size, target)
        });
        let view_log_odds: Vec<_> = (0..self.photos.len())
            .into_par_iter()
            .map(|view| self.compute_smoothed_log_odds(&color_model, view))
            .collect();
        // The image center also contains background, so a threshold of 0 is only a fallback.
        [1.0, 0.0].into_iter().find_map(|threshold| {
            let masks: Vec<Mask> =
                view_log_odds.iter().map(|bitmap| bitmap.map(|log_odds| log_odds > threshold)).collect();
            carve_consensus_hull(self.views, &masks).map(|hull| (masks, hull))
        })
    }

    fn update_masks(&self, masks: &[Mask], view_distances: &[Bitmap<f32>]) -> Vec<Mask> {
        // The foreground is the same in every view, whereas the background is best predicted from nearby pixels.
        let mixture_weights = [MixtureWeights { local: 0.4, view: 0.2 }, MixtureWeights { local: 0.96, view: 0.03 }];
        let color_model = ColorModel::fit(&self.palette, mixture_weights, |view| {
            self.views[view].clear_ignored(compute_sample_weights(&masks[view], &view_distances[view]))
        });
        // The hull decides only ambiguous colors. A stronger prior would reinforce its errors.
        let is_foreground = |log_odds: f32, distance: f32| log_odds + (distance / 4.0).clamp(-0.3, 1.0) > 0.0;
        view_distances
            .par_iter()
            .enumerate()
            .map(|(view, hull_distances)| {
                self.compute_smoothed_log_odds(&color_model, view).zip(hull_distances, is_foreground)
            })
            .collect()
    }

    fn compute_signed_distances(&self, hull: &Voxels) -> Vec<Bitmap<f32>> {
        let surface = SurfacePoints::from_voxels(hull);
        let compute_distances = |(camera, photo): (&Camera, &Photo)| {
            let overshoot = (SurfacePoints::SPLAT_RADIUS * surface.grid.compute_cell_size_in_pixels(camera)) as f32;
            let percent_per_pixel = 100.0 / get_far_corner(photo.size).max() as f32;
            surface
                .render_mask(camera, photo.size)
                .compute_signed_distance()
                .map(|pixels| (pixels - overshoot) * percent_per_pixel)
        };
        self.cameras.par_iter().zip(&self.photos).map(compute_distances).collect()
    }
}

/// Samples the background at the border of the valid region, and the foreground around the projection of `target`.
fn compute_initial_weights(view: &View, size: Size, target: Point) -> SampleWeights {
    let (far_corner, target_pixel) =
        (get_far_corner(size), view.scale_camera(size).project(target).map(|(pixel, _)| pixel));
    let (radius, border_width) = (0.375 * far_corner.min(), (0.05 * far_corner.min()).max(1.0));
    let valid = view.clear_ignored(Mask::filled(size, true));
    let rows: Vec<_> = (0..size.height).map(|y| find_span(size.width, |x| valid[(x, y)])).collect();
    let columns: Vec<_> = (0..size.width).map(|x| find_span(size.height, |y| valid[(x, y)])).collect();
    view.clear_ignored(Bitmap::from_fn(size, |x, y| {
        let pixel = Pixel::new(x as f64, y as f64).add_scalar(0.5);
        let foreground_weight = target_pixel.map_or(0.0, |target_pixel| {
            (1.0 - (pixel - target_pixel).norm_squared() / radius.powi(2)).max(0.0).powi(3)
        });
        let [start, end] = [0, 1].map(|index| Pixel::new(rows[y][index], columns[x][index]));
        [foreground_weight as f32, f32::from((pixel - start).min().min((end - pixel).min()) < border_width)]
    }))
}

/// Returns the start and the exclusive end of the indices below `length` that satisfy `is_valid`.
fn find_span(length: usize, is_valid: impl Fn(usize) -> bool) -> [f64; 2] {
    let (first, last) = ((0..length).position(&is_valid), (0..length).rposition(&is_valid));
    [first.unwrap_or(0) as f64, last.map_or(0, |last| last + 1) as f64]
}

fn compute_sample_weights(mask: &Mask, hull_distances: &Bitmap<f32>) -> SampleWeights {
    // `mask_distance` is in pixels, and positive inside the mask.
    mask.compute_signed_distance().zip(hull_distances, |mask_distance, hull_distance| {
        match (mask_distance, hull_distance) {
            (_, ..BACKGROUND_DISTANCE) => [0.0, 1.0],
            // Pixels on the outline mix foreground and background colors.
            (-1.0..1.0, _) => [0.0, 0.0],
            (1.0.., -0.5..) => [1.0, 0.0],
            (..0.0, ..1.0) => [0.0, 1.0],
            // Background that the other views put inside the hull is often a shadow on the object.
            (..0.0, 2.0..) => [0.2, 0.0],
            _ => [0.0, 0.0],
        }
    })
}

/// Returns the hull that tolerates about an eighth of the views as outliers, without its small components.
fn carve_consensus_hull(views: &[View], masks: &[Mask]) -> Option<Voxels> {
    Silhouettes::new(views, masks).find_hull(GRID_RESOLUTION, (masks.len() + 2) / 8, |voxels| {
        let components = voxels.find_connected_components();
        let count_cells = |component: &Vec<VoxelRun>| component.iter().map(|run| run.z.len()).sum::<usize>();
        let max_cell_count = components.iter().map(count_cells).max().unwrap_or_default();
        components
            .iter()
            .filter(|component| count_cells(component) < max_cell_count / 50)
            .for_each(|component| voxels.remove_component(component));
    })
}

/// Removes the pixels that are far outside the hull, and fills the small background components inside it.
fn clean_mask(mask: &Mask, hull_distances: &Bitmap<f32>) -> Mask {
    let mut mask = mask.intersect(&hull_distances.map(|distance| distance > BACKGROUND_DISTANCE));
    let max_gap_area = mask.count_foreground() / 50;
    let is_small_interior =
        |gap: &Vec<usize>| gap.len() <= max_gap_area && gap.iter().all(|&pixel| hull_distances.values[pixel] > 0.0);
    let gaps = mask.map(|is_set| !is_set).find_connected_components();
    gaps.into_iter().filter(is_small_interior).flatten().for_each(|pixel| mask.values[pixel] = true);
    mask
}
