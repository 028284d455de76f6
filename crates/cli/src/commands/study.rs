use std::path::PathBuf;

use dimsight::error::Result;
use dimsight::study::Study;

use crate::console::Console;
use crate::formatting::{format_skipped_count, join_items};
use crate::options::OverwriteOptions;

#[derive(clap::Args)]
#[command(after_help = "Built-in studies:
  table1       The first paper's Table 1: downsample:2 on CIFAR-10
  table2       Its Table 2: salt-pepper:0.5 on CIFAR-10
  table3       Its Table 3: blur:2:9 on CIFAR-10
  table4       Its Table 4: downsample:8 on SVHN
  table5       Its Table 5: blur:2:9 on SVHN
  six-cases    The second paper: six input types, for several sizes of the tiny network
  ten-classes  The second paper: pixels, full gradients and three levels, on many classes

Example:
  dimsight study table2 --data cifar-10-batches-bin/ -o results/")]
pub struct Arguments {
    /// A study file, or the name of a built-in study
    #[arg(value_name = "FILE.toml|NAME")]
    study: PathBuf,
    /// A labeled dataset, as for `train`
    #[arg(long)]
    data: PathBuf,
    /// The output directory, for run results, the table and the plots; runs with a result there are not repeated
    #[arg(short, long, value_name = "DIR")]
    output: PathBuf,
    /// Run only shard I of N, counting from 1
    #[arg(long, value_name = "I/N")]
    shard: Option<String>,
    /// Validate the study and write the table from the completed runs, without training
    #[arg(long)]
    no_train: bool,
    #[command(flatten)]
    overwrite: OverwriteOptions,
}

impl Arguments {
    pub fn run(self, console: &Console) -> Result<()> {
        let (shard, listener) = (self.shard.as_deref().map(str::parse).transpose()?, console.listener);
        let destination = self.overwrite.create_destination(&self.output, None);
        let study = Study::open(&self.study)?;
        let source = study.open_source(&self.data, listener)?;
        let study = study.prepare(&source, destination, shard, listener)?;
        listener.on_skipped(study.skipped());
        let runs = if self.no_train { Vec::new() } else { study.list_pending_runs() };
        let summary = study.run(&runs, listener, &|name, outcome| listener.on_note(name, &outcome.to_string()))?;
        let text = format!(
            "{}\nRuns trained now: {}. Wrote {}.{}",
            summary.to_markdown(),
            runs.len(),
            join_items(study.list_output_files().iter().map(|file| file.display()), ", "),
            format_skipped_count(" ", study.skipped())
        );
        console.print_result(study.to_json(&summary, runs.len()), text)
    }
}
