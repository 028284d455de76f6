use std::path::PathBuf;
use std::process::ExitCode;

use dimsight::convert;
use dimsight::error::Result;
use dimsight::model::Restorer;

use super::file_summary::print_conversion_summary;
use crate::console::Console;
use crate::options::{OverwriteOptions, TilingOptions};

#[derive(clap::Args)]
#[command(after_help = "Example:\n  dimsight restore denoiser.safetensors frames/ -o restored/")]
pub struct Arguments {
    /// A model file from `train --task restore`
    model: PathBuf,
    /// An image or a directory tree; .dsg files for a gradient restorer
    path: PathBuf,
    /// The output image or directory
    #[arg(short, long, value_name = "PATH")]
    output: PathBuf,
    #[command(flatten)]
    tiling: TilingOptions,
    #[command(flatten)]
    overwrite: OverwriteOptions,
}

impl Arguments {
    pub fn run(self, console: &Console) -> Result<ExitCode> {
        let restorer = Restorer::read(&self.model)?;
        let destination = self.overwrite.create_destination(&self.output, Some(&self.model));
        let summary = convert::restore(&restorer, &self.path, destination, self.tiling.to_tiling(), console.listener)?;
        print_conversion_summary(console, &self.output, &summary)
    }
}
