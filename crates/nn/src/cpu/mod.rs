//! The CPU back end. This is the only module that imports the kernels.

mod backend;
mod batch_executor;
mod channels_last;
mod convert;
mod inference;
mod optimizer;
mod plan;
mod quantized;
mod single_image;
mod step;
mod tensor_pool;
mod training;
mod window_reduction;

pub use backend::CpuBackend;
pub use channels_last::dispatch_simd;
#[cfg(any(test, feature = "testing"))]
pub(crate) use convert::{convert_conv, convert_pool};
pub use dimsight_kernels::{Buffer as AlignedBuffer, softmax};
