//! In-memory images: their formats, conversion, resizing and filtering.
//!
//! This module accesses no files. The methods that do, such as [`Frame::read`], are implemented in `image_io`.

mod blur;
mod convert;
mod crop_pad;
pub(crate) mod dct;
mod depth;
pub(crate) mod filter;
mod format;
mod levels;
mod outliers;
mod planar;
pub(crate) mod quantizer;
mod range;
pub(crate) mod raster;
pub(crate) mod resize;
mod resize_mode;
mod size;

pub(crate) use blur::{build_gaussian_kernel, compute_blur_variance};
pub use format::{Color, Format};
pub use levels::{Levels, SampleType};
pub use outliers::OutlierLimits;
pub use planar::Frame;
pub(crate) use planar::{LUMA_WEIGHTS, MAX_VALID_SAMPLE, Plane};
pub(crate) use range::SharedRanges;
pub use raster::MIN_PARALLEL_VALUES;
pub use resize_mode::{Region, ResizeMode};
pub use size::Size;
