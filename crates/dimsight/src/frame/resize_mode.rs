//! How an image is fitted to a size of another aspect ratio.

use std::ops::Range;

use serde::{Deserialize, Serialize};
use strum::{Display, EnumString, VariantNames};

use super::Size;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, Display, EnumString, VariantNames)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum ResizeMode {
    /// Scales each axis separately.
    #[default]
    Stretch,
    /// Resizes the largest centered region that has the target's aspect ratio.
    Crop,
    /// Centers the complete image between black borders.
    Pad,
}

/// A rectangle of an image, with its top left corner at `x`, `y`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Region {
    pub x: usize,
    pub y: usize,
    pub size: Size,
}

impl Region {
    /// Returns the largest centered region of `bounds` that has the aspect ratio of `shape`.
    fn inscribe(shape: Size, bounds: Size) -> Self {
        let scale_length = |length: usize, to: usize, from: usize| ((length * to + from / 2) / from).max(1);
        let width = scale_length(shape.width, bounds.height, shape.height).min(bounds.width);
        let height = scale_length(shape.height, bounds.width, shape.width).min(bounds.height);
        Self { x: (bounds.width - width) / 2, y: (bounds.height - height) / 2, size: Size::new(width, height) }
    }

    /// Returns the columns and the rows.
    pub fn to_ranges(self) -> [Range<usize>; 2] {
        [self.x..self.x + self.size.width, self.y..self.y + self.size.height]
    }
}

impl ResizeMode {
    pub fn is_stretch(&self) -> bool {
        *self == Self::Stretch
    }

    /// Returns the region of a `source` image that is resized, and the region of the `target` that receives it.
    pub fn compute_regions(self, source: Size, target: Size) -> [Region; 2] {
        let [complete_source, complete_target] = [source, target].map(|size| Region { x: 0, y: 0, size });
        match self {
            Self::Stretch => [complete_source, complete_target],
            Self::Crop => [Region::inscribe(target, source), complete_target],
            Self::Pad => [complete_source, Region::inscribe(source, target)],
        }
    }
}
