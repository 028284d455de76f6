//! How the level and the contrast of frames depend on their labels.

use rayon::prelude::*;

use super::sampling::sample_evenly;
use crate::data::Dataset;

const MAX_FRAMES: usize = 2000;

/// The statistics of one channel in one frame, without invalid depth pixels.
pub(super) struct FrameStatistics {
    label: usize,
    /// The median, which a small object does not move.
    level: f64,
    /// The mean absolute deviation from the median.
    contrast: f64,
}

/// Measures `channel` in a sample of the frames.
pub(super) fn measure_frames(dataset: &Dataset, channel: usize) -> Vec<FrameStatistics> {
    let (sample, is_depth) = (sample_evenly(dataset, MAX_FRAMES), channel == dataset.format().color.channel_count());
    let measure_frame = |index: usize| {
        let mut values = sample.load_frame(index).without_outliers().plane(channel).values.to_vec();
        values.retain(|&value| !is_depth || value != 0.0);
        let middle = values.len().checked_sub(1)? / 2;
        let level = f64::from(*values.select_nth_unstable_by(middle, f32::total_cmp).1);
        let contrast = compute_mean(values.iter().map(|&value| (f64::from(value) - level).abs()));
        Some(FrameStatistics { label: sample.label(index), level, contrast })
    };
    (0..sample.len()).into_par_iter().filter_map(measure_frame).collect()
}

/// Returns the fraction of the variance of the levels that the classes explain (η²).
pub(super) fn compute_explained_level_variance(frames: &[FrameStatistics], class_count: usize) -> f64 {
    let mut sums = vec![(0.0, 0.0); class_count];
    frames.iter().for_each(|frame| sums[frame.label] = (sums[frame.label].0 + frame.level, sums[frame.label].1 + 1.0));
    let pairs: Vec<_> = frames.iter().map(|frame| [frame.level, sums[frame.label].0 / sums[frame.label].1]).collect();
    compute_correlation(&pairs).powi(2)
}

/// Returns the correlation of contrast with the count of each frame's class. More objects give more contrast.
pub(super) fn correlate_contrast_with_counts(frames: &[FrameStatistics], counts: &[u16]) -> f64 {
    compute_correlation(&frames.iter().map(|frame| [frame.contrast, counts[frame.label].into()]).collect::<Vec<_>>())
}

/// Returns Pearson's coefficient, or 0 if either variable is constant.
fn compute_correlation(pairs: &[[f64; 2]]) -> f64 {
    let means = [0, 1].map(|axis| compute_mean(pairs.iter().map(|pair| pair[axis])));
    let sum_products =
        |a: usize, b: usize| pairs.iter().map(|pair| (pair[a] - means[a]) * (pair[b] - means[b])).sum::<f64>();
    sum_products(0, 1) / (sum_products(0, 0) * sum_products(1, 1)).sqrt().max(f64::MIN_POSITIVE)
}

fn compute_mean(values: impl ExactSizeIterator<Item = f64>) -> f64 {
    let count = values.len().max(1);
    values.sum::<f64>() / count as f64
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn statistics_match_hand_computation() {
        let frames = [(0, 19.0, 1.0), (0, 21.0, 1.0), (1, 23.0, 3.0), (1, 25.0, 3.0)]
            .map(|(label, level, contrast)| FrameStatistics { label, level, contrast });
        assert!((compute_explained_level_variance(&frames, 3) - 16.0 / 20.0).abs() < 1e-9);
        assert!((correlate_contrast_with_counts(&frames, &[5, 2]) + 1.0).abs() < 1e-9);
        assert_eq!(correlate_contrast_with_counts(&frames, &[2, 2]), 0.0);
    }
}
