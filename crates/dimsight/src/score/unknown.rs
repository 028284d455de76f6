//! Scores the out-of-distribution flag on images of classes that a classifier lacks.

use super::evaluation::predict_dataset;
use super::metrics::UnknownClassMetrics;
use crate::data::{Dataset, EvalSplit, Source};
use crate::degrade::Chain;
use crate::error::{Error, Result};
use crate::predictor::Classifier;
use crate::progress::Listener;

/// Is [`super::load_eval_split`] for data with classes that `classifier` lacks, whose images it returns separately.
pub(crate) fn load_known_and_unknown_classes(
    classifier: &dyn Classifier,
    source: &Source,
    listener: &dyn Listener,
) -> Result<(EvalSplit, Dataset)> {
    let format = classifier.resolve_input_format(source.quantizer()).map_err(|error| error.in_file(source.path()))?;
    let (known, unknown) = source.load_eval_split_with_unknown(&format, classifier.classes(), listener)?;
    if known.dataset.is_empty() {
        let message = "no image has a class of the model; add some, or list the flags with `dimsight predict`";
        return Err(Error::invalid_data(message).in_file(source.path()));
    }
    Ok((known, unknown))
}

impl UnknownClassMetrics {
    /// `dataset` must have the classifier's format.
    pub(crate) fn measure(
        classifier: &dyn Classifier,
        dataset: &Dataset,
        chain: &Chain,
        listener: &dyn Listener,
    ) -> Result<Self> {
        let report_progress = |count| listener.report_count("scoring unknown classes", count, dataset.len());
        let flags = predict_dataset(classifier, dataset, chain, &report_progress)?.out_of_distribution;
        Ok(Self { count: flags.len(), out_of_distribution: flags.iter().filter(|&&flag| flag).count() })
    }
}
