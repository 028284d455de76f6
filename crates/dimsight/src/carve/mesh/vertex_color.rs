//! Vertex colors, blended from the photos in which each vertex is visible.

use rayon::prelude::*;

use super::geometry::{Mesh, Vector};
use crate::carve::bitmap::{Bitmap, Mask, Photo};
use crate::carve::camera::{Camera, Pixel};
use crate::carve::view::View;
use crate::carve::voxels::VoxelGrid;

const DEFAULT_COLOR: [u8; 3] = [190; 3];
/// The size of a depth buffer pixel, in cells. It is large enough that the vertices leave no pixel empty.
const DEPTH_PIXEL_SIZE: f64 = 1.5;
/// How far a visible vertex may lie behind the depth buffer's value, in depth buffer pixels.
const DEPTH_TOLERANCE: f64 = 2.5;

struct VertexColorSampler<'a> {
    photo: &'a Photo,
    ignored: Option<Mask>,
    camera: Camera,
    camera_position: Vector,
    depth_buffer: Bitmap<f32>,
    /// The size of a `depth_buffer` pixel, in photo pixels.
    depth_pixel_size: f64,
    /// The tolerance as a fraction of the depth.
    depth_tolerance: f64,
}

pub(super) fn compute_vertex_colors(mesh: &Mesh, views: &[View], grid: VoxelGrid) -> Vec<[u8; 3]> {
    let samplers: Vec<VertexColorSampler> =
        views.par_iter().filter_map(|view| VertexColorSampler::new(view, mesh, grid)).collect();
    let blend_samples =
        |vertex_index, sample_vertex: fn(&VertexColorSampler, &Mesh, usize) -> Option<(Vector, f32)>| {
            let samples = samplers.iter().filter_map(|sampler| sample_vertex(sampler, mesh, vertex_index));
            let (sum, total_weight) = samples.fold((Vector::zeros(), 0.0), |(sum, total_weight), (color, weight)| {
                (sum + color * weight, total_weight + weight)
            });
            (total_weight > 0.0).then(|| (sum / total_weight).map(|value| (value + 0.5) as u8).into())
        };
    let compute_color = |vertex_index| {
        blend_samples(vertex_index, sample_visible_color)
            .or_else(|| blend_samples(vertex_index, sample_occluded_color))
            .unwrap_or(DEFAULT_COLOR)
    };
    (0..mesh.vertices.len()).into_par_iter().map(compute_color).collect()
}

impl<'a> VertexColorSampler<'a> {
    fn new(view: &'a View, mesh: &Mesh, grid: VoxelGrid) -> Option<Self> {
        let photo = view.photo.as_ref()?;
        let camera = view.scale_camera(photo.size);
        let depth_pixel_size = (DEPTH_PIXEL_SIZE * grid.compute_cell_size_in_pixels(&camera)).max(1.0);
        let mut depth_buffer = Bitmap::filled(photo.size.divided_by(depth_pixel_size), f32::MAX);
        for (pixel, depth) in
            (0..mesh.vertices.len()).filter_map(|vertex_index| camera.project(mesh.vertex(vertex_index)))
        {
            if let Some(coordinates) = depth_buffer.locate_pixel(pixel / depth_pixel_size) {
                depth_buffer[coordinates] = depth_buffer[coordinates].min(depth as f32);
            }
        }
        let (camera_position, depth_tolerance) =
            (camera.position().cast(), DEPTH_TOLERANCE * depth_pixel_size / camera.focal_length());
        Some(Self {
            photo,
            ignored: view.sample_ignored(photo.size),
            camera,
            camera_position,
            depth_buffer,
            depth_pixel_size,
            depth_tolerance,
        })
    }

    /// Returns the cosine between a vertex's normal and its direction to the camera.
    fn compute_view_cosine(&self, mesh: &Mesh, vertex_index: usize) -> f32 {
        let direction = self.camera_position - Vector::from(mesh.vertices[vertex_index]);
        direction.dot(&Vector::from(mesh.normals[vertex_index])) / direction.norm()
    }

    fn sample_color(&self, pixel: Pixel) -> Option<Vector> {
        let is_ignored = self.ignored.as_ref().is_some_and(|ignored| ignored.get_pixel(pixel) == Some(true));
        self.photo
            .get_pixel(pixel)
            .filter(|_| !is_ignored)
            .map(|[red, green, blue]| Vector::new(red.into(), green.into(), blue.into()))
    }
}

/// Returns a vertex's color and blend weight, if it is visible in the sampler's view.
fn sample_visible_color(sampler: &VertexColorSampler, mesh: &Mesh, vertex_index: usize) -> Option<(Vector, f32)> {
    let cosine = Some(sampler.compute_view_cosine(mesh, vertex_index)).filter(|&cosine| cosine > 0.0)?;
    let (pixel, depth) = sampler.camera.project(mesh.vertex(vertex_index))?;
    let min_depth = (depth * (1.0 - sampler.depth_tolerance)) as f32;
    let is_occluded =
        sampler.depth_buffer.get_pixel(pixel / sampler.depth_pixel_size).is_some_and(|nearest| nearest < min_depth);
    Some((sampler.sample_color(pixel).filter(|_| !is_occluded)?, cosine.powi(4)))
}

/// Returns the color of the occluding surface and its blend weight, for a vertex that is visible in no view.
fn sample_occluded_color(sampler: &VertexColorSampler, mesh: &Mesh, vertex_index: usize) -> Option<(Vector, f32)> {
    let (pixel, _) = sampler.camera.project(mesh.vertex(vertex_index))?;
    Some((sampler.sample_color(pixel)?, (1.0 + sampler.compute_view_cosine(mesh, vertex_index)).powi(4)))
}
