//! Activation functions on vectors.

use fearless_simd::prelude::*;

use crate::simd::Isa;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Activation {
    Identity,
    Relu,
    Relu6,
    HardSwish,
    HardSigmoid,
    Softplus,
}

impl Activation {
    /// Returns whether direct and depthwise convolutions can apply the function, which needs a vector form.
    pub fn is_fusable(self) -> bool {
        self != Self::Softplus
    }

    /// Returns whether the function is `max(x, bound)`, for a bound of zero or −∞. More kernels can fuse those.
    pub fn is_lower_bound(self) -> bool {
        matches!(self, Self::Identity | Self::Relu)
    }

    #[inline(always)]
    pub(crate) fn apply<I: Isa>(self, isa: I, value: I::Vector) -> I::Vector {
        let zero = isa.splat(0.0);
        let gate = value.mul_add(1.0 / 6.0, 0.5).max(zero).min(isa.splat(1.0));
        match self {
            Self::Identity => value,
            Self::Relu => zero.max(value),
            Self::Relu6 => isa.splat(6.0).min(zero.max(value)),
            Self::HardSwish => value * gate,
            Self::HardSigmoid => gate,
            Self::Softplus => map_lanes::<I>(value, |value| value.max(0.0) + (-value.abs()).exp().ln_1p()),
        }
    }

    /// Returns `gradient` times the derivative at `value`.
    #[inline(always)]
    pub(crate) fn propagate_gradient<I: Isa>(self, isa: I, value: I::Vector, gradient: I::Vector) -> I::Vector {
        let zero = isa.splat(0.0);
        match self {
            Self::Identity => gradient,
            Self::Relu => value.simd_gt(zero).select(gradient, zero),
            Self::Relu6 => (value.simd_gt(zero) & value.simd_lt(6.0)).select(gradient, zero),
            Self::HardSwish => {
                let slope = value.simd_lt(3.0).select(value.mul_add(1.0 / 3.0, 0.5), isa.splat(1.0));
                value.simd_gt(-3.0).select(gradient * slope, zero)
            }
            Self::HardSigmoid => value.abs().simd_lt(3.0).select(gradient * (1.0 / 6.0), zero),
            Self::Softplus => gradient * map_lanes::<I>(value, |value| (1.0 + (-value).exp()).recip()),
        }
    }
}

#[inline(always)]
fn map_lanes<I: Isa>(mut vector: I::Vector, function: impl Fn(f32) -> f32) -> I::Vector {
    vector.as_mut_slice().iter_mut().for_each(|value| *value = function(*value));
    vector
}

/// Evaluates `$body` with `$name` bound to a constant, so that a register tile stays in registers. It requires
/// [`Activation::is_fusable`].
macro_rules! with_activation {
    ($activation:expr, $name:ident => $body:expr) => {
        with_activation!($activation, $name => $body; Identity Relu Relu6 HardSwish HardSigmoid)
    };
    ($activation:expr, $name:ident => $body:expr; $($variant:ident)*) => {
        match $activation {
            $($crate::Activation::$variant => {
                let $name = $crate::Activation::$variant;
                $body
            })*
            $crate::Activation::Softplus => unreachable!("softplus is not fusable"),
        }
    };
}
pub(crate) use with_activation;
