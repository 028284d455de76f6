//! Option groups that several commands share, or that Python accepts as keyword arguments.

mod carve;
mod encode;
mod export;
mod onnx;
mod shared;
mod train;

pub use carve::CarveOptions;
pub use encode::EncodeOptions;
pub use export::ExportOptions;
pub use onnx::OnnxFlags;
pub use shared::{FrameOptions, GradientOptions, OverwriteOptions, RecordingFlags, TilingOptions, parse_chains};
pub use train::TrainOptions;
