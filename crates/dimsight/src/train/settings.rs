//! The options of a training run, and the validation that needs no data.

use std::path::PathBuf;
use std::time::Duration;

use super::budget::MemoryBudget;
use super::net::Net;
use crate::degrade::{Chain, NOISE_FLOOR};
use crate::error::{Error, Result};
use crate::gradient::Quantizer;
use crate::model::{BackboneChoice, Flip, Head, LevelMode, MacCount, Method, Recipe};

const MAX_TIME: Duration = Duration::from_hours(365 * 24);
const INPUT_SIZES: std::ops::RangeInclusive<usize> = 16..=1024;
const DEFAULT_PRETRAIN_LAYERS: usize = 2;

/// The options of a training run. A field that is `None` or empty gets a default that suits the network and the data.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Settings {
    /// The degradation chains, of which one is selected at random for each sample.
    pub degrade: Vec<Chain>,
    /// Makes the network's input gradient levels instead of pixels. Data that is stored as levels implies it.
    pub gradient: Option<Quantizer>,
    /// Whether to use the data's depth channel.
    pub depth: Option<bool>,
    /// Whether a restorer of gradients gets block means. The default is true.
    pub anchors: Option<bool>,
    /// A directory of unlabeled frames from the sensor, to which a degradation is fitted.
    pub sensor: Option<PathBuf>,
    pub levels: LevelMode,
    pub net: Net,
    pub backbone: BackboneChoice,
    /// The side of the backbone's input, to which frames are resized.
    pub input_size: Option<usize>,
    pub head: Head,
    pub budget: MemoryBudget,
    /// The limit on the network's multiply-adds for one frame.
    pub macs: Option<MacCount>,
    pub recipe: Option<Recipe>,
    pub method: Method,
    /// The degradation for pre-training, which is the paper's β. The default is `degrade`.
    pub pretrain_degrade: Option<Chain>,
    /// The number of convolutions to pre-train.
    pub pretrain_layers: Option<usize>,
    pub pretrain_epochs: Option<usize>,
    /// The number of epochs, without those of pre-training.
    pub epochs: Option<usize>,
    /// The duration of the complete run. It cannot be combined with `epochs`.
    pub time: Option<Duration>,
    /// The batch size.
    pub batch: Option<usize>,
    /// The peak learning rate.
    pub learning_rate: Option<f32>,
    pub flip: Flip,
    pub seed: u64,
}

impl Settings {
    pub fn validate(&self) -> Result<()> {
        let counts = [
            ("--epochs", self.epochs),
            ("--batch", self.batch),
            ("--pretrain-layers", self.pretrain_layers),
            ("--pretrain-epochs", self.pretrain_epochs),
        ];
        if let Some((flag, _)) = counts.iter().find(|(_, count)| *count == Some(0)) {
            return Err(Error::invalid_argument(format!("{flag} must be at least 1")));
        }
        if self.time.is_some_and(|time| time.is_zero() || self.epochs.is_some()) {
            return Err(Error::invalid_argument("--time must be positive, and cannot be combined with --epochs"));
        }
        if self.time.is_some_and(|time| time > MAX_TIME) {
            return Err(Error::limit_exceeded("--time exceeds the limit of one year; use a shorter duration"));
        }
        if let Some(rate) = self.learning_rate.filter(|rate| !(rate.is_finite() && *rate > 0.0)) {
            return Err(Error::invalid_argument(format!("--lr is {rate}; use a positive number, such as 0.001")));
        }
        self.validate_backbone()?;
        if self.method == Method::Scratch && self.is_pretraining_requested() {
            return Err(Error::invalid_argument(
                "--method scratch does not pre-train; remove the --pretrain options, or use --method joint",
            ));
        }
        if let Some(beta) = &self.pretrain_degrade
            && let Some(alpha) = self.degrade.iter().find(|alpha| beta.is_at_least_as_severe_as(alpha) == Some(false))
        {
            return Err(Error::invalid_argument(format!(
                "--pretrain-degrade {beta} is milder than --degrade {alpha}; make it at least as severe"
            )));
        }
        Ok(())
    }

    fn validate_backbone(&self) -> Result<()> {
        let message = match (&self.backbone, self.input_size) {
            (_, Some(size)) if !INPUT_SIZES.contains(&size) => {
                format!("--input-size is {size}; use {} to {}", INPUT_SIZES.start(), INPUT_SIZES.end())
            }
            (BackboneChoice::None, Some(_)) => "--input-size applies to a backbone; remove it, or use --size".into(),
            (BackboneChoice::Source(_), _) if self.net != Net::Default => {
                "--backbone and --net both select the network; remove one of them".into()
            }
            _ => return Ok(()),
        };
        Err(Error::invalid_argument(message))
    }

    /// Returns the first flag that is set and has no meaning for a restorer.
    pub fn find_classifier_flag(&self) -> Option<&'static str> {
        let flags = [
            ("--backbone", matches!(self.backbone, BackboneChoice::Source(_))),
            ("--input-size", self.input_size.is_some()),
            ("--head", self.head != Head::Auto),
            ("--macs", self.macs.is_some()),
            ("--levels", self.levels != LevelMode::Auto),
        ];
        flags.into_iter().find_map(|(flag, is_set)| is_set.then_some(flag))
    }

    pub fn resolve_recipe(&self) -> Recipe {
        self.recipe.unwrap_or(if self.net.is_from_paper() { Recipe::Paper } else { Recipe::Modern })
    }

    /// Never returns [`Method::Auto`].
    pub fn resolve_method(&self) -> Method {
        match self.method {
            Method::Auto if self.is_pretraining_requested() => Method::Joint,
            Method::Auto => Method::Scratch,
            method => method,
        }
    }

    pub fn resolve_pretrain_layers(&self) -> usize {
        self.pretrain_layers.unwrap_or(DEFAULT_PRETRAIN_LAYERS)
    }

    /// Returns `degrade`, or the identity chain if that is empty.
    pub fn resolve_chains(&self) -> Vec<Chain> {
        if self.degrade.is_empty() { vec![Chain::default()] } else { self.degrade.clone() }
    }

    /// Returns [`Self::resolve_chains`] with the recipe's noise floor, which validation and scoring do not use.
    pub fn training_chains(&self) -> Vec<Chain> {
        match self.resolve_recipe() {
            Recipe::Modern => self.resolve_chains().into_iter().map(Chain::with_noise_floor).collect(),
            Recipe::Paper => self.resolve_chains(),
        }
    }

    /// Returns the stage that [`Self::training_chains`] adds, if it adds one.
    pub fn noise_floor(&self) -> Option<Chain> {
        let adds_noise = self.training_chains() != self.resolve_chains();
        adds_noise.then(|| NOISE_FLOOR.parse().expect("the noise floor is a valid chain"))
    }

    fn is_pretraining_requested(&self) -> bool {
        self.pretrain_degrade.is_some() || self.pretrain_layers.is_some() || self.pretrain_epochs.is_some()
    }
}
