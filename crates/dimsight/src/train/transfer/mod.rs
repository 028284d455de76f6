//! Transfer learning: fine-tunes a pretrained backbone, which also learns to reproduce the features of clean images.

mod fine_tuning;
mod flip_symmetry;
mod network;
mod recipe;
mod ridge;
mod selection;
mod teacher;

pub(super) use network::TransferPlan;
pub(super) use recipe::select_default_batch_size;
pub(super) use selection::select_backbone;
pub(super) use teacher::FeatureLoss;
