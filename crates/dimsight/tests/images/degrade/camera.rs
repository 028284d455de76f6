use dimsight::frame::{Frame, Levels, Size};

use super::{SIZE, compute_mean_and_std, degrade_frame};
use crate::{CELSIUS_RANGE, THERMAL_RANGE, create_constant_frame, max_abs_difference, read_fixture_image};

fn degrade_with_reference(chain: &str) -> (Frame, Frame) {
    let name = chain.split(':').next().unwrap();
    (degrade_frame(&read_fixture_image("rgb.png"), chain, 0), read_fixture_image(&format!("rgb-{name}.png")))
}

#[test]
fn camera_stages_match_reference_libraries() {
    // Pillow truncates where these stages round, and OpenCV's demosaicing rounds ties up.
    for chain in ["gain:1.3", "contrast-scale:0.6", "saturation:1.5", "white-balance:1.2:0.7", "bayer", "sharpen:0.5"] {
        let (actual, expected) = degrade_with_reference(chain);
        assert!(max_abs_difference(&actual, &expected) <= 1.0, "{chain}");
    }
}

#[test]
fn subsampled_jpeg_matches_libjpeg() {
    for chain in ["jpeg-422:70", "jpeg-420:70"] {
        let (actual, expected) = degrade_with_reference(chain);
        let (error, loss) =
            (actual.mean_squared_error(&expected), read_fixture_image("rgb.png").mean_squared_error(&expected));
        // libjpeg's integer arithmetic moves a few coefficients to the next quantization step.
        assert!(error < loss / 50.0, "{chain}: {error} against a loss of {loss}");
    }
}

#[test]
fn tone_stages_are_relative_to_sample_range() {
    for levels in [Levels::U8, THERMAL_RANGE, CELSIUS_RANGE] {
        let to_sample = |value: f32| levels.black + value * levels.span() / 255.0;
        let clean = create_constant_frame(SIZE, 1, levels, to_sample(102.0));
        for (chain, expected) in [("gain:1.5", 153.0), ("offset:-30", 72.0), ("gamma:2", 40.8), ("gamma:0.5", 161.3)] {
            let expected = create_constant_frame(SIZE, 1, levels, to_sample(expected));
            let error = max_abs_difference(&degrade_frame(&clean, chain, 0), &expected);
            assert!(error <= levels.span() / 510.0, "{chain} on {levels}");
        }
    }
}

#[test]
fn vignetting_is_quadratic_in_radius() {
    let frame = degrade_frame(&create_constant_frame(Size::new(41, 31), 1, Levels::U8, 200.0), "vignette:0.5", 0);
    for (index, value) in (0u16..).zip(frame.values) {
        let radius = (f32::from(index % 41) - 20.0).hypot(f32::from(index / 41) - 15.0) / 20.5f32.hypot(15.5);
        assert!((value - (200.0 - 100.0 * radius * radius)).abs() < 0.51, "pixel {index}");
    }
}

#[test]
fn sensor_noise_variance_is_linear_in_brightness() {
    for levels in [Levels::U8, THERMAL_RANGE, CELSIUS_RANGE] {
        let unit = levels.span() / 255.0;
        for (brightness, expected_variance) in [(51.0, 32.8), (204.0, 83.2)] {
            let clean = create_constant_frame(SIZE, 3, levels, levels.black + brightness * unit);
            let (mean, std) = compute_mean_and_std(&degrade_frame(&clean, "sensor-noise:4:10", 1));
            assert!((mean - f64::from(clean.values[0])).abs() < 0.25 * f64::from(unit));
            assert!(((std / f64::from(unit)).powi(2) / expected_variance - 1.0).abs() < 0.04, "{levels}: {std}");
        }
    }
}

#[test]
fn line_noise_is_constant_along_lines() {
    let size = Size::new(400, 300);
    let clean = create_constant_frame(size, 3, Levels::U8, 120.0);
    let (rows, columns) = (degrade_frame(&clean, "row-noise:8", 0), degrade_frame(&clean, "column-noise:8", 0));
    assert!(rows.values.chunks(size.width).all(|row| row.iter().all(|&value| value == row[0])));
    assert!(rows.planes().all(|plane| rows.values.starts_with(plane)));
    assert!(columns.values.chunks(size.width).all(|row| columns.values.starts_with(row)));
    assert!([rows, columns].iter().all(|frame| (compute_mean_and_std(frame).1 - 8.0).abs() < 1.0));
}

#[test]
fn fixed_pattern_depends_only_on_its_own_seed() {
    let clean = create_constant_frame(SIZE, 1, Levels::U8, 120.0);
    let frame = degrade_frame(&clean, "fixed-pattern:6", 1);
    assert!((compute_mean_and_std(&frame).1 - 6.0).abs() < 0.2);
    assert_eq!(frame, degrade_frame(&clean, "fixed-pattern:6", 2));
    assert_ne!(frame, degrade_frame(&clean, "fixed-pattern:6:1", 1));
}

#[test]
fn camera_stages_leave_depth_unchanged() {
    let (rgb, depth) = (read_fixture_image("rgb.png"), read_fixture_image("u16.png").into_depth().unwrap());
    let chain = "gain:0.5,saturation:0.5,sensor-noise:3:9,bayer,jpeg-420:50";
    let expected = degrade_frame(&rgb, chain, 0).with_depth(Some(depth.clone()));
    assert_eq!(degrade_frame(&rgb.with_depth(Some(depth)), chain, 0), expected);
}
