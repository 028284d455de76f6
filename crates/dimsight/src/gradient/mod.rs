//! Quantized linear gradients, for models and for `.dsg` files.
//!
//! ```
//! use dimsight::frame::{Frame, Size};
//! use dimsight::gradient::{Coding, Encoded, Quantizer};
//!
//! let frame = Frame { size: Size::new(2, 2), channels: 1, values: vec![0.0, 9.0, 200.0, 255.0], ..Frame::default() };
//! let bytes = Encoded::new(&frame, Coding { quantizer: Quantizer::Full, anchors: false })?.into_bytes();
//! assert_eq!(Encoded::from_bytes(&bytes)?.exact(), Some(frame));
//! # Ok::<(), dimsight::error::Error>(())
//! ```

mod arithmetic;
mod block_means;
mod context_model;
mod encoded;
mod file;
mod filter;
mod lossless;
mod predictor;
mod rice;

pub use crate::frame::quantizer::{DEPTH_THRESHOLD_DIVISOR, Quantizer};
pub(crate) use block_means::BlockMeans;
pub use encoded::{Coding, Encoded};
pub use file::{FORMAT_VERSION, is_gradient_file};
pub(crate) use file::{has_signature, probe};
