//! The fuzz targets of all parsers, of which `FUZZ_TARGET` selects one. Any input may be rejected, but none may cause
//! a panic, a hang or a large allocation.

#![no_main]

use std::io::Cursor;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, UNIX_EPOCH};
use std::{env, fs};

use dimsight::carve::Cameras;
use dimsight::data::{LoadOptions, Source, read_stream};
use dimsight::degrade::Chain;
use dimsight::frame::{Color, Format, Frame, Levels, Size};
use dimsight::gradient::Encoded;
use dimsight::model::{Model, Restorer};
use dimsight::predictor::Predictor;
use dimsight::study::Study;
use dimsight_nn::passes::build_reconstruction_graph;
use dimsight_nn::{Sequential, Shape};
use safetensors::SafeTensors;
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

const SMALL_FORMAT: Format = Format::new(Size::new(5, 4), Color::Rgb, Levels::U8);
/// Splits the input of a target that reads two files.
const FILE_SEPARATOR: &[u8] = b"<next>";

static TARGET: LazyLock<String> = LazyLock::new(|| env::var("FUZZ_TARGET").expect("FUZZ_TARGET names a target"));
/// An empty directory, for parsers that read files.
static DIRECTORY: LazyLock<PathBuf> =
    LazyLock::new(|| env::var_os("FUZZ_DIRECTORY").expect("FUZZ_DIRECTORY is set").into());

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    match TARGET.as_str() {
        "model" => fuzz_model(bytes),
        "chain" => fuzz_chain(&String::from_utf8_lossy(bytes)),
        "layers" => fuzz_layers(&String::from_utf8_lossy(bytes)),
        "gradient" => fuzz_gradient_file(bytes),
        "image" => drop(SMALL_FORMAT.decode_frame(bytes)),
        "study" => drop(Study::open(&write_file("study.toml", bytes))),
        "table" => fuzz_with_image("labels.csv", bytes),
        "voc" => fuzz_with_image("0.xml", bytes),
        "export" => fuzz_export(bytes),
        "log" => fuzz_log(bytes),
        "archive" => fuzz_archive(bytes),
        "npy" => fuzz_dataset(&["class/frames.npy"], bytes),
        "arrays" => fuzz_dataset(&["x.npy", "y.npy"], bytes),
        "npz" => fuzz_dataset(&["arrays.npz"], bytes),
        "parquet" => fuzz_dataset(&["train.parquet"], bytes),
        "matlab" => fuzz_dataset(&["train_32x32.mat"], bytes),
        "idx" => fuzz_dataset(&["train-images-idx3-ubyte", "train-labels-idx1-ubyte"], bytes),
        "cifar" => fuzz_dataset(&["data_batch_1.bin", "batches.meta.txt"], bytes),
        "matrices" => drop(Cameras::from_matrices(bytes)),
        "matlab-cameras" => drop(Cameras::from_matlab(bytes)),
        "middlebury" => drop(Cameras::from_middlebury(bytes)),
        "nerf" => drop(Cameras::from_nerf(bytes)),
        "colmap-text" => drop(Cameras::from_colmap_text(split_input(bytes)[0], split_input(bytes)[1])),
        "colmap-binary" => drop(Cameras::from_colmap_binary(split_input(bytes)[0], split_input(bytes)[1])),
        other => panic!("{other} is not a fuzz target"),
    }
});

/// Repairs the header's length and the checksum, so that altered metadata reaches the validation behind them.
fn fuzz_model(bytes: &[u8]) {
    let Some(rest) = bytes.get(8..) else { return };
    let mut header = serde_json::Deserializer::from_slice(rest).into_iter::<serde_json::Value>();
    header.next();
    let length = header.byte_offset() + rest[header.byte_offset()..].iter().take_while(|&&byte| byte == b' ').count();
    let bytes = [&(length as u64).to_le_bytes(), rest].concat();
    let bytes = repair_checksum(&bytes).unwrap_or(bytes);
    drop(Restorer::from_bytes(&bytes));
    let Ok(model) = Model::from_bytes(&bytes) else { return };
    let format = model.description().preprocessor.format;
    // A valid model may be large, which is no fault of the parser.
    if format.element_count() < 10_000 && model.graph().estimate_activation_bytes() < 100_000 {
        let frame = format.frame(vec![format.levels.white; format.element_count()]);
        drop(Predictor::new(&model).and_then(|predictor| predictor.probabilities(frame)));
    }
}

/// Returns the model file with the checksum that docs/model-file.md defines.
fn repair_checksum(bytes: &[u8]) -> Option<Vec<u8>> {
    let (tensors, (_, container)) = (SafeTensors::deserialize(bytes).ok()?, SafeTensors::read_metadata(bytes).ok()?);
    let json = container.metadata().as_ref()?.get("dimsight")?;
    let document: serde_json::Value = serde_json::from_str(json).ok()?;
    let stored = document["checksum"].as_str().filter(|stored| stored.len() == 16)?;
    let json_hash = xxh3_64(json.replacen(stored, &"0".repeat(16), 1).as_bytes());
    let hashes = tensors.iter().map(|(name, tensor)| xxh3_64_with_seed(tensor.data(), xxh3_64(name.as_bytes())));
    let checksum = format!("{:016x}", hashes.fold(json_hash, u64::wrapping_add));
    let offset = bytes.windows(16).position(|window| window == stored.as_bytes())?;
    Some([&bytes[..offset], checksum.as_bytes(), &bytes[offset + 16..]].concat())
}

fn fuzz_chain(text: &str) {
    let Ok(chain) = text.parse::<Chain>() else { return };
    assert_eq!(chain.to_string().parse::<Chain>().expect("a printed chain parses"), chain);
    let mut frame = create_ramp_frame();
    chain.apply(&mut frame, &mut dimsight::random::stream(0, &[]));
    assert!(frame.values.iter().all(|value| (0.0..=255.0).contains(value)));
}

fn fuzz_layers(text: &str) {
    let Ok(layers) = text.parse::<Sequential>() else { return };
    assert_eq!(layers.to_string().parse::<Sequential>().expect("printed layers parse"), layers);
    if let Ok(graph) = layers.build_classifier(Shape { channels: 3, height: 24, width: 32 }, 10, 0) {
        assert!(graph.count_parameters() > 0 && graph.count_macs() > 0 && graph.estimate_activation_bytes() > 0);
        drop(build_reconstruction_graph(&graph, 2));
    }
    drop(layers.compute_receptive_field());
}

/// Repairs the checksum, which would otherwise reject every altered file.
fn fuzz_gradient_file(bytes: &[u8]) {
    let content = &bytes[..bytes.len().saturating_sub(4)];
    if let Ok(encoded) = Encoded::from_bytes(&[content, &crc32fast::hash(content).to_le_bytes()].concat()) {
        encoded
            .exact()
            .unwrap_or_else(|| encoded.to_level_frame())
            .validate()
            .expect("a file that is read gives a frame");
        drop(encoded.interpolate_block_means());
    }
}

/// The first byte selects a labeling tool's format.
fn fuzz_export(bytes: &[u8]) {
    const LAYOUTS: [&[&str]; 6] = [
        &["info.labels"],
        &["export.json"],
        &["annotations.xml"],
        &["data.yaml", "0.txt"],
        &["metadata.jsonl"],
        &["_classes.csv"],
    ];
    let Some((names, content)) = select_layout(&LAYOUTS, bytes) else { return };
    write_image();
    fuzz_dataset(names, content);
}

/// The first byte selects a recording or a table. Each is also read as a stream of lines and of binary frames.
fn fuzz_log(bytes: &[u8]) {
    let Some((names, content)) = select_layout(&[&["class/log.csv"], &["train.csv"]], bytes) else { return };
    fuzz_dataset(names, content);
    for raw in ["2x2:text", "2x1:yuyv422", "2x1:grayf32le"] {
        let raw = raw.parse().expect("the format is valid");
        drop(read_stream(Cursor::new(content.to_vec()), Some(raw), None, &SMALL_FORMAT, &mut |_| Ok(())));
    }
}

/// The first byte selects ZIP or tar. An index is cached by its file's length and time, so each input gets a new time.
fn fuzz_archive(bytes: &[u8]) {
    static RUN_COUNT: AtomicU64 = AtomicU64::new(0);
    let Some((names, content)) = select_layout(&[&["data.zip"], &["data.tar"]], bytes) else { return };
    let (path, seconds) = (write_file(names[0], content), RUN_COUNT.fetch_add(1, Ordering::Relaxed));
    let file = fs::File::options().write(true).open(&path);
    file.and_then(|file| file.set_modified(UNIX_EPOCH + Duration::from_secs(seconds))).expect("the file is writable");
    summarize_dataset(&path);
}

/// Returns the file names that the first byte selects, and the other bytes. Removes the files of earlier inputs.
fn select_layout<'a>(layouts: &[&'a [&'a str]], bytes: &'a [u8]) -> Option<(&'a [&'a str], &'a [u8])> {
    let (&selector, content) = bytes.split_first()?;
    layouts.concat().iter().for_each(|name| drop(fs::remove_file(DIRECTORY.join(name))));
    Some((layouts[usize::from(selector) % layouts.len()], content))
}

fn write_image() {
    if !DIRECTORY.join("0.png").exists() {
        create_ramp_frame().write(DIRECTORY.join("0.png")).expect("the directory is writable");
    }
}

fn fuzz_with_image(name: &str, bytes: &[u8]) {
    write_image();
    fuzz_dataset(&[name], bytes);
}

fn fuzz_dataset(names: &[&str], bytes: &[u8]) {
    let parts = if names.len() > 1 { split_input(bytes) } else { [bytes, &[]] };
    names.iter().zip(parts).for_each(|(name, bytes)| drop(write_file(name, bytes)));
    summarize_dataset(&DIRECTORY);
}

fn summarize_dataset(path: &Path) {
    let options = LoadOptions { size: Some(SMALL_FORMAT.size), ..LoadOptions::default() };
    drop(Source::open(path).and_then(|source| source.summarize(&options, &())));
}

fn split_input(bytes: &[u8]) -> [&[u8]; 2] {
    let second = bytes.windows(FILE_SEPARATOR.len()).position(|window| window == FILE_SEPARATOR);
    second.map_or([bytes, &[]], |offset| [&bytes[..offset], &bytes[offset + FILE_SEPARATOR.len()..]])
}

fn write_file(name: &str, bytes: &[u8]) -> PathBuf {
    let path = DIRECTORY.join(name);
    let directory = path.parent().expect("the path is in the directory");
    fs::create_dir_all(directory).and_then(|()| fs::write(&path, bytes)).expect("the directory is writable");
    path
}

fn create_ramp_frame() -> Frame {
    SMALL_FORMAT.frame((0..SMALL_FORMAT.element_count()).map(|value| 4.0 * value as f32).collect())
}
