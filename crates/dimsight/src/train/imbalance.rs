//! Logit adjustment for rare classes.
//!
//! The textbook offset, the logarithm of the class ratio, assumes that logits are log-odds. But label smoothing bounds
//! them, and a network memorizes a rare class's few images. So that offset is scaled by a strength, which is found from
//! the logits of the frequent classes, since only those have enough validation images.

use super::balance::MIN_RARE_RATIO;

/// The maximum fraction of the frequent classes' correct predictions that the correction may change.
const MAX_CHANGED_FRACTION: f32 = 0.15;
/// The strength's limit as a fraction of the frequent classes' median margin, for easy and for hard rare classes.
const MARGIN_FRACTIONS: [f32; 2] = [0.5, 0.9];

pub(super) struct Imbalance {
    /// For a rare class, ln(largest class size / its size). For a frequent class, 0.
    log_ratios: Vec<f32>,
}

impl Imbalance {
    /// Takes the class counts of each training set. Returns `None` if no class is rare in any.
    pub fn new(class_counts: impl Iterator<Item = Vec<usize>>) -> Option<Self> {
        let compute_log_ratios = |counts: Vec<usize>| {
            let max_count = counts.iter().copied().max().unwrap_or(0);
            let compute_log_ratio = |count: usize| {
                if (1..=max_count / MIN_RARE_RATIO).contains(&count) {
                    (max_count as f32 / count as f32).ln()
                } else {
                    0.0
                }
            };
            counts.into_iter().map(compute_log_ratio).collect::<Vec<_>>()
        };
        let log_ratios = class_counts
            .map(compute_log_ratios)
            .reduce(|first, second| first.into_iter().zip(second).map(|(a, b)| a.max(b)).collect())?;
        log_ratios.iter().any(|&log_ratio| log_ratio > 0.0).then_some(Self { log_ratios })
    }

    pub fn is_rare(&self, class: usize) -> bool {
        self.log_ratios[class] > 0.0
    }

    /// Returns the offset of each class, given the `logits` of images with these `labels`. Rare classes may be
    /// absent. Returns `None` if no image of a frequent class is classified correctly.
    pub fn compute_logit_offsets(&self, logits: &[f32], labels: &[usize]) -> Option<Vec<f32>> {
        let class_count = self.log_ratios.len();
        let (mut frequent_margins, mut rare_margins) = (Vec::new(), Vec::new());
        for (row, &label) in logits.chunks(class_count).zip(labels) {
            let margin = self.compute_margin(row, label);
            if self.is_rare(label) {
                rare_margins.push(margin);
            } else if row.iter().all(|&logit| logit <= row[label]) {
                frequent_margins.push(margin);
            }
        }
        frequent_margins.sort_by(f32::total_cmp);
        let median_margin = *frequent_margins.get(frequent_margins.len() / 2)?;

        // The difficulty runs from 0 to 1. Without validation images, rare classes are assumed to be hard.
        let weak_count = rare_margins.iter().filter(|&&margin| margin < median_margin / 2.0).count();
        let difficulty = ((2 * weak_count + 1) as f32 / (rare_margins.len() + 1) as f32).min(1.0);
        // In balanced accuracy, a loss in many frequent classes outweighs a gain in a few rare ones.
        let rare_count = (0..class_count).filter(|&class| self.is_rare(class)).count();
        let frequent_count = (0..class_count).filter(|class| !self.is_rare(*class) && labels.contains(class)).count();
        let rare_weight = (rare_count as f32 / frequent_count as f32).min(1.0);
        let changed_count = (MAX_CHANGED_FRACTION * difficulty * rare_weight * frequent_margins.len() as f32) as usize;
        let last_changed_margin = changed_count.checked_sub(1).map_or(0.0, |index| frequent_margins[index]);

        let [easy_fraction, hard_fraction] = MARGIN_FRACTIONS;
        let strength = last_changed_margin
            .midpoint(frequent_margins[changed_count])
            .min(median_margin * (easy_fraction + difficulty * (hard_fraction - easy_fraction)))
            .min(1.0);
        (strength > 0.0).then(|| self.log_ratios.iter().map(|log_ratio| strength * log_ratio).collect())
    }

    /// Returns the margin of `label` over the other group of classes, in units of the rare class's log ratio.
    /// For a frequent `label`, this is the strength at which a rare class overtakes it.
    fn compute_margin(&self, logits: &[f32], label: usize) -> f32 {
        (0..logits.len())
            .filter(|&class| self.is_rare(class) != self.is_rare(label))
            .map(|class| (logits[label] - logits[class]) / self.log_ratios[class].max(self.log_ratios[label]))
            .fold(f32::INFINITY, f32::min)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Returns the rare class's offset at a class ratio of 20, given each image's margin of the frequent class.
    fn compute_offset(frequent_margins: &[f32], rare_margins: &[f32]) -> f32 {
        let logits: Vec<_> = frequent_margins.iter().chain(rare_margins).flat_map(|&margin| [margin, 0.0]).collect();
        let labels = [vec![0; frequent_margins.len()], vec![1; rare_margins.len()]].concat();
        let imbalance = Imbalance::new([vec![400, 20]].into_iter()).unwrap();
        let offsets = imbalance.compute_logit_offsets(&logits, &labels).unwrap();
        assert_eq!(offsets[0], 0.0);
        offsets[1]
    }

    #[test]
    fn only_large_ratios_count_as_imbalance() {
        assert!(Imbalance::new([vec![400, 101, 0]].into_iter()).is_none());
        assert!(Imbalance::new([vec![400, 400], vec![40, 10]].into_iter()).unwrap().is_rare(1));
    }

    #[test]
    fn offset_respects_each_limit() {
        assert!((compute_offset(&[2.0; 50], &[]) - 1.8).abs() < 1e-5);
        assert!((compute_offset(&[10.0; 50], &[]) - 20f32.ln()).abs() < 1e-5);
        let margins: Vec<_> = (1..=50u8).map(|index| f32::from(index) / 10.0).collect();
        assert!((compute_offset(&margins, &[]) - 0.75).abs() < 1e-5);
        // Rare images that are all classified confidently justify no change of a prediction.
        assert!(compute_offset(&margins, &[-3.0; 20]) < 0.1);
    }
}
