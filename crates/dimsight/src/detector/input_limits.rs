//! Limits on the contrast and roughness of the network's input, which a dead sensor, noise or a wrong unit exceeds.

use serde::{Deserialize, Serialize};

/// This fraction of the fitted frames is ignored at each end, so that a few defective ones do not widen the limits.
const TRIMMED_FRACTION: f64 = 0.005;
/// The limits are wider than the fitted frames by these factors, since a real sensor differs from a simulated one.
const MIN_CONTRAST_MARGIN: f32 = 3.0;
const MAX_CONTRAST_MARGIN: f32 = 2.0;
const ROUGHNESS_MARGIN: f32 = 1.15;

/// Returns the horizontal distance between the pixels whose difference measures contrast.
pub(crate) fn compute_contrast_lag(width: usize) -> usize {
    width.div_ceil(4)
}

/// The sums of absolute differences along the rows of one channel. Both have the same number of terms.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct DifferenceSums {
    /// The differences between adjacent pixels.
    pub adjacent: f64,
    /// The differences between pixels that are [`compute_contrast_lag`] apart.
    pub distant: f64,
}

impl DifferenceSums {
    pub fn from_plane(plane: &[f32], width: usize) -> Self {
        let lag = compute_contrast_lag(width);
        let sum_differences = |distance: usize| {
            let rows = plane.chunks_exact(width);
            rows.map(|row| f64::from(sum_absolute_differences(&row[..width - lag], &row[distance..]))).sum()
        };
        Self { adjacent: sum_differences(1), distant: sum_differences(lag) }
    }
}

/// `right` must be at least as long as `left`. Separate lanes let the loop vectorize.
fn sum_absolute_differences(left: &[f32], right: &[f32]) -> f32 {
    let ((left_chunks, left_rest), (right_chunks, right_rest)) =
        (left.as_chunks::<8>(), right[..left.len()].as_chunks::<8>());
    let mut sums = [0.0; 8];
    let mut accumulate = |left: &[f32], right: &[f32]| {
        sums.iter_mut().zip(left.iter().zip(right)).for_each(|(sum, (left, right))| *sum += (left - right).abs());
    };
    left_chunks.iter().zip(right_chunks).for_each(|(left, right)| accumulate(left, right));
    accumulate(left_rest, right_rest);
    sums.iter().sum()
}

/// The accepted sums of absolute differences in one channel of the network's input.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct InputLimits {
    /// Contrast is the sum of the differences between pixels that are a quarter of the width apart.
    pub min_contrast: f32,
    pub max_contrast: f32,
    /// Roughness is the same sum for adjacent pixels, divided by the contrast. It is 1 for white noise.
    pub max_roughness: f32,
}

impl InputLimits {
    /// `sums` has one entry for each frame, and must not be empty.
    pub(crate) fn fit(sums: &[DifferenceSums]) -> Self {
        let find_trimmed_range = |get_value: fn(&DifferenceSums) -> f64| {
            let mut values: Vec<_> = sums.iter().map(|sums| get_value(sums) as f32).collect();
            values.sort_by(f32::total_cmp);
            let trimmed_count = (TRIMMED_FRACTION * values.len() as f64) as usize;
            [values[trimmed_count], values[values.len() - 1 - trimmed_count]]
        };
        let [min_contrast, max_contrast] = find_trimmed_range(|sums| sums.distant);
        let [_, max_roughness] = find_trimmed_range(|sums| sums.adjacent / sums.distant.max(1e-6));
        Self {
            min_contrast: min_contrast / MIN_CONTRAST_MARGIN,
            max_contrast: max_contrast * MAX_CONTRAST_MARGIN,
            max_roughness: max_roughness * ROUGHNESS_MARGIN,
        }
    }

    pub(crate) fn are_exceeded_by(self, DifferenceSums { adjacent, distant }: DifferenceSums) -> bool {
        !(self.min_contrast..=self.max_contrast).contains(&(distant as f32))
            || adjacent > f64::from(self.max_roughness) * distant
    }

    pub(super) fn are_valid(self) -> bool {
        [self.min_contrast, self.max_contrast, self.max_roughness].iter().all(|limit| (0.0..f32::MAX).contains(limit))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn difference_sums_match_hand_computation() {
        let plane = [0.0, 1.0, 3.0, 6.0, 10.0, 5.0, 5.0, 5.0, 4.0, 5.0];
        assert_eq!(DifferenceSums::from_plane(&plane, 5), DifferenceSums { adjacent: 7.0, distant: 16.0 });
        assert_eq!(DifferenceSums::from_plane(&plane, 1), DifferenceSums::default());
    }

    #[test]
    fn limits_reject_constant_amplified_and_alternating_rows() {
        let measure = |get_value: &dyn Fn(f32) -> f32| {
            DifferenceSums::from_plane(&(0..20u8).map(|x| get_value(x.into())).collect::<Vec<_>>(), 20)
        };
        let limits = InputLimits::fit(&[measure(&|x| x), measure(&|x| 2.0 * x)]);
        assert!(!limits.are_exceeded_by(measure(&|x| 7.0 - 0.5 * x)));
        for get_value in [|_| 3.0, |x| 100.0 * x, |x| 5.0 * (x % 2.0)] {
            assert!(limits.are_exceeded_by(measure(&get_value)));
        }
    }
}
