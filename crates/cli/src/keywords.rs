//! Parses keyword arguments from another program with the command's option definitions.

use std::ffi::OsString;
use std::fmt::Display;
use std::sync::Mutex;

use clap::{Args, CommandFactory, FromArgMatches, Parser};
use dimsight::error::{Error, Result};
use dimsight::progress::Listener;
use serde_json::Value;

use crate::cli::Cli;
use crate::console::Console;

/// Name-value pairs such as `("pretrain_layers", "3")`. The value of a boolean flag is `on` or `off`.
pub type Keywords = Vec<(String, OsString)>;

pub fn parse_keywords<T: Args + FromArgMatches>(keywords: Keywords) -> Result<T> {
    let command = T::augment_args(clap::Command::new("dimsight").no_binary_name(true));
    let flags = build_flags(&command, keywords)?;
    command.try_get_matches_from(flags).and_then(|matches| T::from_arg_matches(&matches)).map_err(convert_clap_error)
}

/// Runs the command `name` on the current thread pool, and returns the values that `--json` would print.
pub fn run_command(
    name: &str,
    paths: Vec<OsString>,
    keywords: Keywords,
    listener: &dyn Listener,
) -> Result<Vec<Value>> {
    let root = Cli::command();
    let Some(command) = root.find_subcommand(name) else {
        let names: Vec<_> = root.get_subcommands().map(clap::Command::get_name).collect();
        return Err(Error::invalid_argument(format!("unknown command '{name}'; expected one of {}", names.join(", "))));
    };
    let flags = build_flags(command, keywords)?;
    let arguments = ["dimsight".into(), name.into()].into_iter().chain(flags).chain(["--".into()]).chain(paths);
    let cli = Cli::try_parse_from(arguments).map_err(convert_clap_error)?;
    let results = Mutex::new(Vec::new());
    let printer = &|json, _: &dyn Display| {
        results.lock().expect("no panic occurs under the lock").push(json);
        Ok(())
    };
    // A nonzero exit code means only that files were skipped, and `listener` has received them.
    let _exit_code = cli.command.run(&Console { listener, printer })?;
    Ok(results.into_inner().expect("no panic occurs under the lock"))
}

fn build_flags(command: &clap::Command, keywords: Keywords) -> Result<Vec<OsString>> {
    let mut flags = Vec::new();
    for (keyword, value) in keywords {
        let long_name = keyword.replace('_', "-");
        let Some(option) = command.get_arguments().find(|option| option.get_long() == Some(&long_name)) else {
            let long_names: Vec<_> = command.get_arguments().filter_map(clap::Arg::get_long).collect();
            let expected = long_names.join(", ").replace('-', "_");
            return Err(Error::invalid_argument(format!("unknown option '{keyword}'; expected one of {expected}")));
        };
        if option.get_action().takes_values() {
            flags.push([format!("--{long_name}=").into(), value].into_iter().collect());
        } else if value != "off" {
            flags.push(format!("--{long_name}").into());
        }
    }
    Ok(flags)
}

/// Keeps the first paragraph of clap's message, since the usage text after it does not apply to keywords.
fn convert_clap_error(cause: clap::Error) -> Error {
    let text = cause.to_string();
    let lines = text.trim_start_matches("error: ").lines().take_while(|line| !line.is_empty());
    Error::invalid_argument(lines.map(str::trim).collect::<Vec<_>>().join(" ")).with_source(cause)
}
