//! Checks of any back end against independent references. Each panics on a mismatch.

pub(crate) mod f64_reference;
pub(crate) mod generators;
mod losses;
mod pytorch;
mod random_networks;
mod session;

pub use pytorch::check_pytorch_step;
pub use random_networks::compare_random_network;
pub use session::check_sessions;
