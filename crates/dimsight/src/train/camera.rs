//! What training assumes about the camera: a chain that is fitted to its frames, or else random variations.

use rand::RngExt as _;

use super::settings::Settings;
use crate::data::{Dataset, DatasetSplits};
use crate::degrade::Chain;
use crate::error::{Error, Result};
use crate::frame::Frame;
use crate::model::Recipe;
use crate::preprocess::{PreprocessOp, Preprocessor};
use crate::random::Rng;
use crate::sensor::{self, ColorJitter};

/// The fractions of samples that get a random color response. The others keep the model accurate on the photos' own
/// colors, which matters more in the few epochs of a large dataset.
const COLOR_FRACTION: f64 = 0.5;
const LARGE_DATASET_COLOR_FRACTION: f64 = 0.2;
const LARGE_DATASET_MIN_IMAGES: usize = 10_000;
/// The degradation of an ordinary camera. Under one fixed noise level, a network learns to depend on that noise, and
/// fails on a camera that has less of it or compresses it.
const MILD_CHAIN: &str = "blur:0.3..1.2,noise:0..10,jpeg-420:30..100";
const MILD_FRACTION: f64 = 0.25;

/// The augmentation for a camera of which there are no frames.
#[derive(Clone, Debug)]
pub(super) struct CameraVariation {
    color_response: Chain,
    color_fraction: f64,
    mild_chain: Option<Chain>,
}

impl CameraVariation {
    /// Returns the variation, and a description of it. A backbone always gets it, and another network only if
    /// `--degrade` shows that the camera is not the photos' own.
    pub fn select(
        train: &Dataset,
        settings: &Settings,
        preprocessor: &Preprocessor,
        has_backbone: bool,
    ) -> Option<(Self, String)> {
        let is_degraded = settings.degrade.iter().any(|chain| !chain.is_none());
        let is_specified = settings.degrade.iter().any(Chain::has_color_stage);
        if settings.resolve_recipe() == Recipe::Paper || is_specified || !(is_degraded || has_backbone) {
            return None;
        }
        let ColorJitter { chain: color_response, reason } = sensor::select_color_jitter(train);
        let description = match (color_response.is_none(), reason) {
            (true, None) => return None,
            (true, Some(reason)) => format!("not varied, since {reason}"),
            (false, Some(reason)) => format!("varied less than by default, since {reason}"),
            (false, None) => "varied in training, as among cameras; add gain:1 to --degrade to disable that".into(),
        };
        let is_large = train.len() >= LARGE_DATASET_MIN_IMAGES;
        // A repair operation is fitted to `--degrade`, and would distort milder frames.
        let has_repair = preprocessor.ops.iter().any(PreprocessOp::is_restoration_op);
        let is_mixed = !has_repair && (has_backbone || !is_large);
        let variation = Self {
            color_response,
            color_fraction: if is_large { LARGE_DATASET_COLOR_FRACTION } else { COLOR_FRACTION },
            mild_chain: is_mixed.then(|| MILD_CHAIN.parse().expect("MILD_CHAIN is valid")),
        };
        Some((variation, description))
    }

    /// Degrades `frame` by `chain`. If there is a `variation`, some frames first get a random color response, and some
    /// get the mild chain instead.
    pub fn degrade<'a>(variation: Option<&'a Self>, frame: &mut Frame, mut chain: &'a Chain, rng: &mut Rng) {
        if let Some(Self { color_response, color_fraction, mild_chain }) = variation {
            if rng.random_bool(*color_fraction) {
                color_response.apply(frame, rng);
            }
            chain = mild_chain.as_ref().filter(|_| rng.random_bool(MILD_FRACTION)).unwrap_or(chain);
        }
        chain.apply(frame, rng);
    }
}

/// Returns the chain that imitates the frames of `--sensor`, or else those of `--real` if they allow a fit.
pub(super) fn fit_sensor_chain(splits: &DatasetSplits, settings: &Settings) -> Result<Option<Chain>> {
    let Some(path) = &settings.sensor else {
        let real = splits.real.as_ref().filter(|_| settings.resolve_recipe() == Recipe::Modern);
        return Ok(real.and_then(|real| sensor::fit_chain(real, &splits.train).ok()));
    };
    let frames = splits.sensor.as_ref().ok_or_else(|| {
        Error::invalid_argument("settings.sensor is set, but splits.sensor is not; use sensor::load_splits_with_sensor")
    })?;
    sensor::fit_chain(frames, &splits.train).map(Some).map_err(|error| error.in_file(path))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::frame::{Color, Format, Levels, Size};

    #[test]
    fn mild_chain_replaces_the_chain_for_a_quarter_of_the_samples() {
        let [chain, mild_chain] = ["gain:2", "gain:0.5"].map(|text| text.parse::<Chain>().unwrap());
        let variation =
            CameraVariation { color_response: Chain::default(), color_fraction: 0.0, mild_chain: Some(mild_chain) };
        let (format, rng) = (Format::new(Size::new(1, 1), Color::Gray, Levels::U8), &mut crate::random::stream(0, &[]));
        let degrade_pixel = |_| {
            let mut frame = format.frame(vec![100.0]);
            CameraVariation::degrade(Some(&variation), &mut frame, &chain, rng);
            frame.values[0]
        };
        let outputs: Vec<_> = (0..4000).map(degrade_pixel).collect();
        let counts = [50.0, 200.0].map(|expected| outputs.iter().filter(|&&value| value == expected).count());
        assert!((900..1100).contains(&counts[0]) && counts[0] + counts[1] == 4000, "{counts:?}");
    }
}
