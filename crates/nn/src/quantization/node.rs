//! Quantizes the weights of one fused node.

use super::activation::{ActivationPlan, GATE_HALF_WIDTH, QuantizedActivation};
use super::quant_params::QuantParams;
use super::requantizer::Requantizer;
use crate::error::{Error, ErrorKind, Result};
use crate::graph::{Activation, Op, Pool, PoolKind};
use crate::params::Params;
use crate::passes::{AffineParams, FusedNode};

/// The multiplier of the operand of a sum that has the larger scale.
const MAX_ADD_MULTIPLIER: f64 = 4096.0;
/// The smallest requantization factor of a filter. Weights that it rounds to zero are too small to change the output,
/// and runtimes reject or mishandle much smaller factors.
const MIN_FACTOR: f64 = 1.0 / (1 << 24) as f64;
/// The C export applies a small factor in one instruction only if it is a multiple of this.
const FACTOR_STEP: f64 = 1.0 / (1u64 << 32) as f64;

/// An output is `Σ weight × (byte − input zero point)`, requantized and passed through `activation`.
#[derive(Clone, Debug)]
pub struct QuantizedNode {
    pub fused: FusedNode,
    /// These are ordered as [`FusedNode::compute_channels_last_params`] says. A random projection has its signs.
    pub weights: Vec<i8>,
    /// The factors on the two operands of an [`Op::Add`].
    pub add_multipliers: [i32; 2],
    /// The rounded zero point of each channel of the first input.
    pub input_zero_points: Vec<u8>,
    /// The real value of one unit of the accumulator: the input's scale times the weights' scale. There is one for
    /// each channel if the node has trained weights, none if it preserves its input's quantization, and otherwise one.
    pub accumulator_scales: Vec<f64>,
    /// There is one for each of `accumulator_scales`.
    pub requantizers: Vec<Requantizer>,
    pub activation: QuantizedActivation,
    pub output_zero_point: u8,
}

/// Returns whether `op` only selects or copies bytes, so that its output has the quantization of its input.
pub fn preserves_quant_params(op: Op) -> bool {
    match op {
        Op::Upsample { .. } | Op::Pool(Pool { kind: PoolKind::Max, .. }) => true,
        Op::Conv(_)
        | Op::Linear { .. }
        | Op::RandomProjection { .. }
        | Op::BatchNorm { .. }
        | Op::Activation { .. }
        | Op::Pool(Pool { kind: PoolKind::Average, .. })
        | Op::Dropout { .. }
        | Op::Identity
        | Op::Add
        | Op::Mul => false,
    }
}

impl QuantizedNode {
    /// `quant_params` has an entry for every value of the graph.
    pub(super) fn new(
        fused: &FusedNode,
        params: &Params,
        quant_params: &[QuantParams],
        plan: ActivationPlan,
    ) -> Result<Self> {
        let (input, affine) = (&quant_params[fused.inputs[0]], fused.compute_channels_last_params(params));
        let mut node = Self {
            fused: fused.clone(),
            weights: Vec::new(),
            add_multipliers: [0; 2],
            input_zero_points: input.round_zero_points(),
            accumulator_scales: Vec::new(),
            requantizers: Vec::new(),
            activation: plan.activation,
            output_zero_point: plan.output.round_zero_points()[0],
        };
        let (units, get_second_scale) = (&plan.input_scales, || quant_params[fused.inputs[1]].scales[0]);
        match fused.op {
            Op::Conv(_)
            | Op::Linear { .. }
            | Op::BatchNorm { .. }
            | Op::Activation { .. }
            | Op::Dropout { .. }
            | Op::Identity => node.quantize_weights(&affine, input, units),
            Op::RandomProjection { .. } => {
                node.weights = affine.weight.iter().map(|weight| weight.signum() as i8).collect();
                node.push_requantizer(0.0, input.scales[0] * f64::from(affine.weight[0].abs()), units);
            }
            Op::Add => {
                let scales = [input.scales[0], get_second_scale()];
                let accumulator_scale = scales[0].max(scales[1]) / MAX_ADD_MULTIPLIER;
                node.add_multipliers = scales.map(|scale| (scale / accumulator_scale).round() as i32);
                node.push_requantizer(0.0, accumulator_scale, units);
            }
            Op::Mul => node.push_requantizer(0.0, input.scales[0] * get_second_scale(), units),
            Op::Pool(pool @ Pool { kind: PoolKind::Average, .. }) => {
                let area = pool.resolve_window(fused.input_shape).area();
                node.push_requantizer(0.0, input.scales[0] / area as f64, units);
            }
            Op::Pool(Pool { kind: PoolKind::Max, .. }) | Op::Upsample { .. } => {}
        }
        if let QuantizedActivation::HardSwish { gate_multipliers } = &mut node.activation {
            gate_multipliers.truncate(node.requantizers.len());
        }
        let mut bias_limits = node.compute_bias_limits().into_iter().zip(&node.requantizers);
        if bias_limits.any(|(limit, requantizer)| i64::from(requantizer.bias).abs() > limit) {
            let message = "it sums too many values for a 32-bit accumulator";
            return Err(Error::new(ErrorKind::LimitExceeded, message).at_node(&fused.name));
        }
        Ok(node)
    }

    /// Returns what the biases add to the float node's, so that saturation computes a hard-sigmoid.
    pub fn get_bias_offset(&self) -> f64 {
        if self.fused.activation == Some(Activation::HardSigmoid) { GATE_HALF_WIDTH.into() } else { 0.0 }
    }

    /// `units` has the real value of one unit of the result, for each channel.
    fn push_requantizer(&mut self, bias: f64, accumulator_scale: f64, units: &[f64]) {
        let bias = ((bias + self.get_bias_offset()) / accumulator_scale).round() as i32;
        self.requantizers.push(Requantizer::new(bias, accumulator_scale / units[self.requantizers.len()]));
        self.accumulator_scales.push(accumulator_scale);
    }

    /// Returns the number of groups into which the weights divide the input and output channels.
    pub fn count_groups(&self) -> usize {
        match self.fused.op {
            Op::Conv(conv) => conv.group,
            Op::BatchNorm { .. } | Op::Activation { .. } | Op::Dropout { .. } | Op::Identity => {
                self.fused.output_shape.channels
            }
            Op::Linear { .. } | Op::RandomProjection { .. } | Op::Pool(_) | Op::Upsample { .. } | Op::Add | Op::Mul => {
                1
            }
        }
    }

    /// Returns the index of each weight of `out_channel`, with the input channel that it multiplies.
    fn iter_filter(&self, out_channel: usize) -> impl Iterator<Item = (usize, usize)> + Clone + use<> {
        let (out_channels, group_count) = (self.fused.output_shape.channels, self.count_groups());
        let group_len = self.fused.input_shape.channels / group_count;
        let first_channel = out_channel / (out_channels / group_count) * group_len;
        (out_channel..self.weights.len()).step_by(out_channels).zip((first_channel..first_channel + group_len).cycle())
    }

    /// Gives each output channel a separate scale, with the scales of the input channels folded in.
    fn quantize_weights(&mut self, affine: &AffineParams, input: &QuantParams, units: &[f64]) {
        self.weights = vec![0; affine.weight.len()];
        for out_channel in 0..self.fused.output_shape.channels {
            let filter = self.iter_filter(out_channel);
            let scale_weight =
                |(index, channel): (usize, usize)| f64::from(affine.weight[index]) * input.scales[channel];
            let compute_rounding_offset = |tap @ (_, channel): (usize, usize)| {
                scale_weight(tap) * (f64::from(self.input_zero_points[channel]) - input.zero_points[channel])
            };
            let bias = f64::from(affine.bias[out_channel]) + filter.clone().map(compute_rounding_offset).sum::<f64>();
            let magnitudes = filter.clone().map(|tap| scale_weight(tap).abs());
            let (max, total) = magnitudes.fold((0f64, 0.0), |(max, total), value| (max.max(value), total + value));
            // Rounding at most doubles a weight, so this scale keeps the accumulator within 32 bits.
            let min_scale =
                (4.0 * 255.0 * total + (bias + self.get_bias_offset()).abs()) / (0.99 * f64::from(i32::MAX));
            let scale = (max / 127.0).max(min_scale).max(units[out_channel] * MIN_FACTOR);
            let step = units[out_channel] * FACTOR_STEP;
            let scale = (scale / step).ceil() * step;
            filter.for_each(|tap| self.weights[tap.0] = (scale_weight(tap) / scale).round() as i8);
            self.push_requantizer(bias, scale, units);
        }
    }

    /// Returns, for each channel, the largest magnitude of a bias with which every partial sum fits in 32 bits, whether
    /// or not the zero points are subtracted from the bytes first.
    fn compute_bias_limits(&self) -> Vec<i64> {
        let weight_totals = if let Op::Pool(pool) = self.fused.op {
            vec![pool.resolve_window(self.fused.input_shape).area() as i64]
        } else {
            self.sum_by_out_channel(|weight, _| i64::from(weight).abs())
        };
        weight_totals.iter().map(|total| i64::from(i32::MAX) - 2 * 255 * total).collect()
    }

    /// Replaces the bias of each channel by the nearest one to `biases` that cannot overflow.
    pub(crate) fn set_biases(&mut self, biases: &[f64]) {
        let limits = self.compute_bias_limits();
        for ((requantizer, bias), limit) in self.requantizers.iter_mut().zip(biases).zip(limits) {
            requantizer.bias = (bias.round() as i64).clamp(-limit, limit) as i32;
        }
    }

    /// Returns the biases for a runtime that multiplies the weights by the bytes without subtracting the zero points.
    pub fn fold_zero_points(&self) -> Vec<i32> {
        let offsets = self.sum_by_out_channel(|weight, zero_point| i64::from(weight) * i64::from(zero_point));
        self.requantizers
            .iter()
            .cycle()
            .zip(offsets)
            .map(|(requantizer, offset)| requantizer.bias - offset as i32)
            .collect()
    }

    /// Returns the weights of the same node with one group, in which those between different groups are zero.
    pub fn expand_groups(&self) -> Vec<i8> {
        let (in_channels, out_channels) = (self.fused.input_shape.channels, self.fused.output_shape.channels);
        let group_count = self.count_groups();
        let mut weights = vec![0; self.weights.len() * group_count];
        for out_channel in 0..out_channels {
            for (row, (index, in_channel)) in self.iter_filter(out_channel).enumerate() {
                let pixel = row / (in_channels / group_count);
                weights[(pixel * in_channels + in_channel) * out_channels + out_channel] = self.weights[index];
            }
        }
        weights
    }

    /// Sums `term` over the weights of each output channel, each with the zero point of its input channel.
    fn sum_by_out_channel(&self, term: impl Fn(i8, u8) -> i64) -> Vec<i64> {
        let compute_term =
            |(index, channel): (usize, usize)| term(self.weights[index], self.input_zero_points[channel]);
        (0..self.fused.output_shape.channels).map(|channel| self.iter_filter(channel).map(compute_term).sum()).collect()
    }
}
