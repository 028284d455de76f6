//! The 15 corruptions of Hendrycks and Dietterich, "Benchmarking Neural Network Robustness to Common Corruptions and
//! Perturbations" (2019).
//!
//! Each acts on unrounded planes of color samples from 0 to 255, and never on depth.

mod blur;
mod digital;
mod elastic;
mod filtering;
mod frost;
mod kind;
mod noise;
mod plasma;
mod severity;
#[cfg(test)]
mod tests;
mod weather;
mod zoom;

pub use kind::Corruption;
pub use severity::SEVERITY_COUNT;
