//! The gradients of [`DirectConv`]. All three are computed from each block while it is in cache.

use std::ops::Range;

use rayon::prelude::*;

use super::patches::Patches;
use super::{DirectConv, SharedOutput};
use crate::buffer::{compute_row_stride, with_scratch};
use crate::gemm::{Gemm, MatrixView, StridedMatrixView, add_row_vectors, transpose};
use crate::simd::Prefetcher;
use crate::{Activation, ConvParams, Gradients, SimdLevel, Tensor};

/// What all threads share. A task is one block of one slice.
struct BackwardPass<'a> {
    conv: &'a DirectConv,
    blocks: Vec<Range<usize>>,
    input: &'a [f32],
    gradient: &'a [f32],
    input_gradient: Option<SharedOutput<'a>>,
    needs_weight_gradient: bool,
    needs_bias_gradient: bool,
    /// The weight gradient sums over lanes, so one operand must be transposed. This selects the smaller one.
    transposes_patches: bool,
    /// The dimensions of one partition's weight gradient as it is accumulated, with padded rows.
    sum_rows: usize,
    sum_stride: usize,
}

impl DirectConv {
    /// Computes `gradients`, except for those whose slice is empty.
    pub fn backward(&self, input: &Tensor, gradient: &Tensor, gradients: Gradients) {
        assert_eq!(self.activation, Activation::Identity);
        self.assert_shapes(input, gradient);
        let Gradients { weights, bias, input: input_gradient } = gradients;
        input_gradient.iter().for_each(|tensor| tensor.assert_same_shape(input));
        let (lanes, depth, out_channels) = (self.simd_level.lanes(), self.count_patch_rows(), self.params.out_channels);
        let transposes_patches = depth < out_channels && depth.is_multiple_of(lanes);
        let (sum_rows, sum_columns) = if transposes_patches { (out_channels, depth) } else { (depth, out_channels) };
        let pass = BackwardPass {
            conv: self,
            blocks: self.split_pixels(depth + out_channels),
            input: &input.values,
            gradient: &gradient.values,
            input_gradient: input_gradient.map(|tensor| SharedOutput::new(&mut tensor.values)),
            needs_weight_gradient: !weights.is_empty(),
            needs_bias_gradient: !bias.is_empty(),
            transposes_patches,
            sum_rows,
            sum_stride: sum_columns.next_multiple_of(lanes),
        };
        // Each thread gets one fixed range, so that the summation order is deterministic. The input gradients of
        // neighboring blocks overlap unless the convolution is pointwise, so one thread must then have the entire slice.
        let task_count = input.group_count() * self.weights.len() * pass.blocks.len();
        let granularity =
            if self.params.is_pointwise() || pass.input_gradient.is_none() { 1 } else { pass.blocks.len() };
        let tasks_per_thread = task_count.div_ceil(rayon::current_num_threads()).next_multiple_of(granularity);
        let starts = (0..task_count).into_par_iter().step_by(tasks_per_thread);
        let sums: Vec<_> =
            starts.map(|start| pass.run_tasks(start..task_count.min(start + tasks_per_thread))).collect();

        let [row_stride, channel_stride] = if transposes_patches { [1, pass.sum_stride] } else { [pass.sum_stride, 1] };
        weights.par_chunks_mut(out_channels).enumerate().with_min_len(16).for_each(|(index, weights)| {
            let (row, partition) = (index / self.weights.len(), index % self.weights.len());
            weights.fill(0.0);
            for (sums, _) in &sums {
                let terms =
                    sums[partition * sum_rows * pass.sum_stride + row * row_stride..].iter().step_by(channel_stride);
                weights.iter_mut().zip(terms).for_each(|(weight, term)| *weight += term);
            }
        });
        for (channel, bias) in bias.iter_mut().enumerate() {
            *bias = sums.iter().flat_map(|(_, sums)| &sums[channel * lanes..][..lanes]).sum();
        }
    }
}

impl BackwardPass<'_> {
    /// Returns the sums of the weight gradient, and for each output channel a vector of sums of the bias gradient.
    fn run_tasks(&self, tasks: Range<usize>) -> (Vec<f32>, Vec<f32>) {
        let Self { conv, ref blocks, sum_rows, sum_stride, .. } = *self;
        let DirectConv { simd_level, params, .. } = *conv;
        let (lanes, depth, out_channels) = (simd_level.lanes(), conv.count_patch_rows(), params.out_channels);
        let ([input_len, output_len], partition_count) = (conv.compute_partition_lens(), conv.weights.len());
        let (row_stride, transposed_stride) =
            (compute_row_stride(blocks[0].len() * lanes), compute_row_stride(sum_stride));
        let output_params = ConvParams { input_shape: params.output_shape(), kernel_size: 1, stride: 1, ..params };
        let mut weight_sums = vec![0.0; partition_count * sum_rows * sum_stride];
        let mut bias_sums = vec![0.0; partition_count * out_channels * lanes];
        let lens = [depth * row_stride, out_channels * row_stride, blocks[0].len() * lanes * transposed_stride];
        with_scratch(lens, |[patch_values, gradient_values, transposed]| {
            // The product reads the padding of these rows, where leftover subnormal numbers would slow it.
            transposed.fill(0.0);
            for task in tasks {
                let (slice, pixels) = (task / blocks.len(), &blocks[task % blocks.len()]);
                let (partition, columns) = (slice % partition_count, pixels.len() * lanes);
                let (input, patches) =
                    (&self.input[slice * input_len..][..input_len], Patches::new(simd_level, params, pixels.clone()));
                let gradient_planes = &self.gradient[slice * output_len..][..output_len];
                let gradient_patches = Patches::new(simd_level, output_params, pixels.clone());
                let gradient = gradient_patches.gather(gradient_planes, gradient_values, row_stride);
                if self.needs_bias_gradient {
                    add_row_vectors(
                        simd_level,
                        gradient,
                        columns,
                        &mut bias_sums[partition * out_channels * lanes..][..out_channels * lanes],
                    );
                }
                if self.needs_weight_gradient {
                    let patches = patches.gather(input, patch_values, row_stride);
                    let (left, right, right_rows) = if self.transposes_patches {
                        (gradient, patches, depth)
                    } else {
                        (patches, gradient, out_channels)
                    };
                    transpose(simd_level, right, MatrixView::new(transposed, transposed_stride), right_rows, columns);
                    let sums = &mut weight_sums[partition * sum_rows * sum_stride..][..sum_rows * sum_stride];
                    accumulate_product(
                        simd_level,
                        MatrixView::new(sums, sum_stride),
                        left,
                        MatrixView::new(transposed, transposed_stride),
                        columns,
                    );
                }
                let Some(input_gradient) = self.input_gradient else { continue };
                let next = [gradient_patches.locate_next_block(gradient_planes), patches.locate_next_block(input)];
                let out = match params.is_pointwise() {
                    true => (input_gradient.offset(slice * input_len + pixels.start * lanes), input_len / depth),
                    false => (patch_values.as_mut_ptr(), row_stride),
                };
                // SAFETY: `patch_values` holds the result. So does the input gradient, where no other task has these
                // pixels of this slice.
                unsafe {
                    conv.transposed_weights[partition].multiply(
                        simd_level,
                        gradient,
                        pixels.len(),
                        Activation::Identity,
                        out,
                        next,
                    );
                }
                if !params.is_pointwise() {
                    // SAFETY: this thread has every task of the slice.
                    let planes =
                        unsafe { std::slice::from_raw_parts_mut(input_gradient.offset(slice * input_len), input_len) };
                    if pixels.start == 0 {
                        planes.fill(0.0);
                    }
                    patches.scatter_add(MatrixView::new(patch_values, row_stride), planes);
                }
            }
        });
        (weight_sums, bias_sums)
    }
}

/// Adds `left × right` to `sums` a few rows at a time, so that each row of `left`, the larger operand, is loaded once.
fn accumulate_product(
    simd_level: SimdLevel,
    sums: MatrixView<&mut [f32]>,
    left: MatrixView<&[f32]>,
    right: MatrixView<&[f32]>,
    depth: usize,
) {
    const CHUNK_ROWS: usize = 24;
    let (mut remaining, columns, mut first_row) = (sums.values, sums.row_stride, 0);
    while !remaining.is_empty() {
        let (chunk, rest) = remaining.split_at_mut(remaining.len().min(CHUNK_ROWS * columns));
        let left_rows = StridedMatrixView {
            prefetcher: Prefetcher(&rest[..rest.len().min(chunk.len())]),
            ..MatrixView::new(left.row(first_row), left.row_stride).as_strided()
        };
        let gemm = Gemm { rows: chunk.len() / columns, depth, columns, accumulate: true };
        gemm.run(simd_level, MatrixView::new(chunk, columns), left_rows, right);
        (remaining, first_row) = (rest, first_row + CHUNK_ROWS);
    }
}
