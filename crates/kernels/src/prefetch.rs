//! Software prefetching, which overlaps the next operand's loads with the current arithmetic.

use crate::buffer::FLOATS_PER_CACHE_LINE;
use crate::simd::prefetch;

/// The rows of a matrix that a later product will read, or none by default. The addresses need not be valid.
#[derive(Clone, Copy, Default)]
pub(crate) struct PrefetchRows {
    pub address: *const f32,
    pub row_stride: usize,
    pub row_count: usize,
}

impl PrefetchRows {
    /// Removes and returns up to `row_count` rows from the start.
    pub fn split_off(&mut self, row_count: usize) -> Self {
        let first = Self { row_count: row_count.min(self.row_count), ..*self };
        self.address = self.address.wrapping_add(first.row_count * self.row_stride);
        self.row_count -= first.row_count;
        first
    }

    /// Prefetches `len` values of each row, from `offset`.
    #[inline(always)]
    pub fn prefetch_columns(self, offset: usize, len: usize) {
        for row in 0..self.row_count {
            prefetch_range(self.address.wrapping_add(row * self.row_stride + offset), len);
        }
    }
}

/// Prefetches `len` values from `address`, which need not be valid.
#[inline(always)]
pub(crate) fn prefetch_range(address: *const f32, len: usize) {
    for line in 0..len.div_ceil(FLOATS_PER_CACHE_LINE) {
        prefetch(address.wrapping_add(line * FLOATS_PER_CACHE_LINE));
    }
}
