//! Runs external tools.

use std::path::Path;
use std::process::Command;

/// Returns the standard output and standard error of `program`, and panics unless it succeeds.
pub fn run_program(directory: &Path, program: &str, arguments: &str) -> String {
    let output = Command::new(program).current_dir(directory).args(arguments.split_whitespace()).output();
    let output =
        output.unwrap_or_else(|cause| panic!("cannot run {program}: {cause}; see .ci/run for what to install"));
    let text = String::from_utf8_lossy_owned([output.stdout, output.stderr].concat());
    assert!(output.status.success(), "{program} {arguments} in {}:\n{text}", directory.display());
    text
}
