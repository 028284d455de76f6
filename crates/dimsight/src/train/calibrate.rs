//! Temperature scaling, which calibrates a classifier's probabilities without changing its predictions.

use dimsight_nn::cpu::softmax;

/// The candidate scales run from 1/8 to 8, with this many in each doubling.
const STEPS_PER_DOUBLING: i32 = 32;
/// The standard deviation of the prior on ln(scale), which is centered on 0.
const PRIOR_STD: f64 = 0.5;
/// The prior's weight falls linearly, to 0 at this many images.
const PRIOR_END_COUNT: usize = 40;
/// With fewer images, the scale is at most 1.
const MIN_COUNT_TO_SHARPEN: usize = 10;

/// Returns the most probable factor on the logits, given the `logits` and `labels` of the validation images.
pub(super) fn fit_inverse_temperature(logits: &[f32], labels: &[usize]) -> f32 {
    if labels.is_empty() {
        return 1.0;
    }
    let prior_weight = PRIOR_END_COUNT.saturating_sub(labels.len()) as f64 / PRIOR_END_COUNT as f64;
    let class_count = logits.len() / labels.len();
    // Label smoothing of 1 / (n + 1) keeps the fitted scale finite when all n validation predictions are correct.
    let label_smoothing = 1.0 / (labels.len() + 1) as f32;
    let compute_loss = |scale: f32| -> f64 {
        let losses = logits.chunks(class_count).zip(labels).map(|(row, &label)| {
            let target_logit =
                (1.0 - label_smoothing) * row[label] + label_smoothing * row.iter().sum::<f32>() / class_count as f32;
            let log_sum_exp = softmax(&mut row.iter().map(|logit| logit * scale).collect::<Vec<_>>());
            f64::from(log_sum_exp - scale * target_logit)
        });
        losses.sum::<f64>() + prior_weight * (f64::from(scale).ln() / PRIOR_STD).powi(2) / 2.0
    };
    let max_step = if labels.len() < MIN_COUNT_TO_SHARPEN { 0 } else { 3 * STEPS_PER_DOUBLING };
    let steps = -3 * STEPS_PER_DOUBLING..=max_step;
    let scales: Vec<_> = steps.map(|step| (step as f32 / STEPS_PER_DOUBLING as f32).exp2()).collect();
    // The loss is unimodal, so a binary search finds the scale at which it stops decreasing.
    let adjacent_pairs: Vec<_> = scales.windows(2).collect();
    scales[adjacent_pairs.partition_point(|pair| compute_loss(pair[1]) < compute_loss(pair[0]))]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn scale_stays_near_one_with_four_images() {
        let logits = [0.5, 0.0].repeat(4);
        assert_eq!(fit_inverse_temperature(&logits, &[0; 4]), 1.0);
        assert!(fit_inverse_temperature(&logits, &[0, 0, 1, 1]) > 0.8);
        assert!(fit_inverse_temperature(&logits.repeat(10), &[0; 40]) > 2.0);
    }

    #[test]
    fn scaled_probability_matches_accuracy_with_many_images() {
        let labels: Vec<_> = (0..5000).map(|index| usize::from(index % 10 == 0)).collect();
        for margin in [0.5, 6.0] {
            let scale = fit_inverse_temperature(&[margin, 0.0].repeat(labels.len()), &labels);
            assert!((scale * margin / 9f32.ln() - 1.0).abs() < 0.02, "{scale}");
        }
    }
}
