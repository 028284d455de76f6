//! Integration tests of frames, degradations, gradients and datasets. `scripts/make_fixtures.py` writes the expected
//! images.

mod archives;
mod arrays;
mod binary_formats;
mod decoders;
mod degrade;
mod degrade_files;
mod depth;
mod directories;
mod exports;
mod frames;
mod gradient;
mod layouts;
mod leakage;
mod output;
mod ranges;
mod restore;
mod sensor_logs;
mod tables;
mod voc;

use std::fmt::Debug;
use std::fs;
use std::path::{Path, PathBuf};

use dimsight::data::{Dataset, DatasetSplits, DatasetSummary, LoadOptions, Source};
use dimsight::error::Result;
use dimsight::frame::{Frame, Levels, SampleType, Size};
use dimsight::progress::SILENT;
use rand::RngExt as _;

const THERMAL_RANGE: Levels = Levels { sample: SampleType::U16, black: 7000.0, white: 8020.0 };
const CELSIUS_RANGE: Levels = Levels { sample: SampleType::F32, black: -5.0, white: 46.0 };

fn fixture_path(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures").join(name)
}

fn read_fixture_image(name: &str) -> Frame {
    Frame::read(fixture_path(name)).unwrap()
}

fn create_constant_frame(size: Size, channels: usize, levels: Levels, value: f32) -> Frame {
    Frame { size, channels, levels, values: vec![value; size.pixel_count() * channels], ..Frame::default() }
}

/// Writes `frame` under `root`, and creates its parent directories.
fn write_frame(root: &Path, name: &str, frame: &Frame) {
    let path = root.join(name);
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    frame.write(path).unwrap();
}

fn max_abs_difference(a: &Frame, b: &Frame) -> f32 {
    assert_eq!((a.size, a.channels, a.levels.sample), (b.size, b.channels, b.levels.sample));
    a.values.iter().zip(&b.values).map(|(a, b)| (a - b).abs()).max_by(f32::total_cmp).unwrap()
}

#[track_caller]
fn assert_error_contains(result: Result<impl Debug>, expected_message: &str) {
    let message = result.unwrap_err().to_string();
    assert!(message.contains(expected_message) && !message.contains('\n'), "{message}");
}

fn write_file(root: &Path, name: &str, bytes: impl AsRef<[u8]>) {
    let path = root.join(name);
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(path, bytes).unwrap();
}

/// Creates a gray frame of uniform noise that depends on `seed`.
fn create_noise_frame(size: Size, seed: u64) -> Frame {
    let mut rng = dimsight::random::stream(seed, &[]);
    Frame {
        values: (0..size.pixel_count()).map(|_| rng.random::<u8>().into()).collect(),
        ..create_constant_frame(size, 1, Levels::U8, 0.0)
    }
}

fn load_splits(root: impl AsRef<Path>, seed: u64) -> Result<DatasetSplits> {
    Source::open(&root)?.load_training_splits(&LoadOptions { seed, ..LoadOptions::default() }, SILENT)
}

fn collect_names(dataset: &Dataset) -> Vec<String> {
    (0..dataset.len()).map(|index| dataset.name(index).replace('\\', "/")).collect()
}

/// Returns the class name of each image.
fn collect_class_names(dataset: &Dataset) -> Vec<&str> {
    (0..dataset.len()).map(|index| dataset.classes()[dataset.label(index)].as_str()).collect()
}

/// Loads every split as it is stored, without creating a validation split.
fn summarize_dataset(root: impl AsRef<Path>) -> Result<DatasetSummary> {
    Source::open(root)?.summarize(&LoadOptions::default(), SILENT)
}

/// Returns the third image of the multi-image fixtures, minus 100, with `transform` applied to each value.
fn expected_third_image(channel_count: u8, transform: impl Fn(f32) -> f32) -> Vec<f32> {
    (0..8 * channel_count).map(|index| transform(f32::from(16 * (index / 8) + index % 8))).collect()
}

/// Returns text such as `cat dog: train 4, test 4`.
fn summarize_data(root: impl AsRef<Path>) -> String {
    let summary = summarize_dataset(&root).unwrap();
    let splits: Vec<_> = summary.splits.iter().map(|split| format!("{} {}", split.name, split.count)).collect();
    format!("{}: {}", summary.classes.join(" "), splits.join(", "))
}
