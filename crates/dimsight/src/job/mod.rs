//! Complete jobs, as the command and the Python package run them.

mod benchmark;
#[doc(hidden)]
pub mod camera_demo;
#[doc(hidden)]
pub mod demo;
pub(crate) mod export;
#[doc(hidden)]
pub mod predict;
mod score;
mod train;

pub use benchmark::{BenchmarkOptions, score_loaded_model};
pub use score::{EvalOptions, EvalResult, TaskMetrics, score, score_with_options};
pub use train::{Order, TrainResult, train};
