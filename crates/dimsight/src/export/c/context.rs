//! The values that the templates read.

use dimsight_nn::quantization::PROBABILITY_SCALE;
use serde_json::{Map, Value, json};

use super::footprint::Footprint;
use super::pass::{KernelKind, MAX_DIMENSION};
use super::pixel_format::list_pixel_formats;
use super::plan::{StreamingPlan, list_intermediate_sizes};
use super::tables::{NetworkTables, list_input_channels};
use super::text::{escape_c_string, to_c_identifier, wrap_comment, wrap_items};
use super::tile::FILTERS_PER_BLOCK;
use crate::detector::FLATTENING_DIVISOR;
use crate::error::Result;
use crate::export::license::format_license_notice;
use crate::export::resize_weights::{compute_rounding_offset, get_fraction_bits};
use crate::frame::{Format, Frame, LUMA_WEIGHTS, Levels, MAX_VALID_SAMPLE, SampleType, Size};
use crate::gradient::DEPTH_THRESHOLD_DIVISOR;
use crate::int8::{Int8, ROUGHNESS_SCALE};
use crate::preprocess::filter::FILTER_SCALE;
use crate::preprocess::inpaint::{INPAINT_KERNEL, MIN_VOTE_THRESHOLD, VOTES_PER_STUCK_FRACTION};

/// The first line of both files. A later export replaces only files that start with it.
pub(crate) const GENERATED_FILE_MARKER: &str = "/* Written by dimsight export. */";

pub(super) fn build_context(
    plan: &StreamingPlan,
    footprint: Footprint,
    int8: &Int8,
    file_stem: &str,
) -> Result<Map<String, Value>> {
    let name = to_c_identifier(file_stem);
    let interface = json!({
        "marker": GENERATED_FILE_MARKER,
        "license_notice": wrap_comment(&format_license_notice(&int8.model)),
        "header_name": format!("{file_stem}.h"),
        "NAME": name.to_uppercase(),
        "name": name,
        "labels": int8.model.description().classes.iter().map(|class| escape_c_string(class)).collect::<Vec<_>>(),
        "footprint": footprint,
        "probability_scale": PROBABILITY_SCALE,
        "kernels": plan.collect_kernel_kinds(),
        "checksum": compute_self_test_checksum(int8, plan.input_size)?,
    });
    let parts = [interface, build_preprocessor_context(int8, plan.input_size), build_table_context(plan, int8)];
    Ok(parts.iter().filter_map(Value::as_object).flat_map(Clone::clone).collect())
}

fn build_preprocessor_context(int8: &Int8, input_size: Option<Size>) -> Value {
    let (preprocessor, training_format) = (&int8.preprocessor, int8.model.description().preprocessor.format);
    let Format { size, color, levels, depth, resize, .. } = preprocessor.integer_preprocessor.format;
    let depth = depth.zip(training_format.depth).map(|(integer_range, Levels { sample, .. })| {
        let type_name = match sample {
            SampleType::U8 => "uint8_t",
            SampleType::U16 => "uint16_t",
            SampleType::F32 => "float",
        };
        json!({ "type": type_name, "sample_bytes": sample.byte_width(), "white": integer_range.white as u16 })
    });
    let (quantizer, is_8_bit) = (preprocessor.integer_preprocessor.quantizer(), levels.sample == SampleType::U8);
    let scaled_thresholds: Option<Vec<_>> =
        quantizer.map(|quantizer| quantizer.scale_thresholds(levels).map(|threshold| threshold as i32).collect());
    json!({
        "training_format": training_format.to_string(),
        "pixel_formats": list_pixel_formats(preprocessor),
        "input_size": input_size.unwrap_or(size),
        "accepts_any_size": input_size.is_none(),
        "resize_mode": resize,
        "max_dimension": MAX_DIMENSION,
        "intermediate_sizes": list_intermediate_sizes(&preprocessor.integer_preprocessor),
        "color_channels": color.channel_count(),
        "sample_bytes": levels.sample.byte_width(),
        "max_sample": if is_8_bit { 255 } else { 65535 },
        "sum_type": if is_8_bit { "int32_t" } else { "int64_t" },
        "fraction_bits": get_fraction_bits(levels.sample),
        "rounding_offset": compute_rounding_offset(levels.sample),
        "black": levels.black as u16,
        "white": levels.white as u16,
        "color_fixed_point": preprocessor.color_fixed_point,
        "depth": depth,
        "depth_fixed_point": preprocessor.depth_fixed_point,
        "depth_threshold_divisor": DEPTH_THRESHOLD_DIVISOR,
        "has_gradient": quantizer.is_some(),
        "thresholds": quantizer.map(|quantizer| quantizer.thresholds().to_vec()),
        "scaled_thresholds": scaled_thresholds,
        "luma_weights": LUMA_WEIGHTS,
        "max_valid_sample_bits": MAX_VALID_SAMPLE.to_bits(),
        "filter_scale": FILTER_SCALE,
        "inpaint_kernel": INPAINT_KERNEL,
        "min_vote_threshold": MIN_VOTE_THRESHOLD,
        "votes_per_stuck_fraction": VOTES_PER_STUCK_FRACTION,
    })
}

fn build_table_context(plan: &StreamingPlan, Int8 { preprocessor, graph, detector, .. }: &Int8) -> Value {
    let (tables, network) = (NetworkTables::new(plan, graph), plan.network);
    let has_depthwise_conv = plan.collect_kernel_kinds().contains(&KernelKind::DepthwiseConv);
    json!({
        "passes": tables.passes,
        "input_pass": plan.input_pass,
        "field_bytes": plan.compute_field_bytes(),
        "weights": wrap_items(tables.weights),
        "requantizers": wrap_items(tables.requantizers.iter().map(|[bias, scale]| format!("{{{bias}, {scale}}}"))),
        "activations": plan.collect_activation_kinds(),
        "activation_params": wrap_items(tables.activation_params),
        "input_channels": list_input_channels(preprocessor),
        "input_zero_points": preprocessor.zero_points,
        "preprocess_weights": wrap_items(&plan.preprocess_weights),
        "level_shift_passes": plan.level_shift_passes,
        "detector": detector,
        "prototypes": wrap_items(detector.iter().flat_map(|detector| &detector.prototypes).flat_map(|prototypes| prototypes.vectors.concat())),
        "roughness_scale": ROUGHNESS_SCALE,
        "flattening_divisor": FLATTENING_DIVISOR,
        "downscaler": plan.downscaler,
        "filters_per_block": FILTERS_PER_BLOCK,
        "conv_tile_widths": plan.collect_tile_widths(false),
        "tile_widths": plan.collect_tile_widths(network.has_tiled_linear),
        "requantized_tile_widths": plan.collect_tile_widths(has_depthwise_conv),
        "has_tiled_linear": network.has_tiled_linear,
        "has_grouped_conv": network.has_grouped_conv,
        "has_padded_runs": network.has_padded_runs,
    })
}

fn compute_self_test_checksum(int8: &Int8, input_size: Option<Size>) -> Result<u32> {
    let format = int8.preprocessor.integer_preprocessor.format;
    let frame = create_test_pattern(Format { size: input_size.unwrap_or(format.size), ..format });
    let logits = int8.compute_logits(&[frame.resize_with_mode(format.size, format.resize)])?;
    Ok(logits.iter().fold(0u32, |checksum, logit| checksum.wrapping_mul(65599).wrapping_add(logit.cast_unsigned())))
}

/// Returns the frame that the C function `sample_test_pattern` generates.
fn create_test_pattern(format: Format) -> Frame {
    let color_ranges =
        (0..format.color.channel_count()).map(|channel| (channel, format.levels.black, format.levels.white));
    let ranges = color_ranges.chain(format.depth.map(|depth| (3, 0.0, depth.white)));
    let values = ranges.flat_map(|(channel, black, white)| {
        (0..format.size.pixel_count()).map(move |index| {
            let (x, y) = (index % format.size.width, index / format.size.width);
            let intensity = (x * (x + 5 * channel) + y * (2 * y + 3) + x * y + 85 * channel) % 256;
            (black as usize + intensity * (white as usize - black as usize) / 255) as f32
        })
    });
    format.frame(values.collect())
}
