//! Evaluation results as text, for `train` and `eval`.

use std::iter::once;

use dimsight::job::{EvalResult, TaskMetrics};
use dimsight::score::{ClassificationMetrics, Evaluation, RestorationResult};

use crate::formatting::{format_skipped_count, format_table};

/// Returns the counts of evaluated, excluded and skipped images, followed by the table of metrics.
pub fn format_eval_result(EvalResult { split, skipped, metrics, .. }: &EvalResult) -> String {
    let (image_count, excluded_count, details) = match metrics {
        TaskMetrics::Classifier { evaluation, .. } => {
            (evaluation.dataset.len(), evaluation.excluded_count, format_classifier_metrics(evaluation))
        }
        TaskMetrics::Restorer { evaluation, .. } => {
            (evaluation.results[0].count, evaluation.excluded_count, format_restoration_table(&evaluation.results))
        }
    };
    let mut text = format!("Scored {image_count} images (split: {split}).");
    if excluded_count > 0 {
        text += &format!(" Excluded {excluded_count} that the model trained on.");
    }
    format!("{text}{}\n{details}", format_skipped_count(" ", skipped))
}

fn format_classifier_metrics(Evaluation { results, near_duplicate_count, dataset, .. }: &Evaluation) -> String {
    let mut text = String::new();
    if let Some(count @ 1..) = near_duplicate_count {
        let image_count = dataset.len();
        text += &format!(
            "{count} of {image_count} have a near-duplicate in the training split, which can inflate the score.\n"
        );
    }
    text += &format_accuracy_table(results);
    let deduplicated: Vec<_> = results.iter().filter_map(|result| result.without_near_duplicates.as_deref()).collect();
    if let Some(image_count) = deduplicated.first().map(|result| result.count) {
        text +=
            &format!("\n\nWithout near-duplicates ({image_count} images):\n{}", format_accuracy_table(deduplicated));
    }
    if results.iter().any(|result| result.out_of_distribution > 0 || result.unknown.is_some()) {
        text += &format!("\n\nFlagged as out of distribution:\n{}", format_flag_table(results));
    }
    text
}

fn format_flag_table(results: &[ClassificationMetrics]) -> String {
    let format_fraction =
        |count: usize, total: usize| format!("{count} of {total} ({:.1}%)", 100.0 * count as f64 / total.max(1) as f64);
    let rows = results.iter().map(|result| {
        let flagged = format_fraction(result.out_of_distribution, result.count);
        let unknown = result.unknown.map(|unknown| format_fraction(unknown.out_of_distribution, unknown.count));
        [result.degrade.to_string(), flagged, format_optional(result.accepted_top1, 2)]
            .into_iter()
            .chain(unknown)
            .collect()
    });
    let unknown_header = results[0].unknown.map(|_| "unknown classes");
    format_table(
        ["degradation", "flagged", "top-1 of the others"].into_iter().chain(unknown_header).map(String::from),
        rows,
    )
}

fn format_restoration_table(results: &[RestorationResult]) -> String {
    let rows = results.iter().map(|RestorationResult { degrade, mean, .. }| {
        vec![
            degrade.to_string(),
            format!("{:.1}", mean.mse),
            format!("{:.2}", mean.psnr),
            format!("{:.3}", mean.ssim),
            format_optional(mean.unrestored_psnr, 2),
            format_optional(mean.bits_per_pixel, 3),
        ]
    });
    format_table(["degradation", "MSE", "PSNR", "SSIM", "PSNR unrestored", "bits per pixel"].map(String::from), rows)
}

fn format_accuracy_table<'a>(results: impl IntoIterator<Item = &'a ClassificationMetrics>) -> String {
    let format_with_interval = |value: f64, [low, high]: [f64; 2]| format!("{value:.2} ({low:.1} to {high:.1})");
    let mut results = results.into_iter().peekable();
    let has_top5 = results.peek().is_some_and(|result| result.classes.len() > 5);
    let rows = results.map(|result| {
        let top5 = has_top5.then(|| format_with_interval(result.top5, result.top5_interval));
        let others = [result.balanced_accuracy, result.majority_baseline].map(|value| format!("{value:.2}"));
        let cells = [result.degrade.to_string(), format_with_interval(result.top1, result.top1_interval)];
        cells.into_iter().chain(top5).chain(others).collect()
    });
    let header = ["degradation", "top-1 (95% interval)"].into_iter().chain(has_top5.then_some("top-5 (95% interval)"));
    format_table(header.chain(["balanced", "majority baseline"]).map(String::from), rows)
}

pub fn format_class_table(Evaluation { results, dataset, .. }: &Evaluation) -> String {
    let rows = dataset.class_counts().into_iter().enumerate().map(|(class_index, image_count)| {
        let cells = results.iter().map(|result| {
            let metrics = &result.classes[class_index];
            format!("{} / {:>5}", format_optional(metrics.precision, 1), format_optional(metrics.recall, 1))
        });
        once(dataset.classes()[class_index].clone()).chain([image_count.to_string()]).chain(cells).collect()
    });
    let chains = results.iter().map(|result| result.degrade.to_string());
    format!("Precision / recall:\n{}", format_table(["class".into(), "images".into()].into_iter().chain(chains), rows))
}

pub fn format_optional(value: Option<f64>, decimal_count: usize) -> String {
    value.map_or("-".into(), |value| format!("{value:.decimal_count$}"))
}
