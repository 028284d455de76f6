//! The parameters of pooling.

use crate::Shape;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PoolKind {
    Max,
    Average,
}

/// Pooling with nonoverlapping windows. Rows and columns after the last complete window are dropped.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Pool {
    pub kind: PoolKind,
    pub height: usize,
    pub width: usize,
}

impl Pool {
    pub const NONE: Self = Self { kind: PoolKind::Average, height: 1, width: 1 };
    pub const MAX_2X2: Self = Self { kind: PoolKind::Max, height: 2, width: 2 };

    pub fn output_shape(self, input: Shape) -> Shape {
        Shape { height: input.height / self.height, width: input.width / self.width, ..input }
    }
}
