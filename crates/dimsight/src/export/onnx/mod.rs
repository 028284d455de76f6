//! Generates ONNX files that map raw pixels to class probabilities.

mod arithmetic;
mod builder;
mod detector;
mod file;
mod int8_network;
mod level_shift;
mod network;
mod preprocess;
mod proto;
mod restoration;

pub(crate) use file::{encode_float_model, encode_int8_model};
