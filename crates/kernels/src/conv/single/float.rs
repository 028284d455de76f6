//! Selects the algorithm for a floating-point convolution.

use super::depthwise::DepthwiseConv;
use super::direct::DirectConv;
use super::epilogue::{FusedActivation, apply_activation};
use super::winograd::{WinogradConv, select_variant};
use crate::conv::params::ConvParams;
use crate::{Activation, Shape, SimdLevel};

/// A convolution with a bias and an activation.
pub struct SingleImageConv {
    simd_level: SimdLevel,
    params: ConvParams,
    algorithm: Algorithm,
    /// The activation, if `algorithm` does not apply it.
    unfused_activation: Activation,
}

enum Algorithm {
    Direct(DirectConv),
    Winograd(WinogradConv),
    Depthwise(DepthwiseConv),
    Grouped(Vec<SingleImageConv>),
}

impl SingleImageConv {
    /// Selects the cheapest algorithm. The cost of transforming the weights is amortized over `image_count` images, or
    /// ignored if that is `None`.
    ///
    /// The length of `weights` determines the group count. They are multiplied by one of `scales` for each output
    /// channel, so that the caller need not copy them.
    pub fn new(
        simd_level: SimdLevel,
        params: ConvParams,
        weights: &[f32],
        [scales, bias]: [&[f32]; 2],
        activation: Activation,
        image_count: Option<usize>,
    ) -> Self {
        let (group_count, channels) = (params.weight_count() / weights.len(), params.input_shape.channels);
        assert_eq!(weights.len() * group_count, params.weight_count());
        assert!(channels.is_multiple_of(group_count) && params.out_channels.is_multiple_of(group_count));
        assert!(scales.len() == params.out_channels && bias.len() == params.out_channels);
        let (fused, unfused_activation) = FusedActivation::split(activation);
        let algorithm = if group_count == 1 {
            match select_variant(simd_level, params, image_count) {
                Some(variant) => {
                    Algorithm::Winograd(WinogradConv::new(simd_level, params, variant, weights, [scales, bias], fused))
                }
                None => Algorithm::Direct(DirectConv::new(simd_level, params, weights, [scales, bias], fused)),
            }
        } else if group_count == channels && group_count == params.out_channels {
            Algorithm::Depthwise(DepthwiseConv::new(simd_level, params, weights, [scales, bias], fused))
        } else {
            let out_channels = params.out_channels / group_count;
            let input_shape = Shape { channels: channels / group_count, ..params.input_shape };
            let create_group = |group: usize| {
                let [weights, scales, bias] =
                    [weights, scales, bias].map(|values| gather_group(values, out_channels, group_count, group));
                let params = ConvParams { input_shape, out_channels, ..params };
                Self::new(simd_level, params, &weights, [&scales, &bias], activation, image_count)
            };
            let algorithm = Algorithm::Grouped((0..group_count).map(create_group).collect());
            return Self { simd_level, params, algorithm, unfused_activation: Activation::Identity };
        };
        Self { simd_level, params, algorithm, unfused_activation }
    }

    /// Overwrites `output`.
    pub fn forward(&self, input: &[f32], output: &mut [f32]) {
        assert_eq!(input.len(), self.params.input_shape.element_count());
        assert_eq!(output.len(), self.params.output_shape().element_count());
        match &self.algorithm {
            Algorithm::Direct(conv) => conv.forward(input, output),
            Algorithm::Winograd(conv) => conv.forward(input, output),
            Algorithm::Depthwise(conv) => conv.forward(input, output),
            Algorithm::Grouped(groups) => {
                let ConvParams { input_shape, out_channels, .. } = groups[0].params;
                let mut group_output = vec![0.0; output.len() / groups.len()];
                for (group, conv) in groups.iter().enumerate() {
                    conv.forward(&gather_group(input, input_shape.channels, groups.len(), group), &mut group_output);
                    let runs = output.chunks_mut(out_channels).skip(group).step_by(groups.len());
                    runs.zip(group_output.chunks(out_channels)).for_each(|(run, values)| run.copy_from_slice(values));
                }
            }
        }
        apply_activation(self.simd_level, self.unfused_activation, output);
    }
}

/// Copies the channels of `group` from values whose last dimension has `group_count` groups of `group_len` channels.
fn gather_group(values: &[f32], group_len: usize, group_count: usize, group: usize) -> Vec<f32> {
    values.chunks(group_len).skip(group).step_by(group_count).flatten().copied().collect()
}
