//! A classifier in integer arithmetic, from raw pixels to logits. The C export computes the same integers.

mod calibration;
mod classifier;
mod detector;
mod fixed_point;
mod preprocessor;

pub use classifier::{Int8, QuantizedPrediction};
pub(crate) use detector::ROUGHNESS_SCALE;
pub use dimsight_nn::quantization::{LOGIT_SCALE, PROBABILITY_SCALE};
pub(crate) use fixed_point::FixedPoint;
pub(crate) use preprocessor::QuantizedPreprocessor;
