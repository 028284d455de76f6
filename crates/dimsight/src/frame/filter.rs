//! Weighted sums of pixels, which implement resizing, Gaussian blur, motion blur and deblurring.

use super::raster::{PixelValue, Raster, dispatch_simd, for_each_chunk};
use super::{SampleType, Size};

/// A tile of this size, with its halo, fits in the L2 cache.
const TILE_SIZE: Size = Size::new(256, 48);

/// Buffers are aligned to this size, since a load that spans two cache lines takes twice as long.
const CACHE_LINE_BYTES: usize = 64;

/// A numeric type in which samples are weighted and summed. Integer types use fixed-point weights.
pub(crate) trait FilterElement: Copy + Default + Send + Sync {
    fn from_weight(weight: f64, fraction_bits: u32) -> Self;
    fn from_pixel<T: PixelValue>(value: T) -> Self;
    fn multiply_add(self, weight: Self, value: Self) -> Self;
}

/// The type of a final sum: `i32` or `u16` for 8-bit samples, `f64` for any sample type, or `f32` for an unrounded result.
pub(crate) trait Accumulator: FilterElement + From<Self::Narrow> {
    /// The type of a tile's values before the last pass. Half the bit width gives twice the SIMD lanes.
    type Narrow: FilterElement;
    fn round_to_pixel<T: PixelValue>(self, fraction_bits: u32, sample: SampleType) -> T;
}

macro_rules! impl_integer_element {
    ($integer:ty) => {
        impl FilterElement for $integer {
            fn from_weight(weight: f64, fraction_bits: u32) -> Self {
                (weight * f64::from(1 << fraction_bits) + 0.5f64.copysign(weight)) as Self
            }

            #[inline(always)]
            fn from_pixel<T: PixelValue>(value: T) -> Self {
                value.to_i32() as Self
            }

            /// No sum overflows, but overflow checks would prevent vectorization.
            #[inline(always)]
            fn multiply_add(self, weight: Self, value: Self) -> Self {
                weight.wrapping_mul(value).wrapping_add(self)
            }
        }
    };
}
impl_integer_element!(u16);
impl_integer_element!(i32);

impl Accumulator for i32 {
    type Narrow = u16;

    #[inline(always)]
    fn round_to_pixel<T: PixelValue>(self, fraction_bits: u32, _: SampleType) -> T {
        T::from_i32(self.wrapping_add(1i32.wrapping_shl(fraction_bits) >> 1).wrapping_shr(fraction_bits).clamp(0, 255))
    }
}

/// It serves 8-bit samples and non-negative weights with at most 8 fraction bits that sum to at most 1.
impl Accumulator for u16 {
    type Narrow = u16;

    #[inline(always)]
    fn round_to_pixel<T: PixelValue>(self, fraction_bits: u32, _: SampleType) -> T {
        T::from_i32(self.wrapping_add(1u16.wrapping_shl(fraction_bits) >> 1).wrapping_shr(fraction_bits).into())
    }
}

impl FilterElement for f64 {
    fn from_weight(weight: f64, _: u32) -> Self {
        weight
    }

    #[inline(always)]
    fn from_pixel<T: PixelValue>(value: T) -> Self {
        value.to_f32().into()
    }

    #[inline(always)]
    fn multiply_add(self, weight: Self, value: Self) -> Self {
        self + weight * value
    }
}

impl Accumulator for f64 {
    type Narrow = f64;

    #[inline(always)]
    fn round_to_pixel<T: PixelValue>(self, _: u32, sample: SampleType) -> T {
        T::from_f32(sample.round(self))
    }
}

impl FilterElement for f32 {
    fn from_weight(weight: f64, _: u32) -> Self {
        weight as f32
    }

    #[inline(always)]
    fn from_pixel<T: PixelValue>(value: T) -> Self {
        value.to_f32()
    }

    #[inline(always)]
    fn multiply_add(self, weight: Self, value: Self) -> Self {
        self + weight * value
    }
}

impl Accumulator for f32 {
    type Narrow = f32;

    #[inline(always)]
    fn round_to_pixel<T: PixelValue>(self, _: u32, _: SampleType) -> T {
        T::from_f32(self)
    }
}

/// Sets `output[i]` to the sum of `weight × input[offset + i]` over `taps`, which are pairs of offset and weight.
#[inline(always)]
pub(super) fn compute_weighted_sums<I: Copy, S: FilterElement, O>(
    input: &[I],
    taps: &[(usize, S)],
    output: &mut [O],
    widen: impl Fn(I) -> S,
    finish: impl Fn(S) -> O,
) {
    match output.len() {
        64.. => compute_blocked_sums::<8, 8, _, _, _>(input, taps, output, widen, finish),
        16.. => compute_blocked_sums::<8, 2, _, _, _>(input, taps, output, widen, finish),
        _ => compute_blocked_sums::<1, 1, _, _, _>(input, taps, output, widen, finish),
    }
}

/// Keeps the sums of a block in registers across all taps. The last block overlaps the previous one.
#[inline(always)]
pub(super) fn compute_blocked_sums<const WIDTH: usize, const VECTORS: usize, I: Copy, S: FilterElement, O>(
    input: &[I],
    taps: &[(usize, S)],
    output: &mut [O],
    widen: impl Fn(I) -> S,
    finish: impl Fn(S) -> O,
) {
    let block_len = WIDTH * VECTORS;
    for block in 0..output.len().div_ceil(block_len) {
        let (start, mut sums) = ((block * block_len).min(output.len() - block_len), [[S::default(); WIDTH]; VECTORS]);
        let input = &input[start..];
        for &(offset, weight) in taps {
            for (sums, values) in sums.iter_mut().zip(input[offset..][..block_len].as_chunks::<WIDTH>().0) {
                for lane in 0..WIDTH {
                    sums[lane] = sums[lane].multiply_add(weight, widen(values[lane]));
                }
            }
        }
        for (output, sums) in output[start..][..block_len].as_chunks_mut::<WIDTH>().0.iter_mut().zip(&sums) {
            for lane in 0..WIDTH {
                output[lane] = finish(sums[lane]);
            }
        }
    }
}

/// One weight of a 2D filter, at an offset in pixels from the output pixel.
#[derive(Clone, Copy)]
pub(crate) struct Tap {
    pub dx: isize,
    pub dy: isize,
    pub weight: f64,
}

impl Tap {
    /// Centers the weights of `kernel` on the output pixel, one step of `[dx, dy]` apart.
    pub fn from_kernel(kernel: &[f64], [dx, dy]: [isize; 2]) -> Vec<Self> {
        let taps = (-(kernel.len() as isize / 2)..).zip(kernel);
        taps.map(|(offset, &weight)| Self { dx: offset * dx, dy: offset * dy, weight }).collect()
    }
}

impl<T: PixelValue> Raster<'_, T> {
    /// Applies `first_taps`, unless it is empty, and then `last_taps`, with replicated edges, and rounds once. 8-bit
    /// samples are summed as integers, with `fraction_bits` in the weights of each pass; the sums of the first pass
    /// must then fit in 16 bits.
    pub fn correlate(&mut self, first_taps: &[Tap], last_taps: &[Tap], fraction_bits: u32) {
        if self.levels.sample == SampleType::U8 {
            self.correlate_with::<i32>(first_taps, last_taps, fraction_bits);
        } else {
            self.correlate_with::<f64>(first_taps, last_taps, fraction_bits);
        }
    }

    pub fn correlate_with<S: Accumulator>(&mut self, first_taps: &[Tap], last_taps: &[Tap], fraction_bits: u32) {
        let (filter, row_len) =
            (TiledFilter::<S>::new(self.size, self.pixel_stride, first_taps, last_taps, fraction_bits), self.row_len());
        let (fraction_bits, sample) =
            (if first_taps.is_empty() { fraction_bits } else { 2 * fraction_bits }, self.levels.sample);
        let mut output = vec![T::default(); self.values.len()];
        for (plane, output) in self.values.chunks(self.plane_len()).zip(output.chunks_mut(self.plane_len())) {
            for_each_chunk(output, filter.tile_size.height * row_len, |band, rows| {
                dispatch_simd(
                    #[inline(always)]
                    || filter.filter_band(plane, band * filter.tile_size.height, rows, fraction_bits, sample),
                );
            });
        }
        self.values = output.into();
    }
}

/// Returns the largest offset of `taps` on each axis, limited to the image size, beyond which edge values repeat.
fn compute_radius(taps: &[Tap], size: Size) -> Size {
    let find_max_offset =
        |get_offset: fn(&Tap) -> isize| taps.iter().map(|tap| get_offset(tap).unsigned_abs()).max().unwrap_or(0);
    Size::new(find_max_offset(|tap| tap.dx).min(size.width - 1), find_max_offset(|tap| tap.dy).min(size.height - 1))
}

struct FilterPass<S> {
    taps: Vec<(usize, S)>,
    /// The number of values that the pass reads beyond the number that it writes.
    overlap: usize,
}

impl<S: FilterElement> FilterPass<S> {
    fn new(taps: &[Tap], radius: Size, [pixel_stride, row_stride]: [usize; 2], fraction_bits: u32) -> Self {
        let to_window_index = |offset: isize, radius: usize| radius.saturating_add_signed(offset).min(2 * radius);
        let compute_offset = |tap: &Tap| {
            to_window_index(tap.dy, radius.height) * row_stride + to_window_index(tap.dx, radius.width) * pixel_stride
        };
        let taps = taps
            .iter()
            .filter(|tap| tap.weight != 0.0)
            .map(|tap| (compute_offset(tap), S::from_weight(tap.weight, fraction_bits)));
        Self { taps: taps.collect(), overlap: 2 * (radius.height * row_stride + radius.width * pixel_stride) }
    }
}

/// Copies each tile with its halo into a buffer, so that each tap is a constant offset and each pass is one loop.
struct TiledFilter<S: Accumulator> {
    size: Size,
    pixel_stride: usize,
    tile_size: Size,
    halo: Size,
    /// The number of values in one row of the buffer.
    row_stride: usize,
    first_pass: FilterPass<S::Narrow>,
    last_pass: FilterPass<S>,
}

impl<S: Accumulator> TiledFilter<S> {
    fn new(size: Size, pixel_stride: usize, first_taps: &[Tap], last_taps: &[Tap], fraction_bits: u32) -> Self {
        let radii = [first_taps, last_taps].map(|taps| compute_radius(taps, size));
        let halo = Size::new(radii[0].width + radii[1].width, radii[0].height + radii[1].height);
        let fit_tile_length = |image_len: usize, default_len: usize, halo_len: usize| {
            image_len.div_ceil((image_len / default_len.max(4 * halo_len)).max(1))
        };
        let tile_size = Size::new(
            fit_tile_length(size.width, TILE_SIZE.width, halo.width),
            fit_tile_length(size.height, TILE_SIZE.height, halo.height),
        );
        let row_stride = ((tile_size.width + 2 * halo.width) * pixel_stride).next_multiple_of(8);
        let first_pass = FilterPass::new(first_taps, radii[0], [pixel_stride, row_stride], fraction_bits);
        let last_pass = FilterPass::new(last_taps, radii[1], [pixel_stride, row_stride], fraction_bits);
        Self { size, pixel_stride, tile_size, halo, row_stride, first_pass, last_pass }
    }

    #[inline(always)]
    fn filter_band<T: PixelValue>(
        &self,
        plane: &[T],
        top: usize,
        output: &mut [T],
        fraction_bits: u32,
        sample: SampleType,
    ) {
        let Self { size, pixel_stride, tile_size, halo, row_stride, .. } = *self;
        let row_len = size.width * pixel_stride;
        let padded_len = (output.len() / row_len + 2 * halo.height) * row_stride;
        let mut buffer = vec![S::Narrow::default(); 2 * padded_len + CACHE_LINE_BYTES];
        let mut sums = vec![S::default(); padded_len - self.first_pass.overlap - self.last_pass.overlap];
        let start = buffer.as_ptr().align_offset(CACHE_LINE_BYTES).min(CACHE_LINE_BYTES);
        let (mut current, mut next) = buffer[start..start + 2 * padded_len].split_at_mut(padded_len);
        for left in (0..size.width).step_by(tile_size.width) {
            let columns = left.saturating_sub(halo.width)..size.width.min(left + tile_size.width + halo.width);
            let left_padding = (columns.start + halo.width - left) * pixel_stride;
            for (y, line) in current.chunks_exact_mut(row_stride).enumerate() {
                let row = &plane[(top + y).saturating_sub(halo.height).min(size.height - 1) * row_len..];
                let row = &row[columns.start * pixel_stride..columns.end * pixel_stride];
                for (sum, &value) in line[left_padding..].iter_mut().zip(row) {
                    *sum = FilterElement::from_pixel(value);
                }
                for index in (0..left_padding).rev() {
                    line[index] = line[index + pixel_stride];
                }
                for index in left_padding + row.len()..(tile_size.width + 2 * halo.width) * pixel_stride {
                    line[index] = line[index - pixel_stride];
                }
            }
            if !self.first_pass.taps.is_empty() {
                let output_len = padded_len - self.first_pass.overlap;
                compute_weighted_sums(
                    current,
                    &self.first_pass.taps,
                    &mut next[..output_len],
                    |value| value,
                    |sum| sum,
                );
                std::mem::swap(&mut current, &mut next);
            }
            compute_weighted_sums(current, &self.last_pass.taps, &mut sums, S::from, |sum| sum);
            // Rounding inside `compute_weighted_sums` would prevent its vectorization.
            for (row, sums) in output.chunks_exact_mut(row_len).zip(sums.chunks(row_stride)) {
                for (value, sum) in row[left * pixel_stride..].iter_mut().zip(&sums[..tile_size.width * pixel_stride]) {
                    *value = sum.round_to_pixel(fraction_bits, sample);
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use rand::RngExt as _;

    use super::*;
    use crate::frame::Levels;

    #[test]
    fn tiled_filter_matches_reference_loop() {
        let rng = &mut crate::random::stream(0, &[]);
        for (width, height, pixel_stride) in [(1, 1, 1), (2, 9, 3), (33, 5, 1), (531, 110, 3), (770, 3, 1)] {
            let (size, values) =
                (Size::new(width, height), (0..width * height * pixel_stride).map(|_| rng.random::<u8>()));
            let values: Vec<u8> = values.collect();
            let mut sample_offset = || rng.random_range(-6..=6i32) as isize;
            let taps = vec![0.5, 0.25, 0.125, 0.125].into_iter().map(|weight| Tap {
                dx: sample_offset(),
                dy: sample_offset(),
                weight,
            });
            let taps: Vec<_> = taps.collect();
            let expected = (0..values.len()).map(|index| {
                let shift_clamped =
                    |index: usize, offset: isize, length: usize| index.saturating_add_signed(offset).min(length - 1);
                let find_pixel = |tap: &Tap| {
                    shift_clamped(index / pixel_stride / width, tap.dy, height) * width
                        + shift_clamped(index / pixel_stride % width, tap.dx, width)
                };
                taps.iter()
                    .map(|tap| tap.weight * f64::from(values[find_pixel(tap) * pixel_stride + index % pixel_stride]))
                    .sum::<f64>()
                    .round()
            });
            let mut raster = Raster { size, pixel_stride, levels: Levels::U8, values: values.as_slice().into() };
            raster.correlate(&[], &taps, 8);
            assert!(expected.eq(raster.values.iter().map(|&value| f64::from(value))), "{size}");
        }
    }
}
