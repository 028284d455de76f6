//! Trains a classifier: plans the run, runs its phases, and assembles the model.

use std::time::Instant;

use dimsight_nn::Backend;

use super::calibrate::fit_inverse_temperature;
use super::camera::{CameraVariation, fit_sensor_chain};
use super::checkpoint::{CheckpointFile, Checkpointer};
use super::classifier_trainer::{ClassifierTrainer, FitResult};
use super::head_layers::identify_head;
use super::output_layer::scale_outputs;
use super::plan::{NetworkPlan, TrainingPlan};
use super::sensor_choices::resolve_sensor_choices;
use super::settings::Settings;
use super::state::{Trained, TrainingHistory};
use crate::data::identity::hash_training_images;
use crate::data::{Dataset, DatasetSplits};
use crate::degrade::Chain;
use crate::error::{Error, Result};
use crate::frame::Format;
use crate::model::{ClassifierMetadata, Model, Recipe, TrainedNetwork, TrainingMetadata, ValidationMetadata};
use crate::progress::{Listener, SILENT};
use crate::score::ClassificationMetrics;

/// Returns the error, if any, that [`train`] would return before its first step, apart from those of the trials
/// that select a head or a level mode.
pub fn validate_training(splits: &DatasetSplits, settings: &Settings, backend: &dyn Backend) -> Result<()> {
    let splits = &select_depth_channel(splits, settings.depth)?;
    TrainingPlan::new(splits, &add_sensor_chain(splits, settings)?.0, backend, SILENT).map(drop)
}

/// Trains a classifier, and saves its state periodically to `checkpoint_file`.
///
/// Unless `settings.time` is set, the same data, settings, back end and thread count give the same model, even if the
/// run is interrupted and resumed.
pub fn train(
    splits: &DatasetSplits,
    settings: &Settings,
    backend: &dyn Backend,
    checkpoint_file: &CheckpointFile,
    listener: &dyn Listener,
) -> Result<Trained> {
    let (start_time, splits) = (Instant::now(), &select_depth_channel(splits, settings.depth)?);
    let (settings, fitted_degrade) = add_sensor_chain(splits, settings)?;
    let train_trial = |splits: &DatasetSplits, settings: &Settings| {
        let listener = listener.with_task("comparing settings");
        let choices = Choices { start_time: Instant::now(), fitted_degrade: None, notes: None };
        Ok(train_with_choices(splits, settings, choices, backend, &CheckpointFile::default(), &listener)?.model)
    };
    let (settings, notes) = resolve_sensor_choices(splits, &settings, &train_trial)?;
    let choices = Choices { start_time, fitted_degrade, notes: Some(notes) };
    train_with_choices(splits, &settings, choices, backend, checkpoint_file, listener)
}

/// Returns `settings` with the chain that is fitted to the sensor's frames, if there are any, and that chain.
fn add_sensor_chain(splits: &DatasetSplits, settings: &Settings) -> Result<(Settings, Option<Chain>)> {
    let fitted_chain = fit_sensor_chain(splits, settings)?;
    let degrade = fitted_chain.iter().chain(&settings.degrade).cloned().collect();
    Ok((Settings { degrade, ..settings.clone() }, fitted_chain))
}

/// What [`train`] has decided before it plans a run.
struct Choices {
    start_time: Instant,
    fitted_degrade: Option<Chain>,
    /// The topic and the reason of each choice, or `None` for a trial run, which reports no notes.
    notes: Option<Vec<(&'static str, String)>>,
}

fn train_with_choices(
    splits: &DatasetSplits,
    settings: &Settings,
    Choices { start_time, fitted_degrade, notes: earlier_notes }: Choices,
    backend: &dyn Backend,
    checkpoint_file: &CheckpointFile,
    listener: &dyn Listener,
) -> Result<Trained> {
    let TrainingPlan { preprocessor, description, graph, network, batch_size, mut notes } =
        TrainingPlan::new(splits, settings, backend, listener)?;
    let (recipe, seed) = (settings.resolve_recipe(), settings.seed);
    let transfer = if let NetworkPlan::Transfer(transfer) = &network { Some(transfer) } else { None };
    let method = transfer.map_or(settings.resolve_method(), |transfer| transfer.method);
    let (camera_variation, color_note) =
        CameraVariation::select(&splits.train, settings, &preprocessor, transfer.is_some()).unzip();
    notes.extend(fitted_degrade.as_ref().map(|chain| ("sensor", format!("fitted --degrade {chain}"))));
    notes.extend(color_note.map(|note| ("color", note)));
    let iter_datasets = || std::iter::once(&splits.train).chain(&splits.real);
    let training_hashes = hash_training_images(iter_datasets(), preprocessor.quantizer());
    let backbone_hash = transfer.map_or(0, |transfer| transfer.backbone_hash);
    let hash_data = || Dataset::hash_contents(iter_datasets().chain([&splits.validation])) ^ u128::from(backbone_hash);
    let mut checkpointer = Checkpointer::open(checkpoint_file, settings, hash_data, start_time)?;
    listener.report_count("preparing", 0, 1)?;
    if let Some(earlier_notes) = earlier_notes {
        notes.iter().chain(&earlier_notes).for_each(|(topic, text)| listener.on_note(topic, text));
    }

    let loop_start_time = Instant::now();
    let trainer = ClassifierTrainer {
        splits,
        settings,
        backend,
        preprocessor: &preprocessor,
        camera_variation: camera_variation.as_ref(),
        batch_size,
        start_time: checkpointer.start_time,
        listener,
    };
    let FitResult { mut params, step_count, validation_logits: mut logits } = match &network {
        NetworkPlan::Transfer(transfer) => trainer.fine_tune(transfer, &mut checkpointer)?,
        NetworkPlan::Scratch(scratch) => trainer.train_from_scratch(&graph, scratch, &mut checkpointer)?,
    };
    let TrainingHistory { pretraining, entries: mut history, uses_horizontal_flip } = checkpointer.history;
    let mut logit_offsets = trainer.correct_imbalance(&graph, &mut params, &mut logits)?;
    let labels = splits.validation.labels();
    if recipe == Recipe::Modern {
        let scale = fit_inverse_temperature(&logits, &labels);
        scale_outputs(&graph, &mut params, scale);
        logit_offsets.iter_mut().flatten().for_each(|offset| *offset *= scale);
    }
    let validation = history.last_mut().filter(|_| !labels.is_empty()).map(|last_entry| {
        // Accuracies depend only on the order of each image's outputs, so logits serve as probabilities.
        let metrics = ClassificationMetrics::new(&Chain::default(), &logits, &labels, splits.train.classes());
        last_entry.validation_top1 = Some(metrics.top1 as f32);
        ValidationMetadata {
            count: metrics.count,
            interval: Some(metrics.top1_interval),
            balanced_accuracy: Some(metrics.balanced_accuracy),
            class_counts: splits.validation.class_counts(),
        }
    });
    let seconds = loop_start_time.elapsed().as_secs_f64();
    let images_per_second = (checkpointer.process_step_count * batch_size) as f64 / seconds;

    let detector = trainer.fit_detector(&graph, &params)?;
    let training = TrainingMetadata {
        recipe,
        method,
        degrade: settings.resolve_chains(),
        noise_floor: settings.noise_floor(),
        fitted_degrade,
        backbone: transfer.and_then(|transfer| transfer.credit.clone()),
        head: transfer.map(|transfer| transfer.head).or_else(|| identify_head(&graph, settings.head)),
        pretraining,
        image_count: splits.train.len(),
        real_image_count: splits.real.as_ref().map_or(0, Dataset::len),
        uses_horizontal_flip,
        batch_size,
        step_count,
        seed,
        history,
        validation,
        logit_offsets,
        correction_gain: None,
        max_flash_bytes: settings.budget.flash.map(|size| size.0),
        max_ram_bytes: settings.budget.ram.map(|size| size.0),
        max_macs: settings.macs.map(|count| count.0),
    };
    let description = ClassifierMetadata {
        classes: splits.train.classes().to_vec(),
        network: description,
        preprocessor,
        training,
        detector,
    };
    let network = TrainedNetwork { graph, params: params.into(), training_hashes };
    Ok(Trained { model: Model { description, network }, seconds, images_per_second })
}

/// Removes the depth channel if `use_depth` is false, and requires one if it is true.
fn select_depth_channel(splits: &DatasetSplits, use_depth: Option<bool>) -> Result<DatasetSplits> {
    let source_format = *splits.train.format();
    if use_depth == Some(true) && source_format.depth.is_none() {
        return Err(Error::invalid_argument(
            "the images have no depth maps; put x.depth.png beside each x.png, or disable depth",
        ));
    }
    let format = Format { depth: source_format.depth.filter(|_| use_depth != Some(false)), ..source_format };
    let DatasetSplits { train, validation, test, real, .. } = splits.clone();
    let convert_dataset = |dataset: Dataset| dataset.convert(&format);
    let (test, real) = (test.map(convert_dataset).transpose()?, real.map(convert_dataset).transpose()?);
    let (train, validation) = (convert_dataset(train)?, convert_dataset(validation)?);
    Ok(DatasetSplits { train, validation, test, real, ..splits.clone() })
}
