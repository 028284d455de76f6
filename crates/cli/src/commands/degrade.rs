use std::path::PathBuf;
use std::process::ExitCode;

use dimsight::convert;
use dimsight::data::LoadOptions;
use dimsight::error::Result;
use dimsight::frame::ResizeMode;

use super::file_summary::print_conversion_summary;
use crate::console::Console;
use crate::help::{create_enum_parser, describe_resize_mode, format_chain_help};
use crate::options::{FrameOptions, OverwriteOptions};

const EXAMPLES: &str = "\
Examples:
  dimsight degrade photos/ --degrade downsample:4,noise:10 -o poor-photos/
  dimsight degrade data.zip --size 32x24 --degrade blur:1 -o frames/    The frames that eval scores";
const SIZE_HELP: &str = "Resize to the sensor's resolution before the degradation, as `train` and `eval` do";

#[derive(clap::Args)]
#[command(after_help = format_chain_help(EXAMPLES), mut_arg("size", |size| size.help(SIZE_HELP)))]
pub struct Arguments {
    /// An image, a directory tree, or any dataset that `train` reads. A dataset is written as SPLIT/CLASS/NAME.png
    path: PathBuf,
    /// The degradation to apply
    #[arg(long, value_name = "CHAIN")]
    degrade: String,
    /// The output image or directory
    #[arg(short, long, value_name = "PATH")]
    output: PathBuf,
    /// The random seed of the degradation
    #[arg(long, value_name = "N", default_value_t)]
    seed: u64,
    #[command(flatten)]
    frame_options: FrameOptions,
    /// How images of another aspect ratio are fitted to --size
    #[arg(long, value_parser = create_enum_parser(describe_resize_mode), default_value_t)]
    resize: ResizeMode,
    #[command(flatten)]
    overwrite: OverwriteOptions,
}

impl Arguments {
    pub fn run(self, console: &Console) -> Result<ExitCode> {
        let chain = self.degrade.parse()?;
        let destination = self.overwrite.create_destination(&self.output, None);
        let options = LoadOptions { seed: self.seed, resize: self.resize, ..self.frame_options.to_load_options() };
        let summary = convert::degrade_data(&self.path, destination, &chain, &options, console.listener)?;
        print_conversion_summary(console, &self.output, &summary)
    }
}
