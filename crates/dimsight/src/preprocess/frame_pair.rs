//! The samples to which restoration operations are fitted.

use crate::frame::Frame;

/// A training frame before and after degradation.
pub struct FramePair {
    pub clean: Frame,
    pub degraded: Frame,
}
