//! The output and exit code of commands that produce one result for each input file.

use std::path::Path;
use std::process::ExitCode;

use dimsight::convert::ConversionSummary;
use dimsight::error::{Result, SkippedFile};
use serde_json::json;

use crate::console::Console;

pub fn print_conversion_summary(console: &Console, output: &Path, summary: &ConversionSummary) -> Result<ExitCode> {
    console.listener.on_skipped(&summary.skipped);
    let text = format!("Images written to {}: {}", output.display(), summary.written_count);
    console.print_result(json!(summary), text)?;
    Ok(select_exit_code(&summary.skipped))
}

/// Returns failure if a file was skipped, since its result is missing from the output.
pub fn select_exit_code(skipped: &[SkippedFile]) -> ExitCode {
    if skipped.is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
