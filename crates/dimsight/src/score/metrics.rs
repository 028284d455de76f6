//! Computes classification metrics, in percent, from probabilities.

use serde::Serialize;

use super::intervals::compute_wilson_interval;
use crate::degrade::Chain;

const CALIBRATION_BIN_COUNT: usize = 15;
const MAX_CONFUSION_CLASSES: usize = 1000;

#[derive(Clone, Debug, Serialize)]
pub struct ClassificationMetrics {
    pub degrade: Chain,
    pub count: usize,
    pub top1: f64,
    pub top5: f64,
    /// These are Wilson's 95% intervals.
    pub top1_interval: [f64; 2],
    pub top5_interval: [f64; 2],
    /// The mean recall of the classes that have images.
    pub balanced_accuracy: f64,
    /// The accuracy of always predicting the most frequent class.
    #[serde(rename = "majority_guess")]
    pub majority_baseline: f64,
    /// The expected calibration error: the mean gap between probability and accuracy, over bins of probability.
    /// Flagged images are left out, since their probabilities are flattened.
    pub calibration_error: f64,
    /// The number of flagged images. All accuracies but `accepted_top1` include them.
    pub out_of_distribution: usize,
    /// The accuracy on the images that are not flagged, if there are any.
    pub accepted_top1: Option<f64>,
    /// The flags of the images whose class the classifier lacks, if those were scored.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub unknown: Option<UnknownClassMetrics>,
    pub classes: Vec<ClassMetrics>,
    /// The number of images for each true class (row) and predicted class (column). It is `None` above 1,000 classes.
    pub confusion: Option<Vec<Vec<u32>>>,
    /// The same metrics without the near-duplicates of training images, if some but not all images are such.
    #[serde(rename = "without_near_copies", skip_serializing_if = "Option::is_none")]
    pub without_near_duplicates: Option<Box<ClassificationMetrics>>,
    #[serde(skip)]
    pub predictions: Vec<SamplePrediction>,
}

#[derive(Clone, Debug, Serialize)]
pub struct ClassMetrics {
    pub name: String,
    pub count: usize,
    /// This is `None` if the class was never predicted.
    pub precision: Option<f64>,
    /// This is `None` if the class has no images.
    pub recall: Option<f64>,
}

#[derive(Clone, Copy, Debug, Serialize)]
pub struct UnknownClassMetrics {
    pub count: usize,
    /// The number of these images that were flagged.
    pub out_of_distribution: usize,
}

#[derive(Clone, Copy, Debug)]
pub struct SamplePrediction {
    pub target: usize,
    pub predicted: usize,
    /// The probability of the predicted class.
    pub probability: f32,
    pub out_of_distribution: bool,
}

/// Returns the argmax of `probabilities`. A tie goes to the lowest index.
pub fn best_class(probabilities: &[f32]) -> usize {
    (0..probabilities.len())
        .fold(0, |best, class| if probabilities[class] > probabilities[best] { class } else { best })
}

impl ClassificationMetrics {
    /// `probabilities` has one row for each of `targets`, which must not be empty.
    pub fn new(chain: &Chain, probabilities: &[f32], targets: &[usize], class_names: &[String]) -> Self {
        Self::with_flags(chain, probabilities, &vec![false; targets.len()], targets, class_names)
    }

    /// Is [`Self::new`] with the out-of-distribution flag of each image.
    pub fn with_flags(
        chain: &Chain,
        probabilities: &[f32],
        flags: &[bool],
        targets: &[usize],
        class_names: &[String],
    ) -> Self {
        let (mut predictions, mut top5_count, mut calibration_gaps) = (Vec::new(), 0, [0.0; CALIBRATION_BIN_COUNT]);
        let [mut target_counts, mut predicted_counts, mut correct_counts] =
            [(); 3].map(|()| vec![0; class_names.len()]);
        for ((row, &target), &out_of_distribution) in probabilities.chunks(class_names.len()).zip(targets).zip(flags) {
            let predicted = best_class(row);
            // A tie goes to the lower index, as in `best_class`.
            let outranks = |&class: &usize| row[class] > row[target] || (row[class] == row[target] && class < target);
            top5_count += usize::from((0..row.len()).filter(outranks).count() < 5);
            target_counts[target] += 1;
            predicted_counts[predicted] += 1;
            correct_counts[target] += usize::from(predicted == target);
            let bin = ((row[predicted] * CALIBRATION_BIN_COUNT as f32) as usize).min(CALIBRATION_BIN_COUNT - 1);
            if !out_of_distribution {
                calibration_gaps[bin] += f64::from(row[predicted]) - f64::from(predicted == target);
            }
            predictions.push(SamplePrediction { target, predicted, probability: row[predicted], out_of_distribution });
        }
        let to_percent = |count: usize, total: usize| 100.0 * count as f64 / total as f64;
        let compute_class_metrics = |class: usize| ClassMetrics {
            name: class_names[class].clone(),
            count: target_counts[class],
            precision: (predicted_counts[class] > 0)
                .then(|| to_percent(correct_counts[class], predicted_counts[class])),
            recall: (target_counts[class] > 0).then(|| to_percent(correct_counts[class], target_counts[class])),
        };
        let classes: Vec<_> = (0..class_names.len()).map(compute_class_metrics).collect();
        let recalls: Vec<_> = classes.iter().filter_map(|class| class.recall).collect();
        let (count, top1_count) = (targets.len(), correct_counts.iter().sum());
        let accepted = predictions.iter().filter(|sample| !sample.out_of_distribution);
        let accepted_count = accepted.clone().count();
        let accepted_top1_count = accepted.filter(|sample| sample.predicted == sample.target).count();
        Self {
            degrade: chain.clone(),
            count,
            top1: to_percent(top1_count, count),
            top5: to_percent(top5_count, count),
            top1_interval: compute_wilson_interval(top1_count, count),
            top5_interval: compute_wilson_interval(top5_count, count),
            balanced_accuracy: recalls.iter().sum::<f64>() / recalls.len() as f64,
            majority_baseline: to_percent(target_counts.iter().copied().max().unwrap_or(0), count),
            calibration_error: 100.0 * calibration_gaps.iter().map(|gap| gap.abs()).sum::<f64>()
                / accepted_count.max(1) as f64,
            out_of_distribution: count - accepted_count,
            accepted_top1: (accepted_count > 0).then(|| to_percent(accepted_top1_count, accepted_count)),
            unknown: None,
            confusion: (classes.len() <= MAX_CONFUSION_CLASSES).then(|| count_confusions(&predictions, classes.len())),
            classes,
            without_near_duplicates: None,
            predictions,
        }
    }
}

fn count_confusions(predictions: &[SamplePrediction], class_count: usize) -> Vec<Vec<u32>> {
    let mut counts = vec![vec![0; class_count]; class_count];
    predictions.iter().for_each(|sample| counts[sample.target][sample.predicted] += 1);
    counts
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn metrics_match_hand_computation() {
        let class_names: Vec<_> = "abcdef".chars().map(String::from).collect();
        let (row_a, row_b) = ([0.5, 0.2, 0.1, 0.1, 0.06, 0.04], [0.0, 0.9, 0.1, 0.0, 0.0, 0.0]);
        let probabilities = [row_a, row_a, row_b, row_b, row_a].concat();
        let metrics = ClassificationMetrics::new(&Chain::default(), &probabilities, &[0, 0, 0, 1, 5], &class_names);
        assert_eq!((metrics.top1, metrics.top5, metrics.majority_baseline), (60.0, 80.0, 60.0));
        assert!((metrics.balanced_accuracy - (200.0 / 3.0 + 100.0) / 3.0).abs() < 1e-9);
        assert!((metrics.calibration_error - 100.0 * (0.5 + 0.8) / 5.0).abs() < 1e-4);
        assert_eq!((metrics.classes[1].precision, metrics.classes[1].recall), (Some(50.0), Some(100.0)));
        assert_eq!((metrics.classes[5].precision, metrics.classes[2].recall), (None, None));
        assert_eq!(metrics.confusion.unwrap()[0], [2, 1, 0, 0, 0, 0]);
    }

    #[test]
    fn flagged_images_count_in_top1_but_not_in_calibration() {
        let (class_names, probabilities) = (["a".into(), "b".into()], [0.75, 0.25, 0.55, 0.45]);
        let metrics =
            ClassificationMetrics::with_flags(&Chain::default(), &probabilities, &[false, true], &[0, 1], &class_names);
        assert_eq!((metrics.top1, metrics.accepted_top1, metrics.out_of_distribution), (50.0, Some(100.0), 1));
        assert_eq!(metrics.calibration_error, 25.0);
    }
}
