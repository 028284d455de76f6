//! Transforms strips of tiles between feature maps and the Winograd domain, one axis at a time.

use std::ops::Range;

use fearless_simd::prelude::*;

use super::tiling::{BlockLayout, MAX_STRIP_PIXELS, TileBlock, TileStrip, Tiling, with_variant};
use super::winograd::{MAX_POINTS, to_pixels, to_points};
use crate::gemm::MatrixView;
use crate::simd::{Isa, prefetch, with_isa};
use crate::{Pool, Shape, SimdLevel};

/// The row stride of the staging buffer in vectors: a strip's outputs plus the overlap of the largest kernel.
const STAGING_STRIDE: usize = MAX_STRIP_PIXELS + 4;

/// The Winograd transform of a convolution's input or output, with the tile geometry and the block layout.
pub(super) struct TileTransform<'a> {
    pub simd_level: SimdLevel,
    pub tiling: &'a Tiling,
    pub shape: Shape,
    pub layout: BlockLayout,
    pub stride: usize,
    /// The pixel coordinate of each subkernel's first tile along one axis.
    pub origins: Vec<isize>,
}

/// The operations that follow the inverse transform of the output tiles.
#[derive(Clone, Copy)]
pub(super) struct Epilogue<'a> {
    pub bias: &'a [f32],
    pub lower_bound: f32,
    /// Whether 2×2 max pooling is applied.
    pub has_fused_pool: bool,
}

/// The part of a strip that is inside the feature map.
struct StripWindow<const ROWS: usize> {
    /// For each row inside the feature map, the offset in the plane of its first column that is inside the feature map.
    rows: [Option<usize>; ROWS],
    columns: Range<usize>,
    span: usize,
}

impl TileTransform<'_> {
    /// Returns the length of the staging buffer: a strip that is transformed along one axis, then a padding row that
    /// substitutes for rows outside the feature map.
    pub fn staging_len(&self) -> usize {
        (MAX_POINTS + self.stride) * STAGING_STRIDE * self.simd_level.lanes()
    }

    pub fn point_matrix<'t>(&self, tiles: &'t [f32], point: usize) -> MatrixView<&'t [f32]> {
        MatrixView::new(&tiles[point * self.layout.point_stride..], self.layout.channel_stride)
    }

    pub fn point_matrix_mut<'t>(&self, tiles: &'t mut [f32], point: usize) -> MatrixView<&'t mut [f32]> {
        MatrixView::new(&mut tiles[point * self.layout.point_stride..], self.layout.channel_stride)
    }

    pub fn transform_input_tiles(
        &self,
        feature_maps: &[f32],
        block: &TileBlock,
        tiles: &mut [f32],
        staging: &mut [f32],
    ) {
        self.assert_fits(feature_maps.len(), block, tiles, staging);
        // SAFETY: the buffer lengths are asserted above.
        with_variant!(self.tiling.variant(), N, M => with_isa!(self.simd_level, isa => unsafe {
            self.transform_tiles::<_, N, M, N>(isa, feature_maps, None, block, tiles, staging)
        }));
    }

    /// Transforms the output gradient. With `relu_output`, the gradient is zeroed wherever that is not positive.
    pub fn transform_gradient_tiles(
        &self,
        feature_maps: &[f32],
        relu_output: Option<&[f32]>,
        block: &TileBlock,
        tiles: &mut [f32],
        staging: &mut [f32],
    ) {
        self.assert_fits(feature_maps.len(), block, tiles, staging);
        assert!(relu_output.is_none_or(|relu_output| relu_output.len() == feature_maps.len()));
        // SAFETY: the buffer lengths are asserted above.
        with_variant!(self.tiling.variant(), N, M => with_isa!(self.simd_level, isa => unsafe {
            self.transform_tiles::<_, N, M, M>(isa, feature_maps, relu_output, block, tiles, staging)
        }));
    }

    pub fn inverse_transform_output_tiles(
        &self,
        feature_maps: &mut [f32],
        epilogue: Epilogue,
        block: &TileBlock,
        tiles: &[f32],
        staging: &mut [f32],
    ) {
        // `pool_strip` checks the bounds of its writes, so the pooled length needs no assertion.
        self.assert_fits(if epilogue.has_fused_pool { usize::MAX } else { feature_maps.len() }, block, tiles, staging);
        // SAFETY: the buffer lengths are asserted above.
        with_variant!(self.tiling.variant(), N, M => with_isa!(self.simd_level, isa => unsafe {
            self.inverse_transform_tiles::<_, N, M, M>(isa, feature_maps, Some(epilogue), block, tiles, staging)
        }));
    }

    /// Accumulates the overlapping tiles into `feature_maps`. Blocks must be passed in order, because each one zeroes
    /// the rows that it is the first to write.
    pub fn inverse_transform_gradient_tiles(
        &self,
        feature_maps: &mut [f32],
        block: &TileBlock,
        tiles: &[f32],
        staging: &mut [f32],
    ) {
        self.assert_fits(feature_maps.len(), block, tiles, staging);
        // SAFETY: the buffer lengths are asserted above.
        with_variant!(self.tiling.variant(), N, M => with_isa!(self.simd_level, isa => unsafe {
            self.inverse_transform_tiles::<_, N, M, N>(isa, feature_maps, None, block, tiles, staging)
        }));
    }

    fn assert_fits(&self, feature_maps_len: usize, block: &TileBlock, tiles: &[f32], staging: &[f32]) {
        let (lanes, channels) = (self.simd_level.lanes(), self.shape.channels * self.origins.len().pow(2));
        let last_row = (self.tiling.point_count.pow(2) - 1) * self.layout.point_stride
            + (channels - 1) * self.layout.channel_stride;
        assert!(staging.len() >= self.staging_len());
        for strip in &block.strips {
            assert!((1..=MAX_STRIP_PIXELS).contains(&(strip.tile_count * self.tiling.output_tile_size)));
            assert!((strip.group + 1) * self.shape.element_count() * lanes <= feature_maps_len);
            assert!(last_row + (strip.block_offset + strip.tile_count) * lanes <= tiles.len());
        }
    }

    #[inline(always)]
    fn compute_window<const TILE_SIZE: usize>(
        &self,
        strip: &TileStrip,
        subkernel: usize,
        lanes: usize,
    ) -> StripWindow<TILE_SIZE> {
        let (Shape { height, width, .. }, tile_stride) = (self.shape, self.tiling.output_tile_size * self.stride);
        let top = (strip.row * tile_stride) as isize + self.origins[subkernel / self.origins.len()];
        let left = (strip.column * tile_stride) as isize + self.origins[subkernel % self.origins.len()];
        let span = (strip.tile_count - 1) * self.tiling.output_tile_size + TILE_SIZE;
        let count_columns_before =
            |edge: usize| ((edge as isize - left).max(0) as usize).div_ceil(self.stride).min(span);
        let columns = count_columns_before(0)..count_columns_before(width);
        let first_column = (left + (columns.start * self.stride) as isize) as usize;
        let rows = std::array::from_fn(|row| {
            let y = usize::try_from(top + (row * self.stride) as isize).ok()?;
            (y < height && !columns.is_empty()).then(|| (y * width + first_column) * lanes)
        });
        StripWindow { rows, columns, span }
    }

    /// Returns the rows that `strip` is the first to write.
    #[inline(always)]
    fn find_unwritten_rows(&self, strip: &TileStrip) -> Range<usize> {
        let last_origin = self.origins[self.origins.len() - 1];
        let compute_row_end = |tile_row: usize| {
            let last = ((tile_row * self.tiling.output_tile_size + self.tiling.point_count - 1) * self.stride) as isize
                + last_origin;
            (last + 1).clamp(0, self.shape.height as isize) as usize
        };
        let end = if strip.in_last_row { self.shape.height } else { compute_row_end(strip.row) };
        if strip.column > 0 { 0..0 } else { strip.row.checked_sub(1).map_or(0, compute_row_end)..end }
    }

    #[inline(always)]
    fn tile_offset(&self, strip: &TileStrip, subkernel: usize, channel: usize, lanes: usize) -> usize {
        (subkernel * self.shape.channels + channel) * self.layout.channel_stride + strip.block_offset * lanes
    }

    /// Transforms tiles of `TILE_SIZE` pixels, at a stride of `M`, into tiles of `N` points.
    #[inline(always)]
    unsafe fn transform_tiles<I: Isa, const N: usize, const M: usize, const TILE_SIZE: usize>(
        &self,
        isa: I,
        feature_maps: &[f32],
        relu_output: Option<&[f32]>,
        block: &TileBlock,
        tiles: &mut [f32],
        staging: &mut [f32],
    ) {
        let (lanes, zero, point_stride) = (I::LANES, isa.splat(0.0), self.layout.point_stride);
        let (plane_len, column_stride) = (self.shape.pixel_count() * lanes, self.stride * lanes);
        let (staging, padding_row) = staging.split_at_mut(MAX_POINTS * STAGING_STRIDE * lanes);
        padding_row.fill(0.0);
        let (staging, padding_row) = (staging.as_mut_ptr(), padding_row.as_ptr());
        for strip in &block.strips {
            for subkernel in 0..self.origins.len().pow(2) {
                let window = self.compute_window::<TILE_SIZE>(strip, subkernel, lanes);
                // SAFETY: the window is inside the feature map, and the caller has checked the lengths.
                unsafe {
                    for column in (0..window.columns.start).chain(window.columns.end..window.span) {
                        for row in 0..N {
                            isa.store(staging.add((row * STAGING_STRIDE + column) * lanes), zero);
                        }
                    }
                    for channel in 0..self.shape.channels {
                        let plane_offset = (strip.group * self.shape.channels + channel) * plane_len;
                        let (mut rows, mut relu_rows) = ([padding_row; TILE_SIZE], [padding_row; TILE_SIZE]);
                        for row in 0..TILE_SIZE {
                            if let Some(offset) = window.rows[row] {
                                rows[row] = feature_maps.as_ptr().add(plane_offset + offset);
                                relu_rows[row] =
                                    relu_output.unwrap_or(feature_maps).as_ptr().add(plane_offset + offset);
                            }
                        }
                        let mut column_offset = 0;
                        for column in window.columns.clone() {
                            let mut pixels = [zero; TILE_SIZE];
                            for row in 0..TILE_SIZE {
                                pixels[row] = isa.load(rows[row].add(column_offset));
                                prefetch(rows[row].wrapping_add(column_offset + plane_len));
                            }
                            if relu_output.is_some() {
                                for row in 0..TILE_SIZE {
                                    pixels[row] = isa
                                        .load(relu_rows[row].add(column_offset))
                                        .simd_gt(zero)
                                        .select(pixels[row], zero);
                                    prefetch(relu_rows[row].wrapping_add(column_offset + plane_len));
                                }
                            }
                            let points = to_points::<I, TILE_SIZE, N>(isa, pixels);
                            for row in 0..N {
                                isa.store(staging.add((row * STAGING_STRIDE + column) * lanes), points[row]);
                            }
                            column_offset += column_stride;
                        }
                        let tiles = tiles.as_mut_ptr().add(self.tile_offset(strip, subkernel, channel, lanes));
                        for row in 0..N {
                            for tile in 0..strip.tile_count {
                                let mut pixels = [zero; TILE_SIZE];
                                for column in 0..TILE_SIZE {
                                    pixels[column] =
                                        isa.load(staging.add((row * STAGING_STRIDE + tile * M + column) * lanes));
                                }
                                let points = to_points::<I, TILE_SIZE, N>(isa, pixels);
                                for column in 0..N {
                                    isa.store(
                                        tiles.add((row * N + column) * point_stride + tile * lanes),
                                        points[column],
                                    );
                                }
                            }
                        }
                    }
                }
            }
        }
    }

    /// Applies the transpose of [`Self::transform_tiles`]. Without an `epilogue`, the result is added to
    /// `feature_maps`.
    #[inline(always)]
    unsafe fn inverse_transform_tiles<I: Isa, const N: usize, const M: usize, const TILE_SIZE: usize>(
        &self,
        isa: I,
        feature_maps: &mut [f32],
        epilogue: Option<Epilogue>,
        block: &TileBlock,
        tiles: &[f32],
        staging: &mut [f32],
    ) {
        let (lanes, zero, point_stride) = (I::LANES, isa.splat(0.0), self.layout.point_stride);
        let (plane_len, row_len, column_stride) =
            (self.shape.pixel_count() * lanes, self.shape.width * lanes, self.stride * lanes);
        let (staging, padding_row) = staging.split_at_mut(MAX_POINTS * STAGING_STRIDE * lanes);
        let (staging, padding_row) = (staging.as_mut_ptr(), padding_row.as_mut_ptr());
        for strip in &block.strips {
            for subkernel in 0..self.origins.len().pow(2) {
                let window = self.compute_window::<TILE_SIZE>(strip, subkernel, lanes);
                let unwritten_rows =
                    if epilogue.is_none() && subkernel == 0 { self.find_unwritten_rows(strip) } else { 0..0 };
                for channel in 0..self.shape.channels {
                    let plane_offset = (strip.group * self.shape.channels + channel) * plane_len;
                    if !unwritten_rows.is_empty() {
                        feature_maps[plane_offset + unwritten_rows.start * row_len
                            ..plane_offset + unwritten_rows.end * row_len]
                            .fill(0.0);
                    }
                    // SAFETY: the window is inside the feature map, and the caller has checked the lengths.
                    unsafe {
                        let tiles = tiles.as_ptr().add(self.tile_offset(strip, subkernel, channel, lanes));
                        for row in 0..N {
                            let staged = staging.add(row * STAGING_STRIDE * lanes);
                            let mut previous = [zero; TILE_SIZE];
                            for tile in 0..strip.tile_count {
                                let mut points = [zero; N];
                                for column in 0..N {
                                    let point = tiles.add((row * N + column) * point_stride + tile * lanes);
                                    points[column] = isa.load(point);
                                    prefetch(point.wrapping_add(self.layout.channel_stride));
                                }
                                let mut pixels = to_pixels::<I, N, TILE_SIZE>(isa, points);
                                for column in M..TILE_SIZE {
                                    pixels[column - M] += previous[column];
                                }
                                for column in 0..M {
                                    isa.store(staged.add((tile * M + column) * lanes), pixels[column]);
                                }
                                previous = pixels;
                            }
                            for column in M..TILE_SIZE {
                                isa.store(staged.add(((strip.tile_count - 1) * M + column) * lanes), previous[column]);
                            }
                        }
                        if let Some(epilogue) = epilogue.filter(|epilogue| epilogue.has_fused_pool) {
                            self.pool_strip::<I, N, M>(isa, feature_maps, epilogue, strip, channel, staging);
                            continue;
                        }
                        let mut rows = [padding_row; TILE_SIZE];
                        for row in 0..TILE_SIZE {
                            if let Some(offset) = window.rows[row] {
                                rows[row] = feature_maps.as_mut_ptr().add(plane_offset + offset);
                            }
                        }
                        let bias = isa.splat(epilogue.map_or(0.0, |epilogue| epilogue.bias[channel]));
                        let mut column_offset = 0;
                        for column in window.columns.clone() {
                            let mut points = [zero; N];
                            for row in 0..N {
                                points[row] = isa.load(staging.add((row * STAGING_STRIDE + column) * lanes));
                            }
                            let pixels = to_pixels::<I, N, TILE_SIZE>(isa, points);
                            for row in 0..TILE_SIZE {
                                let value = match epilogue {
                                    Some(epilogue) => isa.splat(epilogue.lower_bound).max(pixels[row] + bias),
                                    None => pixels[row] + isa.load(rows[row].add(column_offset)),
                                };
                                isa.store(rows[row].add(column_offset), value);
                                prefetch(rows[row].wrapping_add(column_offset + plane_len));
                            }
                            column_offset += column_stride;
                        }
                    }
                }
            }
        }
    }

    /// Completes the inverse transform of a staged strip and applies 2×2 max pooling. No window spans two tiles.
    #[inline(always)]
    unsafe fn pool_strip<I: Isa, const N: usize, const M: usize>(
        &self,
        isa: I,
        feature_maps: &mut [f32],
        epilogue: Epilogue,
        strip: &TileStrip,
        channel: usize,
        staging: *const f32,
    ) {
        let (lanes, shape) = (I::LANES, Pool::MAX_2X2.output_shape(self.shape));
        let plane = &mut feature_maps[(strip.group * shape.channels + channel) * shape.pixel_count() * lanes..];
        let (top, left, bias) = (strip.row * M / 2, strip.column * M / 2, isa.splat(epilogue.bias[channel]));
        for x in left..shape.width.min(left + strip.tile_count * M / 2) {
            let mut maxima = [isa.splat(epilogue.lower_bound); M];
            for column in 0..2 {
                let mut points = [bias; N];
                for row in 0..N {
                    // SAFETY: the column lies within the strip, which the caller has staged.
                    points[row] =
                        unsafe { isa.load(staging.add((row * STAGING_STRIDE + 2 * (x - left) + column) * lanes)) };
                }
                let pixels = to_pixels::<I, N, M>(isa, points);
                for row in 0..M {
                    maxima[row / 2] = maxima[row / 2].max(pixels[row] + bias);
                }
            }
            for row in 0..M / 2 {
                if top + row < shape.height {
                    maxima[row].store_slice(&mut plane[((top + row) * shape.width + x) * lanes..][..lanes]);
                }
            }
        }
    }
}
