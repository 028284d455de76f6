//! Checks of parameter groups, weight decay and saved training state.

use dimsight_kernels::reference::{create_rng, generate_noise, relative_error};

use super::generators::{create_config, create_writer, initialize_params};
use crate::{
    Backend, ErrorKind, Graph, Loss, LossTerm, Optimizer, ParamGroup, Result, Sequential, Shape, TrainingBatch,
    TrainingConfig, TrainingSession,
};

const LABELS: [usize; 6] = [0, 1, 2, 1, 0, 2];
const INPUT_SHAPE: Shape = Shape { channels: 2, height: 6, width: 6 };

fn build_graph(layers: &str) -> Graph {
    layers.parse::<Sequential>().unwrap().build_classifier(INPUT_SHAPE, 3, 0).unwrap()
}

fn create_session(backend: &dyn Backend, graph: &Graph, config: &TrainingConfig) -> Result<Box<dyn TrainingSession>> {
    backend.create_training_session(graph, &initialize_params(graph, 0), config)
}

fn run_step(session: &mut dyn TrainingSession, output: &str) -> Result<f32> {
    let input = generate_noise(&mut create_rng(1), LABELS.len() * INPUT_SHAPE.element_count());
    let loss_terms =
        &[LossTerm { output, loss: Loss::CrossEntropy { labels: &LABELS, label_smoothing: 0.0 }, weight: 1.0 }];
    let write_input = &create_writer(&input);
    session.train_step(TrainingBatch { sample_count: LABELS.len(), write_input, loss_terms, dropout_seed: 0 }, 0.5)
}

pub fn check_sessions(backend: &dyn Backend) {
    check_param_groups(backend);
    check_weight_decay(backend);
    check_state_import(backend);
    check_mismatch_errors(backend);
}

/// AdamW's update is Adam's, minus the learning rate times the decay times the parameter.
fn check_weight_decay(backend: &dyn Backend) {
    let graph = build_graph("conv:4:3,relu");
    let [plain, decayed] = [Optimizer::Adam, Optimizer::AdamW { weight_decay: 0.2 }].map(|optimizer| {
        let mut session = create_session(backend, &graph, &create_config(&graph, optimizer)).unwrap();
        run_step(&mut *session, "2").unwrap();
        session.download_params().unwrap()
    });
    for (name, initial) in initialize_params(&graph, 0).iter() {
        let expected =
            plain.get(name).unwrap().iter().zip(initial).map(|(plain, initial)| f64::from(plain - 0.5 * 0.2 * initial));
        assert!(relative_error(decayed.get(name).unwrap(), &expected.collect::<Vec<_>>(), 0.0) < 1e-6, "{name}");
    }
}

/// A group scales the updates of its parameters, and all other parameters are frozen.
fn check_param_groups(backend: &dyn Backend) {
    let (graph, optimizer) = (build_graph("conv:4:3,norm,relu"), Optimizer::Sgd { momentum: 0.0, weight_decay: 0.0 });
    let scales = [("0.weight", 0.25), ("3.bias", 1.0)];
    let create_group = |(name, learning_rate_scale): (&str, f32)| ParamGroup {
        names: vec![name.into()],
        optimizer,
        learning_rate_scale,
    };
    let (param_groups, frozen_batch_norms) = (scales.map(create_group).into(), vec!["1".into()]);
    let mut session = create_session(
        backend,
        &graph,
        &TrainingConfig { param_groups, frozen_batch_norms, ..TrainingConfig::default() },
    )
    .unwrap();
    run_step(&mut *session, "3").unwrap();
    let (mut expected, gradients) = (initialize_params(&graph, 0), session.download_gradients().unwrap());
    for (name, scale) in scales {
        let (values, gradient) = (expected.get(name).unwrap().iter(), gradients.get(name).unwrap());
        assert!(gradient.iter().any(|&value| value != 0.0));
        expected.insert(
            name.into(),
            values.zip(gradient).map(|(value, gradient)| value - 0.5 * scale * gradient).collect(),
        );
    }
    assert_eq!(session.download_params().unwrap(), expected);
}

fn check_state_import(backend: &dyn Backend) {
    let graph = build_graph("conv:4:3,norm,relu");
    let [mut original, mut resumed] =
        [(); 2].map(|()| create_session(backend, &graph, &create_config(&graph, Optimizer::Adam)).unwrap());
    run_step(&mut *original, "3").unwrap();
    resumed.import_state(&original.export_state().unwrap()).unwrap();
    assert_eq!(run_step(&mut *resumed, "3").unwrap(), run_step(&mut *original, "3").unwrap());
    assert_eq!(resumed.export_state().unwrap(), original.export_state().unwrap());
}

fn check_mismatch_errors(backend: &dyn Backend) {
    let (graph, other_graph) = (build_graph("conv:4:3,norm,relu"), build_graph("conv:5:3,relu"));
    let other_config = create_config(&other_graph, Optimizer::Adam);
    let other_state = create_session(backend, &other_graph, &other_config).unwrap().export_state().unwrap();
    let mut session = create_session(backend, &graph, &create_config(&graph, Optimizer::Adam)).unwrap();
    let results = [
        create_session(backend, &graph, &other_config).map(drop),
        session.import_state(&other_state),
        session.set_input_shape(Shape { width: 7, ..INPUT_SHAPE }),
        run_step(&mut *session, "2").map(drop),
    ];
    assert_eq!(results.map(|result| result.unwrap_err().kind), [ErrorKind::Mismatch; 4]);
}
