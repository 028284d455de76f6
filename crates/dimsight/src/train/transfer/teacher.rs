//! The frozen backbone, whose features of a clean image are the target for the degraded one.

use std::collections::HashMap;
use std::sync::Arc;

use dimsight_nn::{Backend, Graph, InferenceSession, Params, SessionLifetime};

use crate::error::Result;
use crate::frame::Frame;
use crate::preprocess::Preprocessor;
use crate::train::loader::{DataLoader, SampleId};

pub(super) struct Teacher {
    pub preprocessor: Preprocessor,
    pub graph: Graph,
    pub params: Arc<Params>,
}

/// A network that maps frames to feature vectors.
pub(super) struct FeatureExtractor<'a> {
    preprocessor: &'a Preprocessor,
    session: Box<dyn InferenceSession>,
}

impl<'a> FeatureExtractor<'a> {
    pub fn new(
        preprocessor: &'a Preprocessor,
        graph: &Graph,
        params: Arc<Params>,
        backend: &dyn Backend,
    ) -> Result<Self> {
        Ok(Self { preprocessor, session: backend.create_inference_session(graph, params, SessionLifetime::Transient)? })
    }

    /// Returns the concatenated features of `samples`.
    pub fn extract(&self, samples: &[SampleId], load_frame: impl Fn(SampleId) -> Frame + Sync) -> Result<Vec<f32>> {
        let write_input =
            |index: usize, input: &mut [f32]| self.preprocessor.write_input(load_frame(samples[index]), input);
        Ok(self.session.run(samples.len(), &write_input)?)
    }
}

pub(super) enum FeatureTargets<'a> {
    /// The teacher runs on each augmented sample.
    Computed(FeatureExtractor<'a>),
    /// The features of each image without augmentation, by its dataset index.
    Cached(HashMap<usize, Vec<f32>>),
}

/// The clean-feature loss: the cosine distance between an output of the network and the teacher's features.
pub(in crate::train) struct FeatureLoss<'a> {
    pub(super) targets: FeatureTargets<'a>,
    /// The name of the output.
    pub output: String,
    /// The teacher's mean features. Without centering, all images would point in nearly the same direction.
    pub center: Vec<f32>,
    pub weight: f32,
}

impl FeatureLoss<'_> {
    /// Returns the concatenated targets of `samples`.
    pub fn compute_targets(&self, loader: &DataLoader, samples: &[SampleId]) -> Result<Vec<f32>> {
        match &self.targets {
            FeatureTargets::Computed(teacher) => teacher.extract(samples, |sample| loader.load_clean(sample)),
            FeatureTargets::Cached(features) => {
                Ok(samples.iter().flat_map(|sample| &features[&sample.dataset_index()]).copied().collect())
            }
        }
    }
}
