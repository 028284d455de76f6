//! The supervised phases of a classifier's run, and its validation.

use std::time::Instant;

use dimsight_nn::{Backend, Graph, InferenceSession, Params, SessionLifetime, TrainingConfig};

use super::augment::{Augmentation, flip_horizontal};
use super::balance::oversample_minority_classes;
use super::camera::CameraVariation;
use super::checkpoint::Checkpointer;
use super::flip_invariance::is_flip_invariant;
use super::imbalance::Imbalance;
use super::loader::DataLoader;
use super::output_layer::offset_outputs;
use super::param_groups::{NodeRoles, build_training_config};
use super::plan::ScratchPlan;
use super::settings::Settings;
use super::state::TrainingHistory;
use super::training_loop::{InputStage, Objective, StopCondition, TrainingLoop};
use super::{head, recipe, sensor_recipe};
use crate::data::{Dataset, DatasetSplits};
use crate::degrade::Chain;
use crate::error::Result;
use crate::frame::Frame;
use crate::model::{Flip, Head, HistoryEntry, Recipe};
use crate::preprocess::Preprocessor;
use crate::progress::Listener;
use crate::score::{best_class, degrade_sample};

/// The flip invariance test uses at most this many images, times the number of classes.
const FLIP_TEST_IMAGES_PER_CLASS: usize = 200;
/// With fewer validation images of frequent classes, training images substitute in the correction for rare classes.
const MIN_FREQUENT_VALIDATION_IMAGES: usize = 10;
const MAX_SUBSTITUTE_IMAGES: usize = 256;

pub(super) struct ClassifierTrainer<'a> {
    pub splits: &'a DatasetSplits,
    pub settings: &'a Settings,
    pub backend: &'a dyn Backend,
    pub preprocessor: &'a Preprocessor,
    pub camera_variation: Option<&'a CameraVariation>,
    pub batch_size: usize,
    pub start_time: Instant,
    pub listener: &'a dyn Listener,
}

pub(super) struct FitResult {
    pub params: Params,
    pub step_count: usize,
    /// The logits of the validation images after the last step.
    pub validation_logits: Vec<f32>,
}

impl ClassifierTrainer<'_> {
    /// Trains the classifier `graph` on images degraded at α.
    pub fn fit(
        &self,
        graph: &Graph,
        plan: &ScratchPlan,
        initial_params: Params,
        roles: &NodeRoles,
        checkpointer: &mut Checkpointer,
    ) -> Result<FitResult> {
        let Self { splits, settings, preprocessor, batch_size, listener, .. } = *self;
        let (fits_linear_head, low_resolution_preprocessor) =
            (plan.surrogate_head.is_some(), plan.low_resolution_preprocessor.as_ref());
        let (recipe, chains, seed) = (settings.resolve_recipe(), settings.training_chains(), settings.seed);
        // A random projection is not translation invariant, and has too few outputs to learn augmented images too.
        let augmentation =
            if fits_linear_head { Augmentation::default() } else { recipe.select_augmentation(graph.input_shape()) };
        let augmentation = sensor_recipe::adapt_augmentation(augmentation, settings, preprocessor);
        let (train, real) = self.build_training_datasets();
        let mut loader = DataLoader::new(&train, &chains, augmentation, seed, "tune")
            .with_real(real.as_ref())
            .with_camera_variation(self.camera_variation)
            .with_count_mixer(sensor_recipe::create_count_mixer(settings, &train)?);
        let sample_budget =
            recipe.compute_sample_budget(loader.epoch_len(), graph, low_resolution_preprocessor.is_some());
        let sample_budget =
            sensor_recipe::limit_sample_budget(sample_budget, loader.epoch_len(), settings, preprocessor)
                * recipe::compute_schedule_multiplier(settings, graph.count_macs())
                / if fits_linear_head { recipe::BACKBONE_SCHEDULE_DIVISOR } else { 1 };
        let mut stop_condition =
            StopCondition::new(settings.epochs, self.compute_deadline(1.0), sample_budget, &loader, batch_size);
        if recipe.is_prone_to_overfit(graph) {
            stop_condition.max_steps.get_or_insert(sample_budget.div_ceil(batch_size));
        }
        let initial_preprocessor = low_resolution_preprocessor.unwrap_or(preprocessor);
        let initial_trainer = ClassifierTrainer { preprocessor: initial_preprocessor, ..*self };
        let training_loop = TrainingLoop {
            name: "training",
            stages: &[
                InputStage {
                    end_progress: recipe::LOW_RESOLUTION_FRACTION,
                    input_shape: initial_preprocessor.output_shape(),
                    write_input: &|loader, sample, input| {
                        initial_preprocessor.write_input(loader.load_degraded(sample), input)
                    },
                },
                InputStage {
                    end_progress: 1.0,
                    input_shape: graph.input_shape(),
                    write_input: &|loader, sample, input| preprocessor.write_input(loader.load_degraded(sample), input),
                },
            ],
            objective: Objective::Classification {
                label_smoothing: recipe.label_smoothing(settings.head),
                feature_loss: None,
            },
            stop_condition,
            batch_size,
            schedule: &|point| recipe.compute_learning_rate(point, settings.learning_rate),
            seed,
            listener,
        };
        let config = TrainingConfig {
            allows_reduced_precision: recipe::is_full_scale(settings, splits.train.len()),
            ..build_training_config(graph, recipe.optimizer(), roles)
        };
        let mut session = self.backend.create_training_session(graph, &initial_params, &config)?;
        drop(initial_params);
        // Flipping stored gradient levels does not give the levels of the flipped image.
        let allows_flip = settings.flip == Flip::Auto
            && augmentation.translate_divisor.is_some()
            && splits.train.format().quantized.is_none();
        let mut validation_logits = Vec::new();
        let step_count = training_loop.run(
            &mut *session,
            &mut loader,
            checkpointer,
            |session, loader, history, training_loss| {
                let trainer =
                    if session.graph().input_shape() == graph.input_shape() { self } else { &initial_trainer };
                let inference = self.create_session(session.graph(), session.download_params()?)?;
                let message =
                    trainer.record_validation(&*inference, loader, training_loss, history, &mut validation_logits)?;
                history.uses_horizontal_flip = loader.augmentation.alternate_flip;
                if allows_flip && !history.uses_horizontal_flip && history.entries.len() <= recipe::MAX_FLIP_TESTS {
                    loader.augmentation.alternate_flip = trainer.test_flip_invariance(&*inference, &chains)?;
                }
                Ok(message)
            },
        )?;
        Ok(FitResult { params: session.download_params()?, step_count, validation_logits })
    }

    /// Returns the parameters of `graph`: those of `backbone` from `trained_params`, and a head fitted to its outputs.
    pub fn fit_head(&self, backbone: &Graph, graph: &Graph, trained_params: &Params) -> Result<Params> {
        let Self { settings, preprocessor, .. } = *self;
        let (chains, (train, real)) = (settings.training_chains(), self.build_training_datasets());
        let mut loader =
            DataLoader::new(&train, &chains, Augmentation::default(), settings.seed, "head").with_real(real.as_ref());
        let samples = loader.next_batch(loader.epoch_len().min(head::MAX_IMAGES));
        let mut params = Params::default();
        params.copy_nodes(trained_params, backbone.nodes());
        let features = self.create_session(backbone, params.clone())?.run(samples.len(), &|index, input| {
            preprocessor.write_input(loader.load_degraded(samples[index]), input)
        })?;
        let labels: Vec<_> = samples.iter().map(|&sample| loader.label(sample)).collect();
        head::fit_linear_head(graph, &features, &labels, &mut params)?;
        Ok(params)
    }

    /// Corrects the decision rule for rare classes, and updates the validation `logits` to match.
    /// Returns the offset of each class, or `None` if nothing changed.
    pub fn correct_imbalance(
        &self,
        graph: &Graph,
        params: &mut Params,
        logits: &mut [f32],
    ) -> Result<Option<Vec<f32>>> {
        let DatasetSplits { train, validation, real, .. } = self.splits;
        let class_counts = std::iter::once(train).chain(real).map(Dataset::class_counts);
        // All counts share one density map, so the count head has no bias against the rare ones.
        let imbalance = Imbalance::new(class_counts).filter(|_| self.settings.head != Head::Count);
        let Some(imbalance) = imbalance else { return Ok(None) };
        let (mut labeled_logits, mut labels) = (logits.to_vec(), validation.labels());
        if labels.iter().filter(|&&label| !imbalance.is_rare(label)).count() < MIN_FREQUENT_VALIDATION_IMAGES {
            let source = real.as_ref().unwrap_or(train);
            let indices: Vec<_> = (0..source.len()).filter(|&index| !imbalance.is_rare(source.label(index))).collect();
            let stride = indices.len() / MAX_SUBSTITUTE_IMAGES + 1;
            let substitutes = source.subset(&indices.into_iter().step_by(stride).collect::<Vec<_>>());
            let chains = self.splits.select_eval_chains(&self.settings.resolve_chains());
            let session = self.create_session(graph, params.clone())?;
            labeled_logits.extend(self.compute_logits(&*session, &substitutes, &chains, |frame| frame)?);
            labels.extend(substitutes.labels());
        }
        let Some(offsets) = imbalance.compute_logit_offsets(&labeled_logits, &labels) else { return Ok(None) };
        offset_outputs(graph, params, &offsets);
        logits.iter_mut().zip(offsets.iter().cycle()).for_each(|(logit, offset)| *logit += offset);
        Ok(Some(offsets))
    }

    pub fn create_session(&self, graph: &Graph, params: Params) -> Result<Box<dyn InferenceSession>> {
        Ok(self.backend.create_inference_session(graph, params.into(), SessionLifetime::Transient)?)
    }

    /// Adds an entry to `history`, replaces `logits` by those of the validation images, and returns a status message.
    pub fn record_validation(
        &self,
        session: &dyn InferenceSession,
        loader: &DataLoader,
        training_loss: f32,
        history: &mut TrainingHistory,
        logits: &mut Vec<f32>,
    ) -> Result<String> {
        let (epoch, image_count) = (loader.elapsed_epochs() as f32, self.splits.validation.len());
        let validation_top1;
        (*logits, validation_top1) = self.validate(session)?;
        history.entries.push(HistoryEntry { epoch, training_loss, validation_top1, validation_psnr: None });
        Ok(validation_top1.map_or(String::new(), |top1| format!(", validation {top1:.1}% of {image_count}")))
    }

    /// Returns the logits of the validation images, and their top-1 accuracy if there are any.
    pub fn validate(&self, session: &dyn InferenceSession) -> Result<(Vec<f32>, Option<f32>)> {
        let (dataset, chains) =
            (&self.splits.validation, self.splits.select_eval_chains(&self.settings.resolve_chains()));
        let logits = self.compute_logits(session, dataset, &chains, |frame| frame)?;
        let pairs = self.predict_classes(&logits).into_iter().zip(dataset.labels());
        let correct_count = pairs.filter(|(predicted, label)| predicted == label).count();
        Ok((logits, (!dataset.is_empty()).then(|| 100.0 * correct_count as f32 / dataset.len() as f32)))
    }

    /// Returns the training images and the real frames. The modern recipe oversamples their rare classes.
    pub fn build_training_datasets(&self) -> (Dataset, Option<Dataset>) {
        let balance_dataset = |dataset: &Dataset| match self.settings.resolve_recipe() {
            Recipe::Modern => oversample_minority_classes(dataset),
            Recipe::Paper => dataset.clone(),
        };
        (balance_dataset(&self.splits.train), self.splits.real.as_ref().map(balance_dataset))
    }

    /// Returns the time at which `fraction` of the time budget is spent, if there is a budget.
    pub fn compute_deadline(&self, fraction: f64) -> Option<Instant> {
        self.settings.time.map(|time| self.start_time + time.mul_f64(fraction))
    }

    /// If the validation images are few or are real frames, training images substitute. The network has fitted those
    /// unflipped, which biases the test against flipping.
    fn test_flip_invariance(&self, session: &dyn InferenceSession, chains: &[Chain]) -> Result<bool> {
        let DatasetSplits { train, validation, real, .. } = self.splits;
        let class_count = train.classes().len();
        let max_count = FLIP_TEST_IMAGES_PER_CLASS * class_count;
        let source = if real.is_none() && 4 * validation.len() >= max_count { validation } else { train };
        let dataset = source.subset(&(0..source.len()).step_by(source.len().div_ceil(max_count)).collect::<Vec<_>>());
        let original = self.predict_classes(&self.compute_logits(session, &dataset, chains, |frame| frame)?);
        let flipped = self.predict_classes(&self.compute_logits(session, &dataset, chains, flip_horizontal)?);
        Ok(is_flip_invariant(&dataset.labels(), &original, &flipped, class_count))
    }

    /// Degrades each image with the chain that its hash selects, and applies `transform` before the preprocessor.
    fn compute_logits(
        &self,
        session: &dyn InferenceSession,
        dataset: &Dataset,
        chains: &[Chain],
        transform: fn(Frame) -> Frame,
    ) -> Result<Vec<f32>> {
        Ok(session.run(dataset.len(), &|index, input| {
            let chain = &chains[(dataset.content_hash(index) % chains.len() as u64) as usize];
            self.preprocessor.write_input(transform(degrade_sample(dataset, index, chain)), input);
        })?)
    }

    fn predict_classes(&self, logits: &[f32]) -> Vec<usize> {
        logits.chunks(self.splits.train.classes().len()).map(best_class).collect()
    }
}
