//! Classifiers in ONNX files, from dimsight or any other framework.

mod classifier;
mod input;
mod names;
mod options;

pub use classifier::OnnxClassifier;
pub(crate) use names::{ONNX_CLASSES_KEY, ONNX_FLAG_OUTPUT, ONNX_FORMAT_KEY, ONNX_PRODUCER};
pub use options::{OnnxOptions, read_class_names};
