//! Tests of direct and depthwise convolution, on feature maps that span several blocks and tiles.

use rand::RngExt as _;

use crate::reference::{LinearOp, TestRng, create_rng, create_tensor, generate_noise, relative_error, to_f64};
use crate::{
    Activation, ConvParams, DepthwiseConv, DirectConv, Gradients, NormActivationPool, Shape, SimdLevel, Tensor,
};

/// The output, and the gradients of the input, the weights and the bias.
struct Results {
    output: Tensor,
    input_gradient: Tensor,
    weight_gradient: Vec<f32>,
    bias_gradient: Vec<f32>,
}

/// Calls `run` with the input, the output gradient, the weights and the bias, for each instruction set.
fn assert_matches_reference(
    rng: &mut TestRng,
    params: ConvParams,
    partition_count: usize,
    run: impl Fn(&Tensor, &Tensor, [&[f32]; 2], &mut Results),
) {
    let (batch_size, reference) = ([1, 9, 19][rng.random_range(0..3)], LinearOp::GroupedConv(params, partition_count));
    let [images, gradient] = [params.input_shape, params.output_shape()]
        .map(|shape| generate_noise(rng, batch_size * shape.element_count()));
    let [weights, bias] =
        [params.weight_count() / partition_count, params.out_channels].map(|len| generate_noise(rng, len));
    let output = reference.forward(&to_f64(&images), &to_f64(&weights), &to_f64(&bias));
    let gradients = reference.backward(&to_f64(&images), &to_f64(&weights), &to_f64(&gradient));
    for simd_level in SimdLevel::detect_available() {
        let create_input = || create_tensor(simd_level, params.input_shape, &images);
        let create_output = || create_tensor(simd_level, params.output_shape(), &gradient);
        let mut results = Results {
            output: create_output(),
            input_gradient: create_input(),
            weight_gradient: weights.clone(),
            bias_gradient: bias.clone(),
        };
        run(&create_input(), &create_output(), [&weights, &bias], &mut results);
        let actual = [
            results.output.to_nchw(),
            results.input_gradient.to_nchw(),
            results.weight_gradient,
            results.bias_gradient,
        ];
        for (index, (actual, expected)) in actual.iter().zip([&output].into_iter().chain(&gradients)).enumerate() {
            let error = relative_error(actual, expected, 1.0);
            assert!(
                error < 1e-4,
                "result {index} has relative error {error} for {params:?} in {partition_count} partitions on {}",
                simd_level.name()
            );
        }
    }
}

#[test]
fn direct_conv_matches_reference() {
    for seed in 0..30 {
        let rng = &mut create_rng(seed);
        let (kernel_size, stride) = [(1, 1), (1, 1), (1, 2), (3, 2), (4, 1)][seed as usize % 5];
        let partition_count = [1, 1, 3][rng.random_range(0..3)];
        // A 16×16 plane is copied and others are read in place. 16 input channels transpose the other operand.
        let [height, width] = [[16, 16], [13, 23], [29, 19]][rng.random_range(0..3)];
        let channels = [3, 16, 21][rng.random_range(0..3)].min(48 / kernel_size / kernel_size) * partition_count;
        let out_channels = rng.random_range(1..=30) * partition_count;
        let params = ConvParams { input_shape: Shape { channels, height, width }, out_channels, kernel_size, stride };
        assert_matches_reference(rng, params, partition_count, |input, gradient, [weights, bias], results| {
            let mut conv = DirectConv::new(input.simd_level(), params, partition_count, Activation::Identity);
            conv.pack_weights(weights, bias, true);
            conv.forward(input, &mut results.output);
            let Results { input_gradient, weight_gradient: weights, bias_gradient: bias, .. } = results;
            conv.backward(input, gradient, Gradients { weights, bias, input: Some(input_gradient) });
        });
    }
}

#[test]
fn depthwise_conv_matches_reference() {
    for seed in 0..40 {
        let rng = &mut create_rng(seed);
        let (kernel_size, stride) = [(3, 1), (3, 2), (5, 1), (5, 2)][seed as usize % 4];
        let [channels, height, width] = [12, 24, 33].map(|max| rng.random_range(1..=max));
        let params =
            ConvParams { input_shape: Shape { channels, height, width }, out_channels: channels, kernel_size, stride };
        assert_matches_reference(rng, params, channels, |input, gradient, [weights, bias], results| {
            let conv = DepthwiseConv {
                params,
                weights,
                bias,
                prologue: NormActivationPool::IDENTITY,
                activation: Activation::Identity,
            };
            conv.forward(input, &mut results.output);
            let Results { input_gradient, weight_gradient, bias_gradient, .. } = results;
            conv.backward(&[], input_gradient, gradient, weight_gradient, bias_gradient);
        });
    }
}
