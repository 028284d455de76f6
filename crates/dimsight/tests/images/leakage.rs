//! Training images, their near-duplicates and their recordings must not count as unseen.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use dimsight::convert;
use dimsight::data::DatasetSplits;
use dimsight::frame::{Frame, Levels, Size};
use dimsight::gradient::{Coding, Quantizer};
use dimsight::job::{self, Order};
use dimsight::model::{AnyModel, Task};
use dimsight::progress::SILENT;
use serde_json::Value;
use tempfile::tempdir;

use crate::{collect_names, create_constant_frame, create_noise_frame, load_splits, summarize_dataset, write_frame};

const SIZE: Size = Size::new(24, 18);

fn train_model(data: &Path, configure: impl Fn(&mut Order)) -> AnyModel {
    let mut order = Order::default();
    (order.settings.epochs, order.settings.net) = (Some(1), "conv:4:3,relu".parse().unwrap());
    configure(&mut order);
    job::train(data, order, &()).unwrap().model
}

fn evaluate_model(model: &AnyModel, data: &Path) -> Value {
    job::score(model, data, &[], &()).unwrap().json()
}

fn write_classes(directory: &Path, count: u64, create_frame: impl Fn(u64) -> Frame) {
    (0..count).for_each(|index| write_frame(directory, &format!("{}/{index}.png", index % 2), &create_frame(index)));
}

fn create_scene(seed: u64) -> Frame {
    create_noise_frame(Size::new(5, 4), seed).resize(SIZE)
}

/// Scales `frame` by `scale`, and adds uniform noise from 0 to `amplitude`.
fn add_noise(mut frame: Frame, scale: f32, amplitude: f32, seed: u64) -> Frame {
    let samples = create_noise_frame(frame.size, 1_000_000 + seed).values;
    frame
        .values
        .iter_mut()
        .zip(samples)
        .for_each(|(value, sample)| *value = scale * *value + amplitude * sample / 255.0);
    frame
}

fn degrade_files(input: &Path, output: &Path, chain: &str) {
    convert::degrade(input, output, &chain.parse().unwrap(), 0, SILENT).unwrap();
}

fn encode_files(input: &Path, output: &Path) {
    let coding = Coding { quantizer: Quantizer::THREE, anchors: false };
    convert::encode(input, output, &convert::Encoding { coding, ..Default::default() }, SILENT).unwrap();
}

#[test]
fn eval_excludes_encoded_training_images_but_not_recurring_levels() {
    let root = tempdir().unwrap();
    let resolve_path = |name| root.path().join(name);
    let mut background = create_noise_frame(SIZE, 7);
    background.values.iter_mut().for_each(|value| *value = (*value / 128.0).floor());
    let create_frame = |seed: u64| match seed % 2 {
        0 => add_noise(background.clone(), 100.0, 6.0, seed),
        _ => create_noise_frame(SIZE, seed),
    };
    write_classes(&resolve_path("old"), 40, create_frame);
    write_classes(&resolve_path("new"), 60, |index| create_frame(100 + index));
    encode_files(&resolve_path("old"), &resolve_path("old-levels"));
    encode_files(&resolve_path("new"), &resolve_path("new-levels"));
    let copy_count = 10;
    write_classes(&resolve_path("mixed"), 2 * copy_count, |index| create_frame(index + 1000 * (1 - index % 2)));
    encode_files(&resolve_path("mixed"), &resolve_path("mixed-levels"));
    for data in ["old", "old-levels"] {
        let model = train_model(&resolve_path(data), |order| order.settings.gradient = Some(Quantizer::THREE));
        let count_excluded = |data| evaluate_model(&model, &resolve_path(data))["left_out"].as_u64().unwrap();
        assert_eq!(["new", "new-levels", "old", "old-levels"].map(count_excluded), [0, 0, 36, 36], "{data}");
        // Up to two of the copies were held out.
        assert!((copy_count - 2..=copy_count).contains(&count_excluded("mixed-levels")), "{data}");
    }
}

#[test]
fn constant_frames_are_separate_observations() {
    let root = tempdir().unwrap();
    let resolve_path = |name| root.path().join(name);
    let create_frame = |seed: u64| {
        if seed.is_multiple_of(2) {
            create_constant_frame(SIZE, 1, Levels::U8, 0.0)
        } else {
            create_noise_frame(SIZE, seed)
        }
    };
    write_classes(&resolve_path("old"), 40, create_frame);
    write_classes(&resolve_path("new"), 40, |index| create_frame(100 + index));
    degrade_files(&resolve_path("new"), &resolve_path("noisy"), "noise:20");
    assert_eq!(load_splits(resolve_path("old"), 0).unwrap().validation.class_counts(), [2, 2]);
    let model = train_model(&resolve_path("old"), |_| ());
    assert_eq!(
        ["new", "noisy", "old"].map(|data| evaluate_model(&model, &resolve_path(data))["left_out"].clone()),
        [0, 0, 36]
    );
}

#[test]
fn degraded_training_images_are_excluded_in_every_format_and_size() {
    let root = tempdir().unwrap();
    let resolve_path = |name: &str| root.path().join(name);
    write_classes(&resolve_path("clean"), 20, |seed| Frame {
        size: SIZE,
        channels: 3,
        ..create_noise_frame(Size::new(3 * 24, 18), seed)
    });
    degrade_files(&resolve_path("clean"), &resolve_path("once"), "blur:1");
    for (index, extension) in (0..20).zip(["png", "jpg", "tif", "bmp", "webp", "ppm"].iter().cycle()) {
        let output = resolve_path(&format!("twice/{}/renamed{index}.{extension}", index % 2));
        fs::create_dir_all(output.parent().unwrap()).unwrap();
        // The second run replaces the output of the first.
        for chain in ["noise:5", "noise:30"] {
            degrade_files(&resolve_path(&format!("once/{}/{index}.png", index % 2)), &output, chain);
        }
    }
    let set_small_size = |order: &mut Order| order.load_options.size = Some(Size::new(12, 12));
    let set_restore_task = |order: &mut Order| {
        (order.task, order.settings.net) = (Task::Restore, "paper-restore:5:3:4".parse().unwrap());
        order.settings.degrade = vec!["noise:10".parse().unwrap()];
    };
    let models = [
        train_model(&resolve_path("clean"), |_| ()),
        train_model(&resolve_path("clean"), set_small_size),
        train_model(&resolve_path("twice"), set_small_size),
        train_model(&resolve_path("clean"), set_restore_task),
    ];
    for (index, model) in models.iter().enumerate() {
        for data in ["clean", "once", "twice"] {
            let scores = evaluate_model(model, &resolve_path(data));
            assert_eq!([&scores["left_out"], &scores["results"][0]["count"]], [18, 2], "model {index} on {data}");
        }
    }
}

#[test]
fn near_duplicates_include_flipped_rotated_and_roboflow_copies() {
    let (root, length) = (tempdir().unwrap(), 21);
    let create_image = |seed| create_scene(seed).resize(Size::new(length, length));
    for seed in 0..40 {
        let (class, image) = (seed % 2, create_image(seed));
        write_frame(root.path(), &format!("train/{class}/{seed}_jpg.rf.a.png"), &image);
        let get_source_index = |x: usize, y: usize| match seed % 3 {
            0 => y * length + length - 1 - x,
            1 => (length - 1 - y) * length + x,
            _ => (length - 1 - x) * length + y,
        };
        let values =
            (0..length * length).map(|index| image.values[get_source_index(index % length, index / length)]).collect();
        let (name, frame) = match seed {
            0..24 => (format!("rotated{seed}"), add_noise(Frame { values, ..image }, 0.9, 4.0, seed)),
            24..30 => (format!("{seed}_jpg.rf.b"), create_image(100 + seed)),
            _ => (format!("other{seed}_jpg.rf.b"), create_image(100 + seed)),
        };
        write_frame(root.path(), &format!("test/{class}/{name}.png"), &frame);
    }
    assert_eq!(summarize_dataset(&root).unwrap().splits[1].near_duplicate_count, Some(30));

    fs::create_dir(root.path().join("val")).unwrap();
    write_classes(&root.path().join("val"), 2, |seed| create_image(200 + seed));
    let scores = evaluate_model(&train_model(root.path(), |_| ()), root.path());
    let result = &scores["results"][0];
    assert_eq!([&scores["near_copies"], &result["count"], &result["without_near_copies"]["count"]], [30, 40, 10]);
}

/// Writes 24 recordings of 8 frames, and counts those that the automatic split divides.
fn count_split_recordings(get_name: fn(u64, u64) -> String, create_frame: impl Fn(u64, u64) -> Frame) -> usize {
    let root = tempdir().unwrap();
    let mut recordings = std::collections::HashMap::new();
    for (recording, time) in (0..24).flat_map(|recording| (0..8).map(move |time| (recording, time))) {
        let name = format!("{}.png", get_name(recording, time));
        write_frame(root.path(), &format!("{}/{name}", recording % 2), &create_frame(recording, time));
        recordings.insert(name, recording);
    }
    let count_for_seed = |seed| {
        let DatasetSplits { train, validation, .. } = load_splits(&root, seed).unwrap();
        assert!((16..=32).contains(&validation.len()), "{} validation frames", validation.len());
        let [train, validation] = [train, validation].map(|dataset| {
            BTreeSet::from_iter(collect_names(&dataset).iter().map(|name| recordings[name.rsplit('/').next().unwrap()]))
        });
        train.intersection(&validation).count()
    };
    (0..3).map(count_for_seed).sum()
}

#[test]
fn validation_split_detects_noisy_recordings_under_any_names() {
    let create_still =
        |amplitude| move |recording, time| add_noise(create_scene(recording), 0.2, amplitude, 8 * recording + time);
    let create_moving = |recording, time: u64| {
        let mut frame = create_still(10.0)(recording, time);
        let left = 3 * ((recording + time) % 7) as usize;
        frame.values.chunks_mut(SIZE.width).skip(6).take(6).for_each(|row| row[left..][..3].fill(255.0));
        frame
    };
    let numbered = |recording, time| format!("frame{}", 8 * recording + time);
    let interleaved = |recording, time| format!("{time}_camera{recording}");
    let hashed = |recording, time| format!("{:x}", dimsight::random::hash_label(&format!("{recording} {time}")));
    let split_counts = [
        count_split_recordings(numbered, create_still(80.0)),
        count_split_recordings(hashed, create_still(25.0)),
        count_split_recordings(numbered, create_moving),
        count_split_recordings(interleaved, create_moving),
    ];
    assert_eq!(split_counts, [0; 4]);
}

#[test]
fn validation_split_groups_roboflow_copies_but_not_unrelated_images() {
    let create_unrelated = |recording, time| create_scene(8 * recording + time);
    assert_eq!(count_split_recordings(|recording, time| format!("{recording}_jpg.rf.{time}"), create_unrelated), 0);
    assert!(count_split_recordings(|recording, time| format!("{recording}_{time}"), create_unrelated) > 30);
}
