//! Frames as text, and other recordings in class directories.

use std::fs;
use std::path::Path;

use dimsight::data::{DatasetSummary, LoadOptions, RecordingOptions, Source, UnlabeledSplits};
use dimsight::error::Result;
use dimsight::frame::{Color, Format, Levels, SampleType, Size};
use tempfile::tempdir;

use crate::{
    SILENT, assert_error_contains, collect_class_names, fixture_path, summarize_data, summarize_dataset, write_file,
};

/// The start of a file, and a function that formats a row from its index or label and its values.
type Dialect<'a> = (String, &'a dyn Fn(usize, &[f32]) -> String);

fn summarize_with(path: &Path, size: Option<Size>, raw: Option<&str>) -> Result<DatasetSummary> {
    let recording = RecordingOptions { raw: raw.map(str::parse).transpose()?, fps: None };
    Source::fetch_with(path, recording, SILENT)?.summarize(&LoadOptions { size, ..LoadOptions::default() }, SILENT)
}

fn collect_values(summary: &DatasetSummary) -> Vec<Vec<f32>> {
    let dataset = &summary.splits[0].dataset;
    (0..dataset.len()).map(|index| dataset.load_frame(index).values).collect()
}

/// Returns frames of `length` values that differ from each other.
fn create_frames(count: usize, length: usize, step: f32) -> Vec<Vec<f32>> {
    let create_frame = |row| (0..length).map(|index| 120.0 + step * ((7 * index + 23 * row) % 31) as f32).collect();
    (0..count).map(create_frame).collect()
}

fn join_values(values: &[f32], separator: &str) -> String {
    Vec::from_iter(values.iter().map(f32::to_string)).join(separator)
}

fn format_names(prefix: &str, separator: &str) -> String {
    Vec::from_iter((0..16).map(|index| format!("{prefix}{index}"))).join(separator)
}

#[test]
fn log_dialects_give_the_same_frames() {
    let frames = create_frames(5, 16, 0.25);
    let dialects: [Dialect; 8] = [
        (String::new(), &|_, values| join_values(values, ",") + "\n"),
        ("\u{feff}Küche 2\r\n\r\n".into(), &|_, values| join_values(values, ";").replace('.', ",") + ";\r\n;;\r\n"),
        ("# recorded at 10 Hz\r".into(), &|_, values| join_values(values, "  ") + "\r"),
        (String::new(), &|row, values| format!("{}\t{}\n", 1_700_000_000 + row, join_values(values, "\t"))),
        (String::new(), &|row, values| format!("2026-01-01 12:00:0{row},{}\n", join_values(values, ","))),
        ("AMG88xx test\n".into(), &|row, values| format!("12:00:0{row}.5 -> [{}, ]\n", join_values(values, ", "))),
        (format!(",{}\n", format_names("", ",")), &|row, values| format!("{row},{}\n", join_values(values, ","))),
        (format!("t,{},thermistor\n", format_names("P", ",")), &|_, values| {
            format!("5,{},24.5\n", join_values(values, ","))
        }),
    ];
    for (header, format_row) in dialects {
        let root = tempdir().unwrap();
        let text = header + &String::from_iter(frames.iter().enumerate().map(|(row, values)| format_row(row, values)));
        write_file(root.path(), "warm/log.txt", &text);
        let summary = summarize_dataset(&root).unwrap();
        assert_eq!((collect_values(&summary), summary.format.size), (frames.clone(), Size::new(4, 4)), "{text}");
        assert_eq!(summary.skipped, [], "{text}");
    }
}

#[test]
fn numbered_columns_may_be_in_any_order() {
    let (root, mut frame) = (tempdir().unwrap(), create_frames(1, 16, 1.0).remove(0));
    let names = Vec::from_iter((0..16).rev().map(|index| format!("p{index}")));
    write_file(root.path(), "warm/log.csv", format!("{}\n{}", names.join(","), join_values(&frame, ",")));
    frame.reverse();
    assert_eq!(collect_values(&summarize_dataset(&root).unwrap()), [frame]);
}

#[test]
fn recordings_without_labels_are_unlabeled_images() {
    let (root, frames) = (tempdir().unwrap(), create_frames(3, 16, 1.0));
    write_file(root.path(), "log.txt", String::from_iter(frames.iter().map(|values| join_values(values, " ") + "\n")));
    let splits = UnlabeledSplits::fetch(root.path(), SILENT).unwrap();
    assert_eq!(splits.select_eval_split().0.load_frame(2).unwrap().values, frames[2]);
}

#[test]
fn log_shape_is_square_or_given() {
    let (root, frames) = (tempdir().unwrap(), create_frames(6, 32, 10.0));
    let write_rows = |length| {
        let rows = Vec::from_iter(frames.concat().chunks(length).map(|values| join_values(values, ",")));
        write_file(root.path(), "warm/log.csv", rows.join("\n"));
    };
    for row_length in [32, 8] {
        write_rows(row_length);
        assert_error_contains(summarize_dataset(&root), "--size");
        let summary = summarize_with(root.path(), Some(Size::new(8, 4)), None).unwrap();
        assert_eq!((collect_values(&summary), summary.format.levels.sample), (frames.clone(), SampleType::U16));
    }
    let summary = summarize_with(root.path(), Some(Size::new(4, 2)), Some("8x4:text")).unwrap();
    assert_eq!((summary.splits[0].count, summary.sizes[0].size), (6, Size::new(8, 4)));
    write_rows(16);
    assert_error_contains(summarize_dataset(&root), "one frame of 16x12, or 12 of 4x4");
}

#[test]
fn incomplete_log_rows_are_reported() {
    let (root, frames) = (tempdir().unwrap(), create_frames(3, 16, 0.25));
    let rows =
        [&frames[0][7..], &frames[1], &frames[2], &frames[1], &frames[0][..9]].map(|values| join_values(values, ","));
    write_file(root.path(), "warm/log.csv", rows.join("\n"));
    let summary = summarize_dataset(&root).unwrap();
    assert_eq!(collect_values(&summary), [1, 2, 1].map(|index| frames[index].clone()));
    assert_eq!(Vec::from_iter(summary.skipped.iter().map(|file| &file.reason[..6])), ["line 1", "line 5"]);
}

#[test]
fn frame_tables_give_labels_and_splits() {
    let (root, frames) = (tempdir().unwrap(), create_frames(6, 16, 1.0));
    let dialects: [Dialect; 5] = [
        (format!("Label,{}\n", format_names("pixel", ",")), &|label, values| {
            format!("{label},{}\n", join_values(values, ","))
        }),
        (format!("{};digit\n", format_names("p", ";")), &|label, values| {
            format!("{};{label}.0\n", join_values(values, ";"))
        }),
        (String::new(), &|label, values| format!("{label} {}\n", join_values(values, " "))),
        (String::new(), &|label, values| format!("{},{label}\n", join_values(values, ","))),
        ("emotion,pixels,Usage\n".into(), &|label, values| {
            format!("{label}, {}, Training\n", join_values(values, " "))
        }),
    ];
    for (header, format_row) in dialects {
        let text =
            header + &String::from_iter(frames.iter().enumerate().map(|(row, values)| format_row(row % 2, values)));
        write_file(root.path(), "data.csv", &text);
        let summary = summarize_dataset(root.path().join("data.csv")).unwrap();
        assert_eq!((collect_values(&summary), summary.format.levels), (frames.clone(), Levels::U8), "{text}");
        assert_eq!(collect_class_names(&summary.splits[0].dataset), ["0", "1"].repeat(3), "{text}");
    }
    let row = join_values(&frames[0], " ");
    write_file(root.path(), "data.csv", format!("label,pixels,Usage\na,{row},Training\nb,{row},PublicTest"));
    assert_eq!(summarize_data(&root), "a b: train 1, test 1");
}

#[test]
fn summary_row_and_full_width_digit_add_no_class() {
    let (root, row) = (tempdir().unwrap(), join_values(&create_frames(1, 16, 1.0)[0], " "));
    let rows = format!("label,pixels\n0,{row}\n1,{row}\n1,{row}\n\u{ff11},{row}\n");
    write_file(root.path(), "data.csv", &rows);
    assert_eq!(summarize_dataset(root.path().join("data.csv")).unwrap().classes, ["0", "1"]);
    write_file(root.path(), "data.csv", format!("{rows}Total,{row}\n"));
    assert_error_contains(summarize_dataset(root.path().join("data.csv")), "may be a summary");
}

#[test]
fn integer_labels_match_classes_by_number_if_unambiguous() {
    let (root, row) = (tempdir().unwrap(), join_values(&create_frames(1, 16, 1.0)[0], " "));
    let load_labels = |[first, second]: [u8; 2], classes: &[&str]| {
        write_file(root.path(), "data.csv", format!("label,pixels\n{first},{row}\n{second},{row}"));
        let (format, classes) = (
            Format::new(Size::new(4, 4), Color::Gray, Levels::U8),
            Vec::from_iter(classes.iter().map(ToString::to_string)),
        );
        Source::open(&root)?.load_eval_split(&format, &classes, SILENT).map(|split| split.dataset.labels())
    };
    assert_eq!(load_labels([2, 0], &["dog", "cat", "fox"]).unwrap(), [2, 0]);
    assert_eq!(load_labels([2, 1], &["01", "02", "03"]).unwrap(), [1, 0]);
    for (labels, classes) in [([1, 2], ["a", "b", "c"]), ([0, 3], ["a", "b", "c"]), ([0, 1], ["1", "2", "3"])] {
        assert_error_contains(load_labels(labels, &classes), "is not a training class");
    }
}

#[test]
fn raw_formats_decode_to_known_values() {
    let root = tempdir().unwrap();
    let cases: [(&str, &[u8], &[f32]); 9] = [
        ("gray", &[1, 2], &[1.0, 2.0]),
        ("gray16le", &[1, 2, 3, 0], &[513.0, 3.0]),
        ("gray16be", &[1, 2, 3, 0], &[258.0, 768.0]),
        ("s16le", &[255, 255, 3, 0], &[-1.0, 3.0]),
        ("grayf32le", &[0, 0, 0xc0, 0x3f, 0, 0, 0, 0xc0], &[1.5, -2.0]),
        ("bgr24", &[1, 2, 3, 4, 5, 6], &[3.0, 6.0, 2.0, 5.0, 1.0, 4.0]),
        ("rgb565be", &[0xf8, 0x10, 0x07, 0xe0], &[255.0, 0.0, 0.0, 255.0, 132.0, 0.0]),
        ("yuyv422", &[100, 128, 50, 178], &[170.0, 120.0, 64.0, 14.0, 100.0, 50.0]),
        ("uyvy422", &[128, 100, 178, 50], &[170.0, 120.0, 64.0, 14.0, 100.0, 50.0]),
    ];
    for (name, bytes, expected) in cases {
        write_file(root.path(), "warm/0.dat", bytes.repeat(3));
        write_file(root.path(), "warm/1.dat", &bytes.repeat(3)[1..]);
        let summary = summarize_with(root.path(), None, Some(&format!("2x1:{name}"))).unwrap();
        assert_eq!(collect_values(&summary), [expected; 3], "{name}");
        assert!(summary.skipped[0].reason.contains("check --raw"));
    }
    assert_error_contains(summarize_dataset(&root), "only 2 .dat in warm/; the nearest layout is headerless frames");
}

#[test]
fn npz_file_in_a_class_directory_is_a_recording() {
    let root = tempdir().unwrap();
    for class in ["cold", "warm"] {
        write_file(root.path(), &format!("{class}/log.npz"), fs::read(fixture_path("recording.npz")).unwrap());
    }
    let summary = summarize_dataset(&root).unwrap();
    assert_eq!((summary.splits[0].class_counts.clone(), collect_values(&summary)[4][3]), (vec![5, 5], 67.5));
}
