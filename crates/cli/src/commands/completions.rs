use clap::builder::EnumValueParser;
use clap_complete::{Shell, generate};
use dimsight::error::Result;
use serde_json::json;

use crate::console::Console;
use crate::help::{DescribedParser, ValueHelp};

const SHELL_VALUES: &[ValueHelp] = &[
    ("bash", "Bash; save the script in the bash-completion directory"),
    ("elvish", "Elvish; evaluate the script in rc.elv"),
    ("fish", "fish; save the script in its completions directory"),
    ("powershell", "PowerShell; append the script to $PROFILE"),
    ("zsh", "Zsh; save the script as _dimsight in a directory on $fpath"),
];

#[derive(clap::Args)]
#[command(after_help = "Examples:
  dimsight completions bash > ~/.local/share/bash-completion/completions/dimsight
  dimsight completions zsh > ~/.zfunc/_dimsight
  dimsight completions fish > ~/.config/fish/completions/dimsight.fish")]
pub struct Arguments {
    /// The shell for which to generate the script
    #[arg(value_parser = DescribedParser { parser: EnumValueParser::<Shell>::new(), values: SHELL_VALUES })]
    shell: Shell,
}

impl Arguments {
    pub fn run(self, mut root_command: clap::Command, console: &Console) -> Result<()> {
        let mut script = Vec::new();
        generate(self.shell, &mut root_command, "dimsight", &mut script);
        let script = String::from_utf8_lossy(&script);
        console.print_result(json!({ "script": script }), script.trim_end())
    }
}
