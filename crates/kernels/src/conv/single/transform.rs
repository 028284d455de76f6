//! Transforms a band of tiles between a feature map and the Winograd domain, one vector of channels at a time.

use std::ops::Range;

use fearless_simd::prelude::*;

use super::epilogue::{FusedActivation, store_prefix};
use crate::SimdLevel;
use crate::buffer::compute_row_stride;
use crate::conv::params::ConvParams;
use crate::conv::tiling::with_variant;
use crate::conv::winograd::{to_pixels, to_points};
use crate::simd::{Isa, with_isa};

/// The tiles that cover a range of output rows, in row-major order.
pub(super) struct TileBand {
    params: ConvParams,
    /// The width and height of a tile in output pixels.
    tile_size: usize,
    rows: Range<usize>,
    tiles_per_row: usize,
}

/// The layout of a band's matrix products, and the operations that follow their inverse transform.
#[derive(Clone, Copy)]
pub(super) struct BandEpilogue<'a> {
    pub panel_width: usize,
    pub panel_count: usize,
    /// The bias, zero-padded to a multiple of the lane count.
    pub bias: &'a [f32],
    pub activation: FusedActivation,
}

impl TileBand {
    pub fn new(params: ConvParams, tile_size: usize, rows: Range<usize>) -> Self {
        Self { params, tile_size, rows, tiles_per_row: params.output_shape().width.div_ceil(tile_size) }
    }

    pub fn tile_count(&self) -> usize {
        self.tiles_per_row * self.rows.len().div_ceil(self.tile_size)
    }

    /// Returns the first output row and column of `tile`.
    fn tile_origin(&self, tile: usize) -> (usize, usize) {
        (self.rows.start + tile / self.tiles_per_row * self.tile_size, tile % self.tiles_per_row * self.tile_size)
    }

    /// Writes one tiles × inputs matrix for each point, `point_stride` values apart.
    pub fn transform_input_tiles(
        &self,
        simd_level: SimdLevel,
        variant: (usize, usize),
        feature_map: &[f32],
        inputs: &mut [f32],
        point_stride: usize,
    ) {
        let channels = self.params.input_shape.channels;
        assert!(feature_map.len() == self.params.input_shape.element_count() && channels >= simd_level.lanes());
        assert!(
            self.tile_count() * compute_row_stride(channels) <= point_stride
                && variant.0.pow(2) * point_stride <= inputs.len()
        );
        // SAFETY: the buffer lengths are asserted above.
        with_variant!(variant, N, _M => with_isa!(simd_level, isa => unsafe {
            self.transform_input_tiles_simd::<_, N>(isa, feature_map, inputs, point_stride)
        }));
    }

    /// Writes the input patch of each output pixel as a row of `patches` (im2col).
    pub fn copy_patches(&self, feature_map: &[f32], patches: &mut [f32]) {
        let (ConvParams { input_shape: input, kernel_size, stride, .. }, padding) =
            (self.params, self.params.padding());
        let patch_row_len = kernel_size * input.channels;
        for (tile, patch) in
            patches.chunks_mut(compute_row_stride(kernel_size * patch_row_len)).take(self.tile_count()).enumerate()
        {
            let (top, left) = self.tile_origin(tile);
            let (top, left) = (top * stride, left * stride);
            let columns = padding.saturating_sub(left)..kernel_size.min(input.width + padding - left);
            if columns.len() < kernel_size || top < padding || top + kernel_size > input.height + padding {
                patch.fill(0.0);
            }
            for row in padding.saturating_sub(top)..kernel_size.min(input.height + padding - top) {
                let offset = ((top + row - padding) * input.width + left + columns.start - padding) * input.channels;
                let values = &feature_map[offset..][..columns.len() * input.channels];
                copy_short(values, &mut patch[row * patch_row_len + columns.start * input.channels..][..values.len()]);
            }
        }
    }

    #[inline(always)]
    unsafe fn transform_input_tiles_simd<I: Isa, const N: usize>(
        &self,
        isa: I,
        feature_map: &[f32],
        inputs: &mut [f32],
        point_stride: usize,
    ) {
        let (shape, padding, zero) = (self.params.input_shape, self.params.padding(), isa.splat(0.0));
        let padding_pixel = vec![0.0; shape.channels];
        for tile in 0..self.tile_count() {
            let ((top, left), mut pixels) = (self.tile_origin(tile), [[padding_pixel.as_ptr(); N]; N]);
            for row in 0..N {
                for column in 0..N {
                    let (y, x) = ((top + row).wrapping_sub(padding), (left + column).wrapping_sub(padding));
                    if y < shape.height && x < shape.width {
                        pixels[column][row] = feature_map.as_ptr().wrapping_add((y * shape.width + x) * shape.channels);
                    }
                }
            }
            for channel in (0..shape.channels).step_by(I::LANES) {
                // The last vector overlaps the previous one, which avoids a scalar remainder loop.
                let channel = channel.min(shape.channels - I::LANES);
                let mut staged = [[zero; N]; N];
                // SAFETY: each pixel has `channels` values, and the caller has checked the lengths.
                unsafe {
                    for column in 0..N {
                        let mut line = [zero; N];
                        for row in 0..N {
                            line[row] = isa.load(pixels[column][row].add(channel));
                        }
                        let points = to_points::<I, N, N>(isa, line);
                        for row in 0..N {
                            staged[row][column] = points[row];
                        }
                    }
                    let destination = inputs.as_mut_ptr().add(tile * compute_row_stride(shape.channels) + channel);
                    for row in 0..N {
                        let points = to_points::<I, N, N>(isa, staged[row]);
                        for column in 0..N {
                            isa.store(destination.add((row * N + column) * point_stride), points[column]);
                        }
                    }
                }
            }
        }
    }

    /// Inverse-transforms `sums`, whose panels are `panel_stride` values apart, into the band's output `rows`.
    pub fn inverse_transform_output_tiles(
        &self,
        simd_level: SimdLevel,
        variant: (usize, usize),
        epilogue: BandEpilogue,
        sums: &[f32],
        panel_stride: usize,
        rows: &mut [f32],
    ) {
        assert!(self.tile_count() * epilogue.panel_width <= panel_stride);
        assert!(variant.0.pow(2) * epilogue.panel_count * panel_stride <= sums.len());
        // SAFETY: the buffer lengths are asserted above.
        with_variant!(variant, N, M => with_isa!(simd_level, isa => unsafe {
            self.inverse_transform_output_tiles_simd::<_, N, M>(isa, epilogue, sums, panel_stride, rows)
        }));
    }

    #[inline(always)]
    unsafe fn inverse_transform_output_tiles_simd<I: Isa, const N: usize, const M: usize>(
        &self,
        isa: I,
        epilogue: BandEpilogue,
        sums: &[f32],
        panel_stride: usize,
        rows: &mut [f32],
    ) {
        let (shape, panel_width, zero) = (self.params.output_shape(), I::TILE_VECTORS * I::LANES, isa.splat(0.0));
        let point_stride = epilogue.panel_count * panel_stride;
        for tile in 0..self.tile_count() {
            let (top, left) = self.tile_origin(tile);
            for channel in (0..shape.channels).step_by(I::LANES) {
                let offset = channel / panel_width * panel_stride + tile * panel_width + channel % panel_width;
                let mut staged = [[zero; N]; M];
                for column in 0..N {
                    let mut points = [zero; N];
                    for row in 0..N {
                        // SAFETY: the caller has checked the lengths.
                        points[row] =
                            unsafe { isa.load(sums.as_ptr().add(offset + (row * N + column) * point_stride)) };
                    }
                    let line = to_pixels::<I, N, M>(isa, points);
                    for row in 0..M {
                        staged[row][column] = line[row];
                    }
                }
                let bias = I::Vector::from_slice(isa.simd(), &epilogue.bias[channel..][..I::LANES]);
                for row in 0..M.min(self.rows.end - top) {
                    let mut pixels = to_pixels::<I, N, M>(isa, staged[row]);
                    for column in 0..M {
                        pixels[column] += bias;
                    }
                    epilogue.activation.apply(isa, &mut pixels);
                    for column in 0..M.min(shape.width - left) {
                        let pixel_offset =
                            ((top + row - self.rows.start) * shape.width + left + column) * shape.channels;
                        let value = pixels[column];
                        if channel + I::LANES <= shape.channels {
                            value.store_slice(&mut rows[pixel_offset + channel..][..I::LANES]);
                        } else {
                            store_prefix::<I>(value, &mut rows[pixel_offset + channel..pixel_offset + shape.channels]);
                        }
                    }
                }
            }
        }
    }
}

/// Copies short slices inline, because a call to `memcpy` would cost more than the copy.
#[inline(always)]
fn copy_short(source: &[f32], destination: &mut [f32]) {
    #[inline(always)]
    fn copy_from_both_ends<const N: usize>(source: &[f32], destination: &mut [f32]) {
        let last = source.len() - N;
        destination[..N].copy_from_slice(&source[..N]);
        destination[last..last + N].copy_from_slice(&source[last..last + N]);
    }
    match source.len() {
        2..4 => copy_from_both_ends::<2>(source, destination),
        4..8 => copy_from_both_ends::<4>(source, destination),
        8..16 => copy_from_both_ends::<8>(source, destination),
        16..32 => copy_from_both_ends::<16>(source, destination),
        _ => destination.copy_from_slice(source),
    }
}
