use std::path::PathBuf;

use dimsight::data::Data;
use dimsight::error::Result;
use dimsight::job::{self, Order, TrainResult};
use dimsight::model::AnyModel;

use super::metric_tables::format_eval_result;
use crate::console::Console;
use crate::formatting::format_skipped_count;
use crate::help::format_chain_help;
use crate::options::TrainOptions;

const EXAMPLES: &str = "Example:\n  dimsight train photos/ --degrade blur:0..2,noise:10 -o model.safetensors";

#[derive(clap::Args)]
#[command(after_help = format_chain_help(EXAMPLES))]
pub struct Arguments {
    /// The dataset: one directory per class, of images, video or sensor logs; a labels table; a labeling tool's export;
    /// NumPy, Parquet, CIFAR, SVHN or IDX files; a zip or tar of any of these; or cifar10, svhn, mnist or
    /// fashion-mnist, which are downloaded. A restorer also accepts any directory of images
    data: PathBuf,
    /// The output model file
    #[arg(short, long, value_name = "MODEL")]
    output: PathBuf,
    /// Labeled frames from the sensor; they are never degraded, and they alone determine the input size and the
    /// validation and test splits
    #[arg(long, value_name = "DATA")]
    real: Option<PathBuf>,
    #[command(flatten)]
    options: TrainOptions,
}

impl Arguments {
    pub fn run(self, console: &Console) -> Result<()> {
        let model_path = self.output.display().to_string();
        let request = Order { real: self.real.map(Data::from), output: Some(self.output), ..self.options.to_order()? };
        let result = job::train(self.data, request, console.listener)?;
        let TrainResult { model, seconds, images_per_second, skipped, test, .. } = &result;
        let mut text = format!(
            "Wrote {model_path}: {} parameters, trained in {seconds:.1} s at {images_per_second:.0} images per second.",
            model.count_parameters()
        );
        let metric = if matches!(model, AnyModel::Classifier(_)) { "top-1" } else { "PSNR" };
        text.extend(model.training().describe_validation().map(|value| format!("\nValidation {metric}: {value}")));
        text += &match test {
            Some(test) => format!("\n{}", format_eval_result(test)),
            None => format_skipped_count("\n", skipped),
        };
        let mut json = result.to_json();
        json["model"] = model_path.into();
        console.print_result(json, text)
    }
}
