//! Elementwise kernels: residual addition, scaling, channel gates, dropout and nearest-neighbor upsampling.

use fearless_simd::prelude::*;
use rayon::prelude::*;

use crate::simd::{Isa, MAX_LANES, with_isa};
use crate::tensor::compute_items_per_task;
use crate::{Shape, Tensor};

pub fn add(sum: &mut Tensor, other: &Tensor) {
    sum.assert_same_shape(other);
    let (simd_level, chunk_len) = (sum.simd_level(), compute_items_per_task(1));
    sum.values.par_chunks_mut(chunk_len).zip(other.values.par_chunks(chunk_len)).for_each(|(sum, other)| {
        with_isa!(simd_level, _isa => for (sum, value) in sum.iter_mut().zip(other) {
            *sum += value;
        });
    });
}

pub fn scale(tensor: &mut Tensor, factor: f32) {
    tensor
        .values
        .par_chunks_mut(compute_items_per_task(1))
        .for_each(|chunk| chunk.iter_mut().for_each(|value| *value *= factor));
}

/// Multiplies each channel of each image by its value in `gates`.
pub fn multiply_channels(input: &Tensor, gates: &Tensor, output: &mut Tensor) {
    #[inline(always)]
    fn multiply_plane<I: Isa>(isa: I, input: &[f32], gate: &[f32], output: &mut [f32]) {
        let gate = I::Vector::from_slice(isa.simd(), gate);
        for (input, output) in input.chunks_exact(I::LANES).zip(output.chunks_exact_mut(I::LANES)) {
            (I::Vector::from_slice(isa.simd(), input) * gate).store_slice(output);
        }
    }
    output.assert_same_shape(input);
    gates.assert_shape(Shape::flat(input.shape().channels), input);
    let (simd_level, plane_len) = (input.simd_level(), input.plane_len());
    let planes = (
        input.values.par_chunks(plane_len),
        gates.values.par_chunks(simd_level.lanes()),
        output.values.par_chunks_mut(plane_len),
    );
    planes.into_par_iter().with_min_len(compute_items_per_task(plane_len)).for_each(|(input, gate, output)| {
        with_isa!(simd_level, isa => multiply_plane(isa, input, gate, output));
    });
}

/// Overwrites `gradient` with the gradient of `input`, and `gates` with their gradient.
pub fn multiply_channels_backward(input: &Tensor, gates: &mut Tensor, gradient: &mut Tensor) {
    #[inline(always)]
    fn propagate_plane<I: Isa>(isa: I, input: &[f32], gate: &mut [f32], gradient: &mut [f32]) {
        let (factor, mut sum) = (I::Vector::from_slice(isa.simd(), gate), isa.splat(0.0));
        for (input, pixel) in input.chunks_exact(I::LANES).zip(gradient.chunks_exact_mut(I::LANES)) {
            let gradient = I::Vector::from_slice(isa.simd(), pixel);
            sum += gradient * I::Vector::from_slice(isa.simd(), input);
            (gradient * factor).store_slice(pixel);
        }
        sum.store_slice(gate);
    }
    gradient.assert_same_shape(input);
    gates.assert_shape(Shape::flat(input.shape().channels), input);
    let (simd_level, plane_len) = (input.simd_level(), input.plane_len());
    let planes = (
        input.values.par_chunks(plane_len),
        gates.values.par_chunks_mut(simd_level.lanes()),
        gradient.values.par_chunks_mut(plane_len),
    );
    planes.into_par_iter().with_min_len(compute_items_per_task(plane_len)).for_each(|(input, gate, gradient)| {
        with_isa!(simd_level, isa => propagate_plane(isa, input, gate, gradient));
    });
}

/// Returns whether dropout keeps `feature` of `image`. Both passes recompute this hash, so no mask is stored.
#[inline(always)]
pub fn is_kept_by_dropout(seed: u32, image: usize, feature: usize, probability: f32) -> bool {
    #[inline(always)]
    fn mix_bits(bits: u32) -> u32 {
        let bits = (bits ^ (bits >> 16)).wrapping_mul(0x85eb_ca6b);
        (bits ^ (bits >> 13)).wrapping_mul(0xc2b2_ae35)
    }
    let bits = mix_bits(mix_bits(seed ^ image as u32).wrapping_add((feature as u32).wrapping_mul(0x9e37_79b9)));
    bits >> 8 >= (probability * (1 << 24) as f32) as u32
}

/// Zeroes each value with `probability` and divides the others by `1 - probability`. Calling it on a gradient with the
/// same `seed` is the backward pass.
pub fn dropout(tensor: &mut Tensor, probability: f32, seed: u32) {
    #[inline(always)]
    fn apply_to_group<I: Isa>(_: I, group: usize, values: &mut [f32], probability: f32, seed: u32) {
        let scale = 1.0 / (1.0 - probability);
        for (feature, vector) in values.chunks_exact_mut(I::LANES).enumerate() {
            let mut factors = [0.0; MAX_LANES];
            for lane in 0..I::LANES {
                factors[lane] =
                    if is_kept_by_dropout(seed, group * I::LANES + lane, feature, probability) { scale } else { 0.0 };
            }
            for lane in 0..I::LANES {
                vector[lane] *= factors[lane];
            }
        }
    }
    if probability == 0.0 {
        return;
    }
    let (simd_level, group_len) = (tensor.simd_level(), tensor.group_len());
    let groups = tensor.values.par_chunks_mut(group_len).enumerate().with_min_len(compute_items_per_task(group_len));
    groups.for_each(
        |(group, values)| with_isa!(simd_level, isa => apply_to_group(isa, group, values, probability, seed)),
    );
}

/// Repeats each pixel `factor` times along both axes.
pub fn upsample(input: &Tensor, factor: usize, output: &mut Tensor) {
    #[inline(always)]
    fn repeat_pixels<I: Isa>(_: I, small: &[f32], factor: usize, large: &mut [f32]) {
        for row in large.chunks_exact_mut(small.len() * factor) {
            for (pixel, copies) in small.chunks_exact(I::LANES).zip(row.chunks_exact_mut(factor * I::LANES)) {
                for copy in copies.chunks_exact_mut(I::LANES) {
                    copy.copy_from_slice(pixel);
                }
            }
        }
    }
    let (simd_level, (small_len, large_len)) = (input.simd_level(), compute_row_lens(input, factor, output));
    let rows = input.values.par_chunks(small_len).zip(output.values.par_chunks_mut(large_len));
    rows.with_min_len(compute_items_per_task(large_len))
        .for_each(|(small, large)| with_isa!(simd_level, isa => repeat_pixels(isa, small, factor, large)));
}

pub fn upsample_backward(gradient: &Tensor, factor: usize, input_gradient: &mut Tensor) {
    #[inline(always)]
    fn sum_copies<I: Isa>(_: I, small: &mut [f32], factor: usize, large: &[f32]) {
        small.fill(0.0);
        for row in large.chunks_exact(small.len() * factor) {
            for (pixel, copies) in small.chunks_exact_mut(I::LANES).zip(row.chunks_exact(factor * I::LANES)) {
                for copy in copies.chunks_exact(I::LANES) {
                    for lane in 0..I::LANES {
                        pixel[lane] += copy[lane];
                    }
                }
            }
        }
    }
    let (simd_level, (small_len, large_len)) =
        (gradient.simd_level(), compute_row_lens(input_gradient, factor, gradient));
    let rows = input_gradient.values.par_chunks_mut(small_len).zip(gradient.values.par_chunks(large_len));
    rows.with_min_len(compute_items_per_task(large_len))
        .for_each(|(small, large)| with_isa!(simd_level, isa => sum_copies(isa, small, factor, large)));
}

/// Returns the length of a row of `small` and the total length of the `factor` corresponding rows of `large`.
fn compute_row_lens(small: &Tensor, factor: usize, large: &Tensor) -> (usize, usize) {
    let Shape { channels, height, width } = small.shape();
    large.assert_shape(Shape { channels, height: height * factor, width: width * factor }, small);
    let row_len = width * small.simd_level().lanes();
    (row_len, row_len * factor * factor)
}
