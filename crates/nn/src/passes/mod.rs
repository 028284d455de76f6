//! Analyses and transformations of graphs.

mod cost;
mod fusion;
pub(crate) mod liveness;
pub(crate) mod receptive_field;
mod reconstruction;

pub(crate) use fusion::fuse_for_training;
pub use fusion::{AffineParams, FusedGraph, FusedNode, fuse_for_inference};
pub use receptive_field::ReceptiveField;
pub use reconstruction::build_reconstruction_graph;
