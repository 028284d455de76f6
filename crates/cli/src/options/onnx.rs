//! The options for a classifier in an ONNX file.

use dimsight::error::Result;
use dimsight::frame::{ResizeMode, Size};
use dimsight::predictor::{OnnxOptions, read_class_names};

use crate::help::{create_enum_parser, describe_resize_mode};

#[derive(clap::Args)]
#[command(next_help_heading = "For an ONNX model from another framework")]
pub struct OnnxFlags {
    /// The name of each output: a file with one on each line, a directory with a subdirectory for each in alphabetical
    /// order, or a list with commas [default: 0, 1 and so on]
    #[arg(long, value_name = "FILE|DIR|A,B")]
    classes: Option<String>,
    /// The input is (sample / 255 - mean) / std [default: 0.485,0.456,0.406 for RGB, and 0 for gray]
    #[arg(long, value_name = "M[,M,M]", value_delimiter = ',')]
    mean: Option<Vec<f32>>,
    /// See --mean [default: 0.229,0.224,0.225 for RGB, and 1 for gray]
    #[arg(long, value_name = "S[,S,S]", value_delimiter = ',')]
    std: Option<Vec<f32>>,
    /// The frame size, if the model takes any
    #[arg(long, value_name = "WxH")]
    size: Option<Size>,
    /// How images of another aspect ratio are fitted to the frame [default: stretch]
    #[arg(long, value_parser = create_enum_parser(describe_resize_mode))]
    resize: Option<ResizeMode>,
}

impl OnnxFlags {
    pub fn to_options(&self) -> Result<OnnxOptions> {
        let classes = self.classes.as_deref().map(read_class_names).transpose()?;
        Ok(OnnxOptions {
            classes,
            mean: self.mean.clone(),
            std: self.std.clone(),
            size: self.size,
            resize: self.resize,
        })
    }
}
