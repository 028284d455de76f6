//! Loss functions. Each returns the mean loss and overwrites the network's output with the gradient of that mean.

use fearless_simd::prelude::*;
use rayon::prelude::*;

use crate::Tensor;
use crate::simd::{Isa, with_isa};

/// A logit this far below the maximum gets a probability of zero, which keeps slow subnormal numbers out of the
/// gradients.
const MIN_RELATIVE_LOGIT: f32 = -30.0;

/// Keeps the cosine of a zero vector finite. The value is PyTorch's.
const MIN_COSINE_NORM: f32 = 1e-8;

/// Converts `logits` to probabilities in place, and returns their log-sum-exp.
pub fn softmax(logits: &mut [f32]) -> f32 {
    let max_logit = logits.iter().copied().fold(f32::NEG_INFINITY, f32::max);
    for logit in logits.iter_mut() {
        *logit = if *logit - max_logit < MIN_RELATIVE_LOGIT { 0.0 } else { (*logit - max_logit).exp() };
    }
    let total: f32 = logits.iter().sum();
    logits.iter_mut().for_each(|logit| *logit /= total);
    max_logit + total.ln()
}

/// Computes the cross-entropy against targets that distribute `label_smoothing` of the probability uniformly over all
/// classes.
pub fn cross_entropy_loss(logits: &mut Tensor, labels: &[usize], label_smoothing: f32) -> f32 {
    assert_eq!(labels.len(), logits.batch_size());
    let uniform_probability = label_smoothing / logits.shape().element_count() as f32;
    average_sample_losses(logits, |image, row| {
        let label = labels[image];
        let target_logit = (1.0 - label_smoothing) * row[label] + uniform_probability * row.iter().sum::<f32>();
        let loss = softmax(row) - target_logit;
        row[label] -= 1.0 - label_smoothing;
        row.iter_mut().for_each(|value| *value -= uniform_probability);
        loss
    })
}

/// Computes `1 − cos(output − center, target − center)`.
pub fn cosine_distance_loss(output: &mut Tensor, write_target: impl Fn(usize, &mut [f32]), center: &[f32]) -> f32 {
    assert_eq!(center.len(), output.shape().element_count());
    // Returns the inverse of the length that `vector` had after centering.
    let normalize = |vector: &mut [f32]| {
        vector.iter_mut().zip(center).for_each(|(value, center)| *value -= center);
        let inverse_norm = compute_dot_product(vector, vector).sqrt().max(MIN_COSINE_NORM).recip();
        vector.iter_mut().for_each(|value| *value *= inverse_norm);
        inverse_norm
    };
    let mut target = vec![0.0; center.len()];
    average_sample_losses(output, |image, row| {
        write_target(image, &mut target);
        normalize(&mut target);
        let inverse_norm = normalize(row);
        let cosine = compute_dot_product(row, &target);
        row.iter_mut().zip(&target).for_each(|(value, target)| *value = (cosine * *value - target) * inverse_norm);
        1.0 - cosine
    })
}

/// `compute_loss` returns the loss of one image, and overwrites that image's output with the gradient.
fn average_sample_losses(output: &mut Tensor, mut compute_loss: impl FnMut(usize, &mut [f32]) -> f32) -> f32 {
    let (row_len, batch_size) = (output.shape().element_count(), output.batch_size() as f32);
    let mut rows = output.to_nchw();
    let loss: f32 = rows.chunks_mut(row_len).enumerate().map(|(image, row)| compute_loss(image, row)).sum();
    rows.iter_mut().for_each(|value| *value /= batch_size);
    output.fill(|image, gradient| gradient.copy_from_slice(&rows[image * row_len..][..row_len]));
    loss / batch_size
}

fn compute_dot_product(left: &[f32], right: &[f32]) -> f32 {
    left.iter().zip(right).map(|(left, right)| left * right).sum()
}

pub fn mse_loss(output: &mut Tensor, target: &Tensor) -> f32 {
    #[inline(always)]
    fn compute_plane_error<I: Isa>(isa: I, output: &mut [f32], target: &[f32], active_lanes: usize, scale: f32) -> f64 {
        let lane_mask = I::Vector::from_fn(isa.simd(), |lane| f32::from(lane < active_lanes));
        let mut squared_errors = isa.splat(0.0);
        for (output, target) in output.chunks_exact_mut(I::LANES).zip(target.chunks_exact(I::LANES)) {
            let error =
                (I::Vector::from_slice(isa.simd(), output) - I::Vector::from_slice(isa.simd(), target)) * lane_mask;
            squared_errors = error.mul_add(error, squared_errors);
            (error * scale).store_slice(output);
        }
        f64::from(squared_errors.reduce_sum())
    }
    output.assert_same_shape(target);
    let (simd_level, plane_len, channels) = (target.simd_level(), target.plane_len(), target.shape().channels);
    let element_count = (target.batch_size() * target.shape().element_count()) as f64;
    let planes = output.values.par_chunks_mut(plane_len).zip(target.values.par_chunks(plane_len)).enumerate();
    let errors: Vec<_> = planes
        .map(|(index, (output, target_plane))| {
            with_isa!(simd_level, isa => {
                let active_lanes = target.count_active_lanes(index / channels);
                compute_plane_error(isa, output, target_plane, active_lanes, (2.0 / element_count) as f32)
            })
        })
        .collect();
    (errors.iter().sum::<f64>() / element_count) as f32
}
