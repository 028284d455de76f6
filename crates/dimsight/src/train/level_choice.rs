//! The rule of `--levels auto`.

use super::frame_statistics::{compute_explained_level_variance, measure_frames};
use super::head_choice::select_default_head;
use super::settings::Settings;
use super::trial::TrialRunner;
use crate::data::Dataset;
use crate::error::{Error, Result};
use crate::frame::{Color, Frame, SampleType};
use crate::model::{Head, LevelMode, Recipe};
use crate::preprocess::Preprocessor;

/// If the classes explain less of the levels' variance, the level cannot be what separates them.
const MIN_EXPLAINED_VARIANCE: f64 = 0.25;
/// Without trials, levels stay absolute only if the classes explain this much.
const CONCLUSIVE_EXPLAINED_VARIANCE: f64 = 0.8;

/// Returns the mode for thermal and depth frames with its reason, or `None` if `settings` or the data leave no choice.
pub(super) fn select_level_mode(
    dataset: &Dataset,
    settings: &Settings,
    trials: Option<&TrialRunner>,
) -> Result<Option<(LevelMode, String)>> {
    let format = dataset.format();
    let is_measurement =
        format.depth.is_some() || (format.color == Color::Gray && format.levels.sample != SampleType::U8);
    let is_open = settings.levels == LevelMode::Auto && settings.resolve_recipe() == Recipe::Modern;
    if !is_measurement || !is_open || uses_gradients(dataset, settings) {
        return Ok(None);
    }
    let frames = measure_frames(dataset, format.channel_count() - 1);
    let explained_variance = compute_explained_level_variance(&frames, dataset.classes().len());
    let (is_absolute, evidence) = match trials.filter(|_| explained_variance >= MIN_EXPLAINED_VARIANCE) {
        Some(trials) => {
            let head = if settings.head == Head::Auto { select_default_head(format) } else { settings.head };
            let relative = trials.measure_accuracy(head, LevelMode::Relative)?;
            let absolute = trials.measure_accuracy(head, LevelMode::Absolute)?;
            let evidence = format!("short runs validate at {relative:.0}% relative and {absolute:.0}% absolute");
            (trials.is_clearly_better(absolute, relative), evidence)
        }
        None => (
            explained_variance >= CONCLUSIVE_EXPLAINED_VARIANCE,
            format!("the classes explain {:.0}% of the variance of the background level", 100.0 * explained_variance),
        ),
    };
    Ok(Some(if is_absolute {
        (LevelMode::Absolute, format!("absolute, since {evidence}; --levels relative overrides that"))
    } else {
        (
            LevelMode::Relative,
            format!("relative to each frame's mean, since {evidence}; --levels absolute overrides that"),
        )
    }))
}

/// Rejects `--levels relative` where it cannot be applied.
pub(super) fn validate_level_mode(dataset: &Dataset, settings: &Settings) -> Result<()> {
    if settings.levels == LevelMode::Relative && uses_gradients(dataset, settings) {
        let message = "--levels relative cannot be combined with gradients, which have no level; remove it";
        return Err(Error::invalid_argument(message));
    }
    Ok(())
}

/// Appends the operations that standardize `frames` in the mode `levels`.
pub(super) fn append_normalization(preprocessor: Preprocessor, frames: &[Frame], levels: LevelMode) -> Preprocessor {
    match levels {
        LevelMode::Relative => preprocessor.fit_centered_normalization(frames),
        LevelMode::Auto | LevelMode::Absolute => preprocessor.fit_normalization(frames),
    }
}

fn uses_gradients(dataset: &Dataset, settings: &Settings) -> bool {
    settings.gradient.or(dataset.format().quantized).is_some()
}
