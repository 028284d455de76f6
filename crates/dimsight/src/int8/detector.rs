//! The out-of-distribution detector in integers, as the C export computes it.

use dimsight_nn::Shape;
use serde::Serialize;

use crate::detector::{Detector, FLATTENING_DIVISOR, InputLimits, Prototypes, compute_contrast_lag};

/// Roughness is in units of 1 / `ROUGHNESS_SCALE`.
pub(crate) const ROUGHNESS_SCALE: u32 = 256;

/// [`InputLimits`] for sums of differences between bytes.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub(crate) struct QuantizedLimits {
    pub min_contrast: u32,
    pub max_contrast: u32,
    pub max_roughness: u32,
}

#[derive(Clone, Debug, Serialize)]
pub(crate) struct QuantizedDetector {
    #[serde(skip)]
    input_shape: Shape,
    /// The distance between the pixels whose difference measures contrast.
    pub lag: usize,
    pub limits: Vec<QuantizedLimits>,
    /// A cosine does not depend on the scale of the features, so these are the float model's.
    pub prototypes: Option<Prototypes>,
    pub feature_zero_point: u8,
}

impl QuantizedDetector {
    /// `input_scales` has the value of one step in each channel of the network's input. The features must have one
    /// scale for all channels.
    pub fn new(detector: &Detector, input_shape: Shape, input_scales: &[f64], feature_zero_point: u8) -> Self {
        let convert_limits = |(limits, scale): (&InputLimits, &f64)| QuantizedLimits {
            min_contrast: (f64::from(limits.min_contrast) / scale).ceil() as u32,
            max_contrast: (f64::from(limits.max_contrast) / scale) as u32,
            max_roughness: (limits.max_roughness * ROUGHNESS_SCALE as f32).round() as u32,
        };
        Self {
            input_shape,
            lag: compute_contrast_lag(input_shape.width),
            limits: detector.input_limits.iter().zip(input_scales).map(convert_limits).collect(),
            prototypes: detector.prototypes.clone(),
            feature_zero_point,
        }
    }

    /// `input` is the network's input in row, column, channel order.
    pub fn rejects_input(&self, input: &[u8]) -> bool {
        let Shape { channels, width, .. } = self.input_shape;
        self.limits.iter().enumerate().any(|(channel, limits)| {
            let sum_differences = |distance: usize| -> u64 {
                let sum_row = |row: &[u8]| -> u64 {
                    let indices = (0..width - self.lag).map(|x| x * channels + channel);
                    indices.map(|index| u64::from(row[index].abs_diff(row[index + distance * channels]))).sum()
                };
                input.chunks(width * channels).map(sum_row).sum()
            };
            let (adjacent, distant) = (sum_differences(1), sum_differences(self.lag));
            !(limits.min_contrast.into()..=limits.max_contrast.into()).contains(&distant)
                || u64::from(ROUGHNESS_SCALE) * adjacent > u64::from(limits.max_roughness) * distant
        })
    }

    /// `features` are the bytes that the last linear layer reads.
    pub fn rejects_features(&self, features: &[u8]) -> bool {
        let Some(Prototypes { vectors, is_subspace, min_score }) = &self.prototypes else { return false };
        let values = features.iter().map(|&byte| i64::from(byte) - i64::from(self.feature_zero_point));
        let project =
            |vector: &Vec<i8>| values.clone().zip(vector).map(|(value, &weight)| value * i64::from(weight)).sum();
        let dots = vectors.iter().map(project);
        let squared_dot =
            if *is_subspace { dots.map(|dot: i64| dot * dot).sum() } else { dots.fold(0, i64::max).pow(2) };
        squared_dot < i64::from(*min_score) * values.map(|value| value * value).sum::<i64>()
    }
}

/// Returns the probability of a flagged frame. `probability_scale` represents 1.
pub(crate) fn flatten_probability(probability: u16, probability_scale: u16, class_count: usize) -> u16 {
    let (uniform, divisor) = (usize::from(probability_scale) / class_count, usize::from(FLATTENING_DIVISOR));
    ((usize::from(probability) + (divisor - 1) * uniform) / divisor) as u16
}

#[cfg(test)]
mod tests {
    use rand::RngExt as _;

    use super::*;
    use crate::random;

    #[test]
    fn integer_flags_match_float_flags() {
        [false, true].into_iter().for_each(assert_flags_match);
    }

    fn assert_flags_match(is_subspace: bool) {
        let (shape, scales) = (Shape { channels: 2, height: 3, width: 9 }, [0.5, 0.25]);
        let detector = Detector {
            input_limits: vec![InputLimits { min_contrast: 300.0, max_contrast: 900.0, max_roughness: 1.25 }; 2],
            prototypes: Some(Prototypes {
                vectors: vec![vec![127, 0, 30], vec![-90, 90, 0]],
                is_subspace,
                min_score: 8000,
            }),
        };
        let (quantized, mut rng) = (QuantizedDetector::new(&detector, shape, &scales, 100), random::stream(0, &[]));
        let mut flag_counts = [0; 2];
        for _ in 0..200 {
            let bytes: Vec<u8> = (0..shape.element_count()).map(|_| rng.random()).collect();
            let get_plane = |channel: usize| {
                bytes[channel..].iter().step_by(2).map(move |&byte| (f64::from(byte) * scales[channel]) as f32)
            };
            let input: Vec<_> = get_plane(0).chain(get_plane(1)).collect();
            let features: Vec<_> = bytes[..3].iter().map(|&byte| f32::from(byte) - 100.0).collect();
            let expected =
                [detector.rejects_input(&input, 9), detector.prototypes.as_ref().unwrap().are_far_from(&features)];
            assert_eq!([quantized.rejects_input(&bytes), quantized.rejects_features(&bytes[..3])], expected);
            flag_counts = [0, 1].map(|index| flag_counts[index] + usize::from(expected[index]));
        }
        assert!(flag_counts.iter().all(|count| (20..180).contains(count)), "{flag_counts:?}");
    }
}
