//! Restores images from gradient levels, or from the frames of a poor sensor.

mod apply;
mod built_in;
pub(crate) mod input;
mod tiles;

pub use apply::decode;
pub use built_in::get_built_in_restorer;
pub(crate) use tiles::Rect;
pub use tiles::Tiling;
