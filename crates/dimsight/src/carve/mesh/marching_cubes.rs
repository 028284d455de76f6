//! The marching cubes table: triangles that separate a cube's occupied corners from its empty ones.
//!
//! The table is computed on first use. On each face, occupied corners that touch only diagonally are separated.
//! Adjacent cubes therefore agree on their common face, and the surface is closed, with two triangles at each edge.

use std::collections::BTreeMap;
use std::sync::LazyLock;

/// A cube edge: its lower corner, with one bit per axis, and its axis.
pub(super) type Edge = (usize, usize);

/// The triangles for each bit set of occupied corners, counterclockwise from outside.
pub(super) static TRIANGLE_TABLE: LazyLock<Vec<Vec<[Edge; 3]>>> =
    LazyLock::new(|| (0..256).map(triangulate_cube).collect());

fn triangulate_cube(occupancy: usize) -> Vec<[Edge; 3]> {
    let is_occupied = |corner: usize| occupancy >> corner & 1 == 1;
    let create_edge = |a: usize, b: usize| (a.min(b), (a ^ b).ilog2() as usize);
    let mut successors = BTreeMap::new();
    for (axis, face_offset) in (0..6).map(|face| (face / 2, face % 2)) {
        let (u, v) = (1 << ((axis + 1) % 3), 1 << ((axis + 2) % 3));
        // The corners are in counterclockwise order from outside the cube.
        let polygon = if face_offset == 1 { [0, u, u | v, v] } else { [0, v, u | v, u] }
            .map(|corner| corner | face_offset << axis);
        let get_corner = |step: usize| polygon[step % 4];
        for entry_index in (0..4).filter(|&step| !is_occupied(get_corner(step)) && is_occupied(get_corner(step + 1))) {
            let exit_index =
                entry_index + (1..4).take_while(|step| is_occupied(get_corner(entry_index + step))).count();
            successors.insert(
                create_edge(get_corner(entry_index), get_corner(entry_index + 1)),
                create_edge(get_corner(exit_index), get_corner(exit_index + 1)),
            );
        }
    }
    let mut triangles = Vec::new();
    while let Some(&first) = successors.keys().next() {
        let mut polygon: Vec<Edge> = std::iter::successors(Some(first), |edge| successors.remove(edge)).collect();
        polygon.pop();
        // A diagonal that lies in a cube face could also be chosen by the adjacent cube.
        let is_apex = |apex: &usize| {
            (2..polygon.len() - 1).all(|step| !are_on_same_face(polygon[*apex], polygon[(apex + step) % polygon.len()]))
        };
        let apex =
            (0..polygon.len()).find(is_apex).expect("each polygon has a triangle fan with no diagonal in a cube face");
        polygon.rotate_left(apex);
        triangles.extend(polygon[1..].array_windows().map(|&[from, to]| [polygon[0], from, to]));
    }
    triangles
}

fn are_on_same_face(a: Edge, b: Edge) -> bool {
    (0..3).any(|axis| axis != a.1 && axis != b.1 && (a.0 ^ b.0) >> axis & 1 == 0)
}
