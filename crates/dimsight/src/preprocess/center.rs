//! Centering of each frame's level, which makes a model independent of ambient temperature or background distance.

use serde::{Deserialize, Serialize};

use crate::frame::{Color, Format, Frame, Levels, SampleType};

/// The largest shift, in spans of the training data's range. A frame that is further off, as in another unit, stays
/// outside the range, where the network's input saturates and the out-of-distribution detector flags it.
const MAX_SHIFT_SPANS: f32 = 2.0;

/// Adds one offset to all samples of a frame, so that their mean becomes `reference`.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct LevelShift {
    pub reference: f32,
    /// The limit on the offset's magnitude.
    pub max_shift: f32,
}

/// The color channels share one offset, and the valid pixels of the depth channel have another.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct LevelCentering {
    pub color: Option<LevelShift>,
    pub depth: Option<LevelShift>,
}

impl LevelShift {
    fn fit<'a>(samples: impl Iterator<Item = &'a [f32]>, range: Levels, is_depth: bool) -> Self {
        let levels: Vec<_> = samples.filter_map(|samples| compute_mean(samples, is_depth)).collect();
        let reference = range.sample.round(levels.iter().sum::<f64>() / levels.len().max(1) as f64);
        Self { reference, max_shift: range.sample.round(f64::from(MAX_SHIFT_SPANS * range.span())) }
    }

    /// Returns the range to which shifted samples are clamped. A valid depth must not become 0.
    pub(crate) fn get_sample_range(sample_type: SampleType, is_depth: bool) -> [f32; 2] {
        match sample_type {
            SampleType::F32 => [if is_depth { 1e-30 } else { f32::MIN }, f32::MAX],
            SampleType::U8 | SampleType::U16 => [f32::from(is_depth), sample_type.round(f64::MAX)],
        }
    }

    fn apply(self, samples: &mut [f32], sample_type: SampleType, is_depth: bool) {
        let Some(mean) = compute_mean(samples, is_depth) else { return };
        let level = if sample_type == SampleType::F32 { mean } else { (mean + 0.5).floor() } as f32;
        let [min, max] = Self::get_sample_range(sample_type, is_depth);
        let shift = (self.reference - level).clamp(-self.max_shift, self.max_shift);
        let valid_samples = samples.iter_mut().filter(|value| !is_depth || **value != 0.0);
        valid_samples.for_each(|value| *value = (*value + shift).clamp(min, max));
    }
}

/// Returns `None` if there is no valid sample.
fn compute_mean(samples: &[f32], is_depth: bool) -> Option<f64> {
    let count = if is_depth { samples.iter().filter(|&&value| value != 0.0).count() } else { samples.len() };
    (count > 0).then(|| samples.iter().map(|&value| f64::from(value)).sum::<f64>() / count as f64)
}

fn count_color_samples(frame: &Frame) -> usize {
    frame.format().color.channel_count() * frame.size.pixel_count()
}

impl LevelCentering {
    /// Centers depth, and the color channels unless they are the 8-bit image of an RGB-D camera.
    pub(super) fn fit(format: &Format, frames: &[Frame]) -> Self {
        let parts = frames.iter().map(|frame| frame.values.split_at(count_color_samples(frame)));
        let centers_color =
            format.color != Color::None && (format.depth.is_none() || format.levels.sample != SampleType::U8);
        Self {
            color: centers_color.then(|| LevelShift::fit(parts.clone().map(|part| part.0), format.levels, false)),
            depth: format.depth.map(|range| LevelShift::fit(parts.map(|part| part.1), range, true)),
        }
    }

    pub(super) fn apply(self, mut frame: Frame) -> Frame {
        let color_sample_count = count_color_samples(&frame);
        let (color_samples, depth_samples) = frame.values.split_at_mut(color_sample_count);
        if let Some(shift) = self.color {
            shift.apply(color_samples, frame.levels.sample, false);
        }
        if let Some((shift, range)) = self.depth.zip(frame.depth) {
            shift.apply(depth_samples, range.sample, true);
        }
        frame
    }

    pub(super) fn is_valid_for(self, color: Color, has_depth: bool) -> bool {
        let is_valid = |shift: LevelShift| shift.reference.is_finite() && (0.0..f32::MAX).contains(&shift.max_shift);
        self.color.is_none_or(|shift| color != Color::None && is_valid(shift))
            && self.depth.is_none_or(|shift| has_depth && is_valid(shift))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::frame::Size;

    #[test]
    fn depth_centering_rounds_the_mean_of_valid_pixels() {
        let (levels, values) =
            (Levels { sample: SampleType::U16, black: 10.0, white: 1002.0 }, vec![0.0, 10.0, 1000.0, 1002.0]);
        let frame =
            Frame { size: Size::new(2, 2), channels: 1, levels, depth: Some(levels), values, ..Frame::default() };
        let centering = LevelCentering { color: None, depth: Some(LevelShift { reference: 600.0, max_shift: 500.0 }) };
        assert_eq!(centering.apply(frame).values, [0.0, 1.0, 929.0, 931.0]);
    }
}
