//! Compares one training step with PyTorch's, as `scripts/record_pytorch_step.py` recorded it.

use std::collections::BTreeMap;

use serde::Deserialize;

use super::generators::{create_config, create_writer, initialize_params};
use crate::{Backend, Graph, Loss, LossTerm, Optimizer, ParamKind, Params, Sequential, Shape, TrainingBatch};

const INPUT_SHAPE: Shape = Shape { channels: 3, height: 16, width: 16 };
const LABELS: [usize; 4] = [0, 1, 4, 9];
const SAMPLES_PER_TENSOR: usize = 48;
const LOSS_TOLERANCE: f64 = 1e-5;
const RELATIVE_TOLERANCE: f64 = 1e-4;
/// A bias before a batch norm has a gradient of 0, so rounding errors dominate its change.
const ABSOLUTE_TOLERANCE: f64 = 2e-7;

#[derive(Deserialize)]
struct Fixture {
    steps: Vec<RecordedStep>,
}

#[derive(Deserialize)]
struct RecordedStep {
    layers: String,
    input_key: u32,
    loss: f64,
    changes: BTreeMap<String, Vec<f64>>,
}

fn generate_tensor(key: u32, len: usize, bound: f32) -> Vec<f32> {
    let mix_bits = |bits: u32| {
        let bits = (bits ^ (bits >> 16)).wrapping_mul(0x85eb_ca6b);
        (bits ^ (bits >> 13)).wrapping_mul(0xc2b2_ae35)
    };
    let hash_index = |index: u32| mix_bits(mix_bits(key).wrapping_add(index.wrapping_mul(0x9e37_79b9))) >> 8;
    (0..len as u32).map(|index| (hash_index(index) as f32 / (1 << 23) as f32 - 1.0) * bound).collect()
}

fn generate_params(graph: &Graph) -> Params {
    let mut params = initialize_params(graph, 0);
    for spec in graph.list_params().into_iter().filter(|spec| spec.kind.is_trainable()) {
        let layer_index: u32 = spec.name.split('.').next().unwrap().parse().unwrap();
        let fan_in = spec.element_count() / spec.shape[spec.shape.len() - 1];
        let (key, bound) = if spec.kind == ParamKind::Weight { (1, (fan_in as f64).powf(-0.5)) } else { (2, 0.125) };
        params.insert(spec.name.clone(), generate_tensor(2 * layer_index + key, spec.element_count(), bound as f32));
    }
    params
}

pub fn check_pytorch_step(backend: &dyn Backend) {
    let Fixture { steps } = serde_json::from_str(include_str!("pytorch_step.json")).unwrap();
    assert_eq!(steps.len(), 3);
    for RecordedStep { layers, input_key, loss: expected_loss, changes } in steps {
        let input = generate_tensor(input_key, LABELS.len() * INPUT_SHAPE.element_count(), 1.0);
        let graph = layers.parse::<Sequential>().unwrap().build_classifier(INPUT_SHAPE, 10, 0).unwrap();
        let (initial, config) =
            (generate_params(&graph), create_config(&graph, Optimizer::Sgd { momentum: 0.9, weight_decay: 5e-4 }));
        assert_eq!(changes.len(), config.param_groups[0].names.len());
        let loss = Loss::CrossEntropy { labels: &LABELS, label_smoothing: 0.0 };
        let (loss_terms, write_input) =
            (&[LossTerm { output: &graph.output_node().name, loss, weight: 1.0 }], &create_writer(&input));
        let mut session = backend.create_training_session(&graph, &initial, &config).unwrap();
        let batch = TrainingBatch { sample_count: LABELS.len(), write_input, loss_terms, dropout_seed: 9 };
        let loss = f64::from(session.train_step(batch, 1.0).unwrap());
        assert!((loss / expected_loss - 1.0).abs() < LOSS_TOLERANCE, "{layers}: loss {loss}, expected {expected_loss}");
        let updated = session.download_params().unwrap();
        for (name, expected) in &changes {
            let pairs = updated.get(name).unwrap().iter().zip(initial.get(name).unwrap());
            let stride = (pairs.len() / SAMPLES_PER_TENSOR) | 1;
            let actual = pairs.step_by(stride).map(|(&after, &before)| f64::from(after) - f64::from(before));
            assert_eq!(actual.len(), expected.len());
            let squared_error: f64 = actual.zip(expected).map(|(actual, expected)| (actual - expected).powi(2)).sum();
            let compute_rms = |sum_of_squares: f64| (sum_of_squares / expected.len() as f64).sqrt();
            let expected_rms = compute_rms(expected.iter().map(|change| change * change).sum());
            let error = compute_rms(squared_error);
            assert!(
                error < RELATIVE_TOLERANCE * expected_rms + ABSOLUTE_TOLERANCE,
                "{layers}: {name} has error {error} in a change of {expected_rms}"
            );
        }
    }
}
