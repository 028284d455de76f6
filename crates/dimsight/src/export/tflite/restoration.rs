//! Lowers the restoration ops to int8 operators. Comparisons are saturating convolutions, whose results are masks.

use dimsight_nn::Window;

use super::builder::{CHANNEL_AXIS, MASK, SIGNED, TfliteBuilder, Value, create_unpadded_window};
use super::schema::Opcode;
use crate::export::tensor_scales::TensorScale;
use crate::frame::OutlierLimits;
use crate::preprocess::filter::FILTER_SCALE;
use crate::preprocess::inpaint::{INPAINT_KERNEL, MIN_VOTE_THRESHOLD, VOTES_PER_STUCK_FRACTION};

/// The weight of a pixel's four nearest neighbors in inpainting, which the diagonal ones have a third of.
const NEAREST_WEIGHT: f64 = 126.0;
/// Each of these fractions of the kernel's total is the range of a sum, for pixels with ever fewer valid neighbors.
const WEIGHT_RANGES: [f64; 3] = [1.0, 1.0 / 4.0, 1.0 / 16.0];

/// `limits` are in the units of `image`.
pub fn replace_outliers(builder: &TfliteBuilder, image: Value, limits: OutlierLimits) -> Value {
    let invert = |value| builder.map_linearly(value, &[[-1.0, 255.0]], TensorScale::BYTE);
    let compute_increase = |value: Value, low: f32| {
        let maxima = builder.pool_maximum(value, Window::padded(3, 1));
        let increase = builder.combine(Opcode::Sub, maxima, value, TensorScale::BYTE);
        let increase = builder.apply_mask(increase, builder.mask_at_most(value, low.into()));
        builder.apply_mask(increase, builder.mask_at_least(increase, limits.min_change.into()))
    };
    let raised = builder.combine(Opcode::Add, image, compute_increase(image, limits.low), image.scale);
    builder.combine(Opcode::Sub, raised, compute_increase(invert(image), 255.0 - limits.high), image.scale)
}

/// Applies the weights rounded to int8, and adds a second filter of their rounding errors.
pub fn apply_filter(builder: &TfliteBuilder, image: Value, weights: &[i32]) -> Value {
    let size = weights.len().isqrt();
    let (padded, window) = (builder.replicate_edges(image, size / 2), create_unpadded_window(size));
    let mut remainders: Vec<_> = weights.iter().map(|&weight| f64::from(weight) / f64::from(FILTER_SCALE)).collect();
    let mut extract_bytes = || {
        let unit = remainders.iter().fold(1e-6, |max, weight| weight.abs().max(max)) / 127.0;
        let bytes: Vec<_> = remainders.iter().map(|weight| (weight / unit).round() as i8).collect();
        remainders.iter_mut().zip(&bytes).for_each(|(weight, &byte)| *weight -= f64::from(byte) * unit);
        (bytes, unit)
    };
    let [(coarse_bytes, coarse_unit), (fine_bytes, fine_unit)] = [extract_bytes(), extract_bytes()];
    let coarse = builder.filter(padded, window, &coarse_bytes, &[[coarse_unit, 0.0]], image.scale);
    // The errors have random signs, so their sum is far below its bound.
    let fine_scale = TensorScale { scale: (coarse_unit * size as f64).clamp(1.0 / 64.0, 2.0), ..SIGNED };
    let fine = builder.filter(padded, window, &fine_bytes, &[[fine_unit, 0.0]], fine_scale);
    builder.combine(Opcode::Add, coarse, fine, image.scale)
}

/// `image` must have 8-bit samples.
pub fn inpaint_stuck_pixels(builder: &TfliteBuilder, image: Value, max_threshold: u8, preserves_solid: bool) -> Value {
    let channels = image.shape[CHANNEL_AXIS];
    let add_masks = |left, right| builder.combine(Opcode::Add, left, right, MASK);
    let is_black = builder.sum_channels(image, &vec![-1; channels], [1.0, 1.0], MASK);
    let is_white = builder.sum_channels(image, &vec![1; channels], [1.0, 1.0 - 255.0 * channels as f64], MASK);
    let (polarity, mut is_stuck) =
        (builder.combine(Opcode::Sub, is_white, is_black, SIGNED), add_masks(is_black, is_white));
    let (mean, total_weight) = compute_valid_mean(builder, image, builder.mask_at_most(is_stuck, 0.0));
    let sum_window =
        |value, window: Window| builder.filter(value, window, &vec![1; window.area()], &[[1.0, 0.0]], SIGNED);
    let votes = if preserves_solid {
        let sums = sum_window(polarity, Window::padded(3, 1));
        let is_center = add_masks(builder.mask_at_least(sums, 9.0), builder.mask_at_most(sums, -9.0));
        is_stuck = builder.combine(Opcode::Sub, is_stuck, builder.pool_maximum(is_center, Window::padded(3, 1)), MASK);
        sum_window(polarity, Window::padded(5, 1))
    } else {
        sum_window(builder.replicate_edges(polarity, 2), create_unpadded_window(5))
    };
    let threshold = compute_vote_threshold(builder, [is_black, is_white], max_threshold);
    let has_white_majority = builder.mask_at_least(builder.combine(Opcode::Sub, votes, threshold, SIGNED), 0.0);
    let lacks_black_majority = builder.mask_at_least(builder.combine(Opcode::Add, votes, threshold, SIGNED), 1.0);
    // Without valid neighbors the mean is 0, and any majority of white decides.
    let is_enclosed = builder.apply_mask(builder.mask_at_most(total_weight, 0.0), builder.mask_at_least(votes, 1.0));
    let white = builder.map_linearly(add_masks(has_white_majority, is_enclosed), &[[255.0, 0.0]], image.scale);
    let inpainted = builder.combine(Opcode::Add, builder.apply_mask(mean, lacks_black_majority), white, image.scale);
    builder.select(is_stuck, inpainted, image)
}

/// Returns the weighted mean of each pixel's valid neighbors, and a weight that is 0 only if there are none.
fn compute_valid_mean(builder: &TfliteBuilder, image: Value, is_valid: Value) -> (Value, Value) {
    let size = INPAINT_KERNEL.len();
    let products = INPAINT_KERNEL.map(|row| INPAINT_KERNEL.map(|column| f64::from(row) * f64::from(column)));
    let scale_weight =
        |product: &f64| (product * NEAREST_WEIGHT / products[size / 2][size / 2 - 1]).round().max(1.0) as i8;
    let mut weights: Vec<_> = products.as_flattened().iter().map(scale_weight).collect();
    // Only the means of stuck pixels are used, which have no weight themselves.
    weights[size * size / 2] = 0;
    let total: f64 = weights.iter().copied().map(f64::from).sum();
    let operands =
        [builder.apply_mask(image, is_valid), is_valid].map(|value| builder.replicate_edges(value, size / 2));
    let compute_sums = |range: f64| {
        let terms = [[(range * total).recip(), 0.0]];
        operands.map(|value| builder.filter(value, create_unpadded_window(size), &weights, &terms, value.scale))
    };
    // The quotient is most precise in the narrowest range that its operands do not saturate.
    let [sum, weight] = WEIGHT_RANGES[1..].iter().fold(compute_sums(WEIGHT_RANGES[0]), |wide, &range| {
        let narrow = compute_sums(range);
        let is_saturated = builder.mask_at_least(narrow[1], 1.0 - MASK.scale / 2.0);
        [0, 1].map(|operand| builder.select(is_saturated, wide[operand], narrow[operand]))
    });
    (builder.divide_by_fraction(sum, weight), weight)
}

/// Returns the frame's vote threshold, which grows with the fraction of stuck pixels of the less frequent polarity.
fn compute_vote_threshold(builder: &TfliteBuilder, stuck_masks: [Value; 2], max_threshold: u8) -> Value {
    let slope = f64::from(VOTES_PER_STUCK_FRACTION);
    // The threshold has its maximum below this tensor's, which resolves eighths of a vote.
    let scale = TensorScale { scale: (8.0 * slope).recip(), zero_point: 0 };
    let [black, white] = stuck_masks.map(|mask| builder.compute_mean(mask, scale));
    let fraction = builder.combine(Opcode::Minimum, black, white, scale);
    // With this offset, rounding truncates.
    let threshold = builder.map_linearly(fraction, &[[slope, f64::from(MIN_VOTE_THRESHOLD) - 7.0 / 16.0]], SIGNED);
    builder.apply_limit(Opcode::Minimum, threshold, max_threshold.into())
}
