//! Estimates the instructions that the generated C executes on a Cortex-M4.
//!
//! Each formula follows the loops of a kernel. Its constants are between the counts for gcc 12.2 with `-Os` and `-O2`.

use super::pass::{ActivationKind, KernelKind, PassDescriptor};
use super::plan::{StreamingPlan, list_intermediate_sizes};
use super::tile::{FILTERS_PER_BLOCK, TILE_WIDTH, list_tile_widths};
use crate::frame::SampleType;
use crate::int8::QuantizedPreprocessor;

const CALL_INSTRUCTIONS: f64 = 400.0;
const SCHEDULER_INSTRUCTIONS_PER_STEP: f64 = 75.0;
/// The instructions of `multiply_tile` for one quad of a filter pair, by the tile's width.
const QUAD_INSTRUCTIONS: [f64; TILE_WIDTH] = [10.0, 14.0, 20.0, 26.0];

/// Assumes a frame of the export's size, in RGB565 if it is 8-bit, that has no stuck or outlying pixels.
pub(super) fn estimate_instructions(plan: &StreamingPlan, preprocessor: &QuantizedPreprocessor) -> u64 {
    let estimate_pass = |pass: &PassDescriptor| {
        let source = pass.input.map_or(pass, |input| &plan.passes[input]);
        let step = StepEstimator { plan, preprocessor, pass, source }.estimate_step();
        (step + SCHEDULER_INSTRUCTIONS_PER_STEP) * pass.executed_step_count as f64
    };
    let format = preprocessor.integer_preprocessor.format;
    let sample_count = plan.input_size.unwrap_or(format.size).pixel_count() * format.color.channel_count();
    let min_search = preprocessor.color_fixed_point.map_or(0, |_| 55 * sample_count);
    let prototype_search = plan.detector.map_or(0, |detector| 8 * detector.prototype_bytes);
    (CALL_INSTRUCTIONS + plan.passes.iter().map(estimate_pass).sum::<f64>()) as u64
        + (min_search + prototype_search) as u64
}

fn select_if(condition: bool, instructions: f64) -> f64 {
    if condition { instructions } else { 0.0 }
}

fn count_blocks(count: usize, block_size: usize) -> f64 {
    count.div_ceil(block_size) as f64
}

struct StepEstimator<'a> {
    plan: &'a StreamingPlan,
    preprocessor: &'a QuantizedPreprocessor,
    pass: &'a PassDescriptor,
    /// The pass that it reads, or the pass itself if it reads the frame.
    source: &'a PassDescriptor,
}

impl StepEstimator<'_> {
    /// Returns the mean instructions of one step.
    fn estimate_step(&self) -> f64 {
        let Self { pass, source, .. } = *self;
        let [width, channels, size, steps_per_row] =
            [pass.width, pass.channels, pass.window_size, pass.steps_per_row].map(|value| value as f64);
        let (samples, is_wide) = (width * channels, self.plan.sample_type != SampleType::U8);
        // Kernels without tiles call the general requantizer for hard-swish.
        let hard_swish = select_if(pass.activation == ActivationKind::HardSwish, 55.0);
        let merge_maxima = |pixels: f64| {
            18.0 + (pass.channels / 4) as f64 * (9.0 + 5.6 * pixels) + (pass.channels % 4) as f64 * (9.0 + 8.0 * pixels)
        };
        let kernel = match pass.kernel {
            KernelKind::LoadPixels => self.estimate_load_pixels(),
            KernelKind::ResizeHorizontal if is_wide => {
                50.0 + width * (4.0 + 26.0 * channels + size * (2.0 + 7.5 * channels))
            }
            KernelKind::ResizeHorizontal => 50.0 + width * (11.0 + 4.0 * channels + size * (3.0 + 2.6 * channels)),
            KernelKind::ResizeVertical if is_wide => 40.0 + 30.0 * size + samples * (21.0 + 9.4 * size),
            KernelKind::ResizeVertical => 40.0 + 30.0 * size + samples * (6.0 + 3.5 * size),
            KernelKind::ReplaceOutliers => 60.0 + 24.0 * samples,
            KernelKind::CountStuckPixels => 50.0 + width * (14.0 + 1.5 * channels),
            KernelKind::InpaintStuckPixels => 80.0 + samples * (16.0 + 2.3 * channels),
            KernelKind::Filter2d => {
                40.0 + 35.0 * size + width * (10.0 + 12.0 * channels + size * (16.0 + size * (3.3 + 5.6 * channels)))
            }
            KernelKind::LoadDepth => {
                let resize_count = list_intermediate_sizes(&self.preprocessor.integer_preprocessor).len() - 1;
                let conversion = select_if(self.preprocessor.depth_fixed_point.is_some(), 42.0);
                40.0 + width * (11.0 + conversion + 4.0 * resize_count as f64)
            }
            KernelKind::ComputeLevelShift => 50.0 + 7.0 * samples,
            KernelKind::QuantizeInput => self.estimate_quantize_input(),
            KernelKind::Conv => self.estimate_conv(),
            KernelKind::PatchConv => {
                let in_channels = source.channels as f64;
                let padding = select_if(self.plan.network.has_padded_runs, 80.0 + 4.0 * width * in_channels);
                90.0 + padding + channels * (35.0 + width * (5.0 + 11.0 * in_channels + 2.0 * hard_swish))
            }
            KernelKind::DepthwiseConv => {
                let [rows, columns] = self.count_unpadded_taps();
                let taps = count_blocks(pass.channels, 4) * (13.0 + 14.0 * rows * columns);
                70.0 + 35.0 * size * rows + width * (75.0 + taps + channels * self.estimate_requantization(1))
            }
            KernelKind::Linear => {
                let input_count = source.width * source.channels;
                let (quads, filter_pairs) = (count_blocks(input_count, 4), count_blocks(pass.channels, 2));
                let products = match self.plan.network.has_tiled_linear {
                    true => 40.0 + 6.0 * quads + filter_pairs * (6.0 + 10.75 * quads),
                    false => 5.5 * channels * input_count as f64,
                };
                70.0 + products + channels * (12.0 + (55.0 + hard_swish / 4.0) / steps_per_row)
            }
            KernelKind::RandomProjection => {
                60.0 + 55.0 * channels
                    + (source.width * source.height * source.channels) as f64 * (30.0 + 9.5 * channels)
            }
            KernelKind::ChannelAffine => 60.0 + channels * (30.0 + width * (15.0 + hard_swish)),
            KernelKind::Multiply => 60.0 + channels * (36.0 + 16.0 * width),
            KernelKind::MaxPool => 70.0 + width * merge_maxima(size) + 0.8 * samples / steps_per_row,
            KernelKind::PaddedMaxPool => {
                let [rows, columns] = self.count_unpadded_taps();
                60.0 + 0.8 * samples + rows * (30.0 + width * (12.0 + merge_maxima(columns)))
            }
            KernelKind::AveragePool => 80.0 + 8.0 * width + samples * (7.0 + 5.0 * size + 16.0 / steps_per_row),
            KernelKind::Upsample => 50.0 + 13.4 * samples,
            KernelKind::Add => 80.0 + samples * (15.0 + hard_swish),
        };
        kernel + select_if(pass.activation == ActivationKind::Table, 40.0 + 8.0 * samples / steps_per_row)
    }

    fn estimate_load_pixels(&self) -> f64 {
        let (format, is_rgb) = (self.preprocessor.integer_preprocessor.format, self.pass.channels == 3);
        let (width, channels) = (self.pass.width as f64, self.pass.channels as f64);
        if let Some((downscaler, input_size)) = self.plan.downscaler.zip(self.plan.input_size) {
            let frame = format.resize.compute_regions(input_size, format.size)[0].size;
            let [per_pixel, per_tap, per_output] = if is_rgb { [7.0, 4.5, 55.0] } else { [13.5, 3.75, 31.0] };
            let row =
                250.0 + per_pixel * frame.width as f64 + width * (per_tap * downscaler.tap_count as f64 + per_output);
            return row * frame.height as f64 / self.pass.height as f64 + 8.0 * width * channels;
        }
        let per_pixel = match (self.preprocessor.color_fixed_point, self.plan.sample_type) {
            (Some(_), _) => 52.0 * channels + 6.0,
            (None, SampleType::U8) => 10.7 + 2.6 * channels,
            (None, SampleType::U16 | SampleType::F32) => 4.0 + 5.7 * channels,
        };
        60.0 + width * per_pixel
    }

    fn estimate_quantize_input(&self) -> f64 {
        let ops = &self.preprocessor.integer_preprocessor;
        let (has_gradient, [color_shift, depth_shift]) = (ops.quantizer().is_some(), self.plan.level_shift_passes);
        let per_color_sample = 3.5
            + select_if(has_gradient, 10.0)
            + select_if(self.plan.sample_type != SampleType::U8, 5.0)
            + select_if(color_shift.is_some(), 5.0);
        let per_depth_sample = 13.0 + select_if(has_gradient, 17.0) + select_if(depth_shift.is_some(), 6.0);
        let per_pixel = 2.0
            + per_color_sample * ops.format.color.channel_count() as f64
            + select_if(ops.format.depth.is_some(), per_depth_sample)
            + select_if(self.plan.detector.is_some(), 9.0 * self.pass.channels as f64);
        50.0 + select_if(has_gradient, 60.0) + per_pixel * self.pass.width as f64
    }

    fn estimate_conv(&self) -> f64 {
        let Self { pass, source, .. } = *self;
        let [quad_count, group_count] = pass.op_params.map(|param| param as usize);
        let (size, filter_count) = (pass.window_size, pass.channels / group_count);
        let (run_count, run_bytes) = if group_count == 1 {
            (size, size * source.channels)
        } else {
            (size * size, source.channels / group_count)
        };
        let (padding, rows) = (size - pass.lookahead_rows, self.count_unpadded_taps()[0]);
        let estimate_tile = |(index, width): (usize, usize)| {
            let (start, pixel_count) = (index * TILE_WIDTH * pass.stride, (width - 1) * pass.stride + size);
            let is_at_edge = start < padding || start + pixel_count > source.width + padding;
            let copy = 55.0 + (pixel_count * source.channels) as f64;
            let packing = 70.0
                + 8.0 * size as f64
                + run_count as f64 * (14.0 + count_blocks(run_bytes, 4) * (3 + 3 * width) as f64)
                + copy * (size as f64 - select_if(!is_at_edge, rows));
            let filter_pair =
                6.0 + quad_count as f64 * QUAD_INSTRUCTIONS[width - 1] + 3.0 * count_blocks(quad_count, 4);
            packing
                + count_blocks(filter_count, FILTERS_PER_BLOCK) * 85.0
                + count_blocks(filter_count, 2) * filter_pair
                + filter_count as f64 * self.estimate_requantization(width)
        };
        let tiles: f64 = list_tile_widths(pass.width).enumerate().map(estimate_tile).sum();
        55.0 + 28.0 * size as f64 + group_count as f64 * tiles
    }

    /// Returns the instructions for one channel of a tile.
    fn estimate_requantization(&self, tile_width: usize) -> f64 {
        let is_hard_swish = self.pass.activation == ActivationKind::HardSwish;
        let [per_channel, per_pixel] = if is_hard_swish { [9.0, 12.3] } else { [4.5, 5.2] };
        // Networks with depthwise layers have a scale for each channel, and a few of those need `correct_tile`.
        let has_channel_scales = self.plan.passes.iter().any(|pass| pass.kernel == KernelKind::DepthwiseConv);
        per_channel + per_pixel * tile_width as f64 + select_if(has_channel_scales, 2.0 + 1.3 * tile_width as f64)
    }

    /// Returns the mean number of rows, and of columns, that a window has inside its input.
    fn count_unpadded_taps(&self) -> [f64; 2] {
        let Self { pass, source, .. } = *self;
        [(pass.height, source.height), (pass.width, source.width)].map(|(output_len, input_len)| {
            let ends = (0..output_len).map(|output| output * pass.stride + pass.lookahead_rows);
            let total: usize = ends.map(|end| end.min(input_len) - end.saturating_sub(pass.window_size)).sum();
            total as f64 / output_len as f64
        })
    }
}
