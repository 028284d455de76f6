use std::path::PathBuf;
use std::process::ExitCode;

use dimsight::convert;
use dimsight::error::Result;
use dimsight::model::Restorer;

use super::file_summary::print_conversion_summary;
use crate::console::Console;
use crate::options::{OverwriteOptions, TilingOptions};

#[derive(clap::Args)]
#[command(after_help = "Example:\n  dimsight decode photo.dsg -o restored.png")]
pub struct Arguments {
    /// A .dsg file or a directory tree
    path: PathBuf,
    /// The output image or directory
    #[arg(short, long, value_name = "PATH")]
    output: PathBuf,
    /// A model file from `train --task restore --gradient` [default: a built-in restorer]
    #[arg(long, value_name = "MODEL")]
    restorer: Option<PathBuf>,
    /// Render the stored gradient levels instead of restoring the image
    #[arg(long, conflicts_with_all = ["restorer", "tile", "blocks"])]
    levels: bool,
    #[command(flatten)]
    tiling: TilingOptions,
    #[command(flatten)]
    overwrite: OverwriteOptions,
}

impl Arguments {
    pub fn run(self, console: &Console) -> Result<ExitCode> {
        let restorer = self.restorer.as_ref().map(Restorer::read).transpose()?;
        let destination = self.overwrite.create_destination(&self.output, self.restorer.as_deref());
        let summary = if self.levels {
            convert::draw_levels(&self.path, destination, console.listener)?
        } else {
            convert::decode(&self.path, destination, restorer.as_ref(), self.tiling.to_tiling(), console.listener)?
        };
        print_conversion_summary(console, &self.output, &summary)
    }
}
