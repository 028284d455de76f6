//! The format of a frame: its size, channels and sample range.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use super::quantizer::Quantizer;
use super::{Levels, ResizeMode, Size};
use crate::error::{Error, Result};

/// The color channels of a frame.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Color {
    Gray,
    Rgb,
    /// There are no color channels, only depth.
    None,
}

impl Color {
    pub const fn channel_count(self) -> usize {
        match self {
            Self::Gray => 1,
            Self::Rgb => 3,
            Self::None => 0,
        }
    }
}

impl fmt::Display for Color {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Gray => "gray",
            Self::Rgb => "rgb",
            Self::None => "none",
        })
    }
}

impl FromStr for Color {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        match text.to_lowercase().as_str() {
            "gray" | "grey" => Ok(Self::Gray),
            "rgb" => Ok(Self::Rgb),
            "none" => Ok(Self::None),
            _ => Err(Error::invalid_argument(format!(
                "'{text}' is not a color mode; use gray, rgb, or none for depth alone"
            ))),
        }
    }
}

/// The format of the frames that a dataset holds and a model accepts.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Format {
    pub size: Size,
    pub color: Color,
    /// The sample range of the color channels, or of depth if there are none.
    pub levels: Levels,
    /// The range of the valid depth values, if there is a depth channel.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub depth: Option<Levels>,
    /// The quantizer, if the frames hold gradient levels from gradient files. A model's format has none.
    #[serde(skip)]
    pub quantized: Option<Quantizer>,
    /// Whether PNM samples are scaled so that maxval becomes 255 or 65535, as for model formats 1 to 3.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub rescales_pnm: bool,
    /// How images of another aspect ratio are converted to `size`.
    #[serde(default, skip_serializing_if = "ResizeMode::is_stretch")]
    pub resize: ResizeMode,
}

impl Format {
    /// Creates a format for pixels without depth.
    pub const fn new(size: Size, color: Color, levels: Levels) -> Self {
        Self { size, color, levels, depth: None, quantized: None, rescales_pnm: false, resize: ResizeMode::Stretch }
    }

    pub const fn channel_count(&self) -> usize {
        self.color.channel_count() + self.depth.is_some() as usize
    }

    /// Returns the number of samples in one frame.
    pub const fn element_count(&self) -> usize {
        self.size.pixel_count() * self.channel_count()
    }

    /// Rejects a format that no data can have, such as one from a corrupt model file.
    pub fn validate(&self) -> Result<()> {
        self.size.validate()?;
        for levels @ Levels { black, white, .. } in std::iter::once(self.levels).chain(self.depth) {
            if !(black < white && levels.span().is_finite()) {
                return Err(Error::invalid_argument(format!(
                    "invalid sample range {black} to {white}: black must be below white, and both must be finite"
                )));
            }
        }
        if self.channel_count() == 0 {
            return Err(Error::invalid_argument("--color none needs depth; add depth maps, or use gray or rgb"));
        }
        Ok(())
    }
}

impl fmt::Display for Format {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.depth {
            Some(depth) if self.color == Color::None => write!(f, "{} depth, {depth}", self.size)?,
            Some(depth) => write!(f, "{} {}, {}, and depth, {depth}", self.size, self.color, self.levels)?,
            None => write!(f, "{} {}, {}", self.size, self.color, self.levels)?,
        }
        if !self.resize.is_stretch() {
            write!(f, ", resize mode {}", self.resize)?;
        }
        self.quantized.map_or(Ok(()), |quantizer| write!(f, ", as gradient {quantizer}"))
    }
}
