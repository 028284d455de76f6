//! The labeled boxes of one image, from any annotation format, and their cropping.

use std::ops::Range;
use std::path::Path;

use crate::error::{Error, Result};
use crate::frame::{Format, Frame, Size};
use crate::image_io::exif::ExifTransform;
use crate::image_io::read;

/// The maximum relative difference of the horizontal and vertical scale, for an image resized after its annotation.
const SCALE_TOLERANCE: f64 = 0.02;

#[derive(Clone)]
pub(crate) struct Annotation {
    pub unit: BoxUnit,
    pub objects: Vec<LabeledBox>,
}

#[derive(Clone, Copy)]
pub(crate) enum BoxUnit {
    /// Holds the image's size when it was annotated, if that is known.
    Pixels(Option<Size>),
    /// Fractions of the image's width and height.
    Fractions,
}

#[derive(Clone)]
pub(crate) struct LabeledBox {
    pub class: String,
    /// The left and right edges, then the top and bottom edges. The image starts at 0.
    pub edges: [[f64; 2]; 2],
}

impl BoxUnit {
    /// A missing or invalid annotated size stands for the image's size.
    pub fn from_size(width: Option<f64>, height: Option<f64>) -> Self {
        let size = width.zip(height).map(|(width, height)| Size::new(width as usize, height as usize));
        Self::Pixels(size.and_then(|size| size.validate().ok()))
    }
}

impl LabeledBox {
    /// Returns the smallest box that contains `points`, each of which is x and y.
    pub fn from_points(class: &str, points: &[[f64; 2]]) -> Self {
        let find_edges = |axis: usize| {
            let coordinates = || points.iter().map(|point| point[axis]);
            [coordinates().fold(f64::INFINITY, f64::min), coordinates().fold(f64::NEG_INFINITY, f64::max)]
        };
        Self { class: class.trim().into(), edges: [0, 1].map(find_edges) }
    }

    pub fn from_rectangle(class: &str, [left, top, width, height]: [f64; 4]) -> Self {
        Self::from_points(class, &[[left, top], [left + width, top + height]])
    }

    /// Returns the smallest box that contains a rectangle which is rotated clockwise around `pivot`.
    pub fn from_rotated(class: &str, [left, top, width, height]: [f64; 4], pivot: [f64; 2], degrees: f64) -> Self {
        let (sine, cosine) = degrees.to_radians().sin_cos();
        let rotate_corner = |[column, row]: [f64; 2]| {
            let (x, y) = (left + column * width - pivot[0], top + row * height - pivot[1]);
            [pivot[0] + x * cosine - y * sine, pivot[1] + x * sine + y * cosine]
        };
        Self::from_points(class, &[[0.0, 0.0], [1.0, 0.0], [0.0, 1.0], [1.0, 1.0]].map(rotate_corner))
    }
}

impl Annotation {
    /// Yields the size of each box, in an image of `image_size`.
    pub fn iter_sizes(&self, image_size: Size) -> impl Iterator<Item = Size> {
        let scales = match self.unit {
            BoxUnit::Pixels(_) => [1.0; 2],
            BoxUnit::Fractions => [image_size.width as f64, image_size.height as f64],
        };
        self.objects.iter().map(move |LabeledBox { edges, .. }| {
            let [width, height] =
                [0, 1].map(|axis| ((edges[axis][1] - edges[axis][0]) * scales[axis]).round() as usize);
            Size::new(width, height)
        })
    }

    /// Reads the image, and returns a function from an object's index to its crop in `format`.
    pub fn create_cropper(&self, path: &Path, format: &Format) -> Result<impl Fn(usize) -> Result<Frame> + Sync> {
        let upright_size = read::probe(path)?.size;
        let annotated_size = match self.unit {
            BoxUnit::Pixels(size) => size.unwrap_or(upright_size),
            BoxUnit::Fractions => Size::new(1, 1),
        };
        let compute_scales = |size: Size| {
            [size.width as f64 / annotated_size.width as f64, size.height as f64 / annotated_size.height as f64]
        };
        let has_valid_scale = |size| {
            matches!(self.unit, BoxUnit::Fractions)
                || (compute_scales(size)[0] / compute_scales(size)[1] - 1.0).abs() <= SCALE_TOLERANCE
        };
        // Some annotation tools ignore EXIF, and then give the size of the stored pixels.
        let transform =
            if has_valid_scale(upright_size) { ExifTransform::default() } else { read::read_exif_transform(path) };
        let size = transform.transform_size(upright_size);
        if !has_valid_scale(size) {
            let message = format!(
                "the image is {upright_size}, but its annotation file is for {annotated_size}; correct the annotation file"
            );
            return Err(Error::invalid_data(message));
        }
        let (image, scales) = (Format { size: upright_size, ..*format }.read_frame(path)?, compute_scales(size));
        Ok(move |index: usize| {
            let region = [(0, size.width), (1, size.height)].map(|(axis, length)| {
                let [start, end] = self.objects[index].edges[axis];
                let to_pixel = |edge: f64| ((edge * scales[axis]).round() as usize).min(length);
                to_pixel(start)..to_pixel(end)
            });
            if region.iter().any(Range::is_empty) {
                return Err(Error::invalid_data("the box lies outside the image; correct the annotation file"));
            }
            let [columns, rows] = transform.transform_region(region, size);
            format.convert_frame(image.crop(columns.start, rows.start, Size::new(columns.len(), rows.len())))
        })
    }
}
