//! Exact integer convolution, computed with floating-point multiply-adds.

use super::packed_weights::PackedWeights;
use super::transform::TileBand;
use crate::SimdLevel;
use crate::buffer::{compute_row_stride, with_scratch};
use crate::conv::params::ConvParams;
use crate::gemm::MatrixView;

/// The sum of this many products of 255 and 128 is below 2²⁴, so it is exact in `f32`.
const MAX_EXACT_DEPTH: usize = 512;
/// The minimum number of output pixels in each matrix product.
const MIN_BAND_PIXELS: usize = 48;

/// A convolution with 8-bit weights and no bias. It runs on one thread.
pub struct IntegerConv {
    params: ConvParams,
    packed_weights: PackedWeights,
}

impl IntegerConv {
    pub fn new(simd_level: SimdLevel, params: ConvParams, weights: &[i8]) -> Self {
        assert_eq!(weights.len(), params.weight_count());
        Self { params, packed_weights: PackedWeights::new(simd_level, weights, 1, params.out_channels) }
    }

    /// Returns the exact sums, which must fit in `i32`. `input` must hold integers from −255 to 255.
    pub fn forward(&self, input: &[f32]) -> Vec<i32> {
        let (shape, PackedWeights { depth, panel_width, .. }) = (self.params.output_shape(), &self.packed_weights);
        let (band_rows, row_len) = (MIN_BAND_PIXELS.div_ceil(shape.width), shape.width * shape.channels);
        let mut output = vec![0; shape.element_count()];
        for (index, output) in output.chunks_mut(band_rows * row_len).enumerate() {
            let band = TileBand::new(self.params, 1, index * band_rows..index * band_rows + output.len() / row_len);
            with_scratch(
                [band.tile_count() * compute_row_stride(*depth), band.tile_count() * panel_width],
                |[patches, sums]| {
                    band.copy_patches(input, patches);
                    for panel in 0..self.packed_weights.panel_count() {
                        for start in (0..*depth).step_by(MAX_EXACT_DEPTH) {
                            let depth_range = start..(start + MAX_EXACT_DEPTH).min(*depth);
                            self.packed_weights.multiply(
                                panel,
                                MatrixView::new(patches, compute_row_stride(*depth)),
                                band.tile_count(),
                                depth_range,
                                sums,
                            );
                            for (pixel, sums) in output.chunks_mut(shape.channels).zip(sums.chunks(*panel_width)) {
                                pixel[panel * panel_width..]
                                    .iter_mut()
                                    .zip(sums)
                                    .for_each(|(total, &sum)| *total += sum as i32);
                            }
                        }
                    }
                },
            );
        }
        output
    }
}
