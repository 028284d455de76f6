//! Depthwise convolution, fused with the batch norm and the activation that precede it.
//!
//! All three work on one channel at a time. The activated input, which is the largest tensor of an inverted residual
//! block, therefore exists only as one padded plane in cache, and so does its gradient.

mod plane;

use rayon::prelude::*;

use super::params::ConvParams;
use crate::buffer::with_scratch;
use crate::tensor::compute_items_per_task;
use crate::{Activation, ChannelStats, NormActivationPool, Pool, Tensor};
use plane::{MAX_TAPS, PlaneConv};

/// Weights are in kernel row, kernel column, channel order.
#[derive(Clone, Copy)]
pub struct DepthwiseConv<'a> {
    pub params: ConvParams,
    pub weights: &'a [f32],
    pub bias: &'a [f32],
    /// This is applied to the input, and must have no pooling.
    pub prologue: NormActivationPool<'a>,
    /// This is applied to the output. It must be fusable, and for the backward pass the identity.
    pub activation: Activation,
}

/// The gradients of one channel's parameters.
struct ChannelGradients {
    taps: [f32; MAX_TAPS],
    bias: f32,
    prologue: Option<(f32, f32)>,
}

impl DepthwiseConv<'_> {
    pub fn is_supported(params: ConvParams) -> bool {
        params.input_shape.channels == params.out_channels
            && matches!((params.kernel_size, params.stride), (3 | 5, 1 | 2))
    }

    /// Returns the per-channel statistics that the prologue used.
    pub fn forward(self, input: &Tensor, output: &mut Tensor) -> Vec<ChannelStats> {
        self.assert_shapes(input, output);
        let channels_per_task = compute_channels_per_task(input);
        let mut channels = output.split_groups_mut(output.plane_len());
        let tasks = channels.par_chunks_mut(channels_per_task).enumerate().map(|(task, channels)| {
            let conv = PlaneConv::new(input.simd_level(), self.params);
            with_scratch([conv.input_layout.len()], |[padded]| {
                conv.input_layout.clear_padding(padded);
                let mut task_stats = Vec::new();
                for (planes, channel) in channels.iter_mut().zip(task * channels_per_task..) {
                    let (stats, taps) = (self.prologue.resolve_stats(input, channel), self.gather_taps(channel));
                    let prologue = self.prologue.create_plane_kernel(input, channel, stats);
                    for (group, output) in planes.iter_mut().enumerate() {
                        let (interior, row_stride) = conv.input_layout.get_interior(padded);
                        prologue.forward(group, input.plane(group, channel), interior, row_stride);
                        conv.with_prefetch(input.plane(group, channel), &[]).forward(
                            padded,
                            &taps,
                            self.bias[channel],
                            self.activation,
                            output,
                        );
                    }
                    task_stats.extend(stats);
                }
                task_stats
            })
        });
        tasks.collect::<Vec<_>>().concat()
    }

    /// Overwrites `input` with its gradient, and writes the gradients of the weights and the bias. Returns what the
    /// prologue's backward pass does. `stats` is the result of [`Self::forward`].
    pub fn backward(
        self,
        stats: &[ChannelStats],
        input: &mut Tensor,
        gradient: &Tensor,
        weight_gradient: &mut [f32],
        bias_gradient: &mut [f32],
    ) -> Vec<(f32, f32)> {
        assert_eq!(self.activation, Activation::Identity);
        self.assert_shapes(input, gradient);
        let (channels_per_task, plane_len) = (compute_channels_per_task(input), input.plane_len());
        let (prologues, copy) = (
            self.prologue.create_plane_kernels(input, stats),
            NormActivationPool::IDENTITY.create_plane_kernel(gradient, 0, None),
        );
        let mut channels = input.split_groups_mut(plane_len);
        let tasks = channels.par_chunks_mut(channels_per_task).enumerate().flat_map_iter(|(task, channels)| {
            let conv = PlaneConv::new(gradient.simd_level(), self.params);
            let lens = [conv.input_layout.len(), conv.gradient_layout.len(), plane_len * gradient.group_count()];
            with_scratch(lens, |[padded_input, padded_gradient, activated_gradient]| {
                conv.input_layout.clear_padding(padded_input);
                conv.gradient_layout.clear_padding(padded_gradient);
                let results = channels.iter_mut().zip(task * channels_per_task..).map(|(planes, channel)| {
                    let taps = self.gather_taps(channel);
                    let mut sums = conv.create_gradient_sums();
                    for (group, (input, result)) in
                        planes.iter().zip(activated_gradient.chunks_mut(plane_len)).enumerate()
                    {
                        let (interior, row_stride) = conv.input_layout.get_interior(padded_input);
                        prologues[channel].forward(group, input, interior, row_stride);
                        let (interior, row_stride) = conv.gradient_layout.get_interior(padded_gradient);
                        copy.forward(group, gradient.plane(group, channel), interior, row_stride);
                        let conv = conv.with_prefetch(input, gradient.plane(group, channel));
                        conv.accumulate_param_gradients(padded_input, gradient.plane(group, channel), &mut sums);
                        conv.compute_input_gradient(padded_gradient, &taps, result);
                    }
                    let get_gradient = |group: usize| &activated_gradient[group * plane_len..][..plane_len];
                    let planes = std::mem::take(planes);
                    let prologue =
                        self.prologue.backward_channel(prologues[channel], stats.get(channel), planes, get_gradient);
                    let (taps, bias) = conv.reduce_gradient_sums(&sums);
                    ChannelGradients { taps, bias, prologue }
                });
                results.collect::<Vec<_>>()
            })
        });
        let channels: Vec<_> = tasks.collect();
        for (tap, row) in weight_gradient.chunks_mut(channels.len()).enumerate() {
            row.iter_mut().zip(&channels).for_each(|(value, channel)| *value = channel.taps[tap]);
        }
        bias_gradient.iter_mut().zip(&channels).for_each(|(value, channel)| *value = channel.bias);
        channels.iter().filter_map(|channel| channel.prologue).collect()
    }

    fn assert_shapes(self, input: &Tensor, output: &Tensor) {
        assert!(Self::is_supported(self.params) && self.prologue.pool == Pool::NONE);
        assert_eq!(self.weights.len(), self.params.kernel_size.pow(2) * self.params.out_channels);
        input.assert_shape(self.params.input_shape, output);
        output.assert_shape(self.params.output_shape(), input);
    }

    fn gather_taps(self, channel: usize) -> [f32; MAX_TAPS] {
        std::array::from_fn(|tap| self.weights.get(tap * self.params.out_channels + channel).copied().unwrap_or(0.0))
    }
}

/// A task clears its padding once, so it should have many channels, but each thread needs several tasks to balance.
fn compute_channels_per_task(input: &Tensor) -> usize {
    let balanced_count = input.shape().channels.div_ceil(4 * rayon::current_num_threads());
    balanced_count.max(compute_items_per_task(input.plane_len() * input.group_count()))
}
