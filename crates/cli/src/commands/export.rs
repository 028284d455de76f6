use std::iter::once;
use std::path::PathBuf;

use dimsight::data::Data;
use dimsight::error::Result;
use dimsight::export::{
    ExportResult, InputScale, Options, QuantizationAccuracy, TfliteInterface, export, format_license_notice,
};
use dimsight::model::Model;

use crate::console::Console;
use crate::formatting::{format_table, join_items};
use crate::options::{ExportOptions, RecordingFlags};

#[derive(clap::Args)]
#[command(after_help = "Examples:
  dimsight export model.safetensors --to onnx -o model.onnx
  dimsight export model.safetensors --to tflite --data photos/ -o model.tflite
  dimsight export model.safetensors --to c --data photos/ --size 160x120 -o model.c")]
pub struct Arguments {
    /// A classifier's model file, from `train`
    model: PathBuf,
    /// The output file; a C export writes its header to the same directory
    #[arg(short, long, value_name = "PATH")]
    output: PathBuf,
    /// The model's training dataset, or its --real frames; the int8 formats are calibrated on its training images and
    /// evaluated on held-out ones
    #[arg(long)]
    data: Option<PathBuf>,
    #[command(flatten)]
    options: ExportOptions,
    #[command(flatten)]
    recording: RecordingFlags,
}

impl Arguments {
    pub fn run(self, console: &Console) -> Result<()> {
        let model = Model::read(&self.model)?;
        let data = self.data.map(|path| Data::from(path).with_recording_options(self.recording.to_options()));
        let options = Options { data, model_file: Some(self.model), ..self.options.to_options() };
        let result = export(&model, &self.output, &options, console.listener)?;
        let ExportResult { files, flash_bytes, ram_bytes, footprint, accuracy, tflite } = &result;
        let file_names = join_items(files.iter().map(|file| file.display()), " and ");
        let mut text = format!("Wrote {file_names}. {}", format_license_notice(&model));
        if let Some(footprint) = footprint {
            text += &format!("\nIt takes {footprint}, excluding the input frame.");
        } else if let Some((flash_bytes, ram_bytes)) = flash_bytes.zip(*ram_bytes) {
            text += &format!("\nIt takes {flash_bytes} bytes, and at most {ram_bytes} bytes for feature maps.");
        }
        text.extend(tflite.as_ref().map(format_tflite_interface));
        if let Some(accuracy) = accuracy {
            console.listener.on_skipped(&accuracy.skipped);
            text += &format_accuracy(accuracy);
        }
        console.print_result(result.to_json(), text)
    }
}

fn format_tflite_interface(TfliteInterface { input_scales, operators }: &TfliteInterface) -> String {
    let mut scales = input_scales.clone();
    scales.dedup();
    let formulas = scales.iter().map(|InputScale { scale, zero_point }| format!("sample / {scale} {zero_point:+}"));
    format!(
        "\nIts int8 input is {}. Its operators are {}.",
        join_items(formulas, ", and for depth "),
        operators.join(", ")
    )
}

fn format_accuracy(
    QuantizationAccuracy { results, count, split, calibration_images, .. }: &QuantizationAccuracy,
) -> String {
    let rows = results.iter().map(|result| {
        let metrics = [result.top1, result.float_top1, result.agreement].map(|metric| format!("{metric:.2}"));
        once(result.degrade.to_string()).chain(metrics).collect()
    });
    let header = ["degradation", "int8 top-1", "float top-1", "agreement"].map(String::from);
    format!(
        "\nCalibrated on {calibration_images} images, and scored {count} others (split: {split}).\n{}",
        format_table(header, rows)
    )
}
