//! Partitions a convolution into tiles, and groups the tiles into blocks that fit in cache.

use super::params::ConvParams;
use crate::buffer::compute_row_stride;

/// The compiled Winograd variants, as (point count, output tile size) along one axis.
pub(super) const WINOGRAD_VARIANTS: [(usize, usize); 5] = [(1, 1), (4, 2), (6, 4), (8, 4), (8, 6)];

/// Evaluates `$body` with the constants `$point_count` and `$output_tile_size` set to the components of `$variant`.
macro_rules! with_variant {
    ($variant:expr, $point_count:ident, $output_tile_size:ident => $body:expr) => {
        with_variant!($variant, $point_count, $output_tile_size => $body; 0 1 2 3 4)
    };
    ($variant:expr, $point_count:ident, $output_tile_size:ident => $body:expr; $($index:literal)*) => {
        match $variant {
            $(variant if variant == $crate::conv::tiling::WINOGRAD_VARIANTS[$index] => {
                const $point_count: usize = $crate::conv::tiling::WINOGRAD_VARIANTS[$index].0;
                const $output_tile_size: usize = $crate::conv::tiling::WINOGRAD_VARIANTS[$index].1;
                $body
            })*
            variant => unreachable!("{variant:?} is not in WINOGRAD_VARIANTS"),
        }
    };
}
pub(super) use with_variant;

/// The maximum width of a strip in output pixels, chosen so that the staging buffer fits in the L1 cache.
pub(super) const MAX_STRIP_PIXELS: usize = 48;

/// The working set limit, which is half of a small L2 cache.
pub(super) const CACHE_BYTES: usize = 256 << 10;

pub(super) struct Tiling {
    pub point_count: usize,
    pub output_tile_size: usize,
    /// The first tap of each subkernel along one axis. A kernel that is strided or larger than the variant's is
    /// decomposed into subkernels, which act as additional input channels.
    pub subkernel_offsets: Vec<usize>,
    /// The number of input channels times the number of subkernels.
    pub input_count: usize,
    tile_columns: usize,
    tile_rows: usize,
}

/// A horizontal run of adjacent tiles in one group of images.
#[derive(Clone, Copy)]
pub(super) struct TileStrip {
    pub group: usize,
    pub row: usize,
    pub column: usize,
    pub tile_count: usize,
    /// The index of the strip's first tile within its block.
    pub block_offset: usize,
    pub in_last_row: bool,
}

pub(super) struct TileBlock {
    pub strips: Vec<TileStrip>,
    pub tile_count: usize,
}

/// The memory layout of a block's transformed tiles: one channels × (tiles × lanes) matrix for each point.
#[derive(Clone, Copy)]
pub(super) struct BlockLayout {
    pub point_stride: usize,
    pub channel_stride: usize,
    pub len: usize,
}

impl Tiling {
    pub fn new(params: ConvParams, (point_count, output_tile_size): (usize, usize)) -> Self {
        let subkernel_span = (point_count - output_tile_size + 1) * params.stride;
        let subkernel_offsets: Vec<_> =
            (0..params.kernel_size).filter(|tap| tap % subkernel_span < params.stride).collect();
        let output = params.output_shape();
        let (tile_columns, tile_rows) =
            (output.width.div_ceil(output_tile_size), output.height.div_ceil(output_tile_size));
        Self {
            point_count,
            output_tile_size,
            input_count: params.input_shape.channels * subkernel_offsets.len().pow(2),
            subkernel_offsets,
            tile_columns,
            tile_rows,
        }
    }

    pub fn select_by_cost(params: ConvParams) -> Self {
        let tilings = WINOGRAD_VARIANTS.map(|variant| Self::new(params, variant));
        tilings
            .into_iter()
            .min_by_key(|tiling| tiling.estimate_cost(params.out_channels))
            .expect("WINOGRAD_VARIANTS is not empty")
    }

    /// Returns the estimated cost in multiply-adds. The constants come from profiling.
    pub fn estimate_cost(&self, out_channels: usize) -> usize {
        let transform_cost = (self.input_count + out_channels) * (8 + self.point_count / 2);
        // Weights and their gradients are transformed at every step, which outweighs the savings on tiny feature maps.
        let weight_cost = self.input_count * out_channels / 4;
        self.point_count.pow(2) * (self.tile_count() * (self.input_count * out_channels + transform_cost) + weight_cost)
    }

    pub fn variant(&self) -> (usize, usize) {
        (self.point_count, self.output_tile_size)
    }

    pub fn tap_count(&self) -> usize {
        self.point_count - self.output_tile_size + 1
    }

    /// Returns the number of tiles in one group.
    pub fn tile_count(&self) -> usize {
        self.tile_columns * self.tile_rows
    }

    /// Returns the number of tiles in a full block: enough to amortize loading the weights, and more if they fit in
    /// `CACHE_BYTES`.
    pub fn compute_block_tiles(&self, out_channels: usize, lanes: usize) -> usize {
        let tile_bytes = self.point_count.pow(2) * (self.input_count + out_channels) * lanes * size_of::<f32>();
        let min_tiles = if self.input_count * out_channels < 8192 { 4 } else { 64 / lanes };
        (CACHE_BYTES / tile_bytes).clamp(min_tiles, 48) / 4 * 4
    }

    pub fn compute_layout(&self, channels: usize, columns: usize) -> BlockLayout {
        let point_count = self.point_count.pow(2);
        let point_stride = compute_row_stride(columns);
        let channel_stride = compute_row_stride(point_count * point_stride);
        BlockLayout { point_stride, channel_stride, len: channels * channel_stride }
    }

    /// Yields the tiles of `group_count` groups in row-major order, in blocks of up to `block_tiles`.
    pub fn iter_blocks(&self, group_count: usize, block_tiles: usize) -> impl Iterator<Item = TileBlock> {
        let total_tiles = group_count * self.tile_count();
        (0..total_tiles).step_by(block_tiles).map(move |first_tile| {
            let tile_count = block_tiles.min(total_tiles - first_tile);
            let (mut strips, mut block_offset) = (Vec::new(), 0);
            while block_offset < tile_count {
                let (group, tile) =
                    ((first_tile + block_offset) / self.tile_count(), (first_tile + block_offset) % self.tile_count());
                let (row, column) = (tile / self.tile_columns, tile % self.tile_columns);
                let strip_tiles = (MAX_STRIP_PIXELS / self.output_tile_size)
                    .min(self.tile_columns - column)
                    .min(tile_count - block_offset);
                strips.push(TileStrip {
                    group,
                    row,
                    column,
                    tile_count: strip_tiles,
                    block_offset,
                    in_last_row: row + 1 == self.tile_rows,
                });
                block_offset += strip_tiles;
            }
            TileBlock { strips, tile_count }
        })
    }

    /// Yields, for each kernel tap in order, its index within its subkernel and that subkernel's first input index.
    pub fn iter_tap_indices(&self, params: ConvParams) -> impl Iterator<Item = (usize, usize)> {
        let (ConvParams { kernel_size, stride, .. }, tap_count) = (params, self.tap_count());
        let split_tap =
            move |tap: usize| (tap / stride % tap_count, tap / (stride * tap_count) * stride + tap % stride);
        (0..kernel_size * kernel_size).map(move |tap| {
            let ((row, subkernel_row), (column, subkernel_column)) =
                (split_tap(tap / kernel_size), split_tap(tap % kernel_size));
            (
                row * tap_count + column,
                (subkernel_row * self.subkernel_offsets.len() + subkernel_column) * params.input_shape.channels,
            )
        })
    }
}
