//! SIMD kernels for dimsight's networks.
//!
//! Batched kernels operate on a [`Tensor`], whose vector lanes hold different images, so no channel count or image size
//! wastes a lane. Each kernel is written once for all instruction sets, and a [`SimdLevel`] selects one at run time.
//! [`SingleImageConv`] and [`IntegerConv`] process one image, with its channels in the lanes.

// Register tiles are small arrays indexed by constants, which the compiler unrolls; iterators would not be inlined.
#![allow(clippy::needless_range_loop)]

mod activation;
mod buffer;
mod conv;
mod elementwise;
mod gemm;
mod linear;
mod loss;
mod muon;
mod norm;
mod norm_activation;
mod optimizer;
mod padded_pool;
mod pool;
mod prefetch;
#[cfg(feature = "testing")]
pub mod reference;
mod simd;
mod tensor;

pub use activation::Activation;
pub use buffer::Buffer;
pub use conv::{Conv, ConvParams, DepthwiseConv, DirectConv, IntegerConv, SingleImageConv};
pub use elementwise::{
    add, dropout, is_kept_by_dropout, multiply_channels, multiply_channels_backward, scale, upsample, upsample_backward,
};
pub use linear::Linear;
pub use loss::{cosine_distance_loss, cross_entropy_loss, mse_loss, softmax};
pub use muon::Muon;
pub use norm::{BatchNorm, ChannelStats};
pub use norm_activation::NormActivationPool;
pub use optimizer::{Adam, Sgd};
pub use padded_pool::PaddedMaxPool;
pub use pool::{Pool, PoolKind};
pub use simd::SimdLevel;
pub use tensor::{Shape, Tensor};

/// The buffers to which a convolution or a linear layer writes its gradients. A convolution accepts empty slices.
pub struct Gradients<'a> {
    pub weights: &'a mut [f32],
    pub bias: &'a mut [f32],
    /// The input gradient is not computed if this is `None`.
    pub input: Option<&'a mut Tensor>,
}
