//! The constants of the generated C that depend on the weights or on calibration.

use dimsight_nn::layout::transpose;
use dimsight_nn::quantization::{QuantizedActivation, QuantizedGraph, QuantizedNode, Requantizer};
use dimsight_nn::{Op, Pool, PoolKind};
use serde::Serialize;

use super::pass::{KernelKind, PassDescriptor};
use super::plan::StreamingPlan;
use super::tile::TileLayout;
use crate::frame::SampleType;
use crate::int8::QuantizedPreprocessor;

#[derive(Default)]
pub(super) struct NetworkTables {
    pub passes: Vec<PassDescriptor>,
    pub weights: Vec<i8>,
    /// Each has a bias and a scale.
    pub requantizers: Vec<[i32; 2]>,
    pub activation_params: Vec<u16>,
}

impl NetworkTables {
    pub fn new(plan: &StreamingPlan, graph: &QuantizedGraph) -> Self {
        let (preprocessing_passes, network_passes) = plan.passes.split_at(plan.input_pass + 1);
        let mut tables = Self { passes: preprocessing_passes.to_vec(), ..Self::default() };
        for (pass, node) in network_passes.iter().zip(&graph.nodes) {
            assert_eq!(
                [pass.weights_offset, pass.requantizers_offset, pass.activation_offset],
                [tables.weights.len(), tables.requantizers.len(), tables.activation_params.len()]
            );
            tables.push_node(pass.clone(), node, graph, plan.network.has_tiled_linear);
        }
        tables
    }

    /// Most C kernels multiply the bytes as they are, so their input zero points are folded into the biases.
    fn push_node(&mut self, mut pass: PassDescriptor, node: &QuantizedNode, graph: &QuantizedGraph, is_tiled: bool) {
        (pass.input_zero_point, pass.output_zero_point) = (node.input_zero_points[0], node.output_zero_point);
        let zero_point = i32::from(pass.input_zero_point);
        let get_second_zero_point = || i32::from(graph.quant_params[node.fused.inputs[1]].round_zero_points()[0]);
        let offset_biases = |offset: i32| node.requantizers.iter().map(|params| params.bias + offset).collect();
        let (weights, biases) = match node.fused.op {
            // The depthwise kernel loads the weights of four channels at once.
            Op::Conv(_) if pass.kernel == KernelKind::DepthwiseConv => {
                let padding = vec![0; pass.channels.next_multiple_of(4) - pass.channels];
                ([&node.weights[..], &padding].concat(), offset_biases(0))
            }
            Op::Conv(conv) if pass.kernel == KernelKind::Conv => {
                let layout = TileLayout::for_conv(conv, node.fused.input_shape.channels);
                let pack_group = |group: usize| {
                    let weights = &node.weights[group * layout.filter_count..];
                    layout.pack_weights(|input, filter| weights[input * pass.channels + filter])
                };
                ((0..conv.group).flat_map(pack_group).collect(), node.fold_zero_points())
            }
            Op::Linear { .. } => (arrange_linear_weights(node, is_tiled), node.fold_zero_points()),
            Op::Conv(_) | Op::BatchNorm { .. } | Op::Activation { .. } | Op::Dropout { .. } | Op::Identity => {
                (transpose(&node.weights, node.weights.len() / pass.channels, 1), node.fold_zero_points())
            }
            Op::RandomProjection { .. } => (Vec::new(), offset_biases(0)),
            Op::Add => {
                let [multiplier, second_multiplier] = node.add_multipliers;
                pass.op_params = node.add_multipliers;
                (Vec::new(), offset_biases(-multiplier * zero_point - second_multiplier * get_second_zero_point()))
            }
            Op::Mul => {
                pass.op_params[0] = get_second_zero_point();
                (Vec::new(), offset_biases(0))
            }
            Op::Pool(pool @ Pool { kind: PoolKind::Average, .. }) => {
                (Vec::new(), offset_biases(-zero_point * pool.resolve_window(node.fused.input_shape).area() as i32))
            }
            Op::Pool(Pool { kind: PoolKind::Max, .. }) | Op::Upsample { .. } => Default::default(),
        };
        match &node.activation {
            QuantizedActivation::Saturate => {}
            QuantizedActivation::HardSwish { gate_multipliers } => self.activation_params.extend(gate_multipliers),
            QuantizedActivation::ByteHardSwish(_) => unreachable!("C is exported with `HardSwishForm::Wide`"),
            QuantizedActivation::Table { input_zero_point, entries } => {
                pass.output_zero_point = *input_zero_point;
                self.activation_params.extend(entries.map(u16::from));
            }
        }
        self.weights.extend(weights);
        self.weights.resize(self.weights.len().next_multiple_of(4), 0);
        self.requantizers
            .extend(node.requantizers.iter().zip(biases).map(|(&params, bias)| [bias, encode_scale(params)]));
        self.passes.push(pass);
    }
}

/// Returns the weights of each input row in turn, as tiles or with the output as their first dimension.
fn arrange_linear_weights(node: &QuantizedNode, is_tiled: bool) -> Vec<i8> {
    let (input, filter_count) = (node.fused.input_shape, node.fused.output_shape.channels);
    let layout = TileLayout { run_count: 1, run_bytes: input.width * input.channels, filter_count };
    let arrange_row = |weights: &[i8]| match is_tiled {
        true => layout.pack_weights(|input, filter| weights[input * filter_count + filter]),
        false => transpose(weights, layout.run_bytes, 1),
    };
    node.weights.chunks(layout.run_bytes * filter_count).flat_map(arrange_row).collect()
}

/// Returns the `scale` of the C type `requantizer`.
fn encode_scale(Requantizer { multiplier, shift, .. }: Requantizer) -> i32 {
    match shift {
        17..=32 => i32::from(multiplier) << (32 - shift),
        33.. if multiplier.trailing_zeros() >= u32::from(shift - 32) => i32::from(multiplier) >> (shift - 32),
        _ => i32::MIN | i32::from(multiplier) << 8 | i32::from(shift),
    }
}

/// A byte of the network's input is `(value × multiplier + offset) >> shift`, saturated.
#[derive(Serialize)]
pub(super) struct InputChannel {
    multiplier: i64,
    offset: i64,
    shift: u32,
    /// Whether that needs 64 bits.
    is_wide: bool,
    /// The byte of each gradient level, from the most negative.
    level_bytes: Vec<u8>,
}

pub(super) fn list_input_channels(preprocessor: &QuantizedPreprocessor) -> Vec<InputChannel> {
    let (format, quantizer) = (preprocessor.integer_preprocessor.format, preprocessor.integer_preprocessor.quantizer());
    let max_level = quantizer.map_or(0, |quantizer| quantizer.thresholds().len() as i32);
    let describe_channel = |(channel, &requantizer): (usize, &Requantizer)| {
        let is_depth = channel == format.color.channel_count();
        let max_magnitude = if format.levels.sample == SampleType::U8 && !is_depth { 2 * 255 } else { 2 * 65535 };
        let Requantizer { bias, multiplier, shift } = requantizer;
        // Without the common factors of 2, the compiler can reduce the usual factor of 1 to a copy.
        let common_bits = multiplier.trailing_zeros().min(shift.into());
        let offset = (i64::from(bias) * i64::from(multiplier) + (1 << (shift - 1))) >> common_bits;
        let multiplier = i64::from(multiplier) >> common_bits;
        let quantize_level = |level| match level {
            0 if is_depth => preprocessor.zero_points[channel],
            _ => requantizer.requantize_u8(level, 0),
        };
        InputChannel {
            multiplier,
            offset,
            shift: u32::from(shift) - common_bits,
            is_wide: shift > 31 || max_magnitude * multiplier + offset.abs() > i32::MAX.into(),
            level_bytes: (-max_level..=max_level).map(quantize_level).collect(),
        }
    };
    preprocessor.requantizers.iter().enumerate().map(describe_channel).collect()
}
