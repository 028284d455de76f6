use dimsight::convert::Encoding;
use dimsight::error::{Error, Result};
use dimsight::frame::{Color, Size};
use dimsight::gradient::{Coding, Quantizer};

use super::shared::GradientOptions;
use crate::help::{COLOR_VALUES, create_anchors_parser, create_color_parser, create_switch_parser};

#[derive(clap::Args)]
pub struct EncodeOptions {
    #[command(flatten)]
    gradient: GradientOptions,
    /// Whether to store anchors, the means of 5x5 blocks [default: on]
    #[arg(long, value_name = "on|off", value_parser = create_anchors_parser())]
    anchors: Option<bool>,
    /// Resize images before encoding, for example to a model's input size
    #[arg(long, value_name = "WxH")]
    size: Option<Size>,
    /// Convert images to these color channels before encoding [default: no conversion]
    #[arg(long, value_name = "gray|rgb", value_parser = create_color_parser(COLOR_VALUES))]
    color: Option<Color>,
    /// Whether the images are depth maps [default: on for files named x.depth.png or in depth/]
    #[arg(long, value_name = "on|off", value_parser = create_switch_parser(
        "Pixel values are distances, and 0 marks an invalid pixel",
        "Pixel values are intensities",
    ))]
    depth: Option<bool>,
    /// The black and white values of 16-bit images, which scale the thresholds [default: the range of all inputs]
    #[arg(long, value_name = "BLACK,WHITE", value_delimiter = ',')]
    range: Option<Vec<u16>>,
}

impl EncodeOptions {
    pub fn to_encoding(self) -> Result<Encoding> {
        let quantizer = self.gradient.to_quantizer()?.unwrap_or(Quantizer::THREE);
        let range = self.range.map(TryInto::try_into).transpose().map_err(|values: Vec<u16>| {
            Error::invalid_argument(format!("--range takes two numbers, as in 7000,9000, but got {}", values.len()))
        })?;
        Ok(Encoding {
            coding: Coding { quantizer, anchors: self.anchors.unwrap_or(true) },
            size: self.size,
            color: self.color,
            depth: self.depth,
            range,
        })
    }
}
