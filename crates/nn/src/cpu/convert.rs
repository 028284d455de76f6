//! Translates the graph's shapes and attributes to the kernels' parameter types.

use dimsight_kernels as kernels;

use crate::graph::{Activation, Conv, Pool, PoolKind, Shape};

impl From<Shape> for kernels::Shape {
    fn from(Shape { channels, height, width }: Shape) -> Self {
        Self { channels, height, width }
    }
}

pub(crate) fn convert_conv(conv: Conv, input: Shape) -> kernels::ConvParams {
    kernels::ConvParams {
        input_shape: input.into(),
        out_channels: conv.out_channels,
        kernel_size: conv.kernel_size(),
        stride: conv.stride(),
    }
}

pub(crate) fn convert_pool(pool: Pool, input: Shape) -> kernels::Pool {
    let [height, width] = pool.resolve_window(input).kernel_shape;
    let kind = match pool.kind {
        PoolKind::Max => kernels::PoolKind::Max,
        PoolKind::Average => kernels::PoolKind::Average,
    };
    kernels::Pool { kind, height, width }
}

impl From<Activation> for kernels::Activation {
    fn from(activation: Activation) -> Self {
        match activation {
            Activation::Relu => Self::Relu,
            Activation::Relu6 => Self::Relu6,
            Activation::HardSwish => Self::HardSwish,
            Activation::HardSigmoid => Self::HardSigmoid,
            Activation::Softplus => Self::Softplus,
        }
    }
}
