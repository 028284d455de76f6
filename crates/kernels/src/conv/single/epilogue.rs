//! The activation that follows a convolution's sums, and the store of its result.

use fearless_simd::prelude::*;

use crate::simd::{Isa, MAX_LANES, with_isa};
use crate::{Activation, SimdLevel};

/// The minimum number of multiply-adds that amortizes the scheduling of a parallel task.
pub(super) const MIN_TASK_MACS: usize = 1 << 18;

/// The activations that a kernel applies in registers.
#[derive(Clone, Copy)]
pub(super) enum FusedActivation {
    Clamp { low: f32, high: f32 },
    HardSwish,
}

impl FusedActivation {
    pub const IDENTITY: Self = Self::Clamp { low: f32::NEG_INFINITY, high: f32::INFINITY };

    /// Splits `activation` into a fused part, and the rest for [`apply_activation`].
    pub fn split(activation: Activation) -> (Self, Activation) {
        let clamp = |low, high| Self::Clamp { low, high };
        match activation {
            Activation::Relu => (clamp(0.0, f32::INFINITY), Activation::Identity),
            Activation::Relu6 => (clamp(0.0, 6.0), Activation::Identity),
            Activation::HardSwish => (Self::HardSwish, Activation::Identity),
            Activation::Identity | Activation::HardSigmoid | Activation::Softplus => (Self::IDENTITY, activation),
        }
    }

    #[inline(always)]
    pub fn apply<I: Isa>(self, isa: I, vectors: &mut [I::Vector]) {
        match self {
            Self::Clamp { low, high } => {
                for vector in vectors {
                    *vector = isa.splat(high).min(isa.splat(low).max(*vector));
                }
            }
            Self::HardSwish => {
                for vector in vectors {
                    *vector = Activation::HardSwish.apply(isa, *vector);
                }
            }
        }
    }
}

pub(super) fn apply_activation(simd_level: SimdLevel, activation: Activation, values: &mut [f32]) {
    #[inline(always)]
    fn apply_simd<I: Isa>(isa: I, activation: Activation, values: &mut [f32]) {
        for chunk in values.chunks_mut(I::LANES) {
            if chunk.len() == I::LANES {
                activation.apply(isa, I::Vector::from_slice(isa.simd(), chunk)).store_slice(chunk);
            } else {
                let mut lanes = [0.0; MAX_LANES];
                lanes[..chunk.len()].copy_from_slice(chunk);
                store_prefix::<I>(activation.apply(isa, I::Vector::from_slice(isa.simd(), &lanes[..I::LANES])), chunk);
            }
        }
    }
    if activation != Activation::Identity {
        with_isa!(simd_level, isa => apply_simd(isa, activation, values));
    }
}

/// Stores the first lanes of `vector`.
#[inline(always)]
pub(super) fn store_prefix<I: Isa>(vector: I::Vector, destination: &mut [f32]) {
    destination.copy_from_slice(&vector.as_slice()[..destination.len()]);
}
