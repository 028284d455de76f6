//! The passes of the generated C, with their offsets in scratch memory and in the tables. None depends on the weights.
//!
//! Each pass computes its feature map one row at a time, on demand, into a ring buffer of the rows that are still live.

use std::collections::BTreeSet;

use dimsight_nn::Shape;
use dimsight_nn::passes::FusedGraph;

use super::network_plan::NetworkPlan;
use super::pass::{ActivationKind, KernelKind, Lifetime, PassDescriptor};
use super::resize_table::{Downscaler, build_resize_table};
use super::scratch::allocate_scratch;
use super::tile::list_tile_widths;
use crate::detector::Detector;
use crate::export::resize_weights::ResizeWeights;
use crate::frame::{Format, SampleType, Size};
use crate::preprocess::{LevelCentering, LevelShift, PreprocessOp, Preprocessor};

/// A network with fewer weights omits the downscaler, whose code and RAM would be large beside its own. Without
/// `--size`, the downscaler also needs the code and RAM to compute its weights.
const MIN_WEIGHTS_FOR_DOWNSCALER: usize = 1024;
const MIN_WEIGHTS_FOR_RUNTIME_DOWNSCALER: usize = 16 * 1024;

/// The size of the out-of-distribution detector's prototypes.
#[derive(Clone, Copy)]
pub(super) struct DetectorPlan {
    pub prototype_bytes: usize,
}

#[derive(Default)]
pub(super) struct StreamingPlan {
    /// The only frame size that the program accepts, or `None` if it accepts any.
    pub input_size: Option<Size>,
    pub passes: Vec<PassDescriptor>,
    /// The index of the pass that produces the network's input.
    pub input_pass: usize,
    pub preprocess_weights: Vec<i64>,
    pub downscaler: Option<Downscaler>,
    /// The passes that compute the shifts of the color and of the depth.
    pub level_shift_passes: [Option<usize>; 2],
    pub network: NetworkPlan,
    pub detector: Option<DetectorPlan>,
    pub scratch_word_count: usize,
    pub sample_type: SampleType,
}

/// Returns the sizes that a frame has during preprocessing, from the network's input back to the model's format.
pub(super) fn list_intermediate_sizes(preprocessor: &Preprocessor) -> Vec<Size> {
    let get_size = |op: &PreprocessOp| if let PreprocessOp::Resize { size } = op { Some(*size) } else { None };
    preprocessor.ops.iter().rev().filter_map(get_size).chain([preprocessor.format.size]).collect()
}

impl StreamingPlan {
    /// `preprocessor` must have integer samples. With an `input_size`, passes with precomputed weights resize from it.
    pub fn new(
        preprocessor: &Preprocessor,
        graph: &FusedGraph,
        detector: Option<&Detector>,
        input_size: Option<Size>,
    ) -> Self {
        let (format, mut network) = (preprocessor.format, NetworkPlan::new(graph));
        // The inputs of these passes are value indices until the preprocessing passes are known.
        let mut network_passes = Vec::new();
        for node in &graph.nodes {
            let mut pass = create_pass(KernelKind::default(), Some(node.inputs[0]), node.output_shape, 1);
            pass.second_input = node.inputs.get(1).copied();
            network.plan_node(network_passes.push_mut(pass), node);
        }
        let detector = detector.map(|detector| DetectorPlan {
            prototype_bytes: detector.prototypes.iter().flat_map(|prototypes| &prototypes.vectors).map(Vec::len).sum(),
        });
        let mut plan = Self { input_size, network, detector, sample_type: format.levels.sample, ..Self::default() };
        if format.color.channel_count() > 0 {
            plan.push_load_pass(format);
            preprocessor.ops.iter().for_each(|op| plan.push_color_op(op));
        }
        plan.push_input_passes(preprocessor);
        for pass in network_passes {
            let [input, second_input] = [pass.input, pass.second_input].map(|value| Some(plan.input_pass + value?));
            plan.passes.push(PassDescriptor { input, second_input, ..pass });
        }
        plan.scratch_word_count = allocate_scratch(&mut plan.passes, &plan.preprocess_weights);
        plan
    }

    pub fn collect_kernel_kinds(&self) -> BTreeSet<KernelKind> {
        self.passes.iter().map(|pass| pass.kernel).collect()
    }

    /// Returns the activations that need code.
    pub fn collect_activation_kinds(&self) -> BTreeSet<ActivationKind> {
        self.passes.iter().map(|pass| pass.activation).filter(|&kind| kind != ActivationKind::Saturate).collect()
    }

    /// Returns the tile widths of the convolutions, and 1 if `has_single_pixel_tile` is set.
    pub fn collect_tile_widths(&self, has_single_pixel_tile: bool) -> BTreeSet<usize> {
        let convs = self.passes.iter().filter(|pass| pass.kernel == KernelKind::Conv);
        convs.flat_map(|pass| list_tile_widths(pass.width)).chain(has_single_pixel_tile.then_some(1)).collect()
    }

    /// Returns the size of the narrowest integer type that holds every `field_type` of the pass descriptors.
    pub fn compute_field_bytes(&self) -> usize {
        let NetworkPlan { requantizer_count, activation_param_count, .. } = self.network;
        let pass_fields = self.passes.iter().flat_map(|pass| [pass.width, pass.channels, pass.count_steps()]);
        let mut fields = pass_fields.chain([self.scratch_word_count, requantizer_count, activation_param_count]);
        if fields.all(|field| u16::try_from(field).is_ok()) { 2 } else { 4 }
    }

    fn push_color_pass(&mut self, kernel: KernelKind, input: Option<usize>, shape: Shape) -> &mut PassDescriptor {
        let pass = create_pass(kernel, input, shape, self.sample_type.byte_width());
        self.passes.push_mut(PassDescriptor { weights_offset: self.preprocess_weights.len(), ..pass })
    }

    /// Appends the passes that convert a frame to `format`.
    fn push_load_pass(&mut self, format: Format) {
        let min_weights =
            if self.input_size.is_some() { MIN_WEIGHTS_FOR_DOWNSCALER } else { MIN_WEIGHTS_FOR_RUNTIME_DOWNSCALER };
        let cropped_size = self.input_size.map(|size| format.resize.compute_regions(size, format.size)[0].size);
        self.downscaler = Downscaler::new(format, cropped_size).filter(|_| self.network.weight_count >= min_weights);
        let Size { width, height } = cropped_size.filter(|_| self.downscaler.is_none()).unwrap_or(format.size);
        let channels = format.color.channel_count();
        self.push_color_pass(KernelKind::LoadPixels, None, Shape { channels, height, width });
        let Some(downscaler) = self.downscaler else {
            return self.push_color_op(&PreprocessOp::Resize { size: format.size });
        };
        self.passes[0].set_workspace(downscaler.count_workspace_words(width * channels), Lifetime::Pass);
        if let Some(input_size) = cropped_size {
            let vertical = ResizeWeights::new(input_size.height, height, self.sample_type);
            self.preprocess_weights = downscaler.build_horizontal_table(input_size.width, width);
            self.passes[0].op_params = [self.preprocess_weights.len() as i32, vertical.tap_count as i32];
            self.preprocess_weights.extend(build_resize_table(&vertical));
        }
    }

    fn push_color_op(&mut self, op: &PreprocessOp) {
        let input = self.passes.len() - 1;
        let PassDescriptor { channels, height, width, .. } = self.passes[input];
        let shape = Shape { channels, height, width };
        match op {
            &PreprocessOp::Resize { size: Size { width, height } } => {
                self.push_resize(KernelKind::ResizeHorizontal, shape.width, width, Shape { width, ..shape });
                self.push_resize(KernelKind::ResizeVertical, shape.height, height, Shape { channels, height, width });
            }
            PreprocessOp::ReplaceOutliers(limits) => {
                self.push_color_pass(KernelKind::ReplaceOutliers, Some(input), shape).set_window(3, 1, 1);
                let limits = [limits.low.floor(), limits.high.ceil(), limits.min_change.ceil()];
                self.preprocess_weights.extend(limits.map(|limit| limit.clamp(-1.0, 65536.0) as i64));
            }
            &PreprocessOp::InpaintStuckPixels { vote_threshold, preserve_solid_regions } => {
                self.push_color_pass(KernelKind::CountStuckPixels, Some(input), shape).set_frame_statistic(2);
                let pass = self.push_color_pass(KernelKind::InpaintStuckPixels, Some(input), shape);
                pass.set_window(5, 1, 2);
                pass.op_params = [vote_threshold.into(), preserve_solid_regions.into()];
            }
            PreprocessOp::Filter2d { weights } => {
                let kernel_size = weights.len().isqrt();
                let pass = self.push_color_pass(KernelKind::Filter2d, Some(input), shape);
                pass.set_window(kernel_size, 1, kernel_size / 2);
                pass.set_workspace(kernel_size, Lifetime::Step);
                self.preprocess_weights.extend(weights.iter().map(|&weight| i64::from(weight)));
            }
            // `push_input_passes` implements these.
            PreprocessOp::Gradient { .. } | PreprocessOp::CenterLevels(_) | PreprocessOp::Normalize { .. } => {}
        }
    }

    fn push_resize(&mut self, kernel: KernelKind, input_len: usize, output_len: usize, output_shape: Shape) {
        if input_len == output_len {
            return;
        }
        let weights = ResizeWeights::new(input_len, output_len, self.sample_type);
        let pass = self.push_color_pass(kernel, Some(self.passes.len() - 1), output_shape);
        pass.window_size = weights.tap_count;
        pass.set_workspace(if kernel == KernelKind::ResizeVertical { weights.tap_count } else { 0 }, Lifetime::Step);
        self.preprocess_weights.extend(build_resize_table(&weights));
    }

    /// Appends the pass that reads any depth, and the one that merges it with the color into the network's input.
    fn push_input_passes(&mut self, preprocessor: &Preprocessor) {
        let (shape, radius) = (preprocessor.output_shape(), usize::from(preprocessor.quantizer().is_some()));
        // Each is a pass and its sample size.
        let mut sources = Vec::from_iter(self.passes.len().checked_sub(1).zip(Some(self.sample_type.byte_width())));
        if preprocessor.format.depth.is_some() {
            sources.push((self.passes.len(), 2));
            self.passes.push(create_pass(KernelKind::LoadDepth, None, Shape { channels: 1, ..shape }, 2));
        }
        // The gradient writes its right padding into a spare pixel.
        for &(index, sample_bytes) in &sources {
            let source = &mut self.passes[index];
            source.row_words = ((source.width + radius) * source.channels * sample_bytes).div_ceil(4);
        }
        if let Some(LevelCentering { color, depth }) = preprocessor.level_centering() {
            let source_passes = [sources[0].0, sources[sources.len() - 1].0];
            self.level_shift_passes =
                [0, 1].map(|index| Some(self.push_level_shift([color, depth][index]?, source_passes[index])));
        }
        self.input_pass = self.passes.len();
        let pass = self.passes.push_mut(create_pass(KernelKind::QuantizeInput, Some(sources[0].0), shape, 1));
        pass.second_input = sources.get(1).map(|source| source.0);
        pass.set_window(2 * radius + 1, 1, radius);
        // The detector has two sums for each channel.
        pass.set_workspace(if self.detector.is_some() { 2 * shape.channels } else { 0 }, Lifetime::Frame);
    }

    /// Returns the index of the new pass.
    fn push_level_shift(&mut self, LevelShift { reference, max_shift }: LevelShift, source: usize) -> usize {
        let PassDescriptor { channels, height, width, .. } = self.passes[source];
        let pass = self.push_color_pass(KernelKind::ComputeLevelShift, Some(source), Shape { channels, height, width });
        pass.set_frame_statistic(4);
        pass.op_params = [reference, max_shift].map(|value| value.clamp(-2e5, 2e5) as i32);
        self.passes.len() - 1
    }
}

/// Returns a pass that reads one input row for each output row.
fn create_pass(kernel: KernelKind, input: Option<usize>, shape: Shape, sample_bytes: usize) -> PassDescriptor {
    let Shape { channels, height, width } = shape;
    PassDescriptor {
        kernel,
        input,
        width,
        height,
        channels,
        steps_per_row: 1,
        window_size: 1,
        stride: 1,
        lookahead_rows: 1,
        row_words: (width * channels * sample_bytes).div_ceil(4),
        ..PassDescriptor::default()
    }
}
