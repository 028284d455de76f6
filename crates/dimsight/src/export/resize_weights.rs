//! The weights of Pillow's bicubic resize, computed as exact fractions and rounded to fixed point.

use crate::frame::SampleType;

/// Along one axis, each output is a weighted sum of `tap_count` consecutive inputs.
pub(super) struct ResizeWeights {
    pub tap_count: usize,
    /// The index of each output's first input.
    pub start_indices: Vec<usize>,
    /// There are `tap_count` for each output, with [`get_fraction_bits`] fraction bits.
    pub weights: Vec<i64>,
}

/// Pillow uses 22 bits for 8-bit samples. For wider ones it uses `f64`, and 45 bits give the same rounded samples.
pub(super) fn get_fraction_bits(sample_type: SampleType) -> u32 {
    if sample_type == SampleType::U8 { 22 } else { 45 }
}

/// Returns the term to add before truncating a sum: one half, plus the tie-breaking bias of [`SampleType::round`].
pub(super) fn compute_rounding_offset(sample_type: SampleType) -> i64 {
    let one = 1 << get_fraction_bits(sample_type);
    one / 2 + (one >> 24)
}

impl ResizeWeights {
    pub fn new(input_len: usize, output_len: usize, sample_type: SampleType) -> Self {
        // Coordinates are in units of 1 / (2 × output_len) input pixels. The kernel's unit is the larger pixel size.
        let unit = 2 * input_len.max(output_len);
        let find_window = |output: usize| {
            let center = (2 * output + 1) * input_len + output_len;
            center.saturating_sub(2 * unit) / (2 * output_len)..input_len.min((center + 2 * unit) / (2 * output_len))
        };
        let tap_count = (0..output_len).map(|output| find_window(output).len()).max().unwrap_or(0);
        let start_indices: Vec<_> =
            (0..output_len).map(|output| find_window(output).start.min(input_len - tap_count)).collect();
        let weights = start_indices.iter().enumerate().flat_map(|(output, &start)| {
            let compute_weight = move |input: usize| {
                evaluate_cubic_kernel(((2 * input + 1) * output_len).abs_diff((2 * output + 1) * input_len), unit)
            };
            let total: i128 = (start..start + tap_count).map(compute_weight).sum();
            let normalize_weight = move |weight: i128| {
                weight.signum() * (((weight.abs() << (get_fraction_bits(sample_type) + 1)) / total + 1) / 2)
            };
            (start..start + tap_count).map(move |input| normalize_weight(compute_weight(input)) as i64)
        });
        let weights = weights.collect();
        Self { tap_count, start_indices, weights }
    }
}

/// Returns Keys' kernel with a = −0.5 at `distance / unit`, multiplied by 2 × unit³.
fn evaluate_cubic_kernel(distance: usize, unit: usize) -> i128 {
    let (x, one) = (distance as i128, unit as i128);
    match distance / unit {
        0 => (3 * x - 5 * one) * x * x + 2 * one.pow(3),
        1 => (one - x) * (x - 2 * one).pow(2),
        _ => 0,
    }
}

#[cfg(test)]
mod tests {
    use rand::RngExt as _;

    use super::*;
    use crate::frame::{Frame, Levels, Size};
    use crate::random;

    #[test]
    fn fixed_point_weights_match_frame_resize() {
        let rng = &mut random::stream(1, &[]);
        for (input_len, output_len) in (1..=70)
            .chain([96, 128, 240, 256, 320, 640])
            .flat_map(|input_len| [1, 2, 7, 16, 24, 32, 96, 128].map(|output_len| (input_len, output_len)))
        {
            for (sample, max_sample) in [(SampleType::U8, 255), (SampleType::U16, 65535)] {
                let values = (0..input_len * 40).map(|_| rng.random_range(0..=max_sample) as f32).collect();
                let levels = Levels { sample, ..Levels::U8 };
                let frame = Frame { size: Size::new(input_len, 40), channels: 1, levels, values, ..Frame::default() };
                let (table, bits) = (ResizeWeights::new(input_len, output_len, sample), get_fraction_bits(sample));
                let resized = frame.values.chunks(input_len).flat_map(|row| {
                    table.start_indices.iter().zip(table.weights.chunks(table.tap_count)).map(
                        move |(&start, weights)| {
                            let sum: i64 =
                                weights.iter().zip(&row[start..]).map(|(weight, &value)| weight * value as i64).sum();
                            ((sum + compute_rounding_offset(sample)) >> bits).clamp(0, max_sample) as f32
                        },
                    )
                });
                let expected = frame.resize(Size::new(output_len, 40)).values;
                assert!(resized.eq(expected), "{input_len} to {output_len}, {sample}");
            }
        }
    }
}
