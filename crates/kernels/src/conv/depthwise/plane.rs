//! The inner loops of depthwise convolution. They read zero-padded planes, so that they check no coordinate.

use fearless_simd::prelude::*;

use crate::activation::with_activation;
use crate::prefetch::prefetch_range;
use crate::simd::{Isa, MAX_LANES, with_isa};
use crate::{Activation, ConvParams, Shape, SimdLevel};

pub(super) const MAX_TAPS: usize = 25;
/// Two rows of five sums, a kernel row of five weights and one input fill AVX2's 16 registers.
const TILE_ROWS: usize = 2;
const TILE_COLUMNS: usize = 5;
/// The width of a one-row tile of the input gradient at stride 2. It must be even.
const STRIDED_TILE_COLUMNS: usize = 10;

/// One vector of partial sums for each tap, and a last one for the bias.
type GradientSums = [[f32; MAX_LANES]; MAX_TAPS + 1];

/// Evaluates `$body` with the constants `$size` and `$stride` set to those of `$params`.
macro_rules! with_geometry {
    ($params:expr, $size:ident, $stride:ident => $body:expr) => {
        with_geometry!($params, $size, $stride => $body; (3, 1) (3, 2) (5, 1) (5, 2))
    };
    ($params:expr, $size:ident, $stride:ident => $body:expr; $(($size_value:literal, $stride_value:literal))*) => {
        match ($params.kernel_size, $params.stride) {
            $(($size_value, $stride_value) => {
                const $size: usize = $size_value;
                const $stride: usize = $stride_value;
                $body
            })*
            geometry => unreachable!("{geometry:?} is not a supported kernel size and stride"),
        }
    };
}

/// A plane with `padding` zeros before it on both axes, and after it as many as complete tiles read.
#[derive(Clone, Copy)]
pub(super) struct PaddedLayout {
    shape: Shape,
    padding: usize,
    lanes: usize,
    row_stride: usize,
    row_count: usize,
}

impl PaddedLayout {
    fn new(shape: Shape, params: ConvParams, lanes: usize) -> Self {
        let pad_axis =
            |len: usize, tile_len: usize| len.next_multiple_of(tile_len * params.stride) + params.kernel_size;
        let (row_stride, row_count) = (pad_axis(shape.width, TILE_COLUMNS) * lanes, pad_axis(shape.height, TILE_ROWS));
        Self { shape, padding: params.padding(), lanes, row_stride, row_count }
    }

    pub fn len(self) -> usize {
        self.row_count * self.row_stride
    }

    pub fn clear_padding(self, padded: &mut [f32]) {
        let mut start = 0;
        for row in self.padding..self.padding + self.shape.height {
            let end = row * self.row_stride + self.padding * self.lanes;
            padded[start..end].fill(0.0);
            start = end + self.shape.width * self.lanes;
        }
        padded[start..].fill(0.0);
    }

    /// Returns the values from the plane's first pixel onward, and the distance between rows.
    pub fn get_interior(self, padded: &mut [f32]) -> (&mut [f32], usize) {
        (&mut padded[self.padding * (self.row_stride + self.lanes)..], self.row_stride)
    }

    /// Returns the kernel rows, of `size`, at which a tile reads more than padding. At kernel row 0, it reads the padded
    /// rows from `first_row` to `last_row`.
    #[inline(always)]
    fn clip_kernel_rows(self, size: usize, first_row: usize, last_row: usize) -> std::ops::Range<usize> {
        self.padding.saturating_sub(last_row)..size.min(self.padding + self.shape.height - first_row)
    }
}

#[derive(Clone, Copy)]
pub(super) struct PlaneConv {
    simd_level: SimdLevel,
    params: ConvParams,
    pub input_layout: PaddedLayout,
    pub gradient_layout: PaddedLayout,
    /// The planes of the next channel, which the loops prefetch. The addresses need not be valid.
    next_input: *const f32,
    next_gradient: *const f32,
}

impl PlaneConv {
    pub fn new(simd_level: SimdLevel, params: ConvParams) -> Self {
        let [input_layout, gradient_layout] = [params.input_shape, params.output_shape()]
            .map(|shape| PaddedLayout::new(shape, params, simd_level.lanes()));
        Self {
            simd_level,
            params,
            input_layout,
            gradient_layout,
            next_input: std::ptr::null(),
            next_gradient: std::ptr::null(),
        }
    }

    /// Selects the planes behind `input` and `gradient` for prefetching.
    pub fn with_prefetch(self, input: &[f32], gradient: &[f32]) -> Self {
        Self { next_input: input.as_ptr_range().end, next_gradient: gradient.as_ptr_range().end, ..self }
    }

    pub fn forward(
        &self,
        padded: &[f32],
        taps: &[f32; MAX_TAPS],
        bias: f32,
        activation: Activation,
        output: &mut [f32],
    ) {
        with_geometry!(self.params, SIZE, STRIDE => with_isa!(self.simd_level, isa => {
            correlate::<_, SIZE, STRIDE>(isa, self, padded, taps, bias, activation, output)
        }));
    }

    pub fn compute_input_gradient(&self, padded: &[f32], taps: &[f32; MAX_TAPS], output: &mut [f32]) {
        let ConvParams { kernel_size, stride, .. } = self.params;
        if stride == 1 {
            let mut flipped = *taps;
            flipped[..kernel_size * kernel_size].reverse();
            let transposed = Self { next_input: self.next_gradient, ..*self };
            return transposed.forward(padded, &flipped, 0.0, Activation::Identity, output);
        }
        with_isa!(self.simd_level, isa => match kernel_size {
            3 => transpose_strided::<_, 3>(isa, self, padded, taps, output),
            _ => transpose_strided::<_, 5>(isa, self, padded, taps, output),
        });
    }

    pub fn create_gradient_sums(&self) -> GradientSums {
        [[0.0; MAX_LANES]; MAX_TAPS + 1]
    }

    pub fn accumulate_param_gradients(&self, padded: &[f32], gradient: &[f32], sums: &mut GradientSums) {
        with_geometry!(self.params, SIZE, STRIDE => with_isa!(self.simd_level, isa => {
            // The 25 sums of a 5×5 kernel do not fit in registers.
            if SIZE == 3 {
                accumulate_kernel_rows::<_, SIZE, STRIDE, 0, 3>(isa, self, padded, gradient, sums);
            } else {
                accumulate_kernel_rows::<_, SIZE, STRIDE, 0, 1>(isa, self, padded, gradient, sums);
                accumulate_kernel_rows::<_, SIZE, STRIDE, 1, 2>(isa, self, padded, gradient, sums);
                accumulate_kernel_rows::<_, SIZE, STRIDE, 3, 2>(isa, self, padded, gradient, sums);
            }
        }));
    }

    /// Returns the gradients of the taps and of the bias.
    pub fn reduce_gradient_sums(&self, sums: &GradientSums) -> ([f32; MAX_TAPS], f32) {
        let lanes = self.input_layout.lanes;
        let sum_lanes = |index: usize| sums[index][..lanes].iter().sum();
        (std::array::from_fn(sum_lanes), sum_lanes(MAX_TAPS))
    }
}

#[inline(always)]
fn prefetch_and_advance(address: &mut *const f32, len: usize) {
    prefetch_range(*address, len);
    *address = address.wrapping_add(len);
}

#[inline(always)]
fn correlate<I: Isa, const SIZE: usize, const STRIDE: usize>(
    isa: I,
    conv: &PlaneConv,
    padded: &[f32],
    taps: &[f32; MAX_TAPS],
    bias: f32,
    activation: Activation,
    output: &mut [f32],
) {
    let (layout, mut next) = (conv.input_layout, conv.next_input);
    let (height, width) = (layout.shape.height.div_ceil(STRIDE), layout.shape.width.div_ceil(STRIDE));
    assert_eq!((padded.len(), output.len()), (layout.len(), height * width * I::LANES));
    for y in (0..height).step_by(TILE_ROWS) {
        let kernel_rows = layout.clip_kernel_rows(SIZE, y * STRIDE, (y + TILE_ROWS - 1) * STRIDE);
        for x in (0..width).step_by(TILE_COLUMNS) {
            prefetch_and_advance(&mut next, TILE_ROWS * TILE_COLUMNS * STRIDE * STRIDE * I::LANES);
            let mut sums = [[isa.splat(bias); TILE_COLUMNS]; TILE_ROWS];
            // SAFETY: the padding covers complete tiles, and only pixels within `output` are stored.
            unsafe {
                for kernel_row in kernel_rows.clone() {
                    let origin =
                        padded.as_ptr().add((y * STRIDE + kernel_row) * layout.row_stride + x * STRIDE * I::LANES);
                    let mut weights = [isa.splat(0.0); SIZE];
                    for tap in 0..SIZE {
                        weights[tap] = isa.splat(*taps.get_unchecked(kernel_row * SIZE + tap));
                    }
                    for row in 0..TILE_ROWS {
                        for offset in 0..(TILE_COLUMNS - 1) * STRIDE + SIZE {
                            let input = isa.load(origin.add(row * STRIDE * layout.row_stride + offset * I::LANES));
                            for column in 0..TILE_COLUMNS {
                                let tap = offset.wrapping_sub(column * STRIDE);
                                if tap < SIZE {
                                    sums[row][column] = input.mul_add(weights[tap], sums[row][column]);
                                }
                            }
                        }
                    }
                }
                let origin = output.as_mut_ptr().add((y * width + x) * I::LANES);
                with_activation!(activation, activation => for row in 0..TILE_ROWS {
                    for column in 0..TILE_COLUMNS {
                        if y + row < height && x + column < width {
                            isa.store(origin.add((row * width + column) * I::LANES), activation.apply(isa, sums[row][column]));
                        }
                    }
                });
            }
        }
    }
}

/// Computes the input gradient at stride 2, where the parity of a pixel's coordinates selects its taps.
#[inline(always)]
fn transpose_strided<I: Isa, const SIZE: usize>(
    isa: I,
    conv: &PlaneConv,
    padded: &[f32],
    taps: &[f32; MAX_TAPS],
    output: &mut [f32],
) {
    let (layout, Shape { height, width, .. }, mut next) =
        (conv.gradient_layout, conv.params.input_shape, conv.next_gradient);
    assert_eq!((padded.len(), output.len()), (layout.len(), height * width * I::LANES));
    // Tap `t` connects pixel `p` to the gradient at the padded coordinate `(p + shift − t) / 2`.
    let shift = 3 * (SIZE / 2);
    for y in 0..height {
        for x in (0..width).step_by(STRIDED_TILE_COLUMNS) {
            prefetch_and_advance(&mut next, STRIDED_TILE_COLUMNS * I::LANES / 4);
            let mut sums = [isa.splat(0.0); STRIDED_TILE_COLUMNS];
            // SAFETY: the padding covers complete tiles, and only pixels within `output` are stored.
            unsafe {
                for kernel_row in ((y + shift) % 2..SIZE).step_by(2) {
                    let origin =
                        padded.as_ptr().add((y + shift - kernel_row) / 2 * layout.row_stride + x / 2 * I::LANES);
                    for tap in 0..SIZE {
                        let weight = isa.splat(*taps.get_unchecked(kernel_row * SIZE + tap));
                        for column in 0..STRIDED_TILE_COLUMNS {
                            if (column + shift - tap).is_multiple_of(2) {
                                let gradient = isa.load(origin.add((column + shift - tap) / 2 * I::LANES));
                                sums[column] = gradient.mul_add(weight, sums[column]);
                            }
                        }
                    }
                }
                for column in 0..STRIDED_TILE_COLUMNS {
                    if x + column < width {
                        isa.store(output.as_mut_ptr().add((y * width + x + column) * I::LANES), sums[column]);
                    }
                }
            }
        }
    }
}

/// Adds to the gradients of `ROWS` kernel rows from `FIRST_ROW`. The call for row 0 also adds to that of the bias.
#[inline(always)]
fn accumulate_kernel_rows<I: Isa, const SIZE: usize, const STRIDE: usize, const FIRST_ROW: usize, const ROWS: usize>(
    isa: I,
    conv: &PlaneConv,
    padded: &[f32],
    gradient: &[f32],
    totals: &mut GradientSums,
) {
    let (layout, mut next) = (conv.input_layout, conv.next_input);
    let (height, width) = (layout.shape.height.div_ceil(STRIDE), layout.shape.width.div_ceil(STRIDE));
    assert_eq!((padded.len(), gradient.len()), (layout.len(), height * width * I::LANES));
    let (mut sums, mut bias_sum) = ([[isa.splat(0.0); SIZE]; ROWS], isa.splat(0.0));
    // SAFETY: the padding covers every window, and each total holds a vector.
    unsafe {
        for y in 0..height {
            for x in 0..width {
                if FIRST_ROW == 0 {
                    prefetch_and_advance(&mut next, STRIDE * STRIDE * I::LANES);
                }
                let gradient = isa.load(gradient.as_ptr().add((y * width + x) * I::LANES));
                let origin = padded.as_ptr().add((y * STRIDE + FIRST_ROW) * layout.row_stride + x * STRIDE * I::LANES);
                for row in 0..ROWS {
                    for tap in 0..SIZE {
                        let input = isa.load(origin.add(row * layout.row_stride + tap * I::LANES));
                        sums[row][tap] = input.mul_add(gradient, sums[row][tap]);
                    }
                }
                bias_sum += gradient;
            }
        }
        for row in 0..ROWS {
            for tap in 0..SIZE {
                let total = totals[(FIRST_ROW + row) * SIZE + tap].as_mut_ptr();
                isa.store(total, isa.load(total) + sums[row][tap]);
            }
        }
        if FIRST_ROW == 0 {
            isa.store(totals[MAX_TAPS].as_mut_ptr(), isa.load(totals[MAX_TAPS].as_ptr()) + bias_sum);
        }
    }
}
