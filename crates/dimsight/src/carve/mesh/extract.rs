//! Surface extraction: marching cubes, projection of the vertices onto the silhouettes, and smoothing.

use rayon::prelude::*;

use super::geometry::{Mesh, Vector, normalize};
use super::{marching_cubes, vertex_color};
use crate::carve::camera::Point;
use crate::carve::silhouette_pyramid::{BACKGROUND, GridProjector, SilhouettePyramid};
use crate::carve::view::View;
use crate::carve::voxels::{Cell, Voxels, to_grid_point};

/// The number of bisections that locate the surface between two cell centers.
const BISECTION_STEPS: usize = 4;
/// The two step factors of Taubin smoothing, which does not shrink the mesh.
const TAUBIN_FACTORS: [f32; 2] = [0.6, -0.64];
const SMOOTHING_ITERATIONS: usize = 6;

/// A cell and an axis, such that exactly one of the cell and its successor along the axis is occupied. Cell indices are
/// offset by 1 to include the empty border around the grid.
type EdgeCrossing = (Cell, usize);

impl Mesh {
    pub(in crate::carve) fn new(
        voxels: &Voxels,
        pyramids: &[SilhouettePyramid],
        views: &[View],
        up: Option<Point>,
    ) -> Self {
        let (crossings, triangles) = run_marching_cubes(voxels);
        let projectors: Vec<GridProjector> =
            pyramids.iter().map(|pyramid| pyramid.create_projector(voxels.grid)).collect();
        let mut positions: Vec<Vector> =
            crossings.par_iter().map(|&crossing| find_surface_point(crossing, voxels, &projectors).cast()).collect();
        drop(crossings);
        smooth_vertices(&mut positions, &triangles);
        let vertices: Vec<[f32; 3]> =
            positions.into_iter().map(|position| voxels.grid.to_world_point(position.cast()).cast().into()).collect();
        let mut mesh = Self { vertices, triangles, up: up.map(normalize), ..Self::default() };
        let mut normals = vec![Point::zeros(); mesh.vertices.len()];
        for triangle in &mesh.triangles {
            let normal = mesh.compute_area_normal(triangle);
            triangle.iter().for_each(|&index| normals[index as usize] += normal);
        }
        mesh.normals = normals.into_iter().map(normalize).collect();
        mesh.colors = vertex_color::compute_vertex_colors(&mesh, views, voxels.grid);
        mesh
    }
}

fn is_occupied(voxels: &Voxels, cell: Cell) -> bool {
    voxels.contains(cell.map(|index| index.wrapping_sub(1)))
}

/// Returns the sorted edge crossings, and triangles of indices into them.
fn run_marching_cubes(voxels: &Voxels) -> (Vec<EdgeCrossing>, Vec<[u32; 3]>) {
    let cubes_per_axis = voxels.resolution() + 1;
    let get_corner =
        |cube: Cell, corner: usize| -> Cell { std::array::from_fn(|axis| cube[axis] + (corner >> axis & 1)) };
    let find_slab_cubes = |x: usize| {
        let mut cubes = Vec::new();
        for y in 0..cubes_per_axis {
            let rows =
                [0, 1, 2, 3].map(|row: usize| voxels.row((x + row % 2).wrapping_sub(1), (y + row / 2).wrapping_sub(1)));
            let mut carries = [0; 4];
            for word in 0..cubes_per_axis.div_ceil(64) {
                let upper = rows.map(|row| row.get(word).copied().unwrap_or_default());
                let corners: [u64; 8] =
                    std::array::from_fn(
                        |index| if index < 4 { upper[index] << 1 | carries[index] } else { upper[index - 4] },
                    );
                carries = upper.map(|bits| bits >> 63);
                let mut mixed = corners.iter().fold(0, |mixed, bits| mixed | (bits ^ corners[0]));
                while mixed != 0 {
                    let bit = mixed.trailing_zeros() as usize;
                    let occupancy =
                        corners.iter().rev().fold(0, |occupancy, bits| occupancy << 1 | (bits >> bit & 1) as usize);
                    cubes.push(([x, y, word * 64 + bit], occupancy));
                    mixed &= mixed - 1;
                }
            }
        }
        cubes
    };
    let slabs: Vec<Vec<(Cell, usize)>> = (0..cubes_per_axis).into_par_iter().map(find_slab_cubes).collect();
    let (mut crossings, mut slab_offsets) = (Vec::new(), vec![0]);
    for slab in &slabs {
        for &(cube, occupancy) in slab {
            crossings
                .extend((0..3).filter(|axis| (occupancy ^ occupancy >> (1 << axis)) & 1 == 1).map(|axis| (cube, axis)));
        }
        slab_offsets.push(crossings.len());
    }
    let find_vertex_index = |cube, (low, axis): marching_cubes::Edge| {
        let cell = get_corner(cube, low);
        let (start, end) = (slab_offsets[cell[0]], slab_offsets[cell[0] + 1]);
        (start + crossings[start..end].partition_point(|crossing| *crossing < (cell, axis))) as u32
    };
    let triangulate_cube = |&(cube, occupancy): &(Cell, usize)| {
        marching_cubes::TRIANGLE_TABLE[occupancy]
            .iter()
            .map(move |edges| edges.map(|edge| find_vertex_index(cube, edge)))
    };
    let triangles = slabs.par_iter().flat_map_iter(|slab| slab.iter().flat_map(triangulate_cube)).collect();
    (crossings, triangles)
}

/// Returns the point at which a crossing first exits a silhouette, or else its midpoint, in grid coordinates.
fn find_surface_point((cell, axis): EdgeCrossing, voxels: &Voxels, projectors: &[GridProjector]) -> Point {
    let low = to_grid_point(cell).add_scalar(-1.0);
    let ends = [low, low + Point::ith(axis, 1.0)];
    let [inside, outside] = if is_occupied(voxels, cell) { ends } else { [ends[1], ends[0]] };
    let find_exit_fraction = |projector: &GridProjector| {
        (2..2 + BISECTION_STEPS).fold(0.5, |fraction, exponent| {
            let step = 0.5f64.powi(exponent as i32);
            if projector.classify_point(inside.lerp(&outside, fraction)) == BACKGROUND {
                fraction - step
            } else {
                fraction + step
            }
        })
    };
    let fraction = projectors
        .iter()
        .filter(|projector| projector.classify_point(outside) == BACKGROUND)
        .map(find_exit_fraction)
        .reduce(f64::min);
    let max_coordinate = voxels.resolution() as f64 - 0.5;
    inside.lerp(&outside, fraction.unwrap_or(0.5)).map(|coordinate| coordinate.clamp(-0.5, max_coordinate))
}

fn smooth_vertices(positions: &mut Vec<Vector>, triangles: &[[u32; 3]]) {
    // On a closed surface, each neighbor follows a vertex in exactly one triangle.
    let mut offsets = vec![0; positions.len() + 1];
    triangles.as_flattened().iter().for_each(|&index| offsets[index as usize] += 1);
    (1..offsets.len()).for_each(|index| offsets[index] += offsets[index - 1]);
    let mut neighbors = vec![0; 3 * triangles.len()];
    for (index, next) in triangles.iter().flat_map(|&[a, b, c]| [(a, b), (b, c), (c, a)]) {
        offsets[index as usize] -= 1;
        neighbors[offsets[index as usize]] = next;
    }
    let (original_positions, mut next_positions) = (positions.clone(), Vec::new());
    for factor in TAUBIN_FACTORS.repeat(SMOOTHING_ITERATIONS) {
        let smooth_vertex = |(index, position): (usize, &Vector)| {
            let neighbor_indices = &neighbors[offsets[index]..offsets[index + 1]];
            let mean = neighbor_indices.iter().map(|&other| positions[other as usize]).sum::<Vector>()
                / neighbor_indices.len() as f32;
            position + factor * (mean - position)
        };
        positions.par_iter().enumerate().map(smooth_vertex).collect_into_vec(&mut next_positions);
        std::mem::swap(positions, &mut next_positions);
    }
    // Blending in the original positions keeps the vertices of tiny or thin components from coinciding.
    positions
        .iter_mut()
        .zip(original_positions)
        .for_each(|(position, original)| *position = position.lerp(&original, 0.1));
}
