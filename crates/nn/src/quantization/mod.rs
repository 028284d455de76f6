//! Post-training quantization of a classifier to 8-bit weights and activations.

mod activation;
mod clipping;
mod graph;
mod node;
mod quant_params;
mod requantizer;
mod trace;

pub use activation::{ByteHardSwish, GATE_WEIGHT, HardSwishForm, QuantizedActivation};
pub use clipping::Clipping;
pub use graph::{QuantizedGraph, fuse_for_quantization};
pub use node::{QuantizedNode, preserves_quant_params};
pub use quant_params::QuantParams;
pub use requantizer::{LOGIT_SCALE, PROBABILITY_SCALE, Requantizer, compute_top_probability};
pub use trace::{ChannelStatistics, PreactivationTracer};
