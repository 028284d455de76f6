//! Scalar `f64` reference implementations of the kernels, and helpers for comparing with them in tests.
//!
//! Batches are in image, channel, row, column order.

use rand::{RngExt as _, SeedableRng};

use crate::{Activation, Buffer, ConvParams, PaddedMaxPool, Pool, PoolKind, Shape, SimdLevel, Tensor};

pub type TestRng = rand::rngs::Xoshiro256PlusPlus;

pub fn create_rng(seed: u64) -> TestRng {
    TestRng::seed_from_u64(seed)
}

pub fn generate_noise(rng: &mut TestRng, len: usize) -> Vec<f32> {
    (0..len).map(|_| rng.random_range(-1.0..1.0)).collect()
}

pub fn to_f64(values: &[f32]) -> Vec<f64> {
    values.iter().copied().map(f64::from).collect()
}

pub fn create_tensor(simd_level: SimdLevel, shape: Shape, images: &[f32]) -> Tensor {
    let mut tensor = Tensor::from_buffer(Buffer::default(), simd_level, shape, images.len() / shape.element_count());
    tensor.fill(|index, image| image.copy_from_slice(&images[index * image.len()..][..image.len()]));
    tensor
}

/// Returns the maximum absolute error divided by the larger of `min_scale` and the maximum absolute expected value.
pub fn relative_error(actual: &[f32], expected: &[f64], min_scale: f64) -> f64 {
    assert_eq!(actual.len(), expected.len());
    let errors = actual.iter().zip(expected).map(|(&actual, expected)| (f64::from(actual) - expected).abs());
    let max_error = errors.max_by(f64::total_cmp).unwrap_or(0.0);
    max_error / expected.iter().fold(min_scale, |largest, value| largest.max(value.abs()))
}

/// A layer whose every output is a bias plus products of an input and a weight.
#[derive(Clone, Copy)]
pub enum LinearOp {
    Conv(ConvParams),
    /// A convolution whose channels form this many independent partitions.
    GroupedConv(ConvParams, usize),
    Linear {
        inputs: usize,
        outputs: usize,
    },
}

impl LinearOp {
    fn shapes(self) -> (usize, Shape) {
        match self {
            Self::Conv(params) | Self::GroupedConv(params, _) => {
                (params.input_shape.element_count(), params.output_shape())
            }
            Self::Linear { inputs, outputs } => (inputs, Shape::flat(outputs)),
        }
    }

    /// Visits the (input, weight, output) indices of every product in a batch of `len` input values.
    fn for_each_product(self, len: usize, mut visit: impl FnMut(usize, usize, usize)) {
        let (inputs, output) = self.shapes();
        let partition_count = if let Self::GroupedConv(_, count) = self { count } else { 1 };
        for index in 0..len / inputs * output.element_count() {
            let (image_offset, [out_channel, y, x]) =
                (index / output.element_count() * inputs, unravel_index(output, index));
            let (Self::Conv(params) | Self::GroupedConv(params, _)) = self else {
                (0..inputs).for_each(|input| visit(image_offset + input, input * output.channels + out_channel, index));
                continue;
            };
            let ConvParams { input_shape: input, out_channels, kernel_size, stride } = params;
            let channel_count = input.channels / partition_count;
            let first_channel = out_channel / (out_channels / partition_count) * channel_count;
            for tap in 0..kernel_size * kernel_size {
                let row = (y * stride + tap / kernel_size).wrapping_sub(params.padding());
                let column = (x * stride + tap % kernel_size).wrapping_sub(params.padding());
                for channel in (0..channel_count).filter(|_| row < input.height && column < input.width) {
                    let pixel = image_offset + ((first_channel + channel) * input.height + row) * input.width + column;
                    visit(pixel, (tap * channel_count + channel) * out_channels + out_channel, index);
                }
            }
        }
    }

    pub fn forward(self, input: &[f64], weights: &[f64], bias: &[f64]) -> Vec<f64> {
        let (inputs, shape) = self.shapes();
        let mut output: Vec<_> = (0..input.len() / inputs * shape.element_count())
            .map(|index| bias[unravel_index(shape, index)[0]])
            .collect();
        self.for_each_product(input.len(), |input_index, weight, output_index| {
            output[output_index] += input[input_index] * weights[weight]
        });
        output
    }

    /// Returns the gradients of the input, the weights and the bias.
    pub fn backward(self, input: &[f64], weights: &[f64], gradient: &[f64]) -> [Vec<f64>; 3] {
        let (mut input_gradient, mut weight_gradient) = (vec![0.0; input.len()], vec![0.0; weights.len()]);
        self.for_each_product(input.len(), |input_index, weight, output_index| {
            input_gradient[input_index] += gradient[output_index] * weights[weight];
            weight_gradient[weight] += gradient[output_index] * input[input_index];
        });
        [input_gradient, weight_gradient, sum_channels(self.shapes().1, gradient.iter().copied())]
    }
}

/// Returns the channel, row and column of the value at `index` in a batch.
pub fn unravel_index(shape: Shape, index: usize) -> [usize; 3] {
    [index / shape.pixel_count() % shape.channels, index / shape.width % shape.height, index % shape.width]
}

pub fn sum_channels(shape: Shape, values: impl Iterator<Item = f64>) -> Vec<f64> {
    let mut sums = vec![0.0; shape.channels];
    values.enumerate().for_each(|(index, value)| sums[unravel_index(shape, index)[0]] += value);
    sums
}

/// Returns the mean and the variance of each channel.
pub fn compute_channel_stats(shape: Shape, input: &[f64]) -> [Vec<f64>; 2] {
    let sample_count = (input.len() / shape.channels) as f64;
    let means = sum_channels(shape, input.iter().map(|value| value / sample_count));
    let squares = input
        .iter()
        .enumerate()
        .map(|(index, value)| (value - means[unravel_index(shape, index)[0]]).powi(2) / sample_count);
    let variances = sum_channels(shape, squares);
    [means, variances]
}

fn compute_std(variance: f64, epsilon: f32) -> f64 {
    (variance + f64::from(epsilon)).sqrt()
}

pub fn batch_norm(
    shape: Shape,
    input: &[f64],
    [means, variances]: &[Vec<f64>; 2],
    scale: &[f64],
    bias: &[f64],
    epsilon: f32,
) -> Vec<f64> {
    let values = input.iter().enumerate().map(|(index, value)| (unravel_index(shape, index)[0], value));
    values
        .map(|(channel, value)| {
            (value - means[channel]) / compute_std(variances[channel], epsilon) * scale[channel] + bias[channel]
        })
        .collect()
}

/// Returns the gradients of the input, the scale and the bias, for normalization by batch statistics.
pub fn batch_norm_backward(
    shape: Shape,
    input: &[f64],
    scale: &[f64],
    gradient: &[f64],
    epsilon: f32,
) -> [Vec<f64>; 3] {
    let (stats, sample_count) = (compute_channel_stats(shape, input), (input.len() / shape.channels) as f64);
    let normalized = batch_norm(shape, input, &stats, &vec![1.0; scale.len()], &vec![0.0; scale.len()], epsilon);
    let bias_gradient = sum_channels(shape, gradient.iter().copied());
    let scale_gradient =
        sum_channels(shape, gradient.iter().zip(&normalized).map(|(gradient, value)| gradient * value));
    let input_gradient = (0..input.len()).map(|index| {
        let channel = unravel_index(shape, index)[0];
        (gradient[index] - (bias_gradient[channel] + normalized[index] * scale_gradient[channel]) / sample_count)
            * scale[channel]
            / compute_std(stats[1][channel], epsilon)
    });
    [input_gradient.collect(), scale_gradient, bias_gradient]
}

/// Returns the input indices in the window of each pooling output.
pub fn list_pool_windows(shape: Shape, pool: Pool, len: usize) -> Vec<Vec<usize>> {
    let output = pool.output_shape(shape);
    let list_window = |index: usize| {
        let [_, y, x] = unravel_index(output, index);
        let origin =
            index / output.pixel_count() * shape.pixel_count() + y * pool.height * shape.width + x * pool.width;
        (0..pool.height * pool.width).map(|tap| origin + tap / pool.width * shape.width + tap % pool.width).collect()
    };
    (0..len / shape.element_count() * output.element_count()).map(list_window).collect()
}

/// Is [`list_pool_windows`] for windows that are clipped to the image.
pub fn list_padded_pool_windows(shape: Shape, pool: PaddedMaxPool, len: usize) -> Vec<Vec<usize>> {
    let PaddedMaxPool { kernel_size, stride } = pool;
    let params = ConvParams { input_shape: shape, out_channels: shape.channels, kernel_size, stride };
    let mut windows = vec![Vec::new(); len / shape.element_count() * params.output_shape().element_count()];
    LinearOp::GroupedConv(params, shape.channels).for_each_product(len, |input, _, output| windows[output].push(input));
    windows
}

/// Returns the input indices that a pooling output averages. For max pooling, that is the first maximum alone.
pub fn find_pool_sources(kind: PoolKind, window: Vec<usize>, input: &[f64]) -> Vec<usize> {
    let select_first_max = |best: usize, next: usize| if input[next] > input[best] { next } else { best };
    match kind {
        PoolKind::Max => window.into_iter().reduce(select_first_max).into_iter().collect(),
        PoolKind::Average => window,
    }
}

/// Returns the value of `activation` at `x`, and its derivative.
pub fn activate(activation: Activation, x: f64) -> (f64, f64) {
    let (gate, gate_slope) = ((x + 3.0).clamp(0.0, 6.0) / 6.0, f64::from(x.abs() < 3.0) / 6.0);
    match activation {
        Activation::Identity => (x, 1.0),
        Activation::Relu => (x.max(0.0), f64::from(x > 0.0)),
        Activation::Relu6 => (x.clamp(0.0, 6.0), f64::from(x > 0.0 && x < 6.0)),
        Activation::HardSwish => (x * gate, gate + x * gate_slope),
        Activation::HardSigmoid => (gate, gate_slope),
        Activation::Softplus => (x.exp().ln_1p(), x.exp() / (1.0 + x.exp())),
    }
}
