//! The list of layers, and the methods that append to it.

use crate::graph::Activation;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Layer {
    Conv {
        out_channels: usize,
        kernel_size: usize,
        stride: usize,
        group: usize,
    },
    DepthwiseConv {
        kernel_size: usize,
        stride: usize,
    },
    BatchNorm,
    Activation(Activation),
    /// Scales each channel by a gate that two linear layers, with this many hidden features, compute from the means.
    SqueezeExcite(usize),
    MaxPool(usize),
    PaddedMaxPool {
        kernel_size: usize,
        stride: usize,
    },
    AveragePool(usize),
    GlobalMaxPool,
    GlobalAveragePool,
    Upsample(usize),
    Dropout(f32),
    Linear(usize),
    RandomProjection(usize),
    /// Opens a residual block, which the matching `Add` closes.
    Skip,
    Add,
}

/// Builds a network that is a chain of layers with optional residual blocks, for any input shape.
#[derive(Clone, Debug, Default, PartialEq)]
#[must_use]
pub struct Sequential {
    pub(super) layers: Vec<Layer>,
}

impl Sequential {
    pub fn new() -> Self {
        Self::default()
    }

    pub fn layers(&self) -> &[Layer] {
        &self.layers
    }

    pub fn with_layer(mut self, layer: Layer) -> Self {
        self.layers.push(layer);
        self
    }

    pub fn with_layer_if(self, condition: bool, layer: Layer) -> Self {
        if condition { self.with_layer(layer) } else { self }
    }

    pub fn with_conv(self, out_channels: usize, kernel_size: usize, stride: usize) -> Self {
        self.with_layer(Layer::Conv { out_channels, kernel_size, stride, group: 1 })
    }

    pub fn with_relu(self) -> Self {
        self.with_layer(Layer::Activation(Activation::Relu))
    }

    pub fn with_norm_relu(self) -> Self {
        self.with_layer(Layer::BatchNorm).with_relu()
    }

    /// Appends the layers that `append_branch` adds, and sums their output with their input.
    pub fn with_residual(self, append_branch: impl FnOnce(Self) -> Self) -> Self {
        append_branch(self.with_layer(Layer::Skip)).with_layer(Layer::Add)
    }
}
