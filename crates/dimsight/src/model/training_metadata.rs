//! How a model was trained. It holds no times or paths, so the same run gives the same bytes.

use std::fmt;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use strum::{Display, EnumString, VariantNames};

use super::backbone::BackboneCredit;
use super::choices::Head;
use crate::degrade::Chain;

/// Above this ratio between class sizes, balanced accuracy is shown beside top-1.
const MAX_BALANCED_RATIO: f64 = 1.2;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, Display, EnumString, VariantNames)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Recipe {
    Modern,
    /// The first paper's SGD, with no restoration ops, augmentation or other additions.
    Paper,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, Display, EnumString, VariantNames)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Method {
    /// Resolves to `Joint` if a pre-training option is set, and otherwise to `Scratch`.
    #[default]
    Auto,
    Scratch,
    /// Pre-trains the first layers to restore images, then trains only the other layers.
    Frozen,
    /// Pre-trains the first layers, then fine-tunes all layers.
    Joint,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TrainingMetadata {
    pub recipe: Recipe,
    pub method: Method,
    /// Each training sample was degraded by one of these chains, chosen at random.
    pub degrade: Vec<Chain>,
    /// The noise that training added to `degrade`, on the assumption that the sensor has some.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub noise_floor: Option<Chain>,
    /// The degradation that was fitted to the frames of `--sensor`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub fitted_degrade: Option<Chain>,
    /// The third-party weights from which the model descends, even through another dimsight model.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub backbone: Option<BackboneCredit>,
    /// This is `None` for a restorer, for a network whose layers define its head, and before format version 5.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub head: Option<Head>,
    pub pretraining: Option<PretrainingMetadata>,
    #[serde(rename = "images")]
    pub image_count: usize,
    /// The number of frames from the sensor itself, in addition to `image_count`.
    #[serde(rename = "real_images")]
    pub real_image_count: usize,
    /// Whether the classes were found invariant to horizontal flips, so that training used them.
    #[serde(rename = "mirrored")]
    pub uses_horizontal_flip: bool,
    #[serde(rename = "batch")]
    pub batch_size: usize,
    #[serde(rename = "steps")]
    pub step_count: usize,
    pub seed: u64,
    #[serde(rename = "curve")]
    pub history: Vec<HistoryEntry>,
    /// This is `None` without validation images, and before format version 4.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub validation: Option<ValidationMetadata>,
    /// The offset of each class's logit, in favor of rare classes. It is already part of the classifier head's bias.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub logit_offsets: Option<Vec<f32>>,
    /// The factor, from 0 to 1, that validation chose for a restorer's output. It is part of the weights.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub correction_gain: Option<f32>,
    /// The value of `--flash`, which a C export must not exceed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub max_flash_bytes: Option<usize>,
    /// The value of `--ram`, which a C export must not exceed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub max_ram_bytes: Option<usize>,
    /// The value of `--macs`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub max_macs: Option<usize>,
}

impl TrainingMetadata {
    /// Adds `backbone`, `head` and `fitted_degrade` to the object `json`. Each is a string or null.
    pub fn write_choices(&self, json: &mut Value) {
        json["backbone"] = json!(self.backbone.as_ref().map(|credit| &credit.name));
        (json["head"], json["fitted_degrade"]) = (json!(self.head), json!(self.fitted_degrade));
    }

    /// Returns the top-1 at the end of training.
    pub fn validation_top1(&self) -> Option<f32> {
        self.history.last()?.validation_top1
    }

    pub fn validation_psnr(&self) -> Option<f32> {
        self.history.last()?.validation_psnr
    }

    /// Formats the validation top-1 or PSNR, with its count and interval if those are recorded.
    pub fn describe_validation(&self) -> Option<String> {
        let top1 = self.validation_top1().map(|top1| format!("{top1:.2}%"));
        let metric = top1.or(self.validation_psnr().map(|psnr| format!("{psnr:.2} dB")))?;
        Some(match &self.validation {
            Some(validation) => format!("{metric} {validation}"),
            None => format!("{metric} (the model file does not record the image count)"),
        })
    }

    /// Names the `classes` that [`Self::logit_offsets`] favors, if there are any.
    pub fn describe_rare_classes(&self, classes: &[String]) -> Option<String> {
        let rare_classes = classes.iter().zip(self.logit_offsets.as_ref()?).filter(|(_, offset)| **offset > 0.0);
        let names: Vec<_> = rare_classes.map(|(name, _)| name.as_str()).collect();
        Some(format!("the decision rule is corrected in favor of {}", names.join(", ")))
    }
}

/// The sample size and the uncertainty of the last [`HistoryEntry`]'s validation metric.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ValidationMetadata {
    /// The number of validation images.
    pub count: usize,
    /// The 95% interval of top-1 or PSNR. The PSNR of a single image has none.
    pub interval: Option<[f64; 2]>,
    /// A classifier's mean recall, over the classes that have validation images.
    pub balanced_accuracy: Option<f64>,
    /// The number of a classifier's validation images in each class.
    pub class_counts: Vec<usize>,
}

impl ValidationMetadata {
    fn is_imbalanced(&self) -> bool {
        let max_count = self.class_counts.iter().copied().max().unwrap_or(0);
        self.class_counts.iter().any(|&count| max_count as f64 > MAX_BALANCED_RATIO * count as f64)
    }
}

impl fmt::Display for ValidationMetadata {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "on {} image{}", self.count, if self.count == 1 { "" } else { "s" })?;
        if let Some([low, high]) = self.interval {
            write!(f, " (95% interval {low:.1} to {high:.1})")?;
        }
        let Some(balanced_accuracy) = self.balanced_accuracy.filter(|_| self.is_imbalanced()) else { return Ok(()) };
        write!(f, ", balanced accuracy {balanced_accuracy:.2}%")?;
        let present_count = self.class_counts.iter().filter(|&&count| count > 0).count();
        if present_count < self.class_counts.len() {
            write!(f, " over {present_count} of {} classes", self.class_counts.len())?;
        }
        Ok(())
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PretrainingMetadata {
    pub degrade: Vec<Chain>,
    /// The number of pre-trained convolutions.
    #[serde(rename = "layers")]
    pub layer_count: usize,
    #[serde(rename = "steps")]
    pub step_count: usize,
    /// The mean loss of the last steps, in the units of the network's input.
    pub mean_squared_error: f32,
}

/// A point on the learning curves.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct HistoryEntry {
    pub epoch: f32,
    /// The mean loss since the previous entry.
    pub training_loss: f32,
    pub validation_top1: Option<f32>,
    /// Only a restorer has it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub validation_psnr: Option<f32>,
}
