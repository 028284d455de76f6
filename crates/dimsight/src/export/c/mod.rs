//! Generates a C source file and its header, which compute the integers of [`crate::int8::Int8`] from raw pixels.

mod code_size;
mod context;
mod footprint;
mod instructions;
mod network_plan;
mod pass;
mod pixel_format;
mod plan;
mod program;
mod resize_table;
mod scratch;
mod tables;
mod text;
mod tile;

pub(crate) use context::GENERATED_FILE_MARKER;
pub use footprint::Footprint;
pub(crate) use program::CProgram;
pub use program::{compute_model_footprint, estimate_footprint};
