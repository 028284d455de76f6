//! Inference on one sample at a time, with its channels in the SIMD lanes.

use std::sync::{Mutex, PoisonError};

use dimsight_kernels::{self as kernels, Buffer, SimdLevel, SingleImageConv};
use rayon::prelude::*;

use super::channels_last::{convert_to_channels_last, dispatch_simd, run_per_sample, upsample_nearest};
use super::convert::convert_conv;
use super::window_reduction::reduce_windows;
use crate::backend::InferenceSession;
use crate::error::Result;
use crate::graph::{Activation, Conv, Op, Pool, PoolKind, Shape, ValueId};
use crate::layout::transpose;
use crate::loss::TensorWriter;
use crate::params::Params;
use crate::passes::{AffineParams, FusedGraph, FusedNode};

pub(super) struct SingleImageExecutor {
    graph: FusedGraph,
    kernels: Vec<Kernel>,
    /// The index of the buffer that holds each value.
    buffer_indices: Vec<usize>,
    /// The buffers of earlier calls, whose pages are mapped and may still be cached.
    idle_buffers: Mutex<Vec<Vec<Buffer>>>,
}

enum Kernel {
    Conv(SingleImageConv),
    ChannelAffine(AffineParams),
    Pool(Pool),
    Upsample(usize),
    Add,
    Mul,
}

impl SingleImageExecutor {
    /// If the executor will run only `expected_count` samples, transforming the filters may not be worth its cost.
    pub fn new(simd: SimdLevel, graph: &FusedGraph, params: &Params, expected_count: Option<usize>) -> Self {
        let create_conv = |node: &FusedNode, (conv, input_shape): (Conv, Shape)| {
            // Scaling the packed filters saves a folded copy of the weights.
            let (weight, bias) = node.get_channels_last_weights(params);
            let folded = node.fold_batch_norm(AffineParams { weight: vec![1.0; bias.len()], bias }, params);
            let activation = node.activation.map_or(kernels::Activation::Identity, Into::into);
            let (conv, affine) = (convert_conv(conv, input_shape), [&folded.weight[..], &folded.bias]);
            Kernel::Conv(SingleImageConv::new(simd, conv, &weight, affine, activation, expected_count))
        };
        let create_kernel = |node: &FusedNode| match node.op {
            Op::Conv(conv) => create_conv(node, (conv, node.input_shape)),
            Op::Linear { .. } | Op::RandomProjection { .. } => create_conv(node, node.to_pointwise_conv()),
            Op::BatchNorm { .. } | Op::Activation { .. } | Op::Dropout { .. } | Op::Identity => {
                Kernel::ChannelAffine(node.compute_channels_last_params(params))
            }
            Op::Pool(pool) => Kernel::Pool(pool),
            Op::Upsample { scale } => Kernel::Upsample(scale),
            Op::Add => Kernel::Add,
            Op::Mul => Kernel::Mul,
        };
        Self {
            graph: graph.clone(),
            kernels: graph.nodes.par_iter().with_max_len(1).map(create_kernel).collect(),
            buffer_indices: assign_buffers(graph),
            idle_buffers: Mutex::default(),
        }
    }

    /// The input and the output are in channel, row, column order.
    pub fn compute_output(&self, input: &[f32]) -> Vec<f32> {
        let (output_id, mut output) = (self.graph.outputs[0], Vec::new());
        self.visit_values(input, |id, values| {
            if id == output_id {
                output = transpose(values, self.graph.nodes[id - 1].output_shape.pixel_count(), 1);
            }
        });
        output
    }

    /// Computes the values in order, and passes each to `visit` in row, column, channel order.
    fn visit_values(&self, input: &[f32], mut visit: impl FnMut(ValueId, &[f32]) + Send) {
        let lock_idle = || self.idle_buffers.lock().unwrap_or_else(PoisonError::into_inner);
        let mut buffers = lock_idle().pop().unwrap_or_default();
        buffers.resize_with(self.buffer_indices.iter().max().map_or(0, |index| index + 1), Buffer::default);
        // Outside the thread pool, each node would wait for a thread to wake.
        rayon::scope(|_| {
            buffers[0].resize_for_overwrite(input.len());
            convert_to_channels_last(input, self.graph.input_shape.channels, &mut buffers[0]);
            visit(0, &buffers[0]);
            for ((node, kernel), id) in self.graph.nodes.iter().zip(&self.kernels).zip(1..) {
                let mut output = std::mem::take(&mut buffers[self.buffer_indices[id]]);
                output.resize_for_overwrite(node.output_shape.element_count());
                let inputs =
                    [0, node.inputs.len() - 1].map(|index| &buffers[self.buffer_indices[node.inputs[index]]][..]);
                dispatch_simd(
                    #[inline(always)]
                    || run_kernel(kernel, node, inputs, &mut output),
                );
                visit(id, &output);
                buffers[self.buffer_indices[id]] = output;
            }
        });
        lock_idle().push(buffers);
    }
}

/// Gives each value the buffer that was freed last, starting with buffer 0 for the input.
fn assign_buffers(graph: &FusedGraph) -> Vec<usize> {
    let (mut use_counts, mut indices, mut free_indices, mut buffer_count) =
        (graph.count_uses(), vec![0], Vec::new(), 1);
    for node in &graph.nodes {
        indices.push(free_indices.pop().unwrap_or(buffer_count));
        buffer_count = buffer_count.max(indices[indices.len() - 1] + 1);
        for &input in &node.inputs {
            use_counts[input] -= 1;
            free_indices.extend((use_counts[input] == 0).then_some(indices[input]));
        }
    }
    indices
}

/// Traces samples: the outputs are all values of the graph.
impl InferenceSession<f32, Vec<f32>> for SingleImageExecutor {
    fn preferred_batch_size(&self) -> usize {
        rayon::current_num_threads()
    }

    fn run(&self, sample_count: usize, write_input: TensorWriter) -> Result<Vec<Vec<f32>>> {
        Ok(run_per_sample(self.graph.input_shape, sample_count, write_input, |input| {
            let mut trace = Vec::new();
            self.visit_values(&input, |_, values| trace.push(values.to_vec()));
            trace
        }))
    }
}

/// `second_input` is used only by a node that has two.
#[inline(always)]
fn run_kernel(kernel: &Kernel, node: &FusedNode, [input, second_input]: [&[f32]; 2], output: &mut [f32]) {
    let channels = node.output_shape.channels;
    let floor = if node.activation == Some(Activation::Relu) { 0.0 } else { f32::NEG_INFINITY };
    match *kernel {
        Kernel::Conv(ref conv) => return conv.forward(input, output),
        Kernel::ChannelAffine(ref affine) => {
            for (pixel, values) in output.chunks_mut(channels).zip(input.chunks(channels)) {
                for (((result, value), weight), bias) in
                    pixel.iter_mut().zip(values).zip(&affine.weight).zip(&affine.bias)
                {
                    *result = (value * weight + bias).max(floor);
                }
            }
        }
        Kernel::Pool(pool @ Pool { kind: PoolKind::Average, .. }) => {
            let weight = (pool.resolve_window(node.input_shape).area() as f32).recip();
            reduce_windows(node, pool, input, output, 0.0, move |mean, value| *mean += weight * value);
        }
        Kernel::Pool(pool @ Pool { kind: PoolKind::Max, .. }) => {
            let keep_larger = |max: &mut f32, value| *max = if value > *max { value } else { *max };
            reduce_windows(node, pool, input, output, f32::NEG_INFINITY, keep_larger);
        }
        Kernel::Upsample(scale) => output.copy_from_slice(&upsample_nearest(input, node.input_shape, scale)),
        Kernel::Add => {
            for ((sum, left), right) in output.iter_mut().zip(input).zip(second_input) {
                *sum = (left + right).max(floor);
            }
        }
        Kernel::Mul => {
            for (pixel, values) in output.chunks_mut(channels).zip(input.chunks(channels)) {
                for ((product, value), gate) in pixel.iter_mut().zip(values).zip(second_input) {
                    *product = value * gate;
                }
            }
        }
    }
    if let Some(activation) = node.activation.filter(|&activation| activation != Activation::Relu) {
        output.iter_mut().for_each(|value| *value = activation.apply(*value));
    }
}
