//! Initializes a graph's parameters, and assigns each an optimizer and a learning rate scale.

use std::collections::{HashMap, HashSet};

use dimsight_nn::{Graph, Node, Op, Optimizer, ParamGroup, ParamKind, Params, TrainingConfig};

use crate::random;

/// The learning rate scales of the biases that Adam trains beside Muon.
const BATCH_NORM_BIAS_SCALE: f32 = 0.1;
const LAYER_BIAS_SCALE: f32 = 0.02;

/// The names of the nodes that do not train at the full learning rate.
#[derive(Default)]
pub(super) struct NodeRoles<'a> {
    /// These keep their parameters and their running statistics.
    pub frozen: HashSet<&'a str>,
    /// The factors on the learning rates of some nodes.
    pub rate_scales: HashMap<&'a str, f32>,
}

pub(super) fn initialize_params(graph: &Graph, seed: u64) -> Params {
    Params::initialize(graph, |index| random::stream(seed, &[random::hash_label("weights"), index as u64]))
}

/// Returns a configuration with one group for each parameter that trains.
///
/// With [`Optimizer::Muon`], only the weights of layers that feed a batch norm use Muon. The biases of those layers and
/// the scales of batch norms stay fixed, and all other parameters use Adam. With [`Optimizer::AdamW`], those
/// biases stay fixed too, and only the weights of layers decay.
pub(super) fn build_training_config(graph: &Graph, optimizer: Optimizer, roles: &NodeRoles) -> TrainingConfig {
    let mut config = TrainingConfig::default();
    for node in graph.nodes() {
        if roles.frozen.contains(node.name.as_str()) {
            config.frozen_batch_norms.extend(is_batch_norm(node).then(|| node.name.clone()));
            continue;
        }
        let node_scale = roles.rate_scales.get(node.name.as_str()).copied().unwrap_or(1.0);
        let specs = node.list_params().into_iter().filter(|spec| spec.kind.is_trainable());
        config.param_groups.extend(specs.filter_map(|spec| {
            let (optimizer, scale) = select_update_rule(graph, node, spec.kind, optimizer)?;
            Some(ParamGroup { names: vec![spec.name], optimizer, learning_rate_scale: node_scale * scale })
        }));
    }
    config
}

/// Returns the optimizer and the learning rate scale of the weight or bias of `node`, or `None` if it stays fixed.
fn select_update_rule(graph: &Graph, node: &Node, kind: ParamKind, optimizer: Optimizer) -> Option<(Optimizer, f32)> {
    let is_weight = kind == ParamKind::Weight;
    match optimizer {
        Optimizer::Sgd { .. } | Optimizer::Adam => Some((optimizer, 1.0)),
        Optimizer::AdamW { .. } if is_weight && !is_batch_norm(node) => Some((optimizer, 1.0)),
        Optimizer::AdamW { .. } => {
            (is_batch_norm(node) || !feeds_batch_norm(graph, node)).then_some((Optimizer::Adam, 1.0))
        }
        Optimizer::Muon if is_batch_norm(node) => (!is_weight).then_some((Optimizer::Adam, BATCH_NORM_BIAS_SCALE)),
        Optimizer::Muon if feeds_batch_norm(graph, node) => is_weight.then_some((Optimizer::Muon, 1.0)),
        Optimizer::Muon if is_weight => Some((Optimizer::Adam, compute_adam_weight_scale(graph, node))),
        Optimizer::Muon => Some((Optimizer::Adam, LAYER_BIAS_SCALE)),
    }
}

fn is_batch_norm(node: &Node) -> bool {
    matches!(node.op, Op::BatchNorm { .. })
}

/// Returns whether the first consumer of `node` is a batch norm, with at most pooling between them.
pub(super) fn feeds_batch_norm(graph: &Graph, node: &Node) -> bool {
    graph.find_consumers(node).next().is_some_and(|consumer| {
        is_batch_norm(consumer) || (matches!(consumer.op, Op::Pool(_)) && feeds_batch_norm(graph, consumer))
    })
}

/// Adam moves every weight by about the learning rate, so the change in an output grows with the fan-in. It grows
/// fastest after global pooling, whose outputs all have the same sign.
fn compute_adam_weight_scale(graph: &Graph, node: &Node) -> f32 {
    let fan_in = (node.count_weights() / node.output_shape.channels) as f32;
    let follows_global_pool = graph
        .find_producer(node.inputs[0])
        .is_some_and(|producer| matches!(producer.op, Op::Pool(_)) && producer.output_shape.pixel_count() == 1);
    (0.3 / fan_in.sqrt()).min(if follows_global_pool { 1.8 / fan_in } else { 1.0 })
}

#[cfg(test)]
mod tests {
    use dimsight_nn::{Sequential, Shape};

    use super::*;

    fn build_config(optimizer: Optimizer, roles: &NodeRoles) -> TrainingConfig {
        let layers: Sequential = "conv:64:3,maxpool:2,norm,relu,globalmax".parse().unwrap();
        let graph = layers.build_classifier(Shape { channels: 1, height: 8, width: 8 }, 2, 0).unwrap();
        build_training_config(&graph, optimizer, roles)
    }

    fn list_rules(config: &TrainingConfig) -> Vec<(&str, Optimizer, f32)> {
        config
            .param_groups
            .iter()
            .map(|group| (&group.names[0][..], group.optimizer, group.learning_rate_scale))
            .collect()
    }

    #[test]
    fn muon_applies_only_to_weights_that_feed_a_batch_norm() {
        let expected = [
            ("0.weight", Optimizer::Muon, 1.0),
            ("2.bias", Optimizer::Adam, 0.1),
            ("5.weight", Optimizer::Adam, 1.8 / 64.0),
            ("5.bias", Optimizer::Adam, 0.02),
        ];
        assert_eq!(list_rules(&build_config(Optimizer::Muon, &NodeRoles::default())), expected);
    }

    #[test]
    fn node_roles_freeze_parameters_or_lower_their_rate() {
        let config =
            build_config(Optimizer::Adam, &NodeRoles { frozen: ["0", "2"].into(), rate_scales: [("5", 0.1)].into() });
        assert_eq!(config.frozen_batch_norms, ["2"]);
        assert_eq!(list_rules(&config), [("5.weight", Optimizer::Adam, 0.1), ("5.bias", Optimizer::Adam, 0.1)]);
    }
}
