//! Pooling of one feature map in row, column, channel order, for the single-image and quantized executors.

use std::ops::Range;

use rayon::prelude::*;

use super::channels_last::dispatch_simd;
use crate::graph::{Pool, Shape};
use crate::passes::FusedNode;

/// The number of input values that amortizes the scheduling of a parallel task.
const MIN_TASK_VALUES: usize = 1 << 15;
const LANES: usize = 8;
/// In a larger window, one register's chain of dependent operations is slower than accumulating in memory.
const MAX_REGISTER_AREA: usize = 16;

/// Folds each pooling window of `input` into one value of `output`, starting from `initial`. Padding is skipped.
pub(super) fn reduce_windows<T: Copy + Sync, U: Copy + Send + Sync>(
    node: &FusedNode,
    pool: Pool,
    input: &[T],
    output: &mut [U],
    initial: U,
    reduce: impl Fn(&mut U, T) + Sync + Copy,
) {
    let (Shape { channels, height, width }, window) = (node.input_shape, pool.resolve_window(node.input_shape));
    let clip_window = |axis: usize, coordinate: usize, length: usize| {
        let (start, padding) = (coordinate * window.strides[axis], window.pads[axis]);
        start.saturating_sub(padding)..length.min(start + window.kernel_shape[axis] - padding)
    };
    let (row_len, uses_registers) =
        (node.output_shape.width * channels, channels >= LANES && window.area() <= MAX_REGISTER_AREA);
    let rows = output.par_chunks_mut(row_len).enumerate();
    rows.with_min_len(MIN_TASK_VALUES.div_ceil(row_len * window.area())).for_each(|(y, output_row)| {
        let input_rows = clip_window(0, y, height);
        dispatch_simd(
            #[inline(always)]
            || {
                for (x, pixel) in output_row.chunks_exact_mut(channels).enumerate() {
                    let window =
                        ClippedWindow { input, width, rows: input_rows.clone(), columns: clip_window(1, x, width) };
                    if !uses_registers {
                        pixel.fill(initial);
                        window.accumulate(channels, 0, pixel, reduce);
                        continue;
                    }
                    for start in (0..channels).step_by(LANES) {
                        // The last vector overlaps the previous one, which avoids a scalar remainder loop.
                        let (start, mut results) = (start.min(channels - LANES), [initial; LANES]);
                        window.accumulate(channels, start, &mut results, reduce);
                        pixel[start..][..LANES].copy_from_slice(&results);
                    }
                }
            },
        );
    });
}

/// The pixels of one window that lie inside the feature map.
struct ClippedWindow<'a, T> {
    input: &'a [T],
    width: usize,
    rows: Range<usize>,
    columns: Range<usize>,
}

impl<T: Copy> ClippedWindow<'_, T> {
    /// Folds the channels from `first_channel` into `results`.
    #[inline(always)]
    fn accumulate<U>(&self, channels: usize, first_channel: usize, results: &mut [U], reduce: impl Fn(&mut U, T)) {
        for y in self.rows.clone() {
            for x in self.columns.clone() {
                let values = &self.input[(y * self.width + x) * channels + first_channel..][..results.len()];
                for (result, &value) in results.iter_mut().zip(values) {
                    reduce(result, value);
                }
            }
        }
    }
}
