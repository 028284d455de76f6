//! Replacement of hot and dead pixels that lie far outside the sample range.

use serde::{Deserialize, Serialize};

use super::{Frame, Levels, SampleType, Size};

/// A sample of at least `high` becomes the minimum of its 3×3 window, and one of at most `low` the maximum, if that
/// changes it by at least `min_change`. So a frame that is merely warmer or colder than the training data is kept.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct OutlierLimits {
    pub low: f32,
    pub high: f32,
    pub min_change: f32,
}

impl OutlierLimits {
    /// Sets the limits half a span beyond each end of the range. That is nearer than any outlier that the range
    /// excludes, and fits in the fixed-point samples of int8 preprocessing.
    pub(crate) fn new(levels: Levels) -> Self {
        let margin = if levels.sample == SampleType::F32 { levels.span() / 2.0 } else { (levels.span() / 2.0).ceil() };
        Self { low: levels.black - margin, high: levels.white + margin, min_change: margin }
    }

    /// Replaces the outliers in the color channels. The depth channel does not change.
    pub(crate) fn replace_outliers(self, mut frame: Frame) -> Frame {
        let (Size { width, height }, channel_count) = (frame.size, frame.color().channel_count());
        let is_outside = |value: f32| (value <= self.low) | (value >= self.high);
        for plane in frame.planes_mut().take(channel_count) {
            if !plane.iter().fold(false, |any, &value| any | is_outside(value)) {
                continue;
            }
            let source = plane.to_vec();
            for (index, value) in plane.iter_mut().enumerate().filter(|(_, value)| is_outside(**value)) {
                let get_span = |center: usize, length: usize| center.saturating_sub(1)..length.min(center + 2);
                let window = get_span(index / width, height)
                    .flat_map(|row| &source[row * width..][get_span(index % width, width)]);
                let replacement = window.copied().fold(*value, if *value >= self.high { f32::min } else { f32::max });
                if (replacement - *value).abs() >= self.min_change {
                    *value = replacement;
                }
            }
        }
        frame
    }
}

impl Frame {
    /// Replaces outliers before a simulated degradation, which would otherwise spread them over their neighbors.
    #[must_use]
    pub(crate) fn without_outliers(self) -> Frame {
        if self.levels.sample == SampleType::U8 || self.quantized.is_some() {
            return self;
        }
        OutlierLimits::new(self.levels).replace_outliers(self)
    }
}
