use std::path::PathBuf;
use std::process::ExitCode;

use dimsight::error::Result;
use dimsight::job::predict::{Prediction, predict_each};
use dimsight::predictor::LoadedModel;
use serde_json::json;

use crate::console::Console;
use crate::options::{OnnxFlags, RecordingFlags};

const EXAMPLES: &str = "\
Examples:
  dimsight predict model.safetensors frame.png more-frames/
  dimsight predict model.safetensors clip.mp4 --fps 2
  dimsight predict model.safetensors - --raw 80x60:gray16le < /dev/ttyACM0";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Arguments {
    /// A classifier's model file from `train`, or an .onnx file
    model: PathBuf,
    /// Images, recordings (video, sensor logs, NumPy or multi-page TIFF), or directories or archives of them; - reads
    /// video, lines of numbers or --raw frames from standard input
    #[arg(required = true, value_name = "PATH")]
    paths: Vec<PathBuf>,
    #[command(flatten)]
    recording: RecordingFlags,
    #[command(flatten)]
    onnx: OnnxFlags,
}

impl Arguments {
    pub fn run(self, console: &Console) -> Result<ExitCode> {
        let model = LoadedModel::read(&self.model, &self.onnx.to_options()?, console.listener)?;
        if let Some(model) = model.as_native() {
            model.as_classifier().map_err(|error| error.in_file(&self.model))?;
        }
        let (options, mut exit_code) = (self.recording.to_options(), ExitCode::SUCCESS);
        let ignored = predict_each(&model, &self.paths, options, console.listener, &mut |outcome| match &outcome {
            Ok(prediction @ Prediction { file, label, probability, out_of_distribution }) => {
                let flag = if *out_of_distribution { "\tout of distribution" } else { "" };
                console.print_result(json!(prediction), format_args!("{file}\t{label}\t{probability:.4}{flag}"))
            }
            Err(file) => {
                exit_code = ExitCode::FAILURE;
                console.listener.on_skipped(std::slice::from_ref(file));
                Ok(())
            }
        })?;
        if !ignored.is_empty() {
            console.listener.on_note("ignored", &ignored.to_string());
        }
        Ok(exit_code)
    }
}
