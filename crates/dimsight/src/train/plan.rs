//! Resolves the settings against the data: everything that is decided or rejected before the first step.

use dimsight_nn::passes::build_reconstruction_graph;
use dimsight_nn::{Backend, ErrorKind, Graph};
use rayon::prelude::*;

use super::augment::Augmentation;
use super::device_budget::DeviceBudget;
use super::head::SurrogateHead;
use super::level_choice::{append_normalization, validate_level_mode};
use super::loader::DataLoader;
use super::memory::check_memory;
use super::net::Net;
use super::settings::Settings;
use super::transfer::{self, TransferPlan, select_backbone};
use super::{recipe, sensor_recipe};
use crate::data::{Dataset, DatasetSplits};
use crate::error::{Error, Result};
use crate::frame::Frame;
use crate::gradient::Quantizer;
use crate::model::{BackboneChoice, Flip, Method, Recipe};
use crate::preprocess::{FramePair, PreprocessOp, Preprocessor};
use crate::progress::Listener;

/// The default batch size shrinks until its feature maps fit in this many bytes.
const TARGET_BATCH_BYTES: usize = 2 << 30;
/// A batch whose feature maps need more bytes is rejected.
const MAX_BATCH_BYTES: usize = 16 << 30;
/// The total number of values in the frames that the preprocessor is fitted to.
const FIT_SAMPLE_VALUES: usize = 1_500_000;

pub(super) struct TrainingPlan {
    pub preprocessor: Preprocessor,
    /// The layers, or the name of the backbone.
    pub description: String,
    pub graph: Graph,
    pub network: NetworkPlan,
    pub batch_size: usize,
    /// The topic and the reason of each automatic choice.
    pub notes: Vec<(&'static str, String)>,
}

pub(super) enum NetworkPlan {
    Scratch(Box<ScratchPlan>),
    Transfer(Box<TransferPlan>),
}

pub(super) struct ScratchPlan {
    /// The degraded training frames that the preprocessor was fitted to.
    pub sample_frames: Vec<Frame>,
    /// If this is set, it is trained instead of the classifier, whose head is fitted afterwards by logistic regression.
    pub surrogate_head: Option<SurrogateHead>,
    /// The graph for pre-training.
    pub reconstruction_graph: Option<Graph>,
    /// The preprocessor for the first part of a run with progressive resizing.
    pub low_resolution_preprocessor: Option<Preprocessor>,
}

impl TrainingPlan {
    pub fn new(
        splits: &DatasetSplits,
        settings: &Settings,
        backend: &dyn Backend,
        listener: &dyn Listener,
    ) -> Result<Self> {
        settings.validate()?;
        validate_level_mode(&splits.train, settings)?;
        if settings.flip == Flip::On && splits.train.format().quantized.is_some() {
            return Err(Error::invalid_argument("stored gradient levels cannot be flipped; remove --flip on"));
        }
        if settings.anchors.is_some() {
            return Err(Error::invalid_argument(
                "a classifier does not use anchors; remove --anchors, or add --task restore",
            ));
        }
        let selection = select_backbone(&splits.train, settings, listener)?;
        let mut reason = selection.reason;
        if let Some(backbone) = &selection.backbone {
            let (restoration, frames) = fit_restoration(&splits.train, settings);
            match TransferPlan::new(backbone, &restoration, &frames, splits.train.classes(), settings)? {
                Some(transfer) => return Self::from_transfer(transfer, reason, splits, settings, backend),
                None if settings.backbone == BackboneChoice::Auto => reason = Some("none fits the device".into()),
                None => {
                    return Err(Error::limit_exceeded(
                        "too little of the backbone fits the device; increase --flash, --ram or --macs, or remove --backbone",
                    ));
                }
            }
        }
        let mut plan = Self::from_scratch(splits, settings, backend)?;
        plan.notes.extend(reason.map(|reason| ("backbone", format!("training from scratch, since {reason}"))));
        Ok(plan)
    }

    fn from_transfer(
        transfer: TransferPlan,
        reason: Option<String>,
        splits: &DatasetSplits,
        settings: &Settings,
        backend: &dyn Backend,
    ) -> Result<Self> {
        let (graph, preprocessor) = (transfer.graph.clone(), transfer.preprocessor.clone());
        let bytes_per_image = graph.estimate_activation_bytes();
        let batch_size = select_batch_size(
            settings,
            transfer::select_default_batch_size(backend),
            splits.train.len(),
            bytes_per_image,
            backend,
        )?;
        check_memory(&[&graph], batch_size, backend)?;
        let description = transfer.describe();
        let reason =
            reason.map_or(String::new(), |reason| format!(", since {reason}; --backbone none trains from scratch"));
        Ok(Self {
            preprocessor,
            notes: vec![("backbone", format!("fine-tuning {description}{reason}"))],
            description,
            graph,
            network: NetworkPlan::Transfer(transfer.into()),
            batch_size,
        })
    }

    fn from_scratch(splits: &DatasetSplits, settings: &Settings, backend: &dyn Backend) -> Result<Self> {
        let (image_count, classes) = (splits.train.len(), splits.train.classes());
        let (preprocessor, sample_frames) = fit_preprocessor(&splits.train, settings)?;
        let layers = DeviceBudget::new(settings).select_layers(
            &settings.net,
            settings.head,
            &preprocessor,
            image_count,
            classes,
        )?;
        let graph = layers.build_classifier(preprocessor.output_shape(), classes.len(), settings.seed)?;
        let surrogate_head =
            if settings.resolve_recipe() == Recipe::Modern { SurrogateHead::new(&graph)? } else { None };
        let reconstruction_graph = build_pretraining_graph(&graph, settings)?;
        let low_resolution_preprocessor = recipe::select_initial_size(settings, &preprocessor, image_count)
            .map(|size| preprocessor.clone().with_output_size(size))
            .filter(|candidate| graph.with_input_shape(candidate.output_shape()).is_ok());
        let pretraining_bytes = reconstruction_graph.as_ref().map_or(0, Graph::estimate_activation_bytes);
        let bytes_per_image = graph.estimate_activation_bytes().max(pretraining_bytes);
        let default_batch_size = sensor_recipe::limit_batch_size(
            recipe::select_default_batch_size(settings, image_count),
            settings,
            &preprocessor,
        );
        let batch_size = select_batch_size(settings, default_batch_size, image_count, bytes_per_image, backend)?;
        let graphs = [Some(&graph), surrogate_head.as_ref().map(|head| &head.graph), reconstruction_graph.as_ref()];
        check_memory(&graphs.into_iter().flatten().collect::<Vec<_>>(), batch_size, backend)?;
        Ok(Self {
            preprocessor,
            description: layers.to_string(),
            graph,
            network: NetworkPlan::Scratch(
                ScratchPlan { sample_frames, surrogate_head, reconstruction_graph, low_resolution_preprocessor }.into(),
            ),
            batch_size,
            notes: Vec::new(),
        })
    }
}

fn build_pretraining_graph(classifier: &Graph, settings: &Settings) -> Result<Option<Graph>> {
    if settings.resolve_method() == Method::Scratch {
        return Ok(None);
    }
    match build_reconstruction_graph(classifier, settings.resolve_pretrain_layers()) {
        Err(cause) if cause.kind == ErrorKind::Mismatch => {
            let message = format!("{cause}; change --pretrain-layers, or use --method scratch");
            Err(Error::invalid_argument(message).with_source(cause))
        }
        result => Ok(Some(result?)),
    }
}

/// Returns the preprocessor, and the degraded frames that it was fitted to.
fn fit_preprocessor(dataset: &Dataset, settings: &Settings) -> Result<(Preprocessor, Vec<Frame>)> {
    let quantizer = resolve_quantizer(dataset, settings)?;
    let (mut preprocessor, frames) = fit_restoration(dataset, settings);
    if let Some(quantizer) = quantizer {
        preprocessor.ops.push(PreprocessOp::Gradient { quantizer });
    } else if settings.resolve_recipe() == Recipe::Modern && settings.net == Net::Default {
        preprocessor = select_working_size(preprocessor, dataset, settings)?;
    }
    Ok((append_normalization(preprocessor, &frames, settings.levels), frames))
}

/// Is [`fit_preprocessor`] for the restoration operations alone.
fn fit_restoration(dataset: &Dataset, settings: &Settings) -> (Preprocessor, Vec<Frame>) {
    let (pairs, mut preprocessor) = (sample_pairs(dataset, settings), Preprocessor::new(*dataset.format()));
    if settings.resolve_recipe() == Recipe::Modern && settings.degrade.iter().any(|chain| !chain.is_none()) {
        preprocessor = preprocessor.fit_restoration_ops(&pairs);
    }
    (preprocessor, pairs.into_iter().map(|pair| pair.degraded).collect())
}

/// Running at the sensor's resolution lowers accuracy at an equal step count. It is therefore selected only if it at
/// least halves the MAC count, or if there is a memory budget.
fn select_working_size(preprocessor: Preprocessor, dataset: &Dataset, settings: &Settings) -> Result<Preprocessor> {
    let count_macs = |preprocessor: &Preprocessor| -> Result<usize> {
        let (input_shape, class_count) = (preprocessor.output_shape(), dataset.classes().len());
        let layers = Net::Default.build_classifier_layers(input_shape, dataset.len(), class_count)?;
        Ok(layers.build_classifier(input_shape, class_count, settings.seed)?.count_macs())
    };
    let reduced = preprocessor.clone().with_working_size(&settings.resolve_chains());
    let full = preprocessor.with_working_size(&[]);
    Ok(if DeviceBudget::new(settings).is_set() || 2 * count_macs(&reduced)? <= count_macs(&full)? {
        reduced
    } else {
        full
    })
}

/// Returns a random sample of training images, each with its degraded version.
pub(super) fn sample_pairs(dataset: &Dataset, settings: &Settings) -> Vec<FramePair> {
    let chains = settings.training_chains();
    let mut loader = DataLoader::new(dataset, &chains, Augmentation::default(), settings.seed, "sample");
    let samples = loader.next_batch((FIT_SAMPLE_VALUES / dataset.format().element_count()).clamp(32, 1000));
    let load_pair = |sample| FramePair { clean: loader.load_clean(sample), degraded: loader.load_degraded(sample) };
    samples.into_par_iter().map(load_pair).collect()
}

fn resolve_quantizer(dataset: &Dataset, settings: &Settings) -> Result<Option<Quantizer>> {
    let Some(stored) = dataset.format().quantized else { return Ok(settings.gradient) };
    if let Some(requested) = settings.gradient.filter(|&requested| requested != stored) {
        return Err(Error::invalid_argument(format!(
            "the files hold gradient {stored}, not {requested}; use {}, or encode the images again",
            stored.format_flags()
        )));
    }
    if settings.degrade.iter().chain(&settings.pretrain_degrade).any(|chain| !chain.is_none()) {
        let message = "gradient levels cannot be degraded; remove --degrade, or train on the original images";
        return Err(Error::invalid_argument(message));
    }
    Ok(Some(stored))
}

pub(super) fn select_batch_size(
    settings: &Settings,
    default_size: usize,
    image_count: usize,
    bytes_per_image: usize,
    backend: &dyn Backend,
) -> Result<usize> {
    let max_default_size = 1 << (TARGET_BATCH_BYTES / bytes_per_image).max(16).ilog2();
    let batch_size = settings.batch.unwrap_or(default_size.min(max_default_size)).min(image_count);
    let byte_count = batch_size.next_multiple_of(backend.batch_alignment()).saturating_mul(bytes_per_image);
    if byte_count > MAX_BATCH_BYTES {
        return Err(Error::limit_exceeded(format!(
            "a batch of {batch_size} needs {} GiB, and the limit is {} GiB; use a smaller --batch, --size or --net",
            byte_count.div_ceil(1 << 30),
            MAX_BATCH_BYTES >> 30
        )));
    }
    Ok(batch_size)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sensor_resolution_is_selected_only_if_it_halves_the_macs() {
        let dataset = crate::data::load_sample_dataset().unwrap().train;
        for (chain, expected_width) in [("downsample:2", 28), ("downsample:7", 4)] {
            let settings = Settings { degrade: vec![chain.parse().unwrap()], ..Settings::default() };
            assert_eq!(
                fit_preprocessor(&dataset, &settings).unwrap().0.output_shape().width,
                expected_width,
                "{chain}"
            );
        }
    }
}
