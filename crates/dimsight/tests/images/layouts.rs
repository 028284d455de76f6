//! Directory layouts that must not be misread.

use std::collections::BTreeSet;

use dimsight::data::{Array, Arrays, Image, Images, Labelled, LoadOptions, Source, UnlabeledSplits};
use dimsight::frame::Size;
use tempfile::{TempDir, tempdir};
use tiff::encoder::{TiffEncoder, colortype::Gray8};

use crate::{
    SILENT, assert_error_contains, collect_names, create_noise_frame, load_splits, summarize_data, summarize_dataset,
    write_file, write_frame,
};

const SIZE: Size = Size::new(6, 6);

/// Creates two distinct images in each of the space-separated directories. A `*` expands to `cat` and `dog`.
fn create_tree(directories: &str) -> TempDir {
    let root = tempdir().unwrap();
    let expand_wildcard = |name: &str| BTreeSet::from(["cat", "dog"].map(|class| name.replace('*', class)));
    for (directory, index) in directories.split(' ').flat_map(expand_wildcard).zip(0..) {
        for seed in [2 * index, 2 * index + 1] {
            write_frame(root.path(), &format!("{directory}/img{seed}.png"), &create_noise_frame(SIZE, seed));
        }
    }
    root
}

#[test]
fn split_directories_are_not_classes() {
    for directories in [
        "training/* testing/*",
        "train/* eval/*",
        "train2017/* test2017/*",
        "TrainSet/* PublicTest/*",
        "seg_train/seg_train/* seg_test/seg_test/* seg_pred/seg_pred",
        "archive/data/train/* archive/data/test/*",
        "*/train */test",
        "* test/*",
    ] {
        assert_eq!(summarize_data(create_tree(directories)), "cat dog: train 4, test 4", "{directories}");
    }
    for directories in ["training testing", "train/train test/test", "train_images val_images samples"] {
        assert_error_contains(
            summarize_dataset(create_tree(directories).path()),
            "the nearest layout is a directory for each class",
        );
    }
    assert_error_contains(
        summarize_dataset(create_tree("fold1/train/* fold1/test/* fold2/train/* fold2/test/*").path()),
        "fold1 has split",
    );
    assert_error_contains(
        summarize_dataset(create_tree("images/train images/val masks/train masks/val").path()),
        "per-pixel labels",
    );
}

#[test]
fn classes_may_contain_split_keywords() {
    for (directories, expected) in [
        ("test_tube train", "test_tube train: all 4"),
        ("valid invalid", "invalid valid: all 4"),
        ("negative_test positive_test", "negative_test positive_test: all 4"),
        ("car/clip test_tube/clip train/clip", "car test_tube train: all 6"),
        ("*/test1 */test2", "cat dog: all 8"),
        ("train/train train/test_tube dev/train", "test_tube train: train 4, validation 2"),
    ] {
        assert_eq!(summarize_data(create_tree(directories)), expected);
    }
}

#[test]
fn directories_of_one_split_are_merged_unless_they_overlap() {
    let root = create_tree("train1/* train2/* test/* eval/*");
    assert_eq!(summarize_data(&root), "cat dog: train 8, test 8");
    assert!(summarize_dataset(&root).unwrap().layout.ends_with("the test split is eval and test"));
    assert_error_contains(summarize_dataset(create_tree("trainval/* val/*").path()), "trainval and val overlap");
}

#[test]
fn detection_rejects_unsupported_label_files() {
    for (name, content) in [
        ("info.labels", "{}"),
        ("labels.xlsx", ""),
        ("export.json", r#"[{"image": "/upload/0a-img0.png", "choice": "a"}, {"image": "/upload/0b-img1.png"}]"#),
        ("cvat.xml", r#"<annotations><track label="cat"/></annotations>"#),
        ("day1/img0.json", r#"{"shapes": [{"label": "cat"}]}"#),
        ("labels.csv", "file,label\nimg0.png,cat\nimg1.png,dog,tabby"),
        ("pets.csv", "file,label\nimg0.png,cat\nimg1.png,dog"),
    ] {
        let root = create_tree("day1 day2");
        write_file(root.path(), name, content);
        assert_error_contains(summarize_dataset(&root), name.rsplit('/').next().unwrap());
    }
}

#[test]
fn detection_counts_unrelated_files_as_ignored() {
    let root = create_tree("*");
    for (name, content) in [
        ("README.md", "labels of img0.png and img1.png"),
        (".DS_Store", ""),
        ("cat/Thumbs.db", ""),
        ("config.json", r#"{"classes": ["cat", "dog"]}"#),
        ("cat/img0.json", r#"{"exposure": 3}"#),
        ("classes.csv", "0,cat\n1,dog"),
        ("train_log.csv", "epoch,loss\n1,0.5"),
        ("metadata.csv", "file,width,height\nimg0.png,6,6\nimg1.png,6,6"),
        ("dog/frame.DAT", ""),
    ] {
        write_file(root.path(), name, content);
    }
    assert_eq!(summarize_data(&root), "cat dog: all 4");
    assert_eq!(summarize_dataset(&root).unwrap().ignored.to_string(), "3 .csv, 2 .json, 1 .dat");
    write_file(root.path(), "metadata.csv", "file,exposure\nimg0.png,0.5\nimg1.png,0.7");
    assert_eq!(summarize_data(&root), "cat dog: all 4");

    let root = tempdir().unwrap();
    write_file(root.path(), "cat/frame.dat", "");
    assert_error_contains(summarize_dataset(&root), "1 .dat");
    assert_error_contains(UnlabeledSplits::fetch(root.path(), SILENT).map(drop), "1 .dat");
}

#[test]
fn csv_reader_combines_table_with_directories() {
    let root = create_tree("train test");
    write_file(root.path(), "labels.csv", "file,label\nimg0.png,a\nimg1.png,b\nimg2.png,a\nimg3.png,b");
    assert_eq!(summarize_data(&root), "a b: train 2, test 2");

    let root = create_tree("p1 p2 p3");
    write_file(root.path(), "labels.csv", "file,label\nimg0.png,a\nimg2.png,a\nimg4.png,b");
    assert_eq!(summarize_data(&root), "a b: all 3");

    let root = create_tree("*");
    write_file(root.path(), "metadata.csv", "file,split\nimg0.png,train\nimg1.png,test\nimg2.png,train\nimg3.png,eval");
    assert_eq!(summarize_data(&root), "cat dog: train 2, test 2");
}

#[test]
fn unlabeled_splits_fail_only_on_unreadable_image_data() {
    let root = create_tree("DIV2K_train_HR DIV2K_valid_HR");
    write_file(root.path(), "info.labels", "{}");
    assert_eq!(UnlabeledSplits::fetch(root.path(), SILENT).unwrap().select_eval_split().1, "validation");
    write_file(root.path(), "data.npz", [0; 9000]);
    assert_error_contains(UnlabeledSplits::fetch(root.path(), SILENT).map(drop), "data.npz");
}

#[test]
fn validation_split_respects_group_columns() {
    let root = tempdir().unwrap();
    (0..60).for_each(|row| write_frame(root.path(), &format!("{row}.png"), &create_noise_frame(SIZE, row)));
    type FormatCells = fn(usize) -> String;
    let cases: [(&str, FormatCells, &str); 4] = [
        ("Location", |row| format!("{}", row / 6), "Location"),
        ("camera,Patient ID", |row| format!("{},{}", row % 3, row / 6), "Patient ID"),
        ("site,subject,session_id", |row| format!("x,{row},{}", row / 6), "session_id"),
        ("video,site", |row| format!("{},{}", row / 3, row / 6), "site and video"),
    ];
    for (headers, format_cells, expected) in cases {
        let rows: String = (0..60).map(|row| format!("{row}.png,{},{}\n", row % 2, format_cells(row))).collect();
        write_file(root.path(), "labels.csv", format!("file,label,{headers}\n{rows}"));
        assert!(
            Source::open(&root).unwrap().describe_layout().ends_with(&format!("; grouped by {expected}")),
            "{headers}"
        );
        let get_group = |name: &String| name.rsplit(['/', '.']).nth(1).unwrap().parse::<usize>().unwrap() / 6;
        let data = load_splits(&root, 0).unwrap();
        let [train, validation] = [data.train, data.validation]
            .map(|dataset| BTreeSet::from_iter(collect_names(&dataset).iter().map(get_group)));
        assert!(!validation.is_empty() && train.is_disjoint(&validation), "{headers}");
    }
    write_file(root.path(), "labels.csv", "file,scene\n0.png,beach\n1.png,street");
    assert_eq!(summarize_data(&root), "beach street: all 2");
}

#[test]
fn multi_page_tiff_is_one_recording() {
    let root = tempdir().unwrap();
    let files = [0, 1, 2, 3, 4, 5].map(|index: u64| {
        let (name, mut buffer) = (format!("{}/{index}.tif", index % 2), std::io::Cursor::new(Vec::new()));
        let mut encoder = TiffEncoder::new(&mut buffer).unwrap();
        for page in 0..4 {
            let pixels =
                Vec::from_iter(create_noise_frame(SIZE, 4 * index + page).values.iter().map(|&value| value as u8));
            encoder.write_image::<Gray8>(6, 6, &pixels).unwrap();
        }
        write_file(root.path(), &name, buffer.into_inner());
        Image::File(root.path().join(name))
    });
    let labels = Array::new(&[6], &[0u8, 1, 0, 1, 0, 1]).unwrap();
    let train = Labelled { images: Images::List(files.into()), labels, groups: None };
    let list = Source::from_arrays(Arrays { train, validation: None, test: None, classes: None });
    for source in [Source::open(&root), list] {
        let data = source.unwrap().load_training_splits(&LoadOptions::default(), SILENT).unwrap();
        assert_eq!([data.train.class_counts(), data.validation.class_counts()], [[8, 8], [4, 4]]);
        assert!(data.validation.name(3).ends_with(".tif#3"));
    }
    let splits = UnlabeledSplits::fetch(root.path(), SILENT).unwrap();
    let (pages, _) = splits.select_eval_split();
    assert_eq!((pages.len(), pages.load_frame(2).unwrap()), (24, create_noise_frame(SIZE, 2)));
}

#[test]
#[cfg(target_os = "linux")]
fn non_utf8_class_names_stay_distinct() {
    use std::os::unix::ffi::OsStrExt;
    let root = create_tree("*");
    for (class, bytes) in [("cat", b"\xe8"), ("dog", b"\xe9")] {
        std::fs::rename(root.path().join(class), root.path().join(std::ffi::OsStr::from_bytes(bytes))).unwrap();
    }
    assert_eq!(summarize_data(&root), r"\xe8 \xe9: all 4");
}
