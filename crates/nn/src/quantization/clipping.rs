//! Calibration ranges that exclude outliers.

use rayon::prelude::*;

/// The fractions that a channel's range excludes at each end.
#[derive(Clone, Copy, Debug)]
pub struct Clipping {
    /// The fraction of the samples, which removes outliers that occur in few samples.
    pub sample_fraction: f64,
    /// The fraction of each sample's values, which removes outliers that occur in every sample.
    pub value_fraction: f64,
}

impl Clipping {
    pub const NONE: Self = Self { sample_fraction: 0.0, value_fraction: 0.0 };

    /// Returns the clipped minimum and maximum of one channel of one sample.
    pub fn find_range(self, mut values: Vec<f32>) -> [f32; 2] {
        [0, 1].map(|end| select_end(&mut values, end, self.value_fraction))
    }

    /// Returns the clipped range of each channel over all samples, of which there must be at least one.
    pub fn merge_ranges(self, sample_ranges: &[&[[f32; 2]]]) -> Vec<[f32; 2]> {
        let merge_end = |channel: usize, end: usize| {
            let mut values: Vec<_> = sample_ranges.iter().map(|ranges| ranges[channel][end]).collect();
            select_end(&mut values, end, self.sample_fraction)
        };
        (0..sample_ranges[0].len()).into_par_iter().map(|channel| [0, 1].map(|end| merge_end(channel, end))).collect()
    }
}

/// Returns the minimum (`end` 0) or maximum (`end` 1) after excluding `fraction` of the values, rounded up.
fn select_end(values: &mut [f32], end: usize, fraction: f64) -> f32 {
    let last_index = values.len() - 1;
    let excluded_count = ((fraction * values.len() as f64).ceil() as usize).min(last_index / 2);
    *values.select_nth_unstable_by([excluded_count, last_index - excluded_count][end], f32::total_cmp).1
}
