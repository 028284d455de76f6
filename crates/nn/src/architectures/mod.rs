//! The built-in networks. Classifiers are returned without their head, and restorers without their output layer.

mod classifiers;
mod restorers;
mod timm;

pub use classifiers::{build_default, build_micro, build_paper_cifar, build_paper_svhn, build_tiny};
pub use restorers::{build_paper_restorer, build_unet_restorer};
pub use timm::{FeatureExtractor, TIMM_ARCHITECTURES, TimmArchitecture, convert_from_pytorch, describe_pytorch_tensor};
