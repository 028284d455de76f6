//! Compares outputs, losses and gradients with the `f64` reference, on seeded random networks.

use std::sync::Arc;

use dimsight_kernels::reference::{self, create_rng, generate_noise, relative_error};
use rand::RngExt as _;

use super::f64_reference::ReferencePass;
use super::generators::{create_writer, generate_config, generate_layers, generate_params, randomize_epsilons};
use super::losses::{compute_cosine_distance, compute_cross_entropy, compute_squared_error};
use crate::passes::build_reconstruction_graph;
use crate::{Backend, Loss, LossTerm, Node, Op, Sequential, SessionLifetime, Shape, TrainingBatch};

const TOLERANCE: f64 = 1e-4;
const DROPOUT_SEED: u32 = 7;
const LABEL_SMOOTHING: f32 = 0.125;

/// Returns the worst relative error of one random network, or `None` if the draw cannot be compared.
pub fn compare_random_network(seed: u64, backends: &[&dyn Backend]) -> Option<f64> {
    let rng = &mut create_rng(seed);
    let (height, width) = (rng.random_range(1..=13), rng.random_range(1..=13));
    let input_shape = Shape { channels: rng.random_range(1..=4), height, width };
    let (layers, class_count) = (generate_layers(rng, 2), rng.random_range(2..=12));
    let mut graph = layers.parse::<Sequential>().unwrap().build_classifier(input_shape, class_count, seed).ok()?;
    graph = randomize_epsilons(&graph, rng);
    let is_classifier = !seed.is_multiple_of(4);
    if !is_classifier {
        graph = build_reconstruction_graph(&graph, rng.random_range(1..=2)).ok()?;
    }
    // Every third network has a second loss term, on its output or on an inner node.
    let output_name = graph.output_node().name.clone();
    let extra_node = seed.is_multiple_of(3).then(|| graph.nodes()[rng.random_range(0..graph.nodes().len())].clone());
    if let Some(node) = extra_node.as_ref().filter(|node| node.name != output_name) {
        graph = graph.with_outputs(&[&output_name, &node.name]).unwrap();
    }
    let (params, config) = (generate_params(&graph, rng), generate_config(&graph, rng));
    let batch_size = [1, 3, 8, 17, 37][rng.random_range(0..5)];
    let [input, target] = [(); 2].map(|()| generate_noise(rng, batch_size * input_shape.element_count()));
    let extra_target =
        generate_noise(rng, batch_size * extra_node.as_ref().map_or(0, |node| node.output_shape.element_count()));
    let labels: Vec<_> = (0..batch_size).map(|_| rng.random_range(0..class_count)).collect();

    let expected_output = ReferencePass::forward(&graph, &params, &input, None).values.pop()?;
    let pass = ReferencePass::forward(&graph, &params, &input, Some((&config, DROPOUT_SEED)));
    // A batch norm of nearly equal values amplifies rounding errors by up to 1/√ε, in any f32 implementation.
    let amplifies_rounding = |node: &Node| {
        let [_, variances] = reference::compute_channel_stats(node.input_shape.into(), &pass.values[node.inputs[0]]);
        variances.iter().any(|variance| *variance < 1e-2)
    };
    let mut batch_norms = graph.nodes().iter().filter(|node| matches!(node.op, Op::BatchNorm { .. }));
    if pass.min_margin < 3e-5 || batch_norms.any(amplifies_rounding) {
        return None;
    }
    let probabilities: Vec<_> = (labels.iter().flat_map(|&label| (0..class_count).map(move |class| class == label)))
        .map(|is_label| f32::from(is_label) * (1.0 - LABEL_SMOOTHING) + LABEL_SMOOTHING / class_count as f32)
        .collect();
    let center = generate_noise(rng, extra_target.len() / batch_size);
    let (output, write_target, write_extra) =
        (pass.values.last()?, create_writer(&target), create_writer(&extra_target));
    let (loss, (mut expected_loss, gradient)) = if is_classifier {
        let loss = Loss::CrossEntropy { labels: &labels, label_smoothing: LABEL_SMOOTHING };
        (loss, compute_cross_entropy(output, &probabilities, class_count))
    } else {
        (Loss::MeanSquaredError { write_target: &write_target }, compute_squared_error(output, &target))
    };
    let (mut loss_terms, mut output_gradients) =
        (vec![LossTerm { output: &output_name, loss, weight: 1.0 }], vec![gradient]);
    if let Some(node) = &extra_node {
        let (values, weight) = (&pass.values[graph.find_value(&node.name).unwrap()], 0.75);
        // The cosine of short vectors amplifies rounding errors.
        let (extra_loss, (loss, gradient)) = if center.len() > 3 && rng.random_bool(0.5) {
            (
                Loss::CosineDistance { write_target: &write_extra, center: &center },
                compute_cosine_distance(values, &extra_target, &center),
            )
        } else {
            (Loss::MeanSquaredError { write_target: &write_extra }, compute_squared_error(values, &extra_target))
        };
        loss_terms.push(LossTerm { output: &node.name, loss: extra_loss, weight: weight as f32 });
        expected_loss += weight * loss;
        output_gradients.resize(graph.outputs().len(), vec![0.0; gradient.len()]);
        output_gradients.last_mut()?.iter_mut().zip(gradient).for_each(|(sum, term)| *sum += weight * term);
    }
    let (expected, trainable) = (pass.backward(output_gradients), &config.param_groups[0].names);
    // The gradient of a bias before a batch norm is zero, so it is compared on the scale of the other gradients.
    let floor = 0.1 * expected.values().flatten().fold(1e-30f64, |max, value| max.max(value.abs()));

    let mut max_error = 0f64;
    for (backend_index, backend) in backends.iter().enumerate() {
        let mut assert_close = |name: &str, actual: &[f32], expected: &[f64], floor| {
            let error = relative_error(actual, expected, floor);
            assert!(
                error < TOLERANCE,
                "{name} has error {error}: seed {seed}, {layers}, {batch_size} × {input_shape}, back end {backend_index}"
            );
            max_error = max_error.max(error);
        };
        let write_input = &create_writer(&input);
        let inference = backend.create_inference_session(&graph, Arc::new(params.clone()), SessionLifetime::Transient);
        assert_close("the output", &inference.unwrap().run(batch_size, write_input).unwrap(), &expected_output, 0.01);
        let mut session = backend.create_training_session(&graph, &params, &config).unwrap();
        let batch = TrainingBatch {
            sample_count: batch_size,
            write_input,
            loss_terms: &loss_terms,
            dropout_seed: DROPOUT_SEED,
        };
        // The second step runs on buffers that hold the first step's values.
        for _ in 0..2 {
            assert_close("the loss", &[session.train_step(batch, 0.0).unwrap()], &[expected_loss], 0.01);
        }
        let gradients = session.download_gradients().unwrap();
        assert_eq!(gradients.iter().count(), trainable.len());
        trainable.iter().for_each(|name| assert_close(name, gradients.get(name).unwrap(), &expected[name], floor));
    }
    Some(max_error)
}
