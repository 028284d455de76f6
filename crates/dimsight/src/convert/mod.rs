//! Conversions of one file, or of each file in a directory tree.
//!
//! Each `output` is a path, or a [`Destination`] to set `force`. A cancelled conversion keeps the files that it has
//! already written.

mod degrade;
mod degrade_dataset;
mod encode;
mod file_conversion;
mod output_names;
pub(crate) mod plan;
mod restore;
#[cfg(test)]
mod tests;

pub use crate::fs::Destination;
pub use degrade::degrade;
pub use degrade_dataset::degrade_data;
pub use encode::{CompressionSummary, Encoding, encode};
pub use plan::ConversionSummary;
pub use restore::{decode, draw_levels, restore};
