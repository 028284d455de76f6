//! Tests of `train`, `eval`, `predict` and `info` on small generated images.

mod common;

use std::fs;

use common::*;

#[test]
fn train_eval_predict_and_info_agree() {
    let directory = TestDirectory::new();
    let trained = directory.run_json("train data -o model --degrade noise:20 --epochs 15");
    assert!(trained["top1"].as_f64().unwrap() > 90.0, "{trained}");

    let results = &directory.run_json("eval model data")["results"];
    assert_eq!((&results[0]["degrade"], &results[1]["degrade"]), (&"none".into(), &"noise:20".into()));
    assert_eq!((&results[1]["top1"], &results[1]["count"]), (&trained["top1"], &30.into()));

    let prediction = directory.run_json("predict model data/test/down/3.pgm");
    assert_eq!(prediction["label"], "down");
    assert!(prediction["probability"].as_f64().unwrap() > 0.5);

    let info = directory.run_json("info model");
    assert_eq!((&info["classes"][0], &info["parameters"]), (&"across".into(), &trained["parameters"]));
}

#[test]
fn time_limit_does_not_extend_run_on_tiny_images() {
    let directory = TestDirectory::new();
    let train_for_step_count = |flags: &str| {
        directory.run_json(&format!("train data -o model --size 4x4 --net dense:4 {flags}"));
        directory.run_json("info model")["training"]["steps"].as_u64().unwrap()
    };
    assert_eq!(train_for_step_count("--time 2m"), train_for_step_count(""));
}

#[test]
fn train_is_deterministic_for_same_seed_and_threads() {
    let directory = TestDirectory::new();
    for (file, seed) in [("a", 1), ("b", 1), ("c", 2)] {
        let net = format!("{SMALL_NET},dropout:0.2,project:20");
        directory.run_json(&format!("train data -o {file} --net {net} --degrade blur:0..1,noise:9 --method joint --epochs 3 --threads 3 --seed {seed}"));
    }
    assert_eq!(directory.read("a"), directory.read("b"));
    assert_ne!(directory.read_tensor("a", "0.weight"), directory.read_tensor("c", "0.weight"));
}

#[test]
fn only_frozen_method_preserves_pretrained_weights() {
    let directory = TestDirectory::new();
    for (file, flags) in [
        ("frozen", "--method frozen --pretrain-epochs 5 --epochs 1"),
        ("tuned-longer", "--method frozen --pretrain-epochs 5 --epochs 3"),
        ("pretrained-longer", "--method frozen --pretrain-epochs 60 --epochs 1"),
        ("more-degraded", "--method frozen --pretrain-epochs 5 --epochs 1 --pretrain-degrade noise:60"),
        ("joint", "--method joint --pretrain-epochs 5 --epochs 1"),
    ] {
        directory
            .run_json(&format!("train data -o {file} --net {SMALL_NET} --recipe paper --degrade noise:20 {flags}"));
    }
    for name in ["0.weight", "4.weight", "5.mean"] {
        assert_eq!(directory.read_tensor("frozen", name), directory.read_tensor("tuned-longer", name));
        for other in ["pretrained-longer", "more-degraded", "joint"] {
            assert_ne!(directory.read_tensor("frozen", name), directory.read_tensor(other, name), "{other}");
        }
    }
    assert_ne!(directory.read_tensor("frozen", "8.weight"), directory.read_tensor("tuned-longer", "8.weight"));
    let get_pretraining_error =
        |file| directory.run_json(&format!("info {file}"))["training"]["pretraining"]["mean_squared_error"].as_f64();
    assert!(get_pretraining_error("pretrained-longer").unwrap() < 0.5 * get_pretraining_error("frozen").unwrap());
}

#[test]
fn eval_excludes_training_images() {
    let directory = TestDirectory::new();
    directory.run_json(&format!("train data/train -o model --net {SMALL_NET} --epochs 1"));
    let evaluation = directory.run_json("eval model data/train");
    assert_eq!((&evaluation["left_out"], &evaluation["results"][0]["count"]), (&72.into(), &8.into()));
}

#[test]
fn real_frames_are_trained_and_evaluated_without_degradation() {
    let directory = TestDirectory::new();
    write_stripes(&directory.0.path().join("sensor/train"), 20, 3);
    write_stripes(&directory.0.path().join("sensor/test"), 7, 4);
    // `dark:0` erases the clean images, so the model can learn only from the real frames.
    let trained = directory.run_json("train data -o model --real sensor --degrade dark:0 --epochs 15");
    assert_eq!((&trained["results"][0]["degrade"], &trained["results"][0]["count"]), (&"none".into(), &14.into()));
    assert!(trained["top1"].as_f64().unwrap() > 90.0, "{trained}");
    assert_eq!(directory.run_json("eval model sensor/train")["left_out"], 36);
}

#[test]
fn train_rejects_invalid_settings_without_writing_files() {
    let directory = TestDirectory::new();
    for (flags, expected_message) in [
        ("--degrade blurr:2", "blurr:2"),
        ("--degrade salt-pepper:50", "0 to 1"),
        ("--net conv:8", "conv:FILTERS:SIZE"),
        ("--net maxpool:16", "only 12x12"),
        ("--net dense:5 --method joint", "--method scratch"),
        ("--degrade blur:3 --pretrain-degrade blur:1", "milder"),
        ("--method scratch --pretrain-epochs 1", "does not pre-train"),
        ("--epochs 0", "at least 1"),
        ("--epochs 1 --time 5s", "--time"),
        ("--net upsample:32,conv:400:1,globalavg --batch 72", "GiB"),
    ] {
        directory.assert_fails(&format!("train data -o model {flags}"), expected_message);
    }
    directory.assert_fails("train nowhere -o model", "nowhere");
    directory.assert_fails("train data -o nowhere/model", "directory does not exist");
    directory.assert_fails("train data -o data", "directory");
    directory.assert_fails("train data -o data/train/down/0.pgm", "replace an input");
    assert_eq!(fs::read_dir(&directory.0).unwrap().count(), 1);
}

#[test]
fn diverged_run_preserves_earlier_model() {
    let directory = TestDirectory::new();
    directory.write("model", b"earlier");
    let net = "upsample:8,dense:50,dense:50,dense:50 --degrade noise:255 --batch 2";
    directory.assert_fails(&format!("train data -o model --net {net} --recipe paper --quiet --force"), "finite");
    assert_eq!(directory.read("model"), b"earlier");
}

#[test]
fn corrupt_model_gives_one_line_error() {
    let directory = TestDirectory::new();
    directory.run_json(&format!("train data -o model --net {SMALL_NET} --epochs 1"));
    let model_bytes = directory.read("model");
    for length in (0..model_bytes.len()).step_by(model_bytes.len() / 25) {
        directory.write("truncated", &model_bytes[..length]);
        directory.assert_fails("info truncated", "truncated: not a complete dimsight model");
    }
    let write_altered_model = |original: &str, replacement: &str| {
        let offset = model_bytes.windows(original.len()).position(|window| window == original.as_bytes()).unwrap();
        directory.write(
            "altered",
            &[&model_bytes[..offset], replacement.as_bytes(), &model_bytes[offset + replacement.len()..]].concat(),
        );
    };
    write_altered_model(&format!(r#"format_version\":{}"#, dimsight::model::FORMAT_VERSION), r#"format_version\":9"#);
    directory.assert_fails("eval altered data", "upgrade dimsight");
    write_altered_model("conv:8:3", "conv:9:3");
    directory.assert_fails("predict altered data", "corrupt");
    directory
        .write("flipped", &[&model_bytes[..model_bytes.len() - 1], &[!model_bytes[model_bytes.len() - 1]]].concat());
    directory.assert_fails("info flipped", "checksum");
    directory.assert_fails("info data/train/down/0.pgm", "not a complete dimsight model");
}

#[test]
fn predict_continues_after_reporting_corrupt_file() {
    let directory = TestDirectory::new();
    directory.run_json(&format!("train data -o model --net {SMALL_NET} --epochs 1"));
    directory.write("data/test/down/corrupt.png", b"not an image");
    let output = directory.run("predict model data/test/down");
    assert_eq!((output.status.code(), String::from_utf8_lossy(&output.stdout).lines().count()), (Some(1), 15));
    assert!(String::from_utf8_lossy(&output.stderr).contains("corrupt.png"));
}

#[test]
fn validation_top1_is_reported_with_interval_and_count() {
    let directory = TestDirectory::new();
    let trained = directory.run_json(&format!("train data -o model --net {SMALL_NET} --epochs 2"));
    let (top1, interval) = (trained["validation_top1"].as_f64(), &trained["validation_top1_interval"]);
    assert!(interval[0].as_f64() <= top1 && top1 <= interval[1].as_f64().map(f64::ceil), "{trained}");
    let expected = format!("on {} images (95% interval", trained["validation_count"]);
    assert!(String::from_utf8_lossy(&directory.run("info model").stdout).contains(&expected));
}

#[test]
fn briefly_trained_restorer_is_no_worse_than_its_input() {
    let directory = TestDirectory::new();
    for flags in [
        "--degrade noise:3",
        "--degrade noise:3 --recipe paper",
        "--degrade noise:2 --degrade blur:1",
        "--gradient 3 --net paper-restore",
    ] {
        let trained = directory.run_json(&format!("train data -o model --task restore --epochs 1 {flags}"));
        for result in trained["results"].as_array().unwrap() {
            let [psnr, unrestored_psnr] = ["psnr", "unrestored_psnr"].map(|key| result[key].as_f64().unwrap());
            assert!(psnr >= unrestored_psnr - 0.1, "{flags}: {result}");
        }
        assert!(
            trained["validation_psnr_interval"][0].as_f64().unwrap() < trained["validation_psnr"].as_f64().unwrap()
        );
    }
}

#[cfg(target_os = "linux")]
#[test]
fn network_that_exceeds_memory_is_rejected() {
    let directory = TestDirectory::new();
    for flags in ["", "--method joint", "--task restore --degrade noise:9"] {
        let script = format!(
            "ulimit -v 2000000; exec \"$0\" train data -o model --net conv:4096:3,conv:4096:3 --threads 1 --quiet {flags}"
        );
        let mut command = std::process::Command::new("sh");
        let output =
            command.args(["-c", &script, env!("CARGO_BIN_EXE_dimsight")]).current_dir(&directory.0).output().unwrap();
        let message = String::from_utf8_lossy(&output.stderr);
        assert!(output.status.code() == Some(1) && message.contains("MB of memory"), "{flags}: {message}");
    }
}
