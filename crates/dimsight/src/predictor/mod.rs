//! Running classifiers on frames.

mod classifier;
mod flagging;
mod float;
mod images;
mod loaded_model;
mod onnx;

pub(crate) use classifier::predict_in_chunks;
pub use classifier::{BatchPrediction, Classifier, FrameLoader};
pub use dimsight_nn::SessionLifetime;
pub use float::Predictor;
pub use images::classify_images;
pub(crate) use images::read_input_frame;
pub use loaded_model::LoadedModel;
pub(crate) use onnx::{ONNX_CLASSES_KEY, ONNX_FLAG_OUTPUT, ONNX_FORMAT_KEY, ONNX_PRODUCER};
pub use onnx::{OnnxClassifier, OnnxOptions, read_class_names};
