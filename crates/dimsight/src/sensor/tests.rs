use std::io::Cursor;

use jpeg_encoder::{ChromaSubsamplingMethod, ColorType, Encoder, SamplingFactor};
use rand::RngExt as _;

use super::compression::detect_compression;
use super::params::parse_chain;
use super::sampling::degrade_frame;
use super::*;
use crate::data::frame_storage::{allocate_frames, compute_frame_bytes, store_frame};
use crate::data::{Dataset, DatasetSplits, LoadOptions, Source};
use crate::degrade::Chain;
use crate::error::Result;
use crate::frame::raster::interleave;
use crate::frame::{Color, Format, Frame, Levels, SampleType, Size};
use crate::progress::SILENT;
use crate::random;

const RGB: Format = Format::new(Size::new(32, 32), Color::Rgb, Levels::U8);
const GRAY: Format = Format::new(Size::new(48, 32), Color::Gray, Levels::U8);

/// Paints overlapping rectangles of random sizes and colors, whose statistics resemble those of photos.
fn generate_scene(format: &Format, seed: usize) -> Frame {
    let (mut rng, Size { width, height }) = (random::stream(seed as u64, &[1]), format.size);
    let mut frame = format.frame(vec![format.levels.black; format.element_count()]);
    for index in 0..24 {
        let (x, y, brightness) = (rng.random_range(0..width), rng.random_range(0..height), rng.random::<f32>());
        let radius = 1 + 2 * width / (1 + index);
        for plane in frame.planes_mut() {
            let value = format.levels.black + format.levels.span() * brightness * rng.random_range(0.6..1.0);
            for row in plane.chunks_mut(width).take(y + radius).skip(y.saturating_sub(radius)) {
                row[x.saturating_sub(radius)..width.min(x + radius)].fill(format.levels.sample.round(value.into()));
            }
        }
    }
    frame
}

fn capture_frames(format: &Format, chain: &str, count: usize) -> Vec<Frame> {
    let chain = parse_chain(chain);
    (1000..1000 + count).map(|seed| degrade_frame(generate_scene(format, seed), &chain, seed)).collect()
}

fn create_dataset(frames: &[Frame]) -> Dataset {
    let format = frames[0].format();
    let mut pixels = allocate_frames(frames.len(), &format).unwrap();
    frames
        .iter()
        .zip(pixels.chunks_mut(compute_frame_bytes(&format)))
        .for_each(|(frame, slot)| store_frame(frame, slot));
    Dataset::from_unlabeled(format, pixels)
}

fn generate_photos(format: &Format, count: usize) -> Dataset {
    create_dataset(&(0..count).map(|seed| generate_scene(format, seed)).collect::<Vec<_>>())
}

fn fit_camera(format: &Format, camera: &str) -> Chain {
    fit_chain(&create_dataset(&capture_frames(format, camera, 36)), &generate_photos(format, 96)).unwrap()
}

/// Returns the range of each parameter of `stage`, or nothing if the chain lacks it.
fn find_ranges(chain: &Chain, stage: &str) -> Vec<[f64; 2]> {
    let text = chain.to_string();
    let arguments = text.split(',').filter_map(|text| text.strip_prefix(stage)?.strip_prefix(':'));
    let parse_range = |text: &str| {
        <[&str; 2]>::from(text.split_once("..").unwrap_or((text, text))).map(|bound| bound.parse().unwrap())
    };
    arguments.flat_map(|arguments| arguments.split(':')).map(parse_range).collect()
}

/// Asserts that both ends of each range of `stage` are within `tolerance` of the expected value.
#[track_caller]
fn assert_recovers(chain: &Chain, stage: &str, expected: &[f64], tolerance: f64) {
    let ranges = find_ranges(chain, stage);
    let is_near =
        |(range, expected): (&[f64; 2], &f64)| range.iter().all(|bound| (bound - expected).abs() <= tolerance);
    assert!(ranges.len() == expected.len() && ranges.iter().zip(expected).all(is_near), "{stage} in {chain}");
}

#[track_caller]
fn assert_fails<T>(result: Result<T>, expected_message: &str) {
    let message = result.err().expect("an error is expected").to_string();
    assert!(message.contains(expected_message), "{message}");
}

#[test]
fn fit_recovers_color_camera() {
    let chain = fit_camera(&RGB, "gain:0.7,white-balance:1.25:0.75,vignette:0.5,blur:1,noise:6");
    assert_recovers(&chain, "white-balance", &[1.25, 0.75], 0.1);
    assert_recovers(&chain, "gain", &[0.7], 0.15);
    assert_recovers(&chain, "vignette", &[0.5], 0.2);
    assert_recovers(&chain, "blur", &[1.0], 0.2);
    assert_recovers(&chain, "sensor-noise", &[6.0, 6.0], 2.5);
}

#[test]
fn fit_recovers_readout_defects() {
    let chain = fit_camera(&GRAY, "blur:0.8,fixed-pattern:4,row-noise:8,salt-pepper:0.01");
    assert_recovers(&chain, "row-noise", &[8.0], 2.5);
    assert_recovers(&chain, "salt-pepper", &[0.01], 0.005);
    assert_recovers(&chain, "column-noise", &[], 0.0);
}

#[test]
fn fit_is_nearly_neutral_for_clean_camera() {
    let chain = fit_camera(&GRAY, "none");
    for (stage, expected, tolerance) in [("gain", 1.0, 0.15), ("vignette", 0.0, 0.2), ("blur", 0.3, 0.15)] {
        assert_recovers(&chain, stage, &[expected], tolerance);
    }
    // These small scenes have few flat blocks, so the upper bound of the noise is loose.
    assert_recovers(&chain, "sensor-noise", &[0.0, 0.0], 4.0);
    assert_eq!(chain.to_string().split(',').count(), 6, "{chain}");
}

#[test]
fn fit_recovers_thermal_offset() {
    let levels = Levels { sample: SampleType::F32, black: 18.0, white: 36.0 };
    let chain = fit_camera(&Format::new(Size::new(8, 8), Color::Gray, levels), "offset:120");
    assert_recovers(&chain, "offset", &[120.0], 25.0);
}

#[test]
fn fit_covers_exposure_that_varies_between_frames() {
    let [low, high] = find_ranges(&fit_camera(&GRAY, "gain:0.15..1"), "gain")[0];
    assert!(high / low > 2.0, "{low}..{high}");
}

#[test]
fn fit_accepts_smallest_frames() {
    for size in [Size::new(1, 1), Size::new(1, 5), Size::new(4, 1)] {
        let format = Format { size, ..RGB };
        let chain = fit_chain(&create_dataset(&capture_frames(&format, "gain:0.4", 16)), &generate_photos(&format, 8));
        assert!(find_ranges(&chain.unwrap(), "gain")[0][0] < 1.0);
    }
}

#[test]
fn fit_rejects_uninformative_frames() {
    let (photos, frames) = (generate_photos(&GRAY, 10), capture_frames(&GRAY, "gain:0,offset:9,noise:2", 12));
    assert_fails(fit_chain(&create_dataset(&frames[..7]), &photos), "at least 8 different frames, got 7");
    assert_fails(fit_chain(&photos.subset(&[0; 20]), &photos), "got 1 among 20");
    assert_fails(fit_chain(&create_dataset(&frames), &photos), "blank");
}

#[test]
fn compression_is_detected_from_pixels() {
    let frames = capture_frames(&RGB, "gain:0.8,offset:25,blur:0.6,noise:3", 24);
    for (quality, sampling_factor, expected) in [
        (30, SamplingFactor::F_2_2, "jpeg-420:30"),
        (60, SamplingFactor::F_2_1, "jpeg-422:60"),
        (15, SamplingFactor::F_1_1, "jpeg:15"),
    ] {
        let compress_frame = |frame: &Frame| {
            let mut file = Cursor::new(Vec::new());
            let mut encoder = Encoder::new(&mut file, quality);
            encoder.set_sampling_factor(sampling_factor);
            encoder.set_chroma_subsampling_method(ChromaSubsamplingMethod::Average);
            encoder.encode(&interleave(&frame.values, 3, |value| value as u8), 32, 32, ColorType::Rgb).unwrap();
            Frame::decode(file.get_ref()).unwrap()
        };
        assert_eq!(detect_compression(&frames.iter().map(compress_frame).collect::<Vec<_>>()).to_string(), expected);
    }
    assert!(detect_compression(&frames).is_none());
    assert_eq!(detect_compression(&capture_frames(&RGB, "gain:0.4,bits:5", 8)).to_string(), "bits:5");
}

/// Writes `frames` of each class, and loads them as a dataset.
fn load_classes(classes: &[(&str, Vec<Frame>)]) -> DatasetSplits {
    let directory = tempfile::tempdir().unwrap();
    for (name, frames) in classes {
        write_frames(&directory.path().join(name), frames);
    }
    Source::open(directory.path()).unwrap().load_training_splits(&LoadOptions::default(), SILENT).unwrap()
}

fn write_frames(directory: &std::path::Path, frames: &[Frame]) {
    std::fs::create_dir_all(directory).unwrap();
    frames.iter().enumerate().for_each(|(index, frame)| frame.write(directory.join(format!("{index}.png"))).unwrap());
}

#[test]
fn sensor_frames_give_their_format_to_photos() {
    let levels = Levels { sample: SampleType::U16, black: 64.0, white: 1023.0 };
    let (directory, format) = (tempfile::tempdir().unwrap(), Format { levels, ..GRAY });
    write_frames(directory.path(), &capture_frames(&format, "none", 10));
    generate_scene(&RGB, 0).write(directory.path().join("other.png")).unwrap();
    let sensor = SensorFrames::load(directory.path(), &LoadOptions::default(), SILENT).unwrap();
    assert!(sensor.skipped.len() == 1 && sensor.skipped[0].reason.contains("32x32"));
    let options = sensor.complete_load_options(LoadOptions::default());
    assert_eq!((options.size, options.color), (Some(GRAY.size), Some(Color::Gray)));

    let photos = generate_photos(&GRAY, 2);
    let converted = sensor.convert_photos(photos.clone()).unwrap();
    let Levels { sample, black, white } = converted.format().levels;
    assert!(sample == SampleType::U16 && black >= 64.0 && (900.0..=1023.0).contains(&white));
    let mut pairs = photos.load_frame(1).values.into_iter().zip(converted.load_frame(1).values);
    assert!(pairs.all(|(source, target)| (black + source / 255.0 * (white - black) - target).abs() <= 0.51));
    assert_eq!(sensor.to_dataset(converted.format()).unwrap().len(), 10);
}

#[test]
fn jitter_is_weakened_only_where_it_would_confuse_classes() {
    let select_jitter = |chains: [&str; 2]| {
        let format = Format { size: Size::new(12, 12), ..RGB };
        let classes = [
            ("a", capture_frames(&format, chains[0], 40)),
            ("b", capture_frames(&format, chains[1], 80).split_off(40)),
        ];
        select_color_jitter(&load_classes(&classes).train)
    };
    let get_width =
        |jitter: &ColorJitter, stage| find_ranges(&jitter.chain, stage).first().map_or(0.0, |[low, high]| high - low);
    let full = select_jitter(["none", "none"]);
    assert!(full.reason.is_none() && get_width(&full, "white-balance") > 0.4 && get_width(&full, "gain") > 0.6);

    let tinted = select_jitter(["saturation:0,white-balance:1.08:1", "saturation:0,white-balance:1:1.08"]);
    assert!(get_width(&tinted, "white-balance") < 0.25, "{}", tinted.chain);
    assert!(tinted.reason.unwrap().contains("'a' and 'b'"));

    let dimmed = select_jitter(["gain:0.1,offset:100", "gain:0.1,offset:130"]);
    assert!(get_width(&dimmed, "gain") < 0.35, "{}", dimmed.chain);
}
