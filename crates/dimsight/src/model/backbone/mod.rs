//! Pretrained networks from which a classifier is fine-tuned.

mod catalog;
mod credit;
mod hub;
mod pretrained;
mod stem;
#[cfg(test)]
mod tests;
mod timm;

pub use credit::BackboneCredit;
pub use pretrained::{Backbone, BackboneNetwork};
pub(crate) use stem::InputStatistics;
