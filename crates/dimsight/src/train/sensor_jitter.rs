//! Augmentation that imitates how the frames of a thermal or depth sensor differ between rooms and days.

use rand::RngExt as _;
use rand_distr::StandardNormal;

use crate::frame::{Frame, Size};
use crate::preprocess::{LevelShift, PreprocessOp, Preprocessor};
use crate::random::Rng;

const MAX_LOG_GAIN: f32 = 0.1;
/// These are in standard deviations of the training samples about their frame's level.
const BACKGROUND_STD: f32 = 0.3;
const MAX_NOISE_AMPLITUDE: f32 = 0.35;
/// The background is interpolated between random values on a grid with this many points along each axis.
const GRID_SIZE: usize = 4;

/// Varies the gain of a one-channel frame, and adds a smooth background and uniform noise.
#[derive(Clone, Copy, Debug)]
pub(super) struct SensorJitter {
    sample_std: f32,
}

impl SensorJitter {
    /// Returns `None` unless levels are relative, since the jitter changes them.
    pub fn new(preprocessor: &Preprocessor) -> Option<Self> {
        let [.., PreprocessOp::CenterLevels(_), PreprocessOp::Normalize { inverse_std, depth_inverse_std, .. }] =
            &preprocessor.ops[..]
        else {
            return None;
        };
        Some(Self { sample_std: depth_inverse_std.unwrap_or(*inverse_std).recip() })
    }

    pub fn apply(self, frame: &mut Frame, rng: &mut Rng) {
        let (Size { width, height }, sample_type, is_depth) = (frame.size, frame.levels.sample, frame.depth.is_some());
        let [min, max] = LevelShift::get_sample_range(sample_type, is_depth);
        let is_valid = |value: &f32| !is_depth || *value != 0.0;
        let level = frame.values.iter().sum::<f32>() / frame.values.iter().copied().filter(is_valid).count() as f32;
        let gain = rng.random_range(-MAX_LOG_GAIN..=MAX_LOG_GAIN).exp();
        let noise_amplitude = rng.random_range(0.0..=MAX_NOISE_AMPLITUDE);
        let grid_columns = [[(); GRID_SIZE]; GRID_SIZE]
            .map(|column| column.map(|()| BACKGROUND_STD * rng.sample::<f32, _>(StandardNormal)));
        for (y, row) in frame.values.chunks_mut(width).enumerate() {
            let grid_row = grid_columns.map(|column| interpolate_linearly(column, y, height));
            for (x, value) in row.iter_mut().enumerate().filter(|(_, value)| is_valid(value)) {
                let offset =
                    interpolate_linearly(grid_row, x, width) + noise_amplitude * (2.0 * rng.random::<f32>() - 1.0);
                let varied = level + (*value - level) * gain + offset * self.sample_std;
                *value = sample_type.round(varied.into()).clamp(min, max);
            }
        }
    }
}

/// Returns the value at the center of pixel `index`, for `points` that are spread over `length` pixels.
fn interpolate_linearly(points: [f32; GRID_SIZE], index: usize, length: usize) -> f32 {
    let position = (index as f32 + 0.5) / length as f32 * (GRID_SIZE - 1) as f32;
    let (start, fraction) = (position as usize, position - (position as usize) as f32);
    points[start] + (points[start + 1] - points[start]) * fraction
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::frame::{Levels, SampleType};
    use crate::random;

    #[test]
    fn jitter_preserves_the_validity_of_depth_pixels() {
        let levels = Levels { sample: SampleType::U16, black: 1.0, white: 900.0 };
        let values: Vec<_> = (0..64).map(|index| [0.0, 1.0, 900.0][index % 3]).collect();
        let original =
            Frame { size: Size::new(8, 8), channels: 1, levels, depth: Some(levels), values, ..Frame::default() };
        let mut frame = original.clone();
        SensorJitter { sample_std: 400.0 }.apply(&mut frame, &mut random::stream(0, &[]));
        assert_ne!(frame.values, original.values);
        assert!(frame.values.iter().zip(&original.values).all(|(&value, &before)| (value >= 1.0) == (before >= 1.0)));
    }
}
