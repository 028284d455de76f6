//! The `train` job: loads the data, trains, saves the model and scores it.

use std::path::PathBuf;
use std::sync::Once;

use dimsight_nn::{Backend, SessionLifetime};
use serde_json::{Value, json};

use super::score::{EvalResult, TaskMetrics};
use crate::backend::select_backend;
use crate::data::{Data, DatasetSplits, IgnoredFiles, LoadOptions};
use crate::error::{Error, Result, SkippedFile};
use crate::fs::{AtomicFile, FileKind};
use crate::model::{AnyModel, Model, Task};
use crate::predictor::Predictor;
use crate::progress::Listener;
use crate::score::{evaluate, evaluate_restorer, exclude_training_samples};
use crate::sensor::load_splits_with_sensor;
use crate::train::{self, CheckpointFile, Settings, Trained};

/// The arguments of `dimsight train`, except the data.
#[derive(Clone, Default)]
pub struct Order {
    pub task: Task,
    /// Its seed is replaced by that of `settings`.
    pub load_options: LoadOptions,
    pub settings: Settings,
    /// Frames from the sensor itself.
    pub real: Option<Data>,
    /// The path of the model file. Checkpoints are stored in the same directory until the model is written.
    pub output: Option<PathBuf>,
    pub resume: bool,
    /// Whether the model may replace a file that is not an earlier model. An input is never replaced.
    pub force: bool,
}

pub struct TrainResult {
    pub model: AnyModel,
    /// The duration of the training loops.
    pub seconds: f64,
    pub images_per_second: f64,
    pub skipped: Vec<SkippedFile>,
    pub ignored: IgnoredFiles,
    /// The metrics of the test split under the training degradation, if the data has a test split.
    pub test: Option<EvalResult>,
}

/// Trains a model on `data`. The settings, the output path and the data are validated before the first step.
pub fn train(data: impl Into<Data>, order: Order, listener: &dyn Listener) -> Result<TrainResult> {
    let (data, Order { task, load_options, settings, real, output, resume, force }) = (data.into(), order);
    settings.validate()?;
    let data = data.with_recording_options(load_options.recording);
    let real = real.map(|real| real.with_recording_options(load_options.recording));
    let backend = select_backend()?;
    let create_output = |path: PathBuf| {
        let sensor = settings.sensor.as_ref().map(Data::from);
        let data_files = std::iter::once(&data).chain(&real).chain(&sensor).flat_map(Data::list_files);
        AtomicFile::new(&path, FileKind::MODEL, force, FileKind::MODEL.filter_inputs(&path, data_files))
    };
    let output = output.map(create_output).transpose()?;
    let checkpoint_file = match &output {
        Some(output) => CheckpointFile::for_model(output.path(), resume)?,
        None if resume => {
            return Err(Error::invalid_argument(
                "resume requires output, since a checkpoint is stored beside its model",
            ));
        }
        None => CheckpointFile::default(),
    };
    match (checkpoint_file.existing_path(), resume) {
        (Some(path), false) => listener.on_note(
            "checkpoint",
            &format!(
                "starting from the beginning, and keeping {}; --resume continues a run with the same data and options",
                path.display()
            ),
        ),
        (None, true) => listener.on_note("checkpoint", "there is none, so training starts from the beginning"),
        _ => {}
    }
    let load_options = LoadOptions { seed: settings.seed, ..load_options };
    let job = TrainJob { load_options: &load_options, settings: &settings, backend: &*backend, listener };
    let destination = Destination { output, checkpoint_file };
    match (task, real) {
        (Task::Classify, real) => job.train_classifier(data, real, destination),
        (Task::Restore, None) if settings.sensor.is_some() => Err(Error::invalid_argument(
            "--sensor needs a classifier; for a restorer, give --degrade the chain that `info DATA --sensor DIR` prints",
        )),
        (Task::Restore, None) => job.train_restorer(data, destination),
        (Task::Restore, Some(_)) => {
            Err(Error::invalid_argument("a restorer trains only on clean images; remove --real"))
        }
    }
}

/// The files that a job writes.
struct Destination {
    output: Option<AtomicFile>,
    checkpoint_file: CheckpointFile,
}

impl Destination {
    /// Writes the model if there is an output, and then removes the checkpoints.
    fn save_model(self, serialize_model: impl FnOnce() -> Vec<u8>) -> Result<()> {
        self.output.map_or(Ok(()), |output| output.write(&serialize_model()))?;
        self.checkpoint_file.remove()
    }
}

struct TrainJob<'a> {
    load_options: &'a LoadOptions,
    settings: &'a Settings,
    backend: &'a dyn Backend,
    listener: &'a dyn Listener,
}

impl TrainJob<'_> {
    fn train_classifier(&self, data: Data, real: Option<Data>, destination: Destination) -> Result<TrainResult> {
        let Self { settings, backend, listener, .. } = *self;
        let (splits, layout, ignored) = self.load_splits(data, real)?;
        listener.on_skipped(&splits.skipped);
        // Notes are deferred until the plan is complete, so that an earlier error is the only output.
        let notes = Once::new();
        let training_listener = listener.intercept_progress(|event| {
            if event.task == "preparing" {
                notes.call_once(|| {
                    listener.on_note("data", &describe_splits(&layout, &splits));
                    self.report_ignored_files(&ignored);
                    self.report_noise_floor();
                });
            }
            listener.on_progress(event);
        });
        let Trained { model, seconds, images_per_second } =
            train::train(&splits, settings, backend, &destination.checkpoint_file, &training_listener)?;
        drop(training_listener);
        if let Some(message) = model.description().training.describe_rare_classes(splits.train.classes()) {
            listener.on_note("rare classes", &message);
        }
        destination.save_model(|| model.to_bytes())?;
        let test = self.evaluate_test_split(&model, &splits)?;
        let model = AnyModel::Classifier(model);
        Ok(TrainResult { model, seconds, images_per_second, skipped: splits.skipped, ignored, test })
    }

    /// Returns the splits, a description of their layout, and the files that are not part of it.
    fn load_splits(&self, data: Data, real: Option<Data>) -> Result<(DatasetSplits, String, IgnoredFiles)> {
        let Self { load_options, settings, listener, .. } = *self;
        let source = data.into_source(listener)?;
        let mut ignored = source.ignored().clone();
        let splits = load_splits_with_sensor(settings.sensor.as_deref(), load_options, listener, |options| {
            let Some(real) = real else { return source.load_training_splits(options, listener) };
            let real = real.into_source(listener)?;
            ignored.merge(real.ignored());
            source.load_with_real_frames(real.load_training_splits(options, listener)?, listener)
        })?;
        Ok((splits, source.describe_layout(), ignored))
    }

    /// Returns `None` if there is no test split, or if it has only training images.
    fn evaluate_test_split(&self, model: &Model, splits: &DatasetSplits) -> Result<Option<EvalResult>> {
        let Some(test) = &splits.test else { return Ok(None) };
        let predictor = Predictor::with_backend(model, self.backend, SessionLifetime::Transient)?;
        if exclude_training_samples(&predictor, test).is_empty() {
            return Ok(None);
        }
        let training_split = splits.real.as_ref().unwrap_or(&splits.train);
        let chains = splits.select_eval_chains(&model.description().training.degrade);
        let evaluation = evaluate(&predictor, test, Some(training_split), &chains, self.listener)?;
        let metrics = TaskMetrics::Classifier { evaluation };
        Ok(Some(EvalResult { split: "test", skipped: splits.skipped.clone(), metrics, benchmark: None }))
    }

    fn train_restorer(&self, data: Data, destination: Destination) -> Result<TrainResult> {
        let Self { load_options, settings, backend, listener } = *self;
        let splits = data.into_unlabeled_splits(listener)?;
        let notes = Once::new();
        let training_listener = listener.intercept_progress(|event| {
            if event.task == "training" {
                notes.call_once(|| {
                    self.report_ignored_files(&splits.ignored);
                    self.report_noise_floor();
                });
            }
            listener.on_progress(event);
        });
        let checkpoint_file = &destination.checkpoint_file;
        let (Trained { model, seconds, images_per_second }, unreadable) =
            train::train_restorer(&splits, load_options, settings, backend, checkpoint_file, &training_listener)?;
        if let Some(gain) = model.description().training.correction_gain.filter(|&gain| gain < 1.0) {
            let message =
                format!("the network's correction validates best when scaled by {gain}; more --epochs may help");
            listener.on_note("restorer", &message);
        }
        destination.save_model(|| model.to_bytes())?;
        let mut skipped = [splits.skipped.clone(), unreadable].concat();
        let test = splits.test_split().map(|images| {
            let evaluation = evaluate_restorer(&model, images, &[], listener)?;
            skipped.extend_from_slice(&evaluation.skipped);
            let metrics = TaskMetrics::Restorer { evaluation, images: images.clone() };
            Ok::<_, Error>(EvalResult { split: "test", skipped: skipped.clone(), metrics, benchmark: None })
        });
        let (test, ignored) = (test.transpose()?, splits.ignored.clone());
        listener.on_skipped(&skipped);
        Ok(TrainResult { model: AnyModel::Restorer(model), seconds, images_per_second, skipped, ignored, test })
    }

    fn report_ignored_files(&self, ignored: &IgnoredFiles) {
        if !ignored.is_empty() {
            self.listener.on_note("ignored", &ignored.to_string());
        }
    }

    fn report_noise_floor(&self) {
        if let Some(floor) = self.settings.noise_floor() {
            let message = format!("training adds {floor}, as real sensors do; add noise:0 to --degrade to disable it");
            self.listener.on_note("noise floor", &message);
        }
    }
}

fn describe_splits(layout: &str, DatasetSplits { train, validation, test, real, .. }: &DatasetSplits) -> String {
    format!(
        "{layout}; {} classes; {}; {} images to train on{}, {} to validate, {} to test",
        train.classes().len(),
        train.format(),
        train.len(),
        real.as_ref().map_or(String::new(), |real| format!(" and {} real ones", real.len())),
        validation.len(),
        test.as_ref().map_or(0, |test| test.len()),
    )
}

impl TrainResult {
    /// Returns what `train --json` prints, except the model's path.
    pub fn to_json(&self) -> Value {
        let mut json = self.test.as_ref().map_or(json!({}), EvalResult::json);
        if let Some(TaskMetrics::Classifier { evaluation, .. }) = self.test.as_ref().map(|test| &test.metrics) {
            json["top1"] = evaluation.compute_mean(|metrics| metrics.top1).into();
            json["top5"] = evaluation.compute_mean(|metrics| metrics.top5).into();
        }
        let (training, validation) = (self.model.training(), self.model.training().validation.as_ref());
        let interval = json!(validation.and_then(|validation| validation.interval));
        match self.model {
            AnyModel::Classifier(_) => {
                (json["validation_top1"], json["validation_top1_interval"]) =
                    (json!(training.validation_top1()), interval);
                json["validation_balanced_accuracy"] =
                    json!(validation.and_then(|validation| validation.balanced_accuracy));
            }
            AnyModel::Restorer(_) => {
                (json["validation_psnr"], json["validation_psnr_interval"]) =
                    (json!(training.validation_psnr()), interval);
            }
        }
        training.write_choices(&mut json);
        json["validation_count"] = validation.map_or(0, |validation| validation.count).into();
        (json["parameters"], json["skipped"]) = (self.model.count_parameters().into(), json!(self.skipped));
        json["ignored"] = json!(self.ignored);
        json["backbone"] = json!(training.backbone.as_ref().map(|backbone| &backbone.name));
        (json["head"], json["fitted_degrade"]) = (json!(training.head), json!(training.fitted_degrade));
        (json["seconds"], json["images_per_second"]) = (self.seconds.into(), self.images_per_second.into());
        json
    }
}
