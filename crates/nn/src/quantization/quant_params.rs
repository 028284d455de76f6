//! The mapping between bytes and real values.

/// The scale of a tensor that is always zero.
const DEFAULT_SCALE: f64 = 1.0 / 255.0;
/// The largest ratio between the scales of two channels. It leaves room in a channel that calibration barely excites.
const MAX_SCALE_RATIO: f64 = 256.0;

/// A byte stands for `(byte − zero_point) × scale`, with one entry for each channel.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct QuantParams {
    pub scales: Vec<f64>,
    /// These are equal integers, except in a graph's input.
    pub zero_points: Vec<f64>,
}

impl QuantParams {
    /// Returns one mapping for all channels, which covers their `ranges` and represents zero exactly.
    pub fn fit_per_tensor(ranges: &[[f32; 2]]) -> Self {
        Self::fit_proportional(ranges, &vec![1.0; ranges.len()])
    }

    /// Returns the smallest scales that cover `ranges` and are proportional to `proportions`.
    pub(super) fn fit_proportional(ranges: &[[f32; 2]], proportions: &[f64]) -> Self {
        let bounds = ranges.iter().zip(proportions).flat_map(|(range, unit)| range.map(|end| f64::from(end) / unit));
        let (min, max) = bounds.fold((0f64, 0f64), |(min, max), bound| (min.min(bound), max.max(bound)));
        let factor = if max > min { (max - min) / 255.0 } else { DEFAULT_SCALE };
        Self {
            scales: proportions.iter().map(|proportion| proportion * factor).collect(),
            zero_points: vec![(-min / factor).round(); ranges.len()],
        }
    }

    /// Returns a scale for each channel, with the common zero point that minimizes their geometric mean.
    pub(super) fn fit_per_channel(ranges: &[[f32; 2]]) -> Self {
        let fit_scales = |zero_point: f64| {
            let fit_scale = |&[min, max]: &[f32; 2]| {
                (f64::from(max) / (255.0 - zero_point)).max(if min < 0.0 { f64::from(-min) / zero_point } else { 0.0 })
            };
            let max_scale = ranges.iter().map(fit_scale).fold(0.0, f64::max);
            let min_scale = if max_scale > 0.0 { max_scale / MAX_SCALE_RATIO } else { DEFAULT_SCALE };
            let scales = ranges.iter().map(|range| fit_scale(range).max(min_scale)).collect();
            Self { scales, zero_points: vec![zero_point; ranges.len()] }
        };
        let compute_cost = |params: &Self| params.scales.iter().map(|scale| scale.ln()).sum::<f64>();
        let candidates = (4..255).step_by(4).map(|zero_point| fit_scales(zero_point.into()));
        if ranges.iter().all(|&[min, _]| min >= 0.0) {
            return fit_scales(0.0);
        }
        candidates.min_by(|left, right| compute_cost(left).total_cmp(&compute_cost(right))).unwrap_or_default()
    }

    pub(super) fn uniform(scale: f64, zero_point: f64, channel_count: usize) -> Self {
        Self { scales: vec![scale; channel_count], zero_points: vec![zero_point; channel_count] }
    }

    /// Returns the byte that is nearest to zero in each channel.
    pub fn round_zero_points(&self) -> Vec<u8> {
        self.zero_points.iter().map(|zero_point| zero_point.round() as u8).collect()
    }
}
