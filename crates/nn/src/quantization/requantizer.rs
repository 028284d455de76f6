//! The integer arithmetic between layers and after the last. The C export has the same formulas.

use std::f64::consts::LN_2;

/// An integer logit that is larger by 1 means a class that is 2^(1/1024) times as likely.
const LOGIT_FRACTION_BITS: u32 = 10;
/// The real value of one unit of an integer logit.
pub const LOGIT_SCALE: f64 = LN_2 / (1 << LOGIT_FRACTION_BITS) as f64;
/// The integer that stands for a probability of 1.
pub const PROBABILITY_SCALE: u16 = 10_000;
/// Results are clamped to this magnitude, so that the difference of two fits in 32 bits.
const MAX_MAGNITUDE: i64 = (1 << 30) - 1;

/// Computes `(accumulator + bias) × multiplier / 2^shift`, with halves rounded up.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Requantizer {
    pub bias: i32,
    pub multiplier: u16,
    pub shift: u16,
}

impl Requantizer {
    pub fn new(bias: i32, factor: f64) -> Self {
        let compute_multiplier = |shift: u16| (factor * f64::from(shift).exp2()).round();
        let shift = (1..=48).rev().find(|&shift| compute_multiplier(shift) <= f64::from(u16::MAX)).unwrap_or(1);
        Self { bias, multiplier: (compute_multiplier(shift) as u16).max(1), shift }
    }

    pub fn factor(self) -> f64 {
        f64::from(self.multiplier) / f64::from(self.shift).exp2()
    }

    #[inline]
    pub fn requantize_i32(self, accumulator: i32) -> i32 {
        let product = i64::from(accumulator + self.bias) * i64::from(self.multiplier);
        ((product + (1 << (self.shift - 1))) >> self.shift).clamp(-MAX_MAGNITUDE, MAX_MAGNITUDE) as i32
    }

    #[inline]
    pub fn requantize_u8(self, accumulator: i32, zero_point: u8) -> u8 {
        (self.requantize_i32(accumulator) + i32::from(zero_point)).clamp(0, 255) as u8
    }
}

/// Returns the softmax of `max_logit`, the largest of `logits`, out of [`PROBABILITY_SCALE`].
pub fn compute_top_probability(logits: &[i32], max_logit: i32) -> u16 {
    let compute_odds = |gap: u32| {
        // A cubic approximates 2^15 / 2^fraction, and a shift applies the integer part of the exponent.
        let fraction = gap % (1 << LOGIT_FRACTION_BITS);
        let coefficients = [7575, 22660, 32768].into_iter();
        let cubic = coefficients.fold(1300, |inner, term| term - ((fraction * inner) >> LOGIT_FRACTION_BITS));
        cubic >> (gap >> LOGIT_FRACTION_BITS).min(16)
    };
    let total: u32 = logits.iter().map(|&logit| compute_odds((max_logit - logit) as u32)).sum();
    ((u32::from(PROBABILITY_SCALE) * 32768 + total / 2) / total) as u16
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn top_probability_is_within_2e_4_of_float_softmax() {
        for gap in (0..20_000).step_by(7) {
            let expected = 1.0 / (1.0 + 2.0 * (-f64::from(gap) * LOGIT_SCALE).exp());
            let actual = f64::from(compute_top_probability(&[-gap, 0, -gap], 0)) / f64::from(PROBABILITY_SCALE);
            assert!((actual - expected).abs() < 2e-4, "gap {gap}: {actual}, expected {expected}");
        }
    }

    #[test]
    fn requantize_i32_rounds_halves_up() {
        assert_eq!([-4, -2, 0, 2].map(|sum| Requantizer::new(1, 0.5).requantize_i32(sum)), [-1, 0, 1, 2]);
    }

    #[test]
    fn requantize_u8_saturates() {
        assert_eq!([-999, 9, 999].map(|sum| Requantizer::new(1, 0.5).requantize_u8(sum, 100)), [0, 105, 255]);
    }
}
