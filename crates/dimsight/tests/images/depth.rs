use std::fs;

use dimsight::data::{Array, Arrays, DatasetSummary, Labelled, LoadOptions, Source};
use dimsight::degrade::Chain;
use dimsight::frame::{Color, Format, Frame, Levels, SampleType, Size};
use dimsight::gradient::Quantizer;
use dimsight::random;
use tempfile::tempdir;

use crate::{
    CELSIUS_RANGE, SILENT, THERMAL_RANGE, assert_error_contains, create_constant_frame, create_noise_frame,
    summarize_dataset, write_frame,
};

const SIZE: Size = Size::new(12, 12);

/// Creates a depth map at a constant `distance`, with a central square of `invalid_value`.
fn create_flat_depth_map(levels: Levels, distance: f32, invalid_value: f32) -> Frame {
    let is_invalid = |index: usize| (4..8).contains(&(index % 12)) && (4..8).contains(&(index / 12));
    Frame {
        values: (0..144).map(|index| if is_invalid(index) { invalid_value } else { distance }).collect(),
        ..create_constant_frame(SIZE, 1, levels, 0.0)
    }
}

#[test]
fn paired_depth_map_becomes_last_channel() {
    for [image, depth] in [
        ["CLASS/N.png", "CLASS/N.depth.png"],
        ["CLASS/rgb/N.jpg", "CLASS/depth/N.png"],
        ["rgb/CLASS/N.png", "depth/CLASS/N.tif"],
        ["train/CLASS/clip/color/N.png", "train/CLASS/clip/depth/N.png"],
    ] {
        let root = tempdir().unwrap();
        for (seed, class) in (0..5).zip(["a", "a", "b", "b", "b"]) {
            let expand_pattern = |pattern: &str| pattern.replace("CLASS", class).replace('N', &seed.to_string());
            write_frame(root.path(), &expand_pattern(image), &create_noise_frame(SIZE, seed));
            if seed < 4 {
                write_frame(
                    root.path(),
                    &expand_pattern(depth),
                    &create_flat_depth_map(THERMAL_RANGE, 1000.0 * (seed + 1) as f32, 0.0),
                );
            }
        }
        let DatasetSummary { format, classes, splits, skipped, .. } = summarize_dataset(&root).unwrap();
        assert_eq!((classes, splits[0].count), (vec!["a".into(), "b".into()], 4), "{image}");
        assert_eq!(format.depth, Some(Levels { sample: SampleType::U16, black: 1000.0, white: 4000.0 }));
        assert_eq!(
            splits[0].dataset.load_frame(1).split_off_depth().unwrap().values,
            create_flat_depth_map(THERMAL_RANGE, 2000.0, 0.0).values
        );
        assert!(skipped.len() == 1 && skipped[0].reason.contains("depth map is missing"), "{skipped:?}");
        let summarize = |options| Source::open(&root).unwrap().summarize(&options, SILENT).unwrap();
        let summary_without_depth = summarize(LoadOptions { depth: Some(false), ..LoadOptions::default() });
        assert_eq!((summary_without_depth.format.depth, summary_without_depth.splits[0].count), (None, 5));
        assert_eq!(
            summarize(LoadOptions { color: Some(Color::None), ..LoadOptions::default() }).format.channel_count(),
            1
        );
    }
}

#[test]
fn loading_fails_if_requested_depth_is_missing() {
    let root = tempdir().unwrap();
    write_frame(root.path(), "a/0.png", &create_noise_frame(SIZE, 0));
    assert_error_contains(
        Source::open(&root).unwrap().summarize(&LoadOptions { depth: Some(true), ..LoadOptions::default() }, SILENT),
        "no depth maps",
    );
}

#[test]
fn invalid_depth_pixels_are_never_interpolated() {
    let root = tempdir().unwrap();
    for (levels, invalid_value) in
        [(THERMAL_RANGE, 0.0), (CELSIUS_RANGE, 0.0), (CELSIUS_RANGE, f32::NAN), (CELSIUS_RANGE, f32::INFINITY)]
    {
        write_frame(root.path(), "x.depth.tif", &create_flat_depth_map(levels, 3000.0, invalid_value));
        let depth = Frame::read(root.path().join("x.depth.tif")).unwrap();
        assert_eq!(depth.values, create_flat_depth_map(levels, 3000.0, 0.0).values);
        let is_unblended = |frame: &Frame| {
            frame.values.contains(&0.0)
                && frame.values.iter().all(|&value| value == 0.0 || (value - 3000.0).abs() < 0.01)
        };
        for size in [Size::new(5, 7), Size::new(31, 20)] {
            assert!(is_unblended(
                &Format { size, ..depth.format() }.read_frame(root.path().join("x.depth.tif")).unwrap()
            ));
        }
        for chain in ["blur:2", "downsample:3", "motion:5"] {
            let mut frame = depth.clone();
            chain.parse::<Chain>().unwrap().apply(&mut frame, &mut random::stream(0, &[]));
            assert!(is_unblended(&frame), "{chain}");
        }
        for precision in ["3", "5", "full"] {
            let compute_gradients =
                |frame: &Frame| Quantizer::from_options(precision, None).unwrap().apply(frame).values;
            let all_valid = create_flat_depth_map(levels, 3000.0, 3000.0).into_depth().unwrap();
            assert_eq!(compute_gradients(&depth), compute_gradients(&all_valid), "{precision}");
        }
        fs::remove_file(root.path().join("x.depth.tif")).unwrap();
    }
}

#[test]
fn nan_in_depth_array_becomes_invalid_pixel() {
    let format = create_flat_depth_map(CELSIUS_RANGE, 2.5, 0.0).into_depth().unwrap().format();
    let images = Array::new(&[1, 12, 12], &create_flat_depth_map(CELSIUS_RANGE, 2.5, f32::NAN).values).unwrap();
    let train = Labelled { images, labels: Array::from_names(&["a"]), groups: None };
    let source = Source::from_arrays(Arrays { train, validation: None, test: None, classes: None }).unwrap();
    let frame = source.load_eval_split(&format, &["a".into()], SILENT).unwrap().dataset.load_frame(0);
    assert_eq!(frame.values, create_flat_depth_map(CELSIUS_RANGE, 2.5, 0.0).values);
}
