//! The parameters and statistics of batch normalization.

/// One channel's mean and variance.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct ChannelStats {
    pub mean: f32,
    pub variance: f32,
}

impl ChannelStats {
    pub fn inverse_std(self, epsilon: f32) -> f32 {
        (self.variance + epsilon).sqrt().recip()
    }
}

/// The per-channel parameters of batch normalization.
#[derive(Clone, Copy)]
pub struct BatchNorm<'a> {
    pub scale: &'a [f32],
    pub bias: &'a [f32],
    pub epsilon: f32,
    /// If this is `None`, the forward pass computes the statistics of the batch.
    pub running_stats: Option<&'a [ChannelStats]>,
}

impl BatchNorm<'_> {
    pub(crate) fn to_affine(self, channel: usize, stats: ChannelStats) -> Affine {
        Affine {
            mean: stats.mean,
            scale: self.scale[channel] * stats.inverse_std(self.epsilon),
            bias: self.bias[channel],
        }
    }
}

/// The transform `(x − mean) × scale + bias`.
#[derive(Clone, Copy)]
pub(crate) struct Affine {
    pub mean: f32,
    pub scale: f32,
    pub bias: f32,
}

impl Affine {
    pub const IDENTITY: Self = Self { mean: 0.0, scale: 1.0, bias: 0.0 };
}
