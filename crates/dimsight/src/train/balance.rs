//! Oversampling of rare classes.

use crate::data::Dataset;

/// A rare class is repeated until the largest class has about this many times its images.
const MAX_IMBALANCE_RATIO: usize = 2;
/// A class is rare if the largest has this many times as many images.
pub(super) const MIN_RARE_RATIO: usize = 2 * MAX_IMBALANCE_RATIO;

/// Repeats the images of rare classes, which at most doubles the length of `dataset`.
pub(super) fn oversample_minority_classes(dataset: &Dataset) -> Dataset {
    let counts = dataset.class_counts();
    let max_target = counts.iter().max().map_or(0, |max_count| max_count / MAX_IMBALANCE_RATIO);
    let compute_repeats = |target: usize| counts.iter().map(move |&count| (target / count.max(1)).max(1));
    let compute_len =
        |target| compute_repeats(target).zip(&counts).map(|(repeats, count)| repeats * count).sum::<usize>();
    let target = Vec::from_iter(1..=max_target).partition_point(|&target| compute_len(target) <= 2 * dataset.len());
    let repeat_counts: Vec<_> = compute_repeats(target).collect();
    let indices = (0..dataset.len()).flat_map(|index| std::iter::repeat_n(index, repeat_counts[dataset.label(index)]));
    dataset.subset(&indices.collect::<Vec<_>>())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn oversampling_repeats_only_rare_classes_within_limits() {
        let dataset = crate::data::load_sample_dataset().unwrap().train;
        let count_oversampled = |counts: [usize; 10]| {
            let find_indices = |label: usize| {
                (0..dataset.len())
                    .filter(|&index| dataset.label(index) == label)
                    .take(counts[label])
                    .collect::<Vec<_>>()
            };
            let subset = dataset.subset(&(0..10).flat_map(find_indices).collect::<Vec<_>>());
            oversample_minority_classes(&subset).class_counts()
        };
        let mild_imbalance = [400, 101, 200, 300, 400, 400, 400, 400, 400, 400];
        assert_eq!(count_oversampled(mild_imbalance), mild_imbalance);
        assert_eq!(count_oversampled([400, 20, 0, 0, 0, 0, 0, 0, 0, 0])[..3], [400, 200, 0]);
        assert_eq!(count_oversampled([400, 5, 5, 5, 5, 5, 5, 5, 5, 5])[..3], [400, 50, 50]);
    }
}
