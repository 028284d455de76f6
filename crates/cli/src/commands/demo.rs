use std::fs;
use std::iter::once;
use std::path::PathBuf;

use dimsight::error::{Error, Result};
use dimsight::fs::{AtomicFile, FileKind, NO_INPUTS};
use dimsight::job::camera_demo::{CameraDemoResult, run_camera_demo};
use dimsight::job::demo;
use dimsight::report;
use serde_json::json;

use crate::console::Console;
use crate::formatting::format_table;
use crate::options::OverwriteOptions;

#[derive(clap::Args)]
#[command(after_help = "Example:
  dimsight demo -o my-demo

The images are from Fashion-MNIST (Xiao, Rasul and Vollgraf, 2017; MIT license).")]
pub struct Arguments {
    /// The output directory, for the two models and the report
    #[arg(short, long, value_name = "DIR", default_value = "dimsight-demo")]
    output: PathBuf,
    #[command(flatten)]
    overwrite: OverwriteOptions,
}

impl Arguments {
    pub fn run(self, console: &Console) -> Result<()> {
        fs::create_dir_all(&self.output).map_err(|cause| Error::io(&self.output, cause))?;
        let force = self.overwrite.force;
        let create_model_file = |name| AtomicFile::new(self.output.join(name), FileKind::MODEL, force, NO_INPUTS);
        let model_files = [create_model_file("clean.safetensors")?, create_model_file("degraded.safetensors")?];
        let report_file = report::create_output(&self.output.join("report.html"), &[], None, force)?;
        let runs = demo::run_demo(console.listener)?;
        let (mut rows, mut json_models) = (Vec::new(), Vec::new());
        for (run, file) in runs.iter().zip(&model_files) {
            file.write(&run.model.to_bytes())?;
            let results = &run.evaluation.results;
            let accuracies = results.iter().map(|result| format!("{:.1}%", result.top1));
            rows.push(once(format!("{} images", run.training_condition)).chain(accuracies).collect());
            let path = file.path().display().to_string();
            json_models.push(json!({ "trained_on": run.training_condition, "model": path, "results": results }));
        }
        report_file.write(runs[1].render_report(console.listener)?.as_bytes())?;
        let (evaluation, report_path) = (&runs[0].evaluation, report_file.path().display().to_string());
        let header = ["trained on".into(), "clean".into(), evaluation.results[1].degrade.to_string()];
        let camera = run_camera_demo(console.listener)?;
        let text = format!(
            "Top-1 on {} Fashion-MNIST test images:\n\n{}\n\n\
             Both models are in {}. Open {report_path} to see the second model's errors.\n\n{}",
            evaluation.dataset.len(),
            format_table(header, rows),
            self.output.display(),
            format_camera_result(&camera),
        );
        let json_camera = json!({
            "fitted_degrade": camera.fitted_chain,
            "unfitted_top1": camera.unfitted_top1,
            "fitted_top1": camera.fitted_top1,
        });
        console.print_result(json!({ "models": json_models, "report": report_path, "camera": json_camera }), text)
    }
}

fn format_camera_result(result: &CameraDemoResult) -> String {
    let CameraDemoResult { photo_count, frame_count, fitted_chain, unfitted_top1, fitted_top1 } = result;
    let rows = vec![
        vec![format!("{photo_count} photos"), format!("{unfitted_top1:.1}%")],
        vec![format!("the same, and {frame_count} unlabeled frames (--sensor)"), format!("{fitted_top1:.1}%")],
    ];
    format!(
        "The same test images through a simulated cheap camera:\n\n{}\n\nThe frames gave the chain {fitted_chain}",
        format_table(["trained on".into(), "top-1".into()], rows)
    )
}
