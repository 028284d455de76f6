//! Short training runs on a sample of the data, which compare settings on the validation images.

use super::sampling::sample_evenly;
use super::sensor_net::FULL_WIDTH_MIN_FRAMES;
use super::settings::Settings;
use crate::data::DatasetSplits;
use crate::error::{Error, Result};
use crate::model::{BackboneChoice, Head, LevelMode, Method, Model};

/// With this many training images, the network is still the narrow one.
const MAX_TRAINING_IMAGES: usize = FULL_WIDTH_MIN_FRAMES - 1;
const MAX_VALIDATION_IMAGES: usize = 500;
const MIN_VALIDATION_IMAGES: usize = 10;
const SAMPLE_BUDGET: usize = 12_000;
/// Under a shorter `--time`, trials would take too much of it.
const MIN_SECONDS: u64 = 60;
/// The smallest accuracy difference, in percentage points, that overrides a default.
const MIN_IMPROVEMENT: f32 = 3.0;

/// Trains a model without checkpoints or further trials.
pub(super) type TrainModel<'a> = &'a dyn Fn(&DatasetSplits, &Settings) -> Result<Model>;

pub(super) struct TrialRunner<'a> {
    splits: DatasetSplits,
    settings: Settings,
    train_model: TrainModel<'a>,
}

impl<'a> TrialRunner<'a> {
    /// Returns `None` if there is too little validation data or time for trials.
    pub fn new(splits: &DatasetSplits, settings: &Settings, train_model: TrainModel<'a>) -> Option<Self> {
        if splits.validation.len() < MIN_VALIDATION_IMAGES
            || settings.time.is_some_and(|time| time.as_secs() < MIN_SECONDS)
        {
            return None;
        }
        let splits = DatasetSplits {
            train: sample_evenly(&splits.train, MAX_TRAINING_IMAGES),
            validation: sample_evenly(&splits.validation, MAX_VALIDATION_IMAGES),
            real: splits.real.as_ref().map(|real| sample_evenly(real, MAX_TRAINING_IMAGES)),
            ..splits.clone()
        };
        let settings = Settings {
            epochs: Some(SAMPLE_BUDGET.div_ceil(splits.train.len()).min(settings.epochs.unwrap_or(usize::MAX))),
            time: None,
            batch: Some(32),
            backbone: BackboneChoice::None,
            input_size: None,
            sensor: None,
            method: Method::Scratch,
            pretrain_degrade: None,
            pretrain_layers: None,
            pretrain_epochs: None,
            ..settings.clone()
        };
        Some(Self { splits, settings, train_model })
    }

    /// Returns the validation accuracy in percent, which is 0 if no such network fits the device.
    pub fn measure_accuracy(&self, head: Head, levels: LevelMode) -> Result<f32> {
        match (self.train_model)(&self.splits, &Settings { head, levels, ..self.settings.clone() }) {
            Err(Error::LimitExceeded { .. }) => Ok(0.0),
            model => Ok(model?.description().training.validation_top1().unwrap_or(0.0)),
        }
    }

    /// Returns whether the accuracy `candidate` exceeds `baseline` by more than two standard errors and [`MIN_IMPROVEMENT`].
    pub fn is_clearly_better(&self, candidate: f32, baseline: f32) -> bool {
        let variance =
            (candidate * (100.0 - candidate) + baseline * (100.0 - baseline)) / self.splits.validation.len() as f32;
        candidate - baseline > MIN_IMPROVEMENT.max(2.0 * variance.sqrt())
    }
}
