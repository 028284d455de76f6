//! The hyperparameters of fine-tuning.

use dimsight_nn::{Backend, Graph, Optimizer, Shape, TrainingConfig};
use nalgebra::DMatrix;

use super::network::TransferPlan;
use crate::frame::Size;
use crate::model::{Head, Method};
use crate::preprocess::Preprocessor;
use crate::train::param_groups::{NodeRoles, build_training_config};

pub(super) const LABEL_SMOOTHING: f32 = 0.1;
/// The fraction of the run that uses `--pretrain-degrade`, if that is given.
pub(super) const HARSH_DEGRADATION_FRACTION: f64 = 0.3;

/// The fraction of the run that has a smaller input, and the factor by which its sides are smaller.
pub(super) const LOW_RESOLUTION_FRACTION: f64 = 0.6;
const LOW_RESOLUTION_DIVISOR: f64 = 1.25;
/// Smaller crops cut off parts of an object that fills the frame, which may be what tells its class.
pub(super) const MIN_CROP_SCALE: f64 = 0.85;
const MAX_FEATURE_LOSS_WEIGHT: f32 = 10.0;
/// A truncated backbone has lost most of what it knew, and relearns that from the teacher.
pub(super) const TRUNCATED_FEATURE_LOSS_MULTIPLIER: f32 = 3.0;
const MIN_BATCH_SIZE: usize = 16;
const MAX_BATCH_SIZE: usize = 32;
/// The peak learning rate of the first layer, at [`MIN_BATCH_SIZE`].
const LEARNING_RATE: f32 = 1.5e-3;
/// The learning rate scale of the last layer. A degradation mostly disturbs the first ones.
const LAST_LAYER_RATE_SCALE: f32 = 0.3;
const WARMUP_FRACTION: f32 = 0.1;
const WEIGHT_DECAY: f32 = 0.02;
/// The length of a run on a few hundred images, in samples, and its limit in epochs.
const BASE_SAMPLE_BUDGET: usize = 7000;
const MAX_EPOCHS: usize = 40;
/// From this many images, the run grows with the square root of their number.
const BASE_IMAGE_COUNT: usize = 1000;
/// A truncated backbone has more to relearn, and cheaper steps.
const TRUNCATED_SCHEDULE_MULTIPLIER: usize = 4;

/// Returns the smallest batch size that occupies the threads, since a short run needs many steps.
pub(in crate::train) fn select_default_batch_size(backend: &dyn Backend) -> usize {
    (backend.batch_alignment() * rayon::current_num_threads()).next_power_of_two().clamp(MIN_BATCH_SIZE, MAX_BATCH_SIZE)
}

/// Returns the default number of samples in a run, for epochs of `image_count` samples.
pub(super) fn compute_sample_budget(plan: &TransferPlan, image_count: usize) -> usize {
    let growth = (image_count as f64 / BASE_IMAGE_COUNT as f64).sqrt().max(1.0);
    let sample_count = ((BASE_SAMPLE_BUDGET as f64 * growth) as usize).clamp(image_count, MAX_EPOCHS * image_count);
    sample_count * if plan.is_truncated { TRUNCATED_SCHEDULE_MULTIPLIER } else { 1 }
}

/// Returns the preprocessor for the first [`LOW_RESOLUTION_FRACTION`] of a run. It is that of `plan` unless the smaller
/// input still has every pixel of a frame.
pub(super) fn select_initial_preprocessor(plan: &TransferPlan) -> Preprocessor {
    let (preprocessor, Shape { width, height, .. }) = (plan.preprocessor.clone(), plan.graph.input_shape());
    let size = Size::new(width, height).divided_by(LOW_RESOLUTION_DIVISOR);
    let is_lossless = size.pixel_count() >= preprocessor.format.size.pixel_count();
    if is_lossless && plan.head != Head::Flatten { preprocessor.with_output_size(size) } else { preprocessor }
}

/// Returns the weight of the feature loss, for teacher `features` that have a column for each image.
///
/// Where all images look alike to the teacher, as signs of one hand do, its features vary by details that are unrelated
/// to the classes, and the network must be free to learn others. The weight therefore falls with the features' variance.
pub(super) fn compute_feature_loss_weight(features: &DMatrix<f32>) -> f32 {
    let mean_square = features.norm_squared() / features.ncols() as f32;
    let variance_fraction = 1.0 - features.column_mean().norm_squared() / mean_square.max(f32::MIN_POSITIVE);
    MAX_FEATURE_LOSS_WEIGHT * variance_fraction.powi(2)
}

/// The rate rises linearly to `peak_rate`, or to the default for `batch_size`, and then falls linearly to zero.
pub(super) fn compute_learning_rate(progress: f32, batch_size: usize, peak_rate: Option<f32>) -> f32 {
    let peak_rate = peak_rate.unwrap_or(LEARNING_RATE * (batch_size as f32 / MIN_BATCH_SIZE as f32).sqrt());
    peak_rate * f32::min(0.05 + progress / WARMUP_FRACTION, (1.0 - progress) / (1.0 - WARMUP_FRACTION))
}

/// `graph` is that of `plan`, with the feature loss's output.
pub(super) fn build_config(plan: &TransferPlan, graph: &Graph) -> TrainingConfig {
    let (mut roles, node_count) = (NodeRoles::default(), graph.nodes().len());
    if plan.method == Method::Frozen {
        roles.frozen.extend(graph.nodes()[..node_count - 1].iter().map(|node| node.name.as_str()));
    } else if !plan.is_truncated {
        let compute_scale = |index: usize| LAST_LAYER_RATE_SCALE.powf(index as f32 / node_count as f32);
        let nodes = graph.nodes().iter().enumerate();
        roles.rate_scales.extend(nodes.map(|(index, node)| (node.name.as_str(), compute_scale(index))));
    }
    build_training_config(graph, Optimizer::AdamW { weight_decay: WEIGHT_DECAY }, &roles)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn feature_loss_weight_falls_as_features_become_alike() {
        for (features, expected) in [([1.0, -1.0], 10.0), ([2.0, 0.0], 2.5), ([3.0, 3.0], 0.0)] {
            assert_eq!(compute_feature_loss_weight(&DMatrix::from_row_slice(1, 2, &features)), expected);
        }
    }
}
