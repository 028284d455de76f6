use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use dimsight::data::{Dataset, EvalSplit, Source};
use dimsight::frame::{Color, Format, Levels, Size};
use tempfile::{TempDir, tempdir};

use crate::{
    SILENT, assert_error_contains, collect_names, create_noise_frame, fixture_path, load_splits, read_fixture_image,
    summarize_dataset, write_file, write_frame,
};

const IMAGE_SIZE: Size = Size::new(12, 8);

fn format_annotation(size: Size, objects: &[(&str, [i32; 4])]) -> String {
    let part =
        "<part><name>hand</name><bndbox><xmin>1</xmin><ymin>1</ymin><xmax>2</xmax><ymax>2</ymax></bndbox></part>";
    let objects = objects.iter().map(|(class, [left, top, right, bottom])| {
        let corners = format!("<xmin>{left}</xmin><ymin>{top}</ymin><xmax>{right}</xmax><ymax>{bottom}</ymax>");
        format!("<object>{part}\n<name>{class}</name><bndbox>{corners}</bndbox></object>\n")
    });
    let size = format!("<size><width>{}</width><height>{}</height></size>", size.width, size.height);
    format!("<annotation>\n<filename>stale.jpg</filename>{size}{}</annotation>\n", objects.collect::<String>())
}

/// Creates images that each have a `cat` and a `dog` object, and a segmentation mask of the same name.
fn create_voc_tree(dataset_directory: &str, count: u64) -> TempDir {
    let root = tempdir().unwrap();
    for index in 0..count {
        write_frame(
            root.path(),
            &format!("{dataset_directory}/JPEGImages/{index}.png"),
            &create_noise_frame(IMAGE_SIZE, index),
        );
        write_frame(
            root.path(),
            &format!("{dataset_directory}/SegmentationClass/{index}.png"),
            &create_noise_frame(IMAGE_SIZE, 999),
        );
        let annotation = format_annotation(IMAGE_SIZE, &[("cat", [2, 3, 4, 4]), ("dog", [6, 1, 12, 8])]);
        write_file(root.path(), &format!("{dataset_directory}/Annotations/{index}.xml"), annotation);
    }
    root
}

fn load_crops(root: &Path, size: Size, class: &str) -> EvalSplit {
    let format = Format::new(size, Color::Gray, Levels::U8);
    Source::open(root).unwrap().load_eval_split(&format, &[class.into()], SILENT).unwrap()
}

#[test]
fn validation_split_keeps_crops_of_one_image_together() {
    let root = create_voc_tree(".", 20);
    for seed in 0..4 {
        let data = load_splits(&root, seed).unwrap();
        assert_eq!(data.train.format().size, Size::new(96, 96));
        assert_eq!(data.train.classes(), ["cat", "dog"]);
        assert_eq!(data.validation.class_counts(), [2, 2]);
        let collect_image_names = |dataset| {
            collect_names(dataset).into_iter().map(|name| name[..name.len() - 2].to_string()).collect::<BTreeSet<_>>()
        };
        assert!(collect_image_names(&data.train).is_disjoint(&collect_image_names(&data.validation)));
    }
}

#[test]
fn voc_reader_takes_splits_from_image_sets() {
    let root = create_voc_tree("VOCdevkit/VOC2007", 8);
    for (list, lines) in
        [("trainval", "0\n1\n2\n3\n"), ("val", "\u{feff}3\r\n\r\n"), ("Test", "4.png\n5\n6\n99"), ("cat_test", "7 1")]
    {
        write_file(root.path(), &format!("VOCdevkit/VOC2007/ImageSets/Main/{list}.txt"), lines);
    }
    let data = load_splits(&root, 0).unwrap();
    assert_eq!([&data.train, &data.validation, &data.test.unwrap()].map(Dataset::len), [6, 2, 6]);
    assert!(data.skipped.len() == 1 && data.skipped[0].reason.contains("such as 99"), "{:?}", data.skipped);
    assert!(Source::open(&root).unwrap().describe_layout().contains("without 1 images"));
}

#[test]
fn voc_reader_uses_one_based_boxes_in_any_dialect() {
    let (root, image) = (tempdir().unwrap(), create_noise_frame(IMAGE_SIZE, 0));
    write_frame(root.path(), "Photo.png", &image);
    let clean = format_annotation(IMAGE_SIZE, &[("café crème", [2, 3, 4, 4])]);
    let utf16 = format!("\u{feff}<?xml version=\"1.0\" encoding=\"UTF-16\"?>{clean}");
    for bytes in [
        clean.clone().into_bytes(),
        format!("\u{feff}\r\n<?xml version=\"1.0\"?>{}", clean.replace('\n', "\r\n")).into_bytes(),
        utf16.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        clean.replace("object>", "Object>").replace("</xmax>", ",0 </xmax>").replace("<name>", "<name> ").into_bytes(),
        format_annotation(IMAGE_SIZE, &[("café crème", [4, 4, 2, 3])]).into_bytes(),
        format_annotation(Size::new(24, 16), &[("café crème", [3, 5, 8, 8])]).into_bytes(),
        format_annotation(Size::new(0, 0), &[("café crème", [2, 3, 4, 4])]).into_bytes(),
    ] {
        write_file(root.path(), "photo.XML", bytes);
        let EvalSplit { dataset, skipped, .. } = load_crops(root.path(), Size::new(3, 2), "café crème");
        assert_eq!((dataset.len(), skipped.len()), (1, 0));
        assert_eq!(dataset.load_frame(0).values, [&image.values[25..28], &image.values[37..40]].concat());
    }
    write_file(root.path(), "photo.XML", Vec::from_iter(clean.chars().map(|character| character as u8)));
    assert_error_contains(summarize_dataset(&root), "save the file as UTF-8");
}

#[test]
fn voc_reader_applies_exif_orientation_to_boxes() {
    let (root, stored) = (tempdir().unwrap(), read_fixture_image("orientation-1.jpg"));
    write_file(root.path(), "photo.xml", format_annotation(stored.size, &[("dot", [1, 2, 1, 2])]));
    for orientation in 5..=8 {
        fs::copy(fixture_path(&format!("orientation-{orientation}.jpg")), root.path().join("photo.jpg")).unwrap();
        assert_eq!(load_crops(root.path(), Size::new(1, 1), "dot").dataset.load_frame(0).values, [stored.values[3]]);
    }
}

#[test]
fn voc_reader_reports_invalid_annotations() {
    let root = create_voc_tree(".", 6);
    let format_cat_annotation = |corners| format_annotation(IMAGE_SIZE, &[("cat", corners)]);
    write_file(root.path(), "Annotations/0.xml", "<annotation><object>");
    write_file(root.path(), "Annotations/1.xml", format_cat_annotation([20, 1, 30, 5]));
    write_file(root.path(), "Annotations/2.xml", format_cat_annotation([1, 1, 77, 5]).replace("77", "wide"));
    write_file(root.path(), "Annotations/3.xml", format_annotation(Size::new(50, 50), &[("cat", [1, 1, 5, 5])]));
    write_file(root.path(), "Annotations/lost.xml", format_cat_annotation([1, 1, 5, 5]));
    let skipped: Vec<_> = load_splits(&root, 0).unwrap().skipped.iter().map(ToString::to_string).collect();
    let expected =
        ["0.xml: not valid XML", "no readable xmax", "image is missing", "1.png#0: the box lies", "for 50x50"];
    assert_eq!(skipped.len(), expected.len());
    assert!(
        skipped.iter().zip(expected).all(|(line, expected_message)| line.contains(expected_message)),
        "{skipped:?}"
    );
    fs::remove_dir_all(root.path().join("JPEGImages")).unwrap();
    assert_error_contains(load_splits(&root, 0), "no annotation file has a usable object");
}

#[test]
fn class_directories_take_precedence_over_voc_files() {
    let root = tempdir().unwrap();
    for (seed, class) in [(0, "day"), (1, "night")] {
        write_frame(root.path(), &format!("{class}/0.png"), &create_noise_frame(IMAGE_SIZE, seed));
        write_file(root.path(), &format!("{class}/0.xml"), format_annotation(IMAGE_SIZE, &[("cat", [1, 1, 5, 5])]));
    }
    assert_eq!(load_splits(&root, 0).unwrap().train.classes(), ["day", "night"]);
}
