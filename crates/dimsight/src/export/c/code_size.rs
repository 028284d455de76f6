//! Bounds on the code and the stack of the generated C, for gcc 12.2 with `-Os` on a Cortex-M4.
//!
//! The sizes are the tightest that bound 170 random models, and the test on the emulated Cortex-M4 verifies them.

use super::pass::{ActivationKind, KernelKind};
use super::plan::{StreamingPlan, list_intermediate_sizes};
use crate::frame::{Color, ResizeMode, SampleType};
use crate::int8::QuantizedPreprocessor;

/// Register allocation varies with the combination of features, so the bound on the code has this relative margin.
const MARGIN_PERCENT: usize = 2;

/// Returns the sum of the sizes that apply.
fn sum_applicable(sizes: &[(bool, usize)]) -> usize {
    sizes.iter().filter(|(applies, _)| *applies).map(|(_, bytes)| bytes).sum()
}

pub(super) fn estimate_code_bytes(plan: &StreamingPlan, preprocessor: &QuantizedPreprocessor) -> usize {
    let kernel_bytes: usize = plan.collect_kernel_kinds().into_iter().map(estimate_kernel_bytes).sum();
    let bytes = 818 + kernel_bytes + estimate_preprocessing_bytes(plan, preprocessor) + estimate_network_bytes(plan);
    bytes + bytes * MARGIN_PERCENT / 100
}

fn estimate_kernel_bytes(kernel: KernelKind) -> usize {
    match kernel {
        // Every model has these two, so the base size includes them.
        KernelKind::QuantizeInput | KernelKind::Linear => 0,
        KernelKind::LoadPixels => 341,
        KernelKind::ResizeHorizontal => 185,
        KernelKind::ResizeVertical | KernelKind::ReplaceOutliers | KernelKind::LoadDepth => 264,
        KernelKind::CountStuckPixels | KernelKind::Upsample => 110,
        KernelKind::InpaintStuckPixels => 460,
        KernelKind::Filter2d | KernelKind::ComputeLevelShift => 260,
        KernelKind::Conv => 850,
        KernelKind::PatchConv | KernelKind::MaxPool | KernelKind::ChannelAffine => 194,
        KernelKind::DepthwiseConv => 540,
        KernelKind::RandomProjection => 238,
        KernelKind::Multiply => 200,
        KernelKind::PaddedMaxPool => 304,
        KernelKind::AveragePool => 215,
        KernelKind::Add => 170,
    }
}

fn estimate_preprocessing_bytes(plan: &StreamingPlan, preprocessor: &QuantizedPreprocessor) -> usize {
    let (kernels, ops) = (plan.collect_kernel_kinds(), &preprocessor.integer_preprocessor);
    let (format, color_channels) = (ops.format, ops.format.color.channel_count());
    let (is_rgb, has_depth) = (format.color == Color::Rgb, format.depth.is_some());
    let is_wide = color_channels > 0 && plan.sample_type != SampleType::U8;
    let accepts_any_size = color_channels > 0 && plan.input_size.is_none();
    let threshold_count = ops.quantizer().map_or(0, |quantizer| quantizer.thresholds().len());
    let select_by_color = |gray_bytes: usize, rgb_bytes: usize| if is_rgb { rgb_bytes } else { gray_bytes };
    sum_applicable(&[
        (color_channels > 0, if is_wide { 71 * color_channels } else { 241 }),
        (accepts_any_size, select_by_color(568, 666) + 65 * usize::from(is_wide)),
        (plan.downscaler.is_some(), select_by_color(547, 864) + 279 * usize::from(accepts_any_size)),
        (is_rgb && kernels.contains(&KernelKind::ResizeHorizontal), if is_wide { 162 } else { 66 }),
        (is_rgb && kernels.contains(&KernelKind::Filter2d), 188),
        (preprocessor.color_fixed_point.is_some(), 300),
        (preprocessor.depth_fixed_point.is_some(), 171),
        (has_depth, 50 * (list_intermediate_sizes(ops).len() - 1)),
        (ops.quantizer().is_some(), 59 * color_channels + 106 * usize::from(has_depth)),
        (threshold_count > 0, 12 * threshold_count * format.channel_count()),
        (format.resize != ResizeMode::Stretch, 73 + 34 * usize::from(has_depth)),
        (plan.passes.iter().any(|pass| pass.is_frame_statistic), 56),
    ])
}

fn estimate_network_bytes(plan: &StreamingPlan) -> usize {
    let (kernels, activations, network) = (plan.collect_kernel_kinds(), plan.collect_activation_kinds(), plan.network);
    let multiplied_widths = plan.collect_tile_widths(network.has_tiled_linear);
    let requantized_widths = plan.collect_tile_widths(kernels.contains(&KernelKind::DepthwiseConv));
    let input_channels = plan.passes[plan.input_pass].channels;
    sum_applicable(&[
        (true, multiplied_widths.iter().map(|width| 178 + 74 * width).sum()),
        (true, requantized_widths.iter().map(|width| 56 * width).sum()),
        (
            activations.contains(&ActivationKind::HardSwish),
            131 + requantized_widths.iter().map(|width| 52 + 41 * width).sum::<usize>(),
        ),
        (activations.contains(&ActivationKind::Table), 89),
        (network.has_tiled_linear, 24),
        (network.has_grouped_conv, 93),
        (network.has_padded_runs, 174),
        (kernels.contains(&KernelKind::PatchConv), 90 * input_channels),
        (plan.passes.iter().any(|pass| pass.second_input.is_some()), 84),
        (plan.detector.is_some(), 170 + 36 * input_channels),
        (plan.detector.is_some_and(|detector| detector.prototype_bytes > 0), 100),
    ])
}

pub(super) fn estimate_stack_bytes(plan: &StreamingPlan, preprocessor: &QuantizedPreprocessor) -> usize {
    let format = preprocessor.integer_preprocessor.format;
    let has_conv = plan.collect_kernel_kinds().contains(&KernelKind::Conv);
    let resize_bytes = match (format.color, plan.sample_type == SampleType::U8) {
        _ if plan.input_size.is_some() || format.color == Color::None => 0,
        _ if plan.downscaler.is_some() => 440,
        (Color::Rgb, true) => 392,
        (Color::Rgb, false) => 544,
        (_, true) => 296,
        (_, false) => 384,
    };
    let network_bytes = if has_conv || plan.downscaler.is_some() { 336 } else { 240 };
    resize_bytes.max(network_bytes)
        + sum_applicable(&[
            (has_conv, 16),
            (format.depth.is_some(), 24),
            (plan.passes.iter().any(|pass| pass.is_frame_statistic), 24),
            (format.resize == ResizeMode::Crop, 16),
            (preprocessor.color_fixed_point.is_some(), 16),
            (plan.detector.is_some(), 8),
        ])
}
