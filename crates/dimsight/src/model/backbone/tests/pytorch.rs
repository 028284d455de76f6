//! Compares published backbones with timm's results, as `scripts/record_timm_reference.py` recorded them.

use std::collections::BTreeMap;

use dimsight_nn::architectures::convert_from_pytorch;
use dimsight_nn::{
    Graph, GraphBuilder, Loss, LossTerm, Op, Optimizer, ParamGroup, Params, TrainingBatch, TrainingConfig,
};
use safetensors::SafeTensors;
use serde::Deserialize;

use super::{compute_max_difference, generate_frame, run_network};
use crate::backend::select_backend;
use crate::model::backbone::catalog::PublishedWeights;
use crate::model::backbone::hub::Hub;
use crate::model::backbone::{Backbone, BackboneNetwork};
use crate::preprocess::Preprocessor;
use crate::progress::SILENT;

const FIXTURE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/src/model/backbone/tests/timm_reference.json");
const INFERENCE_SIZE: usize = 224;
const TRAINING_SIZE: usize = 64;
const LABELS: [usize; 6] = [0, 100, 200, 300, 400, 500];
const SAMPLES_PER_TENSOR: usize = 8;
const LOGIT_TOLERANCE: f32 = 1e-4;
const LOSS_TOLERANCE: f32 = 1e-3;
/// This bounds the root mean square of the samples' errors, each relative to its tensor's root mean square. In `f32`,
/// rounding decides a few ReLUs of a large network, and each changes the gradients of all earlier layers.
const GRADIENT_TOLERANCE: f32 = 2e-2;

#[derive(Deserialize)]
struct Fixture {
    models: Vec<RecordedModel>,
}

#[derive(Deserialize)]
struct RecordedModel {
    name: String,
    logits: Vec<f32>,
    loss: f32,
    /// The root mean square of each gradient, followed by samples of it.
    gradients: BTreeMap<String, Vec<f32>>,
}

fn read_recorded_models() -> Vec<RecordedModel> {
    let Fixture { models } = serde_json::from_slice(&std::fs::read(FIXTURE).unwrap()).unwrap();
    assert!(!models.is_empty());
    models
}

fn compute_rms(values: &[f32]) -> f32 {
    (values.iter().map(|&value| f64::from(value).powi(2)).sum::<f64>() / values.len() as f64).sqrt() as f32
}

/// Returns the backbone `name` with its ImageNet output layer.
fn build_imagenet_classifier(name: &str, size: usize) -> (Graph, Params, Preprocessor) {
    let (backbone, frame) = (Backbone::load(name, SILENT).unwrap(), generate_frame(0, size));
    let preprocessor = backbone.adapt_normalization(Preprocessor::new(frame.format()).fit_normalization(&[frame]));
    let BackboneNetwork { graph, mut params, .. } = backbone.build(preprocessor.output_shape()).unwrap();
    let hub = Hub::from_variables(|name| std::env::var(name).ok()).unwrap();
    let bytes = hub.fetch_weights(PublishedWeights::find(name).unwrap(), SILENT).unwrap();
    let (tensors, layer) =
        (SafeTensors::deserialize(&bytes).unwrap(), if name.starts_with("resnet") { "fc" } else { "classifier" });
    for name in ["weight", "bias"].map(|kind| format!("{layer}.{kind}")) {
        let tensor = tensors.tensor(&name).unwrap();
        params.insert(name, convert_from_pytorch(bytemuck::pod_collect_to_vec(tensor.data()), tensor.shape()));
    }
    let mut builder = GraphBuilder::from_graph(&graph);
    let logits = builder.add_node(layer, Op::Linear { out_features: 1000 }, graph.outputs()).unwrap();
    (builder.finish(&[logits]).unwrap(), params, preprocessor)
}

#[test]
#[ignore = "downloads weights"]
fn logits_match_timm() {
    for RecordedModel { name, logits, .. } in read_recorded_models() {
        let (graph, params, preprocessor) = build_imagenet_classifier(&name, INFERENCE_SIZE);
        for sample_count in [1, select_backend().unwrap().batch_alignment()] {
            let actual = run_network(&graph, &params, &preprocessor, &generate_frame(0, INFERENCE_SIZE), sample_count);
            let error = compute_max_difference(&actual, &logits);
            println!("{name}: logit error {error:.1e} in a batch of {sample_count}");
            assert!(error < LOGIT_TOLERANCE);
        }
    }
}

#[test]
#[ignore = "downloads weights"]
fn gradients_match_pytorch() {
    for RecordedModel { name, loss: expected_loss, gradients: expected_gradients, .. } in read_recorded_models() {
        let (graph, params, preprocessor) = build_imagenet_classifier(&name, TRAINING_SIZE);
        let (names, optimizer) =
            (expected_gradients.keys().cloned().collect(), Optimizer::Sgd { momentum: 0.0, weight_decay: 0.0 });
        let param_groups = vec![ParamGroup { names, optimizer, learning_rate_scale: 1.0 }];
        let config = TrainingConfig { param_groups, ..TrainingConfig::default() };
        let mut session = select_backend().unwrap().create_training_session(&graph, &params, &config).unwrap();
        let loss = Loss::CrossEntropy { labels: &LABELS, label_smoothing: 0.0 };
        let batch = TrainingBatch {
            sample_count: LABELS.len(),
            write_input: &|index, input| preprocessor.write_input(generate_frame(index, TRAINING_SIZE), input),
            loss_terms: &[LossTerm { output: &graph.output_node().name, loss, weight: 1.0 }],
            dropout_seed: 0,
        };
        let loss_error = (session.train_step(batch, 0.0).unwrap() - expected_loss).abs();
        let gradients = session.download_gradients().unwrap();
        let mut errors = Vec::new();
        for (tensor_name, expected) in &expected_gradients {
            let values = gradients.get(tensor_name).unwrap();
            let samples = values.iter().copied().step_by((values.len() / SAMPLES_PER_TENSOR) | 1);
            let pairs = std::iter::once(compute_rms(values)).chain(samples).zip(expected);
            errors.extend(pairs.map(|(actual, sample)| (actual - sample) / expected[0]));
        }
        let error = compute_rms(&errors);
        println!("{name}: loss error {loss_error:.1e}, relative gradient error {error:.1e}");
        assert!(loss_error < LOSS_TOLERANCE && error < GRADIENT_TOLERANCE);
    }
}
