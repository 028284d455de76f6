//! The shape of a tensor, without its batch dimension.

use std::fmt;

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Shape {
    pub channels: usize,
    pub height: usize,
    pub width: usize,
}

impl Shape {
    /// Returns the shape of a feature vector: `feature_count` channels of one pixel.
    pub fn flat(feature_count: usize) -> Self {
        Self { channels: feature_count, height: 1, width: 1 }
    }

    pub fn pixel_count(self) -> usize {
        self.height.saturating_mul(self.width)
    }

    pub fn element_count(self) -> usize {
        self.channels.saturating_mul(self.pixel_count())
    }
}

impl fmt::Display for Shape {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "[{}, {}, {}]", self.channels, self.height, self.width)
    }
}
