//! The types that all readers of recordings share.

use crate::error::Result;
use crate::frame::{Color, Format, Frame, Size};

/// Receives each frame, or the reason why it is unusable. An error that it returns ends the reading.
pub(crate) type FrameSink<'a> = &'a mut dyn FnMut(Result<Frame>) -> Result<()>;

/// The frame size and color mode that the user or the model expects. They select the shape of a row of numbers.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct ShapeHint {
    pub size: Option<Size>,
    pub is_rgb: bool,
}

impl From<&Format> for ShapeHint {
    fn from(format: &Format) -> Self {
        Self { size: Some(format.size), is_rgb: format.color == Color::Rgb }
    }
}

/// Converts a gray or RGB frame to `format`, which may read it as depth.
pub(super) fn convert_frame(frame: Frame, format: &Format) -> Result<Frame> {
    format.convert_frame(if format.color == Color::None { frame.into_depth()? } else { frame })
}
