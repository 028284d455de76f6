#![doc = include_str!("../../../docs/rust.md")]
#![forbid(unsafe_code)]

pub mod backend;
pub mod carve;
mod chart;
pub mod convert;
pub mod data;
pub mod degrade;
pub mod detector;
pub mod error;
pub mod export;
mod formats;
pub mod frame;
pub mod gradient;
pub mod int8;
pub mod job;
mod memory;
pub mod model;
pub mod predictor;
pub mod progress;
pub mod random;
pub mod restore;
pub mod score;
pub mod sensor;
pub mod study;
mod text;
pub mod train;

// The command, the fuzz targets and the tests need these modules. They may change in any release.
#[doc(hidden)]
pub mod fs;
#[doc(hidden)]
pub mod image_io;
#[doc(hidden)]
pub mod preprocess;
#[doc(hidden)]
pub mod report;
