use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use dimsight::data::{Dataset, DatasetSplits, Source};
use dimsight::frame::{Color, Frame, Levels, Size};
use tempfile::{TempDir, tempdir};

use crate::{
    SILENT, THERMAL_RANGE, assert_error_contains, collect_names, create_constant_frame, create_noise_frame,
    load_splits, read_fixture_image, summarize_dataset, write_frame,
};

const SIZE: Size = Size::new(4, 3);

/// Creates the given number of images in each directory. All are distinct, and gray though stored as RGB.
fn create_image_tree(directories: &[(&str, usize)]) -> TempDir {
    let root = tempdir().unwrap();
    let names = directories
        .iter()
        .flat_map(|&(directory, count)| (0..count).map(move |index| format!("{directory}/{index}.PNG")));
    for (value, name) in names.enumerate() {
        write_frame(root.path(), &name, &create_constant_frame(SIZE, 3, Levels::U8, value as f32));
    }
    root
}

#[test]
fn directory_reader_matches_classes_by_name_across_splits() {
    let root = create_image_tree(&[
        ("Train/a", 2),
        ("Train/é b", 3),
        ("valid/a", 1),
        ("Test/é b", 2),
        ("Train/.cache", 1),
        ("__MACOSX/a", 1),
    ]);
    for name in ["README", "Train/a/._0.png", "Train/a/Thumbs.db", "Train/a/0.depth.png", "Train/a/bad.png"] {
        fs::write(root.path().join(name), "text").unwrap();
    }
    let DatasetSplits { train, validation, test, skipped, .. } = load_splits(&root, 0).unwrap();
    assert_eq!(train.classes(), ["a", "é b"]);
    assert_eq!([&train, &validation, &test.unwrap()].map(Dataset::class_counts), [[2, 3], [1, 0], [0, 2]]);
    assert_eq!(train.load_frame(4), create_constant_frame(SIZE, 1, Levels::U8, 4.0));
    assert!(skipped.len() == 1 && skipped[0].file.ends_with("bad.png"), "{skipped:?}");

    let source = Source::open(&root).unwrap();
    let eval_split = source.load_eval_split(train.format(), &["é b".into(), "z".into()], SILENT).unwrap();
    assert_eq!((eval_split.split, eval_split.dataset.class_counts()), ("test", vec![2, 0]));
    assert_error_contains(source.load_eval_split(train.format(), &["a".into(), "z".into()], SILENT), "class 'é b'");
}

#[test]
fn directory_reader_accepts_class_named_train() {
    for directories in
        [[("train", 2), ("car", 2)], [("train/clip", 2), ("car/clip", 2)], [("train/train", 2), ("train/car", 2)]]
    {
        assert_eq!(load_splits(create_image_tree(&directories), 0).unwrap().train.classes(), ["car", "train"]);
    }
}

#[test]
fn load_training_splits_rejects_unusable_datasets() {
    assert_error_contains(load_splits(create_image_tree(&[("only", 3)]), 0), "two classes");
    assert_error_contains(load_splits(create_image_tree(&[(".", 3)]), 0), "no labeled images");
    assert_error_contains(load_splits(create_image_tree(&[("test/a", 1), ("test/b", 1)]), 0), "no training split");
    assert_error_contains(
        load_splits(create_image_tree(&[("train/a", 1), ("train/b", 1), ("test/c", 1)]), 0),
        "class 'c'",
    );
    assert_error_contains(load_splits(create_image_tree(&[]).path().join("missing"), 0), "no such file");
}

#[test]
fn validation_split_is_stratified_and_seeded() {
    let root = create_image_tree(&[("common", 100), ("rare", 5), ("single", 1)]);
    let DatasetSplits { train, validation, .. } = load_splits(&root, 0).unwrap();
    assert_eq!([&train, &validation].map(Dataset::class_counts), [[90, 4, 1], [10, 1, 0]]);
    assert_eq!(collect_names(&validation), collect_names(&load_splits(&root, 0).unwrap().validation));
    assert_ne!(collect_names(&validation), collect_names(&load_splits(&root, 1).unwrap().validation));
}

#[test]
fn validation_split_keeps_copies_and_recordings_together() {
    let root = create_image_tree(&[("a/one", 6), ("a/two", 6), ("a/three", 6), ("b/only", 20), ("c", 10)]);
    for index in 0..10 {
        fs::copy(root.path().join(format!("c/{index}.PNG")), root.path().join(format!("c/copy{index}.png"))).unwrap();
    }
    for seed in 0..4 {
        let DatasetSplits { train, validation, .. } = load_splits(&root, seed).unwrap();
        let validation_names = collect_names(&validation);
        assert_eq!(validation.class_counts(), [6, 2, 2]);
        assert_eq!(validation_names[..6].iter().map(|name| Path::new(name).parent()).collect::<BTreeSet<_>>().len(), 1);
        assert!(validation_names[6].ends_with("only/18.PNG") && validation_names[7].ends_with("only/19.PNG"));
        assert_eq!(validation.content_hash(8), validation.content_hash(9));
        assert!((0..train.len()).all(|index| train.content_hash(index) != validation.content_hash(8)));
    }
}

#[test]
fn format_inference_limits_size_and_preserves_color() {
    let root = tempdir().unwrap();
    write_frame(root.path(), "a/0.png", &create_constant_frame(Size::new(640, 20), 1, Levels::U8, 1.0));
    write_frame(root.path(), "a/1.png", &create_constant_frame(Size::new(640, 20), 1, Levels::U8, 2.0));
    write_frame(root.path(), "b/0.png", &read_fixture_image("rgb.png"));
    let format = *load_splits(&root, 0).unwrap().train.format();
    assert_eq!((format.size, format.color), (Size::new(320, 10), Color::Rgb));
}

#[test]
fn range_of_16_bit_frames_is_measured_on_training_split() {
    let root = tempdir().unwrap();
    for (name, value) in [("train/a/0.png", 7000.0), ("train/b/0.png", 8020.0), ("test/a/0.png", 9000.0)] {
        write_frame(root.path(), name, &create_constant_frame(SIZE, 1, THERMAL_RANGE, value));
    }
    write_frame(root.path(), "train/b/preview.png", &read_fixture_image("rgb.png"));
    let DatasetSplits { test, skipped, .. } = load_splits(&root, 0).unwrap();
    assert_eq!(test.unwrap().load_frame(0), create_constant_frame(SIZE, 1, THERMAL_RANGE, 9000.0));
    assert!(skipped[0].reason.contains("8-bit where 16-bit"));
}

/// Returns one frame of a static scene, with noise and exposure that depend on `frame_index`.
fn create_video_frame(scene: u64, frame_index: u64) -> Frame {
    let (mut frame, noise) = (
        create_noise_frame(Size::new(6, 6), scene).resize(Size::new(32, 24)),
        create_noise_frame(Size::new(32, 24), 1000 + frame_index),
    );
    frame
        .values
        .iter_mut()
        .zip(noise.values)
        .for_each(|(value, noise)| *value = 0.8 * *value + noise / 40.0 + (frame_index % 9) as f32);
    frame
}

#[test]
fn validation_split_keeps_near_duplicates_together() {
    let root = tempdir().unwrap();
    for frame_index in 0..200 {
        write_frame(
            root.path(),
            &format!("many/{frame_index}.png"),
            &create_video_frame(frame_index % 40, frame_index),
        );
    }
    (0..30).for_each(|frame_index| {
        write_frame(root.path(), &format!("one/{frame_index}.png"), &create_video_frame(99, frame_index))
    });
    for seed in 0..4 {
        let collect_frame_indices = |dataset| {
            Vec::from_iter(
                collect_names(dataset)
                    .iter()
                    .map(|name| name.rsplit(['/', '.']).nth(1).unwrap().parse::<u64>().unwrap()),
            )
        };
        let DatasetSplits { validation, .. } = load_splits(&root, seed).unwrap();
        let validation_indices = collect_frame_indices(&validation);
        assert_eq!(BTreeSet::from_iter(validation_indices[..20].iter().map(|frame_index| frame_index % 40)).len(), 4);
        assert_eq!(validation_indices[20..], [27, 28, 29]);
    }
}

#[test]
fn summarize_counts_near_duplicates_between_splits() {
    let root = tempdir().unwrap();
    for (split, scenes, frame_index) in [("train", 0..300, 0), ("val", 300..310, 1), ("test", 260..330, 2)] {
        scenes.for_each(|scene| {
            write_frame(
                root.path(),
                &format!("{split}/{}/{scene}.png", scene % 2),
                &create_video_frame(scene, 500 * frame_index + scene),
            )
        });
    }
    assert_eq!(
        Vec::from_iter(summarize_dataset(&root).unwrap().splits.iter().map(|split| split.near_duplicate_count)),
        [None, Some(0), Some(40)]
    );
}

#[test]
fn class_names_match_in_any_unicode_normalization() {
    let data = load_splits(create_image_tree(&[("train/caf\u{e9}", 1), ("train/tea", 1), ("test/cafe\u{301}", 1)]), 0)
        .unwrap();
    assert_eq!(data.test.unwrap().class_counts(), [1, 0]);
}

#[test]
fn loading_resizes_without_cropping() {
    let root = tempdir().unwrap();
    let mut wide = create_constant_frame(Size::new(64, 8), 1, Levels::U8, 0.0);
    wide.values.chunks_mut(64).for_each(|row| row[56..].fill(255.0));
    write_frame(root.path(), "a/wide.png", &wide);
    (0..2).for_each(|seed| {
        write_frame(root.path(), &format!("b/{seed}.png"), &create_noise_frame(Size::new(8, 8), seed))
    });
    let summary = summarize_dataset(&root).unwrap();
    assert_eq!(Vec::from_iter(summary.sizes.iter().map(|entry| (entry.size.width, entry.count))), [(8, 2), (64, 1)]);
    assert!(summary.splits[0].dataset.load_frame(0).values.chunks(8).all(|row| row[0] == 0.0 && row[7] > 200.0));
}
