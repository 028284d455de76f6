//! Selects the C kernel of each fused node, and sizes its workspace and its constants.

use dimsight_nn::passes::{FusedGraph, FusedNode};
use dimsight_nn::{Activation, Conv, Op, PoolKind, Shape};

use super::pass::{ActivationKind, KernelKind, Lifetime, PassDescriptor};
use super::tile::{FILTERS_PER_BLOCK, TILE_WIDTH, TileLayout};

/// From this many weights in one linear layer, tiles save enough instructions to justify their code.
const MIN_TILED_LINEAR_WEIGHTS: usize = 2048;
const MAX_PATCH_CONV_FILTERS: usize = 8;
const ACTIVATION_TABLE_LEN: usize = 256;

/// The choices of kernel that apply to a whole network, and the lengths of its tables.
#[derive(Clone, Copy, Default)]
pub(super) struct NetworkPlan {
    /// Whether the only convolution is the small one of `tiny`.
    has_patch_conv: bool,
    pub has_tiled_linear: bool,
    pub has_grouped_conv: bool,
    /// Whether the C function `copy_padded_run` is called.
    pub has_padded_runs: bool,
    /// The weights of each pass are padded to whole words.
    pub weight_count: usize,
    pub requantizer_count: usize,
    pub activation_param_count: usize,
}

impl NetworkPlan {
    pub fn new(graph: &FusedGraph) -> Self {
        let convs: Vec<_> = graph.nodes.iter().filter(|node| matches!(node.op, Op::Conv(_))).collect();
        let is_patch_conv = |node: &FusedNode| {
            let filter_count = node.output_shape.channels;
            node.op == Op::Conv(Conv::new(filter_count, 2, 2))
                && node.inputs == [0]
                && filter_count <= MAX_PATCH_CONV_FILTERS
        };
        let is_large_linear = |node: &FusedNode| {
            matches!(node.op, Op::Linear { .. })
                && node.input_shape.element_count() * node.output_shape.channels >= MIN_TILED_LINEAR_WEIGHTS
        };
        Self {
            has_patch_conv: matches!(convs[..], [conv] if is_patch_conv(conv)),
            has_tiled_linear: graph.nodes.iter().any(is_large_linear),
            ..Self::default()
        }
    }

    /// Completes `pass`, which has the output shape and the inputs of `node`, and reserves its constants.
    pub fn plan_node(&mut self, pass: &mut PassDescriptor, node: &FusedNode) {
        let (input, out_channels) = (node.input_shape, node.output_shape.channels);
        let (kernel, weight_count, requantizer_count) = match node.op {
            Op::Conv(conv) => {
                let (kernel, weight_count) = self.plan_conv(pass, conv, node);
                (kernel, weight_count, out_channels)
            }
            Op::Linear { .. } => (KernelKind::Linear, self.plan_linear(pass, input), out_channels),
            Op::RandomProjection { seed, .. } => {
                pass.set_window(input.height, 1, 0);
                pass.set_workspace(out_channels, Lifetime::Step);
                pass.op_params[0] = seed.cast_signed();
                (KernelKind::RandomProjection, 0, 1)
            }
            Op::BatchNorm { .. } | Op::Activation { .. } | Op::Dropout { .. } | Op::Identity => {
                (KernelKind::ChannelAffine, out_channels, out_channels)
            }
            Op::Pool(pool) => {
                let window = pool.resolve_window(input);
                if window.is_tiled() {
                    [pass.steps_per_row, pass.window_size] = window.kernel_shape;
                } else {
                    pass.set_window(window.kernel_shape[0], window.strides[0], window.pads[0]);
                }
                match pool.kind {
                    PoolKind::Max if window.is_tiled() => (KernelKind::MaxPool, 0, 0),
                    PoolKind::Max => (KernelKind::PaddedMaxPool, 0, 0),
                    PoolKind::Average => {
                        pass.set_workspace(pass.width * out_channels, Lifetime::Row);
                        (KernelKind::AveragePool, 0, 1)
                    }
                }
            }
            Op::Upsample { scale } => {
                pass.window_size = scale;
                (KernelKind::Upsample, 0, 0)
            }
            Op::Add => (KernelKind::Add, 0, 1),
            Op::Mul => (KernelKind::Multiply, 0, 1),
        };
        let (activation, activation_param_count) = match node.activation {
            None | Some(Activation::Relu | Activation::Relu6 | Activation::HardSigmoid) => {
                (ActivationKind::Saturate, 0)
            }
            Some(Activation::HardSwish) => (ActivationKind::HardSwish, requantizer_count),
            Some(Activation::Softplus) => (ActivationKind::Table, ACTIVATION_TABLE_LEN),
        };
        (pass.kernel, pass.activation) = (kernel, activation);
        (pass.weights_offset, pass.requantizers_offset) = (self.weight_count, self.requantizer_count);
        pass.activation_offset = self.activation_param_count;
        self.weight_count += weight_count.next_multiple_of(4);
        self.requantizer_count += requantizer_count;
        self.activation_param_count += activation_param_count;
    }

    /// Returns the kernel and the weight count.
    fn plan_conv(&mut self, pass: &mut PassDescriptor, conv: Conv, node: &FusedNode) -> (KernelKind, usize) {
        let (input, size) = (node.input_shape, conv.kernel_size());
        pass.set_window(size, conv.stride(), conv.window.pads[0]);
        if self.has_patch_conv {
            self.has_padded_runs = input.width % 2 == 1 || input.height % 2 == 1;
            pass.set_workspace(if self.has_padded_runs { pass.width * input.channels + 1 } else { 0 }, Lifetime::Step);
            return (KernelKind::PatchConv, 4 * input.channels * conv.out_channels);
        }
        // The depthwise kernel has one zero point, and the network's input has one for each channel.
        if conv.is_depthwise(input) && node.inputs != [0] {
            pass.set_workspace(2 * size * size + input.channels.next_multiple_of(4), Lifetime::Step);
            return (
                KernelKind::DepthwiseConv,
                (size * size - 1) * input.channels + input.channels.next_multiple_of(4),
            );
        }
        let (layout, tile_width) = (TileLayout::for_conv(conv, input.channels), pass.width.min(TILE_WIDTH));
        let sum_count = tile_width * layout.filter_count.next_multiple_of(4).min(FILTERS_PER_BLOCK);
        let padded_run_bytes =
            if size == 1 { 0 } else { ((tile_width - 1) * conv.stride() + size) * input.channels + 3 };
        let word_count = size + sum_count + layout.count_tile_words(tile_width) + padded_run_bytes.div_ceil(4);
        pass.set_workspace(word_count, Lifetime::Step);
        pass.op_params = [layout.count_quads() as i32, conv.group as i32];
        self.has_padded_runs = true;
        self.has_grouped_conv |= conv.group > 1;
        (KernelKind::Conv, conv.group * layout.count_weights())
    }

    /// Returns the weight count.
    fn plan_linear(self, pass: &mut PassDescriptor, input: Shape) -> usize {
        let layout = TileLayout { run_count: 1, run_bytes: input.width * input.channels, filter_count: pass.channels };
        let (tile_words, row_weight_count) = if self.has_tiled_linear {
            (pass.channels.next_multiple_of(4) + layout.count_tile_words(1), layout.count_weights())
        } else {
            (0, layout.run_bytes * pass.channels)
        };
        pass.steps_per_row = input.height;
        pass.set_workspace(pass.channels + tile_words, Lifetime::Row);
        input.height * row_weight_count
    }
}
