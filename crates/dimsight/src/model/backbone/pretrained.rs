//! A backbone from any source, and the feature extractor that it gives for an input shape.

use std::path::Path;

use dimsight_nn::architectures::FeatureExtractor;
use dimsight_nn::{Activation, Graph, GraphBuilder, Node, Op, Params, Pool, PoolKind, Shape};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::catalog::{CATALOG, PublishedWeights};
use super::credit::BackboneCredit;
use super::hub::Hub;
use super::stem::adapt_stem;
use super::timm::TimmModel;
use crate::error::{Error, Result};
use crate::frame::{Color, SampleType, Size};
use crate::model::{Head, Model};
use crate::preprocess::{PreprocessOp, Preprocessor};
use crate::progress::Listener;

const MAX_U8: f32 = 255.0;

/// A pretrained network: a timm model, or a dimsight classifier.
pub struct Backbone(Source);

enum Source {
    Timm(TimmModel),
    Classifier(Box<Model>),
}

/// A backbone without an output layer, at one input shape.
#[derive(Clone, Debug)]
pub struct BackboneNetwork {
    /// Its only output is the features. They are a flat vector, except for a dimsight model with a flatten head.
    pub graph: Graph,
    pub params: Params,
    /// The name of the last node before the global pool.
    pub feature_map: String,
    /// This is `None` for a dimsight model that was trained from scratch.
    pub credit: Option<BackboneCredit>,
}

impl Backbone {
    /// Loads the timm model directory or the dimsight model at `source`. If no such path exists, `source` is the name
    /// of published weights, which are downloaded unless they are cached.
    pub fn load(source: impl AsRef<Path>, listener: &dyn Listener) -> Result<Self> {
        let path = source.as_ref();
        if path.is_dir() {
            return Ok(Self(Source::Timm(TimmModel::read_directory(path, listener)?)));
        }
        if path.exists() {
            return Ok(Self(Source::Classifier(Model::read(path)?.into())));
        }
        let weights = path.to_str().and_then(PublishedWeights::find).ok_or_else(|| {
            let names = CATALOG.map(|weights| weights.name).join(", ");
            Error::invalid_file(
                path,
                format!("no such file, directory or backbone; check the path, or use one of {names}"),
            )
        })?;
        let bytes = Hub::from_variables(|name| std::env::var(name).ok())?.fetch_weights(weights, listener)?;
        Ok(Self(Source::Timm(TimmModel::from_published(weights, &bytes)?)))
    }

    /// Returns the size of a dimsight model's network input. A timm model takes any size.
    pub fn input_size(&self) -> Option<Size> {
        let Source::Classifier(model) = &self.0 else { return None };
        let Shape { width, height, .. } = model.graph().input_shape();
        Some(Size::new(width, height))
    }

    /// Returns a hash of the weights.
    pub fn hash(&self) -> u64 {
        self.params().iter().fold(0, |hash, (_, values)| xxh3_64_with_seed(bytemuck::cast_slice(values), hash))
    }

    /// Replaces the fitted normalization that ends `preprocessor` by the one with which the backbone was trained, if the
    /// frames have the same units.
    #[must_use]
    pub fn adapt_normalization(&self, mut preprocessor: Preprocessor) -> Preprocessor {
        let (format, keeps_units) = (preprocessor.format, keeps_sample_units(&preprocessor));
        match (&self.0, preprocessor.ops.last_mut()) {
            (Source::Timm(TimmModel { statistics, .. }), Some(PreprocessOp::Normalize { mean, inverse_std, .. }))
                if keeps_units && format.color != Color::None && format.levels.sample == SampleType::U8 =>
            {
                let color_means = statistics.select_means(format.color.channel_count());
                mean.iter_mut().zip(color_means).for_each(|(mean, color_mean)| *mean = MAX_U8 * color_mean);
                *inverse_std = (MAX_U8 * statistics.compute_shared_std()).recip();
            }
            (Source::Classifier(model), Some(normalization)) => {
                let pretrained = &model.description().preprocessor;
                // The range of other sample types, and of depth, depends on the sensor.
                let [new_units, pretrained_units] = [format, pretrained.format].map(|format| {
                    (format.levels.sample == SampleType::U8 && format.depth.is_none()).then_some(format.color)
                });
                if keeps_units
                    && keeps_sample_units(pretrained)
                    && new_units.is_some()
                    && new_units == pretrained_units
                    && let Some(op @ PreprocessOp::Normalize { .. }) = pretrained.ops.last()
                {
                    *normalization = op.clone();
                }
            }
            _ => {}
        }
        preprocessor
    }

    /// Builds the feature extractor for the output of [`Self::adapt_normalization`].
    pub fn build(&self, input_shape: Shape) -> Result<BackboneNetwork> {
        let (FeatureExtractor { graph, feature_map }, credit, channel_count, statistics) = match &self.0 {
            Source::Timm(model) => {
                (model.architecture.build(input_shape)?, Some(model.credit.clone()), 3, Some(model.statistics))
            }
            Source::Classifier(model) => {
                let credit = model.description().training.backbone.clone();
                (remove_head(model, input_shape)?, credit, model.graph().input_shape().channels, None)
            }
        };
        let mut params = Params::default();
        params.copy_nodes(self.params(), graph.nodes());
        adapt_stem(&graph, &mut params, channel_count, statistics)?;
        params.validate(&graph).map_err(|cause| {
            let message = format!(
                "the backbone does not take {input_shape} inputs ({cause}); use the size that it was trained at"
            );
            Error::invalid_argument(message).with_source(cause)
        })?;
        Ok(BackboneNetwork { graph, params, feature_map, credit })
    }

    fn params(&self) -> &Params {
        match &self.0 {
            Source::Timm(model) => &model.params,
            Source::Classifier(model) => model.params(),
        }
    }
}

/// Returns whether the operations before the normalization leave the samples in the units of the frame.
fn keeps_sample_units(preprocessor: &Preprocessor) -> bool {
    let mut ops = preprocessor.ops.iter().rev().skip(1);
    ops.all(|op| op.is_restoration_op() || matches!(op, PreprocessOp::Resize { .. } | PreprocessOp::CenterLevels(_)))
}

/// Iterates from `node` toward the input, along first inputs.
fn iter_ancestors<'a>(graph: &'a Graph, node: &'a Node) -> impl Iterator<Item = &'a Node> {
    std::iter::successors(Some(node), |node| graph.find_producer(node.inputs[0]))
}

/// Removes the output layer and any dropout before it. A count head is replaced by global average pooling.
fn remove_head(model: &Model, input_shape: Shape) -> Result<FeatureExtractor> {
    let (source, has_count_head) = (model.graph(), model.description().training.head == Some(Head::Count));
    let mut nodes = iter_ancestors(source, source.output_node());
    if has_count_head {
        // The node after this one in the iteration is the convolution that computes the density.
        nodes.find(|node| node.op == Op::Activation { function: Activation::Softplus });
    }
    let last = nodes.skip(1).find(|node| !matches!(node.op, Op::Dropout { .. } | Op::Identity)).ok_or_else(|| {
        Error::invalid_argument("the backbone has no layer before its output layer; use a deeper model")
    })?;
    let feature_map = iter_ancestors(source, last).find(|node| node.output_shape.pixel_count() > 1).unwrap_or(last);
    let mut graph = source.with_outputs(&[&last.name])?.with_input_shape(input_shape)?;
    if has_count_head {
        let (mut builder, pool) = (GraphBuilder::from_graph(&graph), Pool { kind: PoolKind::Average, window: None });
        let features = builder.add_node("global_pool", Op::Pool(pool), graph.outputs())?;
        graph = builder.finish(&[features])?;
    }
    Ok(FeatureExtractor { graph, feature_map: feature_map.name.clone() })
}
