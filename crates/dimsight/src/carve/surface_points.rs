//! Projection of a hull into a view, by splatting its surface cells.

use super::bitmap::Mask;
use super::camera::{Camera, Point};
use super::voxels::{VoxelGrid, Voxels, to_grid_point};
use crate::frame::Size;

/// The world coordinates of the centers of a hull's surface cells.
pub(super) struct SurfacePoints {
    pub grid: VoxelGrid,
    pub points: Vec<Point>,
}

impl SurfacePoints {
    /// The half-width of a cell's splat, in cells. A smaller value would leave gaps.
    pub const SPLAT_RADIUS: f64 = 0.65;

    pub fn from_voxels(voxels: &Voxels) -> Self {
        let (grid, cells) = (voxels.grid, voxels.find_surface_cells());
        Self { grid, points: cells.into_iter().map(|cell| grid.to_world_point(to_grid_point(cell))).collect() }
    }

    pub fn render_mask(&self, camera: &Camera, size: Size) -> Mask {
        let mut mask = Mask::filled(size, false);
        let unit_depth_radius = Self::SPLAT_RADIUS * self.grid.cell_size().max() * camera.focal_length();
        for (pixel, depth) in self.points.iter().filter_map(|&point| camera.project(point)) {
            let radius = (unit_depth_radius / depth).clamp(0.5, 32.0);
            let compute_range = |center: f64, length: usize| {
                ((center - radius + 0.5) as usize).min(length)..((center + radius + 0.5) as usize).min(length)
            };
            for y in compute_range(pixel.y, size.height) {
                mask.row_mut(y)[compute_range(pixel.x, size.width)].fill(true);
            }
        }
        mask
    }
}
