//! The forward pass of [`Conv`].

use std::ops::Range;

use rayon::prelude::*;

use super::Conv;
use super::spatial_split::SpatialSplit;
use super::transform::Epilogue;
use crate::buffer::with_scratch;
use crate::gemm::Gemm;
use crate::{Pool, Tensor};

impl Conv {
    pub fn forward(&self, input: &Tensor, output: &mut Tensor) {
        self.assert_shapes(input, output);
        let pool = if self.has_fused_pool { Pool::MAX_2X2 } else { Pool::NONE };
        output.assert_shape(pool.output_shape(self.full_params().output_shape()), input);
        let Some(SpatialSplit { input_layout, output_layout, .. }) = &self.spatial_split else {
            return self.forward_groups(&input.values, &mut output.values);
        };
        with_scratch([input_layout.len(), output_layout.len()], |[input_regions, output_regions]| {
            input_layout.split(&input.values, input_regions);
            self.forward_groups(input_regions, output_regions);
            output_layout.merge(output_regions, &mut output.values);
        });
    }

    fn forward_groups(&self, input: &[f32], output: &mut [f32]) {
        let input_len = self.params.input_shape.element_count() * self.simd_level.lanes();
        let (group_count, out_channels) = (input.len() / input_len, self.params.out_channels);
        let groups_per_task =
            self.block_tiles.div_ceil(self.tiling.tile_count()).min(group_count.div_ceil(rayon::current_num_threads()));
        // Channels are split only if a task has one group, in which a part is contiguous.
        let (part_channels, channel_len) =
            (self.compute_part_channels(group_count), groups_per_task * output.len() / (group_count * out_channels));
        let tasks =
            input.par_chunks(groups_per_task * input_len).zip(output.par_chunks_mut(out_channels * channel_len));
        tasks.for_each(|(input, output)| {
            output.par_chunks_mut(part_channels * channel_len).enumerate().for_each(|(part, output)| {
                self.forward_part(input, self.select_part_channels(part, part_channels), output);
            });
        });
    }

    /// Computes the output `channels` of the groups in `input`.
    fn forward_part(&self, input: &[f32], channels: Range<usize>, output: &mut [f32]) {
        let epilogue = Epilogue {
            bias: &self.bias[channels.clone()],
            lower_bound: if self.relu { 0.0 } else { f32::NEG_INFINITY },
            has_fused_pool: self.has_fused_pool,
        };
        let (input_transform, output_transform) = self.create_tile_transforms(channels.len());
        let lanes = self.simd_level.lanes();
        let group_count = input.len() / (self.params.input_shape.element_count() * lanes);
        let lens = [input_transform.layout.len, output_transform.layout.len, input_transform.staging_len()];
        with_scratch(lens, |[input_tiles, output_tiles, staging]| {
            for block in self.tiling.iter_blocks(group_count, self.block_tiles) {
                input_transform.transform_input_tiles(input, &block, input_tiles, staging);
                let (depth, columns) = (self.tiling.input_count, block.tile_count * lanes);
                let gemm = Gemm { rows: channels.len(), depth, columns, accumulate: false };
                for point in 0..self.tiling.point_count.pow(2) {
                    let weights = self.weights_at_point(point).columns_from(channels.start);
                    gemm.run(
                        self.simd_level,
                        output_transform.point_matrix_mut(output_tiles, point),
                        weights.transposed().with_prefetch(self.matrix_len()),
                        input_transform.point_matrix(input_tiles, point),
                    );
                }
                output_transform.inverse_transform_output_tiles(output, epilogue, &block, output_tiles, staging);
            }
        });
    }
}
