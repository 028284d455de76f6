//! How the recipe of a run from scratch changes for a small sensor and for the head.

use super::augment::Augmentation;
use super::count_mixing::CountMixer;
use super::head_layers::parse_counts;
use super::net::Net;
use super::sensor_jitter::SensorJitter;
use super::sensor_net::is_small_sensor;
use super::settings::Settings;
use crate::data::Dataset;
use crate::error::Result;
use crate::model::{Flip, Head, LevelMode, Recipe};
use crate::preprocess::Preprocessor;

const MAX_BATCH_SIZE: usize = 64;
/// A run has at most this many samples times the square root of the number of frames. Longer runs overfit, since
/// consecutive frames of a recording are alike.
const SAMPLES_PER_ROOT: usize = 1500;
/// Larger translations change the position of objects, or move them out of the frame.
const TRANSLATE_DIVISOR: usize = 32;

fn uses_sensor_recipe(settings: &Settings, preprocessor: &Preprocessor) -> bool {
    matches!(settings.net, Net::Default | Net::Micro)
        && settings.resolve_recipe() == Recipe::Modern
        && is_small_sensor(&preprocessor.format)
}

/// Returns whether part of the run may use smaller frames. Two heads have weights that depend on the frame size.
pub(super) fn allows_progressive_resizing(settings: &Settings, preprocessor: &Preprocessor) -> bool {
    !matches!(settings.head, Head::Flatten | Head::Count) && !uses_sensor_recipe(settings, preprocessor)
}

pub(super) fn limit_batch_size(batch_size: usize, settings: &Settings, preprocessor: &Preprocessor) -> usize {
    if uses_sensor_recipe(settings, preprocessor) { batch_size.min(MAX_BATCH_SIZE) } else { batch_size }
}

/// `epoch_len` is the number of samples in an epoch.
pub(super) fn limit_sample_budget(
    budget: usize,
    epoch_len: usize,
    settings: &Settings,
    preprocessor: &Preprocessor,
) -> usize {
    let limit = (SAMPLES_PER_ROOT * epoch_len.isqrt()).max(epoch_len);
    if uses_sensor_recipe(settings, preprocessor) { budget.min(limit) } else { budget }
}

/// Sums of frames are plausible only for measurements whose background level is arbitrary, and never for depth.
pub(super) fn create_count_mixer(settings: &Settings, dataset: &Dataset) -> Result<Option<CountMixer>> {
    let is_additive = settings.levels == LevelMode::Relative && dataset.format().depth.is_none();
    (settings.head == Head::Count && is_additive)
        .then(|| Ok(CountMixer { counts: parse_counts(dataset.classes())? }))
        .transpose()
}

/// Also applies `--flip`. With `auto`, a count is invariant to flips along both axes, and other labels are flipped
/// only after a test of their invariance.
pub(super) fn adapt_augmentation(
    augmentation: Augmentation,
    settings: &Settings,
    preprocessor: &Preprocessor,
) -> Augmentation {
    // Gradient levels may come from files, and flipping those does not give the levels of the flipped image.
    let flips_counts = settings.head == Head::Count && settings.flip != Flip::Off && preprocessor.quantizer().is_none();
    let depends_on_position = matches!(settings.head, Head::Flatten | Head::Count);
    Augmentation {
        translate_divisor: augmentation
            .translate_divisor
            .map(|divisor| if depends_on_position { TRANSLATE_DIVISOR } else { divisor }),
        alternate_flip: settings.flip == Flip::On || flips_counts,
        random_flip: flips_counts,
        sensor_jitter: SensorJitter::new(preprocessor).filter(|_| uses_sensor_recipe(settings, preprocessor)),
        ..augmentation
    }
}
