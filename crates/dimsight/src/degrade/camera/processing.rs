//! The spatial filters of a camera's image processor.

use super::separable::{ROWS_PER_TASK, list_column_operands};
use crate::degrade::rounding::Rounding;
use crate::frame::Size;
use crate::frame::raster::{PixelValue, Raster, dispatch_simd, for_each_chunk};

/// For red, green and blue, and then for even and odd rows: whether even and odd columns have that color's filter.
const BAYER_MASKS: [[[f32; 2]; 2]; 3] = [[[1.0, 0.0], [0.0, 0.0]], [[0.0, 1.0], [1.0, 0.0]], [[0.0, 0.0], [0.0, 1.0]]];
/// The weights of a pixel, of each of its four edge neighbors, and of each of its four corner neighbors.
type SymmetricKernel = [f32; 3];
const RED_BLUE_KERNEL: SymmetricKernel = [1.0, 0.5, 0.25];
const GREEN_KERNEL: SymmetricKernel = [1.0, 0.25, 0.0];

/// Keeps one channel of each pixel, and interpolates the others. A gray frame, or a single row or column, is unchanged.
pub fn apply_bayer_demosaicing<T: PixelValue>(raster: &mut Raster<T>) {
    if raster.channel_count() == 3 && raster.size.width >= 2 && raster.size.height >= 2 {
        filter_channels(raster, BAYER_MASKS, [RED_BLUE_KERNEL, GREEN_KERNEL, RED_BLUE_KERNEL]);
    }
}

/// Adds `amount` times the difference from a 3×3 binomial blur.
pub fn sharpen<T: PixelValue>(raster: &mut Raster<T>, amount: f32) {
    filter_channels(raster, [[[1.0; 2]; 2]; 3], [[1.0 + 0.75 * amount, -amount / 8.0, -amount / 16.0]; 3]);
}

/// Multiplies each channel by its 2×2 mask, and then filters it with its kernel. The image is reflected about its
/// outermost pixels, which continues a Bayer pattern.
fn filter_channels<T: PixelValue>(raster: &mut Raster<T>, masks: [[[f32; 2]; 2]; 3], kernels: [SymmetricKernel; 3]) {
    let (Size { width, height }, stride, row_len) = (raster.size, raster.pixel_stride, raster.row_len());
    let (rounding, mut output) = (Rounding::new(raster.levels.sample), vec![T::default(); raster.values.len()]);
    let planes = raster.values.chunks(raster.plane_len()).zip(output.chunks_mut(raster.plane_len()));
    for (index, (plane, output)) in planes.enumerate() {
        let masks = [0, 1].map(|y| list_column_operands(raster, index, |channel, x| masks[channel][y][x % 2]));
        let weights = [0, 1, 2].map(|tap| list_column_operands(raster, index, |channel, _| kernels[channel][tap]));
        let load_padded_row = |y: usize, padded: &mut [f32]| {
            dispatch_simd(
                #[inline(always)]
                || {
                    for ((masked, value), mask) in
                        padded[stride..].iter_mut().zip(&plane[y * row_len..]).zip(&masks[y % 2])
                    {
                        *masked = value.to_f32() * mask;
                    }
                },
            );
            for (source, target) in [(2.min(width), 0), ((width - 1).max(1), width + 1)] {
                padded.copy_within(source * stride..(source + 1) * stride, target * stride);
            }
        };
        let reflect_row = |y: isize| (height - 1).saturating_sub((height - 1).abs_diff(y.unsigned_abs()));
        for_each_chunk(output, ROWS_PER_TASK * row_len, |task, output| {
            let (top, mut rows) =
                ((task * ROWS_PER_TASK).cast_signed(), [(); 3].map(|()| vec![0.0; row_len + 2 * stride]));
            (top - 1..).zip(&mut rows[1..]).for_each(|(y, row)| load_padded_row(reflect_row(y), row));
            for (y, output) in (top..).zip(output.chunks_exact_mut(row_len)) {
                rows.rotate_left(1);
                load_padded_row(reflect_row(y + 1), &mut rows[2]);
                filter_row(&rows, stride, &weights, rounding, output);
            }
        });
    }
    raster.values = output.into();
}

/// `rows` are padded by one pixel of `stride` values, and `weights` hold a [`SymmetricKernel`] for each output.
fn filter_row<T: PixelValue>(
    rows: &[Vec<f32>; 3],
    stride: usize,
    weights: &[Vec<f32>; 3],
    rounding: Rounding,
    output: &mut [T],
) {
    dispatch_simd(
        #[inline(always)]
        move || {
            let len = output.len();
            let [above, middle, below] = rows.each_ref().map(|row| [0, 1, 2].map(|dx| &row[dx * stride..][..len]));
            let [center_weights, edge_weights, corner_weights] = weights.each_ref().map(|weights| &weights[..len]);
            for (x, value) in output.iter_mut().enumerate() {
                let edge_sum = above[1][x] + below[1][x] + middle[0][x] + middle[2][x];
                let corner_sum = above[0][x] + above[2][x] + below[0][x] + below[2][x];
                let sum =
                    center_weights[x] * middle[1][x] + edge_weights[x] * edge_sum + corner_weights[x] * corner_sum;
                *value = T::from_f32(rounding.round(sum));
            }
        },
    );
}
