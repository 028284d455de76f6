use dimsight::frame::{Color, Frame, Levels, SampleType, Size};
use dimsight::gradient::{Coding, Encoded, Quantizer};
use dimsight::restore::{Tiling, decode};
use dimsight::score::{psnr, ssim};

use crate::{max_abs_difference, read_fixture_image};

/// Creates shaded disks on a horizontal brightness ramp.
fn create_test_scene(size: Size) -> Frame {
    let compute_value = |index: usize| {
        let (x, y) = ((index % size.width) as f32, (index / size.width) as f32);
        let radius = (x % 37.0 - 18.0).hypot(y % 29.0 - 14.0);
        (if radius < 10.0 { 220.0 - 4.0 * radius } else { 40.0 + 60.0 * x / size.width as f32 }).round()
    };
    Frame { size, channels: 1, values: (0..size.pixel_count()).map(compute_value).collect(), ..Frame::default() }
}

fn encode_and_restore(frame: &Frame, coding: Coding, tiling: Tiling) -> Frame {
    decode(&Encoded::new(frame, coding).unwrap(), None, tiling).unwrap()
}

#[test]
fn tiles_match_untiled_result_unlike_blocks() {
    let frame = create_test_scene(Size::new(203, 150));
    for anchors in [true, false] {
        let restore_with = |tiling| encode_and_restore(&frame, Coding { anchors, ..Coding::default() }, tiling);
        let untiled = restore_with(Tiling::Tiles(usize::MAX));
        for tiling in [Tiling::Auto, Tiling::Tiles(90), Tiling::Tiles(141)] {
            assert!(max_abs_difference(&untiled, &restore_with(tiling)) <= 1.0, "{tiling:?}");
        }
        assert!(max_abs_difference(&untiled, &restore_with(Tiling::Blocks(32))) > 5.0);
    }
}

#[test]
fn built_in_restorers_improve_on_block_means_for_every_format() {
    let gray = create_test_scene(Size::new(80, 64));
    let create_u16_frame = |black: f32, step: f32| {
        let levels = Levels { sample: SampleType::U16, black, white: black + 255.0 * step };
        Frame { levels, values: gray.values.iter().map(|value| black + step * value).collect(), ..gray }
    };
    let frames = [
        gray.clone(),
        gray.to_color(Color::Rgb),
        create_u16_frame(7000.0, 4.0),
        create_u16_frame(1000.0, 5.0).into_depth().unwrap(),
    ];
    for (frame, quantizer) in frames.iter().flat_map(|frame| [(frame, Quantizer::THREE), (frame, Quantizer::FIVE)]) {
        let encoded = Encoded::new(frame, Coding { quantizer, anchors: true }).unwrap();
        let improvement = psnr(frame, &decode(&encoded, None, Tiling::Auto).unwrap())
            - psnr(frame, &encoded.interpolate_block_means().unwrap());
        assert!(improvement > 5.0, "{}: {improvement} dB", encoded.format());
    }
}

#[test]
fn decode_restores_minimal_sizes() {
    for size in [Size::new(1, 1), Size::new(1, 9), Size::new(17, 2)] {
        let flat = crate::create_constant_frame(size, 3, Levels::U8, 130.0);
        assert!(
            max_abs_difference(&flat, &encode_and_restore(&flat, Coding::default(), Tiling::Auto)) < 12.0,
            "{size}"
        );
    }
}

#[test]
fn image_quality_metrics_match_scikit_image() {
    // The expected values come from scikit-image's `mean_squared_error`, `peak_signal_noise_ratio` and
    // `structural_similarity(gaussian_weights=True, use_sample_covariance=False)`.
    let (sharp, blurred) = (read_fixture_image("rgb.png"), read_fixture_image("rgb-blur-1.png"));
    assert!((sharp.mean_squared_error(&blurred) - 3760.7268).abs() < 1e-3);
    assert!((psnr(&sharp, &blurred) - 12.37809).abs() < 1e-4);
    assert!((ssim(&sharp, &blurred) - 0.73483).abs() < 1e-4);
}
