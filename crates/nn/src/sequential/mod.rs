//! Networks as a list of layers: a builder, its text syntax, and its lowering to a graph.

mod builder;
mod lowering;
mod syntax;

pub use builder::{Layer, Sequential};
