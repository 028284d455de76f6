//! One kernel call of an execution plan, with its operands and its state.

use dimsight_kernels::{self as kernels, Activation, BatchNorm, ChannelStats, NormActivationPool};

use crate::graph::ValueId;
use crate::params::Params;
use crate::passes::AffineParams;

pub(super) enum Kernel {
    Conv { conv: Box<kernels::Conv>, relu: bool },
    DirectConv(kernels::DirectConv),
    DepthwiseConv { params: kernels::ConvParams, activation: Activation },
    Linear { relu: bool },
    NormActivationPool { batch_norm: Option<BatchNormConfig>, activation: Activation, pool: kernels::Pool },
    PaddedMaxPool(kernels::PaddedMaxPool),
    Upsample { scale: usize },
    Dropout { ratio: f32, node_index: usize },
    Add { addend: ValueId },
    Mul { gates: ValueId },
}

pub(super) struct BatchNormConfig {
    pub epsilon: f32,
    /// `None` selects the statistics of each batch.
    pub running_stats: Option<Vec<ChannelStats>>,
}

pub(super) struct Step {
    pub kernel: Kernel,
    /// A kernel that replaces `kernel` for batches of up to this size, because it fills their empty lanes.
    pub small_batch_kernel: Option<(usize, Kernel)>,
    /// The pool-free [`Kernel::NormActivationPool`] that a depthwise convolution applies to its input.
    pub prologue: Option<Box<Step>>,
    pub node_name: String,
    /// The names of the node's weight and bias.
    pub param_names: [String; 2],
    /// The weights of a kernel that does not store them, if they are not simply the node's parameters.
    pub fixed_params: Option<AffineParams>,
    pub input: ValueId,
    pub output: ValueId,
    pub input_shape: kernels::Shape,
    pub output_shape: kernels::Shape,
    pub is_trainable: bool,
    pub needs_input_gradient: bool,
    /// The statistics that a batch norm used in the last forward pass.
    pub stats: Vec<ChannelStats>,
    /// The gradients of the weight and the bias from the last backward pass.
    pub gradients: AffineParams,
}

impl Step {
    pub fn has_backward(&self) -> bool {
        self.is_trainable || self.needs_input_gradient
    }

    pub fn select_kernel(&self, batch_size: usize) -> &Kernel {
        match &self.small_batch_kernel {
            Some((max_size, kernel)) if batch_size <= *max_size => kernel,
            Some(_) | None => &self.kernel,
        }
    }

    /// Gives the current weights to a trainable kernel that stores them.
    pub fn pack_weights(&mut self, params: &Params, batch_size: usize) {
        let [weight, bias] = self.param_names.each_ref().map(|name| params.get(name).unwrap_or_default());
        let kernel = match &mut self.small_batch_kernel {
            Some((max_size, kernel)) if batch_size <= *max_size => kernel,
            Some(_) | None => &mut self.kernel,
        };
        if let Kernel::Conv { conv, .. } = kernel {
            conv.set_batch_size(batch_size);
            conv.pack_weights(weight, bias);
        } else if let Kernel::DirectConv(conv) = kernel {
            conv.pack_weights(weight, bias, self.needs_input_gradient);
        }
    }

    /// Returns the values that the forward and backward passes read, once for each use.
    pub fn list_uses(&self) -> Vec<ValueId> {
        let later_uses = match self.kernel {
            Kernel::Add { addend } => vec![addend],
            Kernel::Mul { gates } if self.has_backward() => vec![gates, self.input, gates],
            Kernel::Mul { gates } => vec![gates],
            _ if !self.has_backward() => vec![],
            Kernel::Conv { relu: true, .. } | Kernel::Linear { relu: true } => vec![self.input, self.output],
            Kernel::Conv { .. }
            | Kernel::DirectConv(_)
            | Kernel::DepthwiseConv { .. }
            | Kernel::Linear { .. }
            | Kernel::NormActivationPool { .. }
            | Kernel::PaddedMaxPool(_) => vec![self.input],
            Kernel::Upsample { .. } | Kernel::Dropout { .. } => vec![],
        };
        [vec![self.input], later_uses].concat()
    }

    /// Returns the weight and the bias, which are empty for a node that has none.
    pub fn get_params<'a>(&'a self, params: &'a Params) -> [&'a [f32]; 2] {
        let get_stored = || self.param_names.each_ref().map(|name| params.get(name).unwrap_or_default());
        self.fixed_params.as_ref().map_or_else(get_stored, |fixed| [&fixed.weight, &fixed.bias])
    }

    /// Returns the norm, activation and pool that this step or its prologue applies to the input.
    pub fn bind_norm_kernel<'a>(&'a self, params: &'a Params) -> NormActivationPool<'a> {
        let step = self.prologue.as_deref().unwrap_or(self);
        let Kernel::NormActivationPool { ref batch_norm, activation, pool } = step.kernel else {
            return NormActivationPool::IDENTITY;
        };
        let [scale, bias] = step.get_params(params);
        let norm = batch_norm.as_ref().map(|BatchNormConfig { epsilon, running_stats }| BatchNorm {
            scale,
            bias,
            epsilon: *epsilon,
            running_stats: running_stats.as_deref(),
        });
        NormActivationPool { norm, activation, pool }
    }

    /// Returns the step that owns the statistics and the gradients of [`Self::bind_norm_kernel`], if there is one.
    pub fn find_norm_step(&mut self) -> Option<&mut Self> {
        if matches!(self.kernel, Kernel::NormActivationPool { .. }) { Some(self) } else { self.prologue.as_deref_mut() }
    }
}
