use std::path::{Path, PathBuf};

use clap::builder::PossibleValue;
use dimsight::data::Data;
use dimsight::error::Result;
use dimsight::job::{self, BenchmarkOptions, EvalOptions, TaskMetrics};
use dimsight::predictor::{LoadedModel, OnnxOptions};
use dimsight::report;

use super::benchmark_table::format_benchmark;
use super::metric_tables::{format_class_table, format_eval_result};
use crate::console::Console;
use crate::help::format_chain_help;
use crate::options::{OnnxFlags, OverwriteOptions, RecordingFlags, parse_chains};

const EXAMPLES: &str = "\
Examples:
  dimsight eval model.safetensors photos/ --degrade blur:1 --degrade blur:3
  dimsight eval resnet.onnx photos/ --classes names.txt --benchmark corruptions";
const BENCHMARK_HELP: &str =
    "ImageNet-C's 15 corruptions at five severities; DATA may also be CIFAR-10-C or ImageNet-C";

#[derive(clap::Args)]
#[command(after_help = format_chain_help(EXAMPLES))]
pub struct Arguments {
    /// A model file from `train`, or a classifier in an .onnx file
    model: PathBuf,
    /// A labeled dataset, or any clean images for a restorer; the test split is used, or all images if there are no
    /// splits. Images that the model trained on are excluded
    data: PathBuf,
    /// Evaluate under this degradation; may be repeated [default: none, and the model's training degradations]
    #[arg(long, value_name = "CHAIN")]
    degrade: Vec<String>,
    /// Also run a benchmark
    #[arg(long, value_name = "NAME", value_parser = [PossibleValue::new("corruptions").help(BENCHMARK_HELP)])]
    benchmark: Option<String>,
    /// A model with the same classes, relative to whose errors the benchmark gives mCE
    #[arg(long, value_name = "MODEL", requires = "benchmark")]
    baseline: Option<PathBuf>,
    /// Accept classes that the model lacks, and count how many of their images it flags as out of distribution
    #[arg(long)]
    unknown: bool,
    /// Also write an HTML report of the model's errors
    #[arg(long, value_name = "FILE.html")]
    report: Option<PathBuf>,
    #[command(flatten)]
    recording: RecordingFlags,
    #[command(flatten)]
    overwrite: OverwriteOptions,
    #[command(flatten)]
    onnx: OnnxFlags,
}

impl Arguments {
    pub fn run(self, console: &Console) -> Result<()> {
        let (chains, listener) = (parse_chains(&self.degrade)?, console.listener);
        let paths = Vec::from_iter(std::iter::once(self.model.as_path()).chain(self.baseline.as_deref()));
        let models = self.read_models(&paths, console)?;
        let data = Data::from(&self.data).with_recording_options(self.recording.to_options());
        let create_output = |path| report::create_output(path, &paths, Some(&data), self.overwrite.force);
        let report_file = self.report.as_deref().map(create_output).transpose()?;
        let options = EvalOptions { chains: &chains, allows_unknown_classes: self.unknown };
        let benchmark = self.benchmark.as_ref().map(|_| BenchmarkOptions { baseline: models.get(1) });
        let result = job::score_loaded_model(&models[0], data, &options, benchmark, listener)?;
        let (mut json, mut sections) = (result.json(), Vec::new());
        match &result.metrics {
            TaskMetrics::Classifier { evaluation } if evaluation.results.is_empty() => {}
            TaskMetrics::Classifier { evaluation } => {
                sections.extend([format_eval_result(&result), format_class_table(evaluation)]);
            }
            TaskMetrics::Restorer { .. } => sections.push(format_eval_result(&result)),
        }
        sections.extend(result.benchmark.as_ref().map(format_benchmark));
        if let Some(file) = report_file {
            let (model_name, data_name) = (self.model.to_string_lossy(), self.data.to_string_lossy());
            let report = result.render_report(&models[0], &model_name, &data_name, listener)?;
            file.write(report.html.as_bytes())?;
            (json["report"], json["report_data"]) = (file.path().display().to_string().into(), report.data);
            sections.push(format!("Wrote {}.", file.path().display()));
        }
        console.print_result(json, sections.join("\n\n"))
    }

    /// If only one of the model and the baseline is an ONNX file, the options for such files are for that one.
    fn read_models(&self, paths: &[&Path], console: &Console) -> Result<Vec<LoadedModel>> {
        let (options, no_options) = (self.onnx.to_options()?, OnnxOptions::default());
        let has_onnx = paths.iter().any(|path| LoadedModel::is_onnx_path(path));
        let select_options = |path| if has_onnx && !LoadedModel::is_onnx_path(path) { &no_options } else { &options };
        paths.iter().map(|path| LoadedModel::read(path, select_options(path), console.listener)).collect()
    }
}
