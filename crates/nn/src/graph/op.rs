//! Operators, their attributes and shape inference. Attributes have ONNX's names, with height before width.

use serde::{Deserialize, Serialize};

use super::activation::Activation;
use super::shape::Shape;
use crate::error::{Error, ErrorKind, Result};

pub(crate) const MAX_CHANNELS: usize = 65_536;
pub(crate) const MAX_KERNEL_SIZE: usize = 31;
/// The largest stride and upsampling scale.
pub(crate) const MAX_STRIDE: usize = 32;
pub(crate) const MAX_POOL_SIZE: usize = 4096;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "op")]
pub enum Op {
    Conv(Conv),
    /// A fully connected layer over the flattened input.
    Linear {
        out_features: usize,
    },
    /// A fully connected layer with no bias, whose fixed ±1/√inputs weights come from xorshift32 started at `seed`.
    RandomProjection {
        out_features: usize,
        seed: u32,
    },
    BatchNorm {
        epsilon: f32,
    },
    Activation {
        function: Activation,
    },
    Pool(Pool),
    /// Nearest-neighbor upsampling.
    Upsample {
        scale: usize,
    },
    Dropout {
        ratio: f32,
    },
    Identity,
    /// The elementwise sum of two inputs.
    Add,
    /// Multiplies each channel of the first input by a value of the second, whose shape is channels × 1 × 1.
    Mul,
}

/// The geometry of a sliding window.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Window {
    pub kernel_shape: [usize; 2],
    pub strides: [usize; 2],
    /// The padding at the top, left, bottom and right.
    pub pads: [usize; 4],
}

/// A convolution with a bias.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Conv {
    pub out_channels: usize,
    #[serde(flatten)]
    pub window: Window,
    /// Output channel `o` reads only the input channels of group `o / (out_channels / group)`.
    pub group: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Pool {
    pub kind: PoolKind,
    /// `None` selects global pooling. A window is [`Window::tiled`], or for max pooling also [`Window::padded`], whose
    /// padding is never the maximum.
    pub window: Option<Window>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum PoolKind {
    Max,
    Average,
}

impl Window {
    /// Returns a square window padded so that each output dimension is ⌈input / `stride`⌉.
    pub fn padded(kernel_size: usize, stride: usize) -> Self {
        let (before, after) = (kernel_size.saturating_sub(1) / 2, kernel_size / 2);
        Self { kernel_shape: [kernel_size; 2], strides: [stride; 2], pads: [before, before, after, after] }
    }

    /// Returns a window that does not overlap its neighbors and has no padding.
    pub fn tiled(kernel_shape: [usize; 2]) -> Self {
        Self { kernel_shape, strides: kernel_shape, pads: [0; 4] }
    }

    pub fn is_tiled(self) -> bool {
        self == Self::tiled(self.kernel_shape)
    }

    pub fn area(self) -> usize {
        self.kernel_shape[0] * self.kernel_shape[1]
    }

    fn infer_shape(self, input: Shape, channels: usize) -> Result<Shape> {
        let infer_length = |axis: usize, length: usize| {
            let padded = length + self.pads[axis] + self.pads[axis + 2];
            Some(padded.checked_sub(self.kernel_shape[axis])? / self.strides[axis] + 1)
        };
        let (height, width) = infer_length(0, input.height).zip(infer_length(1, input.width)).ok_or_else(|| {
            let ([rows, columns], Shape { height, width, .. }) = (self.kernel_shape, input);
            let message = format!("its input is only {width}x{height}, which is less than its {columns}x{rows} window");
            Error::new(ErrorKind::InputTooSmall, message)
        })?;
        Ok(Shape { channels, height, width })
    }
}

impl Conv {
    pub fn new(out_channels: usize, kernel_size: usize, stride: usize) -> Self {
        Self { out_channels, window: Window::padded(kernel_size, stride), group: 1 }
    }

    /// Returns a convolution that filters each of `channels` separately.
    pub fn depthwise(channels: usize, kernel_size: usize, stride: usize) -> Self {
        Self { group: channels, ..Self::new(channels, kernel_size, stride) }
    }

    /// Returns whether each output channel reads only the input channel with the same index.
    pub fn is_depthwise(self, input: Shape) -> bool {
        self.group > 1 && self.group == input.channels && self.group == self.out_channels
    }

    /// Returns the kernel size along both axes, since a graph accepts only square convolutions.
    pub fn kernel_size(self) -> usize {
        self.window.kernel_shape[0]
    }

    /// Returns the stride along both axes.
    pub fn stride(self) -> usize {
        self.window.strides[0]
    }
}

impl Pool {
    /// Returns the window for an input of this shape, which global pooling covers completely.
    pub fn resolve_window(self, input: Shape) -> Window {
        self.window.unwrap_or(Window::tiled([input.height, input.width]))
    }
}

impl Op {
    /// PyTorch's default `epsilon`.
    pub const BATCH_NORM_EPSILON: f32 = 1e-5;

    pub fn input_count(self) -> usize {
        match self {
            Self::Add | Self::Mul => 2,
            Self::Conv(_)
            | Self::Linear { .. }
            | Self::RandomProjection { .. }
            | Self::BatchNorm { .. }
            | Self::Activation { .. }
            | Self::Pool(_)
            | Self::Upsample { .. }
            | Self::Dropout { .. }
            | Self::Identity => 1,
        }
    }

    /// Returns the shape of the weight tensor, whose last dimension is the output channel.
    pub fn compute_weight_shape(self, input: Shape) -> Option<Vec<usize>> {
        match self {
            Self::Conv(Conv { out_channels, window: Window { kernel_shape: [rows, columns], .. }, group }) => {
                Some(vec![rows, columns, input.channels / group, out_channels])
            }
            Self::Linear { out_features } | Self::RandomProjection { out_features, .. } => {
                Some(vec![input.element_count(), out_features])
            }
            Self::BatchNorm { .. } => Some(vec![input.channels]),
            Self::Activation { .. }
            | Self::Pool(_)
            | Self::Upsample { .. }
            | Self::Dropout { .. }
            | Self::Identity
            | Self::Add
            | Self::Mul => None,
        }
    }

    /// Validates the attributes and `inputs`, and returns the output shape.
    pub(crate) fn infer_shape(self, inputs: &[Shape]) -> Result<Shape> {
        if inputs.len() != self.input_count() {
            return Err(Error::invalid_graph(format!(
                "it has {} inputs, expected {}",
                inputs.len(),
                self.input_count()
            )));
        }
        let input = inputs[0];
        match self {
            Self::Conv(conv) => {
                check_range("out_channels", conv.out_channels, MAX_CHANNELS)?;
                check_range("kernel_shape", conv.kernel_size(), MAX_KERNEL_SIZE)?;
                // The stride of a shortcut is the product of those in its residual block, so it has no fixed limit.
                check_range("strides", conv.stride(), MAX_STRIDE.max(input.height).max(input.width))?;
                check_supported(conv.window, Window::padded(conv.kernel_size(), conv.stride()))?;
                let Conv { group, out_channels, .. } = conv;
                if !input.channels.is_multiple_of(group) || !out_channels.is_multiple_of(group) {
                    return Err(Error::invalid_graph(format!(
                        "group is {group}, expected a divisor of its {} input and {out_channels} output channels",
                        input.channels
                    )));
                }
                conv.window.infer_shape(input, conv.out_channels)
            }
            Self::Linear { out_features } | Self::RandomProjection { out_features, .. } => {
                check_range("out_features", out_features, MAX_CHANNELS).map(|()| Shape::flat(out_features))
            }
            Self::BatchNorm { epsilon } if !(epsilon.is_normal() && epsilon > 0.0) => {
                Err(Error::invalid_graph(format!("epsilon is {epsilon}, expected a positive number")))
            }
            Self::Pool(pool) => {
                if let Some(window) = pool.window {
                    window
                        .kernel_shape
                        .iter()
                        .try_for_each(|&size| check_range("kernel_shape", size, MAX_POOL_SIZE))?;
                    if pool.kind == PoolKind::Max && !window.is_tiled() {
                        check_range("kernel_shape", window.kernel_shape[0], MAX_KERNEL_SIZE)?;
                        check_range("strides", window.strides[0], MAX_STRIDE)?;
                        check_supported(window, Window::padded(window.kernel_shape[0], window.strides[0]))?;
                    } else {
                        check_supported(window, Window::tiled(window.kernel_shape))?;
                    }
                }
                pool.resolve_window(input).infer_shape(input, input.channels)
            }
            Self::Upsample { scale } => {
                check_range("scale", scale, MAX_STRIDE)?;
                Ok(Shape { height: input.height * scale, width: input.width * scale, ..input })
            }
            Self::Dropout { ratio } if !(0.0..1.0).contains(&ratio) => {
                Err(Error::invalid_graph(format!("ratio is {ratio}, expected at least 0 and below 1")))
            }
            Self::Add if inputs[1] != input => {
                Err(Error::invalid_graph(format!("its inputs have different shapes, {input} and {}", inputs[1])))
            }
            Self::Mul if inputs[1] != Shape::flat(input.channels) => Err(Error::invalid_graph(format!(
                "its second input has the shape {}, expected {}",
                inputs[1],
                Shape::flat(input.channels)
            ))),
            Self::BatchNorm { .. }
            | Self::Activation { .. }
            | Self::Dropout { .. }
            | Self::Identity
            | Self::Add
            | Self::Mul => Ok(input),
        }
    }
}

fn check_range(attribute: &str, value: usize, max: usize) -> Result<()> {
    (1..=max)
        .contains(&value)
        .ok_or_else(|| Error::invalid_graph(format!("{attribute} is {value}, expected 1 to {max}")))
}

/// Rejects attribute values that no back end or exporter implements, so that none of them has to check.
fn check_supported<T: PartialEq + std::fmt::Debug>(actual: T, supported: T) -> Result<()> {
    let describe = || format!("{actual:?} is not implemented; the nearest supported form is {supported:?}");
    (actual == supported).ok_or_else(|| Error::new(ErrorKind::Unsupported, describe()))
}
