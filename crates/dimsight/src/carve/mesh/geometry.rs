//! The mesh type and its basic geometry.

use crate::carve::camera::Point;

/// A closed triangle mesh in world coordinates.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Mesh {
    pub vertices: Vec<[f32; 3]>,
    /// One unit normal per vertex.
    pub normals: Vec<[f32; 3]>,
    /// One sRGB color per vertex.
    pub colors: Vec<[u8; 3]>,
    /// Vertex indices, counterclockwise from outside.
    pub triangles: Vec<[u32; 3]>,
    /// The unit vector that points up, if it is known.
    pub up: Option<[f32; 3]>,
}

pub(super) type Vector = nalgebra::Vector3<f32>;

impl Mesh {
    pub(in crate::carve) fn vertex(&self, index: usize) -> Point {
        Vector::from(self.vertices[index]).cast()
    }

    /// Returns a triangle's normal, whose length is twice its area.
    pub(super) fn compute_area_normal(&self, triangle: &[u32; 3]) -> Point {
        let [a, b, c] = triangle.map(|index| self.vertex(index as usize));
        (b - a).cross(&(c - a))
    }
}

pub(super) fn normalize(direction: Point) -> [f32; 3] {
    direction.try_normalize(0.0).unwrap_or(Point::z()).cast().into()
}
