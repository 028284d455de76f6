//! The visual hull, carved from coarse to fine.
//!
//! A cell is occupied if few enough views see background at its center, and enough see foreground. A block is
//! subdivided only while some view's classification of it is mixed, and only those views classify its children.

use std::sync::atomic::{AtomicU64, Ordering};

use rayon::prelude::*;

use super::camera::Point;
use super::silhouette_pyramid::{BACKGROUND, FOREGROUND, GridProjector, OUT_OF_VIEW, SilhouettePyramid};
use super::voxels::{Cell, VoxelGrid, VoxelRun, Voxels, to_grid_point};

/// The edge length of the block that one parallel task carves. It must divide 64, the bit count of a word.
const TASK_BLOCK_SIZE: usize = 32;
/// The edge length at which blocks are carved cell by cell.
const LEAF_BLOCK_SIZE: usize = 4;

/// Carves the hull, keeping cells at which up to `max_outlier_views` views see background.
pub(super) fn carve_hull(pyramids: &[SilhouettePyramid], grid: VoxelGrid, max_outlier_views: usize) -> Voxels {
    let carver = Carver::new(pyramids, grid, max_outlier_views);
    let tasks_per_axis = grid.resolution.div_ceil(TASK_BLOCK_SIZE);
    (0..tasks_per_axis.pow(3)).into_par_iter().for_each(|task| {
        let first =
            [task / tasks_per_axis / tasks_per_axis, task / tasks_per_axis % tasks_per_axis, task % tasks_per_axis]
                .map(|index| index * TASK_BLOCK_SIZE);
        carver.carve_block(first, TASK_BLOCK_SIZE, Votes::default(), &mut (0..pyramids.len()).collect(), 0);
    });
    let mut voxels =
        Voxels { grid, occupancy_words: carver.occupancy_words.into_iter().map(AtomicU64::into_inner).collect() };
    remove_unobserved_components(&mut voxels, &carver.projectors);
    voxels
}

/// Removes the components that have no cell inside a majority of the views. They remain only because too few views
/// could carve them.
fn remove_unobserved_components(voxels: &mut Voxels, projectors: &[GridProjector]) {
    let is_observed = |run: &VoxelRun| {
        let middle = to_grid_point([run.x, run.y, run.z.start.midpoint(run.z.end - 1)]);
        2 * projectors.iter().filter(|projector| projector.classify_point(middle) != OUT_OF_VIEW).count()
            > projectors.len()
    };
    let (observed, unobserved): (Vec<_>, Vec<_>) =
        voxels.find_connected_components().into_iter().partition(|component| component.iter().any(is_observed));
    if !observed.is_empty() {
        unobserved.iter().for_each(|component| voxels.remove_component(component));
    }
}

#[derive(Clone, Copy, Default)]
struct Votes {
    foreground: usize,
    background: usize,
}

struct Carver<'a> {
    projectors: Vec<GridProjector<'a>>,
    grid: VoxelGrid,
    max_outlier_views: usize,
    /// The number of foreground votes that a cell without background votes requires.
    min_object_views: usize,
    occupancy_words: Vec<AtomicU64>,
}

impl<'a> Carver<'a> {
    fn new(pyramids: &'a [SilhouettePyramid], grid: VoxelGrid, max_outlier_views: usize) -> Self {
        // Views that all ignore one side of the object would leave their viewing cones uncarved there.
        let divisor = if pyramids.iter().any(|pyramid| pyramid.has_ignored_pixels) { 2 } else { 4 };
        Self {
            min_object_views: pyramids.len().div_ceil(divisor).max(2),
            projectors: pyramids.iter().map(|pyramid| pyramid.create_projector(grid)).collect(),
            grid,
            max_outlier_views,
            occupancy_words: (0..grid.resolution.pow(2) * grid.words_per_row()).map(|_| AtomicU64::new(0)).collect(),
        }
    }

    /// Returns the number of foreground votes that a cell with `background_count` background votes requires.
    #[inline(always)]
    fn compute_required_votes(&self, background_count: usize) -> usize {
        if background_count == 0 { self.min_object_views } else { (2 * self.projectors.len() / 3).max(2) }
    }

    /// `views[pending_start..]` are the views that have not yet voted on the entire block.
    fn carve_block(
        &self,
        first: Cell,
        block_size: usize,
        mut votes: Votes,
        views: &mut Vec<usize>,
        pending_start: usize,
    ) {
        let end = first.map(|index| (index + block_size).min(self.grid.resolution));
        let (corners, mixed_start) = ([first, end.map(|index| index - 1)].map(to_grid_point), views.len());
        for index in pending_start..mixed_start {
            match self.projectors[views[index]].classify_block(corners[0], corners[1]) {
                FOREGROUND => votes.foreground += 1,
                BACKGROUND if votes.background == self.max_outlier_views => return views.truncate(mixed_start),
                BACKGROUND => votes.background += 1,
                OUT_OF_VIEW => {}
                flags
                    if flags & BACKGROUND == 0
                        && votes.foreground >= self.compute_required_votes(self.max_outlier_views) => {}
                _ => views.push(views[index]),
            }
        }
        let mixed_count = views.len() - mixed_start;
        if votes.background + mixed_count <= self.max_outlier_views
            && votes.foreground >= self.compute_required_votes(votes.background + mixed_count)
        {
            self.fill_block(first, end, |_, _| (1 << (end[2] - first[2])) - 1);
        } else if votes.foreground + mixed_count < self.compute_required_votes(votes.background) {
            // No cell of the block can get the required votes.
        } else if block_size == LEAF_BLOCK_SIZE {
            let occupancy = self.carve_leaf(first, votes, &views[mixed_start..]);
            let row_mask = (1 << (end[2] - first[2])) - 1;
            self.fill_block(first, end, |x, y| occupancy >> ((x * LEAF_BLOCK_SIZE + y) * LEAF_BLOCK_SIZE) & row_mask);
        } else {
            for octant in 0..8 {
                let first: Cell = std::array::from_fn(|axis| first[axis] + (octant >> axis & 1) * block_size / 2);
                if first.iter().all(|&index| index < self.grid.resolution) {
                    self.carve_block(first, block_size / 2, votes, views, mixed_start);
                }
            }
        }
        views.truncate(mixed_start);
    }

    /// Returns one occupancy bit per cell, in x, y, z order.
    fn carve_leaf(&self, [x, y, z]: Cell, votes: Votes, views: &[usize]) -> u64 {
        (0..LEAF_BLOCK_SIZE.pow(3)).fold(0, |occupancy, bit| {
            let cell = to_grid_point([
                x + bit / LEAF_BLOCK_SIZE / LEAF_BLOCK_SIZE,
                y + bit / LEAF_BLOCK_SIZE % LEAF_BLOCK_SIZE,
                z + bit % LEAF_BLOCK_SIZE,
            ]);
            occupancy | u64::from(self.is_occupied(cell, votes, views)) << bit
        })
    }

    #[inline(always)]
    fn is_occupied(&self, cell: Point, mut votes: Votes, views: &[usize]) -> bool {
        for &view in views {
            match self.projectors[view].classify_point(cell) {
                FOREGROUND => votes.foreground += 1,
                BACKGROUND if votes.background == self.max_outlier_views => return false,
                BACKGROUND => votes.background += 1,
                _ => {}
            }
        }
        votes.foreground >= self.compute_required_votes(votes.background)
    }

    /// Sets each row of a block to the bits that `get_row_bits` returns for its x and y offsets in the block.
    fn fill_block(&self, first: Cell, end: Cell, get_row_bits: impl Fn(usize, usize) -> u64) {
        for x in first[0]..end[0] {
            for y in first[1]..end[1] {
                let word =
                    &self.occupancy_words[(x * self.grid.resolution + y) * self.grid.words_per_row() + first[2] / 64];
                word.fetch_or(get_row_bits(x - first[0], y - first[1]) << (first[2] % 64), Ordering::Relaxed);
            }
        }
    }
}
