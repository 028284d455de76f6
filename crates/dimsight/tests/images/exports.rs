//! The exports of labeling tools, and labels in file names.

use std::fs;
use std::path::Path;

use dimsight::data::{LoadOptions, Source};
use dimsight::frame::{Frame, Size};
use tempfile::{TempDir, tempdir};

use crate::{
    SILENT, assert_error_contains, collect_class_names, create_noise_frame, fixture_path, summarize_data,
    summarize_dataset, write_file, write_frame,
};

const SIZE: Size = Size::new(20, 10);
/// The box of every test, which starts at column 4 and row 2.
const BOX_SIZE: Size = Size::new(8, 5);

fn create_images(names: &str) -> TempDir {
    let root = tempdir().unwrap();
    names.split(',').zip(0..).for_each(|(name, seed)| write_frame(root.path(), name, &create_noise_frame(SIZE, seed)));
    root
}

/// Returns the class and the pixels of each crop of the first split.
fn load_crops(path: &Path) -> Vec<(String, Frame)> {
    let options = LoadOptions { size: Some(BOX_SIZE), ..LoadOptions::default() };
    let summary = Source::open(path).unwrap().summarize(&options, SILENT).unwrap();
    assert_eq!(summary.skipped, []);
    let dataset = &summary.splits[0].dataset;
    collect_class_names(dataset)
        .into_iter()
        .zip(0..)
        .map(|(class, index)| (class.into(), dataset.load_frame(index)))
        .collect()
}

#[test]
fn every_box_format_gives_the_same_crop() {
    let coco = r#"{"images": [{"id": "a", "file_name": "a b.png", "width": 40, "height": 20}],
        "categories": [{"id": 0, "name": "unused"}, {"id": 7, "name": "no"}],
        "annotations": [{"image_id": "a", "category_id": 7, "bbox": [8, 4, 16, 10]},
                        {"image_id": "a", "category_id": 7, "bbox": [0, 0, 40, 20], "iscrowd": 1}]}"#;
    let edge_impulse_box = r#"[{"label": "no", "x": 4, "y": 2, "width": 8, "height": 5}]"#;
    // This is a rectangle of 5x8 pixels, rotated around the box's top right corner.
    let label_studio = r#"[{"data": {"image": "/data/upload/1/0123abcd-a_b.png"}, "annotations": [
        {"result": [{"from_name": "label", "original_width": 20, "original_height": 10,
            "value": {"x": 60, "y": 20, "width": 25, "height": 80, "rotation": 90, "rectanglelabels": ["no"]}}]},
        {"was_cancelled": true, "result": []}]}]"#;
    let label_studio_min = r#"[{"image": "/data/local-files/?d=x/images/a%20b.png", "annotation_id": 1,
        "label": [{"points": [[20, 20], [60, 30], [30, 70]], "polygonlabels": ["no"]}]}]"#;
    let format_cvat =
        |shape| format!(r#"<annotations><image name="a b.png" width="20" height="10">{shape}</image></annotations>"#);
    let cases: [&[(&str, &str)]; 9] = [
        &[("annotations/instances.json", coco)],
        &[(
            "info.labels",
            &format!(r#"{{"files": [{{"path": "images/a b.png", "boundingBoxes": {edge_impulse_box}}}]}}"#),
        )],
        &[("images/bounding_boxes.labels", &format!(r#"{{"boundingBoxes": {{"a b.png": {edge_impulse_box}}}}}"#))],
        &[("project.json", label_studio)],
        &[("project.json", label_studio_min)],
        &[(
            "annotations.xml",
            &format_cvat(r#"<box label="no" xtl="5.5" ytl="0.5" xbr="10.5" ybr="8.5" rotation="90"/>"#),
        )],
        &[("annotations.xml", &format_cvat(r#"<polygon label="no" points="4,2;12,3;6,7"/>"#))],
        &[("data.yaml", "names:\r\n  0: yes\r\n  1: no\r\n"), ("labels/a b.txt", "\u{feff}1 0.4 0.45 0.4 0.5\r\n\r\n")],
        &[("classes.txt", "yes\nno"), ("images/a b.txt", "1 0.2 0.2 0.6 0.3 0.3 0.7")],
    ];
    let expected = [("no".to_string(), create_noise_frame(SIZE, 0).crop(4, 2, BOX_SIZE))];
    for files in cases {
        let root = create_images("images/a b.png");
        files.iter().for_each(|(name, content)| write_file(root.path(), name, content));
        assert!(load_crops(root.path()) == expected, "{files:?}");
        let first_file = root.path().join(files[0].0);
        assert!(files[0].0 == "classes.txt" || load_crops(&first_file) == expected, "{first_file:?}");
    }
}

#[test]
fn every_label_format_gives_the_same_classes() {
    let edge_impulse = r#"{"files": [{"path": "x/0.png", "label": {"type": "label", "label": "cat"}},
        {"path": "x/1.png", "label": {"type": "label", "label": "dog"}}, {"path": "x/2.png", "label": {"type": "unlabeled"}}]}"#;
    let format_task = |index, choices| {
        format!(
            r#"{{"data": {{"image": "s3://bucket/{index}.png"}}, "annotations": [{{"result": [{{"from_name": "c", "value": {{"choices": {choices}}}}}]}}]}}"#
        )
    };
    let label_studio = format!(
        "[{}, {}, {}]",
        format_task(0, r#"["cat"]"#),
        format_task(1, r#"["dog"]"#),
        format_task(2, r#"["cat", "dog"]"#)
    );
    let camera_traps = r#"{"images": [{"id": 0, "file_name": "0.png"}, {"id": 1, "file_name": "1.png"}, {"id": 2, "file_name": "2.png"}],
        "categories": [{"id": 1, "name": "cat"}, {"id": 2, "name": "dog"}],
        "annotations": [{"image_id": 0, "category_id": 1}, {"image_id": 1, "category_id": 2}]}"#;
    for (name, content) in [
        ("info.labels", edge_impulse),
        ("project.json", &label_studio),
        ("traps.json", camera_traps),
        (
            "project.csv",
            "annotation_id,annotator,id,image,pet\n1,1,1,/data/upload/1/abcdef01-0.png,cat\n2,1,2,/data/upload/1/abcdef02-1.png,dog\n3,1,3,/data/upload/1/abcdef03-2.png,\"{\"\"choices\"\":[\"\"cat\"\",\"\"dog\"\"]}\"",
        ),
        (
            "annotations.xml",
            r#"<annotations><image name="0.png"><tag label="cat"/></image><image name="1.png"><tag label="dog"/></image><image name="2.png"/></annotations>"#,
        ),
        ("x/_classes.csv", "filename, dog, Unlabeled, cat\n0.png, 0, 0, 1\n1.png, 1, 0, 0\n2.png, 1, 0, 1"),
        (
            "metadata.jsonl",
            "{\"file_name\": \"x/0.png\", \"label\": \"cat\"}\n\n{\"label\": [\"dog\"], \"file_name\": \"x/1.png\"}\n{\"file_name\": \"x/2.png\"}",
        ),
    ] {
        let root = create_images("x/0.png,x/1.png,x/2.png");
        write_file(root.path(), name, content);
        let summary = summarize_dataset(&root).unwrap();
        assert_eq!(
            (collect_class_names(&summary.splits[0].dataset), summary.skipped.len()),
            (vec!["cat", "dog"], 1),
            "{name}"
        );
    }
    let root = create_images("0.png,1.png");
    fs::copy(fixture_path("metadata.parquet"), root.path().join("metadata.parquet")).unwrap();
    assert_eq!(collect_class_names(&summarize_dataset(&root).unwrap().splits[0].dataset), ["dog", "cat"]);
}

#[test]
fn exports_take_splits_from_fields_file_names_and_directories() {
    let format_coco = |class| {
        format!(
            r#"{{"images": [{{"id": 0, "file_name": "0.png"}}], "categories": [{{"id": 0, "name": "{class}"}}],
            "annotations": [{{"image_id": 0, "category_id": 0, "bbox": [1, 1, 5, 5]}}]}}"#
        )
    };
    for names in [
        ["train/_annotations.coco.json", "test/_annotations.coco.json"],
        ["annotations/instances_train2017.json", "annotations/instances_test2017.json"],
    ] {
        let root = create_images("train/0.png,test/0.png");
        names.iter().zip(["cat", "dog"]).for_each(|(name, class)| write_file(root.path(), name, format_coco(class)));
        assert_eq!(summarize_data(&root), "cat dog: train 1, test 1");
    }
    let root = create_images("obj/0.png,obj/1.png");
    for (name, content) in
        [("obj/0.txt", "0 .5 .5 .5 .5"), ("obj/1.txt", "1 .5 .5 .5 .5"), ("valid.txt", "data\\obj\\1.png")]
    {
        write_file(root.path(), name, content);
    }
    assert_eq!(summarize_data(&root), "0 1: train 1, validation 1");
}

#[test]
fn invalid_yolo_boxes_are_reported() {
    let root = create_images("images/0.png");
    write_file(root.path(), "data.yaml", "names: [cat]");
    write_file(root.path(), "labels/0.txt", "0 .5 .5 .5 .5\n1 .5 .5 .5 .5\n0 10 5 8 4\n0 .5");
    let summary = summarize_dataset(&root).unwrap();
    assert_eq!((summary.splits[0].count, summary.skipped.len()), (1, 3));
    write_file(root.path(), "other.yaml", "names: [dog]");
    assert_error_contains(summarize_dataset(&root), "class names differ");
}

#[test]
fn file_names_give_labels_only_if_unambiguous() {
    let summarize_names =
        |stems: &str| summarize_dataset(create_images(&format!("{}.png", stems.replace(',', ".png,"))).path());
    for (stems, expected) in [
        ("cat.0,cat.1,dog.0,dog.1", "cat,dog"),
        ("images/Cat (1),images/cat2,images/cat-3,images/dog_a1b2,images/dog_abcd", "cat,dog"),
        ("great_dane_1,great_dane_2,great_pyrenees_1,great_pyrenees_2,pug_1,pug_2", "great_dane,great_pyrenees,pug"),
        ("train/cat_0,train/cat_1,train/dog_0,train/dog_1,test/1,test/2", "cat,dog"),
        ("cat/tabby_1,cat/tabby_2,cat/manx_1,cat/manx_2", "cat"),
    ] {
        assert_eq!(summarize_names(stems).unwrap().classes.join(","), expected);
    }
    for stems in ["IMG_1,IMG_2,DSC_1,DSC_2", "1_a,1_b,2_a,2_b", "cat_1,cat_2,dog_1", "cat_1,cat_2,dog_1,dog_2,5"] {
        assert_error_contains(summarize_names(stems), "the nearest layout is a directory for each class");
    }
    let stems = ["cat_day", "cat_night", "dog_day", "dog_night"].map(|prefix| format!("{prefix}_1,{prefix}_2"));
    assert_error_contains(summarize_names(&stems.join(",")), "'cat' or 'cat_day'");
}
