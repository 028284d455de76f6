//! The flash, RAM and instructions that the generated C needs on a device.

use std::fmt;

use serde::Serialize;

use super::code_size::{estimate_code_bytes, estimate_stack_bytes};
use super::instructions::estimate_instructions;
use super::pass::KernelKind;
use super::pixel_format::list_pixel_formats;
use super::plan::StreamingPlan;
use crate::frame::{Color, SampleType};
use crate::int8::QuantizedPreprocessor;

/// The sizes of tables and scratch memory are exact. Those of code and stack are bounds for gcc `-Os` on a Cortex-M4.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Footprint {
    /// The constants and the code.
    pub flash_bytes: usize,
    /// The scratch memory and the stack, without the frame.
    pub ram_bytes: usize,
    /// The weights and all other tables.
    pub constant_bytes: usize,
    /// The weights, with their biases and scales.
    pub weight_bytes: usize,
    pub scratch_bytes: usize,
    /// The estimated Cortex-M4 instructions for one frame of the export's size, in RGB565 if it is 8-bit.
    pub instructions: u64,
}

const POINTER_BYTES: usize = 4;
const REQUANTIZER_BYTES: usize = 8;
/// A pass descriptor has this many fields, two more if an activation needs code, two zero points, and three words.
const PASS_FIELD_COUNT: usize = 15;
const INPAINT_KERNEL_BYTES: usize = 5;
/// Each of four tile widths has three functions.
const TILE_FUNCTION_COUNT: usize = 12;

impl Footprint {
    pub(super) fn new(plan: &StreamingPlan, preprocessor: &QuantizedPreprocessor, classes: &[String]) -> Self {
        let (kernels, format) = (plan.collect_kernel_kinds(), preprocessor.integer_preprocessor.format);
        let (network, has_color) = (plan.network, format.color != Color::None);
        let weight_bytes =
            network.weight_count + REQUANTIZER_BYTES * network.requantizer_count + 2 * network.activation_param_count;
        let field_count = PASS_FIELD_COUNT + if plan.collect_activation_kinds().is_empty() { 0 } else { 2 };
        let table_sizes = [
            plan.passes.len() * ((plan.compute_field_bytes() * field_count + 2).next_multiple_of(4) + 12),
            plan.preprocess_weights.len() * if plan.sample_type == SampleType::U8 { 4 } else { 8 },
            kernels.len() * POINTER_BYTES,
            classes.iter().map(|name| POINTER_BYTES + name.len() + 1).sum(),
            if has_color { list_pixel_formats(preprocessor).len() } else { 0 },
            if kernels.contains(&KernelKind::InpaintStuckPixels) { INPAINT_KERNEL_BYTES } else { 0 },
            plan.detector.map_or(0, |detector| detector.prototype_bytes),
            if kernels.contains(&KernelKind::Conv) { TILE_FUNCTION_COUNT * POINTER_BYTES } else { 0 },
        ];
        let constant_bytes = weight_bytes + table_sizes.iter().sum::<usize>();
        let scratch_bytes = 4 * plan.scratch_word_count;
        Self {
            flash_bytes: constant_bytes + estimate_code_bytes(plan, preprocessor),
            ram_bytes: scratch_bytes + estimate_stack_bytes(plan, preprocessor),
            constant_bytes,
            weight_bytes,
            scratch_bytes,
            instructions: estimate_instructions(plan, preprocessor),
        }
    }
}

impl fmt::Display for Footprint {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Self { flash_bytes, ram_bytes, weight_bytes, instructions, .. } = self;
        write!(f, "{flash_bytes} bytes of flash ({weight_bytes} of them weights), {ram_bytes} of RAM, ")?;
        write!(f, "and about {instructions} Cortex-M4 instructions per frame")
    }
}
