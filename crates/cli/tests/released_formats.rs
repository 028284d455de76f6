//! Tests that models of formats 1 to 5 give their recorded results. The files in `fixtures/version-3` and their results
//! were written by release 0.3.0 (commit 03a770c), those in `fixtures/version-4` by 0.4.0 (commit d91025c), and those in
//! `fixtures/version-5` by 0.5.0 (commit a10c855). All use the input images in `fixtures/version-3`.

mod common;

use std::fs;

use common::*;
use dimsight::frame::Frame;
use dimsight::model::AnyModel;
use serde_json::{Map, Value};

const FIXTURES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures");
const VERSIONS: [u32; 3] = [3, 4, 5];

/// Writes the fixture `name` unchanged to `released`, and converted to the current format to `converted`.
fn write_both_formats(directory: &TestDirectory, version: u32, name: &str) {
    let released = fs::read(format!("{FIXTURES}/version-{version}/{name}.safetensors")).unwrap();
    directory.write("released", &released);
    directory.write("converted", &AnyModel::from_bytes(&released).unwrap().to_bytes());
    assert_eq!(directory.run_json("info released")["format_version"], version);
}

#[test]
fn version_1_model_gives_recorded_prediction() {
    let directory = TestDirectory::new();
    directory.write("model", include_bytes!("fixtures/version-1.safetensors"));
    let prediction = directory.run_json("predict model data/test/down/3.pgm");
    assert_eq!(prediction["label"], "down");
    assert!((prediction["probability"].as_f64().unwrap() - 0.998_928_5).abs() < 2e-6);
    assert_eq!(directory.run_json("eval model data/train")["left_out"], 72);
}

#[test]
fn version_2_and_3_models_give_recorded_results() {
    let directory = TestDirectory::new();
    // The image has a highlight on black and a stuck corner pixel, which formats 2 and 3 inpaint differently.
    let pixels = (0..IMAGE_SIZE * IMAGE_SIZE).map(|pixel| match (pixel % IMAGE_SIZE, pixel / IMAGE_SIZE) {
        (2..6, 2..5) | (11, 11) => 255,
        (_, ..7) => 0,
        _ => 120,
    });
    directory.write("night.pgm", &[&b"P5 12 12 255\n"[..], &pixels.collect::<Vec<u8>>()].concat());
    directory.write("fill", include_bytes!("fixtures/version-2-fill.safetensors"));
    directory.write("areas", include_bytes!("fixtures/version-3-fill.safetensors"));
    directory.write("tiny", include_bytes!("fixtures/version-2-tiny.safetensors"));
    directory.write("restorer", include_bytes!("fixtures/version-2-restorer.safetensors"));
    for (model, version, label, probability) in
        [("fill", 2, "across", 0.728_699_3), ("tiny", 2, "down", 0.997_784_9), ("areas", 3, "across", 0.830_528_0)]
    {
        let prediction = directory.run_json(&format!("predict {model} night.pgm"));
        assert_eq!(prediction["label"], label);
        assert!((prediction["probability"].as_f64().unwrap() - probability).abs() < 5e-6);
        assert_eq!(directory.run_json(&format!("info {model}"))["format_version"], version);
    }
    directory.run_json("restore restorer night.pgm -o restored.pgm");
    let sum: u32 = directory
        .read("restored.pgm")
        .iter()
        .rev()
        .take(IMAGE_SIZE * IMAGE_SIZE)
        .map(|&sample| u32::from(sample))
        .sum();
    assert!(sum.abs_diff(11_998) <= 2, "{sum}");
}

#[test]
fn version_3_to_5_classifiers_give_recorded_predictions() {
    VERSIONS.into_iter().for_each(assert_recorded_predictions);
}

fn assert_recorded_predictions(version: u32) {
    let recorded = fs::read(format!("{FIXTURES}/version-{version}/predictions.json")).unwrap();
    let recorded: Map<String, Value> = serde_json::from_slice(&recorded).unwrap();
    let directory = TestDirectory::new();
    for (name, expected_rows) in &recorded {
        write_both_formats(&directory, version, name);
        for model in ["released", "converted"] {
            let mut command = directory.build_command(&format!("predict --json {model}"));
            let output = command.arg(format!("{FIXTURES}/version-3/{name}")).output().unwrap();
            let rows = serde_json::Deserializer::from_slice(&output.stdout).into_iter::<Value>();
            let rows: Vec<_> = rows.map(Result::unwrap).collect();
            assert_eq!(rows.len(), 2, "{name}: {}", String::from_utf8_lossy(&output.stderr));
            for (actual, expected) in rows.iter().zip(expected_rows.as_array().unwrap()) {
                let error = actual["probability"].as_f64().unwrap() - expected["probability"].as_f64().unwrap();
                assert_eq!(actual["out_of_distribution"], expected["out_of_distribution"] == true, "{name}");
                assert!(
                    actual["label"] == expected["label"] && error.abs() < 1e-5,
                    "{name}: {actual}, expected {expected}"
                );
            }
        }
    }
}

#[test]
fn version_3_to_5_restorers_give_recorded_images() {
    VERSIONS.into_iter().for_each(assert_recorded_restoration);
}

fn assert_recorded_restoration(version: u32) {
    let directory = TestDirectory::new();
    let expected = Frame::read(format!("{FIXTURES}/version-{version}/restored.png")).unwrap();
    write_both_formats(&directory, version, "restorer");
    directory.write("input.png", include_bytes!("fixtures/version-3/residual/0.png"));
    for model in ["released", "converted"] {
        directory.run_json(&format!("restore {model} input.png -o restored.png"));
        // Rounding may change a few of the 432 samples by 1.
        assert!(Frame::read(directory.path("restored.png")).unwrap().mean_squared_error(&expected) < 0.01);
    }
}

#[test]
fn checksum_covers_every_header_byte() {
    let model = AnyModel::from_bytes(include_bytes!("fixtures/version-3/float.safetensors")).unwrap();
    let bytes = model.to_bytes();
    let header_end = 8 + u64::from_le_bytes(bytes[..8].try_into().unwrap()) as usize;
    for index in 0..header_end {
        let mut altered = bytes.clone();
        altered[index] ^= 1;
        assert!(AnyModel::from_bytes(&altered).is_err(), "a change to byte {index} was accepted");
    }
}
