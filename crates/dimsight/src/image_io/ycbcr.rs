//! Conversion of YCbCr pixels.

/// Converts full-range BT.601, as JPEG defines it.
pub(crate) fn convert_ycbcr_to_rgb([luma, blue_difference, red_difference]: [u8; 3]) -> [u8; 3] {
    let [u, v] = [blue_difference, red_difference].map(|chroma| f32::from(chroma) - 128.0);
    [1.402 * v, -0.344_136 * u - 0.714_136 * v, 1.772 * u].map(|offset| (f32::from(luma) + offset).round() as u8)
}
