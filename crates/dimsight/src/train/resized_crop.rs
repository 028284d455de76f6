//! The geometric augmentation for photos: a crop of random size and aspect ratio, resized to the frame.

use rand::RngExt as _;

use crate::frame::{Frame, Size};
use crate::random::Rng;

/// The largest factor by which the scale of one side differs from the common scale.
const MAX_STRETCH: f64 = 1.1;

/// `min_scale` is the smallest fraction of each side that a crop keeps.
pub(super) fn apply_resized_crop(frame: &Frame, min_scale: f64, rng: &mut Rng) -> Frame {
    let scale = rng.random_range(min_scale..1.0);
    let mut sample_interval = |length: usize| {
        let stretch = rng.random_range(MAX_STRETCH.recip()..MAX_STRETCH);
        let crop_length = ((length as f64 * scale * stretch).round() as usize).clamp(1, length);
        (rng.random_range(0..=(length - crop_length) as u32) as usize, crop_length)
    };
    let ((left, width), (top, height)) = (sample_interval(frame.size.width), sample_interval(frame.size.height));
    frame.crop(left, top, Size::new(width, height)).resize(frame.size)
}
