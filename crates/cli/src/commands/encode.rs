use std::path::PathBuf;
use std::process::ExitCode;

use dimsight::convert;
use dimsight::error::Result;
use serde_json::json;

use super::file_summary::select_exit_code;
use crate::console::Console;
use crate::options::{EncodeOptions, OverwriteOptions};

#[derive(clap::Args)]
#[command(after_help = "Without --gradient or --threshold, files have three levels.

Example:
  dimsight encode photos/ --gradient 5 -o gradients/")]
pub struct Arguments {
    /// An image or a directory tree
    path: PathBuf,
    /// The output .dsg file or directory
    #[arg(short, long, value_name = "PATH")]
    output: PathBuf,
    #[command(flatten)]
    options: EncodeOptions,
    #[command(flatten)]
    overwrite: OverwriteOptions,
}

impl Arguments {
    pub fn run(self, console: &Console) -> Result<ExitCode> {
        let encoding = self.options.to_encoding()?;
        let destination = self.overwrite.create_destination(&self.output, None);
        let summary = convert::encode(&self.path, destination, &encoding, console.listener)?;
        console.listener.on_skipped(&summary.files.skipped);
        let text = format!(
            "Files written to {}: {}, in {} bytes, {:.3} bits per pixel.",
            self.output.display(),
            summary.files.written_count,
            summary.byte_count,
            summary.bits_per_pixel
        );
        console.print_result(json!(summary), text)?;
        Ok(select_exit_code(&summary.files.skipped))
    }
}
