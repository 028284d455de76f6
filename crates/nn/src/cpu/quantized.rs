//! Integer inference on one sample at a time. The C export computes the same integers.

use std::sync::Arc;

use dimsight_kernels::{IntegerConv, SimdLevel};
use rayon::prelude::*;

use super::channels_last::{dispatch_simd, run_per_sample, upsample_nearest};
use super::convert::convert_conv;
use super::window_reduction::reduce_windows;
use crate::backend::InferenceSession;
use crate::error::Result;
use crate::graph::{Conv, Op, Pool, PoolKind, Shape, Window};
use crate::loss::TensorWriter;
use crate::passes::FusedNode;
use crate::quantization::{QuantParams, QuantizedGraph, QuantizedNode, preserves_quant_params};

/// Samples for each thread in a preferred batch, which is enough to balance the load.
const SAMPLES_PER_THREAD: usize = 64;
/// Bias correction ignores this fraction of the samples at each end, since their float values may be clipped outliers.
const TRIMMED_FRACTION: f64 = 0.1;

/// A sample's output is its logits, followed by the bytes that the last node reads.
pub(super) struct CpuQuantizedSession {
    graph: Arc<QuantizedGraph>,
    kernels: Vec<Kernel>,
    /// The rounded zero points of each value.
    zero_points: Vec<Vec<u8>>,
}

enum Kernel {
    Conv(IntegerConv),
    Depthwise(Window),
    Pool(Pool),
    Upsample(usize),
    Add,
    Mul,
}

impl Kernel {
    fn new(simd: SimdLevel, node: &QuantizedNode) -> Self {
        let fused = &node.fused;
        let create_conv = |(conv, input): (Conv, Shape), weights: &[i8]| {
            Self::Conv(IntegerConv::new(simd, convert_conv(Conv { group: 1, ..conv }, input), weights))
        };
        match fused.op {
            Op::Conv(conv) if conv.is_depthwise(fused.input_shape) => Self::Depthwise(conv.window),
            Op::Conv(conv) => create_conv((conv, fused.input_shape), &node.expand_groups()),
            Op::Linear { .. } | Op::RandomProjection { .. } => create_conv(fused.to_pointwise_conv(), &node.weights),
            Op::BatchNorm { .. } | Op::Activation { .. } | Op::Dropout { .. } | Op::Identity => {
                Self::Depthwise(Window::tiled([1, 1]))
            }
            Op::Pool(pool) => Self::Pool(pool),
            Op::Upsample { scale } => Self::Upsample(scale),
            Op::Add => Self::Add,
            Op::Mul => Self::Mul,
        }
    }

    /// Returns the sums without their biases. For a node that preserves its quantization, they are the output bytes.
    fn accumulate(&self, node: &QuantizedNode, values: &[Vec<u8>], zero_points: &[Vec<u8>]) -> Vec<i32> {
        let fused = &node.fused;
        let get_operand = |operand: usize| {
            let value = fused.inputs[operand];
            map_by_channel(&values[value], &zero_points[value], |byte, zero| i32::from(byte) - i32::from(zero))
        };
        let input_bytes = &values[fused.inputs[0]];
        match *self {
            Self::Pool(pool @ Pool { kind: PoolKind::Max, .. }) => {
                let mut maxima = vec![0; fused.output_shape.element_count()];
                reduce_windows(fused, pool, input_bytes, &mut maxima, 0, |max, byte| *max = i32::from(byte).max(*max));
                maxima
            }
            Self::Upsample(scale) => {
                upsample_nearest(input_bytes, fused.input_shape, scale).into_iter().map(i32::from).collect()
            }
            Self::Pool(pool @ Pool { kind: PoolKind::Average, .. }) => {
                let mut sums = vec![0; fused.output_shape.element_count()];
                reduce_windows(fused, pool, &get_operand(0), &mut sums, 0, |sum, value| *sum += value);
                sums
            }
            Self::Conv(ref conv) => conv.forward(&get_operand(0).iter().map(|&value| value as f32).collect::<Vec<_>>()),
            Self::Depthwise(window) => dispatch_simd(
                #[inline(always)]
                || convolve_depthwise(fused, window, &get_operand(0), &node.weights),
            ),
            Self::Add => {
                let [left_multiplier, right_multiplier] = node.add_multipliers;
                let operands = get_operand(0).into_iter().zip(get_operand(1));
                operands.map(|(left, right)| left_multiplier * left + right_multiplier * right).collect()
            }
            Self::Mul => map_by_channel(&get_operand(0), &get_operand(1), |left, right| left * right),
        }
    }
}

impl CpuQuantizedSession {
    pub fn new(simd: SimdLevel, graph: Arc<QuantizedGraph>) -> Self {
        let zero_points = graph.quant_params.iter().map(QuantParams::round_zero_points).collect();
        Self { kernels: graph.nodes.par_iter().map(|node| Kernel::new(simd, node)).collect(), zero_points, graph }
    }

    fn compute_outputs(&self, input: Vec<u8>) -> Vec<i32> {
        let (mut values, last_index) = (vec![input], self.kernels.len() - 1);
        for (node, kernel) in self.graph.nodes.iter().zip(&self.kernels[..last_index]) {
            values.push(convert_to_bytes(node, &kernel.accumulate(node, &values, &self.zero_points)));
        }
        let head = self.graph.head();
        let sums = self.kernels[last_index].accumulate(head, &values, &self.zero_points);
        let logits = sums.iter().zip(&head.requantizers).map(|(&sum, requantizer)| requantizer.requantize_i32(sum));
        logits.chain(values[head.fused.inputs[0]].iter().copied().map(i32::from)).collect()
    }
}

impl InferenceSession<u8, i32> for CpuQuantizedSession {
    fn preferred_batch_size(&self) -> usize {
        SAMPLES_PER_THREAD * rayon::current_num_threads()
    }

    fn run(&self, sample_count: usize, write_input: TensorWriter<u8>) -> Result<Vec<i32>> {
        let input_shape = self.graph.nodes[0].fused.input_shape;
        Ok(run_per_sample(input_shape, sample_count, write_input, |input| self.compute_outputs(input)))
    }
}

impl QuantizedGraph {
    /// Sets each bias so that its channel has the float network's mean on `inputs`, given all earlier corrections.
    ///
    /// `float_means` has the [`crate::quantization::ChannelStatistics::means`] of each input.
    pub fn correct_biases(&mut self, inputs: &[Vec<u8>], float_means: &[&[f32]]) {
        let zero_points: Vec<_> = self.quant_params.iter().map(QuantParams::round_zero_points).collect();
        let mut samples: Vec<_> = inputs.iter().map(|input| vec![input.clone()]).collect();
        let mut first_channel = 0;
        for index in 0..self.nodes.len() {
            let (node, later_nodes) = self.nodes[index..].split_first_mut().expect("index is in range");
            let kernel = Kernel::new(SimdLevel::detect_fastest(), node);
            let sums: Vec<_> = samples.par_iter().map(|values| kernel.accumulate(node, values, &zero_points)).collect();
            if !node.weights.is_empty() && !matches!(node.fused.op, Op::RandomProjection { .. }) {
                let means = float_means.iter().map(|means| &means[first_channel..]);
                node.set_biases(&estimate_biases(node, sums.iter().zip(means)));
            }
            first_channel += node.fused.output_shape.channels;
            let is_read_later = |value: usize| later_nodes.iter().any(|later| later.fused.inputs.contains(&value));
            let dead_values: Vec<_> = node.fused.inputs.iter().filter(|&&value| !is_read_later(value)).collect();
            samples.par_iter_mut().zip(sums).for_each(|(values, sums)| {
                values.push(convert_to_bytes(node, &sums));
                dead_values.iter().for_each(|&&value| values[value] = Vec::new());
            });
        }
    }
}

/// Returns each channel's trimmed mean difference between the float means and the integer sums of `samples`.
fn estimate_biases<'a>(node: &QuantizedNode, samples: impl Iterator<Item = (&'a Vec<i32>, &'a [f32])>) -> Vec<f64> {
    let shape = node.fused.output_shape;
    let mut differences = vec![Vec::new(); shape.channels];
    for (sums, float_means) in samples {
        let mut totals = vec![0; shape.channels];
        for pixel in sums.chunks(shape.channels) {
            totals.iter_mut().zip(pixel).for_each(|(total, &sum)| *total += i64::from(sum));
        }
        for (channel, differences) in differences.iter_mut().enumerate() {
            let target = (f64::from(float_means[channel]) + node.get_bias_offset()) / node.accumulator_scales[channel];
            differences.push(target - totals[channel] as f64 / shape.pixel_count() as f64);
        }
    }
    let compute_trimmed_mean = |mut values: Vec<f64>| {
        values.sort_by(f64::total_cmp);
        let trimmed_count = (TRIMMED_FRACTION * values.len() as f64) as usize;
        let kept = &values[trimmed_count..values.len() - trimmed_count];
        kept.iter().sum::<f64>() / kept.len() as f64
    };
    differences.into_iter().map(compute_trimmed_mean).collect()
}

/// Requantizes the result of [`Kernel::accumulate`], and applies the activation.
fn convert_to_bytes(node: &QuantizedNode, sums: &[i32]) -> Vec<u8> {
    if preserves_quant_params(node.fused.op) {
        return sums.iter().map(|&byte| byte as u8).collect();
    }
    let (mut bytes, requantizers) = (vec![0; sums.len()], &node.requantizers);
    for (bytes, sums) in bytes.chunks_mut(requantizers.len()).zip(sums.chunks(requantizers.len())) {
        for (channel, ((byte, &sum), requantizer)) in bytes.iter_mut().zip(sums).zip(requantizers).enumerate() {
            *byte = node.activation.apply(requantizer.requantize_i32(sum), channel, node.output_zero_point);
        }
    }
    bytes
}

#[inline(always)]
fn convolve_depthwise(node: &FusedNode, window: Window, input: &[i32], weights: &[i8]) -> Vec<i32> {
    let (Shape { channels, height, width }, output_width) = (node.input_shape, node.output_shape.width);
    let weights: Vec<_> = weights.iter().copied().map(i32::from).collect();
    let mut output = vec![0; node.output_shape.element_count()];
    for (pixel, sums) in output.chunks_exact_mut(channels).enumerate() {
        let top = (pixel / output_width * window.strides[0]).wrapping_sub(window.pads[0]);
        let left = (pixel % output_width * window.strides[1]).wrapping_sub(window.pads[1]);
        for (row, row_weights) in weights.chunks_exact(window.kernel_shape[1] * channels).enumerate() {
            for (column, weights) in row_weights.chunks_exact(channels).enumerate() {
                let (y, x) = (top.wrapping_add(row), left.wrapping_add(column));
                if y < height && x < width {
                    for ((sum, value), weight) in sums.iter_mut().zip(&input[(y * width + x) * channels..]).zip(weights)
                    {
                        *sum = value.wrapping_mul(*weight).wrapping_add(*sum);
                    }
                }
            }
        }
    }
    output
}

/// Combines each element of `feature_map` with its channel's entry in `per_channel`.
fn map_by_channel<T: Copy, C: Copy, U>(feature_map: &[T], per_channel: &[C], combine: impl Fn(T, C) -> U) -> Vec<U> {
    let mut output = Vec::with_capacity(feature_map.len());
    for pixel in feature_map.chunks(per_channel.len()) {
        output.extend(pixel.iter().zip(per_channel).map(|(&value, &entry)| combine(value, entry)));
    }
    output
}
