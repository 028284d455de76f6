//! The data set on which all runs of a study are trained and evaluated.

use base64::prelude::{BASE64_STANDARD, Engine};

use super::cache::{ChainScore, RunOutput, RunResult};
use super::file::PaperReference;
use super::plan::Study;
use crate::backend::select_backend;
use crate::data::{Dataset, DatasetSplits, Source};
use crate::degrade::Chain;
use crate::error::{Error, Result};
use crate::frame::Format;
use crate::model::Model;
use crate::predictor::Predictor;
use crate::progress::Listener;
use crate::score::{evaluate, score_images};
use crate::sensor::load_splits_with_sensor;
use crate::train::{CheckpointFile, Settings, train};

pub(super) struct StudyData {
    pub splits: DatasetSplits,
    /// The images of the evaluation split that are not duplicates of training images.
    pub eval_dataset: Dataset,
    pub eval_split_name: &'static str,
    layout: String,
}

impl StudyData {
    pub fn load(source: &Source, study: &Study, listener: &dyn Listener) -> Result<Self> {
        let load_splits = |options: &_| source.load_training_splits(options, listener);
        let splits = load_splits_with_sensor(study.sensor.as_deref(), &study.load_options, listener, load_splits)?;
        let (eval_split_name, eval_split) =
            splits.test.as_ref().map_or(("validation", &splits.validation), |test| ("test", test));
        let eval_dataset = eval_split.exclude_duplicates_of(&splits.train);
        if eval_dataset.is_empty() {
            let message =
                format!("every image of the {eval_split_name} split is also a training image; add other images to it");
            return Err(source.create_error(message));
        }
        if eval_dataset.format().quantized.is_some() && !study.eval_chains.iter().all(Chain::is_none) {
            return Err(source.create_error("gradient levels cannot be degraded; remove eval-degrade from the study"));
        }
        Ok(Self { splits, eval_dataset, eval_split_name, layout: source.describe_layout() })
    }

    pub fn train_and_evaluate(&self, study: &Study, settings: &Settings, listener: &dyn Listener) -> Result<RunOutput> {
        let trained = match train(&self.splits, settings, &*select_backend()?, &CheckpointFile::default(), listener) {
            Err(Error::Diverged(reason)) => {
                return Ok(RunOutput { result: RunResult::Diverged { reason }, model: None });
            }
            result => result?,
        };
        let result = self.evaluate_model(study, &trained.model, trained.seconds, listener)?;
        Ok(RunOutput { result, model: study.keeps_models.then(|| BASE64_STANDARD.encode(trained.model.to_bytes())) })
    }

    /// `seconds` is the duration of the model's training.
    pub fn evaluate_model(
        &self,
        study: &Study,
        model: &Model,
        seconds: f64,
        listener: &dyn Listener,
    ) -> Result<RunResult> {
        let (metadata, predictor) = (model.description(), Predictor::for_one_job(model)?);
        let format = Format { depth: metadata.preprocessor.format.depth, ..*self.eval_dataset.format() };
        let dataset = self.eval_dataset.clone().convert(&format)?;
        let evaluation = evaluate(&predictor, &dataset, None, &metadata.training.degrade, listener)?;
        let eval_results = score_images(&predictor, &evaluation.dataset, &[], &study.eval_chains, listener)?;
        Ok(RunResult::Finished {
            top1: evaluation.compute_mean(|metrics| metrics.top1),
            top5: evaluation.compute_mean(|metrics| metrics.top5),
            parameter_count: model.graph().count_parameters(),
            seconds,
            validation: metadata.training.validation.clone(),
            eval_scores: eval_results
                .into_iter()
                .map(|result| ChainScore { degrade: result.degrade, top1: result.top1 })
                .collect(),
        })
    }

    pub fn hash_contents(&self) -> u128 {
        Dataset::hash_contents([&self.splits.train, &self.splits.validation, &self.eval_dataset])
    }

    /// Returns whether the published metrics of `paper` apply to this data set.
    pub fn matches_paper(&self, paper: &PaperReference) -> bool {
        let (DatasetSplits { train, validation, .. }, format) = (&self.splits, self.eval_dataset.format());
        self.eval_split_name == "test"
            && paper.layout.as_ref().is_none_or(|layout| self.layout.starts_with(layout))
            && paper.classes.as_ref().is_none_or(|classes| classes == train.classes())
            && paper.size.is_none_or(|size| size.0 == format.size)
            && paper.color.is_none_or(|color| color.0 == format.color)
            && train.len() + validation.len() >= paper.min_image_count
    }
}
