//! Divides an image into tiles of one size.
//!
//! Tiles overlap by the network's receptive field, start on multiples of its alignment, and end at the image's edges.
//! Each valid pixel therefore has the value that one pass over the complete image would give.

use std::ops::Range;

use dimsight_nn::Graph;
use dimsight_nn::passes::ReceptiveField;

use crate::error::{Error, Result};
use crate::frame::Size;

/// The memory for the feature maps of one batch of tiles, unless the receptive field needs more.
const DEFAULT_MEMORY_BYTES: usize = 200 << 20;
const MAX_MEMORY_BYTES: usize = 16 << 30;
/// The number of feature maps that are live at once, each counted as the largest.
const LIVE_FEATURE_MAP_COUNT: usize = 4;
const MAX_TILES_PER_AXIS: usize = 256;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Tiling {
    /// Overlapping tiles of the size that is fastest in bounded memory.
    #[default]
    Auto,
    /// Overlapping tiles of about this width and height.
    Tiles(usize),
    /// The paper's method: blocks of this width and height, with no overlap.
    Blocks(usize),
}

/// A region of an image. It may extend past the right and bottom edges.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Rect {
    pub left: usize,
    pub top: usize,
    pub size: Size,
}

pub(super) struct Tile {
    /// The index of the group of channels that the network restores together.
    pub channel_group: usize,
    pub input_region: Rect,
    pub valid_region: Rect,
}

impl Tiling {
    /// Returns the tile size, and the tiles for each of `group_count` channel groups.
    pub(super) fn plan_tiles(
        self,
        image_size: Size,
        group_count: usize,
        graph: &Graph,
        field: ReceptiveField,
        batch_size: usize,
    ) -> Result<(Size, Vec<Tile>)> {
        let elements_per_pixel = graph.find_max_element_count().div_ceil(graph.input_shape().pixel_count());
        let bytes_per_pixel = batch_size * LIVE_FEATURE_MAP_COUNT * size_of::<f32>() * elements_per_pixel;
        let field =
            if let Self::Blocks(_) = self { ReceptiveField { halo_before: 0, halo_after: 0, ..field } } else { field };
        let [x_axis, y_axis] = [image_size.width, image_size.height].map(|length| TileAxis { length, field });
        let tile_size = match self {
            Self::Tiles(0) | Self::Blocks(0) => {
                return Err(Error::invalid_argument("--tile and --blocks must be at least 1"));
            }
            Self::Tiles(size) | Self::Blocks(size) => {
                Size::new(x_axis.round_tile_size(size), y_axis.round_tile_size(size))
            }
            Self::Auto => {
                let max_pixels =
                    (DEFAULT_MEMORY_BYTES / bytes_per_pixel).max((2 * x_axis.overlap() + field.alignment).pow(2));
                let candidates = x_axis
                    .iter_tile_sizes()
                    .flat_map(|width| y_axis.iter_tile_sizes().map(move |height| Size::new(width, height)));
                let estimate_cost = |size: &Size| {
                    let tile_count = group_count * x_axis.count_tiles(size.width) * y_axis.count_tiles(size.height);
                    (size.pixel_count() > max_pixels, tile_count.div_ceil(batch_size) * size.pixel_count())
                };
                candidates.min_by_key(estimate_cost).expect("an axis has at least one tile size")
            }
        };
        if tile_size.pixel_count() * bytes_per_pixel > MAX_MEMORY_BYTES {
            return Err(Error::limit_exceeded(format!(
                "tiles of {tile_size} need over {} GiB; use a smaller --tile, or fewer --threads",
                MAX_MEMORY_BYTES >> 30
            )));
        }
        let spans = y_axis.iter_spans(tile_size.height);
        let spans = spans.flat_map(|row| x_axis.iter_spans(tile_size.width).map(move |column| (column, row.clone())));
        let tiles = spans.flat_map(|((left, columns), (top, rows))| {
            let input_region = Rect { left, top, size: tile_size };
            let valid_region =
                Rect { left: columns.start, top: rows.start, size: Size::new(columns.len(), rows.len()) };
            (0..group_count).map(move |channel_group| Tile { channel_group, input_region, valid_region })
        });
        Ok((tile_size, tiles.collect()))
    }
}

#[derive(Clone, Copy)]
struct TileAxis {
    length: usize,
    field: ReceptiveField,
}

impl TileAxis {
    fn padded_length(self) -> usize {
        self.length.next_multiple_of(self.field.alignment)
    }

    fn overlap(self) -> usize {
        (self.field.halo_before + self.field.halo_after).next_multiple_of(self.field.alignment)
    }

    fn round_tile_size(self, requested: usize) -> usize {
        let aligned = requested.min(self.length).next_multiple_of(self.field.alignment);
        aligned.max(self.overlap() + self.field.alignment).min(self.padded_length())
    }

    /// Returns the smallest tile size for each tile count, without repeats.
    fn iter_tile_sizes(self) -> impl Iterator<Item = usize> {
        (1..=MAX_TILES_PER_AXIS)
            .map(move |count| {
                self.round_tile_size((self.padded_length() + (count - 1) * self.overlap()).div_ceil(count))
            })
            .scan(0, |previous, size| Some((std::mem::replace(previous, size) != size).then_some(size)))
            .flatten()
    }

    fn count_tiles(self, tile_size: usize) -> usize {
        let (length, overlap) = (self.padded_length(), self.overlap());
        if tile_size == length { 1 } else { (length - overlap).div_ceil(tile_size - overlap) }
    }

    /// Returns the start and the valid pixels of each tile. The last tile is shifted back to end at the edge.
    fn iter_spans(self, tile_size: usize) -> impl Iterator<Item = (usize, Range<usize>)> {
        let (count, stride) = (self.count_tiles(tile_size), tile_size.saturating_sub(self.overlap()));
        let find_boundary = move |index: usize| match index {
            0 => 0,
            _ if index == count => self.length,
            _ => (index * stride + self.field.halo_before).min(self.length),
        };
        let max_start = self.padded_length() - tile_size;
        (0..count).map(move |index| ((index * stride).min(max_start), find_boundary(index)..find_boundary(index + 1)))
    }
}
