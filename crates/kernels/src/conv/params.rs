//! The geometry of a convolution, which all implementations have in common.

use crate::Shape;

/// A convolution with a square kernel. Each axis has `(kernel_size − 1) / 2` zeros of leading padding, and enough
/// trailing padding for `ceil(length / stride)` outputs.
///
/// Weights are in kernel row, kernel column, input channel, output channel order.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ConvParams {
    pub input_shape: Shape,
    pub out_channels: usize,
    pub kernel_size: usize,
    pub stride: usize,
}

impl ConvParams {
    pub fn output_shape(self) -> Shape {
        let Shape { height, width, .. } = self.input_shape;
        Shape { channels: self.out_channels, height: height.div_ceil(self.stride), width: width.div_ceil(self.stride) }
    }

    /// Returns whether each output pixel reads only the input pixel with the same coordinates.
    pub(crate) fn is_pointwise(self) -> bool {
        (self.kernel_size, self.stride) == (1, 1)
    }

    pub fn padding(self) -> usize {
        (self.kernel_size - 1) / 2
    }

    pub fn weight_count(self) -> usize {
        self.kernel_size * self.kernel_size * self.input_shape.channels * self.out_channels
    }
}
