//! Selects the classes whose images may be flipped horizontally, from a backbone's features of both orientations.

use nalgebra::DMatrix;

/// The limit on the z-score of a common orientation, whose distribution has a heavier tail than the normal one.
const MAX_ORIENTATION_Z_SCORE: f32 = 5.0;
/// The z-score by which a class's flipped images must favor it over the class that they are most confused with.
const MIN_SEPARATION_Z_SCORE: f32 = 2.0;

/// Returns whether each class may be flipped. `original` and `flipped` have a column for each of `labels`.
pub(super) fn select_flipped_classes(
    original: &DMatrix<f32>,
    flipped: &DMatrix<f32>,
    labels: &[usize],
    class_count: usize,
) -> Vec<bool> {
    let mut members = vec![Vec::new(); class_count];
    labels.iter().enumerate().for_each(|(index, &label)| members[label].push(index));
    if compute_orientation_z_score(&(original - flipped), &members) > MAX_ORIENTATION_Z_SCORE {
        return vec![false; class_count];
    }
    // A backbone is nearly invariant to flips, so two classes that it does not separate may be flips of each other.
    let predictions = predict_flipped_images(original, flipped, &members);
    let is_separated = |(class, indices): (usize, &Vec<usize>)| {
        let mut counts = vec![0.0f32; class_count];
        indices.iter().for_each(|&index| counts[predictions[index]] += 1.0);
        let correct_count = std::mem::take(&mut counts[class]);
        let confused_count = counts.into_iter().fold(0.0, f32::max);
        correct_count - confused_count > MIN_SEPARATION_Z_SCORE * (correct_count + confused_count).sqrt()
    };
    members.iter().enumerate().map(is_separated).collect()
}

/// Measures whether a flip moves the features of a class in one direction, as it does if its images all face one way.
fn compute_orientation_z_score(differences: &DMatrix<f32>, members: &[Vec<usize>]) -> f32 {
    let (mut sum, mut variance) = (0.0, f32::MIN_POSITIVE);
    for indices in members {
        let directions = normalize_columns(differences.select_columns(indices));
        let mut cosines = directions.transpose() * directions;
        cosines.fill_diagonal(0.0);
        // These are the moments under random signs.
        (sum, variance) = (sum + cosines.sum(), variance + 2.0 * cosines.norm_squared());
    }
    sum / variance.sqrt()
}

/// Returns, for each flipped image, the class whose other images are most similar on average.
fn predict_flipped_images(original: &DMatrix<f32>, flipped: &DMatrix<f32>, members: &[Vec<usize>]) -> Vec<usize> {
    let mean = original.column_mean();
    let [original, flipped] = [original, flipped]
        .map(|features| normalize_columns(features.map_with_location(|row, _, value| value - mean[row])));
    let cosines = original.transpose() * flipped;
    let predict_class = |index: usize| {
        let compute_similarity = |indices: &Vec<usize>| {
            let others = indices.iter().filter(|&&other| other != index);
            others.clone().map(|&other| cosines[(other, index)]).sum::<f32>() / others.count().max(1) as f32
        };
        crate::score::best_class(&members.iter().map(compute_similarity).collect::<Vec<_>>())
    };
    (0..cosines.ncols()).map(predict_class).collect()
}

fn normalize_columns(mut matrix: DMatrix<f32>) -> DMatrix<f32> {
    matrix.column_iter_mut().for_each(|mut column| column /= column.norm().max(f32::MIN_POSITIVE));
    matrix
}

#[cfg(test)]
mod tests {
    use rand::RngExt as _;

    use super::*;

    /// Class `c` has a peak in the feature `peaks[c]`, and flipping adds noise and `shift` to every feature.
    fn select_for_peaks(peaks: [usize; 4], shift: f32) -> Vec<bool> {
        let (mut rng, labels) = (crate::random::stream(0, &[]), Vec::from_iter((0..120).map(|index| index % 4)));
        let mut create_noise = || DMatrix::from_fn(50, 120, |_, _| rng.random_range(-1.0..1.0f32));
        let shared =
            create_noise() + DMatrix::from_fn(50, 120, |row, index| 5.0 * f32::from(row == peaks[labels[index]]));
        let (original, flipped) = (&shared + create_noise(), (&shared + create_noise()).add_scalar(shift));
        select_flipped_classes(&original, &flipped, &labels, 4)
    }

    #[test]
    fn only_separated_classes_without_an_orientation_are_flipped() {
        assert_eq!(select_for_peaks([0, 1, 2, 3], 0.0), [true; 4]);
        assert_eq!(select_for_peaks([0, 1, 2, 2], 0.0), [true, true, false, false]);
        assert_eq!(select_for_peaks([0, 1, 2, 3], 0.5), [false; 4]);
    }
}
