//! Bounding boxes, voxel grids and their occupancy.

use std::ops::Range;

use std::str::FromStr;

use nalgebra::Matrix4;

use super::camera::{Camera, Point};
use crate::error::{Error, Result};

pub(super) type Cell = [usize; 3];

/// An axis-aligned bounding box in world coordinates.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Bounds {
    pub(super) min: Point,
    pub(super) max: Point,
}

impl Bounds {
    /// `coordinates` are the minimum and maximum corners: X0, Y0, Z0, X1, Y1, Z1.
    pub fn new(coordinates: [f64; 6]) -> Result<Self> {
        let bounds =
            Self { min: Point::from_row_slice(&coordinates[..3]), max: Point::from_row_slice(&coordinates[3..]) };
        if bounds.size().iter().all(|&length| length > 0.0) && bounds.size().product().is_normal() {
            return Ok(bounds);
        }
        Err(Error::invalid_argument(format!(
            "the bounds {coordinates:?} have a zero, negative or non-finite volume; expected X0,Y0,Z0,X1,Y1,Z1 with \
             X0 < X1, Y0 < Y1 and Z0 < Z1"
        )))
    }

    pub fn to_array(&self) -> [f64; 6] {
        [self.min.x, self.min.y, self.min.z, self.max.x, self.max.y, self.max.z]
    }

    pub(super) fn size(&self) -> Point {
        self.max - self.min
    }

    pub(super) fn center(&self) -> Point {
        (self.min + self.max) / 2.0
    }

    pub(super) fn expand(&self, margin: Point) -> Self {
        Self { min: self.min - margin, max: self.max + margin }
    }
}

impl FromStr for Bounds {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let numbers: Option<Vec<f64>> = text.split(',').map(|number| number.trim().parse().ok()).collect();
        let create_error = || {
            Error::invalid_argument(format!(
                "invalid bounds '{text}'; expected X0,Y0,Z0,X1,Y1,Z1, such as -1,-1,0,1,1,2"
            ))
        };
        Self::new(numbers.and_then(|numbers| numbers.try_into().ok()).ok_or_else(create_error)?)
    }
}

/// Formats a coordinate or a volume with five significant digits.
pub(super) fn format_significant(value: f64) -> String {
    format!("{value:.4e}").parse().unwrap_or(value).to_string()
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct VoxelGrid {
    pub bounds: Bounds,
    /// The number of cells along each axis.
    pub resolution: usize,
}

impl VoxelGrid {
    pub fn cell_size(&self) -> Point {
        self.bounds.size() / self.resolution as f64
    }

    /// Returns the transform from grid coordinates, which are integers at cell centers, to world coordinates.
    pub fn to_world(self) -> Matrix4<f64> {
        Matrix4::new_nonuniform_scaling(&self.cell_size()).append_translation(&self.to_world_point(Point::zeros()))
    }

    pub fn to_world_point(self, grid_point: Point) -> Point {
        self.bounds.min + grid_point.add_scalar(0.5).component_mul(&self.cell_size())
    }

    pub fn words_per_row(&self) -> usize {
        self.resolution.div_ceil(64)
    }

    /// Returns the projected size of a cell at the center of the bounds.
    pub fn compute_cell_size_in_pixels(&self, camera: &Camera) -> f64 {
        let distance = (self.bounds.center() - camera.position()).norm().max(self.bounds.size().max() / 2.0);
        self.cell_size().max() * camera.focal_length() / distance
    }
}

pub(super) fn to_grid_point(cell: Cell) -> Point {
    Point::from(cell.map(|index| index as f64))
}

/// Consecutive occupied cells along z.
#[derive(Clone)]
pub(super) struct VoxelRun {
    pub x: usize,
    pub y: usize,
    pub z: Range<usize>,
}

/// The occupancy of a voxel grid.
#[derive(Clone, Debug, PartialEq)]
pub struct Voxels {
    pub(super) grid: VoxelGrid,
    /// One bit per cell, in x, y, z order. Each row along z starts at a word boundary.
    pub(super) occupancy_words: Vec<u64>,
}

impl Voxels {
    pub fn bounds(&self) -> Bounds {
        self.grid.bounds
    }

    /// Returns the number of cells along each axis.
    pub fn resolution(&self) -> usize {
        self.grid.resolution
    }

    pub fn count(&self) -> usize {
        self.occupancy_words.iter().map(|word| word.count_ones() as usize).sum()
    }

    pub fn volume(&self) -> f64 {
        self.count() as f64 * self.grid.cell_size().product()
    }

    /// Returns whether a cell is occupied. Cells outside the grid are empty.
    pub fn contains(&self, [x, y, z]: [usize; 3]) -> bool {
        self.row(x, y).get(z / 64).is_some_and(|word| word >> (z % 64) & 1 == 1)
    }

    /// Returns the intersection over union with `other`, which must have the same grid.
    pub(super) fn compute_iou(&self, other: &Self) -> f64 {
        let intersection_count: usize =
            self.occupancy_words.iter().zip(&other.occupancy_words).map(|(a, b)| (a & b).count_ones() as usize).sum();
        intersection_count as f64 / (self.count() + other.count() - intersection_count).max(1) as f64
    }

    /// Returns the occupancy words of a row along z, or an empty slice outside the grid.
    pub(super) fn row(&self, x: usize, y: usize) -> &[u64] {
        let (resolution, words_per_row) = (self.resolution(), self.grid.words_per_row());
        if x < resolution && y < resolution {
            &self.occupancy_words[(x * resolution + y) * words_per_row..][..words_per_row]
        } else {
            &[]
        }
    }

    pub(super) fn runs(&self) -> impl Iterator<Item = VoxelRun> {
        let resolution = self.resolution();
        self.occupancy_words.chunks_exact(self.grid.words_per_row()).enumerate().flat_map(move |(index, row)| {
            let mut end = 0;
            std::iter::from_fn(move || {
                let start = find_next_bit(row, end, true)?;
                end = find_next_bit(row, start, false).unwrap_or(resolution);
                Some(VoxelRun { x: index / resolution, y: index % resolution, z: start..end })
            })
        })
    }

    pub(super) fn cells(&self) -> impl Iterator<Item = Cell> {
        self.runs().flat_map(|VoxelRun { x, y, z }| z.map(move |z| [x, y, z]))
    }

    /// Returns the occupied cells that have an empty neighbor, in x, y, z order.
    pub(super) fn find_surface_cells(&self) -> Vec<Cell> {
        let mut surface_cells = Vec::new();
        for VoxelRun { x, y, z } in self.runs() {
            let neighbors = [(x.wrapping_sub(1), y), (x + 1, y), (x, y.wrapping_sub(1)), (x, y + 1)];
            let rows = neighbors.map(|(x, y)| self.row(x, y));
            let is_exposed =
                |z: usize| rows.iter().any(|row| row.get(z / 64).is_none_or(|word| word >> (z % 64) & 1 == 0));
            let ends = [z.start, z.end - 1];
            surface_cells.extend(z.filter(|&z| ends.contains(&z) || is_exposed(z)).map(|z| [x, y, z]));
        }
        surface_cells
    }

    /// Returns the bounding box of the occupied cells, and whether they touch the grid's boundary.
    pub(super) fn compute_occupied_bounds(&self) -> Option<(Bounds, bool)> {
        let ends = self
            .runs()
            .map(|run| (to_grid_point([run.x, run.y, run.z.start]), to_grid_point([run.x, run.y, run.z.end - 1])));
        let (low, high) = ends.reduce(|a, b| (a.0.inf(&b.0), a.1.sup(&b.1)))?;
        let centers = Bounds { min: self.grid.to_world_point(low), max: self.grid.to_world_point(high) };
        Some((
            centers.expand(self.grid.cell_size() / 2.0),
            low.min() == 0.0 || high.max() == (self.resolution() - 1) as f64,
        ))
    }

    /// Returns the 6-connected components, by union-find over runs.
    pub(super) fn find_connected_components(&self) -> Vec<Vec<VoxelRun>> {
        let runs: Vec<VoxelRun> = self.runs().collect();
        let mut parents: Vec<usize> = (0..runs.len()).collect();
        fn find_root(parents: &mut [usize], mut run: usize) -> usize {
            while parents[run] != run {
                parents[run] = parents[parents[run]];
                run = parents[run];
            }
            run
        }
        for (dx, dy) in [(0, 1), (1, 0)] {
            let mut first = 0;
            for (index, run) in runs.iter().enumerate() {
                let (x, y) = (run.x + dx, run.y + dy);
                first +=
                    runs[first..].iter().take_while(|next| (next.x, next.y, next.z.end) <= (x, y, run.z.start)).count();
                let adjacent_runs =
                    runs[first..].iter().take_while(|next| (next.x, next.y, next.z.start) < (x, y, run.z.end));
                for other in first..first + adjacent_runs.count() {
                    let (a, b) = (find_root(&mut parents, index), find_root(&mut parents, other));
                    parents[a.max(b)] = a.min(b);
                }
            }
        }
        let mut components = vec![Vec::new(); runs.len()];
        runs.into_iter().enumerate().for_each(|(index, run)| components[find_root(&mut parents, index)].push(run));
        components.retain(|component| !component.is_empty());
        components
    }

    pub(super) fn remove_component(&mut self, component: &[VoxelRun]) {
        for run in component {
            let start = (run.x * self.resolution() + run.y) * self.grid.words_per_row();
            run.z.clone().for_each(|z| self.occupancy_words[start + z / 64] &= !(1 << (z % 64)));
        }
    }
}

fn find_next_bit(row: &[u64], start_index: usize, value: bool) -> Option<usize> {
    row.iter().enumerate().skip(start_index / 64).find_map(|(index, &word)| {
        let matching_bits = (if value { word } else { !word }) & (u64::MAX << start_index.saturating_sub(index * 64));
        (matching_bits != 0).then(|| index * 64 + matching_bits.trailing_zeros() as usize)
    })
}
