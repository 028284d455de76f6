//! Activation functions in integers. The C export has the same formulas.

use super::quant_params::QuantParams;
use super::requantizer::Requantizer;
use crate::graph::Activation;

/// Hard-sigmoid and hard-swish are zero below the negative of this value.
pub(super) const GATE_HALF_WIDTH: f32 = 3.0;
/// The weight of the depthwise convolution that computes the gate of a [`ByteHardSwish`].
pub const GATE_WEIGHT: i8 = 127;
/// The number of units of a wide hard-swish's input in one step of its output.
const HARD_SWISH_SUBSTEPS: f64 = 16.0;
/// The magnitude at which that input saturates, as a multiple of the output's range.
const HARD_SWISH_INPUT_RANGE: f32 = 8.0;

/// How hard-swish is computed. Both forms allow a scale for each channel, without which MobileNetV3 fails in int8.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum HardSwishForm {
    /// The input has 16 bits.
    Wide,
    /// The input and the gate are bytes, for runtimes in which every tensor is 8-bit.
    Byte,
}

/// Maps the requantized accumulator to the output byte.
#[derive(Clone, Debug)]
pub enum QuantizedActivation {
    /// Adds the zero point and saturates. With suitable scales, that is also ReLU, ReLU6 or hard-sigmoid.
    Saturate,
    /// [`HardSwishForm::Wide`], with a multiplier for each requantizer.
    HardSwish {
        gate_multipliers: Vec<u16>,
    },
    ByteHardSwish(ByteHardSwish),
    /// Adds `input_zero_point`, saturates, and looks the byte up.
    Table {
        input_zero_point: u8,
        entries: Box<[u8; 256]>,
    },
}

/// [`HardSwishForm::Byte`].
#[derive(Clone, Debug)]
pub struct ByteHardSwish {
    pub input_zero_point: u8,
    /// For each channel, this maps `GATE_WEIGHT × (byte − input_zero_point)` to the gate, out of 255.
    pub gates: Vec<Requantizer>,
    /// This maps `(byte − input_zero_point) × gate` to the output.
    pub product: Requantizer,
}

/// The quantization of a node's output, and the activation that produces it.
pub(super) struct ActivationPlan {
    pub activation: QuantizedActivation,
    pub output: QuantParams,
    /// The real value of one unit of the requantized accumulator, for each channel.
    pub input_scales: Vec<f64>,
}

impl ActivationPlan {
    /// `fit` chooses the quantization for a range in each channel. The ranges are those before and after `function`.
    pub fn new(
        function: Option<Activation>,
        form: HardSwishForm,
        [input_ranges, output_ranges]: [&[[f32; 2]]; 2],
        fit: impl Fn(&[[f32; 2]]) -> QuantParams,
    ) -> Self {
        match function {
            None | Some(Activation::Relu | Activation::Relu6) => Self::from_output(fit(output_ranges), 1.0),
            Some(Activation::HardSigmoid) => Self::from_output(fit(output_ranges), f64::from(2.0 * GATE_HALF_WIDTH)),
            Some(Activation::HardSwish) if form == HardSwishForm::Byte => {
                Self::plan_byte_hard_swish(&fit(&raise_minima(input_ranges, -GATE_HALF_WIDTH)), output_ranges)
            }
            Some(Activation::HardSwish) => {
                // The input must not saturate before the gate closes.
                let widen_range = |(input, &[min, max]): (&[f32; 2], &[f32; 2])| {
                    [min, max.max((-input[0]).min(GATE_HALF_WIDTH) / HARD_SWISH_INPUT_RANGE)]
                };
                let ranges: Vec<_> = input_ranges.iter().zip(output_ranges).map(widen_range).collect();
                let plan = Self::from_output(fit(&ranges), HARD_SWISH_SUBSTEPS.recip());
                let to_multiplier = |scale: &f64| (scale / f64::from(2.0 * GATE_HALF_WIDTH) * 22f64.exp2()).round();
                let gate_multipliers = plan.input_scales.iter().map(|scale| to_multiplier(scale) as u16).collect();
                Self { activation: QuantizedActivation::HardSwish { gate_multipliers }, ..plan }
            }
            Some(Activation::Softplus) => Self::plan_softplus(input_ranges, output_ranges),
        }
    }

    /// Returns a saturating plan in which one unit of the input is `unit_ratio` output steps.
    pub fn from_output(output: QuantParams, unit_ratio: f64) -> Self {
        let input_scales = output.scales.iter().map(|scale| scale * unit_ratio).collect();
        Self { activation: QuantizedActivation::Saturate, output, input_scales }
    }

    fn plan_byte_hard_swish(input: &QuantParams, output_ranges: &[[f32; 2]]) -> Self {
        let output = QuantParams::fit_proportional(output_ranges, &input.scales);
        let create_gate = |scale: &f64| {
            let (unit, half_width) = (scale / f64::from(GATE_WEIGHT), f64::from(GATE_HALF_WIDTH));
            Requantizer::new((half_width / unit).round().min(2e9) as i32, 255.0 * unit / (2.0 * half_width))
        };
        let activation = QuantizedActivation::ByteHardSwish(ByteHardSwish {
            input_zero_point: input.round_zero_points()[0],
            gates: input.scales.iter().map(create_gate).collect(),
            product: Requantizer::new(0, input.scales[0] / 255.0 / output.scales[0]),
        });
        Self { activation, output, input_scales: input.scales.clone() }
    }

    fn plan_softplus(input_ranges: &[[f32; 2]], output_ranges: &[[f32; 2]]) -> Self {
        let output = QuantParams::fit_per_tensor(output_ranges);
        // Every input below this one rounds to the output 0.
        let min_input = (output.scales[0] / 4.0).exp_m1().ln() as f32;
        let input = QuantParams::fit_per_tensor(&raise_minima(input_ranges, min_input));
        let entries = Box::new(std::array::from_fn(|byte| {
            let value = Activation::Softplus.apply(((byte as f64 - input.zero_points[0]) * input.scales[0]) as f32);
            (f64::from(value) / output.scales[0]).round() as u8
        }));
        let activation = QuantizedActivation::Table { input_zero_point: input.round_zero_points()[0], entries };
        Self { activation, output, input_scales: input.scales }
    }
}

impl ByteHardSwish {
    #[inline(always)]
    pub(crate) fn apply(&self, value: i32, channel: usize, zero_point: u8) -> u8 {
        let input_zero_point = i32::from(self.input_zero_point);
        let value = value.clamp(-input_zero_point, 255 - input_zero_point);
        let gate = self.gates[channel].requantize_u8(i32::from(GATE_WEIGHT) * value, 0);
        self.product.requantize_u8(value * i32::from(gate), zero_point)
    }
}

impl QuantizedActivation {
    /// `value` is the requantized accumulator of `channel`, and `zero_point` is that of the output.
    #[inline(always)]
    pub(crate) fn apply(&self, value: i32, channel: usize, zero_point: u8) -> u8 {
        let saturate = |value: i32| value.clamp(0, 255) as u8;
        match self {
            Self::Saturate => saturate(value + i32::from(zero_point)),
            Self::HardSwish { gate_multipliers } => {
                let value = value.clamp(i16::MIN.into(), i16::MAX.into());
                let gate = (((value * i32::from(gate_multipliers[channel])) >> 7) + (1 << 14)).clamp(0, (1 << 15) - 1);
                saturate((value * gate + (i32::from(zero_point) << 19) + (1 << 18)) >> 19)
            }
            Self::ByteHardSwish(hard_swish) => hard_swish.apply(value, channel, zero_point),
            Self::Table { input_zero_point, entries } => {
                entries[usize::from(saturate(value + i32::from(*input_zero_point)))]
            }
        }
    }
}

/// Returns the range of `function` over the inputs from `min` to `max`.
pub(super) fn map_range(function: Option<Activation>, [min, max]: [f32; 2]) -> [f32; 2] {
    let Some(function) = function else { return [min, max] };
    // Hard-swish has its minimum here, and the other functions are monotonic.
    let outputs = [min, max, (-GATE_HALF_WIDTH / 2.0).clamp(min, max)].map(|input| function.apply(input));
    [outputs[0].min(outputs[2]), outputs[0].max(outputs[1])]
}

fn raise_minima(ranges: &[[f32; 2]], floor: f32) -> Vec<[f32; 2]> {
    ranges.iter().map(|range| range.map(|end| end.max(floor))).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_activation_is_within_three_steps_of_float_in_every_channel() {
        use Activation::{HardSigmoid, HardSwish, Relu, Relu6, Softplus};
        let input_ranges = [[-40.0, 30.0], [-0.2, 0.3], [-9.0, -4.0], [-2.0, 5.0]];
        let forms = [Relu, Relu6, HardSigmoid, HardSwish, Softplus].map(|function| (function, HardSwishForm::Wide));
        for (function, form) in forms.into_iter().chain([(HardSwish, HardSwishForm::Byte)]) {
            let output_ranges = input_ranges.map(|range| map_range(Some(function), range));
            let ranges = [&input_ranges[..], &output_ranges];
            let plan = ActivationPlan::new(Some(function), form, ranges, QuantParams::fit_per_channel);
            let (zero_point, offset) = (plan.output.round_zero_points()[0], f32::from(function == HardSigmoid) * 3.0);
            for (channel, [min, max]) in input_ranges.into_iter().enumerate() {
                for input in (0..=200u8).map(|step| min + (max - min) * f32::from(step) / 200.0) {
                    let value = (f64::from(input + offset) / plan.input_scales[channel]).round() as i32;
                    let actual = f64::from(plan.activation.apply(value, channel, zero_point)) - f64::from(zero_point);
                    let expected = f64::from(function.apply(input)) / plan.output.scales[channel];
                    assert!((actual - expected).abs() < 3.0, "{function:?}({input}): {actual}, expected {expected}");
                }
            }
        }
    }
}
