//! Direct convolution: a matrix product that reads each input patch in place, and writes activated outputs.

use std::ops::Range;

use rayon::prelude::*;

use super::epilogue::{FusedActivation, MIN_TASK_MACS};
use super::packed_weights::PackedWeights;
use super::panel::{Panel, TILE_PIXELS};
use crate::SimdLevel;
use crate::buffer::with_scratch;
use crate::conv::params::ConvParams;

/// The most pixels that are multiplied by one panel of weights before the next panel.
const MAX_BLOCK_PIXELS: usize = 36 * TILE_PIXELS;
/// A block's inputs and outputs of this size stay in the L1 cache from one panel to the next.
const L1_BLOCK_BYTES: usize = 20 << 10;
/// With fewer pixels in a task, loading the weights takes longer than multiplying by them.
const MIN_TASK_PIXELS: usize = 4 * TILE_PIXELS;

pub(super) struct DirectConv {
    simd_level: SimdLevel,
    params: ConvParams,
    weights: PackedWeights,
    /// The bias, zero-padded to a multiple of the panel width.
    bias: Vec<f32>,
    activation: FusedActivation,
}

/// The output, of which parallel tasks write disjoint pixels or panels.
#[derive(Clone, Copy)]
struct SharedOutput(*mut f32);

// SAFETY: no two tasks access the same element.
unsafe impl Sync for SharedOutput {}

impl DirectConv {
    pub fn new(
        simd_level: SimdLevel,
        params: ConvParams,
        weights: &[f32],
        [scales, bias]: [&[f32]; 2],
        activation: FusedActivation,
    ) -> Self {
        let mut weights = PackedWeights::new(simd_level, weights, 1, params.out_channels);
        weights.scale_columns(scales);
        Self { simd_level, params, bias: weights.pad_columns(bias), weights, activation }
    }

    /// The lengths of `input` and `output` must be those of the parameters.
    pub fn forward(&self, input: &[f32], output: &mut [f32]) {
        let ConvParams { input_shape: shape, kernel_size, .. } = self.params;
        if kernel_size == 1 {
            return self.run_tasks(input, output);
        }
        let (row_len, padded_row_len) = (shape.width * shape.channels, self.get_padded_row_len());
        let (padding, padded_height) = (self.params.padding(), shape.height + kernel_size - 1);
        with_scratch([padded_height * padded_row_len], |[padded]| {
            for (y, padded_row) in padded.chunks_mut(padded_row_len).enumerate() {
                let row = input.get(y.wrapping_sub(padding).saturating_mul(row_len)..).unwrap_or_default();
                let (row, start) = (&row[..row_len.min(row.len())], padding * shape.channels);
                padded_row[..start].fill(0.0);
                padded_row[start..][..row.len()].copy_from_slice(row);
                padded_row[start + row.len()..].fill(0.0);
            }
            self.run_tasks(padded, output);
        });
    }

    fn get_padded_row_len(&self) -> usize {
        let ConvParams { input_shape, kernel_size, .. } = self.params;
        (input_shape.width + kernel_size - 1) * input_shape.channels
    }

    /// Gives each thread a range of pixels, so that it reads what it wrote in the previous layer. If there are few
    /// pixels, it also divides the panels.
    fn run_tasks(&self, padded: &[f32], output: &mut [f32]) {
        let (ConvParams { input_shape, kernel_size, .. }, shape) = (self.params, self.params.output_shape());
        assert_eq!(padded.len(), (input_shape.height + kernel_size - 1) * self.get_padded_row_len());
        assert_eq!(output.len(), shape.element_count());
        let (pixel_count, panel_count) = (shape.height * shape.width, self.weights.panel_count());
        let cost = (pixel_count + TILE_PIXELS) * self.params.weight_count();
        let task_count = (cost / MIN_TASK_MACS).clamp(1, rayon::current_num_threads());
        let pixel_parts = (pixel_count / MIN_TASK_PIXELS).clamp(1, task_count);
        let (panel_parts, output) = ((task_count / pixel_parts).min(panel_count), &SharedOutput(output.as_mut_ptr()));
        let get_part =
            |part: usize, part_count: usize, len: usize| part * len / part_count..(part + 1) * len / part_count;
        (0..pixel_parts * panel_parts).into_par_iter().for_each(|task| {
            let pixels = get_part(task / panel_parts, pixel_parts, pixel_count);
            let panels = get_part(task % panel_parts, panel_parts, panel_count);
            // SAFETY: the lengths are asserted above, and the tasks' ranges are disjoint.
            unsafe { self.run_task(padded, *output, pixels, panels) };
        });
    }

    /// # Safety
    /// `padded` and `output` must have the lengths of the parameters, and no other thread may access the outputs.
    unsafe fn run_task(&self, padded: &[f32], output: SharedOutput, pixels: Range<usize>, panels: Range<usize>) {
        let ConvParams { input_shape, out_channels, kernel_size, stride } = self.params;
        let (width, run_stride) = (self.params.output_shape().width, self.get_padded_row_len());
        let (panel_width, pixel_stride) = (self.weights.panel_width, stride * input_shape.channels);
        let pixel_bytes = (stride * pixel_stride + out_channels) * size_of::<f32>();
        // If few pixels fit in the L1 cache, it is better to keep a panel there.
        let block_len = match L1_BLOCK_BYTES / pixel_bytes / TILE_PIXELS * TILE_PIXELS {
            ..MIN_TASK_PIXELS => MAX_BLOCK_PIXELS,
            pixel_count => pixel_count.min(MAX_BLOCK_PIXELS),
        };
        let (mut offsets, mut y, mut x) = ([0; MAX_BLOCK_PIXELS], pixels.start / width, pixels.start % width);
        for first_pixel in pixels.clone().step_by(block_len) {
            let offsets = &mut offsets[..block_len.min(pixels.end - first_pixel)];
            for offset in offsets.iter_mut() {
                *offset = y * stride * run_stride + x * pixel_stride;
                (y, x) = if x + 1 == width { (y + 1, 0) } else { (y, x + 1) };
            }
            for index in panels.clone() {
                let panel = Panel {
                    input: padded.as_ptr(),
                    weights: self.weights.get_panel(index).as_ptr(),
                    bias: self.bias[index * panel_width..][..panel_width].as_ptr(),
                    run_count: kernel_size,
                    run_len: kernel_size * input_shape.channels,
                    run_stride,
                    output_stride: out_channels,
                    column_count: panel_width.min(out_channels - index * panel_width),
                    activation: self.activation,
                };
                unsafe {
                    panel.multiply(
                        self.simd_level,
                        offsets,
                        output.0.add(first_pixel * out_channels + index * panel_width),
                    )
                };
            }
        }
    }
}
