//! Estimates the peak memory of training, so that a network that is too large is an error and not an abort.

use dimsight_nn::{Backend, Graph, Node, Op};

use super::param_groups::feeds_batch_norm;
use crate::error::Result;
use crate::memory::check_available_memory;

/// These are the weights, gradients, two optimizer moments, and the weights that validation folds batch norms into.
const RESIDENT_WEIGHT_COPIES: usize = 5;
/// A checkpoint holds the weights and two optimizer moments, as floats and again as the file's bytes.
const CHECKPOINT_WEIGHT_COPIES: usize = 6;
/// Inference holds an input, an output and a shortcut at once.
const INFERENCE_FEATURE_MAPS: usize = 3;
/// This covers small allocations, the rounding of buffers to huge pages, and validation batches of small networks.
const OVERHEAD_BYTES: usize = 64 << 20;
/// Along one axis, the largest Winograd tile has this many points for this many filter taps.
const WINOGRAD_POINTS: usize = 8;
const WINOGRAD_TAPS: usize = 3;
/// The number of values for each channel in a block of transformed tiles.
const TILE_BLOCK_VALUES: usize = 80 * WINOGRAD_POINTS * WINOGRAD_POINTS;

/// Fails unless there is memory to train each of `graphs` in sequence, while the weights of all are kept.
pub(super) fn check_memory(graphs: &[&Graph], batch_size: usize, backend: &dyn Backend) -> Result<()> {
    let peak_bytes = graphs.iter().map(|graph| estimate_peak_bytes(graph, batch_size, backend)).max().unwrap_or(0);
    let weight_bytes = graphs.iter().map(|graph| graph.count_weights() * size_of::<f32>()).sum();
    let hint = "use a smaller --net, --batch or --size, or fewer --threads";
    check_available_memory(peak_bytes.saturating_add(weight_bytes), "training this network", hint)
}

fn estimate_peak_bytes(graph: &Graph, batch_size: usize, backend: &dyn Backend) -> usize {
    let (nodes, thread_count, alignment) = (graph.nodes(), rayon::current_num_threads(), backend.batch_alignment());
    let weight_values = (RESIDENT_WEIGHT_COPIES + CHECKPOINT_WEIGHT_COPIES) * graph.count_weights();
    // The training session and the validation session each hold transformed filters.
    let filter_values = 2 * nodes.iter().map(count_transformed_filter_values).sum::<usize>();
    let scratch_values = nodes.iter().map(|node| count_scratch_values(graph, node)).max().unwrap_or(0);
    let inference_values = INFERENCE_FEATURE_MAPS * graph.find_max_element_count() * alignment;
    let value_count = weight_values + filter_values + thread_count * (scratch_values + inference_values);
    let activation_bytes = batch_size.next_multiple_of(alignment).saturating_mul(graph.estimate_activation_bytes());
    activation_bytes.saturating_add(value_count * size_of::<f32>() + OVERHEAD_BYTES)
}

/// Returns an upper bound. A strided or large filter is split into sub-filters, each of which is transformed.
fn count_transformed_filter_values(node: &Node) -> usize {
    let Op::Conv(conv) = node.op else { return 0 };
    let points_per_axis = match conv.kernel_size().div_ceil(conv.stride()) {
        1 => conv.kernel_size(),
        tap_count => WINOGRAD_POINTS * conv.stride() * tap_count.div_ceil(WINOGRAD_TAPS),
    };
    points_per_axis.pow(2) * node.input_shape.channels * conv.out_channels.next_multiple_of(16)
}

/// Returns the number of values that one thread needs for the backward pass and the optimizer step of `node`.
fn count_scratch_values(graph: &Graph, node: &Node) -> usize {
    let weight_count = node.count_weights();
    // Muon keeps two copies of the weights, and two Gram matrices.
    let uses_muon = matches!(node.op, Op::Conv(_) | Op::Linear { .. }) && feeds_batch_norm(graph, node);
    let optimizer_values = if uses_muon { 2 * (weight_count + node.output_shape.channels.pow(2)) } else { 0 };
    let Op::Conv(conv) = node.op else { return optimizer_values };
    let (kernel_size, stride) = (conv.kernel_size(), conv.stride());
    let sub_filter_count = (stride * kernel_size.div_ceil(stride * WINOGRAD_TAPS)).min(kernel_size).pow(2);
    let tile_values = TILE_BLOCK_VALUES * (sub_filter_count * node.input_shape.channels + conv.out_channels);
    optimizer_values.max(count_transformed_filter_values(node) + tile_values + 2 * weight_count)
}
