//! Option groups that are part of several commands.

use std::path::Path;

use dimsight::data::{LoadOptions, RawFormat, RecordingOptions};
use dimsight::degrade::Chain;
use dimsight::error::Result;
use dimsight::frame::{Color, Size};
use dimsight::fs::Destination;
use dimsight::gradient::Quantizer;
use dimsight::restore::Tiling;

use crate::help::{COLOR_OR_NONE_VALUES, create_color_parser, create_gradient_parser, create_switch_parser};

#[derive(clap::Args)]
pub struct FrameOptions {
    /// The sensor's resolution, to which images are resized [default: the images' size, at most 320 per dimension]
    #[arg(long, value_name = "WxH")]
    size: Option<Size>,
    /// The sensor's color channels [default: gray if every image is gray, otherwise rgb]
    #[arg(long, value_name = "gray|rgb|none", value_parser = create_color_parser(COLOR_OR_NONE_VALUES))]
    color: Option<Color>,
    /// Whether to use depth maps [default: on if the majority of images have one]
    #[arg(long, value_name = "on|off", value_parser = create_switch_parser(
        "Add a depth channel from x.depth.png beside x.png, or from depth/ beside rgb/",
        "Ignore depth maps",
    ))]
    depth: Option<bool>,
    #[command(flatten)]
    recording: RecordingFlags,
}

impl FrameOptions {
    pub fn to_load_options(&self) -> LoadOptions {
        LoadOptions {
            size: self.size,
            color: self.color,
            depth: self.depth,
            recording: self.recording.to_options(),
            ..LoadOptions::default()
        }
    }
}

#[derive(clap::Args)]
pub struct RecordingFlags {
    /// The size and pixel format of headerless frames. FORMAT is gray, gray16le, gray16be, s16le, grayf32le, rgb24,
    /// bgr24, rgb565le, rgb565be, yuyv422, uyvy422, or text for lines of numbers
    #[arg(long, value_name = "WxH:FORMAT")]
    raw: Option<RawFormat>,
    /// Use at most N frames for each second of video [default: 5 in a dataset, and every frame in predict]
    #[arg(long, value_name = "N")]
    fps: Option<f64>,
}

impl RecordingFlags {
    pub fn to_options(&self) -> RecordingOptions {
        RecordingOptions { raw: self.raw, fps: self.fps }
    }
}

#[derive(clap::Args)]
pub struct GradientOptions {
    /// Convert pixels to image gradients of this precision
    #[arg(long, value_name = "3|5|full", value_parser = create_gradient_parser())]
    gradient: Option<String>,
    /// The gradient magnitude that each level must exceed, on a 0 to 255 scale [default: 28, or 12,48 for five levels]
    #[arg(long, value_name = "T[,T]")]
    threshold: Option<String>,
}

impl GradientOptions {
    /// Without `--gradient`, the number of thresholds determines the precision.
    pub fn to_quantizer(&self) -> Result<Option<Quantizer>> {
        let thresholds = self.threshold.as_deref();
        let implied_precision = thresholds.map(|thresholds| if thresholds.contains(',') { "5" } else { "3" });
        let precision = self.gradient.as_deref().or(implied_precision);
        precision.map(|precision| Quantizer::from_options(precision, thresholds)).transpose()
    }
}

/// Chains are parsed after clap, so that an invalid one gives a single-line error.
pub fn parse_chains(texts: &[String]) -> Result<Vec<Chain>> {
    texts.iter().map(|text| text.parse()).collect()
}

#[derive(clap::Args)]
pub struct TilingOptions {
    /// Restore in overlapping N x N tiles; this affects memory use, not the result [default: chosen for each image]
    #[arg(long, value_name = "N")]
    tile: Option<usize>,
    /// Restore in non-overlapping N x N blocks, for comparison with the second paper
    #[arg(long, value_name = "N", conflicts_with = "tile")]
    blocks: Option<usize>,
}

impl TilingOptions {
    pub fn to_tiling(&self) -> Tiling {
        self.blocks.map(Tiling::Blocks).or(self.tile.map(Tiling::Tiles)).unwrap_or_default()
    }
}

#[derive(Clone, Copy, clap::Args)]
pub struct OverwriteOptions {
    /// Replace a file that is not an earlier output of the same kind; an input is never replaced
    #[arg(long)]
    pub force: bool,
}

impl OverwriteOptions {
    /// `model_path` is protected as an input, since the command reads it before the library sees the destination.
    pub fn create_destination(self, path: &Path, model_path: Option<&Path>) -> Destination {
        Destination { path: path.into(), force: self.force, inputs: model_path.into_iter().map(Into::into).collect() }
    }
}
