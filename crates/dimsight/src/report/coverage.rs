//! The chart of accuracy against coverage, for an application that ignores its least certain predictions.

use crate::chart::{LineChart, Point, compute_ticks};
use crate::score::SamplePrediction;

const POINT_COUNT: usize = 10;

/// Returns the coverage and the accuracy, in percent, of ever more predictions in order of decreasing probability.
/// Flagged frames come last.
pub(super) fn compute_coverage_curve(predictions: &[SamplePrediction]) -> Vec<[f64; 2]> {
    let mut sorted = predictions.to_vec();
    sorted.sort_by(|a, b| {
        a.out_of_distribution.cmp(&b.out_of_distribution).then(b.probability.total_cmp(&a.probability))
    });
    let mut counts: Vec<_> = (1..=POINT_COUNT).map(|step| (step * sorted.len()).div_ceil(POINT_COUNT)).collect();
    counts.dedup();
    let compute_point = |count: usize| {
        let correct_count = sorted[..count].iter().filter(|sample| sample.predicted == sample.target).count();
        [100.0 * count as f64 / sorted.len() as f64, 100.0 * correct_count as f64 / count as f64]
    };
    counts.into_iter().map(compute_point).collect()
}

pub(super) fn render_coverage_chart(curve: &[[f64; 2]]) -> String {
    let points = curve.iter().map(|&[x, y]| Point { x, y, interval: None });
    let ticks = [compute_ticks(100.0), compute_ticks(100.0)];
    LineChart::from_single_series("top-1", "coverage, percent of images", ticks, points.collect()).to_svg()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn curve_adds_predictions_by_decreasing_probability_with_flagged_frames_last() {
        let samples = [(1, 0.55, true), (0, 0.5, false), (1, 0.7, false), (0, 0.9, false)];
        let predictions = samples.map(|(predicted, probability, out_of_distribution)| SamplePrediction {
            target: 0,
            predicted,
            probability,
            out_of_distribution,
        });
        let expected = [[25.0, 100.0], [50.0, 50.0], [75.0, 200.0 / 3.0], [100.0, 50.0]];
        assert_eq!(compute_coverage_curve(&predictions), expected);
    }
}
