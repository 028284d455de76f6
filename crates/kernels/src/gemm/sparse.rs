//! The product of a sparse matrix and a narrow dense matrix.

use fearless_simd::prelude::*;

use super::view::MatrixView;
use crate::SimdLevel;
use crate::simd::{Isa, Prefetcher, with_isa};

/// The width of the dense matrix in vectors. Eight independent accumulators saturate the FMA units.
const VECTORS_PER_ROW: usize = 8;
/// The number of dense matrix values in a band, chosen so that a band fits in the L1 cache.
const BAND_LEN: usize = 4096;

pub(crate) struct SparseMatrix {
    simd_level: SimdLevel,
    rows: usize,
    depth: usize,
    /// The nonzero values, each as (offset of the dense row that it multiplies, value), ordered by band and then row.
    entries: Vec<(u32, f32)>,
    /// The end index in `entries` for each band and row.
    row_ends: Vec<usize>,
}

impl SparseMatrix {
    /// Returns the row length that `multiply` requires of `right` and `out`.
    pub fn dense_width(simd_level: SimdLevel) -> usize {
        VECTORS_PER_ROW * simd_level.lanes()
    }

    pub fn new(simd_level: SimdLevel, matrix: MatrixView<&[f32]>, rows: usize, depth: usize) -> Self {
        let (width, band_rows) = (Self::dense_width(simd_level), BAND_LEN / Self::dense_width(simd_level));
        assert!(u32::try_from(depth * width).is_ok());
        let (mut entries, mut row_ends, mut entry_count) = (vec![(0, 0.0); rows * depth], Vec::new(), 0);
        for band_start in (0..depth).step_by(band_rows) {
            for row in 0..rows {
                for (column, &value) in
                    (band_start..depth.min(band_start + band_rows)).zip(&matrix.row(row)[band_start..])
                {
                    // Writing every entry and advancing only for nonzero values avoids an unpredictable branch.
                    entries[entry_count] = ((column * width) as u32, value);
                    entry_count += usize::from(value != 0.0);
                }
                row_ends.push(entry_count);
            }
        }
        Self { simd_level, rows, depth, entries, row_ends }
    }

    /// Computes `out = self × right`.
    pub fn multiply(&self, right: &[f32], out: &mut [f32], prefetchers: [Prefetcher; 2]) {
        let width = Self::dense_width(self.simd_level);
        assert!(right.len() == self.depth * width && out.len() == self.rows * width);
        with_isa!(self.simd_level, isa => self.multiply_simd(isa, right, out, prefetchers));
    }

    #[inline(always)]
    fn multiply_simd<I: Isa>(&self, isa: I, right: &[f32], out: &mut [f32], mut prefetchers: [Prefetcher; 2]) {
        let mut start = 0;
        for (band, row_ends) in self.row_ends.chunks_exact(self.rows).enumerate() {
            for (index, (row, &end)) in out.chunks_exact_mut(VECTORS_PER_ROW * I::LANES).zip(row_ends).enumerate() {
                let mut sums = [isa.splat(0.0); VECTORS_PER_ROW];
                // SAFETY: a row has `VECTORS_PER_ROW` vectors, and `multiply` has checked that `right` has `depth`
                // rows.
                unsafe {
                    if band > 0 {
                        for vector in 0..VECTORS_PER_ROW {
                            sums[vector] = isa.load(row.as_ptr().add(vector * I::LANES));
                        }
                    }
                    for &(offset, value) in &self.entries[start..end] {
                        for vector in 0..VECTORS_PER_ROW {
                            let source = right.as_ptr().add(offset as usize + vector * I::LANES);
                            sums[vector] = isa.load(source).mul_add(value, sums[vector]);
                        }
                    }
                    for vector in 0..VECTORS_PER_ROW {
                        isa.store(row.as_mut_ptr().add(vector * I::LANES), sums[vector]);
                    }
                }
                prefetchers[index % 2].prefetch_next();
                start = end;
            }
        }
    }
}
