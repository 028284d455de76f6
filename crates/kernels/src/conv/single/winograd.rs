//! Winograd convolution, for a stride of 1 and at least one vector of input channels.

use rayon::prelude::*;

use super::epilogue::{FusedActivation, MIN_TASK_MACS};
use super::packed_weights::PackedWeights;
use super::panel::Panel;
use super::transform::{BandEpilogue, TileBand};
use crate::SimdLevel;
use crate::buffer::{compute_row_stride, with_scratch};
use crate::conv::params::ConvParams;
use crate::conv::tiling::{CACHE_BYTES, WINOGRAD_VARIANTS};
use crate::simd::MAX_LANES;

/// Loading a weight from the last-level cache costs about as much as applying it to this many tiles.
const WEIGHT_FETCH_COST_TILES: usize = 4;
/// The same for a weight from main memory, whose load overlaps the arithmetic.
const MEMORY_FETCH_COST_TILES: usize = 12;
/// A network with a layer of more weights than this does not stay in the last-level cache.
const MAX_CACHED_WEIGHTS: usize = 2 << 20;
/// The cost in multiply-adds of computing one transformed weight, including the page faults of new memory.
const WEIGHT_TRANSFORM_COST: usize = 100;

static ZERO_BIAS: [f32; 4 * MAX_LANES] = [0.0; 4 * MAX_LANES];

/// The point count and the output tile size along one axis.
type Variant = (usize, usize);

/// It is parallelized over output rows or over weight panels.
pub(super) struct WinogradConv {
    simd_level: SimdLevel,
    params: ConvParams,
    variant: Variant,
    packed_weights: PackedWeights,
    /// The bias, zero-padded to a multiple of the panel width.
    bias: Vec<f32>,
    activation: FusedActivation,
}

pub(super) fn list_variants(simd_level: SimdLevel, params: ConvParams) -> impl Iterator<Item = Variant> {
    let is_supported = params.stride == 1 && params.input_shape.channels >= simd_level.lanes();
    WINOGRAD_VARIANTS.into_iter().filter(move |&(point_count, tile_size)| {
        is_supported && point_count > 1 && point_count - tile_size + 1 == params.kernel_size
    })
}

fn estimate_product_cost(tile_count: usize, weight_count: usize) -> usize {
    let min_tile_count = if weight_count > MAX_CACHED_WEIGHTS { MEMORY_FETCH_COST_TILES } else { 0 };
    (tile_count + WEIGHT_FETCH_COST_TILES).max(min_tile_count) * weight_count
}

/// Returns the cheapest variant, or `None` if direct convolution is cheaper. Costs are in multiply-adds.
pub(super) fn select_variant(simd_level: SimdLevel, params: ConvParams, image_count: Option<usize>) -> Option<Variant> {
    let (output, channels) = (params.output_shape(), params.input_shape.channels);
    let estimate_cost = |&(point_count, tile_size): &Variant| {
        let tile_count = output.width.div_ceil(tile_size) * output.height.div_ceil(tile_size);
        let weight_count = point_count.pow(2) * channels * output.channels;
        let setup_cost = image_count.map_or(0, |count| weight_count * WEIGHT_TRANSFORM_COST / count);
        let transform_cost = point_count.pow(2) * tile_count * (channels + output.channels) * (8 + point_count);
        estimate_product_cost(tile_count, weight_count) + transform_cost + setup_cost
    };
    let direct_cost = estimate_product_cost(output.width * output.height, params.weight_count());
    list_variants(simd_level, params).min_by_key(estimate_cost).filter(|variant| estimate_cost(variant) < direct_cost)
}

impl WinogradConv {
    pub fn new(
        simd_level: SimdLevel,
        params: ConvParams,
        variant: Variant,
        weights: &[f32],
        [scales, bias]: [&[f32]; 2],
        activation: FusedActivation,
    ) -> Self {
        let mut taps = PackedWeights::new(simd_level, weights, params.kernel_size.pow(2), params.out_channels);
        taps.scale_columns(scales);
        let packed_weights = taps.transform_to_winograd(variant.0, params.kernel_size);
        Self { simd_level, params, variant, bias: packed_weights.pad_columns(bias), packed_weights, activation }
    }

    pub fn forward(&self, input: &[f32], output: &mut [f32]) {
        let (shape, (point_count, tile_size), packed_weights) =
            (self.params.output_shape(), self.variant, &self.packed_weights);
        let (point_count, panel_count, row_len) =
            (point_count.pow(2), packed_weights.panel_count(), shape.width * shape.channels);
        let &PackedWeights { depth, panel_width, .. } = packed_weights;
        let padded_channels = shape.channels.next_multiple_of(self.simd_level.lanes());
        let band_rows = self.compute_band_rows();
        let parallelizes_panels = shape.height.div_ceil(band_rows) < rayon::current_num_threads();
        let epilogue = BandEpilogue { bias: &self.bias, activation: self.activation, panel_width, panel_count };
        output.par_chunks_mut(band_rows * row_len).enumerate().for_each(|(index, output)| {
            let band =
                TileBand::new(self.params, tile_size, index * band_rows..index * band_rows + output.len() / row_len);
            let offsets: Vec<_> = (0..band.tile_count()).map(|tile| tile * compute_row_stride(depth)).collect();
            let (inputs_len, sums_len) = (
                compute_row_stride(band.tile_count() * compute_row_stride(depth)),
                compute_row_stride(band.tile_count() * panel_width),
            );
            with_scratch([point_count * inputs_len, point_count * panel_count * sums_len], |[inputs, sums]| {
                band.transform_input_tiles(self.simd_level, self.variant, input, inputs, inputs_len);
                let multiply_panel = |(panel, sums): (usize, &mut [f32])| {
                    let tiles = &inputs[panel / panel_count * inputs_len..][..inputs_len];
                    let panel = Panel {
                        input: tiles.as_ptr(),
                        weights: packed_weights.get_panel(panel).as_ptr(),
                        bias: ZERO_BIAS[..panel_width].as_ptr(),
                        run_count: 1,
                        run_len: depth,
                        run_stride: 0,
                        output_stride: panel_width,
                        column_count: panel_width.min(padded_channels - panel % panel_count * panel_width),
                        activation: FusedActivation::IDENTITY,
                    };
                    // SAFETY: `inputs_len` and `sums_len` hold a row for each of the tiles.
                    unsafe { panel.multiply(self.simd_level, &offsets, sums[..sums_len].as_mut_ptr()) };
                };
                if parallelizes_panels {
                    let min_panels_per_task =
                        MIN_TASK_MACS.div_ceil((band.tile_count() + WEIGHT_FETCH_COST_TILES) * depth * panel_width);
                    sums.par_chunks_mut(sums_len)
                        .enumerate()
                        .with_min_len(min_panels_per_task)
                        .for_each(multiply_panel);
                } else {
                    sums.chunks_mut(sums_len).enumerate().for_each(multiply_panel);
                }
                band.inverse_transform_output_tiles(self.simd_level, self.variant, epilogue, sums, sums_len, output);
            });
        });
    }

    /// Returns the number of output rows in a band: enough to amortize loading the weights, and more if the band fits
    /// in cache and each thread still gets one.
    fn compute_band_rows(&self) -> usize {
        let (shape, (point_count, tile_size), depth) =
            (self.params.output_shape(), self.variant, self.packed_weights.depth);
        let (tile_columns, tile_rows) = (shape.width.div_ceil(tile_size), shape.height.div_ceil(tile_size));
        let max_cached_rows =
            CACHE_BYTES / (point_count.pow(2) * tile_columns * (depth + shape.channels) * size_of::<f32>());
        let min_rows = (2 * WEIGHT_FETCH_COST_TILES)
            .max(MIN_TASK_MACS / (point_count.pow(2) * depth * shape.channels))
            .div_ceil(tile_columns);
        let rows = max_cached_rows.min(tile_rows.div_ceil(rayon::current_num_threads())).max(min_rows);
        tile_rows.div_ceil(tile_rows.div_ceil(rows)) * tile_size
    }
}
