//! Vectorized loops that round their results to a sample type.

use crate::frame::SampleType;
use crate::frame::raster::{PixelValue, ROUNDING_BIAS, dispatch_simd};

/// Clips and rounds without a branch on the sample type. Ties round to even, as in OpenCV.
#[derive(Clone, Copy)]
pub struct Rounding {
    min: f32,
    max: f32,
    bias: f32,
}

impl Rounding {
    pub const NONE: Self = Self { min: f32::MIN, max: f32::MAX, bias: 0.0 };

    pub fn new(sample: SampleType) -> Self {
        match sample {
            SampleType::U8 => Self { min: 0.0, max: 255.0, bias: ROUNDING_BIAS },
            SampleType::U16 => Self { min: 0.0, max: 65535.0, bias: ROUNDING_BIAS },
            SampleType::F32 => Self::NONE,
        }
    }

    pub fn with_bounds(self, min: f32, max: f32) -> Self {
        Self { min, max, ..self }
    }

    #[inline(always)]
    pub fn round(self, value: f32) -> f32 {
        let value = if value > self.min { value } else { self.min };
        (if value < self.max { value } else { self.max }) + self.bias - self.bias
    }

    /// Replaces each value with the rounded result of `transform`.
    #[inline(always)]
    pub fn map_values<T: PixelValue>(self, values: &mut [T], transform: impl Fn(f32) -> f32) {
        dispatch_simd(
            #[inline(always)]
            move || {
                for value in values {
                    *value = T::from_f32(self.round(transform(value.to_f32())));
                }
            },
        );
    }

    /// Is [`Self::map_values`] with a second argument from the same index of `operands`.
    #[inline(always)]
    pub fn zip_values<T: PixelValue>(self, values: &mut [T], operands: &[f32], transform: impl Fn(f32, f32) -> f32) {
        dispatch_simd(
            #[inline(always)]
            move || {
                for (value, &operand) in values.iter_mut().zip(operands) {
                    *value = T::from_f32(self.round(transform(value.to_f32(), operand)));
                }
            },
        );
    }
}
