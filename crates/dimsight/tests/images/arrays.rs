use std::collections::BTreeSet;
use std::fs;

use dimsight::data::{Array, Arrays, Data, DatasetSummary, Labelled, LoadOptions, Source};
use dimsight::error::{Error, Result};
use dimsight::frame::{Color, Format, Levels, SampleType, Size};
use dimsight::progress::Listener;
use tempfile::tempdir;

use crate::{
    SILENT, assert_error_contains, collect_class_names, collect_names, create_noise_frame, expected_third_image,
    fixture_path, load_splits, summarize_dataset, write_file,
};

const SIZE: Size = Size::new(4, 2);

fn encode_npy(descr: &str, shape: &str, values: &[u8]) -> Vec<u8> {
    let header = format!("{{'descr': '{descr}', 'fortran_order': False, 'shape': ({shape}), }}\n");
    [b"\x93NUMPY\x01\x00", &(header.len() as u16).to_le_bytes()[..], header.as_bytes(), values].concat()
}

fn generate_bytes(count: usize, seed: u64) -> Vec<u8> {
    create_noise_frame(Size::new(count, 1), seed).values.iter().map(|&value| value as u8).collect()
}

fn create_labeled(images: Array, labels: &[i64]) -> Labelled {
    Labelled { images, labels: Array::new(&[labels.len()], labels).unwrap(), groups: None }
}

fn summarize_arrays(train: Labelled, test: Option<Labelled>) -> Result<DatasetSummary> {
    Source::from_arrays(Arrays { train, validation: None, test, classes: None })?
        .summarize(&LoadOptions::default(), SILENT)
}

#[test]
fn npz_reader_accepts_any_axis_and_byte_order() {
    let keras = summarize_dataset(fixture_path("keras.npz")).unwrap();
    assert_eq!(
        (keras.format, &keras.classes[..]),
        (Format::new(SIZE, Color::Rgb, Levels::U8), &["2".to_string(), "10".into()][..])
    );
    assert_eq!(
        (collect_class_names(&keras.splits[0].dataset), collect_class_names(&keras.splits[1].dataset)),
        (vec!["10", "2", "10", "2"], vec!["2", "2", "10", "2"])
    );
    for split in keras.splits {
        assert_eq!(split.dataset.load_frame(2).values, expected_third_image(3, |value| 100.0 + value));
    }
    let string_dataset = &summarize_dataset(fixture_path("words.npz")).unwrap().splits[0].dataset;
    assert_eq!(collect_class_names(string_dataset), ["é", "dog", "é", "dog"]);
    assert_eq!(string_dataset.load_frame(2).values, expected_third_image(1, |value| (100.0 + value) / 8.0));
}

#[test]
fn npy_in_class_directory_is_frame_or_recording() {
    let root = tempdir().unwrap();
    write_file(root.path(), "a/stack.NPY", fs::read(fixture_path("stack.npy")).unwrap());
    write_file(root.path(), "b/frame.npy", fs::read(fixture_path("frame.npy")).unwrap());
    write_file(root.path(), "b/three.npy", encode_npy("<u2", "3, 2, 4", &[28; 48]));
    write_file(root.path(), "b/objects.npy", encode_npy("|O", "2, 4", &[0; 8]));
    write_file(root.path(), "b/huge.npy", encode_npy("|u1", "4000000000, 30000, 30000", &[0; 8]));
    let DatasetSummary { splits, skipped, format, .. } = summarize_dataset(&root).unwrap();
    let dataset = &splits[0].dataset;
    assert_eq!(
        (dataset.class_counts(), format.levels),
        (vec![4, 4], Levels { sample: SampleType::U16, black: 7000.0, white: 7196.0 })
    );
    assert!(
        [2, 4].iter().all(|&index| dataset.load_frame(index).values == expected_third_image(1, |value| 7100.0 + value))
    );
    assert!(dataset.name(2).ends_with("stack.NPY#2") && dataset.name(4).ends_with("frame.npy"));
    assert!(skipped[0].reason.contains("too short") && skipped[1].reason.contains("Python objects"), "{skipped:?}");
    fs::remove_dir_all(root.path().join("a")).and_then(|()| fs::remove_file(root.path().join("b/frame.npy"))).unwrap();
    assert_error_contains(summarize_dataset(&root), "three gray frames or one in color");
}

#[test]
fn validation_split_keeps_array_groups_together() {
    let root = tempdir().unwrap();
    for seed in 0..8 {
        write_file(
            root.path(),
            &format!("{}/{seed}.npy", seed % 2),
            encode_npy("|u1", "6, 5, 5", &generate_bytes(150, seed)),
        );
    }
    let validation_names = collect_names(&load_splits(&root, 0).unwrap().validation);
    assert_eq!(
        (
            validation_names.len(),
            BTreeSet::from_iter(validation_names.iter().map(|name| &name[..name.len() - 2])).len()
        ),
        (12, 2)
    );

    let (images, labels) =
        (Array::new(&[40, 5, 5], &generate_bytes(1000, 0)).unwrap(), Array::from_names(&["x", "y"].repeat(20)));
    let groups = Array::new(&[40], &Vec::from_iter((0..40).map(|index| index / 8))).ok();
    let source = Source::from_arrays(Arrays {
        train: Labelled { images, labels, groups },
        validation: None,
        test: None,
        classes: None,
    });
    let validation_names =
        collect_names(&source.unwrap().load_training_splits(&LoadOptions::default(), SILENT).unwrap().validation);
    let rows: Vec<usize> = validation_names.iter().map(|name| name["x#".len()..].parse().unwrap()).collect();
    assert!(rows.len() == 8 && rows.iter().all(|row| row / 8 == rows[0] / 8), "{rows:?}");
}

#[test]
fn npy_reader_pairs_images_with_one_hot_labels() {
    let root = tempdir().unwrap();
    write_file(root.path(), "train/x.npy", encode_npy("|u1", "3, 5, 5", &generate_bytes(75, 0)));
    write_file(root.path(), "train/y.npy", encode_npy("|b1", "3, 2", &[0, 1, 1, 0, 0, 1]));
    write_file(root.path(), "test_images.npy", encode_npy("|u1", "1, 5, 5", &generate_bytes(25, 1)));
    write_file(root.path(), "classes.npy", encode_npy("|S3", "2,", b"no\0yes"));
    assert_error_contains(summarize_dataset(&root), "test_images.npy: has no labels");
    write_file(root.path(), "test_labels.npy", encode_npy("|u1", "1,", &[1]));
    let splits = summarize_dataset(&root).unwrap().splits;
    assert_eq!(
        (collect_class_names(&splits[0].dataset), collect_class_names(&splits[1].dataset)),
        (vec!["yes", "no", "yes"], vec!["yes"])
    );
    write_file(root.path(), "train/y.npy", encode_npy("|b1", "3, 2", &[0, 1, 1, 1, 0, 1]));
    assert_error_contains(summarize_dataset(&root), "row 1 is not one-hot");
}

#[test]
fn array_reader_rejects_ambiguous_shapes() {
    for (shape, expected_message) in [
        (&[2, 784][..], "2x784, which does not determine the image size"),
        (&[2, 3, 8, 3], "first or last"),
        (&[2, 8, 8, 4], "1 or 3 channels"),
        (&[8, 8, 2], "for 2 labels"),
        (&[2, 0, 8], "empty"),
    ] {
        let images = Array::new(shape, &vec![0u8; shape.iter().product()]).unwrap();
        assert_error_contains(summarize_arrays(create_labeled(images, &[0, 1]), None), expected_message);
    }
    let (images, labels) = (Array::new(&[2, 1, 1], &[0u8, 1]).unwrap(), Array::new(&[2], &[0.5, 1.0]).unwrap());
    assert_error_contains(summarize_arrays(Labelled { images, labels, groups: None }, None), "not measurements");
    assert_error_contains(Array::new(&[2, 2], &[0u8]).map(drop), "cannot create a 2x2 array");
}

#[test]
fn array_reader_converts_range_only_with_known_scale() {
    let create_float_array = |values: [f32; 2]| Array::new(&[1, 1, 2], &values).unwrap();
    let read_as_u8 = |array: Array| {
        let source = Source::from_arrays(Arrays {
            train: create_labeled(array, &[0]),
            validation: None,
            test: None,
            classes: None,
        })?;
        let format = Format::new(Size::new(2, 1), Color::Gray, Levels::U8);
        Ok(source.load_eval_split(&format, &["0".into()], SILENT)?.dataset.load_frame(0).values)
    };
    for array in [
        create_float_array([0.2, 1.0]),
        create_float_array([51.0, 255.0]),
        Array::new(&[1, 1, 2], &[51i64, 255]).unwrap(),
    ] {
        assert_eq!(read_as_u8(array).unwrap(), [51.0, 255.0]);
    }
    assert_error_contains(read_as_u8(create_float_array([-0.3, 1.7])), "scale is unknown");
    let [fractions, levels] =
        [[0.2, 0.9], [51.0, 230.0]].map(|values| create_labeled(create_float_array(values), &[0]));
    assert_error_contains(summarize_arrays(fractions.clone(), Some(levels.clone())), "scale both alike");
    assert_error_contains(summarize_arrays(levels, Some(fractions)), "scale both alike");
    let signed = summarize_arrays(create_labeled(Array::new(&[1, 1, 2], &[-5i16, 40]).unwrap(), &[0]), None).unwrap();
    assert_eq!(signed.format.levels, Levels { sample: SampleType::F32, black: -5.0, white: 40.0 });
}

#[test]
fn parquet_reader_skips_invalid_rows() {
    let root = tempdir().unwrap();
    for name in ["data/train-00000-of-00002", "data/train-00001-of-00002", "data/test-00000-of-00001"] {
        write_file(root.path(), &format!("{name}.parquet"), fs::read(fixture_path("snappy.parquet")).unwrap());
    }
    let DatasetSummary { splits, skipped, classes, .. } = summarize_dataset(&root).unwrap();
    assert_eq!(
        (classes, collect_class_names(&splits[0].dataset)),
        (vec!["dog".into(), "cat".into()], ["cat", "dog"].repeat(4))
    );
    assert_eq!(
        (splits[1].name, splits[0].dataset.load_frame(6).values),
        ("test", expected_third_image(3, |value| 100.0 + value))
    );
    let expected =
        ["00002.parquet#4: the row contains no image", "#5: not a PNG", "#6: the row has no label"].repeat(2);
    assert_eq!(skipped.len(), 9);
    assert!(
        skipped.iter().zip(expected).all(|(row, expected_message)| row.to_string().contains(expected_message)),
        "{skipped:?}"
    );
    let [snappy, zstd] =
        ["snappy", "zstd"].map(|codec| summarize_dataset(fixture_path(&format!("{codec}.parquet"))).unwrap());
    assert!((0..4).all(|index| snappy.splits[0].dataset.load_frame(index) == zstd.splits[0].dataset.load_frame(index)));
}

#[test]
fn readers_reject_truncated_archives() {
    let root = tempdir().unwrap();
    for name in ["keras.npz", "words.npz", "snappy.parquet"] {
        let bytes = fs::read(fixture_path(name)).unwrap();
        for length in (0..bytes.len()).step_by(37) {
            write_file(root.path(), name, &bytes[..length]);
            assert_error_contains(summarize_dataset(root.path().join(name)), name);
        }
    }
}

#[test]
fn npy_reader_detects_splits_and_group_columns() {
    let root = tempdir().unwrap();
    for (directory, count) in [("train2017", 60), ("eval0", 2)] {
        let labels = Vec::from_iter((0..count).map(|row| row % 2));
        let pixels = generate_bytes(25 * usize::from(count), count.into());
        write_file(root.path(), &format!("{directory}/x.npy"), encode_npy("|u1", &format!("{count}, 5, 5"), &pixels));
        write_file(root.path(), &format!("{directory}/y.npy"), encode_npy("|u1", &format!("{count},"), &labels));
    }
    write_file(
        root.path(),
        "train2017/Subject_ID.npy",
        encode_npy("|u1", "60,", &Vec::from_iter((0..60).map(|row| row / 6))),
    );
    write_file(root.path(), "train2017/camera.npy", encode_npy("|u1", "3, 3", &[2; 9]));
    assert_eq!(summarize_dataset(&root).unwrap().layout, "NumPy arrays: 60 train, 2 test; grouped by subjectid");
    let get_subject = |name: &String| name.rsplit('#').next().unwrap().parse::<usize>().unwrap() / 6;
    let validation_names = collect_names(&load_splits(&root, 0).unwrap().validation);
    assert_eq!((validation_names.len(), BTreeSet::from_iter(validation_names.iter().map(get_subject)).len()), (6, 1));
}

#[test]
fn errors_of_arrays_in_memory_name_no_file() {
    let create_arrays = |shape: &[usize]| create_labeled(Array::new(shape, &[0u8; 8]).unwrap(), &[0, 0]);
    let shape_error = summarize_arrays(create_arrays(&[2, 2, 2]), Some(create_arrays(&[2, 4]))).unwrap_err();
    assert!(matches!(shape_error, Error::InvalidData { .. }), "{shape_error:?}");
    assert!(shape_error.to_string().starts_with("x_test: the array's shape is 2x4"), "{shape_error}");

    let arrays = Arrays { train: create_arrays(&[2, 2, 2]), validation: None, test: None, classes: None };
    let class_error =
        Source::from_arrays(arrays).unwrap().load_training_splits(&LoadOptions::default(), SILENT).unwrap_err();
    assert!(class_error.to_string().starts_with("every training image"), "{class_error}");
}

#[test]
fn every_reader_propagates_cancellation() {
    struct CancellingListener;
    impl Listener for CancellingListener {
        fn is_cancelled(&self) -> bool {
            true
        }
    }
    let root = tempdir().unwrap();
    write_file(root.path(), "a/0.png", fs::read(fixture_path("rgb.png")).unwrap());
    write_file(root.path(), "b/0.png", fs::read(fixture_path("rgb.png")).unwrap());
    for path in
        ["keras.npz", "snappy.parquet", "svhn-plain.mat"].map(fixture_path).into_iter().chain([root.path().into()])
    {
        let source = Data::from(&path).into_source(SILENT).unwrap();
        let result = source.load_training_splits(&LoadOptions::default(), &CancellingListener);
        assert!(matches!(result, Err(Error::Cancelled)), "{}: {result:?}", path.display());
    }
}
