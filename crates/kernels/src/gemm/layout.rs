//! Transposition, copies and row sums, which convert between tensors and the operands of a product.

use fearless_simd::prelude::*;

use super::view::MatrixView;
use crate::SimdLevel;
use crate::simd::{Isa, MAX_LANES, with_isa};

/// Writes the transpose of the `rows` × `columns` matrix `source` to `destination`, leaving row padding unchanged.
pub(crate) fn transpose(
    simd_level: SimdLevel,
    source: MatrixView<&[f32]>,
    destination: MatrixView<&mut [f32]>,
    rows: usize,
    columns: usize,
) {
    with_isa!(simd_level, isa => transpose_simd(isa, source, destination, rows, columns));
}

#[inline(always)]
fn transpose_simd<I: Isa>(
    isa: I,
    source: MatrixView<&[f32]>,
    destination: MatrixView<&mut [f32]>,
    rows: usize,
    columns: usize,
) {
    source.assert_fits(rows, columns);
    destination.assert_fits(columns, rows);
    if rows < I::LANES || columns < I::LANES {
        for row in 0..rows {
            for column in 0..columns {
                destination.values[column * destination.row_stride + row] =
                    source.values[row * source.row_stride + column];
            }
        }
        return;
    }
    for row in (0..rows).step_by(I::LANES) {
        for column in (0..columns).step_by(I::LANES) {
            // The last square along each axis overlaps the previous one.
            let (row, column) = (row.min(rows - I::LANES), column.min(columns - I::LANES));
            // SAFETY: the square lies within the ranges asserted above.
            unsafe {
                let mut square = [isa.splat(0.0); MAX_LANES];
                for line in 0..I::LANES {
                    square[line] = isa.load(source.values.as_ptr().add((row + line) * source.row_stride + column));
                }
                // Interleaving the two halves once for each bit of the index transposes a square.
                square = interleave_halves::<I>(interleave_halves::<I>(square));
                if I::LANES >= 8 {
                    square = interleave_halves::<I>(square);
                }
                if I::LANES >= 16 {
                    square = interleave_halves::<I>(square);
                }
                for line in 0..I::LANES {
                    isa.store(
                        destination.values.as_mut_ptr().add((column + line) * destination.row_stride + row),
                        square[line],
                    );
                }
            }
        }
    }
}

#[inline(always)]
fn interleave_halves<I: Isa>(square: [I::Vector; MAX_LANES]) -> [I::Vector; MAX_LANES] {
    let mut interleaved = square;
    for line in 0..I::LANES / 2 {
        (interleaved[2 * line], interleaved[2 * line + 1]) = square[line].interleave(square[line + I::LANES / 2]);
    }
    interleaved
}

/// Copies the first vector of each row.
pub(crate) fn copy_vectors(
    simd_level: SimdLevel,
    source: MatrixView<&[f32]>,
    destination: MatrixView<&mut [f32]>,
    rows: usize,
) {
    source.assert_fits(rows, simd_level.lanes());
    destination.assert_fits(rows, simd_level.lanes());
    with_isa!(simd_level, isa => for row in 0..rows {
        // SAFETY: `assert_fits` has checked that every row of both matrices holds a vector.
        unsafe {
            let vector = isa.load(source.values.as_ptr().add(row * source.row_stride));
            isa.store(destination.values.as_mut_ptr().add(row * destination.row_stride), vector);
        }
    });
}

/// Adds the vectors of each row of `matrix` to that row's vector in `sums`.
pub(crate) fn add_row_vectors(simd_level: SimdLevel, matrix: MatrixView<&[f32]>, columns: usize, sums: &mut [f32]) {
    #[inline(always)]
    fn add_rows<I: Isa>(isa: I, matrix: MatrixView<&[f32]>, columns: usize, sums: &mut [f32]) {
        for (row, sum) in sums.chunks_exact_mut(I::LANES).enumerate() {
            let mut total = isa.splat(0.0);
            for vector in matrix.row(row)[..columns].chunks_exact(I::LANES) {
                total += I::Vector::from_slice(isa.simd(), vector);
            }
            (total + I::Vector::from_slice(isa.simd(), sum)).store_slice(sum);
        }
    }
    with_isa!(simd_level, isa => add_rows(isa, matrix, columns, sums));
}
