//! Borrowed, strided views of matrices.

use crate::simd::Prefetcher;

/// A row-major matrix whose rows start `row_stride` values apart.
#[derive(Clone, Copy)]
pub(crate) struct MatrixView<T> {
    pub values: T,
    pub row_stride: usize,
}

impl<T: AsRef<[f32]>> MatrixView<T> {
    pub fn new(values: T, row_stride: usize) -> Self {
        Self { values, row_stride }
    }

    #[inline(always)]
    pub(super) fn assert_fits(&self, rows: usize, columns: usize) {
        assert!(rows > 0 && (rows - 1) * self.row_stride + columns <= self.values.as_ref().len());
    }
}

/// A matrix that is read one scalar at a time, so it can be row-major or column-major.
#[derive(Clone, Copy)]
pub(crate) struct StridedMatrixView<'a> {
    pub values: &'a [f32],
    pub row_stride: usize,
    pub depth_stride: usize,
    pub prefetcher: Prefetcher<'a>,
}

impl StridedMatrixView<'_> {
    /// Prefetches the next product's left operand, which is the `len` values after the first `len` values.
    pub fn with_prefetch(self, len: usize) -> Self {
        let remaining = self.values.get(len..).unwrap_or_default();
        Self { prefetcher: Prefetcher(&remaining[..len.min(remaining.len())]), ..self }
    }
}

impl<'a> MatrixView<&'a [f32]> {
    pub fn as_strided(self) -> StridedMatrixView<'a> {
        StridedMatrixView {
            values: self.values,
            row_stride: self.row_stride,
            depth_stride: 1,
            prefetcher: Prefetcher::default(),
        }
    }

    pub fn row(self, index: usize) -> &'a [f32] {
        &self.values[index * self.row_stride..]
    }

    pub fn columns_from(self, first_column: usize) -> Self {
        Self { values: &self.values[first_column..], ..self }
    }

    pub fn transposed(self) -> StridedMatrixView<'a> {
        StridedMatrixView {
            values: self.values,
            row_stride: 1,
            depth_stride: self.row_stride,
            prefetcher: Prefetcher::default(),
        }
    }
}
