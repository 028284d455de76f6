//! Two-sided 95% confidence intervals.

/// The 97.5% quantile of the standard normal distribution.
const Z_95: f64 = 1.959_964;

/// Returns Student's interval for the mean of `values`, which come from `independent_count` independent sources.
pub(crate) fn compute_mean_interval(values: &[f64], independent_count: usize) -> Option<[f64; 2]> {
    let t_quantile = match independent_count.min(values.len()) {
        0 | 1 => return None,
        2 => 12.706,
        3 => 4.303,
        4 => 3.182,
        // This series in the degrees of freedom is accurate to 0.5%.
        count => Z_95 + (2.37 + 3.4 / (count - 1) as f64) / (count - 1) as f64,
    };
    let mean = values.iter().sum::<f64>() / values.len() as f64;
    let variance = values.iter().map(|value| (value - mean).powi(2)).sum::<f64>() / (values.len() - 1) as f64;
    let radius = t_quantile * (variance / independent_count as f64).sqrt();
    Some([mean - radius, mean + radius])
}

/// Returns Wilson's interval for a proportion, in percent.
pub(super) fn compute_wilson_interval(success_count: usize, count: usize) -> [f64; 2] {
    let (successes, count, z_squared) = (success_count as f64, count as f64, Z_95 * Z_95);
    let radius = Z_95 * (successes * (count - successes) / count + z_squared / 4.0).sqrt();
    [-radius, radius]
        .map(|offset| (100.0 * (successes + z_squared / 2.0 + offset) / (count + z_squared)).clamp(0.0, 100.0))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn wilson_interval_matches_scipy() {
        let [low, high] = compute_wilson_interval(81, 263);
        assert!((low - 25.5289).abs() < 1e-3 && (high - 36.6210).abs() < 1e-3, "{low} to {high}");
    }

    #[test]
    fn mean_interval_matches_students_t() {
        // The standard error is 0.7638, and t is 2.571 for 5 degrees of freedom.
        let [low, high] = compute_mean_interval(&[1.0, 2.0, 3.0, 4.0, 5.0, 6.0], 6).unwrap();
        assert!((low - 1.5367).abs() < 0.01 && (high - 5.4633).abs() < 0.01, "{low} to {high}");
        assert_eq!(compute_mean_interval(&[1.0, 2.0], 1), None);
    }
}
