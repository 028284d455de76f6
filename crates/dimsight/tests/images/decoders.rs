//! Unusual and corrupt image files. The fixtures come from `scripts/make_decoder_fixtures.py`.

use std::collections::BTreeSet;
use std::error::Error as _;
use std::fs;

use dimsight::data::{Dataset, Source};
use dimsight::error::Error;
use dimsight::frame::{Color, Format, Frame, Levels, SampleType, Size};
use tempfile::tempdir;

use crate::{
    assert_error_contains, collect_class_names, fixture_path, load_splits, max_abs_difference, summarize_dataset,
    write_file,
};

const JPEG_FIXTURES: [&str; 4] = ["baseline.jpg", "baseline-restart.jpg", "progressive.jpg", "progressive-restart.jpg"];
const END_OF_IMAGE: &[u8] = b"\xff\xd9";

fn read_fixture(name: &str) -> Vec<u8> {
    fs::read(fixture_path("decoders").join(name)).unwrap()
}

fn decode_fixture(name: &str) -> Frame {
    Frame::decode(&read_fixture(name)).unwrap()
}

#[test]
fn tiff_layouts_and_webp_orientation_match_the_reference() {
    for name in [
        "rgb-tiled-planar.tif",
        "rgb-tiled-lzw.tif",
        "rgb-extra-sample.tif",
        "rgb-fill-order.tif",
        "bilevel-fill-order.tif",
        "gray2-inverted.tif",
        "gray4-strips.tif",
        "gray12-strips.tif",
        "gray12-tiled.tif",
        "alpha-premultiplied.tif",
        "rotated-prefix.webp",
        "rotated-no-prefix.webp",
    ] {
        let expected = decode_fixture(&format!("{}.png", name.split('-').next().unwrap()));
        assert!(decode_fixture(name) == expected, "{name}");
    }
}

#[test]
fn jpeg_compressed_tiff_is_within_rounding_of_the_reference() {
    for name in ["ycbcr-strips.tif", "ycbcr-tiled.tif"] {
        let difference = max_abs_difference(&decode_fixture(name), &decode_fixture(&name.replace(".tif", ".png")));
        assert!(difference <= 4.0, "{name}: {difference}");
    }
}

#[test]
fn unsupported_tiffs_are_rejected_with_the_cause() {
    for (name, cause) in [("lab", "CIELab"), ("stack", "one directory")] {
        assert_error_contains(Frame::decode(&read_fixture(&format!("unsupported-{name}.tif"))), cause);
    }
}

#[test]
fn decode_errors_have_specific_variant_and_source() {
    let error = Frame::decode(&read_fixture("unsupported-lab.tif")).unwrap_err();
    assert!(matches!(error, Error::Unsupported { .. }), "{error:?}");
    let error = Frame::decode(&read_fixture("rgb.png")[..50]).unwrap_err();
    assert!(matches!(error, Error::InvalidData { .. }), "{error:?}");
    assert!(error.source().unwrap().is::<image::ImageError>(), "{error:?}");
}

#[test]
fn decode_rejects_multi_frame_files() {
    assert_error_contains(Frame::decode(&read_fixture("pages.tif")), "a recording of 3 pages");
    assert_error_contains(Frame::decode(&b"P5 1 1 255\n\n".repeat(2)), "a recording of 2 pages");
    assert_error_contains(Frame::decode(&b"P2 1 1 255\n7\n".repeat(2)), "several images");
    assert_error_contains(Frame::decode(&read_fixture("animation.png")), "an animation");
    assert_error_contains(Frame::decode(&read_fixture("animation.webp")), "an animation");
    // Its thumbnail comes first, and a mask follows.
    assert_eq!(decode_fixture("one-page.tif").values, [0.0; 16]);
    let bytes = read_fixture("pages.tif");
    assert_error_contains(Frame::decode(&bytes[..bytes.len() / 2]), "truncated");
}

#[test]
fn dataset_contains_every_full_resolution_page() {
    let directory = tempdir().unwrap();
    write_file(directory.path(), "a/recording.tif", read_fixture("pages.tif"));
    write_file(
        directory.path(),
        "b/recording.pgm",
        [30, 40].map(|value| [&b"P5 4 4 255\n"[..], &[value; 16]].concat()).concat(),
    );
    let dataset = &summarize_dataset(&directory).unwrap().splits[0].dataset;
    let frames: Vec<_> = (0..dataset.len()).map(|index| dataset.load_frame(index).values).collect();
    assert_eq!(frames, [0.0, 10.0, 20.0, 30.0, 40.0].map(|value| [value; 16]));
}

#[test]
fn pnm_samples_keep_their_raw_values() {
    let build_pam = |fields: &str, raster: &[u8]| {
        [format!("P7\nWIDTH 2\nHEIGHT 1\n{fields}\nENDHDR\n").as_bytes(), raster].concat()
    };
    let cases: [(&[u8], SampleType, &[f32]); 8] = [
        (b"P5 2 1 16383\n\x1f\x40\x3f\xff", SampleType::U16, &[8000.0, 16383.0]),
        (b"P5\n# comment\n2 1 63\n\x0a\x3ftrailing bytes", SampleType::U8, &[10.0, 63.0]),
        (b"P3 1 1 1023 1 2 1000", SampleType::U16, &[1.0, 2.0, 1000.0]),
        (b"P4 2 1\n\x80", SampleType::U8, &[0.0, 255.0]),
        (b"P1 2 1 1 0", SampleType::U8, &[0.0, 255.0]),
        (&build_pam("DEPTH 1\nMAXVAL 1\nTUPLTYPE BLACKANDWHITE", &[0, 1]), SampleType::U8, &[0.0, 255.0]),
        (&build_pam("DEPTH 1\nMAXVAL 4095", &[1, 0, 0, 9]), SampleType::U16, &[256.0, 9.0]),
        (
            &build_pam("DEPTH 2\nMAXVAL 100\nTUPLTYPE GRAYSCALE_ALPHA", &[20, 100, 20, 50]),
            SampleType::U8,
            &[20.0, 60.0],
        ),
    ];
    for (bytes, sample, values) in cases {
        let frame = Frame::decode(bytes).unwrap();
        assert_eq!((frame.levels.sample, &frame.values[..]), (sample, values), "{}", bytes.escape_ascii());
    }
}

#[test]
fn legacy_model_format_rescales_pnm_by_maxval() {
    let (directory, bytes) = (tempdir().unwrap(), b"P5 2 1 15\n\x01\x0f");
    write_file(directory.path(), "frame.pgm", bytes);
    let format = Format { rescales_pnm: true, ..Format::new(Size::new(2, 1), Color::Gray, Levels::U8) };
    assert_eq!(format.read_frame(directory.path().join("frame.pgm")).unwrap().values, [17.0, 255.0]);
    assert_eq!(format.decode_frame(bytes).unwrap().values, [17.0, 255.0]);
}

#[test]
fn decode_rejects_truncated_jpeg_with_end_marker() {
    // A small target format selects streaming decoding, which is a separate code path.
    let small_format = Format::new(Size::new(4, 4), Color::Rgb, Levels::U8);
    for name in JPEG_FIXTURES {
        let bytes = read_fixture(name);
        let is_accepted = |&length: &usize| {
            let truncated = [&bytes[..length], END_OF_IMAGE].concat();
            Frame::decode(&truncated).is_ok() || small_format.decode_frame(&truncated).is_ok()
        };
        // The last bytes of a progressive scan can be refinement bits, for which every value is valid.
        let undetectable_count = if name.starts_with("progressive") { 4 } else { 0 };
        let accepted: Vec<_> = (0..bytes.len() - END_OF_IMAGE.len() - undetectable_count).filter(is_accepted).collect();
        assert_eq!(accepted, [0; 0], "{name} has {} bytes", bytes.len());
    }
}

#[test]
fn decode_ignores_extraneous_bytes_in_jpeg() {
    for name in JPEG_FIXTURES {
        let (bytes, expected) = (read_fixture(name), decode_fixture(name));
        let (end, after_app0) = (bytes.len() - END_OF_IMAGE.len(), 20);
        let insertions: [(usize, &[u8]); 7] = [
            (bytes.len(), &bytes[..300]),
            (end, &[0; 40]),
            (end, b"padding"),
            (end, b"\xff\xff\xff"),
            (end, b"\xff\xd3"),
            (end, b"\xff\xfe\0\x04hi"),
            (after_app0, b"extra bytes"),
        ];
        for (offset, inserted) in insertions {
            let result = Frame::decode(&[&bytes[..offset], inserted, &bytes[offset..]].concat());
            let is_unchanged = result.map(|frame| frame == expected);
            assert!(
                matches!(is_unchanged, Ok(true)),
                "{name} with {} at {offset}: {is_unchanged:?}",
                inserted.escape_ascii()
            );
        }
    }
}

#[test]
fn corrupt_image_gives_error_or_valid_frame() {
    for name in ["rgb-tiled-planar.tif", "one-page.tif", "bilevel-fill-order.tif", "rotated-prefix.webp"] {
        let (bytes, mut error_count) = (read_fixture(name), 0);
        for offset in 0..bytes.len().min(400) {
            let mut corrupt = bytes.clone();
            corrupt[offset] ^= 0x1c;
            match Frame::decode(&corrupt) {
                Ok(frame) => frame.validate().unwrap(),
                Err(_) => error_count += 1,
            }
        }
        assert!(error_count > 10, "{name}: {error_count} errors");
    }
}

#[test]
fn corrupt_parquet_gives_error_or_accounts_for_every_row() {
    let (directory, bytes) = (tempdir().unwrap(), fs::read(fixture_path("snappy.parquet")).unwrap());
    let (path, mut error_count) = (directory.path().join("corrupt.parquet"), 0);
    for (offset, mask) in (0..bytes.len()).flat_map(|offset| [0x1c, 1 << (offset % 8)].map(|mask| (offset, mask))) {
        let mut corrupt = bytes.clone();
        corrupt[offset] ^= mask;
        fs::write(&path, corrupt).unwrap();
        match summarize_dataset(&path) {
            Ok(summary) => {
                assert_eq!(summary.splits[0].dataset.len() + summary.skipped.len(), 7, "{mask:#x} at {offset}")
            }
            Err(error) => {
                assert!(error.to_string().contains("corrupt.parquet"), "{mask:#x} at {offset}: {error}");
                error_count += 1;
            }
        }
    }
    assert!(error_count > bytes.len() / 2, "{error_count} errors");
}

#[test]
fn numbered_test_shard_is_not_training_data() {
    let directory = tempdir().unwrap();
    for name in ["train0.parquet", "test0.parquet"] {
        write_file(directory.path(), name, read_fixture("subjects.parquet"));
    }
    let splits = summarize_dataset(&directory).unwrap().splits;
    assert_eq!(
        splits.iter().map(|split| (split.name, split.dataset.len())).collect::<Vec<_>>(),
        [("train", 48), ("test", 48)]
    );
    assert_eq!(collect_class_names(&splits[0].dataset)[2..4], ["0", "1"]);
}

#[test]
fn parquet_group_column_keeps_each_subject_in_one_split() {
    let path = fixture_path("decoders/subjects.parquet");
    assert!(Source::open(&path).unwrap().describe_layout().contains("grouped by subject_id"));
    let collect_subjects = |dataset: &Dataset| -> BTreeSet<usize> {
        (0..dataset.len())
            .map(|index| dataset.name(index).rsplit('#').next().unwrap().parse::<usize>().unwrap() / 3)
            .collect()
    };
    let data = load_splits(&path, 0).unwrap();
    let (train, validation) = (collect_subjects(&data.train), collect_subjects(&data.validation));
    assert!(!validation.is_empty() && train.is_disjoint(&validation), "{train:?} and {validation:?}");
}
