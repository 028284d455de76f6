//! Rendering of a mesh from several viewpoints.

use std::f64::consts::TAU;

use nalgebra::{Matrix3, Rotation3, Unit, Vector3};
use rayon::prelude::*;

use super::bitmap::{Bitmap, Photo};
use super::camera::{Pixel, Point};
use super::mesh::Mesh;
use super::up_axis::{compute_image_directions, compute_mean};
use super::view::View;
use crate::frame::Size;

/// The width and height of one viewpoint's image.
const TILE_SIZE: usize = 320;
/// Images are rendered this many times larger and then downscaled, for antialiasing.
const SUPERSAMPLING_FACTOR: usize = 2;
const BACKGROUND_COLOR: [u8; 3] = [255; 3];
const TEXT_COLOR: [u8; 3] = [30; 3];
const UNTEXTURED_COLOR: [u8; 3] = [205, 200, 190];
const CAPTION_HEIGHT: usize = 32;

/// Orthographic viewpoints around the upright object, at a common scale.
pub(super) struct PreviewRenderer {
    center: Point,
    radius: f64,
    /// The rows of each matrix are the right, down and forward axes of a viewpoint.
    view_rotations: Vec<Matrix3<f64>>,
}

impl PreviewRenderer {
    pub fn new(mesh: &Mesh, views: &[View]) -> Self {
        let iter_vertices = || (0..mesh.vertices.len()).map(|index| mesh.vertex(index));
        let (low, high) = iter_vertices()
            .map(|point| (point, point))
            .reduce(|a, b| (a.0.inf(&b.0), a.1.sup(&b.1)))
            .unwrap_or_default();
        let center = (low + high) / 2.0;
        let radius = iter_vertices().map(|point| (point - center).norm()).fold(0.0, f64::max);
        let camera_directions: Vec<Point> =
            views.iter().map(|view| (view.scale_camera(view.size).position() - center).normalize()).collect();
        let up = mesh.up.map_or_else(|| estimate_up_vector(&camera_directions, views), |up| Vector3::from(up).cast());
        let horizontal = camera_directions
            .iter()
            .chain(&[Point::x(), Point::y()])
            .map(|direction| direction.cross(&up))
            .find(|horizontal| horizontal.norm() > 0.5);
        let horizontal = horizontal.unwrap_or_default().normalize();
        let create_rotation = |azimuth: f64, elevation: f64| {
            let right = Rotation3::from_axis_angle(&Unit::new_normalize(up), azimuth * TAU) * -horizontal;
            let forward = up.cross(&right) * (elevation * TAU).cos() - up * (elevation * TAU).sin();
            Matrix3::from_columns(&[right, forward.cross(&right), forward]).transpose()
        };
        Self {
            center,
            radius,
            view_rotations: vec![
                create_rotation(0.0, 0.05),
                create_rotation(0.25, 0.05),
                create_rotation(0.55, 0.05),
                create_rotation(0.0, 0.25),
            ],
        }
    }

    /// Renders one tile per viewpoint, with vertex colors if `is_colored`, and otherwise untextured.
    pub fn render_row(&self, mesh: &Mesh, is_colored: bool) -> Photo {
        let tiles: Vec<Photo> = self
            .view_rotations
            .par_iter()
            .map(|rotation| self.render_view(mesh, rotation, is_colored).fit_within(TILE_SIZE))
            .collect();
        Photo::from_fn(Size::new(TILE_SIZE * tiles.len(), TILE_SIZE), |x, y| tiles[x / TILE_SIZE][(x % TILE_SIZE, y)])
    }

    fn render_view(&self, mesh: &Mesh, rotation: &Matrix3<f64>, is_colored: bool) -> Photo {
        let canvas_size = TILE_SIZE * SUPERSAMPLING_FACTOR;
        let (half_size, light_direction) = (canvas_size as f64 / 2.0, Point::new(-0.4, -0.5, -0.77));
        let shade_vertex = |index: usize| {
            let position = (rotation * (mesh.vertex(index) - self.center) * (0.98 * half_size / self.radius))
                .add_scalar(half_size);
            let intensity = (rotation * Vector3::from(mesh.normals[index]).cast()).dot(&light_direction).max(0.0);
            // Vertex colors already include the shading of the photos.
            let (color, intensity) = if is_colored {
                (mesh.colors[index], 0.8 + 0.4 * intensity)
            } else {
                (UNTEXTURED_COLOR, 0.3 + 0.75 * intensity)
            };
            (position, Point::from(color.map(f64::from)) * intensity)
        };
        let vertices: Vec<(Point, Point)> = (0..mesh.vertices.len()).map(shade_vertex).collect();
        let mut canvas = Bitmap::filled(Size::new(canvas_size, canvas_size), (f64::MAX, BACKGROUND_COLOR));
        for triangle in &mesh.triangles {
            let [(a, a_color), (b, b_color), (c, c_color)] = triangle.map(|index| vertices[index as usize]);
            let (low, high, area) = (a.inf(&b).inf(&c), a.sup(&b).sup(&c), (b - a).xy().perp(&(c - a).xy()));
            let get_pixel_range = |axis: usize| low[axis].ceil() as usize..(high[axis] as usize + 1).min(canvas_size);
            for (x, y) in get_pixel_range(1).flat_map(|y| get_pixel_range(0).map(move |x| (x, y))) {
                let pixel = Pixel::new(x as f64, y as f64);
                let barycentric = Point::from(
                    [(b, c), (c, a), (a, b)].map(|(from, to)| (to - from).xy().perp(&(pixel - from.xy())) / area),
                );
                let depth = barycentric.dot(&Point::new(a.z, b.z, c.z));
                if barycentric.min() >= 0.0 && depth < canvas[(x, y)].0 {
                    let color = Matrix3::from_columns(&[a_color, b_color, c_color]) * barycentric;
                    canvas[(x, y)] = (depth, color.map(|value| value as u8).into());
                }
            }
        }
        canvas.map(|(_, color)| color)
    }
}

/// Estimates the up axis of a mesh without `up`. Cameras usually circle that axis above the object. If they are level,
/// the images' up direction is used.
fn estimate_up_vector(camera_directions: &[Point], views: &[View]) -> Point {
    let mean = compute_mean(camera_directions);
    let scatter: Matrix3<f64> =
        camera_directions.iter().map(|direction| (direction - mean) * (direction - mean).transpose()).sum();
    let image_up = compute_mean(&compute_image_directions(views, -Pixel::y()));
    let Some(eigen) = scatter.try_symmetric_eigen(1e-12, 100) else { return Point::z() };
    let axis: Point = eigen.eigenvectors.column(eigen.eigenvalues.imin()).into();
    if image_up.norm() > 0.5 && image_up.normalize().dot(&axis).abs() < 0.7 && mean.dot(&axis).abs() < 0.1 {
        return image_up.normalize();
    }
    axis * (mean + image_up / 2.0).dot(&axis).signum()
}

pub(super) fn render_caption(text: &str, width: usize) -> Photo {
    const SCALE: usize = 2;
    Photo::from_fn(Size::new(width, CAPTION_HEIGHT), |x, y| {
        let (x, y) = ((x / SCALE).wrapping_sub(4), (y / SCALE).wrapping_sub(6));
        let glyph =
            text.as_bytes().get(x / 8).and_then(|&character| font8x8::legacy::BASIC_LEGACY.get(usize::from(character)));
        if glyph.and_then(|rows| rows.get(y)).is_some_and(|row| row >> (x % 8) & 1 == 1) {
            TEXT_COLOR
        } else {
            BACKGROUND_COLOR
        }
    })
}

/// Concatenates `rows`, which must have equal widths, from top to bottom.
pub(super) fn stack_vertically(rows: &[Photo]) -> Photo {
    let size = Size::new(rows[0].size.width, rows.iter().map(|row| row.size.height).sum());
    Photo { size, values: rows.iter().flat_map(|row| &row.values).copied().collect() }
}
