//! Dense `f32` matrix products, computed in register tiles.

use fearless_simd::prelude::*;

use super::view::{MatrixView, StridedMatrixView};
use crate::SimdLevel;
use crate::simd::{Isa, Prefetcher, with_isa};

/// The dimensions of the product of a `rows` × `depth` matrix and a `depth` × `columns` matrix.
#[derive(Clone, Copy)]
pub(crate) struct Gemm {
    pub rows: usize,
    pub depth: usize,
    pub columns: usize,
    /// Whether the product is added to the output instead of overwriting it.
    pub accumulate: bool,
}

const TILE_ROWS: usize = 6;
/// The maximum depth at which a panel of the right matrix fits in the L1 cache.
const PANEL_DEPTH: usize = 160;

/// Calls `$kernel::<I, ROWS, $width>` for each register tile in a column of `$rows` rows.
macro_rules! for_each_row_tile {
    ($kernel:ident::<$width:tt>($isa:expr, $tile:expr, $rows:expr, $prefetcher:expr)) => {{
        let mut row = 0;
        while row < $rows {
            let height = select_tile_span($rows - row, TILE_ROWS);
            match height {
                6 => $kernel::<I, 6, $width>($isa, $tile.offset_rows(row)),
                5 => $kernel::<I, 5, $width>($isa, $tile.offset_rows(row)),
                4 => $kernel::<I, 4, $width>($isa, $tile.offset_rows(row)),
                3 => $kernel::<I, 3, $width>($isa, $tile.offset_rows(row)),
                2 => $kernel::<I, 2, $width>($isa, $tile.offset_rows(row)),
                _ => $kernel::<I, 1, $width>($isa, $tile.offset_rows(row)),
            }
            $prefetcher.prefetch_next();
            row += height;
        }
    }};
}

/// The pointers and strides of one register tile's operands and output.
#[derive(Clone, Copy)]
struct RegisterTile {
    out: *mut f32,
    out_stride: usize,
    left: *const f32,
    row_stride: usize,
    depth_stride: usize,
    right: *const f32,
    right_stride: usize,
    depth: usize,
    accumulate: bool,
}

impl RegisterTile {
    #[inline(always)]
    fn offset_rows(self, rows: usize) -> Self {
        Self {
            out: self.out.wrapping_add(rows * self.out_stride),
            left: self.left.wrapping_add(rows * self.row_stride),
            ..self
        }
    }
}

/// Returns the next tile's width or height, at most `max_span`. The last two tiles are balanced, because a very narrow
/// tile underuses the FMA units.
#[inline(always)]
fn select_tile_span(remaining: usize, max_span: usize) -> usize {
    if remaining > max_span && remaining < 2 * max_span { remaining.div_ceil(2) } else { remaining.min(max_span) }
}

impl Gemm {
    #[inline(always)]
    pub fn run_simd<I: Isa>(
        self,
        isa: I,
        out: MatrixView<&mut [f32]>,
        left: StridedMatrixView,
        right: MatrixView<&[f32]>,
    ) {
        let Self { rows, depth, .. } = self;
        let vector_count = self.columns.div_ceil(I::LANES);
        out.assert_fits(rows, vector_count * I::LANES);
        right.assert_fits(depth, vector_count * I::LANES);
        assert!((rows - 1) * left.row_stride + (depth - 1) * left.depth_stride < left.values.len());
        let panel_depth = if depth <= PANEL_DEPTH { depth } else { depth.div_ceil(depth.div_ceil(PANEL_DEPTH)) };
        let (mut depth_start, mut prefetcher) = (0, left.prefetcher);
        while depth_start < depth {
            let mut first_vector = 0;
            while first_vector < vector_count {
                let width = select_tile_span(vector_count - first_vector, I::TILE_VECTORS);
                // SAFETY: the tiles cover exactly the ranges asserted above.
                unsafe {
                    let tile = RegisterTile {
                        out: out.values.as_mut_ptr().add(first_vector * I::LANES),
                        out_stride: out.row_stride,
                        left: left.values.as_ptr().add(depth_start * left.depth_stride),
                        row_stride: left.row_stride,
                        depth_stride: left.depth_stride,
                        right: right.values.as_ptr().add(depth_start * right.row_stride + first_vector * I::LANES),
                        right_stride: right.row_stride,
                        depth: panel_depth.min(depth - depth_start),
                        accumulate: self.accumulate || depth_start > 0,
                    };
                    match width {
                        4 if I::TILE_VECTORS >= 4 => {
                            for_each_row_tile!(multiply_tile::<4>(isa, tile, rows, prefetcher))
                        }
                        3 if I::TILE_VECTORS >= 3 => {
                            for_each_row_tile!(multiply_tile::<3>(isa, tile, rows, prefetcher))
                        }
                        2 => for_each_row_tile!(multiply_tile::<2>(isa, tile, rows, prefetcher)),
                        _ => for_each_row_tile!(multiply_tile::<1>(isa, tile, rows, prefetcher)),
                    }
                }
                first_vector += width;
            }
            depth_start += panel_depth;
        }
    }

    /// Computes `out = left × rightᵀ`. Each element of `out` is a vector of partial sums, which the caller reduces.
    ///
    /// This needs no transposition or padding, so it is faster when `rows` and `columns` are small.
    pub fn run_lanewise(
        self,
        simd_level: SimdLevel,
        out: &mut [f32],
        left: MatrixView<&[f32]>,
        right: MatrixView<&[f32]>,
    ) {
        with_isa!(simd_level, isa => self.run_lanewise_simd(isa, out, left, right));
    }

    #[inline(always)]
    fn run_lanewise_simd<I: Isa>(self, isa: I, out: &mut [f32], left: MatrixView<&[f32]>, right: MatrixView<&[f32]>) {
        let Self { rows, depth, columns, accumulate } = self;
        assert!(depth.is_multiple_of(I::LANES) && rows * columns * I::LANES <= out.len());
        left.assert_fits(rows, depth);
        right.assert_fits(columns, depth);
        let mut first_column = 0;
        while first_column < columns {
            let width = select_tile_span(columns - first_column, 2);
            // SAFETY: the tiles cover exactly the ranges asserted above.
            unsafe {
                let tile = RegisterTile {
                    out: out.as_mut_ptr().add(first_column * I::LANES),
                    out_stride: columns * I::LANES,
                    left: left.values.as_ptr(),
                    row_stride: left.row_stride,
                    depth_stride: I::LANES,
                    right: right.values.as_ptr().add(first_column * right.row_stride),
                    right_stride: right.row_stride,
                    depth: depth / I::LANES,
                    accumulate,
                };
                match width {
                    2 => for_each_row_tile!(multiply_tile_lanewise::<2>(isa, tile, rows, Prefetcher::default())),
                    _ => for_each_row_tile!(multiply_tile_lanewise::<1>(isa, tile, rows, Prefetcher::default())),
                }
            }
            first_column += width;
        }
    }
}

#[inline(always)]
unsafe fn multiply_tile<I: Isa, const ROWS: usize, const WIDTH: usize>(isa: I, tile: RegisterTile) {
    let mut sums = [[isa.splat(0.0); WIDTH]; ROWS];
    let (mut left, mut right) = (tile.left, tile.right);
    unsafe {
        for _ in 0..tile.depth {
            let mut vectors = [isa.splat(0.0); WIDTH];
            for column in 0..WIDTH {
                vectors[column] = isa.load(right.add(column * I::LANES));
            }
            for row in 0..ROWS {
                let scalar = isa.splat(*left.add(row * tile.row_stride));
                for column in 0..WIDTH {
                    sums[row][column] = isa.multiply_add(sums[row][column], scalar, vectors[column]);
                }
            }
            (left, right) = (left.wrapping_add(tile.depth_stride), right.wrapping_add(tile.right_stride));
        }
        store_tile(isa, tile, sums);
    }
}

#[inline(always)]
unsafe fn multiply_tile_lanewise<I: Isa, const ROWS: usize, const WIDTH: usize>(isa: I, tile: RegisterTile) {
    let mut sums = [[isa.splat(0.0); WIDTH]; ROWS];
    unsafe {
        for step in 0..tile.depth {
            let mut vectors = [isa.splat(0.0); WIDTH];
            for column in 0..WIDTH {
                vectors[column] = isa.load(tile.right.add(column * tile.right_stride + step * I::LANES));
            }
            for row in 0..ROWS {
                let left = isa.load(tile.left.add(row * tile.row_stride + step * I::LANES));
                for column in 0..WIDTH {
                    sums[row][column] = left.mul_add(vectors[column], sums[row][column]);
                }
            }
        }
        store_tile(isa, tile, sums);
    }
}

#[inline(always)]
unsafe fn store_tile<I: Isa, const ROWS: usize, const WIDTH: usize>(
    isa: I,
    tile: RegisterTile,
    mut sums: [[I::Vector; WIDTH]; ROWS],
) {
    unsafe {
        if tile.accumulate {
            for row in 0..ROWS {
                for column in 0..WIDTH {
                    sums[row][column] += isa.load(tile.out.add(row * tile.out_stride + column * I::LANES));
                }
            }
        }
        for row in 0..ROWS {
            for column in 0..WIDTH {
                isa.store(tile.out.add(row * tile.out_stride + column * I::LANES), sums[row][column]);
            }
        }
    }
}
