//! Sequences of degradations.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use super::camera::CameraStage;
use super::corruption::Corruption;
use super::degradation::Degradation;
use crate::error::{Error, Result};
use crate::frame::Frame;
use crate::frame::raster::Raster;
use crate::random::Rng;

/// The read noise that a sensor is assumed to have. The range includes 0, so noiseless frames stay in distribution.
pub const NOISE_FLOOR: &str = "noise:0..3";
/// A `noise` stage that reaches this sigma makes [`NOISE_FLOOR`] unnecessary.
const MIN_SUFFICIENT_SIGMA: f64 = 2.0;

/// Degradation stages that run in order, written as in `blur:0..3,noise:10`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Chain {
    stages: Vec<Degradation>,
}

impl Chain {
    /// Returns the chain of one corruption.
    ///
    /// # Panics
    ///
    /// Panics unless `severity` is from 1 to [`super::SEVERITY_COUNT`].
    pub fn from_corruption(corruption: Corruption, severity: usize) -> Self {
        format!("{}:{severity}", corruption.to_string().replace('_', "-")).parse().expect("severity is from 1 to 5")
    }

    pub fn is_none(&self) -> bool {
        self.stages.is_empty()
    }

    /// Returns the stages of this chain, and then those of `next`.
    #[must_use]
    pub fn followed_by(&self, next: &Chain) -> Chain {
        Chain { stages: [&self.stages[..], &next.stages].concat() }
    }

    /// Returns whether any stage sets the camera's color response, as `gain` or `white-balance` does.
    pub fn has_color_stage(&self) -> bool {
        self.stages.iter().filter_map(Degradation::camera_stage).any(CameraStage::is_color_response)
    }

    /// Returns whether a stage is `corruption`, or has the same kind of effect.
    pub fn resembles(&self, corruption: Corruption) -> bool {
        self.stages.iter().any(|stage| stage.find_similar_corruption() == Some(corruption))
    }

    /// Lists the names of the stages, without their parameters.
    pub(crate) fn list_stage_names(&self) -> Vec<&'static str> {
        self.stages.iter().map(Degradation::name).collect()
    }

    /// Returns the minimum factor by which every image is downsampled.
    pub fn min_downsampling_factor(&self) -> f64 {
        self.stages.iter().map(Degradation::min_downsampling_factor).fold(1.0, f64::max)
    }

    /// Inserts [`NOISE_FLOOR`] after the last stage that attenuates the signal, unless sufficient noise follows that
    /// stage or the chain contains `noise:0` or `sensor-noise`.
    pub(crate) fn with_noise_floor(mut self) -> Self {
        let Some(index) = self.stages.iter().rposition(Degradation::attenuates_signal) else { return self };
        let is_explicit = self.stages.iter().any(|stage| {
            stage.max_noise_sigma() == Some(0.0) || stage.camera_stage() == Some(CameraStage::SensorNoise)
        });
        let has_noise = self.stages[index..].iter().any(|stage| stage.max_noise_sigma() >= Some(MIN_SUFFICIENT_SIGMA));
        if !is_explicit && !has_noise {
            self.stages.insert(index + 1, NOISE_FLOOR.parse().expect("NOISE_FLOOR is a valid stage"));
        }
        self
    }

    /// Degrades a frame of pixels, rounding to its bit depth after each stage.
    pub fn apply(&self, frame: &mut Frame, rng: &mut Rng) {
        if !frame.values.is_empty() {
            self.stages.iter().for_each(|stage| stage.apply(frame, rng));
        }
    }

    /// Is [`Self::apply`] for 8-bit samples, planar or interleaved.
    pub(crate) fn apply_to_bytes(&self, raster: &mut Raster<u8>, rng: &mut Rng) {
        self.stages.iter().for_each(|stage| stage.apply_to_raster(raster, rng));
    }

    /// Returns whether each stage is at least as severe as its counterpart, or `None` if the kinds of stages differ.
    /// Every chain can be compared with `none`.
    pub fn is_at_least_as_severe_as(&self, other: &Chain) -> Option<bool> {
        if self.is_none() || other.is_none() {
            return Some(other.is_none());
        }
        if self.stages.len() != other.stages.len() {
            return None;
        }
        let mut pairs = self.stages.iter().zip(&other.stages);
        pairs.try_fold(true, |all_as_severe, (stage, other)| {
            Some(stage.is_at_least_as_severe_as(other)? && all_as_severe)
        })
    }
}

/// Concatenates chains.
impl FromIterator<Chain> for Chain {
    fn from_iter<I: IntoIterator<Item = Chain>>(chains: I) -> Self {
        Self { stages: chains.into_iter().flat_map(|chain| chain.stages).collect() }
    }
}

impl FromStr for Chain {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let stages = text.split(',').map(str::trim).filter(|stage| *stage != "none").map(str::parse);
        Ok(Self { stages: stages.collect::<Result<_>>()? })
    }
}

impl fmt::Display for Chain {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.is_none() {
            return f.pad("none");
        }
        f.pad(&self.stages.iter().map(Degradation::to_string).collect::<Vec<_>>().join(","))
    }
}

impl TryFrom<String> for Chain {
    type Error = Error;

    fn try_from(text: String) -> Result<Self> {
        text.parse()
    }
}

impl From<Chain> for String {
    fn from(chain: Chain) -> Self {
        chain.to_string()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn noise_floor_follows_the_last_attenuating_stage() {
        let add_floor = |text: &str| text.parse::<Chain>().unwrap().with_noise_floor().to_string();
        for (chain, expected) in [
            ("blur:2", "blur:2,noise:0..3"),
            ("dark:0.1", "dark:0.1,noise:0..3"),
            ("noise:9,motion:7", "noise:9,motion:7,noise:0..3"),
            ("blur:2,noise:0.5", "blur:2,noise:0..3,noise:0.5"),
            ("blur:1,downsample:2,salt-pepper:0.1", "blur:1,downsample:2,noise:0..3,salt-pepper:0.1"),
        ] {
            assert_eq!(add_floor(chain), expected);
        }
        for chain in [
            "none",
            "salt-pepper:0.5",
            "jpeg:20",
            "blur:2,noise:0",
            "noise:0,blur:2",
            "blur:2,noise:2",
            "blur:2,sensor-noise:0:1",
        ] {
            assert_eq!(add_floor(chain), chain);
        }
    }
}
