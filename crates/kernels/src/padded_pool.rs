//! Max pooling with windows that may overlap each other and the border.

use std::ops::Range;

use fearless_simd::prelude::*;
use rayon::prelude::*;

use crate::simd::{Isa, with_isa};
use crate::tensor::compute_items_per_task;
use crate::{Shape, Tensor};

/// The windows are those of a convolution with the same size and stride. Padding is never the maximum.
#[derive(Clone, Copy, Debug)]
pub struct PaddedMaxPool {
    pub kernel_size: usize,
    pub stride: usize,
}

impl PaddedMaxPool {
    pub fn forward(self, input: &Tensor, output: &mut Tensor) {
        output.assert_shape(self.output_shape(input.shape()), input);
        let (simd_level, shape, output_len) = (input.simd_level(), input.shape(), output.plane_len());
        let planes = input.values.par_chunks(input.plane_len()).zip(output.values.par_chunks_mut(output_len));
        planes.with_min_len(compute_items_per_task(input.plane_len())).for_each(|(input, output)| {
            with_isa!(simd_level, isa => self.forward_plane(isa, shape, input, output));
        });
    }

    pub fn backward(self, input: &Tensor, gradient: &Tensor, input_gradient: &mut Tensor) {
        gradient.assert_shape(self.output_shape(input.shape()), input);
        input_gradient.assert_same_shape(input);
        let (simd_level, shape, plane_len) = (input.simd_level(), input.shape(), input.plane_len());
        let planes = (
            input.values.par_chunks(plane_len),
            gradient.values.par_chunks(gradient.plane_len()),
            input_gradient.values.par_chunks_mut(plane_len),
        );
        planes.into_par_iter().with_min_len(compute_items_per_task(plane_len)).for_each(|(input, gradient, sums)| {
            with_isa!(simd_level, isa => self.backward_plane(isa, shape, input, gradient, sums));
        });
    }

    fn output_shape(self, input: Shape) -> Shape {
        Shape { height: input.height.div_ceil(self.stride), width: input.width.div_ceil(self.stride), ..input }
    }

    /// Returns the input coordinates that the output at `index` reads along an axis of `len` pixels.
    #[inline(always)]
    fn clip_window(self, index: usize, len: usize) -> Range<usize> {
        let center = index * self.stride;
        center.saturating_sub((self.kernel_size - 1) / 2)..len.min(center + self.kernel_size / 2 + 1)
    }

    #[inline(always)]
    fn forward_plane<I: Isa>(self, isa: I, shape: Shape, input: &[f32], output: &mut [f32]) {
        for (y, row) in output.chunks_exact_mut(self.output_shape(shape).width * I::LANES).enumerate() {
            for (x, pixel) in row.chunks_exact_mut(I::LANES).enumerate() {
                let window = [self.clip_window(y, shape.height), self.clip_window(x, shape.width)];
                // SAFETY: the window is clipped to the plane.
                unsafe { find_max(isa, input, shape.width, window) }.store_slice(pixel);
            }
        }
    }

    #[inline(always)]
    fn backward_plane<I: Isa>(self, isa: I, shape: Shape, input: &[f32], gradient: &[f32], sums: &mut [f32]) {
        sums.fill(0.0);
        for (y, row) in gradient.chunks_exact(self.output_shape(shape).width * I::LANES).enumerate() {
            for (x, pixel) in row.chunks_exact(I::LANES).enumerate() {
                let [rows, columns] = [self.clip_window(y, shape.height), self.clip_window(x, shape.width)];
                let mut remaining_gradient = I::Vector::from_slice(isa.simd(), pixel);
                // SAFETY: the window is clipped to the plane, and `sums` has the length of `input`.
                unsafe {
                    let max = find_max(isa, input, shape.width, [rows.clone(), columns.clone()]);
                    for row in rows {
                        for column in columns.clone() {
                            let offset = (row * shape.width + column) * I::LANES;
                            let (is_max, sum) =
                                (isa.load(input.as_ptr().add(offset)).simd_eq(max), sums.as_mut_ptr().add(offset));
                            isa.store(sum, isa.load(sum) + is_max.select(remaining_gradient, isa.splat(0.0)));
                            // If several inputs equal the maximum, only the first receives the gradient.
                            remaining_gradient = is_max.select(isa.splat(0.0), remaining_gradient);
                        }
                    }
                }
            }
        }
    }
}

/// # Safety
/// The rows and columns of `window` must lie within `plane`.
#[inline(always)]
unsafe fn find_max<I: Isa>(isa: I, plane: &[f32], width: usize, [rows, columns]: [Range<usize>; 2]) -> I::Vector {
    let mut max = isa.splat(f32::NEG_INFINITY);
    for row in rows {
        for column in columns.clone() {
            max = max.max(unsafe { isa.load(plane.as_ptr().add((row * width + column) * I::LANES)) });
        }
    }
    max
}
