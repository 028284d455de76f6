//! The network for thermal arrays, time-of-flight grids and other sensors with few pixels.

use dimsight_nn::{Layer, Sequential, Shape};

use crate::frame::{Format, SampleType};

/// This covers thermal arrays up to 80×64.
pub(super) const MAX_SENSOR_PIXELS: usize = 5120;
/// Larger 8-bit frames are more likely to be photos than measurements.
const MAX_8_BIT_SIDE: usize = 16;
/// With fewer training frames, or with at most [`MAX_NARROW_PIXELS`], the network is half as wide.
pub(super) const FULL_WIDTH_MIN_FRAMES: usize = 2000;
const MAX_NARROW_PIXELS: usize = 16;
const FULL_WIDTH_UNIT: usize = 16;
/// The first convolution strides over larger frames, down to this many pixels along an axis.
const MAX_STEM_OUTPUT_SIZE: usize = 40;

/// Returns whether frames of `format` have one channel and few pixels.
pub(super) fn is_small_sensor(format: &Format) -> bool {
    let is_small = match format.levels.sample {
        SampleType::U8 if format.depth.is_none() => format.size.width.max(format.size.height) <= MAX_8_BIT_SIDE,
        _ => format.size.pixel_count() <= MAX_SENSOR_PIXELS,
    };
    is_small && format.channel_count() == 1
}

pub(super) fn select_width_unit(input: Shape, frame_count: usize) -> usize {
    let is_narrow = frame_count < FULL_WIDTH_MIN_FRAMES || input.pixel_count() <= MAX_NARROW_PIXELS;
    if is_narrow { FULL_WIDTH_UNIT / 2 } else { FULL_WIDTH_UNIT }
}

/// Returns five convolutions, from 1 to 4 times `width_unit` wide. There is no whitening layer, which would amplify
/// the sensor's noise.
pub(super) fn build_sensor_layers(input: Shape, width_unit: usize) -> Sequential {
    let stride = input.width.max(input.height).div_ceil(MAX_STEM_OUTPUT_SIZE).min(4);
    let mut lengths = [input.width, input.height].map(|length| length.div_ceil(stride));
    let mut layers = Sequential::new().with_conv(width_unit, 3.max(stride + 1), stride).with_norm_relu();
    for (width, max_unpooled_length) in [(2 * width_unit, 16), (4 * width_unit, 6)] {
        if lengths[0].max(lengths[1]) > max_unpooled_length && lengths[0].min(lengths[1]) > 1 {
            layers = layers.with_layer(Layer::MaxPool(2));
            lengths = lengths.map(|length| length / 2);
        }
        layers = layers.with_conv(width, 3, 1).with_norm_relu().with_conv(width, 3, 1).with_norm_relu();
    }
    layers.with_layer(Layer::GlobalMaxPool)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sensor_network_has_bounded_size_for_any_small_frame() {
        for (height, width, max_parameters) in
            [(1, 1, 20_000), (4, 4, 20_000), (1, 64, 80_000), (24, 32, 80_000), (62, 80, 80_000), (2, 2560, 80_000)]
        {
            let input = Shape { channels: 1, height, width };
            let layers = build_sensor_layers(input, select_width_unit(input, 50_000));
            let graph = layers.build_classifier(input, 4, 0).unwrap();
            assert!(graph.count_parameters() < max_parameters, "{width}x{height}: {}", graph.count_parameters());
        }
    }
}
