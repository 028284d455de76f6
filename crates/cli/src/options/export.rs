use dimsight::export::{Options, Target};
use dimsight::frame::{Color, Size};

use crate::help::{COLOR_VALUES, create_color_parser, create_enum_parser};

#[derive(clap::Args)]
pub struct ExportOptions {
    /// The export format; each takes raw pixels and includes all preprocessing
    #[arg(long = "to", value_name = "FORMAT", value_parser = create_enum_parser(describe_target))]
    target: Target,
    /// The camera's resolution, from which the export resizes frames [default: any for C, else the model's]
    #[arg(long, value_name = "WxH")]
    size: Option<Size>,
    /// The camera's color channels, for ONNX and TFLite; C accepts either [default: the model's]
    #[arg(long, value_name = "gray|rgb", value_parser = create_color_parser(COLOR_VALUES))]
    color: Option<Color>,
    /// Replace a file that is not an earlier export, and accept an int8 accuracy loss of over two percentage points or
    /// C that exceeds the model's --flash or --ram
    #[arg(long)]
    force: bool,
}

fn describe_target(target: Target) -> &'static str {
    match target {
        Target::Onnx => "ONNX with float32 weights",
        Target::OnnxInt8 => "ONNX with 8-bit weights and activations; requires --data",
        Target::Tflite => {
            "TFLite with 8-bit tensors and builtin operators, for LiteRT and TFLite Micro; requires --data"
        }
        Target::C => "A C99 source file and header, with int8 arithmetic and no heap; requires --data",
    }
}

impl ExportOptions {
    pub fn to_options(&self) -> Options {
        Options { size: self.size, color: self.color, force: self.force, ..Options::new(self.target) }
    }
}
