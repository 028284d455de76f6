//! One view of a scene: its camera, photo, silhouette and ignored pixels.

use std::path::PathBuf;

use super::bitmap::{Bitmap, Mask, Photo, get_far_corner};
use super::camera::{Camera, Pixel, Point, find_closest_point};
use crate::frame::Size;

/// The maximum longer dimension of a photo. Larger ones are downscaled when they are read.
pub(super) const MAX_PHOTO_SIZE: usize = 1024;

#[derive(Clone)]
pub(super) struct View {
    /// The photo's path, or the mask's if the view has no photo.
    pub file: PathBuf,
    /// The original size of the image in `file`.
    pub size: Size,
    /// The camera for an image of `size`.
    pub camera: Camera,
    pub photo: Option<Photo>,
    pub mask: Option<Mask>,
    /// The pixels that are evidence of neither object nor background.
    ignored: Option<Mask>,
}

impl View {
    /// Creates a view that has no images yet.
    pub fn new(file: PathBuf, camera: Camera) -> Self {
        Self { file, size: Size::default(), camera, photo: None, mask: None, ignored: None }
    }

    /// Returns the camera for this view's image resized to `size`.
    pub fn scale_camera(&self, size: Size) -> Camera {
        self.camera.scale_and_shift(get_far_corner(size).component_div(&get_far_corner(self.size)), Pixel::zeros())
    }

    /// Returns the ignored pixels at `size`, dilated to include those that blend ignored and valid colors.
    pub fn sample_ignored(&self, size: Size) -> Option<Mask> {
        self.ignored.as_ref().map(|ignored| ignored.resize_nearest(size).dilate(1.5))
    }

    /// Sets the ignored pixels of `bitmap`, which may have any size, to the default value.
    pub fn clear_ignored<T: Copy + Default>(&self, bitmap: Bitmap<T>) -> Bitmap<T> {
        match self.sample_ignored(bitmap.size) {
            Some(ignored) => bitmap.zip(&ignored, |value, is_ignored| if is_ignored { T::default() } else { value }),
            None => bitmap,
        }
    }

    /// Adds the set pixels of `mask` to the ignored ones.
    pub fn ignore_pixels(&mut self, mask: &Mask) {
        let mask = mask.resize_nearest(self.size.fit_within(MAX_PHOTO_SIZE));
        let union = self.ignored.take().map(|ignored| ignored.union(&mask));
        self.ignored = Some(union.unwrap_or(mask)).filter(|ignored| ignored.count_foreground() > 0);
    }
}

/// Returns the point at which the cameras are aimed.
pub(super) fn find_look_at_point(views: &[View]) -> Point {
    find_closest_point(
        views.iter().map(|view| (view.camera.position(), view.camera.compute_ray(get_far_corner(view.size) / 2.0))),
    )
}
