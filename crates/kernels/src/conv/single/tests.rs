use rand::RngExt as _;

use super::SingleImageConv;
use super::epilogue::FusedActivation;
use super::winograd::{WinogradConv, list_variants};
use crate::reference::{create_rng, generate_noise, relative_error};
use crate::{Activation, ConvParams, Shape, SimdLevel};

type ReferenceFunction = fn(f64) -> f64;

const ACTIVATIONS: [(Activation, ReferenceFunction); 6] = [
    (Activation::Identity, |x| x),
    (Activation::Relu, |x| x.max(0.0)),
    (Activation::Relu6, |x| x.clamp(0.0, 6.0)),
    (Activation::HardSwish, |x| x * (x + 3.0).clamp(0.0, 6.0) / 6.0),
    (Activation::HardSigmoid, |x| (x + 3.0).clamp(0.0, 6.0) / 6.0),
    (Activation::Softplus, |x| x.exp().ln_1p()),
];

/// Returns the sum for the output element `index`, by the definition of a grouped convolution.
fn compute_reference_sum(params: ConvParams, input: &[f32], weights: &[f32], index: usize) -> f64 {
    let ConvParams { input_shape: shape, out_channels, kernel_size, stride } = params;
    let group_len = weights.len() / (kernel_size * kernel_size * out_channels);
    let (pixel, out_channel, width) = (index / out_channels, index % out_channels, params.output_shape().width);
    let first_channel = out_channel / (out_channels * group_len / shape.channels) * group_len;
    let multiply_row = |row: usize| {
        let (tap, channel) = (row / group_len, first_channel + row % group_len);
        let y =
            (pixel / width * stride + tap / kernel_size).checked_sub(params.padding()).filter(|&y| y < shape.height)?;
        let x =
            (pixel % width * stride + tap % kernel_size).checked_sub(params.padding()).filter(|&x| x < shape.width)?;
        let value = input[(y * shape.width + x) * shape.channels + channel];
        Some(f64::from(value) * f64::from(weights[row * out_channels + out_channel]))
    };
    (0..weights.len() / out_channels).filter_map(multiply_row).sum()
}

/// Checks the selected algorithm, and each Winograd variant, with every instruction set.
fn assert_matches_reference(seed: u64, params: ConvParams, group_count: usize) {
    let (rng, (activation, activate)) = (&mut create_rng(seed), ACTIVATIONS[seed as usize % ACTIVATIONS.len()]);
    let lens = [params.input_shape.element_count(), params.weight_count() / group_count, params.out_channels];
    let [input, weights, scales, bias] = [0, 1, 2, 2].map(|index| generate_noise(rng, lens[index]));
    let compute_expected = |index: usize| {
        let [scale, bias] = [&scales, &bias].map(|values| f64::from(values[index % params.out_channels]));
        activate(scale * compute_reference_sum(params, &input, &weights, index) + bias)
    };
    let expected: Vec<_> = (0..params.output_shape().element_count()).map(compute_expected).collect();
    for simd_level in SimdLevel::detect_available() {
        let assert_output = |algorithm: &str, forward: &dyn Fn(&mut [f32])| {
            let mut actual = vec![f32::NAN; expected.len()];
            forward(&mut actual);
            let error = relative_error(&actual, &expected, 1.0);
            let context = format!("{params:?} in {group_count} groups, {activation:?}, {}", simd_level.name());
            assert!(
                error < 1e-4 && actual.iter().all(|value| value.is_finite()),
                "{algorithm}: error {error} for {context}"
            );
        };
        for image_count in [Some(1), None] {
            let conv = SingleImageConv::new(simd_level, params, &weights, [&scales, &bias], activation, image_count);
            assert_output("selected", &|output| conv.forward(&input, output));
        }
        if let (1, (fused, Activation::Identity)) = (group_count, FusedActivation::split(activation)) {
            for variant in list_variants(simd_level, params) {
                let conv = WinogradConv::new(simd_level, params, variant, &weights, [&scales, &bias], fused);
                assert_output(&format!("{variant:?}"), &|output| conv.forward(&input, output));
            }
        }
    }
}

fn generate_params(seed: u64, channels: usize, out_channels: usize) -> ConvParams {
    let rng = &mut create_rng(seed);
    let max_length = [3, 9, 22][rng.random_range(0..3)];
    let input_shape =
        Shape { channels, height: rng.random_range(1..=max_length), width: rng.random_range(1..=max_length) };
    let kernel_size = [1, 3, 3, 5, 5, rng.random_range(1..=9)][rng.random_range(0..6)];
    ConvParams { input_shape, out_channels, kernel_size, stride: [1, 1, 1, 2, 2, 3][rng.random_range(0..6)] }
}

#[test]
fn dense_conv_matches_reference() {
    for seed in 0..90 {
        let rng = &mut create_rng(seed + 1000);
        assert_matches_reference(seed, generate_params(seed, rng.random_range(1..=40), rng.random_range(1..=70)), 1);
    }
}

#[test]
fn dense_conv_matches_reference_when_threads_divide_panels() {
    let params = ConvParams {
        input_shape: Shape { channels: 500, height: 1, width: 1 },
        out_channels: 700,
        kernel_size: 1,
        stride: 1,
    };
    rayon::ThreadPoolBuilder::new().num_threads(5).build().unwrap().install(|| assert_matches_reference(0, params, 1));
}

#[test]
fn depthwise_conv_matches_reference() {
    for seed in 0..300 {
        let channels = create_rng(seed + 1000).random_range(2..=50);
        assert_matches_reference(seed, generate_params(seed, channels, channels), channels);
    }
}

#[test]
fn grouped_conv_matches_reference() {
    for seed in 0..24 {
        let rng = &mut create_rng(seed + 1000);
        let [group_count, channels, out_channels] = [2..5, 1..18, 2..9].map(|range| rng.random_range(range));
        assert_matches_reference(
            seed,
            generate_params(seed, group_count * channels, group_count * out_channels),
            group_count,
        );
    }
}
