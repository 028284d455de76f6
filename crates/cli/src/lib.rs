//! The `dimsight` command: argument parsing, progress display and result formatting. The Python package parses its
//! keyword arguments with the same option definitions.

mod cli;
mod commands;
mod console;
mod formatting;
mod help;
pub mod keywords;
pub mod options;
mod terminal;

use std::ffi::OsString;
use std::process::ExitCode;

use clap::Parser;
use dimsight::error::{Error, Result};
use rayon::{ThreadPool, ThreadPoolBuilder};

use cli::Cli;
use console::Console;
use terminal::Terminal;

const MAX_THREADS: usize = 1024;

/// Runs the command line in `arguments`, whose first element is the program name.
pub fn main(arguments: impl IntoIterator<Item = OsString>) -> ExitCode {
    let Cli { command, json, threads, quiet } = Cli::parse_from(arguments);
    let terminal = Terminal::new(json, quiet);
    let console = Console { listener: &terminal, printer: &|json, text| terminal.print_result(json, text) };
    // The command runs on a worker thread, from which dispatching parallel work needs no system call.
    let result = build_thread_pool(threads).and_then(|pool| pool.install(|| command.run(&console)));
    result.unwrap_or_else(|error| match error {
        // Only a closed standard output cancels a command.
        Error::Cancelled => ExitCode::SUCCESS,
        _ => {
            terminal.print_error(&error);
            ExitCode::FAILURE
        }
    })
}

/// Returns a pool of `thread_count` threads, or of one thread per core if it is `None`.
pub fn build_thread_pool(thread_count: Option<usize>) -> Result<ThreadPool> {
    if let Some(count) = thread_count.filter(|count| !(1..=MAX_THREADS).contains(count)) {
        return Err(Error::invalid_argument(format!("--threads must be from 1 to {MAX_THREADS}, got {count}")));
    }
    ThreadPoolBuilder::new().num_threads(thread_count.unwrap_or(0)).build().map_err(|cause| {
        Error::limit_exceeded(format!("cannot start the thread pool ({cause}); lower --threads")).with_source(cause)
    })
}
