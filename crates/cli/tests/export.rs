//! Tests of `export`, and of `train` with memory budgets. The library's tests execute the exported models.

use std::fs;
use std::process::Command;

use serde_json::Value;
use tempfile::TempDir;

/// Runs `command_line` in `directory`, and returns its JSON output or its one-line error message.
fn run_command(directory: &TempDir, command_line: &str) -> Result<Value, String> {
    let arguments = command_line.split_whitespace().chain(["--json", "--quiet"]);
    let output = Command::new(env!("CARGO_BIN_EXE_dimsight")).current_dir(directory).args(arguments).output().unwrap();
    let message = String::from_utf8(output.stderr).unwrap();
    assert_eq!(message.lines().count(), usize::from(!output.status.success()), "{command_line}: {message}");
    if output.status.success() { Ok(serde_json::from_slice(&output.stdout).unwrap()) } else { Err(message) }
}

/// Writes noisy images whose upper or lower half is brighter, as a data set without splits.
fn write_half_bright_images(directory: &TempDir, name: &str, mut state: u64) {
    for (index, class) in ["above", "below"].into_iter().cycle().take(120).enumerate() {
        let pixels = (0..256).map(|pixel| {
            state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
            (state >> 57) as u8 + if (pixel < 128) == (class == "above") { 60 } else { 0 }
        });
        let class_directory = directory.path().join(name).join(class);
        fs::create_dir_all(&class_directory).unwrap();
        fs::write(
            class_directory.join(format!("{index}.pgm")),
            b"P5 16 16 255\n".iter().copied().chain(pixels).collect::<Vec<_>>(),
        )
        .unwrap();
    }
}

fn create_trained_model(options: &str) -> TempDir {
    let directory = tempfile::tempdir().unwrap();
    write_half_bright_images(&directory, "data", 1);
    run_command(&directory, &format!("train data -o model --net conv:4:3,norm,relu,avgpool:4 --epochs 10 {options}"))
        .unwrap();
    directory
}

#[test]
fn int8_export_is_evaluated_with_float_model_on_unseen_images() {
    let directory = create_trained_model("--degrade noise:20");
    let (info, evaluation) =
        (run_command(&directory, "info model").unwrap(), run_command(&directory, "eval model data").unwrap());
    let c_export = run_command(&directory, "export model --to c --data data -o net").unwrap();
    assert_eq!(c_export["files"], serde_json::json!(["net.h", "net.c"]));
    assert_eq!((&c_export["flash_bytes"], &c_export["ram_bytes"]), (&info["flash_bytes"], &info["ram_bytes"]));
    assert_eq!(
        (&c_export["float_top1"], &c_export["count"]),
        (&evaluation["results"][1]["top1"], &evaluation["results"][1]["count"])
    );
    assert!(c_export["top1"].as_f64().unwrap() > 90.0, "{c_export}");

    write_half_bright_images(&directory, "new", 2);
    let onnx_export = run_command(&directory, "export model --to onnx-int8 --data new -o net.onnx").unwrap();
    assert_eq!(onnx_export["flash_bytes"], fs::metadata(directory.path().join("net.onnx")).unwrap().len());
    assert_eq!(onnx_export["count"].as_u64().unwrap() + onnx_export["calibration_images"].as_u64().unwrap(), 120);
    assert!(onnx_export["top1"].as_f64().unwrap() > 90.0, "{onnx_export}");
}

#[test]
fn export_replaces_only_earlier_exports() {
    let directory = create_trained_model("");
    let read_file = |name: &str| fs::read(directory.path().join(name)).unwrap();
    run_command(&directory, "export model --to c --data data -o net.c").unwrap();
    let first_source = read_file("net.c");
    run_command(&directory, "export model --to c --data data -o net.h --threads 3").unwrap();
    assert_eq!(read_file("net.c"), first_source);

    fs::write(directory.path().join("user.h"), "int user;").unwrap();
    for (command_line, expected_message) in [
        ("--to c --data data -o user.c", "is not a C export that dimsight wrote"),
        ("--to onnx -o model", "would replace an input"),
        ("--to onnx-int8 --data data -o data/above/0.pgm", "would replace an input"),
        ("--to c -o other.c", "add --data"),
        ("--to c --data data -o other.c --size 9000x10", "too large for C"),
        ("--to c --data data -o a\"b.c", "cannot include"),
        ("--to onnx -o other.onnx --color none", "needs color channels"),
    ] {
        let message = run_command(&directory, &format!("export model {command_line}")).unwrap_err();
        assert!(message.contains(expected_message), "{command_line}: {message}");
    }
    assert_eq!(read_file("user.h"), b"int user;");
    assert_eq!(fs::read_dir(&directory).unwrap().count(), 5);
    run_command(&directory, "export model --to c --data data -o user.c --force").unwrap();
    assert!(read_file("user.h").starts_with(b"/* Written by dimsight export. */"));

    run_command(&directory, "export model --to onnx -o net.onnx").unwrap();
    let float_onnx = read_file("net.onnx");
    run_command(&directory, "export model --to onnx-int8 --data data -o net.onnx").unwrap();
    assert_ne!(read_file("net.onnx"), float_onnx);
}

#[test]
fn export_with_size_enforces_training_budget() {
    let directory = create_trained_model("");
    let unlimited = run_command(&directory, "info model").unwrap();
    for (flag, field) in [("--flash", "flash_bytes"), ("--ram", "ram_bytes")] {
        let (max_bytes, command) = (&unlimited[field], "export model --to c --data data -o net --size 301x203");
        let directory = create_trained_model(&format!("{flag} {max_bytes}"));
        let message = run_command(&directory, command).unwrap_err();
        assert!(message.contains(&format!("over the {flag} {max_bytes}")) && message.contains("--force"), "{message}");
        assert!(!directory.path().join("net.h").exists());
        assert!(run_command(&directory, &format!("{command} --force")).unwrap()[field].as_u64() > max_bytes.as_u64());
    }
}

#[test]
fn train_selects_network_within_budget() {
    let directory = tempfile::tempdir().unwrap();
    write_half_bright_images(&directory, "data", 1);
    let measure_footprint = |budget: &str| {
        run_command(&directory, &format!("train data -o model --epochs 1 {budget}")).unwrap();
        let exported = run_command(&directory, "export model --to c --data data -o net").unwrap();
        ["flash_bytes", "ram_bytes"].map(|field| exported[field].as_u64().unwrap())
    };
    assert!((15_000..=20 * 1024).contains(&measure_footprint("--flash 20K")[0]));
    assert!((2400..=3000).contains(&measure_footprint("--flash 1MB --ram 3000")[1]));
}

#[test]
fn train_rejects_infeasible_budget_before_training() {
    let directory = tempfile::tempdir().unwrap();
    write_half_bright_images(&directory, "data", 1);
    for (options, expected_message) in [
        ("--flash 1000", "no network fits"),
        ("--net micro --ram 2k", "this network needs"),
        ("--flash lots", "not a number of bytes"),
    ] {
        let message = run_command(&directory, &format!("train data -o rejected --time 1h {options}")).unwrap_err();
        assert!(message.contains(expected_message), "{options}: {message}");
    }
}

#[test]
fn tflite_export_reports_its_accuracy_and_replaces_only_an_earlier_export() {
    let directory = create_trained_model("");
    assert!(run_command(&directory, "export model --to tflite -o net.tflite").unwrap_err().contains("--data"));
    for _ in 0..2 {
        let export = run_command(&directory, "export model --to tflite --data data -o net.tflite").unwrap();
        assert!(export["top1"].as_f64().unwrap() > 90.0, "{export}");
        assert_eq!(export["input_scales"], serde_json::json!([{ "scale": 1.0, "zero_point": -128 }]));
        assert!(export["operators"].as_array().unwrap().contains(&"Conv2D".into()), "{export}");
        assert_eq!(export["flash_bytes"], fs::metadata(directory.path().join("net.tflite")).unwrap().len());
    }
    fs::write(directory.path().join("other.tflite"), b"\x1c\0\0\0TFL3 from another converter").unwrap();
    let message = run_command(&directory, "export model --to tflite --data data -o other.tflite").unwrap_err();
    assert!(message.contains("--force"), "{message}");
}
