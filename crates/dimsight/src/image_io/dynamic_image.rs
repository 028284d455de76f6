//! Conversion from the `image` crate's types to frames.

use image::{ColorType, DynamicImage};

use crate::frame::raster::deinterleave;
use crate::frame::{Color, Format, Frame, Levels, SampleType, Size};

pub(super) fn get_sample_type(color_type: ColorType) -> SampleType {
    match color_type.bytes_per_pixel() / color_type.channel_count() {
        1 => SampleType::U8,
        2 => SampleType::U16,
        _ => SampleType::F32,
    }
}

/// Converts the first `color.channel_count()` channels of `image` to a frame, composited over white.
pub(super) fn convert_to_frame(image: &DynamicImage, color: Color) -> Frame {
    let (color_type, size) = (image.color(), Size::new(image.width() as usize, image.height() as usize));
    let levels = Levels::from_values(get_sample_type(color_type), []);
    let values = if let Some(flat) = image.as_flat_samples_u8() {
        convert_to_planar(flat.samples, color_type, color, 255.0)
    } else if let Some(flat) = image.as_flat_samples_u16() {
        convert_to_planar(flat.samples, color_type, color, 65535.0)
    } else {
        convert_to_planar(&image.to_rgba32f(), ColorType::Rgba32F, color, 1.0)
    };
    Format::new(size, color, levels).frame(values)
}

/// `max_value` represents both white and full opacity.
fn convert_to_planar<T: Copy + Into<f32> + Sync>(
    samples: &[T],
    color_type: ColorType,
    color: Color,
    max_value: f64,
) -> Vec<f32> {
    let (stride, sample_type) = (usize::from(color_type.channel_count()), get_sample_type(color_type));
    if stride == color.channel_count() {
        return deinterleave(samples, stride, T::into);
    }
    let mut values = Vec::with_capacity(samples.len() / stride * color.channel_count());
    for channel in 0..color.channel_count() {
        values.extend(samples.chunks_exact(stride).map(|pixel| {
            let alpha = if color_type.has_alpha() { f64::from(pixel[stride - 1].into()) } else { max_value };
            sample_type.round(f64::from(pixel[channel].into()) * alpha / max_value + (max_value - alpha))
        }));
    }
    values
}
