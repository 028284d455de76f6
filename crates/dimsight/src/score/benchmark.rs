//! The corruption benchmark of Hendrycks and Dietterich: accuracy under 15 corruptions at five severities.

use rayon::prelude::*;
use serde::Serialize;

use super::evaluation::{degrade_sample, exclude_training_samples, load_eval_split};
use super::metrics::best_class;
use crate::data::{CorruptedSet, Dataset, EvalSplit};
use crate::degrade::{Chain, Corruption, SEVERITY_COUNT};
use crate::error::{Error, Result};
use crate::predictor::{Classifier, predict_in_chunks};
use crate::progress::{Listener, SILENT};

const TASK_NAME: &str = "benchmark";

/// All accuracies and errors are in percent.
#[derive(Clone, Debug, Serialize)]
pub struct CorruptionBenchmark {
    /// There are [`SEVERITY_COUNT`] consecutive entries for each corruption.
    pub corruptions: Vec<CorruptionScore>,
    pub mean_corruption_top1: f64,
    /// The mean of [`compute_corruption_error`]. It is `None` without a baseline, or if one of those is undefined.
    pub mce: Option<f64>,
    /// Whether the images come from a published set, and were not generated.
    #[serde(rename = "stored_corruptions")]
    pub is_stored: bool,
    /// The corruptions that the model trained on, or that its training degradations resemble.
    pub trained_corruptions: Vec<Corruption>,
}

#[derive(Clone, Copy, Debug, Serialize)]
pub struct CorruptionScore {
    pub name: Corruption,
    pub severity: usize,
    pub count: usize,
    pub top1: f64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub baseline_top1: Option<f64>,
}

pub fn compute_mean_top1(scores: &[CorruptionScore]) -> f64 {
    scores.iter().map(|score| score.top1).sum::<f64>() / scores.len() as f64
}

/// Returns the errors in `scores` as a percentage of the baseline's, unless that makes none.
pub fn compute_corruption_error(scores: &[CorruptionScore]) -> Option<f64> {
    let baseline_error: f64 = scores.iter().map(|score| Some(100.0 - score.baseline_top1?)).sum::<Option<_>>()?;
    let error: f64 = scores.iter().map(|score| 100.0 - score.top1).sum();
    (baseline_error > 0.0).then(|| 100.0 * error / baseline_error)
}

impl CorruptionBenchmark {
    /// Returns the scores of each corruption, in order of severity.
    pub fn iter_corruptions(&self) -> impl Iterator<Item = &[CorruptionScore]> {
        self.corruptions.chunks(SEVERITY_COUNT)
    }

    /// Lists what a reader must know to compare these figures with others.
    pub fn list_caveats(&self) -> Vec<String> {
        let (corruption_count, mut caveats) = (self.iter_corruptions().count(), Vec::new());
        if !self.trained_corruptions.is_empty() {
            let names = self.trained_corruptions.iter().map(ToString::to_string).collect::<Vec<_>>().join(", ");
            caveats.push(format!(
                "The model trained on degradations that equal or resemble {names}. Published results exclude such training."
            ));
        }
        if corruption_count < Corruption::ALL.len() {
            caveats.push(format!("The data has only {corruption_count} of the {} corruptions.", Corruption::ALL.len()));
        }
        if !self.is_stored {
            caveats.push(
                "The corruptions were generated, and frost has another texture than in the published sets.".into(),
            );
        }
        if self.mce.is_none() && self.corruptions[0].baseline_top1.is_some() {
            caveats.push("mCE is undefined, since the baseline makes no error under some corruption.".into());
        }
        caveats
    }
}

/// Gives a classifier and its baseline the same corrupted frames.
pub(crate) struct BenchmarkRunner<'a> {
    pub classifier: &'a dyn Classifier,
    pub baseline: Option<&'a dyn Classifier>,
    pub listener: &'a dyn Listener,
}

impl BenchmarkRunner<'_> {
    /// Corrupts `dataset`, which has the classifier's format and classes, and none of its training images.
    pub fn score_generated(&self, dataset: &Dataset) -> Result<CorruptionBenchmark> {
        let format = dataset.format();
        if format.quantized.is_some() || format.color.channel_count() == 0 {
            return Err(Error::invalid_argument("the corruptions apply to gray or RGB pixels; remove --benchmark"));
        }
        let dataset = self.baseline.map_or(dataset.clone(), |baseline| exclude_training_samples(baseline, dataset));
        if dataset.is_empty() {
            return Err(Error::invalid_data("the baseline trained on all of these images; score other images"));
        }
        let (mut scores, case_count) = (Vec::new(), Corruption::ALL.len() * SEVERITY_COUNT);
        for (&corruption, severity) in
            Corruption::ALL.iter().flat_map(|kind| (1..=SEVERITY_COUNT).map(move |level| (kind, level)))
        {
            let chain = Chain::from_corruption(corruption, severity);
            scores.push(self.score_case(&dataset, &chain, (corruption, severity), [scores.len(), case_count])?);
        }
        Ok(self.summarize_scores(scores, false))
    }

    /// Also returns the last split that was read, with the skipped files of all. `sets` must not be empty.
    pub fn score_stored(&self, sets: &[CorruptedSet]) -> Result<(CorruptionBenchmark, EvalSplit)> {
        let (mut scores, mut skipped, mut last_split) = (Vec::new(), Vec::new(), None);
        for set in sets {
            for (source, severity) in set.open_severities()?.into_iter().zip(1..) {
                // Every split would repeat the notes of the first.
                let listener = if last_split.take().is_none() { self.listener } else { SILENT };
                let split =
                    load_eval_split(self.classifier, &source, listener).map_err(|error| error.in_file(set.path()))?;
                let (case, progress) = ((set.corruption, severity), [scores.len(), sets.len() * SEVERITY_COUNT]);
                scores.push(self.score_case(&split.dataset, &Chain::default(), case, progress)?);
                skipped.extend_from_slice(&split.skipped);
                last_split = Some(split);
            }
        }
        Ok((self.summarize_scores(scores, true), EvalSplit { skipped, ..last_split.expect("sets is not empty") }))
    }

    fn score_case(
        &self,
        dataset: &Dataset,
        chain: &Chain,
        (name, severity): (Corruption, usize),
        [case_index, case_count]: [usize; 2],
    ) -> Result<CorruptionScore> {
        self.check_baseline_classes(dataset)?;
        let (classifiers, count) =
            (Vec::from_iter(std::iter::once(self.classifier).chain(self.baseline)), dataset.len());
        let mut correct_counts = [0; 2];
        predict_in_chunks::<()>(self.classifier, count, |indices| {
            self.listener.report_count(TASK_NAME, case_index * count + indices.start, case_count * count)?;
            let frames: Vec<_> =
                indices.clone().into_par_iter().map(|index| degrade_sample(dataset, index, chain)).collect();
            for (classifier, correct_count) in classifiers.iter().zip(&mut correct_counts) {
                let (format, classes) = (classifier.resolve_input_format(None)?, classifier.classes());
                // All frames have one format, so a conversion that fails does so for the first.
                format.convert_frame(frames[0].clone())?;
                let load_frame =
                    |index: usize| format.convert_frame(frames[index].clone()).expect("the first frame converts");
                let probabilities = classifier.predict_batch(frames.len(), &load_frame)?;
                let is_correct = |(row, index): &(&[f32], usize)| {
                    classes[best_class(row)] == dataset.classes()[dataset.label(*index)]
                };
                *correct_count += probabilities.chunks(classes.len()).zip(indices.clone()).filter(is_correct).count();
            }
            Ok(Vec::new())
        })?;
        let [top1, baseline_top1] = correct_counts.map(|correct_count| 100.0 * correct_count as f64 / count as f64);
        Ok(CorruptionScore { name, severity, count, top1, baseline_top1: self.baseline.map(|_| baseline_top1) })
    }

    fn check_baseline_classes(&self, dataset: &Dataset) -> Result<()> {
        let Some(baseline) = self.baseline else { return Ok(()) };
        let mut classes = dataset.classes().iter().zip(dataset.class_counts());
        match classes.find(|(name, count)| *count > 0 && !baseline.classes().contains(name)) {
            Some((name, _)) => Err(Error::invalid_argument(format!(
                "the baseline lacks the class '{name}'; use one with the model's classes, or name its outputs with --classes"
            ))),
            None => Ok(()),
        }
    }

    fn summarize_scores(&self, corruptions: Vec<CorruptionScore>, is_stored: bool) -> CorruptionBenchmark {
        let errors: Option<Vec<_>> = corruptions.chunks(SEVERITY_COUNT).map(compute_corruption_error).collect();
        let training = self.classifier.source_model().map(|model| &model.description().training);
        let chains = training.iter().flat_map(|training| {
            training.degrade.iter().chain(training.pretraining.iter().flat_map(|pretraining| &pretraining.degrade))
        });
        let is_trained = |corruption: &Corruption| chains.clone().any(|chain| chain.resembles(*corruption));
        CorruptionBenchmark {
            mean_corruption_top1: compute_mean_top1(&corruptions),
            mce: errors.map(|errors| errors.iter().sum::<f64>() / errors.len() as f64),
            trained_corruptions: Corruption::ALL.iter().copied().filter(is_trained).collect(),
            is_stored,
            corruptions,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn corruption_error_is_a_ratio_of_sums() {
        let create_score = |(top1, baseline_top1)| CorruptionScore {
            name: Corruption::Fog,
            severity: 1,
            count: 1,
            top1,
            baseline_top1,
        };
        assert_eq!(compute_corruption_error(&[(90.0, Some(90.0)), (70.0, Some(30.0))].map(create_score)), Some(50.0));
        assert_eq!(compute_corruption_error(&[(90.0, Some(100.0))].map(create_score)), None);
        assert_eq!(compute_corruption_error(&[(90.0, None)].map(create_score)), None);
    }
}
