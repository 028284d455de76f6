//! ImageNet networks with the structure and the parameter names of their timm counterparts.

mod builder;
mod import;
mod table;

pub use builder::FeatureExtractor;
pub use import::{convert_from_pytorch, describe_pytorch_tensor};
pub use table::{TIMM_ARCHITECTURES, TimmArchitecture};
