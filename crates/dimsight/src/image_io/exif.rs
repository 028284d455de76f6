//! The mapping from stored to oriented pixel coordinates.

use std::ops::Range;

use image::metadata::Orientation;

use crate::frame::Size;

/// An EXIF orientation as flips of the stored axes, followed by an optional transposition.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct ExifTransform {
    pub flip_x: bool,
    pub flip_y: bool,
    pub transpose: bool,
}

impl ExifTransform {
    /// Converts a stored size to the oriented size, or the reverse.
    pub fn transform_size(self, size: Size) -> Size {
        if self.transpose { Size::new(size.height, size.width) } else { size }
    }

    /// Maps a region of a stored image of `size` to the oriented image.
    pub fn transform_region(self, [columns, rows]: [Range<usize>; 2], size: Size) -> [Range<usize>; 2] {
        let flip_range = |is_flipped, range: Range<usize>, length| {
            if is_flipped { length - range.end..length - range.start } else { range }
        };
        let (columns, rows) =
            (flip_range(self.flip_x, columns, size.width), flip_range(self.flip_y, rows, size.height));
        if self.transpose { [rows, columns] } else { [columns, rows] }
    }
}

impl From<Orientation> for ExifTransform {
    fn from(orientation: Orientation) -> Self {
        use Orientation::{
            FlipHorizontal, FlipVertical, Rotate90, Rotate90FlipH, Rotate180, Rotate270, Rotate270FlipH,
        };
        Self {
            flip_x: matches!(orientation, FlipHorizontal | Rotate180 | Rotate270 | Rotate270FlipH),
            flip_y: matches!(orientation, FlipVertical | Rotate180 | Rotate90 | Rotate270FlipH),
            transpose: matches!(orientation, Rotate90 | Rotate270 | Rotate90FlipH | Rotate270FlipH),
        }
    }
}
