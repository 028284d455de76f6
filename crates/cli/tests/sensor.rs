//! `--sensor` in `info`, `train` and studies.

mod common;

use common::{SMALL_NET, TestDirectory};
use dimsight::frame::Frame;

/// Adds `frames`: the test images of one class, from a dim and noisy 10×10 camera.
fn create_directory() -> TestDirectory {
    let directory = TestDirectory::new();
    directory.run_json("degrade data/test/down --size 10x10 --degrade gain:0.4,noise:3 -o frames");
    directory
}

fn parse_max_gain(chain: &serde_json::Value) -> f64 {
    let gain = chain.as_str().unwrap().split(',').find(|stage| stage.starts_with("gain:")).unwrap();
    gain.rsplit("..").next().unwrap().parse().unwrap()
}

#[test]
fn info_compares_fitted_chain_with_frames() {
    let directory = create_directory();
    directory.write("frames/truncated.png", b"\x89PNG");
    let info = directory.run_json("info data --sensor frames --sheet sheet.png");
    assert!(parse_max_gain(&info["fitted_degrade"]) < 0.8, "{info}");
    assert_eq!(info["format"]["size"]["width"], 10);
    assert_eq!(info["skipped"].as_array().unwrap().len(), 1);
    // Each half has six columns of 90 pixels.
    assert!(Frame::read(directory.path("sheet.png")).unwrap().size.width > 12 * 90);
    directory.assert_fails("info data --sensor frames --sheet frames/0.png", "input");
}

#[test]
fn train_uses_fitted_chain() {
    let directory = create_directory();
    let result = directory
        .run_json(&format!("train data --sensor frames --backbone none --net {SMALL_NET} --epochs 30 -o model"));
    assert!(parse_max_gain(&result["fitted_degrade"]) < 0.8 && result["top1"].as_f64() > Some(90.0), "{result}");
    let info = directory.run_json("info model");
    assert_eq!(info["training"]["degrade"][0], result["fitted_degrade"]);
    let text = String::from_utf8(directory.run("info model").stdout).unwrap();
    assert!(text.contains("10x10 gray") && text.contains("crop"), "{text}");
}

#[test]
fn train_rejects_unusable_sensor() {
    let directory = TestDirectory::new();
    directory.assert_fails("train data --sensor data/test/down/0.pgm -o model", "at least 8 different frames, got 1");
    directory.assert_fails("train data --sensor data/test --task restore -o model", "--sensor needs a classifier");
    directory.write("study.toml", b"[[run]]\nlabel = 'a'\nsensor = 'x'\n[[run]]\nlabel = 'b'\nsensor = 'y'\n");
    directory.assert_fails("study study.toml --data data -o results", "different sensors");
}
