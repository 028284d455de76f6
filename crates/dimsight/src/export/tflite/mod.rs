//! Generates TFLite files in which every tensor is 8-bit, from raw pixels to class probabilities.

mod builder;
mod input;
mod model;
mod network;
mod preprocess;
mod restoration;
mod schema;

pub use input::InputScale;
pub(crate) use model::{TfliteFile, TfliteModel};
pub(crate) use preprocess::check_supported_ops;
pub(crate) use schema::{DESCRIPTION_PREFIX, FILE_IDENTIFIER};
