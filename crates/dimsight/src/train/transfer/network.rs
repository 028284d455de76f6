//! Builds a classifier from a backbone: its input size, its head, and its truncation under a device budget.

use dimsight_nn::{Graph, GraphBuilder, Op, Params, Pool, PoolKind};

use super::teacher::Teacher;
use crate::error::Result;
use crate::frame::{Frame, Size};
use crate::model::{Backbone, BackboneCredit, BackboneNetwork, Head, Method};
use crate::preprocess::Preprocessor;
use crate::train::device_budget::DeviceBudget;
use crate::train::level_choice::append_normalization;
use crate::train::settings::Settings;

/// The side of a square with the input's area is the frame's times [`MAX_ENLARGEMENT`], within these bounds.
const MIN_INPUT_SIDE: f64 = 96.0;
const MAX_INPUT_SIDE: f64 = 160.0;
const MAX_ENLARGEMENT: f64 = 3.0;
/// The fractions of the input's side that are tried under a budget.
const BUDGET_INPUT_SCALES: [f64; 4] = [1.0, 0.8, 0.6, 0.4];
/// With fewer weights, only the first few blocks of a MobileNet remain, and a network is trained from scratch instead.
const MIN_TRUNCATED_WEIGHTS: usize = 15_000;

pub(in crate::train) struct TransferPlan {
    pub preprocessor: Preprocessor,
    /// The classifier, whose output node is a linear layer.
    pub graph: Graph,
    /// The pretrained parameters, which cover every node but the output node.
    pub(super) params: Params,
    pub(super) teacher: Teacher,
    /// Whether the output node reads the features that the teacher gives, so that no projection is needed.
    pub(super) has_teacher_features: bool,
    pub is_truncated: bool,
    pub method: Method,
    pub head: Head,
    pub credit: Option<BackboneCredit>,
    pub backbone_hash: u64,
}

impl TransferPlan {
    /// `restoration` has the operations that precede resizing, and `frames` are samples of its input.
    ///
    /// Returns `None` if no part of the backbone fits the device budget.
    pub fn new(
        backbone: &Backbone,
        restoration: &Preprocessor,
        frames: &[Frame],
        classes: &[String],
        settings: &Settings,
    ) -> Result<Option<Self>> {
        let (format, budget) = (restoration.format, DeviceBudget::new(settings));
        let build_network = |preprocessor: &Preprocessor, size: Size| {
            let resized =
                if size == format.size { preprocessor.clone() } else { preprocessor.clone().with_output_size(size) };
            let preprocessor = backbone.adapt_normalization(append_normalization(resized, frames, settings.levels));
            backbone.build(preprocessor.output_shape()).map(|network| (preprocessor, network))
        };
        let fixed_size = settings.input_size.map(|side| Size::new(side, side)).or(backbone.input_size());
        let select_size = |scale: f64| fixed_size.unwrap_or_else(|| compute_input_size(format.size, scale));
        let head = if settings.head == Head::Auto { Head::Average } else { settings.head };
        let scales = &BUDGET_INPUT_SCALES[..if budget.is_set() && fixed_size.is_none() { 4 } else { 1 }];
        let mut best: Option<(Preprocessor, Graph, Option<String>)> = None;
        for &scale in scales {
            let (preprocessor, network) = build_network(restoration, select_size(scale))?;
            for last_node in std::iter::once(None).chain(list_truncation_nodes(&network.graph).map(Some)) {
                let graph = build_classifier(&network, last_node, head, classes.len())?;
                // A smaller input is taken only if it allows a deeper network.
                let is_deeper = best.as_ref().is_none_or(|(_, best, _)| graph.nodes().len() > best.nodes().len());
                if !is_deeper || (last_node.is_some() && graph.count_weights() < MIN_TRUNCATED_WEIGHTS) {
                    break;
                }
                if budget.allows(&preprocessor, &graph, classes)? {
                    best = Some((preprocessor, graph, last_node.map(String::from)));
                    break;
                }
            }
        }
        let Some((preprocessor, graph, last_node)) = best else { return Ok(None) };
        let (teacher_preprocessor, network) = build_network(&Preprocessor::new(format), select_size(1.0))?;
        let mut params = Params::default();
        params.copy_nodes(&network.params, &graph.nodes()[..graph.nodes().len() - 1]);
        let method = match settings.method {
            // A dimsight model has not been trained on the variety of clean images that makes a good teacher.
            Method::Auto if backbone.input_size().is_some() && settings.pretrain_degrade.is_none() => Method::Scratch,
            Method::Auto => Method::Joint,
            method => method,
        };
        Ok(Some(Self {
            preprocessor,
            graph,
            params,
            has_teacher_features: last_node.is_none() && head == Head::Average,
            is_truncated: last_node.is_some(),
            method,
            head,
            credit: network.credit,
            backbone_hash: backbone.hash(),
            teacher: Teacher {
                preprocessor: teacher_preprocessor,
                graph: network.graph,
                params: network.params.into(),
            },
        }))
    }

    /// Names the backbone, and the node after which it is truncated.
    pub fn describe(&self) -> String {
        let name = self.credit.as_ref().map_or("a dimsight model", |credit| &credit.name);
        let mut nodes = self.graph.nodes().iter().rev();
        match nodes.find(|node| matches!(node.op, Op::Activation { .. })).filter(|_| self.is_truncated) {
            Some(node) => format!("{name} up to {}", node.name),
            None => name.into(),
        }
    }
}

/// Returns the backbone's input size for frames of `frame_size`, with about their aspect ratio.
fn compute_input_size(frame_size: Size, scale: f64) -> Size {
    let frame_side = (frame_size.pixel_count() as f64).sqrt();
    let side = scale * (MAX_ENLARGEMENT * frame_side).clamp(MIN_INPUT_SIDE, MAX_INPUT_SIDE);
    let scale_length = |length: usize| 8 * ((length as f64 * side / frame_side / 8.0).round() as usize).max(2);
    Size::new(scale_length(frame_size.width), scale_length(frame_size.height))
}

/// Yields the names of the activations that give a feature map, deepest first. They are much wider than the linear
/// bottleneck that ends a MobileNet block.
fn list_truncation_nodes(graph: &Graph) -> impl Iterator<Item = &str> {
    let activations = graph.nodes().iter().rev().filter(|node| matches!(node.op, Op::Activation { .. }));
    activations.filter(|node| node.output_shape.pixel_count() > 1).map(|node| node.name.as_str())
}

/// Appends `head` and a linear layer to the backbone, which is truncated after `last_node` if that is given.
fn build_classifier(
    network: &BackboneNetwork,
    last_node: Option<&str>,
    head: Head,
    class_count: usize,
) -> Result<Graph> {
    let feature_map = last_node.or((head != Head::Average).then_some(&network.feature_map));
    let body = network.graph.with_outputs(&[feature_map.unwrap_or(&network.graph.output_node().name)])?;
    let (mut builder, mut features) = (GraphBuilder::from_graph(&body), body.outputs()[0]);
    if feature_map.is_some() && head != Head::Flatten {
        let kind = if head == Head::Max { PoolKind::Max } else { PoolKind::Average };
        features =
            builder.add_node(&create_node_name(&body, "pool"), Op::Pool(Pool { kind, window: None }), &[features])?;
    }
    let linear = Op::Linear { out_features: class_count };
    let logits = builder.add_node(&create_node_name(&body, "classifier"), linear, &[features])?;
    Ok(builder.finish(&[logits])?)
}

/// Returns `name`, with a suffix if `graph` has it already, as a fine-tuned model that serves as a backbone may.
fn create_node_name(graph: &Graph, name: &str) -> String {
    if graph.find_value(name).is_ok() { format!("{name}{}", graph.nodes().len()) } else { name.into() }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn input_size_keeps_the_aspect_ratio_and_a_bounded_area() {
        for (frame, expected) in [((96, 96), (160, 160)), ((32, 32), (96, 96)), ((320, 240), (184, 136))] {
            assert_eq!(compute_input_size(Size::new(frame.0, frame.1), 1.0), Size::new(expected.0, expected.1));
        }
    }
}
