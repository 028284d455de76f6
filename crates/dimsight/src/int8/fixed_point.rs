//! The conversion of float samples to 16-bit integers.

use crate::frame::{Levels, OutlierLimits, SampleType};
use crate::preprocess::LevelShift;

/// Maps a float to the 16-bit sample `round(value × 2^exponent) − offset`.
#[derive(Clone, Copy, Debug, serde::Serialize)]
pub(crate) struct FixedPoint {
    pub exponent: i32,
    pub offset: i64,
}

impl FixedPoint {
    /// Returns `None` for integer samples. `range` maps to at most half of the 16-bit range, which leaves headroom
    /// for values outside it. Depth has no offset, because 0 marks an invalid pixel.
    pub(super) fn new(range: Levels, is_depth: bool) -> Option<Self> {
        let (black, white) = (if is_depth { 0.0 } else { f64::from(range.black) }, f64::from(range.white));
        let exponent = (32768.0 / (white - black).max(f64::MIN_POSITIVE)).log2().floor().min(160.0);
        let offset = if is_depth { 0 } else { (black * exponent.exp2()).round() as i64 - 16384 };
        (range.sample == SampleType::F32).then_some(Self { exponent: exponent as i32, offset })
    }

    /// Is [`Self::new`] for color samples, with headroom for the largest offset that `shift` removes.
    pub(super) fn for_color(range: Levels, shift: Option<LevelShift>) -> Option<Self> {
        let margin = shift.map_or(0.0, |shift| shift.max_shift / 2.0);
        Self::new(Levels { black: range.black - margin, white: range.white + margin, ..range }, false)
    }

    pub fn factor(self) -> f64 {
        f64::from(self.exponent).exp2()
    }

    pub(super) fn convert_sample(self, value: f32) -> f32 {
        ((f64::from(value) * self.factor() + 0.5).floor() - self.offset as f64).clamp(0.0, 65535.0) as f32
    }

    pub(super) fn convert_limits(self, OutlierLimits { low, high, min_change }: OutlierLimits) -> OutlierLimits {
        let min_change = (f64::from(min_change) * self.factor()).floor().min(65536.0) as f32;
        OutlierLimits { low: self.convert_sample(low), high: self.convert_sample(high), min_change }
    }

    pub(super) fn convert_shift(self, LevelShift { reference, max_shift }: LevelShift) -> LevelShift {
        let max_shift = (f64::from(max_shift) * self.factor()).round().min(65535.0) as f32;
        LevelShift { reference: self.convert_sample(reference), max_shift }
    }

    pub(super) fn convert_range(self, Levels { black, white, .. }: Levels) -> Levels {
        Levels::from_values(SampleType::U16, [black, white].map(|value| self.convert_sample(value)))
    }
}
