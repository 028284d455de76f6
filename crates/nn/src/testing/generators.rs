//! Seeded random networks, parameters and training configurations.

use dimsight_kernels::reference::{TestRng, create_rng};
use rand::RngExt as _;

use crate::{Graph, GraphBuilder, Op, Optimizer, ParamGroup, ParamKind, Params, TrainingConfig};

pub fn initialize_params(graph: &Graph, seed: u64) -> Params {
    Params::initialize(graph, |node_index| create_rng(seed.wrapping_add(node_index as u64)))
}

/// Returns a writer that copies each sample from `values`.
pub fn create_writer(values: &[f32]) -> impl Fn(usize, &mut [f32]) + Sync {
    |index, sample| sample.copy_from_slice(&values[index * sample.len()..][..sample.len()])
}

/// Returns a configuration that trains all parameters of `graph` with `optimizer`.
pub fn create_config(graph: &Graph, optimizer: Optimizer) -> TrainingConfig {
    let names = graph.list_params().into_iter().filter(|spec| spec.kind.is_trainable()).map(|spec| spec.name).collect();
    let param_groups = vec![ParamGroup { names, optimizer, learning_rate_scale: 1.0 }];
    TrainingConfig { param_groups, ..TrainingConfig::default() }
}

fn select_activation(rng: &mut TestRng) -> &'static str {
    ["relu", "relu6", "hardswish", "hardsigmoid", "softplus"][rng.random_range(0..5)]
}

pub fn generate_layers(rng: &mut TestRng, depth: usize) -> String {
    let layers = (0..rng.random_range(1..=3 + 2 * depth)).map(|_| match rng.random_range(0..29) {
        0..6 => {
            let stride = [1, 1, 1, 2, 3][rng.random_range(0..5)];
            format!("conv:{}:{}:{stride}", rng.random_range(1..=10), rng.random_range(1..=7))
        }
        6..8 => "norm".into(),
        8..11 => "relu".into(),
        11 => "norm,relu,maxpool:2".into(),
        12 => format!("maxpool:{}", rng.random_range(1..=3)),
        13 => format!("avgpool:{}", rng.random_range(1..=3)),
        14 => ["globalmax", "globalavg", "upsample:2"][rng.random_range(0..3)].into(),
        15 => "dropout:0.3".into(),
        16 => format!("{}:{}", ["dense", "project"][rng.random_range(0..2)], rng.random_range(1..=40)),
        17 | 18 => select_activation(rng).into(),
        19 | 20 => format!("depthwise:{}:{}", [3, 5, 3, 5, 2, 7][rng.random_range(0..6)], rng.random_range(1..=2)),
        21 | 22 => format!(
            "conv:{}:1,norm,{},depthwise:{}:{}",
            rng.random_range(2..=20),
            select_activation(rng),
            [3, 5][rng.random_range(0..2)],
            rng.random_range(1..=2)
        ),
        23 => {
            let group = rng.random_range(2..=3);
            let [inputs, outputs, kernel_size] = [(); 3].map(|()| rng.random_range(1..=4));
            format!(
                "conv:{}:1,conv:{}:{kernel_size}:{}:{group}",
                inputs * group,
                outputs * group,
                rng.random_range(1..=2)
            )
        }
        24 => format!("excite:{}", rng.random_range(1..=8)),
        25 => format!("maxpool:{}:{}", rng.random_range(2..=4), rng.random_range(1..=3)),
        _ if depth > 0 => format!("skip,{},add", generate_layers(rng, depth - 1)),
        _ => "relu".into(),
    });
    layers.collect::<Vec<_>>().join(",")
}

/// Returns parameters with no zero or one among them, so that omitting any would change the result.
pub fn generate_params(graph: &Graph, rng: &mut TestRng) -> Params {
    let mut params = initialize_params(graph, rng.random());
    for spec in graph.list_params().into_iter().filter(|spec| spec.shape.len() == 1) {
        let range = match spec.kind {
            // Large scales reach the upper bounds of the activations.
            ParamKind::Weight if rng.random_bool(0.3) => -4.0..4.0,
            ParamKind::Weight => -1.0..1.0,
            ParamKind::Bias => -0.3..0.3,
            ParamKind::RunningMean => -0.5..0.5,
            ParamKind::RunningVariance => 0.5..2.0,
        };
        params.insert(spec.name, (0..spec.shape[0]).map(|_| rng.random_range(range.clone())).collect());
    }
    params
}

/// Freezes nothing, a prefix of the nodes, or random parameters and batch norm statistics.
pub fn generate_config(graph: &Graph, rng: &mut TestRng) -> TrainingConfig {
    let mut config = create_config(graph, Optimizer::Adam);
    let (prefix_len, frozen_fraction) = match rng.random_range(0..5) {
        0 => (rng.random_range(0..graph.nodes().len()), 0.0),
        1 => (0, 0.4),
        _ => (0, 0.0),
    };
    for (index, node) in graph.nodes().iter().enumerate() {
        let mut is_frozen = || index < prefix_len || rng.random_bool(frozen_fraction);
        let frozen: Vec<_> = node.list_params().into_iter().filter(|_| is_frozen()).map(|spec| spec.name).collect();
        config.param_groups[0].names.retain(|name| !frozen.contains(name));
        if matches!(node.op, Op::BatchNorm { .. }) && is_frozen() {
            config.frozen_batch_norms.push(node.name.clone());
        }
    }
    config
}

/// Gives each batch norm of `graph` a random epsilon.
pub fn randomize_epsilons(graph: &Graph, rng: &mut TestRng) -> Graph {
    let mut builder = GraphBuilder::new(graph.input_shape()).unwrap();
    for node in graph.nodes() {
        let epsilon = [1e-5, 1e-3, 0.1][rng.random_range(0..3)];
        let op = if matches!(node.op, Op::BatchNorm { .. }) { Op::BatchNorm { epsilon } } else { node.op };
        builder.add_node(&node.name, op, &node.inputs).unwrap();
    }
    builder.finish(graph.outputs()).unwrap()
}
