//! Sums that are later rounded, in the narrowest float type that keeps them exact.

use super::builder::{OnnxBuilder, ValueId};
use crate::export::resize_weights::{compute_rounding_offset, get_fraction_bits};
use crate::frame::SampleType;

/// `f32` represents every integer up to this one.
const MAX_EXACT_INTEGER: u64 = 1 << f32::MANTISSA_DIGITS;

/// Builds operators on `f32` or on `f64` tensors. Some runtimes lack `f64`, or replace it with `f32`.
#[derive(Clone, Copy)]
pub(super) struct Arithmetic<'a> {
    builder: &'a OnnxBuilder,
    sample_type: SampleType,
    pub is_f64: bool,
}

impl<'a> Arithmetic<'a> {
    /// Selects the type for sums of samples whose integer weights have magnitudes that add up to `weight_total`.
    pub fn new(builder: &'a OnnxBuilder, sample_type: SampleType, weight_total: u64) -> Self {
        let is_f64 = sample_type != SampleType::U8 || 255 * weight_total > MAX_EXACT_INTEGER;
        Self { builder, sample_type, is_f64 }
    }

    /// Selects `f32`, for small sums of zeros and ones.
    pub fn for_masks(builder: &'a OnnxBuilder) -> Self {
        Self::new(builder, SampleType::U8, 0)
    }

    /// Converts an `f32` tensor to the selected type.
    pub fn widen(self, value: ValueId) -> ValueId {
        if self.is_f64 { self.builder.cast::<f64>(value) } else { value }
    }

    pub fn add_constant(self, dimensions: &[usize], values: &[f64]) -> ValueId {
        if self.is_f64 {
            return self.builder.add_constant(dimensions, values);
        }
        self.builder.add_constant(dimensions, &values.iter().map(|&value| value as f32).collect::<Vec<_>>())
    }

    pub fn add_scalar_op(self, operator: &str, left: ValueId, right: f64) -> ValueId {
        self.builder.add_op(operator, &[left, self.add_constant(&[], &[right])])
    }

    /// Multiplies `value` by the broadcast `weights`, and sums over `axis`. OpenCV rejects `MatMul` with a vector.
    pub fn sum_products(self, value: ValueId, weights: ValueId, axis: i64, keeps_axis: bool) -> ValueId {
        self.builder.reduce_sum(self.builder.add_op("Mul", &[value, weights]), &[axis], keeps_axis)
    }

    /// Rounds to the sample type as [`SampleType::round`] does, and returns an `f32` tensor.
    pub fn round_samples(self, value: ValueId) -> ValueId {
        let builder = self.builder;
        let max_sample = match self.sample_type {
            SampleType::U8 => 255.0,
            SampleType::U16 => 65535.0,
            SampleType::F32 => return builder.cast::<f32>(value),
        };
        if !self.is_f64 {
            return round_and_saturate(builder, value, max_sample as f32);
        }
        let one = f64::from(get_fraction_bits(SampleType::U16)).exp2();
        let offset = compute_rounding_offset(SampleType::U16) as f64 / one;
        let clamped = builder.add_op("Clip", &[value, builder.add_scalar(0f64), builder.add_scalar(max_sample)]);
        builder.cast::<f32>(builder.cast::<i32>(builder.add_scalar_op("Add", clamped, offset)))
    }
}

/// Rounds an `f32` tensor to integers from 0 to `max`, with halves rounded up.
pub(super) fn round_and_saturate(builder: &OnnxBuilder, value: ValueId, max: f32) -> ValueId {
    let clamped = builder.add_op("Clip", &[value, builder.add_scalar(0f32), builder.add_scalar(max)]);
    builder.add_op("Floor", &[builder.add_scalar_op("Add", clamped, 0.5f32)])
}
