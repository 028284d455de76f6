//! Options for loading a dataset, and the frame format that they select.

use super::recording::RecordingOptions;
use crate::error::{Error, Result};
use crate::frame::{Color, Format, ResizeMode, SampleType, Size};

/// By default, larger images are downscaled to this many pixels in their longer dimension.
const DEFAULT_MAX_IMAGE_SIZE: usize = 320;

/// Options for loading training data. A field that is `None` is inferred from the images.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct LoadOptions {
    pub size: Option<Size>,
    pub resize: ResizeMode,
    pub color: Option<Color>,
    /// Whether to use depth maps. If there are none, `Some(true)` reads 16-bit or float gray images as depth.
    pub depth: Option<bool>,
    /// The options for video and headerless frames, which apply when a job opens its data.
    pub recording: RecordingOptions,
    /// The seed of the automatic validation split.
    pub seed: u64,
}

impl LoadOptions {
    /// Returns the format in which to load images whose files have the format `source`.
    pub(crate) fn resolve_format(&self, source: &Format) -> Result<Format> {
        let default_size =
            if source.quantized.is_some() { source.size } else { source.size.fit_within(DEFAULT_MAX_IMAGE_SIZE) };
        let (size, color) = (self.size.unwrap_or(default_size).validate()?, self.color.unwrap_or(source.color));
        let is_depth_requested = self.depth == Some(true) || color == Color::None;
        let format = match source.depth {
            _ if self.depth == Some(false) && source.color == Color::None => {
                Format { color: Color::Gray, depth: None, ..*source }
            }
            _ if self.depth == Some(false) => Format { color, depth: None, ..*source },
            Some(depth) if color == Color::None => Format { color, levels: depth, ..*source },
            None if is_depth_requested && source.color == Color::Gray && source.levels.sample != SampleType::U8 => {
                Format { color: Color::None, depth: Some(source.levels), ..*source }
            }
            None if is_depth_requested => {
                return Err(Error::invalid_argument(
                    "the images have no depth maps; put x.depth.png beside each x.png, or a depth directory beside rgb",
                ));
            }
            _ => Format { color, ..*source },
        };
        format.validate().map(|()| Format { size, resize: self.resize, ..format })
    }
}
