//! One pass of the generated C, which computes a feature map one row at a time into a ring buffer.

use serde::Serialize;

/// The largest width or height for which the coordinate arithmetic of the generated C fits in 32 bits.
pub(super) const MAX_DIMENSION: usize = 8192;

/// Selects a C function. The variants before [`Self::QuantizeInput`] output samples, and the rest bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
pub(super) enum KernelKind {
    #[default]
    LoadPixels,
    ResizeHorizontal,
    ResizeVertical,
    ReplaceOutliers,
    CountStuckPixels,
    InpaintStuckPixels,
    Filter2d,
    LoadDepth,
    ComputeLevelShift,
    /// Computes any gradient, and requantizes the result to the network's input.
    QuantizeInput,
    Conv,
    PatchConv,
    DepthwiseConv,
    Linear,
    RandomProjection,
    ChannelAffine,
    Multiply,
    MaxPool,
    PaddedMaxPool,
    AveragePool,
    Upsample,
    Add,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
pub(super) enum ActivationKind {
    #[default]
    Saturate,
    HardSwish,
    Table,
}

/// How long a pass needs the contents of its workspace.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Lifetime {
    #[default]
    Step,
    Row,
    Pass,
    Frame,
}

/// One `pass_descriptor` of `tables.c.jinja`, which documents the fields.
#[derive(Clone, Debug, Default, Serialize)]
pub(super) struct PassDescriptor {
    pub kernel: KernelKind,
    pub input: Option<usize>,
    pub second_input: Option<usize>,
    pub width: usize,
    pub height: usize,
    pub channels: usize,
    pub steps_per_row: usize,
    pub window_size: usize,
    pub stride: usize,
    pub lookahead_rows: usize,
    pub ring_row_count: usize,
    pub row_words: usize,
    pub rows_offset: usize,
    pub workspace_offset: usize,
    pub weights_offset: usize,
    pub requantizers_offset: usize,
    pub activation: ActivationKind,
    pub activation_offset: usize,
    /// The zero points, and the `op_params` that depend on calibration, are set when the program is rendered.
    pub input_zero_point: u8,
    pub output_zero_point: u8,
    pub op_params: [i32; 2],
    #[serde(skip)]
    pub workspace_words: usize,
    #[serde(skip)]
    pub workspace_lifetime: Lifetime,
    /// Whether the pass computes a statistic of the whole frame, and so completes before any later pass starts.
    pub is_frame_statistic: bool,
    /// The steps that one frame takes. Each frame statistic repeats the passes before it.
    #[serde(skip)]
    pub executed_step_count: usize,
}

impl PassDescriptor {
    pub fn set_window(&mut self, window_size: usize, stride: usize, top_padding: usize) {
        (self.window_size, self.stride, self.lookahead_rows) = (window_size, stride, window_size - top_padding);
    }

    pub fn set_workspace(&mut self, word_count: usize, lifetime: Lifetime) {
        (self.workspace_words, self.workspace_lifetime) = (word_count, lifetime);
    }

    pub fn set_frame_statistic(&mut self, word_count: usize) {
        self.set_workspace(word_count, Lifetime::Frame);
        self.is_frame_statistic = true;
    }

    pub fn list_inputs(&self) -> impl Iterator<Item = usize> + Clone + use<> {
        self.input.into_iter().chain(self.second_input)
    }

    pub fn count_steps(&self) -> usize {
        self.height * self.steps_per_row
    }
}
