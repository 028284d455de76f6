//! The state of a run, which the training loop updates and a checkpoint stores, and the run's result.

use serde::{Deserialize, Serialize};

use crate::model::{HistoryEntry, Model, PretrainingMetadata};

pub struct Trained<M = Model> {
    pub model: M,
    /// The duration of the training loops, including data loading and validation.
    pub seconds: f64,
    pub images_per_second: f64,
}

/// The metadata that a run has accumulated so far.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct TrainingHistory {
    /// This is set once pre-training has ended.
    pub pretraining: Option<PretrainingMetadata>,
    #[serde(rename = "curve")]
    pub entries: Vec<HistoryEntry>,
    #[serde(rename = "mirrored")]
    pub uses_horizontal_flip: bool,
}

/// The state of the training loop between two steps.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct LoopState {
    #[serde(rename = "steps")]
    pub step_count: usize,
    /// The completed fraction of the phase.
    #[serde(rename = "done")]
    pub progress: f64,
    #[serde(rename = "drawn")]
    pub sample_count: usize,
    #[serde(rename = "mirror")]
    pub alternate_flip: bool,
    /// The loss of each step since the last validation.
    pub losses: Vec<f32>,
    #[serde(rename = "checked_done")]
    pub last_validation_progress: f64,
    #[serde(rename = "checked_epoch")]
    pub last_validation_epoch: f64,
    #[serde(rename = "note")]
    pub status_message: String,
}
