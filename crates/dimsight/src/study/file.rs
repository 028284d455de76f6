//! The schema of a study file.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use toml::Spanned;

use super::toml_values::{CaseInsensitive, FromStrValue, InputSpec, OneOrMany, Switch};
use crate::data::RawFormat;
use crate::degrade::Chain;
use crate::frame::{Color, ResizeMode, Size};
use crate::model::{BackboneChoice, Flip, Head, LevelMode, MacCount, Method, Recipe};
use crate::train::Net;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct StudyFile {
    pub title: Option<String>,
    pub size: Option<FromStrValue<Size>>,
    pub color: Option<FromStrValue<Color>>,
    pub resize: Option<CaseInsensitive<ResizeMode>>,
    pub raw: Option<FromStrValue<RawFormat>>,
    pub fps: Option<f64>,
    #[serde(rename = "eval-degrade")]
    pub eval_degrade: Option<OneOrMany<Chain>>,
    #[serde(default, rename = "keep-models")]
    pub keeps_models: bool,
    pub paper: Option<PaperReference>,
    pub defaults: Option<Spanned<RunConfig>>,
    #[serde(default)]
    pub run: Vec<Spanned<RunConfig>>,
}

/// The citation for the published metrics, and the properties of the data set to which they apply.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub(super) struct PaperReference {
    pub source: String,
    pub layout: Option<String>,
    pub classes: Option<Vec<String>>,
    pub size: Option<FromStrValue<Size>>,
    pub color: Option<FromStrValue<Color>>,
    #[serde(default, rename = "least-images")]
    pub min_image_count: usize,
}

/// Published accuracies, in percent.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct PublishedMetrics {
    pub top1: Option<f64>,
    pub top5: Option<f64>,
}

/// The `[defaults]` table, or one `[[run]]` table.
#[derive(Clone, Default, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub(super) struct RunConfig {
    pub label: Option<String>,
    pub paper: Option<PublishedMetrics>,
    /// An inner list trains one model, with one of its chains selected for each image.
    pub degrade: Option<OneOrMany<OneOrMany<Chain>>>,
    pub method: Option<OneOrMany<CaseInsensitive<Method>>>,
    pub pretrain_degrade: Option<OneOrMany<Chain>>,
    pub net: Option<OneOrMany<FromStrValue<Net>>>,
    pub backbone: Option<OneOrMany<FromStrValue<BackboneChoice>>>,
    pub input_size: Option<OneOrMany<usize>>,
    pub head: Option<OneOrMany<CaseInsensitive<Head>>>,
    pub lr: Option<OneOrMany<f32>>,
    pub gradient: Option<OneOrMany<InputSpec>>,
    pub depth: Option<OneOrMany<Switch>>,
    pub seed: Option<OneOrMany<u64>>,
    pub recipe: Option<CaseInsensitive<Recipe>>,
    pub pretrain_layers: Option<usize>,
    pub pretrain_epochs: Option<usize>,
    pub epochs: Option<usize>,
    pub time: Option<FromStrValue<humantime::Duration>>,
    pub batch: Option<usize>,
    pub flip: Option<CaseInsensitive<Flip>>,
    pub levels: Option<CaseInsensitive<LevelMode>>,
    pub macs: Option<FromStrValue<MacCount>>,
    pub sensor: Option<PathBuf>,
}

impl RunConfig {
    /// Copies each missing key from `defaults`. `epochs` and `time` are exclusive, so setting either overrides both.
    pub fn with_defaults(self, defaults: Self) -> Self {
        let has_stop_condition = self.epochs.is_some() || self.time.is_some();
        let (epochs, time) =
            if has_stop_condition { (self.epochs, self.time) } else { (defaults.epochs, defaults.time) };
        Self {
            label: self.label,
            paper: self.paper,
            degrade: self.degrade.or(defaults.degrade),
            method: self.method.or(defaults.method),
            pretrain_degrade: self.pretrain_degrade.or(defaults.pretrain_degrade),
            net: self.net.or(defaults.net),
            backbone: self.backbone.or(defaults.backbone),
            input_size: self.input_size.or(defaults.input_size),
            head: self.head.or(defaults.head),
            lr: self.lr.or(defaults.lr),
            gradient: self.gradient.or(defaults.gradient),
            depth: self.depth.or(defaults.depth),
            seed: self.seed.or(defaults.seed),
            recipe: self.recipe.or(defaults.recipe),
            pretrain_layers: self.pretrain_layers.or(defaults.pretrain_layers),
            pretrain_epochs: self.pretrain_epochs.or(defaults.pretrain_epochs),
            epochs,
            time,
            batch: self.batch.or(defaults.batch),
            flip: self.flip.or(defaults.flip),
            levels: self.levels.or(defaults.levels),
            macs: self.macs.or(defaults.macs),
            sensor: self.sensor.or(defaults.sensor),
        }
    }
}
