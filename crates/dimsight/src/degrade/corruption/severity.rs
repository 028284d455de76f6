//! The selection of a corruption's published constants.

use crate::frame::Size;

pub const SEVERITY_COUNT: usize = 5;
/// Images with a shorter side get the constants of CIFAR-10-C, and all others those of ImageNet-C.
const MIN_LARGE_SIDE: usize = 64;

/// A constant for each severity: those of CIFAR-10-C, and then those of ImageNet-C.
pub(super) type Constants<T> = [[T; SEVERITY_COUNT]; 2];

#[derive(Clone, Copy)]
pub(super) struct Severity {
    /// It counts from 0.
    index: usize,
    pub is_large: bool,
}

impl Severity {
    /// `level` is from 1 to [`SEVERITY_COUNT`].
    pub fn new(level: usize, size: Size) -> Self {
        Self { index: level - 1, is_large: size.width.min(size.height) >= MIN_LARGE_SIDE }
    }

    pub fn select<T>(self, constants: &Constants<T>) -> &T {
        &constants[usize::from(self.is_large)][self.index]
    }
}
