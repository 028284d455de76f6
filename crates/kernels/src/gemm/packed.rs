//! The product of packed weights and a block of pixels, with a bias and an activation applied in registers.

use std::ops::Range;

use fearless_simd::prelude::*;

use super::view::MatrixView;
use crate::activation::with_activation;
use crate::prefetch::PrefetchRows;
use crate::simd::{Isa, with_isa};
use crate::{Activation, SimdLevel};

const MAX_PANEL_BYTES: usize = 256 << 10;

/// A `rows` × `depth` matrix with a bias for each row, in bands of rows. A band holds its biases and then its columns.
#[derive(Default)]
pub(crate) struct PackedMatrix {
    rows: usize,
    depth: usize,
    values: Vec<f32>,
}

/// Returns the number of rows in the next band. Heights of 6 and 4 cover any even count above 2 without waste, and both
/// saturate the FMA units.
#[inline(always)]
fn select_band_height(remaining_rows: usize) -> usize {
    if matches!(remaining_rows, 0..=4 | 7 | 8) { 4 } else { 6 }
}

/// The memory of one band's output and operands.
#[derive(Clone, Copy)]
struct Band {
    out: *mut f32,
    out_stride: usize,
    /// This may be less than the band's height.
    row_count: usize,
    weights: *const f32,
    right: *const f32,
    right_stride: usize,
    depth: usize,
    activation: Activation,
    /// This band's part of the next operands, and the next band's output.
    prefetch_rows: [PrefetchRows; 3],
}

impl PackedMatrix {
    /// Stores the matrix whose element is `source[row × row_stride + column × depth_stride]`. An empty `bias` is zero.
    pub fn pack(
        &mut self,
        [rows, depth]: [usize; 2],
        source: &[f32],
        [row_stride, depth_stride]: [usize; 2],
        bias: &[f32],
    ) {
        (self.rows, self.depth) = (rows, depth);
        self.values.clear();
        let mut first_row = 0;
        while first_row < rows {
            let (height, start) = (select_band_height(rows - first_row), self.values.len());
            self.values.resize(start + height * (depth + 1), 0.0);
            let row_count = height.min(rows - first_row);
            let (biases, columns) = self.values[start..].split_at_mut(height);
            biases.iter_mut().zip(bias.iter().take(rows).skip(first_row)).for_each(|(packed, &bias)| *packed = bias);
            let source = &source[first_row * row_stride..];
            match (height, row_count) {
                (6, 6) => pack_band(columns, 6, 6, source, [row_stride, depth_stride]),
                _ => pack_band(columns, height, row_count, source, [row_stride, depth_stride]),
            }
            first_row += height;
        }
    }

    /// Writes `activation(self × right + bias)`, with `vector_count` vectors in each row. Meanwhile, it prefetches as
    /// many vectors of each row of `next_operands`.
    ///
    /// # Safety
    /// Each row of the result must be writable at `out`, with rows `out_stride` values apart.
    pub unsafe fn multiply(
        &self,
        simd_level: SimdLevel,
        right: MatrixView<&[f32]>,
        vector_count: usize,
        activation: Activation,
        (out, out_stride): (*mut f32, usize),
        next_operands: [PrefetchRows; 2],
    ) {
        let lanes = simd_level.lanes();
        right.assert_fits(self.depth, vector_count * lanes);
        // Every band reads the same columns, so a deep product is split to keep them in the L2 cache.
        let panel_count = (self.depth * vector_count * lanes * size_of::<f32>()).div_ceil(MAX_PANEL_BYTES);
        let panel_vectors = vector_count.div_ceil(panel_count).next_multiple_of(4);
        for start in (0..vector_count).step_by(panel_vectors) {
            let columns = start..vector_count.min(start + panel_vectors);
            // SAFETY: `right` is checked above, and the caller vouches for `out`.
            unsafe { self.multiply_panel(simd_level, right, columns, activation, (out, out_stride), next_operands) };
        }
    }

    /// Computes the vectors `columns` of each row.
    unsafe fn multiply_panel(
        &self,
        simd_level: SimdLevel,
        right: MatrixView<&[f32]>,
        columns: Range<usize>,
        activation: Activation,
        (out, out_stride): (*mut f32, usize),
        mut next_operands: [PrefetchRows; 2],
    ) {
        let rows_per_band = next_operands.map(|rows| rows.row_count.div_ceil(self.rows.div_ceil(6)));
        let (mut first_row, depth) = (0, self.depth);
        while first_row < self.rows {
            let height = select_band_height(self.rows - first_row);
            let next_output = PrefetchRows {
                address: out.wrapping_add((first_row + height) * out_stride),
                row_stride: out_stride,
                row_count: self.rows.saturating_sub(first_row + height).min(6),
            };
            let [first, second] = [0, 1].map(|index| next_operands[index].split_off(rows_per_band[index]));
            let band = Band {
                prefetch_rows: [first, second, next_output],
                out: out.wrapping_add(first_row * out_stride),
                out_stride,
                row_count: self.rows - first_row,
                weights: self.values[first_row * (depth + 1)..].as_ptr(),
                right: right.values.as_ptr(),
                right_stride: right.row_stride,
                depth,
                activation,
            };
            // SAFETY: `pack` stored complete bands, and the caller vouches for `right` and `out`.
            unsafe {
                match height {
                    6 => with_isa!(simd_level, isa => multiply_band::<_, 6>(isa, band, columns.clone())),
                    _ => with_isa!(simd_level, isa => multiply_band::<_, 4>(isa, band, columns.clone())),
                }
            }
            first_row += height;
        }
    }
}

#[inline(always)]
fn pack_band(
    columns: &mut [f32],
    height: usize,
    row_count: usize,
    source: &[f32],
    [row_stride, depth_stride]: [usize; 2],
) {
    for (index, column) in columns.chunks_exact_mut(height).enumerate() {
        let source = &source[index * depth_stride..][..=(row_count - 1) * row_stride];
        for row in 0..row_count {
            column[row] = source[row * row_stride];
        }
    }
}

/// A band runs along its rows, so that it writes a few sequential streams, which hardware prefetchers follow.
#[inline(always)]
unsafe fn multiply_band<I: Isa, const ROWS: usize>(isa: I, band: Band, columns: Range<usize>) {
    let Range { start: mut column, end } = columns;
    unsafe {
        while I::TILE_VECTORS >= 4 && column + 4 <= end {
            multiply_tile::<I, ROWS, 4>(isa, band, column * I::LANES);
            column += 4;
        }
        while column + 2 <= end {
            multiply_tile::<I, ROWS, 2>(isa, band, column * I::LANES);
            column += 2;
        }
        if column < end {
            multiply_tile::<I, ROWS, 1>(isa, band, column * I::LANES);
        }
    }
}

#[inline(always)]
unsafe fn multiply_tile<I: Isa, const ROWS: usize, const WIDTH: usize>(isa: I, band: Band, offset: usize) {
    for rows in band.prefetch_rows {
        rows.prefetch_columns(offset, WIDTH * I::LANES);
    }
    let mut sums = [[isa.splat(0.0); WIDTH]; ROWS];
    unsafe {
        for row in 0..ROWS {
            sums[row] = [isa.splat(*band.weights.add(row)); WIDTH];
        }
        let (mut weights, mut right) = (band.weights.add(ROWS), band.right.add(offset));
        for _ in 0..band.depth {
            let mut vectors = [isa.splat(0.0); WIDTH];
            for column in 0..WIDTH {
                vectors[column] = isa.load(right.add(column * I::LANES));
            }
            for row in 0..ROWS {
                let weight = isa.splat(*weights.add(row));
                for column in 0..WIDTH {
                    sums[row][column] = weight.mul_add(vectors[column], sums[row][column]);
                }
            }
            (weights, right) = (weights.add(ROWS), right.wrapping_add(band.right_stride));
        }
        with_activation!(band.activation, activation => for row in 0..ROWS {
            if row < band.row_count {
                for column in 0..WIDTH {
                    let out = band.out.add(row * band.out_stride + offset + column * I::LANES);
                    isa.store(out, activation.apply(isa, sums[row][column]));
                }
            }
        });
    }
}
