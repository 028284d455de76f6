//! The backward pass of [`Conv`].

use std::ops::Range;

use rayon::prelude::*;

use super::spatial_split::SpatialSplit;
use super::weight_gradient::WeightGradient;
use super::{Conv, ConvParams, winograd};
use crate::buffer::with_scratch;
use crate::gemm::{Gemm, add_row_vectors};
use crate::tensor::compute_items_per_task;
use crate::{Gradients, Tensor};

/// The operands of the backward pass, for the entire batch or for one task's groups and output channels.
struct Operands<'a> {
    input: &'a [f32],
    gradient: &'a [f32],
    relu_output: Option<&'a [f32]>,
    input_gradient: Option<&'a mut [f32]>,
}

/// One task's contribution to the parameter gradients of its output channels.
struct PartialSums {
    channels: Range<usize>,
    weights: Vec<f32>,
    bias: Vec<f32>,
}

impl Conv {
    /// Computes `gradients`. `output` is the result of [`Self::forward`], and is required only if `relu` is set.
    pub fn backward(&self, input: &Tensor, output: Option<&Tensor>, gradient: &Tensor, gradients: Gradients) {
        assert!(!self.has_fused_pool);
        self.assert_shapes(input, gradient);
        gradient.assert_shape(self.full_params().output_shape(), input);
        let relu_output = self.relu.then(|| &*output.expect("`output` is required when `relu` is set").values);
        let (Gradients { weights, bias, input: input_gradient }, input, gradient) =
            (gradients, &*input.values, &*gradient.values);
        let input_gradient = input_gradient.map(|tensor| &mut *tensor.values);
        let Some(SpatialSplit { input_layout, output_layout, .. }) = &self.spatial_split else {
            return self.backward_groups(Operands { input, gradient, relu_output, input_gradient }, weights, bias);
        };
        with_scratch(
            [input_layout.len(), input_layout.len(), output_layout.len(), output_layout.len()],
            |[input_regions, input_gradient_regions, gradient_regions, relu_regions]| {
                input_layout.split(input, input_regions);
                output_layout.split(gradient, gradient_regions);
                relu_output.inspect(|relu_output| output_layout.split(relu_output, relu_regions));
                let regions = Operands {
                    input: input_regions,
                    gradient: gradient_regions,
                    relu_output: relu_output.and(Some(&*relu_regions)),
                    input_gradient: input_gradient.is_some().then_some(&mut *input_gradient_regions),
                };
                self.backward_groups(regions, weights, bias);
                if let Some(full_gradient) = input_gradient {
                    input_layout.merge(input_gradient_regions, full_gradient);
                }
            },
        );
    }

    /// Each thread gets one fixed task, so that the summation order is deterministic.
    fn backward_groups(&self, mut batch: Operands, weights: &mut [f32], bias: &mut [f32]) {
        let (lanes, out_channels) = (self.simd_level.lanes(), self.params.out_channels);
        let group_count = batch.input.len() / (self.params.input_shape.element_count() * lanes);
        let groups_per_task = group_count.div_ceil(rayon::current_num_threads());
        let part_channels = self.compute_part_channels(group_count);
        let (input_len, channel_len) = (
            groups_per_task * self.params.input_shape.element_count() * lanes,
            groups_per_task * self.params.output_shape().pixel_count() * lanes,
        );
        // Every part contributes to the whole input gradient, so all but the first write to scratch memory.
        let part_count = out_channels.div_ceil(part_channels);
        let scratch_len = batch.input_gradient.as_ref().map_or(0, |values| (part_count - 1) * values.len());
        let sums: Vec<_> = with_scratch([scratch_len], |[part_gradients]| {
            let buffers =
                batch.input_gradient.as_deref_mut().into_iter().chain(part_gradients.chunks_mut(batch.input.len()));
            let mut input_gradients = buffers.flat_map(|values| values.chunks_mut(input_len));
            let mut tasks = Vec::new();
            for channels in (0..part_count).map(|part| self.select_part_channels(part, part_channels)) {
                for (index, input) in batch.input.chunks(input_len).enumerate() {
                    // Channels are split only if a task has one group, in which a part is contiguous.
                    let start = (index * out_channels + channels.start) * channel_len;
                    let range = start..batch.gradient.len().min(start + channels.len() * channel_len);
                    let (gradient, relu_output) =
                        (&batch.gradient[range.clone()], batch.relu_output.map(|values| &values[range]));
                    let input_gradient = input_gradients.next();
                    tasks.push((Operands { input, gradient, relu_output, input_gradient }, channels.clone()));
                }
            }
            let sums =
                tasks.into_par_iter().map(|(operands, channels)| self.backward_part(operands, channels)).collect();
            if let Some(input_gradient) = batch.input_gradient.filter(|_| part_count > 1) {
                add_tensors(input_gradient, part_gradients);
            }
            sums
        });
        reduce_partial_sums(&sums, out_channels, weights, bias);
    }

    fn backward_part(&self, mut operands: Operands, channels: Range<usize>) -> PartialSums {
        let (lanes, point_count, out_channels) = (self.simd_level.lanes(), self.tiling.point_count, channels.len());
        let (input_transform, output_transform) = self.create_tile_transforms(out_channels);
        let params = ConvParams { out_channels, ..self.params };
        let weight_gradient =
            WeightGradient::new(self.simd_level, params, &self.tiling, self.block_tiles, &self.filter_transform);
        let lens = [
            input_transform.layout.len,
            output_transform.layout.len,
            input_transform.staging_len(),
            weight_gradient.sums_len(),
            weight_gradient.scratch_len(),
        ];
        with_scratch(lens, |[input_tiles, output_tiles, staging, sums, scratch]| {
            let mut bias = vec![0.0; out_channels * lanes];
            let group_count = operands.input.len() / (params.input_shape.element_count() * lanes);
            for (index, block) in self.tiling.iter_blocks(group_count, self.block_tiles).enumerate() {
                let columns = block.tile_count * lanes;
                output_transform.transform_gradient_tiles(
                    operands.gradient,
                    operands.relu_output,
                    &block,
                    output_tiles,
                    staging,
                );
                let summed = output_transform
                    .point_matrix(output_tiles, winograd::find_summing_point(point_count) * (point_count + 1));
                add_row_vectors(self.simd_level, summed, columns, &mut bias);
                input_transform.transform_input_tiles(operands.input, &block, input_tiles, staging);
                let gemm = Gemm { rows: self.tiling.input_count, depth: out_channels, columns, accumulate: false };
                for (point, sums) in sums.chunks_mut(weight_gradient.matrix_len()).enumerate() {
                    weight_gradient.accumulate_block(
                        sums,
                        index > 0,
                        input_transform.point_matrix(input_tiles, point),
                        output_transform.point_matrix(output_tiles, point),
                        columns,
                        scratch,
                    );
                    if operands.input_gradient.is_some() {
                        let weights = self.weights_at_point(point).columns_from(channels.start);
                        gemm.run(
                            self.simd_level,
                            input_transform.point_matrix_mut(input_tiles, point),
                            weights.as_strided().with_prefetch(self.matrix_len()),
                            output_transform.point_matrix(output_tiles, point),
                        );
                    }
                }
                if let Some(input_gradient) = &mut operands.input_gradient {
                    input_transform.inverse_transform_gradient_tiles(input_gradient, &block, input_tiles, staging);
                }
            }
            let bias = bias.chunks(lanes).map(|sum| sum.iter().sum()).collect();
            PartialSums { channels, weights: weight_gradient.inverse_transform(sums, scratch), bias }
        })
    }
}

/// Adds each of `addends`, which are consecutive and have the length of `sums`.
fn add_tensors(sums: &mut [f32], addends: &[f32]) {
    let (tensor_len, chunk_len) = (sums.len(), compute_items_per_task(1));
    sums.par_chunks_mut(chunk_len).enumerate().for_each(|(index, sums)| {
        addends.chunks(tensor_len).for_each(|addend| add_values(sums, &addend[index * chunk_len..]));
    });
}

/// `weights` and `bias` may each be empty.
fn reduce_partial_sums(parts: &[PartialSums], out_channels: usize, weights: &mut [f32], bias: &mut [f32]) {
    let rows_per_task = compute_items_per_task(out_channels);
    weights.par_chunks_mut(rows_per_task * out_channels).enumerate().for_each(|(task, weights)| {
        weights.fill(0.0);
        for PartialSums { channels, weights: part_weights, .. } in parts {
            let part_rows = part_weights.chunks(channels.len()).skip(task * rows_per_task);
            for (row, part_row) in weights.chunks_mut(out_channels).zip(part_rows) {
                add_values(&mut row[channels.start..], part_row);
            }
        }
    });
    bias.fill(0.0);
    for part in parts {
        add_values(bias.get_mut(part.channels.clone()).unwrap_or_default(), &part.bias);
    }
}

fn add_values(sums: &mut [f32], values: &[f32]) {
    sums.iter_mut().zip(values).for_each(|(sum, value)| *sum += value);
}
