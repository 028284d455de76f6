//! The values of the `train` options that select a classifier's backbone, head and input handling.

use std::fmt;
use std::path::PathBuf;
use std::str::FromStr;

use serde::{Deserialize, Serialize};
use strum::{Display, EnumString, VariantNames};

use crate::error::{Error, Result};

/// The pretrained network from which training starts.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum BackboneChoice {
    /// A backbone if it suits the data and its weights are available, and otherwise none.
    #[default]
    Auto,
    None,
    /// A timm model name, the directory of a timm model, or a dimsight model file.
    Source(PathBuf),
}

impl FromStr for BackboneChoice {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        match text {
            "" => Err(Error::invalid_argument("--backbone is empty; use auto, none, a timm model name or a path")),
            "auto" => Ok(Self::Auto),
            "none" => Ok(Self::None),
            source => Ok(Self::Source(source.into())),
        }
    }
}

impl fmt::Display for BackboneChoice {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Auto => f.write_str("auto"),
            Self::None => f.write_str("none"),
            Self::Source(source) => source.display().fmt(f),
        }
    }
}

/// How a classifier reduces its last feature map to logits. A model never stores `Auto`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, Display, EnumString, VariantNames)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Head {
    #[default]
    Auto,
    /// Global max pooling.
    Max,
    /// Global average pooling.
    Average,
    /// A linear layer over all positions.
    Flatten,
    /// The sum of a density map, for classes that are counts.
    Count,
}

/// Whether training flips images horizontally.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Display, EnumString, VariantNames)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Flip {
    #[default]
    Auto,
    On,
    Off,
}

/// Whether a model sees a frame's absolute sample values, or only their differences within the frame.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Display, EnumString, VariantNames)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum LevelMode {
    #[default]
    Auto,
    Absolute,
    Relative,
}

/// A positive number of multiply-adds. The suffixes `K`, `M` and `G` are powers of 1000.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct MacCount(pub usize);

impl FromStr for MacCount {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let trimmed = text.trim();
        let exponent = ["k", "m", "g"].iter().position(|suffix| trimmed.to_lowercase().ends_with(suffix));
        let digits =
            if exponent.is_some() { &trimmed[..trimmed.floor_char_boundary(trimmed.len() - 1)] } else { trimmed };
        let factor = 1000f64.powi(exponent.map_or(0, |index| index as i32 + 1));
        match digits.trim().parse::<f64>().map(|number| (number * factor).round()) {
            Ok(count) if count >= 1.0 && count.is_finite() => Ok(Self(count as usize)),
            _ => Err(Error::invalid_argument(format!(
                "'{text}' is not a number of multiply-adds; write it as 800000, 800K or 5M"
            ))),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn mac_count_parses_decimal_suffixes() {
        for (text, expected) in [("800", 800), ("800k", 800_000), (" 1.5 M", 1_500_000), ("2e6", 2_000_000)] {
            assert_eq!(text.parse::<MacCount>().unwrap(), MacCount(expected), "{text}");
        }
    }

    #[test]
    fn mac_count_rejects_non_positive_and_malformed_text() {
        for text in ["", "M", "0", "-5M", "5MB", "inf", "nan"] {
            assert!(text.parse::<MacCount>().is_err(), "{text}");
        }
    }
}
