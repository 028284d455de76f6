//! Convolution for any kernel size and stride, as one algorithm: transform the input tiles, multiply matrices at each
//! Winograd point, and apply the inverse transform. Both gradients use the transposed algorithm, and reuse one
//! transform of the output gradient. [`DirectConv`] and [`DepthwiseConv`] serve the layers that it does not accelerate.

mod backward;
mod depthwise;
mod direct;
mod forward;
mod params;
mod single;
mod spatial_split;
#[cfg(test)]
mod tests;
mod tiling;
mod transform;
mod weight_gradient;
mod winograd;

use std::ops::Range;

use rayon::prelude::*;

use crate::buffer::{compute_row_stride, with_scratch};
use crate::gemm::{Gemm, MatrixView};
use crate::{Buffer, Shape, SimdLevel, Tensor};
pub use depthwise::DepthwiseConv;
pub use direct::DirectConv;
pub use params::ConvParams;
pub use single::{IntegerConv, SingleImageConv};
use spatial_split::SpatialSplit;
use tiling::Tiling;
use transform::TileTransform;

/// Every part of a split by output channels transforms the whole input, which fewer channels than this do not repay.
const MIN_PART_CHANNELS: usize = 16;

/// A batched convolution with a bias and an optional ReLU.
pub struct Conv {
    simd_level: SimdLevel,
    /// The parameters for one region if `spatial_split` is set, and otherwise for the full image.
    params: ConvParams,
    spatial_split: Option<SpatialSplit>,
    /// The argument of the last call to [`Self::set_batch_size`].
    batch_size: Option<usize>,
    relu: bool,
    has_fused_pool: bool,
    tiling: Tiling,
    block_tiles: usize,
    /// The points × taps matrix that transforms a subkernel to the Winograd domain.
    filter_transform: Vec<f32>,
    /// One inputs × output channels matrix for each Winograd point.
    packed_weights: Buffer,
    bias: Vec<f32>,
}

impl Conv {
    pub fn new(simd_level: SimdLevel, params: ConvParams, relu: bool) -> Self {
        Self::with_tiling(simd_level, params, relu, Tiling::select_by_cost(params))
    }

    fn with_tiling(simd_level: SimdLevel, params: ConvParams, relu: bool, tiling: Tiling) -> Self {
        let filter_transform = winograd::build_filter_transform(tiling.point_count, tiling.tap_count());
        let block_tiles = tiling.compute_block_tiles(params.out_channels, simd_level.lanes());
        Self {
            simd_level,
            params,
            spatial_split: None,
            batch_size: None,
            relu,
            has_fused_pool: false,
            tiling,
            block_tiles,
            filter_transform,
            packed_weights: Buffer::default(),
            bias: Vec::new(),
        }
    }

    /// Specializes the convolution for batches of exactly `batch_size` images. Call [`Self::pack_weights`] afterward.
    pub fn set_batch_size(&mut self, batch_size: usize) {
        if self.batch_size != Some(batch_size) {
            let full_params = self.full_params();
            let split = SpatialSplit::select_by_cost(full_params, batch_size, self.simd_level.lanes());
            let params = split.as_ref().map_or(full_params, |split| split.region_params);
            *self = Self {
                spatial_split: split,
                batch_size: Some(batch_size),
                ..Self::new(self.simd_level, params, self.relu)
            };
        }
    }

    /// Fuses [`crate::Pool::MAX_2X2`] into the forward pass, after a ReLU if `relu` is set, so that the unpooled feature map
    /// is never stored. The backward pass is then unavailable. Returns false and changes nothing if the output tile is
    /// a single pixel.
    pub fn fuse_max_pool(&mut self, relu: bool) -> bool {
        self.has_fused_pool = self.tiling.output_tile_size > 1;
        self.relu |= self.has_fused_pool && relu;
        self.has_fused_pool
    }

    /// Transforms and stores the weights and the bias for subsequent passes.
    pub fn pack_weights(&mut self, weights: &[f32], bias: &[f32]) {
        let ConvParams { out_channels, input_shape: Shape { channels, .. }, .. } = self.params;
        assert_eq!((weights.len(), bias.len()), (self.params.weight_count(), out_channels));
        self.bias = bias.to_vec();
        let (point_count, tap_count, matrix_len) =
            (self.tiling.point_count, self.tiling.tap_count().pow(2), self.matrix_len());
        let mut transformed = std::mem::take(&mut self.packed_weights);
        transformed.resize_for_overwrite(point_count * point_count * matrix_len);
        with_scratch([tap_count * matrix_len], |[subkernels]| {
            subkernels.fill(0.0);
            for (source, (tap, input)) in
                weights.chunks(channels * out_channels).zip(self.tiling.iter_tap_indices(self.params))
            {
                let rows = subkernels[tap * matrix_len + input * compute_row_stride(out_channels)..]
                    .chunks_mut(compute_row_stride(out_channels));
                rows.zip(source.chunks(out_channels))
                    .for_each(|(destination, source)| destination[..out_channels].copy_from_slice(source));
            }
            let subkernels = MatrixView::new(&*subkernels, matrix_len);
            let gemm = Gemm { rows: point_count, depth: tap_count, columns: matrix_len, accumulate: false };
            let rows = transformed
                .par_chunks_mut(point_count * matrix_len)
                .zip(self.filter_transform.par_chunks(point_count * tap_count));
            rows.for_each(|(out, transform)| {
                gemm.run(
                    self.simd_level.without_bf16(),
                    MatrixView::new(out, matrix_len),
                    MatrixView::new(transform, tap_count).as_strided(),
                    subkernels,
                );
            });
        });
        self.packed_weights = transformed;
    }

    fn full_params(&self) -> ConvParams {
        self.spatial_split.as_ref().map_or(self.params, |split| split.full_params)
    }

    fn assert_shapes(&self, input: &Tensor, other: &Tensor) {
        input.assert_shape(self.full_params().input_shape, other);
        assert!(self.batch_size.is_none_or(|batch_size| batch_size == input.batch_size()));
    }

    /// Returns the number of output channels in a task. It is all of them, unless there are threads without a group.
    fn compute_part_channels(&self, group_count: usize) -> usize {
        let out_channels = self.params.out_channels;
        let part_count = (rayon::current_num_threads() / group_count).min(out_channels / MIN_PART_CHANNELS);
        out_channels.div_ceil(part_count.max(1)).next_multiple_of(self.simd_level.lanes()).min(out_channels)
    }

    fn select_part_channels(&self, part: usize, part_channels: usize) -> Range<usize> {
        part * part_channels..self.params.out_channels.min((part + 1) * part_channels)
    }

    /// Returns the tile transforms of the input and of `out_channels` channels of the output.
    fn create_tile_transforms(&self, out_channels: usize) -> (TileTransform<'_>, TileTransform<'_>) {
        let create_transform = |shape, channels: usize, stride, origins| {
            // The channel count is rounded up so that the weight gradient can transpose complete squares of vectors.
            let channels = channels.next_multiple_of(self.simd_level.lanes());
            let layout = self.tiling.compute_layout(channels, self.block_tiles * self.simd_level.lanes());
            TileTransform { simd_level: self.simd_level, tiling: &self.tiling, shape, layout, stride, origins }
        };
        let origins =
            self.tiling.subkernel_offsets.iter().map(|&tap| tap as isize - self.params.padding() as isize).collect();
        let input_transform =
            create_transform(self.params.input_shape, self.tiling.input_count, self.params.stride, origins);
        let output_shape = Shape { channels: out_channels, ..self.params.output_shape() };
        (input_transform, create_transform(output_shape, out_channels, 1, vec![0]))
    }

    fn matrix_len(&self) -> usize {
        compute_row_stride(self.tiling.input_count * compute_row_stride(self.params.out_channels))
    }

    fn weights_at_point(&self, point: usize) -> MatrixView<&[f32]> {
        MatrixView::new(&self.packed_weights[point * self.matrix_len()..], compute_row_stride(self.params.out_channels))
    }
}
