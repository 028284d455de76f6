//! The means of 5×5 blocks, called anchors in the file format, which hold the brightness that quantization loses.

use rayon::prelude::*;

use crate::frame::raster::{PixelValue as _, dispatch_simd};
use crate::frame::{Levels, Plane, Size};

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct BlockMeans {
    /// The size of the grid, in blocks.
    pub(super) size: Size,
    pub(super) codes: Vec<i32>,
    /// The code of white. The code of black is 0.
    pub(super) max_code: i32,
    levels: Levels,
}

impl BlockMeans {
    pub const BLOCK_SIZE: usize = 5;

    /// Creates the block means of an image of `image_size`, with every code 0.
    pub(super) fn zeros(image_size: Size, levels: Levels, is_depth: bool) -> Self {
        let size = Size::new(image_size.width.div_ceil(Self::BLOCK_SIZE), image_size.height.div_ceil(Self::BLOCK_SIZE));
        Self { size, codes: vec![0; size.pixel_count()], max_code: if is_depth { 1023 } else { 63 }, levels }
    }

    /// Computes the block means. A depth block averages its valid pixels, or copies a neighbor if it has none.
    pub(super) fn new(plane: Plane) -> Self {
        let mut means = Self::zeros(plane.size, plane.levels, plane.is_depth);
        let (width, max_code, levels) = (plane.size.width, f64::from(means.max_code), plane.levels);
        let strips =
            means.codes.par_chunks_mut(means.size.width).zip(plane.values.par_chunks(Self::BLOCK_SIZE * width));
        let column_sums = [(); 2].map(|()| vec![[0.0f32; Self::BLOCK_SIZE]; means.size.width]);
        strips.with_min_len(32).for_each_with(column_sums, |[sums, counts], (codes, strip)| {
            dispatch_simd(
                #[inline(always)]
                || {
                    sum_columns(strip, width, sums.as_flattened_mut(), |value| value);
                    if plane.is_depth {
                        sum_columns(strip, width, counts.as_flattened_mut(), |value| f32::from(u8::from(value != 0.0)));
                    } else {
                        counts.as_flattened_mut()[..width].fill((strip.len() / width) as f32);
                    }
                    for (code, (sums, counts)) in codes.iter_mut().zip(sums.iter().zip(&*counts)) {
                        let [sum, count] = [sums, counts].map(|values| f64::from(values.iter().sum::<f32>()));
                        let fraction = (sum / count - f64::from(levels.black)) / f64::from(levels.span());
                        let rounded = ((fraction.clamp(0.0, 1.0) * max_code + 0.5).floor() as f32).to_i32();
                        *code = if count > 0.0 { rounded } else { -1 };
                    }
                },
            );
        });
        if plane.is_depth {
            means.fill_empty_blocks();
        }
        means
    }

    /// Copies codes from the left or from above, and then in reverse for the blocks before the first valid one.
    fn fill_empty_blocks(&mut self) {
        let width = self.size.width;
        for _ in 0..2 {
            for index in 0..self.codes.len() {
                if self.codes[index] < 0 {
                    let neighbors =
                        [(index % width > 0).then(|| index - 1), index.checked_sub(width), index.checked_sub(1)];
                    let mut codes = neighbors.into_iter().flatten().map(|index| self.codes[index]);
                    self.codes[index] = codes.find(|&code| code >= 0).unwrap_or(-1);
                }
            }
            self.codes.reverse();
        }
        self.codes.iter_mut().for_each(|code| *code = (*code).max(0));
    }

    /// Writes row `y` of the interpolated image, from column `left`, to `output`. The interpolation is bilinear between
    /// block centers, and constant beyond the outermost ones.
    pub fn interpolate_row(&self, left: isize, y: isize, output: &mut [f32]) {
        let block_size = Self::BLOCK_SIZE as isize;
        let locate_blocks = |coordinate: isize, block_count: usize| {
            let center_offset = (2 * coordinate + 1 - block_size).clamp(0, 2 * block_size * (block_count as isize - 1));
            let first = (center_offset / (2 * block_size)) as usize;
            (
                first,
                (first + 1).min(block_count - 1),
                (center_offset % (2 * block_size)) as f32 / (2 * block_size) as f32,
            )
        };
        let (upper, lower, y_weight) = locate_blocks(y, self.size.height);
        let [upper, lower] = [upper, lower].map(|row| &self.codes[row * self.size.width..][..self.size.width]);
        let code_scale = self.levels.span() / self.max_code as f32;
        let interpolate_column =
            |x: usize| self.levels.black + code_scale * (upper[x] as f32 + y_weight * (lower[x] - upper[x]) as f32);
        let (mut cached_blocks, mut end_values) = ((usize::MAX, 0), (0.0, 0.0));
        for (x, value) in (left..).zip(output) {
            let (first, second, x_weight) = locate_blocks(x, self.size.width);
            if cached_blocks != (first, second) {
                (cached_blocks, end_values) =
                    ((first, second), (interpolate_column(first), interpolate_column(second)));
            }
            *value = end_values.0 + x_weight * (end_values.1 - end_values.0);
        }
    }
}

/// Sets the first `width` of `sums` to the sum of `map_value` over each column of `strip`.
#[inline(always)]
fn sum_columns(strip: &[f32], width: usize, sums: &mut [f32], map_value: impl Fn(f32) -> f32) {
    sums.fill(0.0);
    for row in strip.chunks_exact(width) {
        for (sum, &value) in sums.iter_mut().zip(row) {
            *sum += map_value(value);
        }
    }
}
