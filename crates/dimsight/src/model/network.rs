//! The part of a model that classifiers and restorers have in common.

use std::sync::Arc;

use dimsight_nn::{Graph, Params};

use super::training_metadata::TrainingMetadata;
use crate::data::identity::TrainingHashes;

#[derive(Clone, Debug)]
pub(crate) struct TrainedNetwork {
    pub graph: Graph,
    /// Inference sessions hold these without a copy.
    pub params: Arc<Params>,
    /// See [`TrainingHashes::hashes`].
    pub training_hashes: Vec<u64>,
}

impl TrainedNetwork {
    pub(super) fn get_training_hashes(&self, training: &TrainingMetadata) -> TrainingHashes<'_> {
        TrainingHashes {
            hashes: &self.training_hashes,
            image_counts: [training.image_count, training.real_image_count],
        }
    }
}
