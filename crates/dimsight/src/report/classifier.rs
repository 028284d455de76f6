//! The report on a classifier.

use serde_json::{Value, json};

use super::benchmark::describe_benchmark;
use super::confusion::ConfusionSummary;
use super::coverage::{compute_coverage_curve, render_coverage_chart};
use super::images::{build_previews, find_top_misclassifications, render_misclassification};
use super::page::{describe_model, render_template};
use super::sampling::subsample;
use super::severity::{SeverityCurves, run_severity_sweeps};
use crate::error::{Result, SkippedFile};
use crate::model::ClassifierMetadata;
use crate::predictor::Classifier;
use crate::progress::Listener;
use crate::score::{CorruptionBenchmark, Evaluation};

const EXAMPLE_COUNT: usize = 6;

pub struct Report<'a> {
    pub model_name: &'a str,
    pub data_name: &'a str,
    pub split: &'a str,
    pub skipped: &'a [SkippedFile],
    pub classifier: &'a dyn Classifier,
    /// The evaluation of `classifier`.
    pub evaluation: &'a Evaluation,
    pub benchmark: Option<&'a CorruptionBenchmark>,
}

pub struct RenderedReport {
    pub html: String,
    /// The figures that the page shows beyond those of the evaluation.
    pub data: Value,
}

impl Report<'_> {
    pub fn render(&self, listener: &dyn Listener) -> Result<RenderedReport> {
        let Evaluation { results, excluded_count, near_duplicate_count, dataset } = self.evaluation;
        let (model, examples) = (self.classifier.source_model(), subsample(dataset, EXAMPLE_COUNT));
        let preprocessor = model.map(|model| &model.description().preprocessor);
        let has_pixels = dataset.format().quantized.is_none() && !results.is_empty();
        let severity = has_pixels.then(|| run_severity_sweeps(self.classifier, dataset, listener)).transpose()?;
        let results = Vec::from_iter(results.iter().map(|metrics| {
            (metrics, compute_coverage_curve(&metrics.predictions), find_top_misclassifications(dataset, metrics))
        }));
        let result_data = results.iter().map(|(metrics, coverage, mistakes)| {
            json!({ "degrade": metrics.degrade, "coverage": coverage, "mistakes": mistakes })
        });
        let data = json!({ "severity": severity, "results": result_data.collect::<Vec<_>>() });
        let results = results.iter().map(|(metrics, coverage, mistakes)| {
            let render_mistake = |mistake| render_misclassification(dataset, &metrics.degrade, mistake);
            json!({
                "metrics": metrics,
                "confusion": ConfusionSummary::new(metrics),
                "coverage_chart": render_coverage_chart(coverage),
                "previews": build_previews(preprocessor, &examples, &metrics.degrade),
                "misclassifications": mistakes.iter().map(render_mistake).collect::<Vec<_>>(),
            })
        });
        let model = model.map(|model| {
            let ClassifierMetadata { network, preprocessor, training, .. } = model.description();
            describe_model(network, model.graph().count_parameters(), preprocessor, training)
        });
        let context = json!({
            "model_name": self.model_name,
            "data_name": self.data_name,
            "split": self.split,
            "skipped": self.skipped,
            "count": dataset.len(),
            "excluded_count": excluded_count,
            "near_duplicate_count": near_duplicate_count,
            "format": dataset.format().to_string(),
            "model": model,
            "results": results.collect::<Vec<_>>(),
            "has_top5": dataset.classes().len() > 5,
            "severity_charts": severity.as_ref().map(SeverityCurves::render_charts),
            "severity": severity,
            "benchmark": self.benchmark.map(describe_benchmark),
        });
        Ok(RenderedReport { html: render_template("classifier.html", &context), data })
    }
}
