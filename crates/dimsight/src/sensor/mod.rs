//! Models of a real camera: a chain that is fitted to its unlabeled frames, or a random color response without them.

mod color_response;
mod compression;
mod detail;
mod fit;
mod frames;
mod jitter;
mod params;
mod sampling;
mod solver;
#[cfg(test)]
mod tests;

pub use fit::{MIN_FRAME_COUNT, fit_chain};
pub use frames::{SensorFrames, load_splits_with_sensor, select_resize_mode};
pub use jitter::{ColorJitter, select_color_jitter};
