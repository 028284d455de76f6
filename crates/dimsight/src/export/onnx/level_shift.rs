//! Lowers the centering of each frame's level to ONNX operators.

use super::builder::{OnnxBuilder, ValueId};
use crate::frame::SampleType;
use crate::preprocess::LevelShift;

/// `samples` is an N×C×H×W `f32` tensor. If `is_depth` is set, its zeros are invalid pixels, which stay 0.
pub(super) fn add_level_shift(
    builder: &OnnxBuilder,
    samples: ValueId,
    LevelShift { reference, max_shift }: LevelShift,
    sample_type: SampleType,
    is_depth: bool,
) -> ValueId {
    let sum_frame = |value| builder.reduce_sum(value, &[1, 2, 3], true);
    let clip =
        |value, min: f32, max: f32| builder.add_op("Clip", &[value, builder.add_scalar(min), builder.add_scalar(max)]);
    let valid_mask = if is_depth { builder.mask_positive(samples) } else { clip(samples, 1.0, 1.0) };
    let count = builder.add_scalar_op("Max", sum_frame(valid_mask), 1f32);
    let level = if sample_type == SampleType::F32 {
        builder.add_op("Div", &[sum_frame(samples), count])
    } else {
        // A sum of 16-bit samples is not exact in `f32`.
        let (sum, count) = (sum_frame(builder.cast::<i64>(samples)), builder.cast::<i64>(count));
        let rounded_sum = builder.add_op("Add", &[sum, builder.add_scalar_op("Div", count, 2i64)]);
        builder.cast::<f32>(builder.add_op("Div", &[rounded_sum, count]))
    };
    let shift = clip(builder.add_op("Sub", &[builder.add_scalar(reference), level]), -max_shift, max_shift);
    let [min, max] = LevelShift::get_sample_range(sample_type, is_depth);
    let shifted = clip(builder.add_op("Add", &[samples, shift]), min, max);
    if is_depth { builder.add_op("Mul", &[shifted, valid_mask]) } else { shifted }
}
