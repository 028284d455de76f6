use std::collections::BTreeSet;

use dimsight::degrade::{Chain, describe_stages};
use dimsight::frame::{Frame, Levels, SampleType, Size};
use dimsight::random::stream;

use crate::{
    CELSIUS_RANGE, THERMAL_RANGE, assert_error_contains, create_constant_frame, max_abs_difference, read_fixture_image,
};

mod camera;

const SIZE: Size = Size::new(96, 64);

fn parse_chain(text: &str) -> Chain {
    text.parse().unwrap()
}

fn degrade_frame(frame: &Frame, text: &str, seed: u64) -> Frame {
    let mut frame = frame.clone();
    parse_chain(text).apply(&mut frame, &mut stream(seed, &[]));
    frame
}

fn compute_value_fraction(frame: &Frame, value: f32) -> f64 {
    frame.values.iter().filter(|&&actual| actual == value).count() as f64 / frame.values.len() as f64
}

fn compute_mean_and_std(frame: &Frame) -> (f64, f64) {
    let compute_moment =
        |power| frame.values.iter().map(|&v| f64::from(v).powi(power)).sum::<f64>() / frame.values.len() as f64;
    (compute_moment(1), (compute_moment(2) - compute_moment(1).powi(2)).sqrt())
}

#[test]
fn downsampling_matches_pillow_and_blur_matches_opencv() {
    for (name, extension, resize_error, blur_error) in
        [("rgb", "png", 0.0, 0.0), ("u16", "png", 1.0, 1.0), ("f32", "tif", 1e-4, 1e-4)]
    {
        let clean = read_fixture_image(&format!("{name}.{extension}"));
        for text in ["downsample:2", "downsample:3", "downsample:40", "blur:2:9", "blur:1", "blur:8"] {
            let stage: Vec<_> = text.split(':').collect();
            let expected = read_fixture_image(&format!("{name}-{}-{}.{extension}", stage[0], stage[1]));
            let error = max_abs_difference(&degrade_frame(&clean, text, 0), &expected);
            assert!(error <= if stage[0] == "blur" { blur_error } else { resize_error }, "{name} {text}: {error}");
        }
    }
}

#[test]
fn noise_stages_have_expected_statistics_for_every_sample_type() {
    for levels in [Levels::U8, THERMAL_RANGE, CELSIUS_RANGE] {
        let (black, unit) = (f64::from(levels.black), f64::from(levels.span()) / 255.0);
        let clean = create_constant_frame(SIZE, 3, levels, (black + 102.0 * unit) as f32);
        let assert_statistics = |text, mean: f64, deviation: f64| {
            let actual = compute_mean_and_std(&degrade_frame(&clean, text, 1));
            assert!(((actual.0 - black) / unit - mean).abs() < 0.25, "{text} {actual:?}");
            assert!((actual.1 / unit / deviation - 1.0).abs() < 0.12, "{text} {actual:?}");
        };
        assert_statistics("noise:10", 102.0, 10.0);
        assert_statistics("dark:0.25", 25.5, 100f64.sqrt() * 0.255);
        assert_statistics("dark:0.02", 2.04, 8f64.sqrt() * 0.255);

        let speckled = degrade_frame(&clean, "salt-pepper:0.5", 1);
        assert!(
            [levels.black, levels.white]
                .iter()
                .all(|&stuck| (compute_value_fraction(&speckled, stuck) - 0.25).abs() < 0.02)
        );
        assert!(speckled.planes().all(|plane| speckled.values.starts_with(plane)));
    }
}

#[test]
fn occlusion_stages_cover_requested_fraction() {
    let clean = create_constant_frame(SIZE, 3, THERMAL_RANGE, 7001.0);
    for fraction in [0.0, 0.25, 0.6, 1.0] {
        assert!(
            (compute_value_fraction(&degrade_frame(&clean, &format!("occlude:{fraction}"), 2), 7510.0) - fraction)
                .abs()
                < 0.01
        );
        assert!(
            (compute_value_fraction(&degrade_frame(&clean, &format!("holes:{fraction}"), 2), 0.0) - fraction).abs()
                < 0.001
        );
    }
}

#[test]
fn motion_blur_impulse_response_is_centered_line() {
    let mut point = create_constant_frame(Size::new(21, 21), 1, CELSIUS_RANGE, 0.0);
    point.values[21 * 10 + 10] = 1.0;
    for seed in 0..8 {
        let response = degrade_frame(&point, "motion:9", seed).values;
        let compute_squared_distance =
            |index: usize| ((index % 21).abs_diff(10).pow(2) + (index / 21).abs_diff(10).pow(2)) as f32;
        let spread: f32 =
            response.iter().enumerate().map(|(index, value)| value * compute_squared_distance(index)).sum();
        assert!((response.iter().sum::<f32>() - 1.0).abs() < 1e-5);
        // Nine points one pixel apart have a variance of 80/12, and bilinear weights add at most 0.5.
        assert!((6.66..7.17).contains(&spread), "{spread}");
        assert!(response.iter().zip(response.iter().rev()).all(|(a, b)| (a - b).abs() < 1e-5));
    }
    let constant = create_constant_frame(Size::new(3, 5), 1, Levels::U8, 77.0);
    assert_eq!(degrade_frame(&constant, "motion:30", 0), constant);
}

#[test]
fn short_motion_blur_of_bytes_matches_that_of_floats() {
    let (bytes, white) = (read_fixture_image("rgb.png"), create_constant_frame(Size::new(9, 9), 1, Levels::U8, 255.0));
    let floats = Frame { levels: Levels { sample: SampleType::F32, ..Levels::U8 }, ..bytes.clone() };
    for seed in 0..40 {
        let [actual, expected] = [&bytes, &floats].map(|frame| degrade_frame(frame, "motion:1..16", seed));
        assert!(max_abs_difference(&Frame { levels: floats.levels, ..actual }, &expected) < 3.5, "seed {seed}");
        assert_eq!(degrade_frame(&white, "motion:1..16", seed), white);
    }
}

#[test]
fn bit_depth_reduction_gives_evenly_spaced_values() {
    let clean = read_fixture_image("rgb.png");
    let levels: BTreeSet<_> = degrade_frame(&clean, "bits:2", 0).values.iter().map(|&value| value as u8).collect();
    assert_eq!(levels, [0, 85, 170, 255].into());
}

#[test]
fn jpeg_error_depends_on_quality() {
    for clean in [read_fixture_image("rgb.png"), read_fixture_image("u16.png"), read_fixture_image("f32.tif")] {
        let measure_error =
            |text| max_abs_difference(&degrade_frame(&clean, text, 0), &clean) / clean.levels.span() * 255.0;
        assert!(measure_error("jpeg:100") <= 4.0 && measure_error("jpeg:10") > 40.0);
    }
}

#[test]
fn minimum_severity_leaves_frame_unchanged() {
    let text = "downsample:1,blur:0,salt-pepper:0,noise:0,motion:1,bits:8,occlude:0,holes:0,gain:1,offset:0,gamma:1,\
                contrast-scale:1,saturation:1,white-balance:1:1,vignette:0,sharpen:0,sensor-noise:0:0,row-noise:0,\
                column-noise:0,fixed-pattern:0";
    assert_eq!(degrade_frame(&read_fixture_image("rgb.png"), text, 0), read_fixture_image("rgb.png"));
}

#[test]
fn every_stage_gives_valid_reproducible_frames() {
    let stages = "downsample:1..1000 blur:0..100 blur:1:1..601 salt-pepper:0..1 noise:0..255 dark:0..1 motion:0..500 \
                  jpeg:1..100 bits:1..16 occlude:0..1 holes:0..1 jpeg-422:1..100 jpeg-420:1..100 gain:0..100 \
                  offset:-1000..1000 gamma:0.1..10 contrast-scale:0..10 saturation:0..10 white-balance:0..10:0..10 \
                  vignette:0..2 bayer sharpen:0..10 sensor-noise:0..255:0..255 row-noise:0..255 column-noise:0..255 \
                  fixed-pattern:0..255:0..9";
    for text in stages.split(' ') {
        for (seed, size) in (0..).zip([Size::new(1, 1), Size::new(1, 9), Size::new(17, 2), Size::new(21, 14)]) {
            for clean in ["rgb.png", "u16.png", "f32.tif"].map(|name| read_fixture_image(name).resize(size)) {
                let frame = degrade_frame(&clean, text, seed);
                assert_eq!((frame.format(), frame.values.len()), (clean.format(), clean.values.len()));
                let is_valid = |value: &f32| match frame.levels.sample {
                    SampleType::U8 => f32::from(*value as u8) == *value,
                    SampleType::U16 => f32::from(*value as u16) == *value,
                    SampleType::F32 => value.is_finite(),
                };
                assert!(frame.values.iter().all(is_valid), "{text} at {size}");
                assert_eq!(frame, degrade_frame(&clean, text, seed));
            }
        }
    }
}

#[test]
fn parameter_range_is_sampled_per_image() {
    let clean = create_constant_frame(SIZE, 1, Levels::U8, 9.0);
    let valid_fractions: Vec<_> =
        (0..40).map(|seed| compute_value_fraction(&degrade_frame(&clean, "holes:0.2..0.6", seed), 9.0)).collect();
    assert!(valid_fractions.iter().all(|fraction| (0.399..0.801).contains(fraction)));
    assert!(
        valid_fractions.iter().any(|&fraction| fraction < 0.5)
            && valid_fractions.iter().any(|&fraction| fraction > 0.7)
    );
}

#[test]
fn chain_round_trips_through_json() {
    for text in ["none", "blur:0..3,noise:10", "blur:2:9,salt-pepper:0.5", "offset:-9..-2,bayer,white-balance:1..2:1"] {
        assert_eq!(serde_json::to_value(parse_chain(text)).unwrap(), text);
        assert_eq!(serde_json::from_value::<Chain>(text.into()).unwrap(), parse_chain(text));
    }
}

#[test]
fn chain_parser_explains_invalid_syntax() {
    for (text, expected_message) in [
        ("", "the stages are"),
        ("smog:1", "the stages are"),
        ("blur", "as in blur:2"),
        ("blur:2:8", "odd"),
        ("blur:3..1", "LOW..HIGH"),
        ("noise:nan", "from 0 to 255"),
        ("salt-pepper:50", "from 0 to 1"),
        ("bits:2.5", "N must be an integer"),
        ("noise:1:2", "too many"),
        ("bayer:1", "too many"),
        ("white-balance:1.1", "BLUE must be a number"),
    ] {
        assert_error_contains(text.parse::<Chain>(), expected_message);
    }
}

#[test]
fn severity_is_compared_stage_by_stage() {
    for (a, b, expected) in [
        ("salt-pepper:0.5", "salt-pepper:0.5", Some(true)),
        ("downsample:2", "downsample:4", Some(false)),
        ("jpeg:10,dark:0.1", "jpeg:50,dark:0.5", Some(true)),
        ("blur:0..3", "blur:1", Some(false)),
        ("blur:5:9", "blur:2:9", Some(true)),
        ("blur:5:3", "blur:2:9", Some(false)),
        ("gain:0.4", "gain:2", Some(true)),
        ("offset:5", "offset:-9", Some(false)),
        ("blur:2", "none", Some(true)),
        ("none", "blur:2", Some(false)),
        ("blur:1,noise:2", "blur:2,bits:2", None),
    ] {
        assert_eq!(parse_chain(a).is_at_least_as_severe_as(&parse_chain(b)), expected, "{a} against {b}");
    }
}

#[test]
fn gaussian_blur_method_equals_blur_stage() {
    let rgb = read_fixture_image("rgb.png");
    let depth = degrade_frame(&read_fixture_image("u16.png").into_depth().unwrap(), "holes:0.2", 0);
    for frame in [rgb.clone(), read_fixture_image("f32.tif"), depth.clone(), rgb.with_depth(Some(depth))] {
        for (chain, sigma, kernel_size) in [("blur:1.5:11", 1.5, Some(11)), ("blur:1", 1.0, None)] {
            let mut blurred = frame.clone();
            blurred.apply_gaussian_blur(sigma, kernel_size);
            assert_eq!(blurred, degrade_frame(&frame, chain, 0), "{chain} on {}", frame.format());
        }
    }
}

#[test]
fn stage_help_lists_documented_syntax() {
    let (help, manual) = (describe_stages(), include_str!("../../../../docs/degradations.md"));
    let lines: Vec<_> = help.lines().collect();
    let (last_line, stage_lines) = lines.split_last().unwrap();
    assert!(last_line.contains("LOW..HIGH"), "{help}");
    assert_eq!(stage_lines.len(), 40, "{help}");
    for line in stage_lines {
        let syntax = line.split(' ').next().unwrap();
        assert!(manual.contains(&format!("| `{syntax}` |")), "{line}");
    }
}
