//! The `info` command for a labeled dataset.

use std::iter::once;
use std::path::{Path, PathBuf};

use dimsight::data::{Data, Dataset, DatasetSummary, LoadOptions, Source};
use dimsight::degrade::Chain;
use dimsight::error::Result;
use dimsight::report::contact_sheet::{self, MAX_ROWS, render_contact_sheet, render_sensor_sheet};
use dimsight::sensor::{SensorFrames, fit_chain, select_resize_mode};
use serde_json::json;

use crate::console::Console;
use crate::formatting::{format_fields, format_table, join_items};
use crate::options::{FrameOptions, GradientOptions, OverwriteOptions};

const MAX_LISTED_SIZES: usize = 5;

#[derive(clap::Args)]
#[command(next_help_heading = "Dataset options")]
pub struct DatasetInfoOptions {
    /// Also write a contact sheet of model inputs, with one row per class
    #[arg(long, short = 'o', value_name = "FILE.png")]
    sheet: Option<PathBuf>,
    /// Apply this degradation to the images of the contact sheet
    #[arg(long, value_name = "CHAIN", requires = "sheet")]
    degrade: Option<String>,
    /// Fit a degradation to these unlabeled frames from the camera; the sheet then shows them beside simulated ones
    #[arg(long, value_name = "DIR")]
    sensor: Option<PathBuf>,
    #[command(flatten)]
    gradient: GradientOptions,
    #[command(flatten)]
    frame_options: FrameOptions,
    #[command(flatten)]
    overwrite: OverwriteOptions,
}

impl DatasetInfoOptions {
    pub fn is_applicable(&self, path: &Path) -> bool {
        self.sheet.is_some() || self.sensor.is_some() || Source::is_dataset_path(path)
    }

    pub fn run(self, path: &Path, console: &Console) -> Result<()> {
        let chain: Option<Chain> = self.degrade.as_deref().map(str::parse).transpose()?;
        let quantizer = self.gradient.to_quantizer()?;
        let resize = select_resize_mode(self.sensor.is_some());
        let options = LoadOptions { resize, ..self.frame_options.to_load_options() };
        let source = Source::fetch_with(path, options.recording, console.listener)?;
        let create_output = |path: PathBuf| {
            let input_paths = source
                .list_files()
                .into_iter()
                .chain(self.sensor.iter().flat_map(|path| Data::from(path).list_files()));
            contact_sheet::create_output(&path, input_paths.collect(), self.overwrite.force)
        };
        let sheet = self.sheet.map(create_output).transpose()?;
        let sensor = self.sensor.map(|path| SensorFrames::load(&path, &options, console.listener)).transpose()?;
        let options = sensor.as_ref().map_or(options, |sensor| sensor.complete_load_options(options));
        let mut summary = source.summarize(&options, console.listener)?;
        let fit = sensor.map(|sensor| SensorFit::new(sensor, &mut summary)).transpose()?;
        console.listener.on_skipped(&summary.skipped);
        let mut json = json!(summary);
        json["fitted_degrade"] = json!(fit.as_ref().map(|fit| &fit.chain));
        let mut text = format!("{}\n\n{}", format_overview(&summary), format_class_counts(&summary));
        if let Some(SensorFit { frames, chain, .. }) = &fit {
            text += &format!("\n\nDegradation fitted to {} sensor frames:\n{chain}", frames.len());
        }
        let Some(sheet) = sheet else {
            return console.print_result(json, text + "\n\nAdd --sheet FILE.png to preview the model inputs.");
        };
        let (image, description) = if let Some(fit) = fit {
            let image = render_sensor_sheet(&fit.photos, &fit.frames, &chain.unwrap_or(fit.chain), quantizer);
            (image, "simulated frames on the left, and real ones on the right".into())
        } else {
            let datasets: Vec<_> = summary.splits.iter().map(|split| &split.dataset).collect();
            let image = render_contact_sheet(&datasets, &chain.unwrap_or_default(), quantizer)?;
            (image, format!("one row for each of the classes 1 to {}", summary.classes.len().min(MAX_ROWS)))
        };
        sheet.write(&image.encode_for_path(sheet.path())?)?;
        json["sheet"] = sheet.path().display().to_string().into();
        console.print_result(json, format!("{text}\n\nWrote {}: {description}.", sheet.path().display()))
    }
}

/// A fitted chain, and the images to which it was fitted, in one format.
struct SensorFit {
    photos: Dataset,
    frames: Dataset,
    chain: Chain,
}

impl SensorFit {
    /// Fits to the first split of `summary`, and gives that the sensor's format and skipped files.
    fn new(sensor: SensorFrames, summary: &mut DatasetSummary) -> Result<Self> {
        let photos = sensor.convert_photos(summary.splits[0].dataset.clone())?;
        let frames = sensor.to_dataset(photos.format())?;
        summary.format = *photos.format();
        summary.skipped.extend(sensor.skipped);
        Ok(Self { chain: fit_chain(&frames, &photos)?, photos, frames })
    }
}

fn format_overview(DatasetSummary { layout, format, splits, sizes, skipped, ignored, .. }: &DatasetSummary) -> String {
    let listed_sizes = sizes.iter().take(MAX_LISTED_SIZES).map(|entry| format!("{} ({})", entry.size, entry.count));
    let remainder = (sizes.len() > MAX_LISTED_SIZES).then(|| format!("and {} more", sizes.len() - MAX_LISTED_SIZES));
    let mut fields = vec![
        ("layout", layout.clone()),
        ("sizes", join_items(listed_sizes.chain(remainder), ", ")),
        ("frames", format.to_string()),
        ("skipped", skipped.len().to_string()),
        ("ignored", ignored.to_string()),
    ];
    fields.extend(splits.iter().filter_map(|split| {
        let count = split.near_duplicate_count?;
        Some(("near-duplicates", format!("{count} of {} {} images have one in training", split.count, split.name)))
    }));
    format_fields(&fields)
}

fn format_class_counts(DatasetSummary { classes, splits, .. }: &DatasetSummary) -> String {
    let number_width = classes.len().to_string().len();
    let class_rows = classes.iter().enumerate().map(|(index, name)| {
        let counts = splits.iter().map(|split| split.class_counts[index].to_string());
        once(format!("{:number_width$}  {name}", index + 1)).chain(counts).collect()
    });
    let total_row = once("total".into()).chain(splits.iter().map(|split| split.count.to_string())).collect();
    let header = once("class").chain(splits.iter().map(|split| split.name)).map(String::from);
    format_table(header, class_rows.chain([total_row]))
}
