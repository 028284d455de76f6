//! Batch normalization, an activation and pooling, fused so that no intermediate tensor is stored.
//!
//! Channels are processed one at a time, so a channel is still in cache after its statistics are computed.

mod plane;

use rayon::prelude::*;

use crate::norm::{Affine, BatchNorm, ChannelStats};
use crate::pool::{Pool, PoolKind};
use crate::tensor::compute_items_per_task;
use crate::{Activation, Shape, Tensor};
use plane::{NormGradientCorrection, PlaneKernel};

#[derive(Clone, Copy)]
pub struct NormActivationPool<'a> {
    pub norm: Option<BatchNorm<'a>>,
    /// Max pooling requires [`Activation::is_lower_bound`].
    pub activation: Activation,
    pub pool: Pool,
}

impl NormActivationPool<'_> {
    pub const IDENTITY: Self = Self { norm: None, activation: Activation::Identity, pool: Pool::NONE };

    /// Returns the per-channel statistics that `norm` used.
    pub fn forward(self, input: &Tensor, output: &mut Tensor) -> Vec<ChannelStats> {
        output.assert_shape(self.pool.output_shape(input.shape()), input);
        let (row_len, planes_per_task) =
            (output.plane_len() / output.shape().height, compute_items_per_task(input.plane_len()));
        let channels = output.split_groups_mut(output.plane_len()).into_par_iter().enumerate();
        let channel_stats: Vec<_> = channels
            .with_min_len(planes_per_task.div_ceil(input.group_count()))
            .map(|(channel, planes)| {
                let stats = self.resolve_stats(input, channel);
                let kernel = self.create_plane_kernel(input, channel, stats);
                planes.into_par_iter().enumerate().with_min_len(planes_per_task).for_each(|(group, plane)| {
                    kernel.forward(group, input.plane(group, channel), plane, row_len);
                });
                stats
            })
            .collect();
        channel_stats.into_iter().flatten().collect()
    }

    /// Overwrites `input` with its gradient, and returns each channel's gradients for the scale and the bias of `norm`.
    /// `stats` is the result of [`Self::forward`].
    pub fn backward(self, stats: &[ChannelStats], input: &mut Tensor, gradient: &Tensor) -> Vec<(f32, f32)> {
        gradient.assert_shape(self.pool.output_shape(input.shape()), input);
        let kernels = self.create_plane_kernels(input, stats);
        let channels_per_task = compute_items_per_task(input.plane_len() * input.group_count());
        let channels = input.split_groups_mut(input.plane_len()).into_par_iter().zip(kernels).enumerate();
        let gradients: Vec<_> = channels
            .with_min_len(channels_per_task)
            .map(|(channel, (planes, kernel))| {
                self.backward_channel(kernel, stats.get(channel), planes, |group| gradient.plane(group, channel))
            })
            .collect();
        gradients.into_iter().flatten().collect()
    }

    /// Returns the statistics by which `norm` normalizes `channel`.
    pub(crate) fn resolve_stats(self, input: &Tensor, channel: usize) -> Option<ChannelStats> {
        Some(self.norm?.running_stats.map_or_else(|| compute_channel_stats(input, channel), |stats| stats[channel]))
    }

    pub(crate) fn create_plane_kernel(
        self,
        input: &Tensor,
        channel: usize,
        stats: Option<ChannelStats>,
    ) -> PlaneKernel {
        assert!(self.pool.kind == PoolKind::Average || self.activation.is_lower_bound());
        PlaneKernel {
            simd_level: input.simd_level(),
            shape: input.shape(),
            batch_size: input.batch_size(),
            activation: self.activation,
            pool: self.pool,
            affine: self.norm.map_or(Affine::IDENTITY, |norm| {
                norm.to_affine(channel, stats.expect("a batch norm has statistics for each channel"))
            }),
        }
    }

    pub(crate) fn create_plane_kernels(self, input: &Tensor, stats: &[ChannelStats]) -> Vec<PlaneKernel> {
        let create_kernel = |channel| self.create_plane_kernel(input, channel, stats.get(channel).copied());
        (0..input.shape().channels).map(create_kernel).collect()
    }

    /// Does the work of [`Self::backward`] for one channel, which has one of `planes` for each group.
    pub(crate) fn backward_channel<'g>(
        self,
        kernel: PlaneKernel,
        stats: Option<&ChannelStats>,
        mut planes: Vec<&mut [f32]>,
        get_gradient: impl Fn(usize) -> &'g [f32],
    ) -> Option<(f32, f32)> {
        let mut correction = NormGradientCorrection::default();
        let gradients = self.norm.zip(stats).map(|(norm, stats)| {
            let planes = planes.iter_mut().enumerate();
            let [gradient_sum, product_sum] =
                sum_pairs(planes.map(|(group, plane)| kernel.compute_gradient_sums(group, plane, get_gradient(group))));
            let inverse_std = f64::from(stats.inverse_std(norm.epsilon));
            if norm.running_stats.is_none() {
                let sample_count = (kernel.batch_size * kernel.shape.pixel_count()) as f64;
                correction.offset = (gradient_sum / sample_count) as f32;
                correction.slope = (product_sum * inverse_std.powi(2) / sample_count) as f32;
            }
            ((product_sum * inverse_std) as f32, gradient_sum as f32)
        });
        planes
            .into_iter()
            .enumerate()
            .for_each(|(group, plane)| kernel.backward(group, plane, get_gradient(group), correction));
        gradients
    }
}

fn compute_channel_stats(input: &Tensor, channel: usize) -> ChannelStats {
    // Subtracting a sample value avoids catastrophic cancellation when the variance is small relative to the mean.
    let (Shape { height, width, .. }, lanes) = (input.shape(), input.simd_level().lanes());
    let pivot = input.plane(0, channel)[(height / 2 * width + width / 2) * lanes];
    let [sum, square_sum] = sum_pairs((0..input.group_count()).map(|group| {
        plane::sum_powers(input.simd_level(), input.plane(group, channel), input.count_active_lanes(group), pivot)
    }));
    let sample_count = (input.batch_size() * height * width) as f64;
    let offset = sum / sample_count;
    ChannelStats {
        mean: (f64::from(pivot) + offset) as f32,
        variance: (square_sum / sample_count - offset * offset).abs() as f32,
    }
}

fn sum_pairs(pairs: impl Iterator<Item = [f64; 2]>) -> [f64; 2] {
    pairs.fold([0.0; 2], |sum, pair| [sum[0] + pair[0], sum[1] + pair[1]])
}
