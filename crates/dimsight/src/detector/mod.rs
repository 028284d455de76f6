//! The out-of-distribution detector, which flags frames that are unlike a classifier's training data.

mod input_limits;
mod prototypes;
mod rule;
mod subspace;

pub use input_limits::InputLimits;
pub(crate) use input_limits::{DifferenceSums, compute_contrast_lag};
pub use prototypes::Prototypes;
pub(crate) use prototypes::{PrototypeLayout, find_feature_node};
pub use rule::Detector;
pub(crate) use rule::{FLATTENING_DIVISOR, flatten_probabilities};
