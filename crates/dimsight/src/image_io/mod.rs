//! Reading, writing and finding image files.

mod decoder;
mod decoder_input;
pub(crate) mod depth_path;
mod dynamic_image;
pub(crate) mod exif;
pub(crate) mod find;
mod jpeg;
mod pnm;
pub(crate) mod read;
mod streaming_resize;
mod tiff;
pub(crate) mod write;
pub(crate) mod ycbcr;

pub use find::find_images;
