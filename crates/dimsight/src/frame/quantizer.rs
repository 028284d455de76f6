//! The precision of gradients, which is part of a frame's format. The `gradient` module applies and exports it.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use super::{Levels, SampleType};
use crate::error::{Error, Result};

/// A depth threshold is in units of the pixel's distance divided by this constant. It therefore suits any unit of
/// length, and grows with distance, as the sensor's noise does.
pub const DEPTH_THRESHOLD_DIVISOR: u32 = 256;
/// This is one less than the largest gradient of an 8-bit image.
pub(crate) const MAX_THRESHOLD: u16 = 509;

/// Maps a gradient to its level: its sign times the number of thresholds that its magnitude exceeds.
///
/// Thresholds are on a 0 to 255 scale over the sample range. The text form is `full`, `3[:T]` or `5[:T,T]`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub enum Quantizer {
    Full,
    Three([u16; 1]),
    Five([u16; 2]),
}

impl Quantizer {
    pub const THREE: Self = Self::Three([28]);
    pub const FIVE: Self = Self::Five([12, 48]);

    /// Parses the values of `--gradient` and `--threshold`.
    pub fn from_options(precision: &str, thresholds: Option<&str>) -> Result<Self> {
        let parse_list =
            |text: &str| -> Option<Vec<u16>> { text.split(',').map(|part| part.trim().parse().ok()).collect() };
        let quantizer = match (precision.trim().to_lowercase().as_str(), thresholds.map(parse_list)) {
            ("full", None) => Some(Self::Full),
            ("3", None) => Some(Self::THREE),
            ("5", None) => Some(Self::FIVE),
            ("full", Some(_)) => {
                return Err(Error::invalid_argument("full gradients have no threshold; remove --threshold"));
            }
            ("3", Some(values)) => values.and_then(|values| values.try_into().ok()).map(Self::Three),
            ("5", Some(values)) => values.and_then(|values| values.try_into().ok()).map(Self::Five),
            _ => {
                return Err(Error::invalid_argument(format!(
                    "'{precision}' is not a gradient precision; use 3, 5 or full"
                )));
            }
        };
        quantizer.filter(|quantizer| quantizer.is_valid()).ok_or_else(|| {
            Error::invalid_argument(format!(
                "invalid threshold '{}': --gradient 3 takes one integer from 1 to {MAX_THRESHOLD}, as in 28, \
                 and --gradient 5 takes two in increasing order, as in 12,48",
                thresholds.unwrap_or_default()
            ))
        })
    }

    /// Returns the thresholds in increasing order. Full precision has none.
    pub fn thresholds(&self) -> &[u16] {
        match self {
            Self::Full => &[],
            Self::Three(thresholds) => thresholds,
            Self::Five(thresholds) => thresholds,
        }
    }

    /// Converts the thresholds to the units of `levels`. For integer samples, they are rounded to the integer below.
    pub fn scale_thresholds(&self, levels: Levels) -> impl Iterator<Item = f32> {
        self.thresholds().iter().map(move |&threshold| {
            let bound = f64::from(threshold) * f64::from(levels.span()) / 255.0;
            (if levels.sample == SampleType::F32 { bound } else { bound.floor() }) as f32
        })
    }

    pub(crate) fn is_valid(self) -> bool {
        let thresholds = self.thresholds();
        thresholds.is_sorted_by(|low, high| low < high) && thresholds.iter().all(|t| (1..=MAX_THRESHOLD).contains(t))
    }

    /// Returns the command-line flags that select this quantizer.
    pub fn format_flags(self) -> String {
        format!("--gradient {self}").replace(':', " --threshold ")
    }
}

impl FromStr for Quantizer {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        match text.split_once(':') {
            Some((precision, thresholds)) => Self::from_options(precision, Some(thresholds)),
            None => Self::from_options(text, None),
        }
    }
}

impl fmt::Display for Quantizer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Full => write!(f, "full"),
            Self::Three([threshold]) => write!(f, "3:{threshold}"),
            Self::Five([low, high]) => write!(f, "5:{low},{high}"),
        }
    }
}

impl TryFrom<String> for Quantizer {
    type Error = Error;

    fn try_from(text: String) -> Result<Self> {
        text.parse()
    }
}

impl From<Quantizer> for String {
    fn from(quantizer: Quantizer) -> Self {
        quantizer.to_string()
    }
}
