//! The operations that a model applies to raw pixels before its network, and their fitting to training data.

mod center;
pub(crate) mod filter;
mod fit;
mod frame_pair;
pub(crate) mod inpaint;
mod normalize;
mod op;
mod preprocessor;

pub use center::{LevelCentering, LevelShift};
pub use frame_pair::FramePair;
pub use op::PreprocessOp;
pub use preprocessor::Preprocessor;
