//! The pixel formats that the generated C accepts.

use serde::Serialize;

use crate::frame::SampleType;
use crate::int8::QuantizedPreprocessor;

#[derive(Clone, Copy, Serialize)]
pub(super) struct PixelFormat {
    name: &'static str,
    pixel_bytes: usize,
    description: &'static str,
}

/// Returns the formats that have the sample type of the training frames: gray first, then RGB, and YUV last.
pub(super) fn list_pixel_formats(preprocessor: &QuantizedPreprocessor) -> Vec<PixelFormat> {
    let formats: &[_] = if preprocessor.integer_preprocessor.format.levels.sample == SampleType::U8 {
        &[
            ("GRAY8", 1, "one byte"),
            ("RGB888", 3, "three bytes: red, green, blue"),
            ("BGR888", 3, "three bytes: blue, green, red"),
            ("RGB565_LE", 2, "16 bits with red in the top 5, low byte first"),
            ("RGB565_BE", 2, "16 bits with red in the top 5, high byte first"),
            ("YUV422_YUYV", 2, "four bytes for two pixels: Y, U, Y, V, in full-range BT.601"),
            ("YUV422_UYVY", 2, "the same in the order U, Y, V, Y"),
        ]
    } else if preprocessor.color_fixed_point.is_some() {
        &[("GRAY_FLOAT", 4, "one float"), ("RGB_FLOAT", 12, "three floats: red, green, blue")]
    } else {
        &[("GRAY16", 2, "one uint16_t"), ("RGB16", 6, "three uint16_t: red, green, blue")]
    };
    formats.iter().map(|&(name, pixel_bytes, description)| PixelFormat { name, pixel_bytes, description }).collect()
}
