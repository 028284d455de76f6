//! Resolves `--levels auto` and `--head auto` against the training data.

use super::head_choice::select_head;
use super::level_choice::select_level_mode;
use super::settings::Settings;
use super::trial::{TrainModel, TrialRunner};
use crate::data::DatasetSplits;
use crate::error::Result;

/// Returns `settings` with the choices made, and the topic and the reason of each. `auto` remains where the data is
/// photos, for which it means absolute levels and the network's own head.
pub(super) fn resolve_sensor_choices(
    splits: &DatasetSplits,
    settings: &Settings,
    train_model: TrainModel,
) -> Result<(Settings, Vec<(&'static str, String)>)> {
    settings.validate()?;
    let (dataset, mut settings, mut notes) =
        (splits.real.as_ref().unwrap_or(&splits.train), settings.clone(), Vec::new());
    let trials = TrialRunner::new(splits, &settings, train_model);
    if let Some((levels, reason)) = select_level_mode(dataset, &settings, trials.as_ref())? {
        settings.levels = levels;
        notes.push(("levels", reason));
    }
    if let Some((head, reason)) = select_head(dataset, &settings, trials.as_ref())? {
        settings.head = head;
        notes.push(("head", reason));
    }
    Ok((settings, notes))
}
