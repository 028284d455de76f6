//! The names in dimsight's own exports, by which they run without options.

pub(crate) const ONNX_PRODUCER: &str = "dimsight";
pub(crate) const ONNX_FLAG_OUTPUT: &str = "out_of_distribution";
/// The metadata keys of the class names and of the input's format, both in JSON.
pub(crate) const ONNX_CLASSES_KEY: &str = "classes";
pub(crate) const ONNX_FORMAT_KEY: &str = "format";
