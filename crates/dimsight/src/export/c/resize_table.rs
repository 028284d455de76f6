//! The resize weights of the generated C, and the layout of `downscale.c.jinja`.

use std::collections::HashMap;

use serde::Serialize;

use super::pass::MAX_DIMENSION;
use crate::export::resize_weights::ResizeWeights;
use crate::frame::{Format, SampleType, Size};

/// Without `--size`, the capacity for horizontal weights, in words. It suffices for 640 columns to 32.
const MAX_RUNTIME_WEIGHTS: usize = 464;
const RUNTIME_CHUNK_PIXELS: usize = 128;
/// With `--size`, a row of 320 pixels and the padding of its last window are one chunk.
const MAX_FIXED_CHUNK_PIXELS: usize = 352;

/// Returns one entry for each output, `weights offset × MAX_DIMENSION + start index`, and then the distinct weight
/// vectors. Typical size ratios have only a few of those.
pub(super) fn build_resize_table(ResizeWeights { tap_count, start_indices, weights }: &ResizeWeights) -> Vec<i64> {
    let (mut offsets, mut table) = (HashMap::new(), vec![0; start_indices.len()]);
    for (output, weights) in weights.chunks(*tap_count).enumerate() {
        let offset = *offsets.entry(weights).or_insert_with(|| {
            table.extend(weights);
            table.len() - tap_count
        });
        table[output] = (offset * MAX_DIMENSION + start_indices[output]) as i64;
    }
    table
}

/// The resize of 8-bit frames to a smaller size, which is fused with their conversion.
#[derive(Clone, Copy, Serialize)]
pub(super) struct Downscaler {
    pub chunk_pixels: usize,
    chunk_words: usize,
    weight_shift: u32,
    /// The capacity of the horizontal table in scratch memory. It is 0 with `--size`, whose tables are constant.
    table_words: usize,
    /// With `--size`, the number of horizontal taps.
    pub tap_count: usize,
}

impl Downscaler {
    /// Returns `None` unless the downscaler can resize from `input_size`, or from some sizes if that is `None`.
    pub fn new(format: Format, input_size: Option<Size>) -> Option<Self> {
        let Size { width, height } = format.size;
        // From a ratio of 5/4, every horizontal weight is below 1, and so fits in 32 bits with `weight_shift`.
        let is_larger = |input: Size| 4 * input.width >= 5 * width && input.height >= height;
        if format.levels.sample != SampleType::U8 || !input_size.is_none_or(is_larger) {
            return None;
        }
        let (tap_count, chunk_pixels, table_words) = match input_size {
            Some(input) => {
                let tap_count = ((4 * input.width).div_ceil(width) + 1).next_multiple_of(4);
                let chunk_pixels = (input.width + tap_count).min(MAX_FIXED_CHUNK_PIXELS.max(2 * tap_count));
                (tap_count, chunk_pixels.next_multiple_of(4), 0)
            }
            None => (0, RUNTIME_CHUNK_PIXELS, width + MAX_RUNTIME_WEIGHTS),
        };
        let (pixel_bytes, weight_shift) = if format.color.channel_count() == 3 { (6, 9) } else { (1, 0) };
        Some(Self { chunk_pixels, chunk_words: chunk_pixels * pixel_bytes / 4, weight_shift, table_words, tap_count })
    }

    /// Counts four sums for each sample of a row, the chunk, the tap count and the table.
    pub fn count_workspace_words(self, row_samples: usize) -> usize {
        4 * row_samples + self.chunk_words + 1 + self.table_words
    }

    /// Returns the table of [`build_resize_table`], with scaled weights and windows that start at even columns.
    pub fn build_horizontal_table(self, input_len: usize, output_len: usize) -> Vec<i64> {
        let source = ResizeWeights::new(input_len, output_len, SampleType::U8);
        let mut padded = ResizeWeights { tap_count: self.tap_count, start_indices: Vec::new(), weights: Vec::new() };
        for (start, weights) in source.start_indices.into_iter().zip(source.weights.chunks(source.tap_count)) {
            let scaled = weights.iter().map(|weight| weight << self.weight_shift);
            let end = padded.weights.len() + self.tap_count;
            padded.start_indices.push(start & !1);
            padded.weights.extend(std::iter::repeat_n(0, start & 1).chain(scaled));
            padded.weights.resize(end, 0);
        }
        build_resize_table(&padded)
    }
}
