use std::fs;
use std::path::Path;

use dimsight::data::{self, Dataset, LoadOptions, Source};
use dimsight::error::Result;
use dimsight::frame::{Color, Format, Levels, Size};
use tempfile::tempdir;

use crate::{SILENT, assert_error_contains, collect_class_names, fixture_path, summarize_dataset, write_file};

fn load_digits(path: impl AsRef<Path>, size: Size, color: Color) -> Result<Dataset> {
    let classes: Vec<_> = (0..10).map(|digit| digit.to_string()).collect();
    Ok(Source::open(path)?.load_eval_split(&Format::new(size, color, Levels::U8), &classes, SILENT)?.dataset)
}

fn collect_labels(dataset: &Dataset) -> Vec<usize> {
    (0..dataset.len()).map(|index| dataset.label(index)).collect()
}

#[test]
fn cifar_reader_parses_planar_rows() {
    let root = tempdir().unwrap();
    let directory = root.path().join("cifar-10-batches-bin");
    fs::create_dir(&directory).unwrap();
    let encode_row = |label: u8| [vec![label], vec![label; 1024], vec![100; 1024], vec![200; 1024]].concat();
    fs::write(directory.join("data_batch_1.bin"), [encode_row(3), encode_row(0)].concat()).unwrap();
    fs::write(directory.join("data_batch_2.bin"), [encode_row(1), encode_row(9)].concat()).unwrap();
    fs::write(directory.join("test_batch.bin"), encode_row(5)).unwrap();
    let load_dataset = |options| Source::open(&root)?.load_training_splits(&options, SILENT);
    let data = load_dataset(LoadOptions::default()).unwrap();
    assert_eq!((collect_labels(&data.train), collect_labels(&data.test.unwrap())), (vec![3, 0, 1, 9], vec![5]));
    assert_eq!(data.train.classes()[3], "cat");
    assert_eq!(data.train.load_frame(3).values, [[9.0; 1024], [100.0; 1024], [200.0; 1024]].concat());
    assert!(data.train.subset(&[3]).name(0).ends_with("data_batch_2.bin#1"));
    let small =
        load_dataset(LoadOptions { size: Some(Size::new(2, 1)), color: Some(Color::Gray), ..LoadOptions::default() })
            .unwrap();
    assert_eq!(small.train.load_frame(3).values, [84.0; 2]);

    fs::write(directory.join("test_batch.bin"), &encode_row(5)[..3000]).unwrap();
    assert_error_contains(load_dataset(LoadOptions::default()), "test_batch.bin: truncated");
    fs::write(directory.join("test_batch.bin"), encode_row(10)).unwrap();
    assert_error_contains(load_dataset(LoadOptions::default()), "label 10");
}

#[test]
fn svhn_reader_converts_matlab_layout() {
    let root = tempdir().unwrap();
    let path = root.path().join("test_32x32.mat");
    let load_dataset = |bytes: &[u8]| {
        fs::write(&path, bytes).unwrap();
        load_digits(&root, Size::new(4, 2), Color::Rgb)
    };
    for name in ["svhn-plain.mat", "svhn-compressed.mat"] {
        let mut bytes = fs::read(fixture_path(name)).unwrap();
        let dataset = load_dataset(&bytes).unwrap();
        assert_eq!(collect_labels(&dataset), [0, 1, 9, 1]);
        let expected: Vec<_> = (0..24u8).map(|index| f32::from(100 + 16 * (index / 8) + index % 8)).collect();
        assert_eq!(dataset.load_frame(2).values, expected);
        assert!((0..bytes.len()).all(|length| load_dataset(&bytes[..length]).is_err()));
        bytes[125] = 2;
        assert_error_contains(load_dataset(&bytes), "v7.3 (HDF5)");
    }
}

#[test]
fn idx_reader_validates_header_against_length() {
    let root = tempdir().unwrap();
    let load_dataset = |header: [u32; 4]| {
        let images = [header.map(u32::to_be_bytes).concat(), (0..12).collect()].concat();
        fs::write(root.path().join("t10k-images.idx3-ubyte"), images).unwrap();
        load_digits(&root, Size::new(3, 2), Color::Gray)
    };
    assert_error_contains(load_dataset([0x803, 2, 2, 3]), "put t10k-labels.idx1-ubyte beside it");
    fs::write(root.path().join("t10k-labels.idx1-ubyte"), [0, 0, 8, 1, 0, 0, 0, 2, 7, 4]).unwrap();
    let dataset = load_dataset([0x803, 2, 2, 3]).unwrap();
    assert_eq!(
        (collect_labels(&dataset), dataset.load_frame(1).values),
        (vec![7, 4], vec![6.0, 7.0, 8.0, 9.0, 10.0, 11.0])
    );
    assert_error_contains(load_dataset([0x803, u32::MAX, u32::MAX, u32::MAX]), "truncated");
    assert_error_contains(load_dataset([0x803, 1, 2, 3]), "longer than its header");
    assert_error_contains(load_dataset([0x803, 3, 2, 2]), "3 images for 2 labels");
    assert_error_contains(load_dataset([0xd03, 2, 2, 3]), "IDX array of bytes");
}

#[test]
fn sample_dataset_is_balanced() {
    let sample = data::load_sample_dataset().unwrap();
    let counts = [&sample.train, &sample.validation, sample.test.as_ref().unwrap()].map(Dataset::class_counts);
    assert_eq!(counts, [[450; 10], [50; 10], [100; 10]]);
    assert_eq!(sample.train.format().to_string(), "28x28 gray, 8-bit");
    let test = sample.test.unwrap();
    assert_eq!(test.classes()[test.label(0)], "Ankle boot");
}

#[test]
fn cifar_100_reader_uses_fine_labels() {
    let root = tempdir().unwrap();
    let encode_row = |coarse: u8, fine: u8| [vec![coarse, fine], vec![fine; 3072]].concat();
    write_file(root.path(), "cifar-100-binary/train.bin", [encode_row(0, 2), encode_row(1, 0)].concat());
    write_file(root.path(), "cifar-100-binary/test.bin", encode_row(1, 2));
    write_file(root.path(), "cifar-100-binary/fine_label_names.txt", "apple\r\nbaby\r\nbear\r\n\r\n");
    let splits = summarize_dataset(&root).unwrap().splits;
    assert_eq!(
        (collect_class_names(&splits[0].dataset), collect_class_names(&splits[1].dataset)),
        (vec!["bear", "apple"], vec!["bear"])
    );
    assert!(splits[1].dataset.load_frame(0).values.iter().all(|&value| value == 2.0));

    let pickled = tempdir().unwrap();
    write_file(pickled.path(), "cifar-10-batches-py/data_batch_1", "");
    assert_error_contains(summarize_dataset(&pickled), "Python version");
}
