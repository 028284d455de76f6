//! The structure of a network: named nodes with operators and shapes.

mod activation;
pub(crate) mod op;
mod serialization;
mod shape;
mod structure;

pub use activation::Activation;
pub use op::{Conv, Op, Pool, PoolKind, Window};
pub use shape::Shape;
pub use structure::{Graph, GraphBuilder, Node, ValueId};
