//! One module for each command, and private modules for the output that several commands share.

pub mod carve;
pub mod completions;
pub mod decode;
pub mod degrade;
pub mod demo;
pub mod encode;
pub mod eval;
pub mod export;
pub mod info;
pub mod predict;
pub mod restore;
pub mod study;
pub mod train;

mod benchmark_table;
mod dataset_info;
mod file_summary;
mod metric_tables;
