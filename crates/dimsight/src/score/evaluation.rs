//! Scores any classifier on labeled images.

use serde::Serialize;

use super::metrics::ClassificationMetrics;
use crate::data::{Dataset, EvalSplit, Source, find_near_duplicates};
use crate::degrade::Chain;
use crate::error::{Error, Result};
use crate::frame::Frame;
use crate::predictor::{BatchPrediction, Classifier, predict_in_chunks};
use crate::progress::Listener;
use crate::random;

#[derive(Clone, Debug, Serialize)]
pub struct Evaluation {
    /// There is one result for each degradation chain.
    pub results: Vec<ClassificationMetrics>,
    /// The number of images that were not scored because the model was trained on them.
    #[serde(rename = "left_out")]
    pub excluded_count: usize,
    /// The number of scored images with a near-duplicate in the training split, if that split was given.
    #[serde(rename = "near_copies")]
    pub near_duplicate_count: Option<usize>,
    /// The scored images, in the order of each result's predictions.
    #[serde(skip)]
    pub dataset: Dataset,
}

impl Evaluation {
    /// Returns the mean of a metric over the chains, which is its value if each image gets a random chain.
    pub fn compute_mean(&self, get_metric: impl Fn(&ClassificationMetrics) -> f64) -> f64 {
        self.results.iter().map(get_metric).sum::<f64>() / self.results.len() as f64
    }
}

/// Reads the split of `source` that is scored, in the format and class order of `classifier`.
pub fn load_eval_split(classifier: &dyn Classifier, source: &Source, listener: &dyn Listener) -> Result<EvalSplit> {
    let format = classifier.resolve_input_format(source.quantizer()).map_err(|error| error.in_file(source.path()))?;
    source.load_eval_split(&format, classifier.classes(), listener)
}

/// Returns the empty chain, followed by each chain that `classifier` was trained under.
pub fn list_default_chains(classifier: &dyn Classifier, dataset: &Dataset) -> Vec<Chain> {
    let is_applicable = |chain: &&Chain| !chain.is_none() && dataset.format().quantized.is_none();
    let training_chains = classifier.source_model().into_iter().flat_map(|model| &model.description().training.degrade);
    std::iter::once(Chain::default()).chain(training_chains.filter(is_applicable).cloned()).collect()
}

/// Returns the images of `dataset` that `classifier` is not known to have been trained on.
pub fn exclude_training_samples(classifier: &dyn Classifier, dataset: &Dataset) -> Dataset {
    let Some(model) = classifier.source_model() else { return dataset.clone() };
    let is_training_image = model.find_training_images(dataset);
    dataset.filter(|index| !is_training_image[index])
}

/// Scores `dataset`, without training images, under each of `chains`. It must have the classifier's format and classes.
///
/// If `training_split` is given, each result also has the score without the near-duplicates of its images.
pub fn evaluate(
    classifier: &dyn Classifier,
    dataset: &Dataset,
    training_split: Option<&Dataset>,
    chains: &[Chain],
    listener: &dyn Listener,
) -> Result<Evaluation> {
    let (format, image_count) = (*dataset.format(), dataset.len());
    if format != classifier.resolve_input_format(format.quantized)? || dataset.classes() != classifier.classes() {
        let message = "the dataset does not have the model's format and classes; load it with `load_eval_split`";
        return Err(Error::invalid_argument(message));
    }
    if format.quantized.is_some() && chains.iter().any(|chain| !chain.is_none()) {
        return Err(Error::invalid_argument("gradient levels cannot be degraded; drop --degrade, or score the images"));
    }
    let dataset = exclude_training_samples(classifier, dataset);
    if dataset.is_empty() {
        let has_real_images =
            classifier.source_model().is_some_and(|model| model.description().training.real_image_count > 0);
        let hint = if has_real_images { "the --real data, part of which training held out" } else { "others" };
        return Err(Error::invalid_data(format!(
            "the model trained on all {image_count} of these images; score it on {hint}"
        )));
    }
    let is_duplicate = training_split.map(|training_split| find_near_duplicates(&dataset, training_split));
    let near_duplicate_count = is_duplicate.as_ref().map(|flags| flags.iter().filter(|&&flag| flag).count());
    let results = score_images(classifier, &dataset, &is_duplicate.unwrap_or_default(), chains, listener)?;
    Ok(Evaluation { results, excluded_count: image_count - dataset.len(), near_duplicate_count, dataset })
}

/// Scores every image of `dataset` under each chain. `is_duplicate` has a flag for each image, or is empty.
pub(crate) fn score_images(
    classifier: &dyn Classifier,
    dataset: &Dataset,
    is_duplicate: &[bool],
    chains: &[Chain],
    listener: &dyn Listener,
) -> Result<Vec<ClassificationMetrics>> {
    let (labels, classes, image_count) = (dataset.labels(), dataset.classes(), dataset.len());
    let distinct_indices: Vec<_> = (0..is_duplicate.len()).filter(|&index| !is_duplicate[index]).collect();
    let score_chain = |(chain_index, chain): (usize, &Chain)| {
        let report_progress =
            |count| listener.report_count("scoring", chain_index * image_count + count, chains.len() * image_count);
        let BatchPrediction { probabilities, out_of_distribution: flags } =
            predict_dataset(classifier, dataset, chain, &report_progress)?;
        let without_near_duplicates = (1..image_count).contains(&distinct_indices.len()).then(|| {
            let rows =
                distinct_indices.iter().flat_map(|index| &probabilities[index * classes.len()..][..classes.len()]);
            let (flags, labels): (Vec<_>, Vec<_>) =
                distinct_indices.iter().map(|&index| (flags[index], labels[index])).unzip();
            Box::new(ClassificationMetrics::with_flags(chain, &Vec::from_iter(rows.copied()), &flags, &labels, classes))
        });
        Ok(ClassificationMetrics {
            without_near_duplicates,
            ..ClassificationMetrics::with_flags(chain, &probabilities, &flags, &labels, classes)
        })
    };
    chains.iter().enumerate().map(score_chain).collect()
}

/// Classifies every image of `dataset` under `chain`. `report_progress` takes the number of completed images.
pub(super) fn predict_dataset(
    classifier: &dyn Classifier,
    dataset: &Dataset,
    chain: &Chain,
    report_progress: &dyn Fn(usize) -> Result<()>,
) -> Result<BatchPrediction> {
    let batches = predict_in_chunks(classifier, dataset.len(), |indices| {
        report_progress(indices.start)?;
        let load_frame = |index| degrade_sample(dataset, indices.start + index, chain);
        Ok(vec![classifier.predict_flagged(indices.len(), &load_frame)?])
    });
    batches.map(BatchPrediction::concat)
}

/// Returns an image as it is scored. The seed is the image's hash, so every model gets the same degraded frame.
pub fn degrade_sample(dataset: &Dataset, index: usize, chain: &Chain) -> Frame {
    let frame = dataset.load_frame(index);
    let mut frame = if chain.is_none() { frame } else { frame.without_outliers() };
    chain.apply(&mut frame, &mut random::stream(dataset.content_hash(index), &[random::hash_label("score")]));
    frame
}
