//! Exports a classifier to ONNX, to TFLite or to C. Each export takes raw pixels and includes the preprocessing.
//!
//! ```no_run
//! use dimsight::export::{Options, Target, export};
//! use dimsight::{model::Model, progress::SILENT};
//!
//! let options = Options { data: Some("photos".into()), ..Options::new(Target::C) };
//! let exported = export(&Model::read("model.safetensors")?, "model.c".as_ref(), &options, SILENT)?;
//! println!("{:?} {:?}", exported.flash_bytes, exported.accuracy);
//! # Ok::<(), dimsight::error::Error>(())
//! ```

// A wildcard arm would export a new operator as some other one. Without it, each omission is a compile error.
#![deny(clippy::wildcard_enum_match_arm)]

pub(crate) mod c;
mod license;
pub(crate) mod onnx;
mod resize_weights;
mod tensor_scales;
#[cfg(test)]
mod tests;
pub(crate) mod tflite;

pub use c::{Footprint, compute_model_footprint, estimate_footprint};
pub use license::{LICENSE_NOTICE, format_license_notice};
pub use tflite::InputScale;

// The exporters map a model to bytes. The job that calibrates, scores and writes files has its public path here.
pub use crate::job::export::{
    ExportResult, Options, QuantizationAccuracy, QuantizationComparison, Target, TfliteInterface, export,
};
