//! The detector as a model stores it, and the effect of its flag on probabilities.

use dimsight_nn::{Graph, Op};
use serde::{Deserialize, Serialize};

use super::input_limits::{DifferenceSums, InputLimits};
use super::prototypes::{PrototypeLayout, Prototypes, find_feature_node};
use crate::error::{Error, Result};

/// The probabilities of a flagged frame are this many times nearer to the uniform distribution.
pub(crate) const FLATTENING_DIVISOR: u16 = 8;

/// A frame is out of distribution if it exceeds the limits of any channel, or is far from all prototypes.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Detector {
    /// There is one entry for each channel of the network's input.
    pub input_limits: Vec<InputLimits>,
    /// This is `None` if the network has no feature vector, or if there were too few held-out frames.
    pub prototypes: Option<Prototypes>,
}

impl Detector {
    /// Returns whether training gives a classifier with this graph a detector. `tiny` goes without, to keep its size.
    pub(crate) fn is_fitted_for(graph: &Graph) -> bool {
        !graph.nodes().iter().any(|node| matches!(node.op, Op::RandomProjection { .. }))
    }

    /// Returns a detector of the size that training gives `graph` under a memory budget, for estimates of flash.
    pub(crate) fn create_placeholder(graph: &Graph) -> Option<Self> {
        let limits = InputLimits { min_contrast: 0.0, max_contrast: 0.0, max_roughness: 0.0 };
        let prototypes = find_feature_node(graph).map(|node| {
            let (class_count, feature_count) = (graph.output_shape().channels, node.output_shape.channels);
            let vector_count =
                PrototypeLayout::select_compact(class_count, feature_count).count_max_vectors(class_count);
            Prototypes { vectors: vec![vec![0; feature_count]; vector_count], is_subspace: false, min_score: 0 }
        });
        Self::is_fitted_for(graph)
            .then(|| Self { input_limits: vec![limits; graph.input_shape().channels], prototypes })
    }

    /// Returns whether the network's `input`, whose rows have `width` values, exceeds the limits.
    pub(crate) fn rejects_input(&self, input: &[f32], width: usize) -> bool {
        let mut channels = input.chunks(input.len() / self.input_limits.len()).zip(&self.input_limits);
        channels.any(|(plane, limits)| limits.are_exceeded_by(DifferenceSums::from_plane(plane, width)))
    }

    /// Rejects parameters that do not fit `graph`, such as those of a corrupt model file.
    pub fn validate(&self, graph: &Graph) -> Result<()> {
        let feature_count = find_feature_node(graph).map(|node| node.output_shape.channels);
        let matches_graph = |Prototypes { vectors, .. }: &Prototypes| {
            !vectors.is_empty() && vectors.iter().all(|vector| Some(vector.len()) == feature_count)
        };
        let is_valid = self.input_limits.len() == graph.input_shape().channels
            && self.input_limits.iter().all(|limits| limits.are_valid())
            && self.prototypes.as_ref().is_none_or(matches_graph);
        is_valid.ok_or_else(|| Error::invalid_data("the out-of-distribution detector does not match the network"))
    }
}

/// Moves the probabilities of a flagged frame toward the uniform distribution, which keeps their order.
pub(crate) fn flatten_probabilities(probabilities: &mut [f32]) {
    let (uniform, divisor) = ((probabilities.len() as f32).recip(), f32::from(FLATTENING_DIVISOR));
    probabilities.iter_mut().for_each(|probability| *probability = uniform + (*probability - uniform) / divisor);
}
