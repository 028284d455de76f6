//! Tests of the overwrite rule in each command that writes files.

mod common;

use std::fs;

use common::*;

/// Creates `model`, `one.dsg`, the study `labels.toml`, and `labels.csv` for the images in `data/train`.
fn create_test_directory() -> TestDirectory {
    let directory = TestDirectory::new();
    let format_row = |class| (0..8).map(move |index| format!("data/train/{class}/{index}.pgm,{class}\n"));
    let rows: String = ["across", "down"].into_iter().flat_map(format_row).collect();
    directory.write("labels.csv", format!("file,label\n{rows}").as_bytes());
    directory.write("labels.toml", b"[[run]]\nepochs = 1\n");
    directory.write("model", include_bytes!("fixtures/version-2-tiny.safetensors"));
    directory.run_json(&format!("train labels.csv -o model --epochs 1 --net {SMALL_NET}"));
    directory.run_json("encode data/train/down/0.pgm -o one.dsg");
    directory
}

#[test]
fn commands_require_force_only_for_unrelated_files() {
    let directory = create_test_directory();
    for subdirectory in ["tree/down", "results"] {
        fs::create_dir_all(directory.path(subdirectory)).unwrap();
    }
    let study = "study labels.toml --data labels.csv -o results --no-train";
    let export_c = "export model --to c --data data -o main.c";
    for (path, command_line) in [
        ("notes.txt", "train labels.csv --epochs 1 --net tiny -o notes.txt"),
        ("page.html", "eval model data --report page.html"),
        ("sheet.png", "info labels.csv --sheet sheet.png"),
        ("net.onnx", "export model --to onnx -o net.onnx"),
        ("main.c", export_c),
        ("main.h", export_c),
        ("photo.png", "encode data/train/down/0.pgm -o photo.png"),
        ("decoded.png", "decode one.dsg --levels -o decoded.png"),
        ("noisy.jpg", "degrade data/train/down/0.pgm --degrade noise:9 -o noisy.jpg"),
        ("tree/down/3.png", "degrade data/test --degrade noise:9 -o tree"),
        ("results/labels.md", study),
        ("results/labels.csv", study),
        ("results/labels-top1.svg", study),
    ] {
        directory.write(path, b"user data");
        directory.assert_fails(command_line, &format!("{path}: the file exists"));
        assert_eq!(directory.read(path), b"user data", "{command_line}");
        directory.run_json(&format!("{command_line} --force"));
        assert_ne!(directory.read(path), b"user data", "{command_line}");
        directory.run_json(command_line);
    }

    directory.assert_fails("export model --to onnx -o notes.txt", "is not an ONNX export");
    directory.assert_fails("train labels.csv -o one.dsg", "is not a model");
    directory.write("results/labels.md", &[&directory.read("results/labels.md")[..], b"My conclusions.\n"].concat());
    directory.assert_fails(study, "is not a study's table");
}

#[test]
fn commands_preserve_inputs_under_any_name_despite_force() {
    let directory = create_test_directory();
    let inputs = ["labels.csv", "labels.toml", "model", "one.dsg", "data/train/down/3.pgm"];
    let expected = inputs.map(|path| directory.read(path));
    for (input, link) in [("labels.csv", "link.html"), ("data/train/down/3.pgm", "link.png"), ("model", "link.h")] {
        fs::hard_link(directory.path(input), directory.path(link)).unwrap();
    }
    for command_line in [
        "train labels.csv -o labels.csv",
        "train labels.csv -o link.png",
        "train data --real labels.csv -o labels.csv",
        "train data --task restore --degrade noise:9 -o link.png",
        "eval model labels.csv --report link.html",
        "info labels.csv --sheet link.png",
        "export model --to onnx -o model",
        "export model --to onnx-int8 --data labels.csv -o data/train/down/3.pgm",
        "export model --to c --data labels.csv -o link.c",
        "degrade data/train/down/3.pgm --degrade noise:9 -o link.png",
        "decode one.dsg -o one.dsg",
        "study labels.toml --data labels.csv -o .",
    ] {
        directory.assert_fails(&format!("{command_line} --force"), "would replace an input");
    }
    assert!(inputs.map(|path| directory.read(path)) == expected && !directory.path("runs").exists());
}

#[test]
fn encode_replaces_lossless_file_only_with_same_content() {
    let directory = TestDirectory::new();
    for _ in 0..2 {
        directory.run_json("encode data/test --gradient full -o archive");
    }
    let expected = directory.read("archive/down/3.dsg");
    directory.assert_fails("encode data/test --gradient 3 -o archive", "is lossless");
    directory.assert_fails("encode data/train --gradient full -o archive", "is lossless");
    directory.assert_fails("encode data/train/down/3.pgm --gradient full -o archive/down/3.dsg", "is lossless");
    assert!(directory.read("archive/down/3.dsg") == expected && !directory.path("archive/down/39.dsg").exists());
    directory.run_json("encode data/test --gradient 3 -o archive --force");
    directory.run_json("encode data/test --gradient 5 -o archive");
    assert!(directory.read("archive/down/3.dsg") != expected);
}
