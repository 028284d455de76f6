//! The training loop, which serves both classification and reconstruction.

use std::time::Instant;

use dimsight_nn::{Loss, LossTerm, Shape, TrainingBatch, TrainingSession};
use rand::RngExt as _;

use super::checkpoint::Checkpointer;
use super::loader::{DataLoader, SampleId};
use super::state::TrainingHistory;
use super::transfer::FeatureLoss;
use crate::error::{Error, Result};
use crate::progress::{Listener, ProgressEvent};
use crate::random;

/// The minimum fraction of a phase between two validations, which bounds their cost when epochs are short.
const MIN_VALIDATION_INTERVAL: f64 = 0.08;

/// A phase ends at whichever limit it reaches first. At least one is set.
#[derive(Clone, Copy, Debug)]
pub(super) struct StopCondition {
    pub max_steps: Option<usize>,
    deadline: Option<Instant>,
}

impl StopCondition {
    /// Uses `epoch_count` if it is given, otherwise `deadline` if it is given, otherwise `sample_budget`.
    pub fn new(
        epoch_count: Option<usize>,
        deadline: Option<Instant>,
        sample_budget: usize,
        loader: &DataLoader,
        batch_size: usize,
    ) -> Self {
        let sample_count = match (epoch_count, deadline) {
            (Some(epoch_count), _) => epoch_count.saturating_mul(loader.epoch_len()),
            (None, Some(_)) => return Self { max_steps: None, deadline },
            (None, None) => sample_budget,
        };
        Self { max_steps: Some(sample_count.div_ceil(batch_size)), deadline: None }
    }
}

/// Writes the network's input or target for one sample.
pub(super) type SampleWriter<'a> = &'a (dyn Fn(&DataLoader, SampleId, &mut [f32]) + Sync);

#[derive(Clone, Copy)]
pub(super) enum Objective<'a> {
    Classification { label_smoothing: f32, feature_loss: Option<&'a FeatureLoss<'a>> },
    Reconstruction(SampleWriter<'a>),
}

/// The argument of a learning rate schedule.
#[derive(Clone, Copy)]
pub(super) struct SchedulePoint {
    /// The completed fraction of the phase.
    pub progress: f32,
    /// The number of steps in the phase, which is an estimate under a time budget.
    pub total_steps: f32,
}

/// A part of a phase that has one input size and one degradation.
pub(super) struct InputStage<'a> {
    /// The completed fraction of the phase at which the stage ends.
    pub end_progress: f64,
    pub input_shape: Shape,
    pub write_input: SampleWriter<'a>,
}

pub(super) struct TrainingLoop<'a> {
    pub name: &'a str,
    /// The stages in order. The `end_progress` of the last must be 1.
    pub stages: &'a [InputStage<'a>],
    pub objective: Objective<'a>,
    pub stop_condition: StopCondition,
    pub batch_size: usize,
    /// Returns the learning rate of a step.
    pub schedule: &'a dyn Fn(SchedulePoint) -> f32,
    pub seed: u64,
    pub listener: &'a dyn Listener,
}

impl TrainingLoop<'_> {
    /// Runs the phase, and returns its step count.
    ///
    /// `on_validation` is called after some epochs and at the end, with the mean loss since its last call. It returns
    /// text that is appended to progress messages.
    pub fn run<F>(
        &self,
        session: &mut dyn TrainingSession,
        loader: &mut DataLoader,
        checkpointer: &mut Checkpointer,
        mut on_validation: F,
    ) -> Result<usize>
    where
        F: FnMut(&dyn TrainingSession, &mut DataLoader, &mut TrainingHistory, f32) -> Result<String>,
    {
        let mut state = checkpointer.restore_state(session)?.unwrap_or_default();
        loader.seek(state.sample_count);
        loader.augmentation.alternate_flip |= state.alternate_flip;
        let mut dropout_seeds =
            random::stream(self.seed, &[random::hash_label("dropout")]).random_iter::<u32>().skip(state.step_count);
        let StopCondition { max_steps, deadline } = self.stop_condition;
        let (start_time, initial_progress) = (Instant::now(), state.progress);
        while state.progress < 1.0 {
            let total_steps = match (max_steps, deadline) {
                (Some(max_steps), None) => max_steps as f32,
                _ => state.step_count as f32 / (state.progress as f32).max(f32::EPSILON),
            };
            let learning_rate = (self.schedule)(SchedulePoint { progress: state.progress as f32, total_steps });
            let stage = &self.stages[self.stages.partition_point(|stage| stage.end_progress <= state.progress)];
            let loss =
                self.train_step(session, loader, stage, learning_rate, dropout_seeds.next().unwrap_or_default())?;
            state.step_count += 1;
            checkpointer.process_step_count += 1;
            let step_progress = max_steps.map_or(0.0, |max_steps| state.step_count as f64 / max_steps as f64);
            let time_progress = deadline.map_or(0.0, |deadline| {
                initial_progress
                    + (1.0 - initial_progress) * start_time.elapsed().div_duration_f64(deadline - start_time)
            });
            state.progress = step_progress.max(time_progress).min(1.0);
            let is_finished = state.progress >= 1.0;
            if !loss.is_finite() || (is_finished && !session.download_params()?.are_finite()) {
                return Err(Error::Diverged(format!(
                    "{} diverged at step {}: the loss ({loss}) or a weight is not finite; add norm layers, increase \
                     --batch (currently {}), lower --lr, or use --recipe modern",
                    self.name, state.step_count, self.batch_size
                )));
            }
            state.losses.push(loss);
            let epoch = loader.elapsed_epochs().floor();
            // A validation shortly before the final one would be redundant.
            let due_range =
                state.last_validation_progress + MIN_VALIDATION_INTERVAL..1.0 - MIN_VALIDATION_INTERVAL / 2.0;
            if is_finished || (epoch > state.last_validation_epoch && due_range.contains(&state.progress)) {
                let mean_loss = state.losses.iter().map(|loss| loss / state.losses.len() as f32).sum();
                state.status_message = on_validation(session, loader, &mut checkpointer.history, mean_loss)?;
                (state.last_validation_progress, state.last_validation_epoch) = (state.progress, epoch);
                state.losses.clear();
            }
            (state.sample_count, state.alternate_flip) = (loader.sample_count(), loader.augmentation.alternate_flip);
            if !is_finished {
                checkpointer.save_if_due(&state, session)?;
            }
            let message = &format!("epoch {:.1}, loss {loss:.3}{}", loader.elapsed_epochs(), state.status_message);
            self.listener.report(ProgressEvent { task: self.name, fraction: state.progress, message })?;
        }
        Ok(state.step_count)
    }

    /// Trains on the next batch of `loader`, and returns its loss.
    fn train_step(
        &self,
        session: &mut dyn TrainingSession,
        loader: &mut DataLoader,
        stage: &InputStage,
        learning_rate: f32,
        dropout_seed: u32,
    ) -> Result<f32> {
        session.set_input_shape(stage.input_shape)?;
        let (samples, loader) = (&loader.next_batch(self.batch_size), &*loader);
        let labels: Vec<_> = samples.iter().map(|&sample| loader.label(sample)).collect();
        let loss = match self.objective {
            Objective::Classification { label_smoothing, .. } => {
                Loss::CrossEntropy { labels: &labels, label_smoothing }
            }
            Objective::Reconstruction(write_target) => Loss::MeanSquaredError {
                write_target: &move |index, target| write_target(loader, samples[index], target),
            },
        };
        let output = &session.graph().output_node().name.clone();
        let mut loss_terms = vec![LossTerm { output, loss, weight: 1.0 }];
        let (feature_targets, write_features);
        if let Objective::Classification { feature_loss: Some(feature_loss), .. } = self.objective {
            let FeatureLoss { output, center, weight, .. } = feature_loss;
            feature_targets = feature_loss.compute_targets(loader, samples)?;
            write_features = |index: usize, target: &mut [f32]| {
                target.copy_from_slice(&feature_targets[index * center.len()..][..center.len()])
            };
            let loss = Loss::CosineDistance { write_target: &write_features, center };
            loss_terms.push(LossTerm { output, loss, weight: *weight });
        }
        let batch = TrainingBatch {
            sample_count: samples.len(),
            write_input: &|index, input| (stage.write_input)(loader, samples[index], input),
            loss_terms: &loss_terms,
            dropout_seed,
        };
        Ok(session.train_step(batch, learning_rate)?)
    }
}
