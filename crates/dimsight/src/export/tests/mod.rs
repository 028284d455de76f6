//! Tests exports of random models. The tests that need other runtimes are ignored; `.ci/run` runs them.

mod c;
mod cases;
mod header;
mod int8;
mod onnx;
mod process;
mod tflite;
