//! The types and limits that all camera file parsers use.

use crate::carve::camera::{Camera, Pixel};
use crate::frame::Size;

/// The error is a message to which the caller adds the file's path.
pub(super) type ParseResult<T> = Result<T, String>;

pub(super) const MAX_VIEWS: usize = 2000;

#[derive(Clone, Debug)]
pub(in crate::carve) struct CameraEntry {
    /// The photo's name, if the camera file states it.
    pub photo: Option<String>,
    /// The mask's name, if the camera file states it.
    pub mask: Option<String>,
    /// The radius of the valid disc around the image center, as a fraction of the image width.
    pub crop_radius: Option<f64>,
    pub camera: Camera,
    pub units: ImageUnits,
}

/// The unit and origin of a camera's image coordinates.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(in crate::carve) enum ImageUnits {
    PixelsOf(Size),
    /// Pixels of an image of unknown size.
    Pixels,
    PixelsFromCenter,
    WidthsFromCenter,
    /// Image widths from a principal point, which is in pixels.
    WidthsFrom(Pixel),
}

impl CameraEntry {
    /// `rows` are the 12 elements of a row-major projection matrix.
    pub(super) fn from_rows(photo: Option<String>, rows: &[f64]) -> ParseResult<Self> {
        let camera = Camera::from_centered_matrix(nalgebra::Matrix3x4::from_row_slice(rows))?;
        let focal_length = camera.focal_length();
        if focal_length < 2.0 {
            return Err(format!(
                "the matrix has a focal length of {focal_length:.2} pixels; multiply the pose [R t] by the intrinsics K"
            ));
        }
        Ok(Self { photo, mask: None, crop_radius: None, camera, units: ImageUnits::Pixels })
    }
}

pub(super) fn describe_unsupported_model(model: impl std::fmt::Display) -> String {
    format!("camera model {model:.40} is not supported; convert the images and cameras to a pinhole model")
}
