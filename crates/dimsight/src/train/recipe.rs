//! The hyperparameters of each recipe.

use dimsight_nn::{Graph, Optimizer, Shape};

use super::augment::Augmentation;
use super::device_budget::DeviceBudget;
use super::net::{FULL_WIDTH_MIN_IMAGES, Net};
use super::sensor_recipe::allows_progressive_resizing;
use super::settings::Settings;
use super::training_loop::SchedulePoint;
use crate::frame::Size;
use crate::model::{Head, Recipe};
use crate::preprocess::Preprocessor;

/// The approximate MAC count of the default network, at full width on 32×32 frames.
const FULL_MAC_COUNT: f64 = 64e6;
const DEFAULT_BATCH_SIZE: usize = 128;
pub(super) const RESTORER_BATCH_SIZE: usize = 32;
/// The sample budget is divided by this if the classifier head is fitted by logistic regression.
pub(super) const BACKBONE_SCHEDULE_DIVISOR: usize = 4;
/// The constant learning rate of pre-training, and of restorers under the paper's recipe.
pub(super) const ADAM_LEARNING_RATE: f32 = 1e-3;
pub(super) const PRETRAIN_EPOCHS: usize = 2;
pub(super) const MIN_PRETRAIN_STEPS: usize = 200;
/// The fraction of a time budget that pre-training uses.
pub(super) const PRETRAIN_TIME_FRACTION: f64 = 0.2;
/// Flip invariance is tested at this many validations. After them, too little of the run remains to gain from flips.
pub(super) const MAX_FLIP_TESTS: usize = 5;
/// The fraction of a run that progressive resizing spends at the lower resolution.
pub(super) const LOW_RESOLUTION_FRACTION: f64 = 0.5;

/// Returns the factor by which the default sample budget is multiplied: 2 for a microcontroller network whose
/// `mac_count` is below `FULL_MAC_COUNT / 4`, otherwise 1. Narrow networks need more steps to converge.
pub(super) fn compute_schedule_multiplier(settings: &Settings, mac_count: usize) -> usize {
    let is_for_device =
        settings.net == Net::Micro || (settings.net == Net::Default && DeviceBudget::new(settings).is_set());
    if is_for_device && (mac_count as f64) < FULL_MAC_COUNT / 4.0 { 2 } else { 1 }
}

/// Returns whether the default network trains at full width. Only such runs are long enough to repay progressive
/// resizing and reduced precision.
pub(super) fn is_full_scale(settings: &Settings, image_count: usize) -> bool {
    let is_default = settings.net == Net::Default
        && settings.resolve_recipe() == Recipe::Modern
        && !DeviceBudget::new(settings).is_set();
    is_default && image_count >= FULL_WIDTH_MIN_IMAGES
}

/// Returns the input size for the first [`LOW_RESOLUTION_FRACTION`] of a run, if that is reduced.
pub(super) fn select_initial_size(
    settings: &Settings,
    preprocessor: &Preprocessor,
    image_count: usize,
) -> Option<Size> {
    let Shape { width, height, .. } = preprocessor.output_shape();
    let can_shrink = width.min(height) >= 24
        && preprocessor.quantizer().is_none()
        && allows_progressive_resizing(settings, preprocessor);
    (can_shrink && is_full_scale(settings, image_count)).then(|| Size::new(width, height).divided_by(4.0 / 3.0))
}

pub(super) fn select_default_batch_size(settings: &Settings, image_count: usize) -> usize {
    match settings.resolve_recipe() {
        Recipe::Modern if is_full_scale(settings, image_count / 3) => 2 * DEFAULT_BATCH_SIZE,
        Recipe::Modern => (image_count / 32).next_power_of_two().clamp(32, DEFAULT_BATCH_SIZE),
        Recipe::Paper => DEFAULT_BATCH_SIZE,
    }
}

fn is_low_resolution(input_shape: Shape) -> bool {
    input_shape.width.max(input_shape.height) < 6
}

/// Returns the default number of samples in a restorer's run, for `patch_count` patches cropped to `crop_size`.
pub(super) fn compute_patch_budget(patch_count: usize, crop_size: Size) -> usize {
    (1000 * patch_count.isqrt()).min(400_000_000 / crop_size.pixel_count())
}

impl Recipe {
    pub(super) fn restorer_optimizer(self) -> Optimizer {
        if self == Self::Modern { Optimizer::Muon } else { Optimizer::Adam }
    }

    pub(super) fn compute_restorer_learning_rate(self, point: SchedulePoint, peak_rate: Option<f32>) -> f32 {
        if self == Self::Modern {
            self.compute_learning_rate(point, peak_rate)
        } else {
            peak_rate.unwrap_or(ADAM_LEARNING_RATE)
        }
    }

    pub(super) fn optimizer(self) -> Optimizer {
        match self {
            Self::Modern => Optimizer::Muon,
            Self::Paper => Optimizer::Sgd { momentum: 0.9, weight_decay: 5e-4 },
        }
    }

    /// `peak_rate` replaces the default learning rate at the start of the run.
    pub(super) fn compute_learning_rate(self, point: SchedulePoint, peak_rate: Option<f32>) -> f32 {
        let SchedulePoint { progress, total_steps } = point;
        match self {
            // The decay is linear, from a peak that is lower for longer runs.
            Self::Modern => peak_rate.unwrap_or((4.0 / total_steps.sqrt()).min(0.16)) * (1.0 - progress),
            Self::Paper if progress < 0.7 => peak_rate.unwrap_or(0.01),
            Self::Paper => peak_rate.map_or(0.001, |rate| rate / 10.0),
        }
    }

    /// Returns whether the input has so few pixels that a run beyond the default length overfits.
    pub(super) fn is_prone_to_overfit(self, graph: &Graph) -> bool {
        self == Self::Modern && is_low_resolution(graph.input_shape())
    }

    /// Returns the default number of samples in a classifier's run, for epochs of `image_count` samples.
    pub(super) fn compute_sample_budget(
        self,
        image_count: usize,
        graph: &Graph,
        uses_progressive_resizing: bool,
    ) -> usize {
        match self {
            Self::Modern => {
                // This is eight epochs of 50,000 images, more of fewer images, and more again if steps are cheap.
                let speedup = if uses_progressive_resizing { 1.6 } else { 1.0 };
                let max_multiplier = if self.is_prone_to_overfit(graph) { 1.0 } else { f64::max(speedup, 1.5) };
                let multiplier = (speedup * FULL_MAC_COUNT / graph.count_macs() as f64).clamp(1.0, max_multiplier);
                (((1800 * image_count.isqrt()).min(400_000) as f64 * multiplier) as usize).max(image_count)
            }
            Self::Paper => (6 * image_count).max(200 * image_count.min(DEFAULT_BATCH_SIZE)),
        }
    }

    pub(super) fn label_smoothing(self, head: Head) -> f32 {
        // The count head's logits are fixed by its sum, which smoothing would bias toward the middle count.
        if self == Self::Modern && head != Head::Count { 0.2 } else { 0.0 }
    }

    /// Low-resolution inputs are translated less, since location is much of the information that they carry.
    pub(super) fn select_augmentation(self, input_shape: Shape) -> Augmentation {
        let divisor = if is_low_resolution(input_shape) { 32 } else { 16 };
        Augmentation { translate_divisor: (self == Self::Modern).then_some(divisor), ..Augmentation::default() }
    }
}
