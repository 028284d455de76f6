use std::path::{Path, PathBuf};

use dimsight::error::{Error, Result};
use dimsight::export::compute_model_footprint;
use dimsight::gradient::{Coding, Encoded, is_gradient_file};
use dimsight::model::{
    AnyModel, BackboneCredit, ClassifierMetadata, Model, PretrainingMetadata, Restorer, RestorerMetadata,
    TrainingMetadata,
};
use serde_json::{Value, json};

use super::dataset_info::DatasetInfoOptions;
use crate::console::Console;
use crate::formatting::{format_fields, join_items};
use crate::help::format_chain_help;

const EXAMPLES: &str = "Examples:\n  dimsight info model.safetensors\n  dimsight info photos/ --sheet sheet.png";

#[derive(clap::Args)]
#[command(after_help = format_chain_help(EXAMPLES))]
pub struct Arguments {
    /// A model file, a gradient file, or a labeled dataset as for `train`
    #[arg(value_name = "FILE|DATA")]
    path: PathBuf,
    #[command(flatten)]
    dataset_options: DatasetInfoOptions,
}

impl Arguments {
    pub fn run(self, console: &Console) -> Result<()> {
        if self.dataset_options.is_applicable(&self.path) {
            return self.dataset_options.run(&self.path, console);
        }
        if is_gradient_file(&self.path) || self.path.extension().is_some_and(|extension| extension == "dsg") {
            return print_gradient_file_info(&self.path, console);
        }
        match AnyModel::read_with_version(&self.path)? {
            (AnyModel::Classifier(model), version) => print_classifier_info(&model, version, console),
            (AnyModel::Restorer(model), version) => print_restorer_info(&model, version, console),
        }
    }
}

fn print_classifier_info(model: &Model, version: u32, console: &Console) -> Result<()> {
    let ClassifierMetadata { classes, network, preprocessor, training, .. } = model.description();
    let TrainingMetadata { recipe, method, image_count, real_image_count, batch_size, step_count, seed, .. } = training;
    let (parameter_count, mac_count) = (model.graph().count_parameters(), model.graph().count_macs());
    let real_suffix =
        if *real_image_count > 0 { format!(" and {real_image_count} real frames") } else { String::new() };
    let mut fields = vec![
        ("format version", version.to_string()),
        ("classes", classes.join(", ")),
        ("frames", preprocessor.format.to_string()),
        ("preprocessing", join_items(&preprocessor.ops, "; ")),
        ("network", format!("{network}, then the classifier head")),
        ("parameters", parameter_count.to_string()),
        ("multiply-adds", mac_count.to_string()),
        ("degradation", describe_degradation(training)),
        ("recipe", format!("{recipe}, method {method}, seed {seed}")),
        ("training", format!("{step_count} steps, batch size {batch_size}, on {image_count} images{real_suffix}")),
        ("horizontal flip", if training.uses_horizontal_flip { "used" } else { "not used" }.to_string()),
    ];
    if let Some(PretrainingMetadata { degrade, layer_count, step_count, .. }) = &training.pretraining {
        let chains = join_items(degrade, " or ");
        fields.push(("pre-training", format!("{layer_count} convolutions, {step_count} steps, on {chains}")));
    }
    fields.extend(training.head.map(|head| ("head", head.to_string())));
    fields.extend(training.fitted_degrade.as_ref().map(|chain| ("fitted to sensor", chain.to_string())));
    if let Some(credit) = &training.backbone {
        fields.extend([("backbone", credit.name.clone()), ("terms", credit.format_notice())]);
    }
    fields.extend(training.describe_rare_classes(classes).map(|description| ("rare classes", description)));
    fields.extend(training.describe_validation().map(|result| ("validation", format!("top-1 {result}"))));

    let mut json = json!(model.description());
    json["format_version"] = version.into();
    training.write_choices(&mut json);
    // The detector's prototypes are as long as a feature vector for each class.
    json["detector"] = model.description().detector.is_some().into();
    json["backbone_terms"] = json!(training.backbone.as_ref().map(BackboneCredit::format_notice));
    json["parameters"] = parameter_count.into();
    json["multiply_adds"] = mac_count.into();
    match compute_model_footprint(model) {
        Ok(footprint) => {
            fields.push(("C export", footprint.to_string()));
            if let (Value::Object(json_fields), Value::Object(footprint_fields)) = (&mut json, json!(footprint)) {
                json_fields.extend(footprint_fields);
            }
        }
        Err(error) => fields.push(("C export", error.to_string())),
    }
    console.print_result(json, format_fields(&fields))
}

fn print_restorer_info(model: &Restorer, version: u32, console: &Console) -> Result<()> {
    let RestorerMetadata { network, preprocessor, coding, training } = model.description();
    let TrainingMetadata { recipe, image_count, batch_size, step_count, seed, .. } = training;
    let image_format = format!("{} images, {}", preprocessor.format.color, preprocessor.format.levels);
    let schedule = format!("{step_count} steps, batch size {batch_size}");
    let mut fields = vec![
        ("format version", version.to_string()),
        ("restores", coding.map_or(image_format, describe_coding)),
        ("degradation", describe_degradation(training)),
        ("network", network.to_string()),
        ("parameters", model.count_parameters().to_string()),
        ("multiply-adds", format!("{} per pixel", model.count_macs_per_pixel())),
        ("training", format!("{schedule}, on {image_count} images, recipe {recipe}, seed {seed}")),
    ];
    fields.extend((!preprocessor.ops.is_empty()).then(|| ("preprocessing", join_items(&preprocessor.ops, "; "))));
    fields.extend(training.describe_validation().map(|result| ("validation", result)));

    let mut json = json!(model.description());
    json["format_version"] = version.into();
    json["task"] = "restore".into();
    json["parameters"] = model.count_parameters().into();
    console.print_result(json, format_fields(&fields))
}

fn print_gradient_file_info(path: &Path, console: &Console) -> Result<()> {
    let encoded = Encoded::read(path)?;
    let byte_count = path.metadata().map_err(|cause| Error::io(path, cause))?.len();
    let (format, coding, level_fractions) = (encoded.format(), encoded.coding(), encoded.compute_level_fractions());
    let bits_per_pixel = 8.0 * byte_count as f64 / format.size.pixel_count() as f64;
    let mut fields = vec![
        ("format version", encoded.version().to_string()),
        ("image", format.to_string()),
        ("coding", describe_coding(coding)),
        ("size", format!("{byte_count} bytes, {bits_per_pixel:.3} bits per pixel")),
    ];
    if !level_fractions.is_empty() {
        let min_level = -(level_fractions.len() as i32) / 2;
        let levels = (min_level..).zip(&level_fractions);
        let percentages = levels.map(|(level, fraction)| format!("{level}: {:.1}%", 100.0 * fraction));
        fields.push(("levels", join_items(percentages, ", ")));
    }
    let json = json!({
        "format_version": encoded.version(),
        "format": format,
        "coding": coding,
        "bytes": byte_count,
        "bits_per_pixel": bits_per_pixel,
        "level_shares": level_fractions,
    });
    console.print_result(json, format_fields(&fields))
}

fn describe_degradation(TrainingMetadata { degrade, noise_floor, .. }: &TrainingMetadata) -> String {
    let suffix = noise_floor.as_ref().map(|floor| format!(", with a noise floor of {floor} in training"));
    join_items(degrade, " or ") + &suffix.unwrap_or_default()
}

fn describe_coding(Coding { quantizer, anchors }: Coding) -> String {
    format!("gradient {quantizer}{}", if anchors { ", with anchors" } else { "" })
}
