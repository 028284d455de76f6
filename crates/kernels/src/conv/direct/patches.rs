//! Copies between feature maps and matrices that have a column for each output pixel (im2col and col2im).

use std::ops::Range;

use fearless_simd::prelude::*;

use crate::gemm::MatrixView;
use crate::prefetch::PrefetchRows;
use crate::simd::{Isa, with_isa};
use crate::{ConvParams, SimdLevel};

/// Rows that are a multiple of this apart compete for a few cache sets.
const ALIASING_BYTES: usize = 4096;

/// Consecutive output pixels of one row, for which one tap reads inside the image.
struct Run {
    first_column: usize,
    first_input_pixel: usize,
    len: usize,
}

/// The matrix for a range of output pixels. It has a row for each tap and input channel, in that order.
pub(super) struct Patches {
    simd_level: SimdLevel,
    params: ConvParams,
    pixels: Range<usize>,
    runs_by_tap: Vec<Vec<Run>>,
}

impl Patches {
    pub fn new(simd_level: SimdLevel, params: ConvParams, pixels: Range<usize>) -> Self {
        let ConvParams { input_shape: input, kernel_size, stride, .. } = params;
        let (width, padding) = (params.output_shape().width, params.padding());
        let list_runs = |tap: usize| {
            if params.is_pointwise() {
                return vec![Run { first_column: 0, first_input_pixel: pixels.start, len: pixels.len() }];
            }
            let (kernel_row, kernel_column) = (tap / kernel_size, tap % kernel_size);
            let min_x = padding.saturating_sub(kernel_column).div_ceil(stride);
            let end_x = width.min((input.width + padding).saturating_sub(kernel_column).div_ceil(stride));
            let find_run = |y: usize| {
                let input_y = (y * stride + kernel_row).checked_sub(padding).filter(|&row| row < input.height)?;
                let (start, end) = (pixels.start.max(y * width + min_x), pixels.end.min(y * width + end_x));
                (start < end).then(|| Run {
                    first_column: start - pixels.start,
                    first_input_pixel: input_y * input.width + (start - y * width) * stride + kernel_column - padding,
                    len: end - start,
                })
            };
            (pixels.start / width..pixels.end.div_ceil(width)).filter_map(find_run).collect()
        };
        Self {
            simd_level,
            params,
            pixels: pixels.clone(),
            runs_by_tap: (0..kernel_size * kernel_size).map(list_runs).collect(),
        }
    }

    /// Returns the matrix for `planes`, which are the input channels of one group of images. It is a view of `planes`
    /// where that is efficient, and otherwise a copy in `scratch`.
    pub fn gather<'a>(
        &self,
        planes: &'a [f32],
        scratch: &'a mut [f32],
        scratch_stride: usize,
    ) -> MatrixView<&'a [f32]> {
        let lanes = self.simd_level.lanes();
        let plane_len = self.params.input_shape.pixel_count() * lanes;
        if self.params.is_pointwise() && !(plane_len * size_of::<f32>()).is_multiple_of(ALIASING_BYTES) {
            return MatrixView::new(&planes[self.pixels.start * lanes..], plane_len);
        }
        with_isa!(self.simd_level, isa => self.gather_simd(isa, planes, MatrixView::new(scratch, scratch_stride)));
        MatrixView::new(scratch, scratch_stride)
    }

    /// Returns the rows that follow this matrix in `planes` or, after the last pixel, in the planes behind them. Only a
    /// pointwise convolution has such rows.
    pub fn locate_next_block(&self, planes: &[f32]) -> PrefetchRows {
        let (shape, lanes) = (self.params.input_shape, self.simd_level.lanes());
        let offset = if self.pixels.end < shape.pixel_count() { self.pixels.end * lanes } else { planes.len() };
        PrefetchRows {
            address: planes.as_ptr().wrapping_add(offset),
            row_stride: shape.pixel_count() * lanes,
            row_count: if self.params.is_pointwise() { shape.channels } else { 0 },
        }
    }

    /// Is the transpose of [`Self::gather`]: it adds each element of `matrix` to its source in `planes`.
    pub fn scatter_add(&self, matrix: MatrixView<&[f32]>, planes: &mut [f32]) {
        with_isa!(self.simd_level, isa => self.scatter_add_simd(isa, matrix, planes));
    }

    #[inline(always)]
    fn gather_simd<I: Isa>(&self, isa: I, planes: &[f32], matrix: MatrixView<&mut [f32]>) {
        let (shape, step) = (self.params.input_shape, self.params.stride * I::LANES);
        for (channel, plane) in planes.chunks_exact(shape.pixel_count() * I::LANES).enumerate() {
            for (tap, runs) in self.runs_by_tap.iter().enumerate() {
                let row = &mut matrix.values[(tap * shape.channels + channel) * matrix.row_stride..]
                    [..self.pixels.len() * I::LANES];
                let mut column = 0;
                for run in runs {
                    clear_vectors(isa, &mut row[column * I::LANES..run.first_column * I::LANES]);
                    column = run.first_column + run.len;
                    let source = &plane[run.first_input_pixel * I::LANES..][..(run.len - 1) * step + I::LANES];
                    let pixels = row[run.first_column * I::LANES..column * I::LANES].chunks_exact_mut(I::LANES);
                    for (index, pixel) in pixels.enumerate() {
                        // SAFETY: `source` has been sliced to hold every pixel of the run.
                        unsafe { isa.load(source.as_ptr().add(index * step)) }.store_slice(pixel);
                    }
                }
                clear_vectors(isa, &mut row[column * I::LANES..]);
            }
        }
    }

    #[inline(always)]
    fn scatter_add_simd<I: Isa>(&self, isa: I, matrix: MatrixView<&[f32]>, planes: &mut [f32]) {
        let (shape, step) = (self.params.input_shape, self.params.stride * I::LANES);
        for (channel, plane) in planes.chunks_exact_mut(shape.pixel_count() * I::LANES).enumerate() {
            for (tap, runs) in self.runs_by_tap.iter().enumerate() {
                for run in runs {
                    let source = &matrix.row(tap * shape.channels + channel)[run.first_column * I::LANES..]
                        [..run.len * I::LANES];
                    for (index, pixel) in source.chunks_exact(I::LANES).enumerate() {
                        let sum = &mut plane[run.first_input_pixel * I::LANES + index * step..][..I::LANES];
                        (I::Vector::from_slice(isa.simd(), sum) + I::Vector::from_slice(isa.simd(), pixel))
                            .store_slice(sum);
                    }
                }
            }
        }
    }
}

#[inline(always)]
fn clear_vectors<I: Isa>(isa: I, values: &mut [f32]) {
    for vector in values.chunks_exact_mut(I::LANES) {
        isa.splat(0.0).store_slice(vector);
    }
}
