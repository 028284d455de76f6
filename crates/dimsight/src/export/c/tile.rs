//! The layout of the matrix multiplication in `tile.c.jinja`, which serves convolutions and large linear layers.

use dimsight_nn::Conv;

/// The number of adjacent output pixels in a complete tile.
pub(super) const TILE_WIDTH: usize = 4;
/// The number of filters whose sums are buffered between multiplication and requantization.
pub(super) const FILTERS_PER_BLOCK: usize = 40;

/// Each of `filter_count` filters reads `run_count` runs of `run_bytes` consecutive input bytes.
#[derive(Clone, Copy)]
pub(super) struct TileLayout {
    pub run_count: usize,
    pub run_bytes: usize,
    pub filter_count: usize,
}

impl TileLayout {
    /// Returns the layout of one group.
    pub fn for_conv(conv: Conv, in_channels: usize) -> Self {
        let (size, filter_count) = (conv.kernel_size(), conv.out_channels / conv.group);
        if conv.group == 1 {
            Self { run_count: size, run_bytes: size * in_channels, filter_count }
        } else {
            Self { run_count: size * size, run_bytes: in_channels / conv.group, filter_count }
        }
    }

    fn count_run_pairs(self) -> usize {
        self.run_bytes / 4 * 2 + (self.run_bytes % 4).min(2)
    }

    pub fn count_quads(self) -> usize {
        (self.run_count * self.count_run_pairs()).div_ceil(2)
    }

    pub fn count_weights(self) -> usize {
        4 * self.count_quads() * self.filter_count.next_multiple_of(2)
    }

    /// Packing a run can write one pair past its end.
    pub fn count_tile_words(self, tile_width: usize) -> usize {
        (2 * self.count_quads() + 1) * tile_width
    }

    /// Returns the weights in the order of the C. `get_weight` takes the index of an input and of a filter.
    pub fn pack_weights(self, get_weight: impl Fn(usize, usize) -> i8) -> Vec<i8> {
        let mut packed = vec![0; self.count_weights()];
        for filter in 0..self.filter_count {
            for input in 0..self.run_count * self.run_bytes {
                let (run, byte) = (input / self.run_bytes, input % self.run_bytes);
                let pair = filter / 2 * 2 * self.count_quads() + run * self.count_run_pairs() + byte / 4 * 2 + byte % 2;
                packed[4 * pair + (byte & 2) + filter % 2] = get_weight(input, filter);
            }
        }
        packed
    }
}

/// Returns the width of each tile in a row of `width` pixels.
pub(super) fn list_tile_widths(width: usize) -> impl Iterator<Item = usize> {
    (0..width).step_by(TILE_WIDTH).map(move |x| (width - x).min(TILE_WIDTH))
}
