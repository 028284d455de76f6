//! Depthwise convolution, in tiles of adjacent output pixels that share their input vectors.

use std::hint::select_unpredictable;
use std::ops::Range;

use fearless_simd::prelude::*;
use rayon::prelude::*;

use super::epilogue::{FusedActivation, MIN_TASK_MACS, store_prefix};
use crate::SimdLevel;
use crate::conv::params::ConvParams;
use crate::simd::{Isa, MAX_LANES, with_isa};

/// A multiply-add takes about this many times as long as in a matrix product.
const RELATIVE_MAC_COST: usize = 2;

static PADDING: [f32; MAX_LANES] = [0.0; MAX_LANES];

/// Is `for $column in 0..$count`, unrolled so that the sums stay in registers. The compiler does not unroll it.
macro_rules! for_each_column {
    ($column:ident in $count:expr => $body:block) => {
        for_each_column!($column in $count => $body; 0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16)
    };
    ($column:ident in $count:expr => $body:block; $($index:literal)*) => {
        $(let $column: usize = $index;
        if $column < $count $body)*
    };
}

/// Computes the output rows from a given first row.
type BandKernel = fn(&DepthwiseConv, &[f32], usize, &mut [f32]);

pub(super) struct DepthwiseConv {
    simd_level: SimdLevel,
    params: ConvParams,
    /// The weights in kernel row, kernel column, channel order.
    weights: Vec<f32>,
    bias: Vec<f32>,
    activation: FusedActivation,
}

impl DepthwiseConv {
    pub fn new(
        simd_level: SimdLevel,
        params: ConvParams,
        weights: &[f32],
        [scales, bias]: [&[f32]; 2],
        activation: FusedActivation,
    ) -> Self {
        let weights = weights.iter().zip(scales.iter().cycle()).map(|(weight, scale)| weight * scale).collect();
        Self { simd_level, params, weights, bias: bias.into(), activation }
    }

    pub fn forward(&self, input: &[f32], output: &mut [f32]) {
        let (shape, tap_count) = (self.params.output_shape(), self.params.kernel_size.pow(2));
        assert!(input.len() == self.params.input_shape.element_count() && output.len() == shape.element_count());
        assert!(self.weights.len() == tap_count * shape.channels && self.bias.len() == shape.channels);
        let task_count =
            (RELATIVE_MAC_COST * tap_count * output.len() / MIN_TASK_MACS).clamp(1, rayon::current_num_threads());
        let (band_rows, row_len) = (shape.height.div_ceil(task_count), shape.width * shape.channels);
        output.par_chunks_mut(band_rows * row_len).enumerate().for_each(|(band, rows)| {
            let first_row = band * band_rows;
            match (self.params.kernel_size, self.params.stride) {
                _ if shape.channels < self.simd_level.lanes() => self.compute_untiled(input, first_row, rows),
                (3, 1) => self.select_tile_width::<3, 1>()(self, input, first_row, rows),
                (3, 2) => self.select_tile_width::<3, 2>()(self, input, first_row, rows),
                (5, 1) => self.select_tile_width::<5, 1>()(self, input, first_row, rows),
                (5, 2) => self.select_tile_width::<5, 2>()(self, input, first_row, rows),
                _ => self.compute_untiled(input, first_row, rows),
            }
        });
    }

    /// Returns the kernel whose tiles cover a row with the fewest loads.
    fn select_tile_width<const SIZE: usize, const STRIDE: usize>(&self) -> BandKernel {
        let width = self.params.output_shape().width;
        let kernels: [(usize, BandKernel); 3] = [
            (7, Self::compute_tiled::<SIZE, STRIDE, 7>),
            (5, Self::compute_tiled::<SIZE, STRIDE, 5>),
            (3, Self::compute_tiled::<SIZE, STRIDE, 3>),
        ];
        let candidates = kernels.into_iter().filter(|&(pixel_count, _)| pixel_count <= width);
        let cheapest = candidates.min_by_key(|&(pixel_count, _)| width.div_ceil(pixel_count) * (pixel_count + 2));
        cheapest.map_or(Self::compute_untiled, |(_, kernel)| kernel)
    }

    fn compute_untiled(&self, input: &[f32], first_row: usize, rows: &mut [f32]) {
        let shape = self.params.output_shape();
        for (y, row) in (first_row..).zip(rows.chunks_mut(shape.width * shape.channels)) {
            with_isa!(self.simd_level, isa => self.compute_pixels(isa, input, y, row));
        }
    }

    /// Returns the taps along one axis that are inside an input of `length`, for the output at `coordinate`.
    #[inline(always)]
    fn list_valid_taps(&self, coordinate: usize, length: usize) -> Range<usize> {
        let (start, padding) = (coordinate * self.params.stride, self.params.padding());
        padding.saturating_sub(start)..self.params.kernel_size.min(length + padding - start)
    }

    /// Computes an output row for any parameters.
    #[inline(always)]
    fn compute_pixels<I: Isa>(&self, isa: I, input: &[f32], y: usize, row: &mut [f32]) {
        let (ConvParams { input_shape: shape, kernel_size, stride, .. }, padding) =
            (self.params, self.params.padding());
        for (x, sums) in row.chunks_mut(shape.channels).enumerate() {
            sums.copy_from_slice(&self.bias);
            for tap_y in self.list_valid_taps(y, shape.height) {
                for tap_x in self.list_valid_taps(x, shape.width) {
                    let pixel = (y * stride + tap_y - padding) * shape.width + x * stride + tap_x - padding;
                    let weights = &self.weights[(tap_y * kernel_size + tap_x) * shape.channels..];
                    for ((sum, value), weight) in sums.iter_mut().zip(&input[pixel * shape.channels..]).zip(weights) {
                        *sum += value * weight;
                    }
                }
            }
        }
        for chunk in row.chunks_mut(I::LANES) {
            let mut lanes = [0.0; MAX_LANES];
            lanes[..chunk.len()].copy_from_slice(chunk);
            let mut vectors = [I::Vector::from_slice(isa.simd(), &lanes[..I::LANES])];
            self.activation.apply(isa, &mut vectors);
            store_prefix::<I>(vectors[0], chunk);
        }
    }

    /// The last tile of a row overlaps the previous one.
    fn compute_tiled<const SIZE: usize, const STRIDE: usize, const PIXELS: usize>(
        &self,
        input: &[f32],
        first_row: usize,
        rows: &mut [f32],
    ) {
        let shape = self.params.output_shape();
        assert!((SIZE, STRIDE) == (self.params.kernel_size, self.params.stride));
        assert!(PIXELS <= shape.width && shape.channels >= self.simd_level.lanes());
        with_isa!(self.simd_level, isa => {
            for (y, row) in (first_row..shape.height).zip(rows.chunks_exact_mut(shape.width * shape.channels)) {
                for x in (0..shape.width).step_by(PIXELS) {
                    // SAFETY: the conditions are asserted above, and the lengths in `forward`.
                    unsafe { self.compute_tile::<_, SIZE, STRIDE, PIXELS>(isa, input, y, x.min(shape.width - PIXELS), row) };
                }
            }
        });
    }

    /// Computes all channels of the `PIXELS` outputs from column `x` of row `y`.
    ///
    /// # Safety
    /// The outputs must be inside `row`, and there must be at least one vector of channels.
    #[inline(always)]
    unsafe fn compute_tile<I: Isa, const SIZE: usize, const STRIDE: usize, const PIXELS: usize>(
        &self,
        isa: I,
        input: &[f32],
        y: usize,
        x: usize,
        row: &mut [f32],
    ) {
        let (shape, padding, column_count) = (self.params.input_shape, SIZE / 2, (PIXELS - 1) * STRIDE + SIZE);
        let (channels, tap_rows) = (shape.channels, self.list_valid_taps(y, shape.height));
        let valid_columns = padding.saturating_sub(x * STRIDE)..shape.width + padding - x * STRIDE;
        let first_pixel = ((y * STRIDE + tap_rows.start - padding) * shape.width + x * STRIDE).wrapping_sub(padding);
        let (source, destination) = (input.as_ptr().wrapping_add(first_pixel.wrapping_mul(channels)), row.as_mut_ptr());
        let (all_weights, bias, activation) = (self.weights.as_ptr(), self.bias.as_ptr(), self.activation);
        for channel in (0..channels).step_by(I::LANES) {
            // The last vector overlaps the previous one, which avoids a scalar remainder loop.
            let channel = channel.min(channels - I::LANES);
            unsafe {
                let (mut sums, mut source) = ([isa.load(bias.add(channel)); PIXELS], source.wrapping_add(channel));
                for tap_y in tap_rows.clone() {
                    let mut weights = [isa.splat(0.0); SIZE];
                    for tap in 0..SIZE {
                        weights[tap] = isa.load(all_weights.add((tap_y * SIZE + tap) * channels + channel));
                    }
                    for_each_column!(column in column_count => {
                        // Only the outer columns can be padding, so the other conditions are constant.
                        let is_inside = (column >= padding || column >= valid_columns.start)
                            && (column < column_count - padding || column < valid_columns.end);
                        let address = source.wrapping_add(column * channels);
                        let value = isa.load(select_unpredictable(is_inside, address, PADDING.as_ptr()));
                        for tap in 0..SIZE {
                            let pixel = column.wrapping_sub(tap) / STRIDE;
                            if pixel < PIXELS && pixel * STRIDE + tap == column {
                                sums[pixel] = isa.multiply_add(sums[pixel], value, weights[tap]);
                            }
                        }
                    });
                    source = source.wrapping_add(shape.width * channels);
                }
                activation.apply(isa, &mut sums);
                for pixel in 0..PIXELS {
                    isa.store(destination.add((x + pixel) * channels + channel), sums[pixel]);
                }
            }
        }
    }
}
