//! Loads timm directories with generated weights, and dimsight models.

use std::fs;

use dimsight_nn::architectures::{TimmArchitecture, describe_pytorch_tensor};
use dimsight_nn::{ParamKind, Params, Shape};
use safetensors::Dtype;
use safetensors::tensor::TensorView;
use tempfile::{TempDir, tempdir};

use super::{compute_max_difference, generate_frame, run_network};
use crate::frame::{Color, Frame};
use crate::model::Model;
use crate::model::backbone::catalog::CATALOG;
use crate::model::backbone::{Backbone, BackboneNetwork};
use crate::preprocess::Preprocessor;
use crate::progress::SILENT;
use crate::random::stream;

const ARCHITECTURE: &str = "mobilenetv3_small_050";
const SHAPE: Shape = Shape { channels: 3, height: 32, width: 32 };
const CLASSIFIER_PATH: &str =
    concat!(env!("CARGO_MANIFEST_DIR"), "/../cli/tests/fixtures/version-4/residual.safetensors");

type Tensors = Vec<(String, Vec<usize>, Vec<f32>)>;
type Alteration = fn(&mut Tensors);

fn write_timm_directory(config: &str, alter_tensors: impl FnOnce(&mut Tensors)) -> TempDir {
    let graph = TimmArchitecture::find(ARCHITECTURE).unwrap().build(SHAPE).unwrap().graph;
    let (params, mut tensors) = (Params::initialize(&graph, |index| stream(0, &[index as u64])), Tensors::new());
    for node in graph.nodes() {
        for spec in node.list_params() {
            let values = params.get(&spec.name).unwrap().to_vec();
            tensors.extend(describe_pytorch_tensor(node, &spec).map(|(name, shape)| (name, shape, values)));
        }
    }
    alter_tensors(&mut tensors);
    let views = tensors.iter().map(|(name, shape, values)| {
        (name, TensorView::new(Dtype::F32, shape.clone(), bytemuck::cast_slice(values)).unwrap())
    });
    let directory = tempdir().unwrap();
    fs::write(directory.path().join("model.safetensors"), safetensors::serialize(views, None).unwrap()).unwrap();
    fs::write(directory.path().join("config.json"), config).unwrap();
    directory
}

fn format_config(architecture: &str, fields: &str) -> String {
    format!(r#"{{"architecture": "{architecture}", "pretrained_cfg": {{{fields}}}}}"#)
}

fn get_load_error(directory: &TempDir) -> String {
    Backbone::load(directory.path(), SILENT).err().expect("the directory is invalid").to_string()
}

/// Returns the output of the node named `node_name`, or else the backbone's features.
fn compute_features(backbone: &Backbone, frame: &Frame, node_name: Option<&str>) -> Vec<f32> {
    let fitted = Preprocessor::new(frame.format()).fit_normalization(std::slice::from_ref(frame));
    let preprocessor = backbone.adapt_normalization(fitted);
    let BackboneNetwork { graph, params, .. } = backbone.build(preprocessor.output_shape()).unwrap();
    let graph = graph.with_outputs(&[node_name.unwrap_or(&graph.output_node().name)]).unwrap();
    run_network(&graph, &params, &preprocessor, frame, 1)
}

/// The counts are timm's, without the output layer.
#[test]
fn architectures_have_timm_parameter_counts() {
    let expected_counts = [568_224, 1_016_872, 1_517_856, 4_202_032, 2_223_872, 11_176_512, 21_284_672];
    for (weights, expected) in CATALOG.into_iter().zip(expected_counts) {
        let graph = TimmArchitecture::find(weights.architecture()).unwrap().build(SHAPE).unwrap().graph;
        let specs = graph.nodes().iter().flat_map(|node| {
            let specs = node.list_params().into_iter();
            specs.filter(|spec| spec.kind.is_trainable() && describe_pytorch_tensor(node, spec).is_some())
        });
        assert_eq!(specs.map(|spec| spec.element_count()).sum::<usize>(), expected, "{}", weights.name);
    }
}

#[test]
fn gray_frame_gives_the_features_of_its_rgb_copy() {
    // With unequal means, the two inputs would differ in what their zero padding stands for.
    let directory = write_timm_directory(
        &format_config(ARCHITECTURE, r#""mean": [0.4, 0.4, 0.4], "std": [0.1, 0.2, 0.4]"#),
        |_| (),
    );
    let (backbone, gray) =
        (Backbone::load(directory.path(), SILENT).unwrap(), generate_frame(0, 32).to_color(Color::Gray));
    let [actual, expected] =
        [&gray, &gray.to_color(Color::Rgb)].map(|frame| compute_features(&backbone, frame, Some("blocks.0.0.bn2")));
    assert!(compute_max_difference(&actual, &expected) < 1e-6 && expected.iter().any(|value| value.abs() > 1e-3));
}

#[test]
fn depth_channel_starts_with_zero_weights() {
    let directory = write_timm_directory(&format_config(ARCHITECTURE, ""), |_| ());
    let network = Backbone::load(directory.path(), SILENT).unwrap().build(Shape { channels: 4, ..SHAPE }).unwrap();
    for (index, row) in network.params.node_param("conv_stem", ParamKind::Weight).chunks(16).enumerate() {
        assert_eq!(row == [0.0; 16], index % 4 == 3);
    }
}

#[test]
fn local_weights_get_a_sanitized_name_and_no_license() {
    let directory = write_timm_directory(&format_config(ARCHITECTURE, r#""tag": "a*/b""#), |_| ());
    let credit = Backbone::load(directory.path(), SILENT).unwrap().build(SHAPE).unwrap().credit.unwrap();
    assert_eq!((credit.name, credit.license), (format!("{ARCHITECTURE}.a__b"), None));
}

#[test]
fn load_rejects_invalid_weights() {
    let cases: [(Alteration, &str); 4] = [
        (|tensors| drop(tensors.remove(0)), "conv_stem.weight is missing"),
        (|tensors| tensors.push(("blocks.9.weight".into(), vec![1], vec![0.0])), "no tensor blocks.9.weight"),
        (|tensors| tensors[0].2[5] = f32::NAN, "not finite"),
        (|tensors| tensors[4].2[0] = -1.0, "bn1.running_var is negative"),
    ];
    for (alter_tensors, expected_message) in cases {
        let message = get_load_error(&write_timm_directory(&format_config(ARCHITECTURE, ""), alter_tensors));
        assert!(message.contains("model.safetensors: ") && message.contains(expected_message), "{message}");
    }
}

#[test]
fn load_rejects_invalid_directory() {
    let directory = write_timm_directory("", |_| ());
    let cases = [
        (format_config("mobilenetv3_small_100", ""), "do not match mobilenetv3_small_100"),
        (format_config("vit_tiny", ""), "'vit_tiny' is not supported"),
        (format_config(ARCHITECTURE, r#""std": [1, 0, 1]"#), "std must be positive"),
        ("{".into(), "not a timm configuration"),
    ];
    for (config, expected_message) in cases {
        fs::write(directory.path().join("config.json"), config).unwrap();
        assert!(get_load_error(&directory).contains(expected_message), "{}", get_load_error(&directory));
    }
    let weights_path = directory.path().join("model.safetensors");
    fs::write(directory.path().join("config.json"), format_config(ARCHITECTURE, "")).unwrap();
    fs::write(&weights_path, &fs::read(&weights_path).unwrap()[..100_000]).unwrap();
    assert!(get_load_error(&directory).contains("truncated"));
    fs::remove_file(weights_path).unwrap();
    assert!(get_load_error(&directory).contains("not a timm model"));
}

#[test]
fn dimsight_model_gives_the_input_of_its_output_layer() {
    let (model, backbone) = (Model::read(CLASSIFIER_PATH).unwrap(), Backbone::load(CLASSIFIER_PATH, SILENT).unwrap());
    let (graph, frame) = (model.graph(), generate_frame(0, 12));
    let features = graph.with_outputs(&[graph.value_name(graph.output_node().inputs[0])]).unwrap();
    let mut normalization = model.description().preprocessor.clone();
    normalization.ops.retain(|op| !op.is_restoration_op());
    let expected = run_network(&features, model.params(), &normalization, &frame, 1);
    assert_eq!(compute_features(&backbone, &frame, None), expected);
    assert_eq!(compute_features(&backbone, &generate_frame(0, 20).to_color(Color::Gray), None).len(), expected.len());
}
