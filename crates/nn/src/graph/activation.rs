//! Activation functions, defined on one value.

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Activation {
    Relu,
    /// `clamp(x, 0, 6)`.
    Relu6,
    /// `x × HardSigmoid(x)`.
    HardSwish,
    /// `clamp(x / 6 + 1 / 2, 0, 1)`, as in PyTorch. ONNX's operator needs `alpha = 1 / 6`.
    HardSigmoid,
    /// `ln(1 + exp(x))`.
    Softplus,
}

impl Activation {
    #[inline(always)]
    pub fn apply(self, value: f32) -> f32 {
        let gate = (value * (1.0 / 6.0) + 0.5).clamp(0.0, 1.0);
        match self {
            Self::Relu => value.max(0.0),
            Self::Relu6 => value.clamp(0.0, 6.0),
            Self::HardSwish => value * gate,
            Self::HardSigmoid => gate,
            Self::Softplus => value.max(0.0) + (-value.abs()).exp().ln_1p(),
        }
    }
}
