//! The weight gradient of a convolution. It is accumulated in the Winograd domain over a thread's chunk of the batch,
//! and then inverse-transformed once.

use super::params::ConvParams;
use super::tiling::Tiling;
use crate::SimdLevel;
use crate::buffer::compute_row_stride;
use crate::gemm::{Gemm, MatrixView, transpose};

/// The axis along which the accumulator is vectorized. The reduction is over images, which occupy the lanes of both
/// operands, so one operand is transposed unless the accumulator is small enough to keep a partial sum per lane.
#[derive(Clone, Copy, PartialEq)]
enum VectorAxis {
    Images,
    OutputChannels,
    InputChannels,
}

/// The cost of transposing one value, in multiply-adds.
const TRANSPOSE_COST: usize = 8;

pub(super) struct WeightGradient<'a> {
    simd_level: SimdLevel,
    params: ConvParams,
    tiling: &'a Tiling,
    block_tiles: usize,
    filter_transform: &'a [f32],
    vector_axis: VectorAxis,
    input_stride: usize,
    output_stride: usize,
    matrix_len: usize,
}

impl<'a> WeightGradient<'a> {
    pub fn new(
        simd_level: SimdLevel,
        params: ConvParams,
        tiling: &'a Tiling,
        block_tiles: usize,
        filter_transform: &'a [f32],
    ) -> Self {
        let (lanes, input_count, out_channels) = (simd_level.lanes(), tiling.input_count, params.out_channels);
        let pad_to_lanes = |count: usize| count.next_multiple_of(lanes);
        let (vector_axis, input_stride, output_stride) = if input_count * out_channels <= 16 * lanes {
            (VectorAxis::Images, out_channels * lanes, lanes)
        } else if pad_to_lanes(out_channels) * (input_count + TRANSPOSE_COST)
            <= pad_to_lanes(input_count) * (out_channels + TRANSPOSE_COST)
        {
            (VectorAxis::OutputChannels, pad_to_lanes(out_channels), 1)
        } else {
            (VectorAxis::InputChannels, 1, pad_to_lanes(input_count))
        };
        Self {
            simd_level,
            params,
            tiling,
            block_tiles,
            filter_transform,
            vector_axis,
            input_stride,
            output_stride,
            matrix_len: compute_row_stride((input_count * input_stride).max(out_channels * output_stride)),
        }
    }

    pub fn matrix_len(&self) -> usize {
        self.matrix_len
    }

    pub fn sums_len(&self) -> usize {
        self.tiling.point_count.pow(2) * self.matrix_len
    }

    pub fn scratch_len(&self) -> usize {
        let transposed =
            self.block_tiles * self.simd_level.lanes() * compute_row_stride(self.input_stride.max(self.output_stride));
        transposed.max(self.tiling.tap_count().pow(2) * self.matrix_len)
    }

    /// Adds one block's contribution to `sum`, the accumulator of one Winograd point.
    pub fn accumulate_block(
        &self,
        sum: &mut [f32],
        accumulate: bool,
        inputs: MatrixView<&[f32]>,
        gradients: MatrixView<&[f32]>,
        depth: usize,
        scratch: &mut [f32],
    ) {
        let (simd_level, input_count, out_channels) =
            (self.simd_level, self.tiling.input_count, self.params.out_channels);
        let (left, rows, right, columns) = match self.vector_axis {
            VectorAxis::Images => {
                let gemm = Gemm { rows: input_count, depth, columns: out_channels, accumulate };
                return gemm.run_lanewise(simd_level, sum, inputs, gradients);
            }
            VectorAxis::OutputChannels => (inputs, input_count, gradients, self.input_stride),
            VectorAxis::InputChannels => (gradients, out_channels, inputs, self.output_stride),
        };
        transpose(simd_level, right, MatrixView::new(&mut *scratch, compute_row_stride(columns)), columns, depth);
        let gemm = Gemm { rows, depth, columns, accumulate };
        gemm.run(
            simd_level,
            MatrixView::new(sum, columns),
            left.as_strided(),
            MatrixView::new(scratch, compute_row_stride(columns)),
        );
    }

    /// Transforms `sums` from the Winograd domain, and returns the gradient in the layout of the weights.
    pub fn inverse_transform(&self, sums: &[f32], scratch: &mut [f32]) -> Vec<f32> {
        let Self { simd_level, params, tiling, filter_transform, .. } = *self;
        let (len, tap_count) = (self.matrix_len, tiling.tap_count().pow(2));
        let gemm = Gemm { rows: tap_count, depth: tiling.point_count.pow(2), columns: len, accumulate: false };
        let transform = MatrixView::new(filter_transform, tap_count).transposed();
        gemm.run(simd_level.without_bf16(), MatrixView::new(&mut *scratch, len), transform, MatrixView::new(sums, len));
        let mut weights = Vec::with_capacity(params.weight_count());
        for (tap, first_input) in tiling.iter_tap_indices(params) {
            for input in first_input..first_input + params.input_shape.channels {
                let row = &scratch[tap * len + input * self.input_stride..];
                let elements = row.chunks(self.output_stride).take(params.out_channels);
                match self.vector_axis {
                    VectorAxis::Images => weights.extend(elements.map(|lanes| lanes.iter().sum::<f32>())),
                    VectorAxis::OutputChannels => weights.extend_from_slice(&row[..params.out_channels]),
                    VectorAxis::InputChannels => weights.extend(elements.map(|element| element[0])),
                }
            }
        }
        weights
    }
}
