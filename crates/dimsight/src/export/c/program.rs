//! Plans a C export, and renders its templates.

use dimsight_nn::Graph;
use dimsight_nn::quantization::fuse_for_quantization;
use minijinja::syntax::SyntaxConfig;
use minijinja::value::Serde;
use minijinja::{Environment, UndefinedBehavior};

use super::context::build_context;
use super::footprint::Footprint;
use super::pass::MAX_DIMENSION;
use super::plan::{StreamingPlan, list_intermediate_sizes};
use crate::detector::Detector;
use crate::error::{Error, Result};
use crate::frame::{Format, Size};
use crate::int8::{Int8, QuantizedPreprocessor};
use crate::model::{ClassifierMetadata, Model};
use crate::preprocess::Preprocessor;

/// Within these limits, the counts and offsets of the generated C fit in 32 bits.
const MAX_PIXELS: usize = 1 << 24;
const MAX_BYTES: usize = 64 << 20;

const HEADER_TEMPLATE: &str = include_str!("templates/model.h.jinja");
const SOURCE_TEMPLATE: &str = concat!(
    include_str!("templates/tables.c.jinja"),
    include_str!("templates/arithmetic.c.jinja"),
    include_str!("templates/input.c.jinja"),
    include_str!("templates/resize.c.jinja"),
    include_str!("templates/downscale.c.jinja"),
    include_str!("templates/preprocess.c.jinja"),
    include_str!("templates/detector.c.jinja"),
    include_str!("templates/quantize_input.c.jinja"),
    include_str!("templates/tile.c.jinja"),
    include_str!("templates/convolution.c.jinja"),
    include_str!("templates/network.c.jinja"),
    include_str!("templates/runtime.c.jinja"),
);

/// The part of a C export that does not depend on the weights.
pub(crate) struct CProgram {
    plan: StreamingPlan,
    pub footprint: Footprint,
}

/// Returns the flash, RAM and instructions that a classifier will need as C, without `--size`, once it is trained under
/// a memory budget. The weights do not affect them.
pub fn estimate_footprint(preprocessor: &Preprocessor, graph: &Graph, classes: &[String]) -> Result<Footprint> {
    Ok(CProgram::plan(preprocessor, graph, classes, Detector::create_placeholder(graph).as_ref(), None)?.footprint)
}

/// Returns what the C export of `model` states without `--size`.
pub fn compute_model_footprint(model: &Model) -> Result<Footprint> {
    Ok(CProgram::new(model, None)?.footprint)
}

impl CProgram {
    /// Without `input_size`, the program accepts frames of any size.
    pub fn new(model: &Model, input_size: Option<Size>) -> Result<Self> {
        let ClassifierMetadata { preprocessor, classes, detector, .. } = model.description();
        Self::plan(preprocessor, model.graph(), classes, detector.as_ref(), input_size)
    }

    fn plan(
        preprocessor: &Preprocessor,
        graph: &Graph,
        classes: &[String],
        detector: Option<&Detector>,
        input_size: Option<Size>,
    ) -> Result<Self> {
        let quantized = QuantizedPreprocessor::new(preprocessor)?;
        let is_too_large = |size: &Size| size.width.max(size.height) > MAX_DIMENSION || size.pixel_count() > MAX_PIXELS;
        if let Some(size) = list_intermediate_sizes(preprocessor).into_iter().chain(input_size).find(is_too_large) {
            return Err(Error::limit_exceeded(format!(
                "size {size} is too large for C, whose limits are {MAX_DIMENSION} pixels in each dimension and \
                 {MAX_PIXELS} in total; use a smaller --size"
            )));
        }
        let Format { size: model_size, resize, .. } = preprocessor.format;
        if let Some(size) = input_size.filter(|&size| resize.compute_regions(size, model_size)[1].size != model_size) {
            return Err(Error::unsupported(format!(
                "the model pads frames to {model_size}, which the C export does not implement for --size {size}; use a \
                 size with the same aspect ratio, or train with --resize crop or stretch"
            )));
        }
        let fused_graph = fuse_for_quantization(graph);
        let plan = StreamingPlan::new(&quantized.integer_preprocessor, &fused_graph, detector, input_size);
        Ok(Self { footprint: Footprint::new(&plan, &quantized, classes), plan })
    }

    pub fn check_size(&self) -> Result<()> {
        let Footprint { flash_bytes, ram_bytes, .. } = self.footprint;
        if flash_bytes.max(ram_bytes) > MAX_BYTES {
            return Err(Error::limit_exceeded(format!(
                "the C export needs {flash_bytes} bytes of flash and {ram_bytes} of RAM, and the limit for each is \
                 {MAX_BYTES}; train with --flash, or use --to onnx-int8"
            )));
        }
        Ok(())
    }

    /// Returns the header, which must be saved as `file_stem.h`, and the source. `int8` must be the planned model.
    pub fn render(&self, int8: &Int8, file_stem: &str) -> Result<[String; 2]> {
        let (context, mut environment) =
            (build_context(&self.plan, self.footprint, int8, file_stem)?, Environment::new());
        let syntax = SyntaxConfig::builder().trim_blocks(true).keep_trailing_newline(true).build();
        environment.set_syntax(syntax.expect("the default delimiters are valid"));
        environment.set_undefined_behavior(UndefinedBehavior::Strict);
        Ok([HEADER_TEMPLATE, SOURCE_TEMPLATE].map(|template| {
            environment.render_str(template, Serde(&context)).expect("the context defines every key of the template")
        }))
    }
}
