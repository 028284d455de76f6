//! Tests the sources of `--backbone`, and what a model stores about them.

mod common;

use std::collections::HashSet;
use std::fs;

use common::*;
use dimsight::random::stream;
use dimsight_nn::architectures::{TimmArchitecture, describe_pytorch_tensor};
use dimsight_nn::{Params, Shape};
use safetensors::Dtype;
use safetensors::tensor::TensorView;

const SMALLEST: &str = "mobilenetv3_small_050.lamb_in1k";
const FINE_TUNE: &str = "train data --backbone timm --input-size 32 --threads 1";

/// Returns a test directory that also holds `timm`, a MobileNetV3 with random weights.
fn create_timm_directory() -> TestDirectory {
    let (directory, name) = (TestDirectory::new(), "mobilenetv3_small_050");
    let shape = Shape { channels: 3, height: 32, width: 32 };
    let graph = TimmArchitecture::find(name).unwrap().build(shape).unwrap().graph;
    let (params, mut tensors) = (Params::initialize(&graph, |index| stream(0, &[index as u64])), Vec::new());
    for node in graph.nodes() {
        for spec in node.list_params() {
            // These factors keep the signal from vanishing, although the batch norms have no real statistics.
            let factor = if spec.shape.len() > 1 { 2.5 } else { 1.0 };
            let values = params.get(&spec.name).unwrap().iter();
            let bytes: Vec<_> = values.flat_map(|value| (factor * value).to_le_bytes()).collect();
            tensors.extend(describe_pytorch_tensor(node, &spec).map(|(name, shape)| (name, shape, bytes)));
        }
    }
    let views =
        tensors.iter().map(|(name, shape, bytes)| (name, TensorView::new(Dtype::F32, shape.clone(), bytes).unwrap()));
    fs::create_dir(directory.path("timm")).unwrap();
    directory.write("timm/model.safetensors", &safetensors::serialize(views, None).unwrap());
    directory.write("timm/config.json", format!(r#"{{"architecture": "{name}"}}"#).as_bytes());
    directory
}

#[test]
fn each_method_gives_different_weights() {
    let (directory, mut stem_weights) = (create_timm_directory(), HashSet::new());
    for (options, method) in [
        ("", "joint"),
        ("--pretrain-degrade noise:60", "joint"),
        ("--method scratch", "scratch"),
        ("--method frozen", "frozen"),
    ] {
        let result = directory.run_json(&format!("{FINE_TUNE} -o model --degrade noise:10 --epochs 3 {options}"));
        assert_eq!(result["backbone"], "mobilenetv3_small_050");
        assert_eq!(directory.run_json("info model")["training"]["method"], method);
        assert!(stem_weights.insert(directory.read_tensor("model", "conv_stem.weight")), "{options}");
    }
}

#[test]
fn frozen_backbone_keeps_its_weights() {
    let (directory, name) = (create_timm_directory(), "blocks.2.0.bn1.weight");
    let result = directory.run_json(&format!("{FINE_TUNE} -o model --method frozen --epochs 3"));
    assert_eq!(directory.read_tensor("model", name), directory.read_tensor("timm/model.safetensors", name));
    assert!(result["top1"].as_f64().unwrap() > 90.0, "{result}");
}

#[test]
fn flash_budget_truncates_the_backbone() {
    let directory = create_timm_directory();
    directory.run_json(&format!("{FINE_TUNE} -o model --flash 128K --epochs 1"));
    let info = directory.run_json("info model");
    assert!(info["backbone"].is_string() && info["flash_bytes"].as_u64().unwrap() <= 128 << 10, "{info}");
}

#[test]
fn resumed_fine_tuning_gives_identical_model() {
    let directory = create_timm_directory();
    // The epoch count doubles until the run is long enough to write a checkpoint on this machine.
    let mut command_lines = (3..).map(|exponent| format!("{FINE_TUNE} --degrade noise:10 --epochs {}", 1 << exponent));
    let command_line =
        command_lines.find(|line| kill_after_next_save(&directory, &format!("{line} -o model"))).unwrap();
    directory.run_json(&format!("{command_line} -o model --resume"));
    directory.run_json(&format!("{command_line} -o uninterrupted"));
    assert!(directory.read("model") == directory.read("uninterrupted"), "{command_line}");
}

#[test]
fn auto_trains_from_scratch_without_weights() {
    let command_line = "train data -o model --size 64x64 --color rgb --epochs 1 --json";
    let output = TestDirectory::new().run(command_line);
    assert!(parse_json_output(&output, command_line)["backbone"].is_null());
    assert!(String::from_utf8_lossy(&output.stderr).contains("HF_HUB_OFFLINE"));
}

#[test]
fn unavailable_backbone_is_an_error() {
    let directory = TestDirectory::new();
    for (backbone, expected_message) in [(SMALLEST, "HF_HUB_OFFLINE"), ("resnet19", SMALLEST), ("data", "config.json")]
    {
        let command_line = format!("train data -o model --backbone {backbone}");
        let message = parse_error_output(&directory.run(&command_line), &command_line);
        assert!(message.contains(expected_message) && !directory.path("model").exists(), "{message}");
    }
}

#[test]
fn train_rejects_invalid_backbone_options() {
    let directory = TestDirectory::new();
    for (options, expected_message) in [
        ("--backbone resnet18 --net micro", "--backbone and --net"),
        ("--backbone none --input-size 96", "--input-size applies to a backbone"),
        ("--input-size 8", "--input-size is 8"),
        ("--lr -1", "--lr is -1"),
        ("--macs 5X", "not a number of multiply-adds"),
    ] {
        directory.assert_fails(&format!("train data -o model {options}"), expected_message);
    }
}

#[test]
fn dimsight_model_can_be_fine_tuned() {
    let directory = TestDirectory::new();
    directory.run_json(&format!("train data -o first --net {SMALL_NET} --epochs 20"));
    let result = directory.run_json("train data -o second --backbone first --epochs 1");
    assert!(result["backbone"].is_null() && result["top1"].as_f64().unwrap() > 90.0, "{result}");
}

#[test]
fn predict_applies_the_stored_resize_mode() {
    let directory = TestDirectory::new();
    directory.run_json(&format!("train data -o model --net {SMALL_NET} --epochs 5 --resize crop"));
    let file = directory.read("data/test/down/3.pgm");
    let rows = file[file.len() - IMAGE_SIZE * IMAGE_SIZE..].chunks(IMAGE_SIZE);
    let widened: Vec<_> = rows.flat_map(|row| [&[0; 9], row, &[255; 9]].concat()).collect();
    directory.write("wide.pgm", &[format!("P5 {} {IMAGE_SIZE} 255\n", IMAGE_SIZE + 18).into_bytes(), widened].concat());
    let [actual, expected] =
        ["wide.pgm", "data/test/down/3.pgm"].map(|file| directory.run_json(&format!("predict model {file}")));
    assert_eq!(actual["probability"], expected["probability"]);
}

#[test]
#[ignore = "downloads weights"]
fn credit_survives_a_second_fine_tuning() {
    let directory = TestDirectory::new();
    let command_line = format!("train data -o first --backbone {SMALLEST} --input-size 32 --epochs 1 --json");
    let output = directory.build_command(&command_line).env_remove("HF_HUB_OFFLINE").output().unwrap();
    let result = parse_json_output(&output, &command_line);
    assert_eq!(result["backbone"], SMALLEST);
    directory.run_json("train data -o second --backbone first --epochs 1");
    let info = directory.run_json("info second");
    let terms = info["backbone_terms"].as_str().unwrap();
    assert!(info["backbone"] == SMALLEST && terms.contains("Apache-2.0") && terms.contains("ImageNet"), "{info}");
}
