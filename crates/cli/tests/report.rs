//! Tests of `dimsight eval --report`.

mod common;

use std::fs;
use std::path::Path;

use common::{parse_error_output, parse_json_output, run_single_threaded};
use serde_json::Value;
use tempfile::TempDir;

fn run_json(directory: &Path, command_line: &str) -> Value {
    parse_json_output(&run_single_threaded(directory, command_line), command_line)
}

/// Creates `data` and a `model` trained on it. The images are noise, so that some are misclassified.
fn create_trained_model(classes: &[String], file_prefix: &str, images_per_class: usize) -> TempDir {
    let (directory, mut state) = (TempDir::new().unwrap(), 1u32);
    for (split, class) in ["train", "test"].iter().flat_map(|split| classes.iter().map(move |class| (split, class))) {
        let class_directory = directory.path().join("data").join(split).join(class);
        fs::create_dir_all(&class_directory).unwrap();
        for index in 0..images_per_class {
            let mut image = b"P5 8 6 255\n".to_vec();
            image.extend((0..48).map(|_| {
                state = state.wrapping_mul(1_664_525).wrapping_add(1_013_904_223);
                (state >> 24) as u8
            }));
            fs::write(class_directory.join(format!("{file_prefix}{index}.pgm")), image).unwrap();
        }
    }
    run_json(directory.path(), "train data -o model --net conv:4:3,relu --epochs 2 --degrade blur:1");
    directory
}

fn generate_report(directory: &TempDir) -> (Value, String) {
    let evaluation = run_json(directory.path(), "eval model data --report page.html");
    (evaluation, fs::read_to_string(directory.path().join("page.html")).unwrap())
}

#[test]
fn report_is_self_contained_with_eval_metrics() {
    let directory = create_trained_model(&["cat".into(), "dog".into()], "photo-", 12);
    let (evaluation, page) = generate_report(&directory);
    for result in evaluation["results"].as_array().unwrap() {
        assert!(page.contains(&format!("<b>{:.1}</b>", result["top1"].as_f64().unwrap())));
    }
    for expected_text in
        ["Degradation: blur:1", "all 24 images", "<small>data", "photo-", "Training loss", "Validation top-1"]
    {
        assert!(page.contains(expected_text), "{expected_text}");
    }
    assert_eq!(page.matches("<svg").count(), 14);
    assert_eq!(page.matches("src=").count(), page.matches("src=\"data:image/png").count());
    assert_eq!(page.matches("href=").count(), page.matches("href=\"#").count());
    let data = &evaluation["report_data"];
    let mistakes = data["results"][1]["mistakes"].as_array().unwrap();
    assert!(!mistakes.is_empty() && mistakes.iter().all(|mistake| mistake["label"] != mistake["predicted"]));
    assert_eq!(page.matches("alt=\"the original\"").count(), mistakes.len());
    assert_eq!(data["severity"]["curves"][1]["points"][2]["top1"], evaluation["results"][1]["top1"]);
    assert!(!page.contains("Top-5") && !page.contains("<script") && !page.contains("NaN"));
    assert_eq!(generate_report(&directory).1, page);
}

#[test]
#[cfg(unix)]
fn report_escapes_class_and_file_names() {
    let (_, page) = generate_report(&create_trained_model(&["<script>".into(), "a\"b&c".into()], "<iframe>", 12));
    assert!(["&lt;script&gt;", "a&quot;b&amp;c", "&lt;iframe&gt;"].iter().all(|name| page.contains(name)));
    assert!(["<script", "a\"b", "<iframe"].iter().all(|name| !page.contains(name)));
}

#[test]
fn report_size_is_bounded_for_200_classes() {
    let classes: Vec<_> = (0..200).map(|class| format!("class-{class:03}")).collect();
    let (_, page) = generate_report(&create_trained_model(&classes, "", 3));
    assert!(page.contains("all 200 classes") && page.contains("all 600 images") && page.contains("Top-5"));
    assert!(classes.iter().all(|class| page.contains(class)));
    assert!(page.len() < 500_000, "{}", page.len());
}

#[test]
fn invalid_report_path_is_rejected_before_reading_data() {
    let directory = create_trained_model(&["cat".into(), "dog".into()], "", 4);
    let read_inputs =
        || ["model.html", "data/test/cat/0.pgm"].map(|file| fs::read(directory.path().join(file)).unwrap());
    fs::rename(directory.path().join("model"), directory.path().join("model.html")).unwrap();
    let expected_inputs = read_inputs();
    for (path, expected_message) in [
        ("model.html", "replace an input"),
        ("data/test/cat/0.pgm", ".html"),
        ("absent/page.html", "directory does not exist"),
        ("data", "is a directory"),
    ] {
        let command_line = format!("eval model.html no-data --report {path}");
        let error = parse_error_output(&run_single_threaded(directory.path(), &command_line), &command_line);
        assert!(error.contains(path) && error.contains(expected_message), "{error}");
    }
    assert_eq!(read_inputs(), expected_inputs);
}
