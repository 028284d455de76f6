//! Degradations that simulate low-quality sensors.
//!
//! ```
//! let chain: dimsight::degrade::Chain = "blur:0..3,noise:10".parse()?;
//! assert_eq!(chain.to_string(), "blur:0..3,noise:10");
//! # Ok::<(), dimsight::error::Error>(())
//! ```

mod camera;
mod chain;
mod corruption;
mod degradation;
mod jpeg;
mod normal;
mod occlusion;
mod optics;
mod rounding;
mod sensor;
mod spec;

pub use chain::{Chain, NOISE_FLOOR};
pub use corruption::{Corruption, SEVERITY_COUNT};
pub(crate) use jpeg::{LUMA_TABLE, scale_step};
pub use spec::describe_stages;
