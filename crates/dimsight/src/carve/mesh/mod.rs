//! The hull's surface, as a triangle mesh.

mod extract;
mod geometry;
mod marching_cubes;
mod vertex_color;
mod write;

pub use geometry::Mesh;
pub use write::MeshFormat;
pub(super) use write::is_generated_mesh;
