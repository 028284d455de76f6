//! Neural networks as graphs of named nodes, and the back ends that train and run them.
//!
//! A [`Graph`] holds the structure and [`Params`] the values. A [`Backend`] compiles the two into an
//! [`InferenceSession`] or a [`TrainingSession`]. This crate has no knowledge of images, files or command-line options.

// A wildcard arm would run a new operator as some other one. Without it, each omission is a compile error.
#![deny(clippy::wildcard_enum_match_arm)]
#![forbid(unsafe_code)]

pub mod architectures;
mod backend;
pub mod cpu;
mod error;
mod graph;
pub mod layout;
mod loss;
mod optimizer;
mod params;
pub mod passes;
pub mod quantization;
mod sequential;
#[cfg(any(test, feature = "testing"))]
pub mod testing;
#[cfg(test)]
mod tests;

pub use backend::{
    Backend, InferenceSession, SessionLifetime, TrainingBatch, TrainingConfig, TrainingSession, TrainingState,
    compute_batch_norm_momentum, derive_dropout_seed,
};
pub use error::{Error, ErrorKind, Result};
pub use graph::{Activation, Conv, Graph, GraphBuilder, Node, Op, Pool, PoolKind, Shape, ValueId, Window};
pub use loss::{Loss, LossTerm, TensorWriter};
pub use optimizer::{Optimizer, ParamGroup};
pub use params::{ParamKind, ParamSpec, Params, generate_projection};
pub use sequential::{Layer, Sequential};
