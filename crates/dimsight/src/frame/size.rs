//! Image dimensions and their limits.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::error::{Error, Result};

/// The dimensions of an image in pixels. The text form is `WIDTHxHEIGHT`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Size {
    pub width: usize,
    pub height: usize,
}

impl Size {
    pub const MAX_DIMENSION: usize = 32_768;
    pub const MAX_PIXELS: usize = 120_000_000;

    pub const fn new(width: usize, height: usize) -> Self {
        Self { width, height }
    }

    pub const fn pixel_count(self) -> usize {
        self.width * self.height
    }

    /// Rejects a size that is empty or exceeds the limits, before anything is allocated for it.
    pub fn validate(self) -> Result<Self> {
        let valid_lengths = 1..=Self::MAX_DIMENSION;
        if valid_lengths.contains(&self.width)
            && valid_lengths.contains(&self.height)
            && self.pixel_count() <= Self::MAX_PIXELS
        {
            return Ok(self);
        }
        Err(Error::limit_exceeded(format!(
            "the size {self} is out of range; width and height must be 1 to {}, with at most {} million pixels in total",
            Self::MAX_DIMENSION,
            Self::MAX_PIXELS / 1_000_000
        )))
    }

    /// Divides both dimensions by `factor`, and rounds to the nearest integer, ties to even, with a minimum of 1.
    #[must_use]
    pub fn divided_by(self, factor: f64) -> Self {
        let divide_length = |length: usize| ((length as f64 / factor).round_ties_even() as usize).max(1);
        Self::new(divide_length(self.width), divide_length(self.height))
    }

    /// Reduces the size so that neither dimension exceeds `max_length`, and keeps the aspect ratio.
    #[must_use]
    pub fn fit_within(self, max_length: usize) -> Self {
        let longest = self.width.max(self.height);
        if longest <= max_length {
            return self;
        }
        let scale_length = |length: usize| ((length * max_length + longest / 2) / longest).max(1);
        Self::new(scale_length(self.width), scale_length(self.height))
    }
}

impl fmt::Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{}x{}", self.width, self.height))
    }
}

impl FromStr for Size {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        text.split_once(['x', 'X', '×'])
            .and_then(|(width, height)| Some(Self::new(width.trim().parse().ok()?, height.trim().parse().ok()?)))
            .ok_or_else(|| Error::invalid_argument(format!("'{text}' is not a size; write WIDTHxHEIGHT, as in 32x24")))?
            .validate()
    }
}
