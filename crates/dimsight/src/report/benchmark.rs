//! The corruption benchmark's section of a report.

use serde_json::{Value, json};

use crate::chart::{LineChart, Point, compute_ticks};
use crate::score::{CorruptionBenchmark, CorruptionScore, compute_corruption_error, compute_mean_top1};

/// Returns the value of the template's `benchmark` variable.
pub(super) fn describe_benchmark(benchmark: &CorruptionBenchmark) -> Value {
    let rows = benchmark.iter_corruptions().map(|scores| {
        json!({
            "scores": scores,
            "mean": compute_mean_top1(scores),
            "error": compute_corruption_error(scores),
            "chart": render_chart(scores),
        })
    });
    json!({ "summary": benchmark, "rows": rows.collect::<Vec<_>>(), "caveats": benchmark.list_caveats() })
}

fn render_chart(scores: &[CorruptionScore]) -> String {
    let list_points = |get_top1: fn(&CorruptionScore) -> Option<f64>| {
        let to_point =
            |score: &CorruptionScore| Some(Point { x: score.severity as f64, y: get_top1(score)?, interval: None });
        scores.iter().filter_map(to_point).collect::<Vec<_>>()
    };
    let x_ticks = scores.iter().map(|score| (score.severity as f64, score.severity.to_string())).collect();
    let (title, points) = (scores[0].name.into(), list_points(|score| Some(score.top1)));
    let mut chart = LineChart::from_single_series(title, "severity", [x_ticks, compute_ticks(100.0)], points);
    chart.series.push((String::new(), list_points(|score| score.baseline_top1)));
    chart.to_svg()
}
