//! The global options, the list of commands, and dispatch.

use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};
use dimsight::error::Result;

use crate::commands::{
    carve, completions, decode, degrade, demo, encode, eval, export, info, predict, restore, study, train,
};
use crate::console::Console;

/// Image classifiers for very poor images, trained in minutes on a CPU.
#[derive(Parser)]
#[command(name = "dimsight", bin_name = "dimsight", version)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
    /// Print results as JSON
    #[arg(long, global = true, help_heading = "Global options")]
    pub json: bool,
    /// Number of threads, from 1 to 1024 [default: one per core]
    #[arg(long, global = true, help_heading = "Global options", value_name = "N")]
    pub threads: Option<usize>,
    /// Hide progress and notes; errors and skipped files are still printed
    #[arg(long, global = true, help_heading = "Global options")]
    pub quiet: bool,
}

#[derive(Subcommand)]
pub enum Command {
    /// Train on built-in images with and without a degradation or a fitted camera, and compare the models
    Demo(demo::Arguments),
    /// Train a classifier or a restorer
    Train(Box<train::Arguments>),
    /// Evaluate a model on held-out images
    Eval(eval::Arguments),
    /// Predict the class of each image, or of each frame of a video or a stream
    Predict(predict::Arguments),
    /// Degrade an image, a directory tree or a dataset
    Degrade(degrade::Arguments),
    /// Train a grid of models, or reproduce one of the papers' tables, and tabulate the metrics
    Study(study::Arguments),
    /// Export a classifier as ONNX or C, for other runtimes and microcontrollers
    Export(export::Arguments),
    /// Encode an image or a directory tree as gradient files
    Encode(encode::Arguments),
    /// Decode gradient files to images
    Decode(decode::Arguments),
    /// Apply a restorer to an image or a directory tree
    Restore(restore::Arguments),
    /// Carve a 3D shape (a visual hull) from photos with known cameras
    Carve(Box<carve::Arguments>),
    /// Describe a labeled dataset, a model or a gradient file
    Info(info::Arguments),
    /// Print a shell completion script
    Completions(completions::Arguments),
}

impl Command {
    pub fn run(self, console: &Console) -> Result<ExitCode> {
        match self {
            Self::Demo(arguments) => arguments.run(console)?,
            Self::Train(arguments) => arguments.run(console)?,
            Self::Eval(arguments) => arguments.run(console)?,
            Self::Predict(arguments) => return arguments.run(console),
            Self::Degrade(arguments) => return arguments.run(console),
            Self::Study(arguments) => arguments.run(console)?,
            Self::Export(arguments) => arguments.run(console)?,
            Self::Encode(arguments) => return arguments.run(console),
            Self::Decode(arguments) => return arguments.run(console),
            Self::Restore(arguments) => return arguments.run(console),
            Self::Carve(arguments) => arguments.run(console)?,
            Self::Info(arguments) => arguments.run(console)?,
            Self::Completions(arguments) => arguments.run(Cli::command(), console)?,
        }
        Ok(ExitCode::SUCCESS)
    }
}

#[cfg(test)]
mod tests {
    use clap::builder::StyledStr;
    use clap::{Arg, ValueEnum};
    use clap_complete::Shell;
    use dimsight::degrade::describe_stages;
    use dimsight::train::Net;

    use super::*;
    use crate::help::NET_HELP;

    /// Returns the root command and its subcommands.
    fn list_commands() -> Vec<clap::Command> {
        let mut root = Cli::command();
        root.build();
        root.get_subcommands().chain([&root]).cloned().collect()
    }

    /// A default alone, as in `[default: 2]`, is not a description.
    fn is_description(help: Option<&StyledStr>) -> bool {
        help.is_some_and(|help| help.to_string().starts_with(char::is_alphanumeric))
    }

    fn has_value_name(argument: &Arg, is_match: impl Fn(&str) -> bool) -> bool {
        argument.get_value_names().unwrap_or_default().iter().any(|name| is_match(name))
    }

    #[test]
    fn help_describes_every_command_option_and_value() {
        for command in list_commands() {
            assert!(is_description(command.get_about()), "{command}");
            for argument in command.get_arguments() {
                assert!(is_description(argument.get_help()), "{command} {argument}");
                assert!(!argument.is_hide_possible_values_set(), "{command} {argument}");
                for value in argument.get_possible_values() {
                    assert!(is_description(value.get_help()), "{command} {argument} {}", value.get_name());
                }
            }
        }
    }

    #[test]
    fn value_names_with_alternatives_match_possible_values() {
        // Uppercase names, such as `NAME|LAYERS`, are placeholders.
        let lists_literals = |name: &str| name.contains('|') && name == name.to_lowercase();
        for command in list_commands() {
            for argument in command.get_arguments().filter(|argument| has_value_name(argument, lists_literals)) {
                let values = argument.get_possible_values();
                let names: Vec<_> = values.iter().map(|value| value.get_name()).collect();
                assert!(has_value_name(argument, |name| name == names.join("|")), "{command} {argument}");
            }
        }
    }

    #[test]
    fn help_lists_stages_for_every_command_with_a_chain() {
        let takes_chain = |argument: &Arg| has_value_name(argument, |name| name == "CHAIN");
        let mut commands = list_commands();
        commands.retain(|command| command.get_arguments().any(takes_chain));
        assert!(!commands.is_empty());
        for mut command in commands {
            let help = command.render_long_help().to_string();
            assert!(describe_stages().lines().all(|line| help.contains(line.trim())), "{help}");
        }
    }

    #[test]
    fn completions_help_lists_every_shell() {
        let mut root = Cli::command();
        let help = root.find_subcommand_mut("completions").unwrap().render_long_help().to_string();
        assert!(Shell::value_variants().iter().all(|shell| help.contains(&format!("- {shell}:"))), "{help}");
    }

    #[test]
    fn net_help_example_parses() {
        NET_HELP.rsplit_once("--net ").unwrap().1.parse::<Net>().unwrap();
    }
}
