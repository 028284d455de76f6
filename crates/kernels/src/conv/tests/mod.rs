mod grouped;

use rand::RngExt as _;

use super::tiling::WINOGRAD_VARIANTS;
use super::*;
use crate::reference::{
    LinearOp, create_rng, create_tensor, generate_noise, list_pool_windows, relative_error, to_f64,
};
use crate::{Gradients, Pool};

#[test]
fn conv_matches_reference_for_each_variant() {
    // High channel counts cover the transposed weight gradients, and wide inputs cover rows with several strips.
    for seed in 0..60 {
        assert_conv_matches_reference(seed, [(3, 60), (8, 14), (40, 6)][seed as usize % 3]);
    }
}

#[test]
fn conv_matches_reference_when_64_threads_split_the_channels() {
    let pool = rayon::ThreadPoolBuilder::new().num_threads(64).build().unwrap();
    pool.install(|| (0..10).for_each(|seed| assert_conv_matches_reference(seed, (80, 3))));
}

fn assert_conv_matches_reference(seed: u64, (max_channels, max_width): (usize, usize)) {
    let rng = &mut create_rng(seed);
    let channels = rng.random_range(1..=max_channels);
    let input_shape = Shape { channels, height: rng.random_range(1..=14), width: rng.random_range(1..=max_width) };
    let (out_channels, kernel_size) = (rng.random_range(1..=max_channels), rng.random_range(1..=9));
    let params = ConvParams { input_shape, out_channels, kernel_size, stride: [1, 1, 2, 3][rng.random_range(0..4)] };
    let batch_size = [1, 5, 19, 35][rng.random_range(0..4)];
    let images = generate_noise(rng, batch_size * input_shape.element_count());
    let (weights, bias) = (generate_noise(rng, params.weight_count()), generate_noise(rng, out_channels));
    let gradient = generate_noise(rng, batch_size * params.output_shape().element_count());
    let output = LinearOp::Conv(params).forward(&to_f64(&images), &to_f64(&weights), &to_f64(&bias));
    let expected = LinearOp::Conv(params).backward(&to_f64(&images), &to_f64(&weights), &to_f64(&gradient));
    for (simd_level, variant) in SimdLevel::detect_available()
        .into_iter()
        .flat_map(|simd_level| WINOGRAD_VARIANTS.map(|variant| (simd_level, variant)))
    {
        let grid = [(); 2].map(|()| rng.random_range(1..=5));
        let is_split = batch_size <= simd_level.lanes() && rng.random_bool(0.7);
        let split = is_split.then(|| SpatialSplit::new(params, batch_size, simd_level.lanes(), grid));
        let region_params = split.as_ref().map_or(params, |split| split.region_params);
        let mut conv = Conv {
            spatial_split: split,
            ..Conv::with_tiling(simd_level, region_params, false, Tiling::new(region_params, variant))
        };
        conv.pack_weights(&weights, &bias);
        let (x, dy) = (
            create_tensor(simd_level, input_shape, &images),
            create_tensor(simd_level, params.output_shape(), &gradient),
        );
        let (mut dx, mut y) = (
            create_tensor(simd_level, input_shape, &images),
            create_tensor(simd_level, params.output_shape(), &gradient),
        );
        let (mut dw, mut db) = (weights.clone(), bias.clone());
        conv.forward(&x, &mut y);
        conv.backward(&x, None, &dy, Gradients { weights: &mut dw, bias: &mut db, input: Some(&mut dx) });
        let actual = [y.to_nchw(), dx.to_nchw(), dw, db];
        for (output_index, (actual, expected)) in actual.iter().zip([&output].into_iter().chain(&expected)).enumerate()
        {
            let error = relative_error(actual, expected, 1.0);
            assert!(
                error < 1e-4,
                "output {output_index} has relative error {error} for {params:?} as {variant:?} on {}",
                simd_level.name()
            );
        }
        let pooled = Pool::MAX_2X2.output_shape(params.output_shape());
        if !is_split && pooled.element_count() > 0 && conv.fuse_max_pool(false) {
            let mut y = create_tensor(simd_level, pooled, &gradient[..batch_size * pooled.element_count()]);
            conv.forward(&x, &mut y);
            let windows = list_pool_windows(params.output_shape(), Pool::MAX_2X2, output.len());
            let maxima: Vec<_> = windows
                .iter()
                .map(|window| window.iter().map(|&index| output[index]).fold(f64::MIN, f64::max))
                .collect();
            assert!(
                relative_error(&y.to_nchw(), &maxima, 1.0) < 1e-4,
                "{params:?} pooled as {variant:?} on {}",
                simd_level.name()
            );
        }
    }
}

/// Reorders `values` from channel, row, column order to row, column, channel order.
fn to_channels_last<T: Copy>(values: &[T], shape: Shape) -> Vec<T> {
    (0..values.len())
        .map(|index| values[index % shape.channels * shape.pixel_count() + index / shape.channels])
        .collect()
}

#[test]
fn integer_conv_matches_reference() {
    for seed in 0..80 {
        let rng = &mut create_rng(seed);
        let (height, width) = (rng.random_range(1..=15), rng.random_range(1..=15));
        let input_shape = Shape { channels: rng.random_range(1..=40), height, width };
        let kernel_size = [3, 5, rng.random_range(1..=9)][seed as usize % 3];
        let params = ConvParams {
            input_shape,
            out_channels: rng.random_range(1..=70),
            kernel_size,
            stride: [1, 1, 1, 2, 3][seed as usize % 5],
        };
        // Positive inputs make the sums exceed 2²⁴ when the weights are also positive.
        let image: Vec<_> =
            (0..input_shape.element_count()).map(|_| f32::from(rng.random_range(200..=255u8))).collect();
        let min_weight = if seed % 2 == 0 { 100 } else { -127 };
        let integer_weights: Vec<i8> = (0..params.weight_count()).map(|_| rng.random_range(min_weight..=127)).collect();
        let weights: Vec<_> = integer_weights.iter().map(|&weight| f32::from(weight)).collect();
        let sums = LinearOp::Conv(params).forward(&to_f64(&image), &to_f64(&weights), &vec![0.0; params.out_channels]);
        let sums = to_channels_last(&sums, params.output_shape());
        let image = to_channels_last(&image, input_shape);
        for simd_level in SimdLevel::detect_available() {
            let actual = IntegerConv::new(simd_level, params, &integer_weights).forward(&image);
            assert!(actual.into_iter().map(f64::from).eq(sums.iter().copied()), "{params:?} on {}", simd_level.name());
        }
    }
}
