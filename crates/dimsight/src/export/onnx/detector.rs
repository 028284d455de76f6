//! Lowers the out-of-distribution detector to ONNX operators.

use super::builder::{OnnxBuilder, ValueId};
use super::proto::Attribute;
use crate::detector::{Detector, FLATTENING_DIVISOR, InputLimits, Prototypes, compute_contrast_lag};

const WIDTH_AXIS: i64 = 3;

/// Returns a Boolean for each frame. `input` is the network's N×C×H×`width` input, in the unit of the detector's
/// limits. `features` is what the last node reads, at any scale.
pub(super) fn add_flags(
    builder: &OnnxBuilder,
    detector: &Detector,
    input: ValueId,
    width: usize,
    features: ValueId,
) -> ValueId {
    let exceeded = add_limit_checks(builder, &detector.input_limits, input, width);
    let exceeded_count = builder.reduce_sum(builder.cast::<f32>(exceeded), &[1, 2, 3], false);
    let flags = builder.add_scalar_op("Greater", exceeded_count, 0f32);
    match &detector.prototypes {
        Some(prototypes) => builder.add_op("Or", &[flags, add_prototype_check(builder, prototypes, features)]),
        None => flags,
    }
}

/// Returns N×C×1×1 Booleans.
fn add_limit_checks(builder: &OnnxBuilder, limits: &[InputLimits], input: ValueId, width: usize) -> ValueId {
    let lag = compute_contrast_lag(width);
    // A single column has no differences, like a column that is subtracted from itself.
    let column_count = (width - lag).max(1);
    let select_columns = |start: usize| {
        let [start, end] = [start, start + column_count].map(|index| builder.add_vector(&[index as i64]));
        builder.add_op("Slice", &[input, start, end, builder.add_vector(&[WIDTH_AXIS])])
    };
    let left = select_columns(0);
    let [adjacent, distant] = [1, lag].map(|distance| {
        let differences = builder.add_op("Sub", &[left, select_columns(distance.min(width - 1))]);
        builder.reduce_sum(builder.add_op("Abs", &[differences]), &[2, WIDTH_AXIS], true)
    });
    let add_limit = |get_limit: fn(&InputLimits) -> f32| {
        builder.add_channel_constant(&limits.iter().map(get_limit).collect::<Vec<_>>())
    };
    let is_flat = builder.add_op("Less", &[distant, add_limit(|limits| limits.min_contrast)]);
    let is_amplified = builder.add_op("Greater", &[distant, add_limit(|limits| limits.max_contrast)]);
    let max_adjacent = builder.add_op("Mul", &[distant, add_limit(|limits| limits.max_roughness)]);
    let is_rough = builder.add_op("Greater", &[adjacent, max_adjacent]);
    builder.add_op("Or", &[builder.add_op("Or", &[is_flat, is_amplified]), is_rough])
}

fn add_prototype_check(
    builder: &OnnxBuilder,
    Prototypes { vectors, is_subspace, min_score }: &Prototypes,
    features: ValueId,
) -> ValueId {
    let (features, feature_count) = (builder.add_op("Flatten", &[features]), vectors[0].len());
    let weights: Vec<_> =
        (0..feature_count).flat_map(|index| vectors.iter().map(move |vector| f32::from(vector[index]))).collect();
    let dots = builder.add_op("MatMul", &[features, builder.add_constant(&[feature_count, vectors.len()], &weights)]);
    let square = |value| builder.add_op("Mul", &[value, value]);
    let squared_dot = if *is_subspace {
        builder.reduce_sum(square(dots), &[1], false)
    } else {
        let attributes = vec![Attribute::ints("axes", &[1]), Attribute::int("keepdims", 0)];
        square(builder.add_node("ReduceMax", &[builder.add_op("Relu", &[dots])], attributes))
    };
    let squared_norm = builder.reduce_sum(square(features), &[1], false);
    builder.add_op("Less", &[squared_dot, builder.add_scalar_op("Mul", squared_norm, *min_score as f32)])
}

/// Moves the N×`class_count` `probabilities` of flagged frames toward the uniform distribution.
pub(super) fn add_flattening(
    builder: &OnnxBuilder,
    probabilities: ValueId,
    flags: ValueId,
    class_count: usize,
) -> ValueId {
    let factor = f32::from(FLATTENING_DIVISOR).recip();
    let scaled = builder.add_scalar_op("Mul", probabilities, factor);
    let flattened = builder.add_scalar_op("Add", scaled, (1.0 - factor) / class_count as f32);
    builder.add_op(
        "Where",
        &[builder.add_op("Unsqueeze", &[flags, builder.add_vector(&[1i64])]), flattened, probabilities],
    )
}
