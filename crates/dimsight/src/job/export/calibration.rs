//! Calibrates int8 on training images, and compares it with the float model on other images.

use std::collections::HashSet;

use rand::seq::SliceRandom;
use rayon::prelude::*;
use serde::Serialize;

use crate::data::{Dataset, EvalSplit, LoadOptions, Source};
use crate::degrade::Chain;
use crate::error::{Error, Result, SkippedFile};
use crate::frame::Format;
use crate::model::Model;
use crate::predictor::{Classifier, FrameLoader, Predictor};
use crate::progress::Listener;
use crate::random;
use crate::score::{
    ClassificationMetrics, exclude_training_samples, list_default_chains, load_eval_split, score_images,
};

const CALIBRATION_IMAGE_COUNT: usize = 1000;
/// int8 is rejected if it exceeds both limits: points of top-1 accuracy lost, and additional misclassified images.
const MAX_ACCURACY_DROP: f64 = 2.0;
const MAX_EXTRA_ERRORS: f64 = 2.0;

/// The accuracy of an int8 export and of its float model, in percent.
#[derive(Clone, Debug, Serialize)]
pub struct QuantizationAccuracy {
    /// This and `float_top1` are means over the model's training degradations, as `train` reports them.
    pub top1: f64,
    pub float_top1: f64,
    /// The first is for the images as given, and the others are for each training degradation.
    pub results: Vec<QuantizationComparison>,
    /// The number of scored images.
    pub count: usize,
    pub split: &'static str,
    pub calibration_images: usize,
    pub skipped: Vec<SkippedFile>,
}

impl QuantizationAccuracy {
    pub(super) fn check_accuracy_drop(&self) -> Result<()> {
        let Self { top1, float_top1, count, .. } = *self;
        // The margin absorbs rounding errors when the drop equals the limit.
        if float_top1 - top1 <= MAX_ACCURACY_DROP.max(100.0 * MAX_EXTRA_ERRORS / count as f64) + 1e-4 {
            return Ok(());
        }
        Err(Error::limit_exceeded(format!(
            "top-1 accuracy on {count} images is {top1:.1} for int8 and {float_top1:.1} for the float model, and the \
             maximum drop is {MAX_ACCURACY_DROP} points; give --data training images like the scored ones, use --to \
             onnx, or add --force"
        )))
    }
}

#[derive(Clone, Debug, Serialize)]
pub struct QuantizationComparison {
    pub degrade: Chain,
    pub top1: f64,
    pub float_top1: f64,
    /// The percentage of images for which both models predict the same class.
    pub agreement: f64,
}

impl QuantizationComparison {
    fn new(int8: ClassificationMetrics, float: ClassificationMetrics) -> Self {
        let pairs = int8.predictions.iter().zip(&float.predictions);
        let equal_count = pairs.filter(|(int8, float)| int8.predicted == float.predicted).count();
        let agreement = 100.0 * equal_count as f64 / float.count as f64;
        Self { degrade: float.degrade, top1: int8.top1, float_top1: float.top1, agreement }
    }
}

/// Quantizes a model on a number of frames.
pub(super) type Calibrate<C> = fn(&Model, usize, FrameLoader) -> Result<C>;

pub(super) fn quantize_and_evaluate<C: Classifier>(
    model: &Model,
    calibrate: Calibrate<C>,
    source: &Source,
    listener: &dyn Listener,
) -> Result<(C, QuantizationAccuracy)> {
    let (predictor, training) = (Predictor::for_one_job(model)?, &model.description().training);
    let EvalSplit { dataset, split, mut skipped } = load_eval_split(&predictor, source, listener)?;
    let format = *dataset.format();
    let (size, color, depth) = (Some(format.size), Some(format.color), Some(format.depth.is_some()));
    let options =
        LoadOptions { size, color, depth, seed: training.seed, resize: format.resize, ..LoadOptions::default() };
    let splits = source.load_training_splits(&options, listener)?;
    let reported_files: HashSet<_> = skipped.iter().map(|skipped| skipped.file.clone()).collect();
    skipped.extend(splits.skipped.into_iter().filter(|skipped| !reported_files.contains(&skipped.file)));

    let (calibration_set, is_training_data) = select_calibration_images(model, &splits.train, split == "all");
    let all_chains = list_default_chains(&predictor, &dataset);
    let is_training_chain = |chain: &&Chain| training.real_image_count == 0 && training.degrade.contains(chain);
    let training_chains: Vec<_> = all_chains.iter().filter(is_training_chain).cloned().collect();
    // Real frames, and images that the model was not trained on, may already have the sensor's degradation.
    let calibration_chains =
        if is_training_data && !training_chains.is_empty() { &training_chains } else { &all_chains };
    let int8 = calibrate_under_chains(model, calibrate, source, &calibration_set, format, calibration_chains)?;

    // Whether an image counts as a training image can depend on the rest of its dataset, so this is decided once.
    let dataset = exclude_training_samples(&predictor, &dataset).exclude_duplicates_of(&calibration_set);
    if dataset.is_empty() {
        let hint = if training.real_image_count > 0 { "give --data the frames of --real" } else { "add a test split" };
        let message = format!("every image was used for training or calibration, so int8 cannot be scored; {hint}");
        return Err(source.create_error(message));
    }
    let float_results = score_images(&predictor, &dataset, &[], &all_chains, listener)?;
    let int8_results = score_images(&int8, &dataset, &[], &all_chains, &listener.with_task("scoring int8"))?;
    let results: Vec<_> = int8_results
        .into_iter()
        .zip(float_results)
        .map(|(int8, float)| QuantizationComparison::new(int8, float))
        .collect();
    let is_averaged = |result: &&QuantizationComparison| {
        if training_chains.is_empty() { result.degrade.is_none() } else { training_chains.contains(&result.degrade) }
    };
    let averaged: Vec<_> = results.iter().filter(is_averaged).collect();
    let compute_mean = |get_metric: fn(&QuantizationComparison) -> f64| {
        averaged.iter().copied().map(get_metric).sum::<f64>() / averaged.len() as f64
    };
    let (top1, float_top1) = (compute_mean(|result| result.top1), compute_mean(|result| result.float_top1));
    let (count, calibration_images) = (dataset.len(), calibration_set.len());
    Ok((int8, QuantizationAccuracy { top1, float_top1, results, count, split, calibration_images, skipped }))
}

/// Returns a random sample of `dataset`, and whether it consists of the model's training images, which are preferred.
/// If `is_also_scored`, a sample of other images leaves half of them for scoring.
fn select_calibration_images(model: &Model, dataset: &Dataset, is_also_scored: bool) -> (Dataset, bool) {
    let mut indices: Vec<_> = (0..dataset.len()).collect();
    indices.shuffle(&mut random::stream(0, &[random::hash_label("calibration")]));
    let is_training_image = model.find_training_images(dataset);
    let training_indices: Vec<_> =
        indices.iter().copied().filter(|&index| is_training_image[index]).take(CALIBRATION_IMAGE_COUNT).collect();
    let available_count = if is_also_scored { dataset.len().div_ceil(2) } else { dataset.len() };
    indices.truncate(available_count.min(CALIBRATION_IMAGE_COUNT));
    let is_training_data = 2 * training_indices.len() >= indices.len();
    (dataset.subset(if is_training_data { &training_indices } else { &indices }), is_training_data)
}

/// Converts the images of `dataset` to `format`, and calibrates on them, cycling through `chains`.
fn calibrate_under_chains<C>(
    model: &Model,
    calibrate: Calibrate<C>,
    source: &Source,
    dataset: &Dataset,
    format: Format,
    chains: &[Chain],
) -> Result<C> {
    let load_frame =
        |index| format.convert_frame(dataset.load_frame(index)).map_err(|error| error.in_file(source.path()));
    let frames: Vec<_> = (0..dataset.len()).into_par_iter().map(load_frame).collect::<Result<_>>()?;
    calibrate(model, frames.len(), &|index| {
        let (frame, chain) = (frames[index].clone(), &chains[index % chains.len()]);
        let mut frame = if chain.is_none() { frame } else { frame.without_outliers() };
        chain.apply(&mut frame, &mut random::stream(index as u64, &[random::hash_label("calibrate")]));
        frame
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn accuracy_drop_is_rejected_only_above_both_limits() {
        let cases = [(1000, 20, true), (1000, 21, false), (100, 3, false), (12, 2, true), (12, 3, false)];
        for (count, error_count, is_accepted) in cases {
            let accuracy = QuantizationAccuracy {
                top1: 100.0 * (count - error_count) as f64 / count as f64,
                float_top1: 100.0,
                results: Vec::new(),
                count,
                split: "test",
                calibration_images: 1,
                skipped: Vec::new(),
            };
            assert_eq!(accuracy.check_accuracy_drop().is_ok(), is_accepted, "{error_count} of {count}");
        }
    }
}
