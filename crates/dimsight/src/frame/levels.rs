//! Sample types and sample ranges.

use std::fmt;

use serde::{Deserialize, Serialize};

/// The type of one stored value.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum SampleType {
    #[default]
    U8,
    U16,
    F32,
}

impl SampleType {
    pub const fn byte_width(self) -> usize {
        match self {
            Self::U8 => 1,
            Self::U16 => 2,
            Self::F32 => 4,
        }
    }

    /// Returns the nearest value of this type. Ties round up, as in Pillow.
    #[inline(always)]
    pub fn round(self, value: f64) -> f32 {
        // Adding 2^52 discards the fractional bits. Unlike `f64::round`, this vectorizes on every CPU.
        const ROUNDING_BIAS: f64 = (1u64 << 52) as f64;
        // This offset breaks ties upward, and is smaller than the resolution of fixed-point filter weights.
        const TIE_BREAKER: f64 = 1.0 / (1u64 << 24) as f64;
        let max_value = match self {
            Self::U8 => 255.0,
            Self::U16 => 65535.0,
            Self::F32 => return value as f32,
        };
        (value.clamp(0.0, max_value) + TIE_BREAKER + ROUNDING_BIAS - ROUNDING_BIAS) as f32
    }
}

impl fmt::Display for SampleType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::U8 => "8-bit",
            Self::U16 => "16-bit",
            Self::F32 => "float",
        })
    }
}

/// The sample type and sample range of the data. Values outside the range are not clipped.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Levels {
    pub sample: SampleType,
    pub black: f32,
    pub white: f32,
}

impl Levels {
    pub const U8: Self = Self { sample: SampleType::U8, black: 0.0, white: 255.0 };

    /// Returns 0 to 255 for 8-bit samples, and otherwise the range of `values`, widened if it is a single point.
    pub fn from_values(sample: SampleType, values: impl IntoIterator<Item = f32>) -> Self {
        if sample == SampleType::U8 {
            return Self::U8;
        }
        let min_max = values.into_iter().map(|value| (value, value)).reduce(|a, b| (a.0.min(b.0), a.1.max(b.1)));
        let (black, white) = min_max.unwrap_or((0.0, 1.0));
        Self { sample, black, white: if white > black { white } else { (black + 1.0).max(black.next_up()) } }
    }

    pub fn span(self) -> f32 {
        self.white - self.black
    }
}

impl fmt::Display for Levels {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if *self == Self::U8 {
            self.sample.fmt(f)
        } else {
            write!(f, "{} from {} to {}", self.sample, self.black, self.white)
        }
    }
}

impl Default for Levels {
    fn default() -> Self {
        Self::U8
    }
}
