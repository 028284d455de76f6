//! The corruption benchmark as text.

use dimsight::degrade::SEVERITY_COUNT;
use dimsight::score::{CorruptionBenchmark, compute_corruption_error, compute_mean_top1};

use super::metric_tables::format_optional;
use crate::formatting::format_table;

pub fn format_benchmark(benchmark: &CorruptionBenchmark) -> String {
    let (first_score, mean) = (benchmark.corruptions[0], benchmark.mean_corruption_top1);
    let has_baseline = first_score.baseline_top1.is_some();
    let rows = benchmark.iter_corruptions().map(|scores| {
        let accuracies = scores.iter().map(|score| score.top1).chain([compute_mean_top1(scores)]);
        let error = has_baseline.then(|| format_optional(compute_corruption_error(scores), 1));
        [scores[0].name.to_string()]
            .into_iter()
            .chain(accuracies.map(|top1| format!("{top1:.1}")))
            .chain(error)
            .collect()
    });
    let severities = (1..=SEVERITY_COUNT).map(|severity| severity.to_string());
    let header = ["corruption".into()].into_iter().chain(severities).chain(["mean".into()]);
    let table = format_table(header.chain(has_baseline.then(|| "CE".into())), rows);
    let mce = benchmark.mce.map_or(String::new(), |mce| format!(" mCE: {mce:.1}, where the baseline has 100."));
    let (count, caveats) = (first_score.count, benchmark.list_caveats().join("\n"));
    format!("Top-1 of {count} images by severity:\n{table}\n\nMean top-1: {mean:.2}.{mce}\n{caveats}").trim_end().into()
}
