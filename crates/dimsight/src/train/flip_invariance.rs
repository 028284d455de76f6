//! Tests whether labels are invariant to horizontal flips, using a model that has not been trained on flipped images.

/// With fewer images of a class, a drop in its accuracy could go undetected.
const MIN_IMAGES_PER_CLASS: usize = 10;
/// The limit on the accuracy that flipping loses, at the upper end of its 95% interval.
const MAX_ACCURACY_DROP: f64 = 0.05;

/// `original` and `flipped` hold the predicted class of each image without and with a flip.
pub(super) fn is_flip_invariant(labels: &[usize], original: &[usize], flipped: &[usize], class_count: usize) -> bool {
    // These are the discordant pairs of McNemar's test.
    let count_lost_and_gained = |indices: &[usize]| {
        let count_only_first_correct = |first: &[usize], second: &[usize]| {
            indices.iter().filter(|&&index| first[index] == labels[index] && second[index] != labels[index]).count()
        };
        (count_only_first_correct(original, flipped) as f64, count_only_first_correct(flipped, original) as f64)
    };
    let is_class_invariant = |class: usize| {
        let indices: Vec<_> = (0..labels.len()).filter(|&index| labels[index] == class).collect();
        let mut prediction_counts = vec![0.0f64; class_count];
        indices.iter().for_each(|&index| prediction_counts[original[index]] += 1.0);
        // Until a class is separated from the class that it is most confused with, one may be a flip of the other.
        let correct_count = std::mem::take(&mut prediction_counts[class]);
        let confused_count = prediction_counts.into_iter().fold(0.0, f64::max);
        let (lost, gained) = count_lost_and_gained(&indices);
        indices.len() >= MIN_IMAGES_PER_CLASS
            && correct_count - confused_count > 1.5 * (correct_count + confused_count).sqrt()
            && lost - gained <= 3.0 * (lost + gained).sqrt()
    };
    let (lost, gained) = count_lost_and_gained(&(0..labels.len()).collect::<Vec<_>>());
    lost - gained + 2.0 * (lost + gained).sqrt() <= MAX_ACCURACY_DROP * labels.len() as f64
        && (0..class_count).all(is_class_invariant)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn invariance_fails_for_one_swapped_confused_or_small_class() {
        let labels: Vec<_> = (0..2000).map(|index| index % 100).collect();
        assert!(is_flip_invariant(&labels, &labels, &labels, 100));
        let swapped: Vec<_> = labels.iter().map(|&label| if label < 2 { 1 - label } else { label }).collect();
        assert!(!is_flip_invariant(&labels, &labels, &swapped, 100));
        let confused: Vec<_> =
            (0..2000).map(|index| if labels[index] < 2 { index / 100 % 2 } else { labels[index] }).collect();
        assert!(!is_flip_invariant(&labels, &confused, &confused, 100));
        assert!(!is_flip_invariant(&labels[..500], &labels[..500], &labels[..500], 100));
    }
}
