//! Trains a restorer on patches of clean images.

use std::time::Instant;

use dimsight_nn::{Backend, InferenceSession, Params, SessionLifetime, Shape};
use rayon::prelude::*;

use super::augment::Augmentation;
use super::checkpoint::{CheckpointFile, Checkpointer};
use super::correction_gain::{CORRECTION_GAINS, PatchPsnr, compute_mean_psnr, preserves_psnr, select_gain_index};
use super::loader::{DataLoader, SampleId};
use super::memory::check_memory;
use super::output_layer::scale_outputs;
use super::param_groups::{NodeRoles, build_training_config, initialize_params};
use super::plan::{sample_pairs, select_batch_size};
use super::recipe::{RESTORER_BATCH_SIZE, compute_patch_budget};
use super::settings::Settings;
use super::state::Trained;
use super::training_loop::{InputStage, Objective, StopCondition, TrainingLoop};
use crate::data::{Dataset, LoadOptions, Patches, UnlabeledSplits};
use crate::error::{Error, Result, SkippedFile};
use crate::frame::{Color, Format, Size};
use crate::gradient::{Coding, Encoded, Quantizer};
use crate::model::{
    HistoryEntry, Method, Recipe, Restorer, RestorerMetadata, TrainedNetwork, TrainingMetadata, ValidationMetadata,
    count_input_channels,
};
use crate::preprocess::Preprocessor;
use crate::progress::Listener;
use crate::restore::Rect;
use crate::restore::input::{RestorerInput, RestorerSource};
use crate::score::{compute_mean_interval, psnr};

const PATCH_SIZE: usize = 96;
/// Random crops are this much smaller than a patch, which varies the phase of block boundaries and strides.
const CROP_MARGIN: usize = 8;
const MAX_PATCH_VALUES: usize = 300_000_000;
const VALIDATION_PATCH_COUNT: usize = 128;

/// Trains a restorer for `settings.degrade`, `settings.gradient` or both, and returns it with the unreadable files.
/// Only the size and the color of `load_options` are used.
pub fn train_restorer(
    splits: &UnlabeledSplits,
    load_options: &LoadOptions,
    settings: &Settings,
    backend: &dyn Backend,
    checkpoint_file: &CheckpointFile,
    listener: &dyn Listener,
) -> Result<(Trained<Restorer>, Vec<SkippedFile>)> {
    let (start_time, coding) = (Instant::now(), resolve_coding(settings)?);
    let (recipe, chains, seed) = (settings.resolve_recipe(), settings.resolve_chains(), settings.seed);
    let (patches, validation, validation_image_count) = extract_patches(splits, load_options, coding, listener)?;
    let Patches { dataset, content_hashes: mut training_hashes, skipped } = patches;
    training_hashes.sort_unstable();

    // Without validation patches, a sample of the training patches selects the restoration ops and the gain.
    let sample_indices: Vec<_> = (0..dataset.len()).step_by(dataset.len() / VALIDATION_PATCH_COUNT + 1).collect();
    let eval_dataset = if validation.is_empty() { &dataset.subset(&sample_indices) } else { &validation };
    let mut preprocessor = Preprocessor::new(*dataset.format());
    if coding.is_none() && recipe == Recipe::Modern {
        let candidate = preprocessor.clone().fit_restoration_ops(&sample_pairs(&dataset, settings));
        if chains.iter().all(|chain| preserves_psnr(&candidate, eval_dataset, chain)) {
            preprocessor = candidate;
        }
    }
    let (layers, receptive_field) = settings.net.build_restorer_layers(dataset.format().channel_count())?;
    let crop_size = compute_crop_size(dataset.format().size, receptive_field.alignment);
    let channels = count_input_channels(&preprocessor, coding);
    let graph = layers.build_graph(Shape { channels, height: crop_size.height, width: crop_size.width }, seed)?;
    let batch_size =
        select_batch_size(settings, RESTORER_BATCH_SIZE, usize::MAX, graph.estimate_activation_bytes(), backend)?;
    check_memory(&[&graph], batch_size, backend)?;

    let hash_data = || Dataset::hash_contents([&dataset, &validation]);
    let mut checkpointer = Checkpointer::open(checkpoint_file, settings, hash_data, start_time)?;
    let writer =
        RestorationSampleWriter { preprocessor: &preprocessor, coding, output_stride: receptive_field.output_stride };
    let augmentation = Augmentation {
        crop_size: Some(crop_size),
        random_flip: recipe == Recipe::Modern,
        // Levels alone do not determine the brightness of a flat region. Without zooms, data whose only flat regions
        // are shadows would teach the network to restore skies as black.
        random_zoom: recipe == Recipe::Modern && coding.is_some_and(|coding| !coding.anchors),
        ..Augmentation::default()
    };
    let training_chains = settings.training_chains();
    let mut loader = DataLoader::new(&dataset, &training_chains, augmentation, seed, "restore");
    let sample_budget = compute_patch_budget(dataset.len(), crop_size);
    let deadline = settings.time.map(|time| checkpointer.start_time + time);
    let training_loop = TrainingLoop {
        name: "training",
        stages: &[InputStage {
            end_progress: 1.0,
            input_shape: graph.input_shape(),
            write_input: &|loader, sample, input| writer.write_input(loader, sample, input),
        }],
        objective: Objective::Reconstruction(&|loader, sample, target| writer.write_target(loader, sample, target)),
        stop_condition: StopCondition::new(settings.epochs, deadline, sample_budget, &loader, batch_size),
        batch_size,
        schedule: &|point| recipe.compute_restorer_learning_rate(point, settings.learning_rate),
        seed,
        listener,
    };
    let mut initial_params = initialize_params(&graph, seed);
    if recipe == Recipe::Modern {
        // With a zero residual, training starts from the initial estimate.
        scale_outputs(&graph, &mut initial_params, 0.0);
    }
    let config = build_training_config(&graph, recipe.restorer_optimizer(), &NodeRoles::default());
    let mut session = backend.create_training_session(&graph, &initial_params, &config)?;
    drop(initial_params);
    let loop_start_time = Instant::now();
    // The result has a row for each chain, with an element for each patch of `eval_dataset`.
    let measure_chains = |params: Params, gains: &[f32]| -> Result<Vec<Vec<PatchPsnr>>> {
        let inference = backend.create_inference_session(&graph, params.into(), SessionLifetime::Transient)?;
        let augmentation = Augmentation { random_zoom: false, ..augmentation };
        let loaders = chains.chunks(1).map(|chain| DataLoader::new(eval_dataset, chain, augmentation, 0, "validate"));
        loaders.map(|loader| writer.measure_psnr(&*inference, loader, gains)).collect()
    };
    let step_count = training_loop.run(
        &mut *session,
        &mut loader,
        &mut checkpointer,
        |session, loader, history, training_loss| {
            let psnrs = (!validation.is_empty()).then(|| measure_chains(session.download_params()?, &[1.0]));
            let validation_psnr = psnrs.transpose()?.map(|psnrs| compute_mean_psnr(&psnrs, 0) as f32);
            let epoch = loader.elapsed_epochs() as f32;
            history.entries.push(HistoryEntry { epoch, training_loss, validation_top1: None, validation_psnr });
            Ok(validation_psnr.map_or(String::new(), |psnr| format!(", validation {psnr:.2} dB")))
        },
    )?;
    let mut params = session.download_params()?;
    drop(session);
    let psnrs = measure_chains(params.clone(), &CORRECTION_GAINS)?;
    let gain_index = select_gain_index(&psnrs);
    scale_outputs(&graph, &mut params, CORRECTION_GAINS[gain_index]);
    let validation = checkpointer.history.entries.last_mut().filter(|_| !validation.is_empty()).map(|last_entry| {
        last_entry.validation_psnr = Some(compute_mean_psnr(&psnrs, gain_index) as f32);
        let average_chains =
            |index: usize| psnrs.iter().map(|row| row[index].restored[gain_index]).sum::<f64>() / psnrs.len() as f64;
        let patch_psnrs: Vec<_> = (0..validation.len()).map(average_chains).collect();
        ValidationMetadata {
            count: validation_image_count,
            interval: compute_mean_interval(&patch_psnrs, validation_image_count),
            balanced_accuracy: None,
            class_counts: Vec::new(),
        }
    });
    let seconds = loop_start_time.elapsed().as_secs_f64();
    let images_per_second = (checkpointer.process_step_count * batch_size) as f64 / seconds;

    let training = TrainingMetadata {
        recipe,
        method: Method::Scratch,
        degrade: chains,
        noise_floor: settings.noise_floor(),
        fitted_degrade: None,
        backbone: None,
        head: None,
        pretraining: None,
        image_count: training_hashes.len(),
        real_image_count: 0,
        uses_horizontal_flip: augmentation.random_flip,
        batch_size,
        step_count,
        seed,
        history: checkpointer.history.entries,
        validation,
        logit_offsets: None,
        correction_gain: Some(CORRECTION_GAINS[gain_index]),
        max_flash_bytes: None,
        max_ram_bytes: None,
        max_macs: None,
    };
    let description = RestorerMetadata { network: layers.to_string(), preprocessor, coding, training };
    let network = TrainedNetwork { graph, params: params.into(), training_hashes };
    Ok((Trained { model: Restorer { description, network, receptive_field }, seconds, images_per_second }, skipped))
}

/// Validates `settings` for a restorer, and returns their gradient coding.
fn resolve_coding(settings: &Settings) -> Result<Option<Coding>> {
    settings.validate()?;
    let message = match settings.gradient {
        Some(Quantizer::Full) => "full gradients are restored exactly, with no model; use --gradient 3 or 5",
        None if settings.resolve_chains().iter().all(|chain| chain.is_none()) => {
            "a restorer needs a degradation to undo; add --degrade or --gradient"
        }
        None if settings.anchors.is_some() => {
            "--anchors applies only to gradients; add --gradient, or remove --anchors"
        }
        _ if settings.budget.is_set() => "restorers are not exported to devices; remove --flash and --ram",
        _ if settings.resolve_method() != Method::Scratch => {
            "a restorer is not pre-trained; remove --method and the --pretrain options"
        }
        quantizer => {
            return Ok(quantizer.map(|quantizer| Coding { quantizer, anchors: settings.anchors.unwrap_or(true) }));
        }
    };
    Err(Error::invalid_argument(message))
}

/// Returns the network's input size, whose dimensions are multiples of `alignment`. Small patches have no margin.
fn compute_crop_size(patch_size: Size, alignment: usize) -> Size {
    let [width, height] = [patch_size.width, patch_size.height].map(|length| {
        let cropped = if length > 4 * CROP_MARGIN { (length - CROP_MARGIN) / alignment * alignment } else { length };
        cropped.max(1).next_multiple_of(alignment)
    });
    Size::new(width, height)
}

/// Returns the training patches, the validation patches, and the number of images that the latter come from.
fn extract_patches(
    splits: &UnlabeledSplits,
    load_options: &LoadOptions,
    coding: Option<Coding>,
    listener: &dyn Listener,
) -> Result<(Patches, Dataset, usize)> {
    let (train, validation) = splits.split_for_training()?;
    let source_format = train.infer_format()?;
    let size = load_options.size.unwrap_or(source_format.size);
    let color = if coding.is_some() { Color::Gray } else { load_options.color.unwrap_or(source_format.color) };
    let patch_size = Size::new(size.width.min(PATCH_SIZE), size.height.min(PATCH_SIZE));
    let format = Format::new(patch_size, color, source_format.levels);
    format.validate()?;
    let max_count = MAX_PATCH_VALUES / format.element_count();
    let mut patches = train.sample_patches(&format, load_options.size, max_count, listener)?;
    if let (true, Some(first_skipped)) = (patches.dataset.is_empty(), patches.skipped.first()) {
        return Err(Error::invalid_data(format!(
            "none of {} training images can be used; {first_skipped}",
            train.len()
        )));
    }
    let format = patches.dataset.measure_format();
    let validation_patches = validation.sample_patches(&format, load_options.size, VALIDATION_PATCH_COUNT, listener)?;
    patches.dataset = patches.dataset.convert(&format)?;
    patches.skipped.extend(validation_patches.skipped);
    Ok((patches, validation_patches.dataset, validation_patches.content_hashes.len()))
}

/// Converts samples to a restorer's inputs and targets.
struct RestorationSampleWriter<'a> {
    preprocessor: &'a Preprocessor,
    coding: Option<Coding>,
    output_stride: usize,
}

impl RestorationSampleWriter<'_> {
    fn write_input(&self, loader: &DataLoader, sample: SampleId, values: &mut [f32]) {
        self.with_restorer_input(loader, sample, |input, region| input.write_input(region, values));
    }

    fn write_target(&self, loader: &DataLoader, sample: SampleId, target: &mut [f32]) {
        self.with_restorer_input(loader, sample, |input, _| {
            input.write_target(&loader.load_clean(sample), self.output_stride, target)
        });
    }

    /// Measures each patch in one epoch of `loader`, with the network's output multiplied by each of `gains`.
    fn measure_psnr(
        &self,
        session: &dyn InferenceSession,
        mut loader: DataLoader,
        gains: &[f32],
    ) -> Result<Vec<PatchPsnr>> {
        let samples = loader.next_batch(loader.epoch_len());
        let outputs = session.run(samples.len(), &|index, input| self.write_input(&loader, samples[index], input))?;
        let measure_patch = |(&sample, output): (&SampleId, &[f32])| {
            let clean = loader.load_clean(sample);
            let (mut frame, mut restored) = (clean.clone(), Vec::new());
            self.with_restorer_input(&loader, sample, |input, region| {
                for gain in gains {
                    let residual: Vec<_> = output.iter().map(|value| gain * value).collect();
                    input.apply_residual(region, self.output_stride, &residual, region, &mut frame);
                    frame.round();
                    restored.push(psnr(&clean, &frame));
                }
            });
            PatchPsnr {
                restored,
                is_intact: self.coding.is_none() && loader.load_degraded(sample).values == clean.values,
            }
        };
        Ok(samples.par_iter().zip(outputs.par_chunks(outputs.len() / samples.len())).map(measure_patch).collect())
    }

    /// Degrades `sample`, and calls `callback` with the result and the region that covers it.
    fn with_restorer_input(&self, loader: &DataLoader, sample: SampleId, callback: impl FnOnce(RestorerInput, Rect)) {
        let degraded = loader.load_degraded(sample);
        let encoded = self.coding.map(|coding| Encoded::new_unchecked(&degraded, coding));
        let source = &encoded
            .as_ref()
            .map_or_else(|| RestorerSource::from_pixels(self.preprocessor, &degraded), RestorerSource::Gradients);
        callback(
            RestorerInput { source, channels: 0..degraded.channels },
            Rect { size: degraded.size, ..Rect::default() },
        );
    }
}
