use std::path::PathBuf;
use std::time::Duration;

use dimsight::data::LoadOptions;
use dimsight::error::Result;
use dimsight::frame::ResizeMode;
use dimsight::job::Order;
use dimsight::model::{Flip, Head, LevelMode, Method, Recipe, Task};
use dimsight::sensor::select_resize_mode;
use dimsight::train::{MemoryBudget, Settings};

use super::shared::{FrameOptions, GradientOptions, OverwriteOptions, parse_chains};
use crate::help::{BACKBONE_HELP, NET_HELP, create_anchors_parser, create_enum_parser, describe_resize_mode};

#[derive(clap::Args)]
pub struct TrainOptions {
    /// The sensor's degradation, such as blur:2,noise:10; if repeated, one chain is sampled for each image. The modern
    /// recipe adds slight noise after blur, motion, downsample and dark, unless the chain has noise:0
    #[arg(long, value_name = "CHAIN")]
    degrade: Vec<String>,
    /// A directory of unlabeled frames from the sensor, to which a degradation is fitted
    #[arg(long, value_name = "DIR")]
    sensor: Option<PathBuf>,
    /// The pretrained network to fine-tune: a timm model name or directory, or a dimsight model (see --help)
    #[arg(long, value_name = "auto|none|NAME|PATH", default_value = "auto", long_help = BACKBONE_HELP)]
    backbone: String,
    /// The side of the backbone's input, to which frames are resized [default: chosen from the frame size]
    #[arg(long, value_name = "N")]
    input_size: Option<usize>,
    /// The network architecture: a name such as micro, or layers such as conv:32:3,norm,relu,globalavg (see --help)
    #[arg(long, value_name = "NAME|LAYERS", default_value = "default", long_help = NET_HELP)]
    net: String,
    /// How the last feature map is reduced to class scores
    #[arg(long, value_parser = create_enum_parser(describe_head), default_value_t)]
    head: Head,
    /// The flash budget of the C export, such as 64K; selects a network that fits, or rejects a --net that does not
    #[arg(long, value_name = "BYTES")]
    flash: Option<String>,
    /// The RAM budget of the C export, excluding the input frame; applied like --flash
    #[arg(long, value_name = "BYTES")]
    ram: Option<String>,
    /// The budget of multiply-adds for one frame, such as 5M; applied like --flash
    #[arg(long, value_name = "N")]
    macs: Option<String>,
    /// The optimizer, schedule and augmentation [default: paper for the papers' networks, otherwise modern]
    #[arg(long, value_parser = create_enum_parser(describe_recipe))]
    recipe: Option<Recipe>,
    /// Whether to pre-train the first layers to restore images
    #[arg(long, value_parser = create_enum_parser(describe_method), default_value_t)]
    method: Method,
    /// The degradation for pre-training, at least as severe as --degrade [default: --degrade]
    #[arg(long, value_name = "CHAIN")]
    pretrain_degrade: Option<String>,
    /// Number of convolutions to pre-train [default: 2]
    #[arg(long, value_name = "K")]
    pretrain_layers: Option<usize>,
    /// Number of pre-training epochs [default: 2]
    #[arg(long, value_name = "N")]
    pretrain_epochs: Option<usize>,
    /// Number of epochs, excluding pre-training [default: chosen from the dataset size]
    #[arg(long, value_name = "N")]
    epochs: Option<usize>,
    /// Fit the training schedule to this duration, such as 90s or 10m
    #[arg(long, value_name = "DURATION", value_parser = humantime::parse_duration)]
    time: Option<Duration>,
    /// Batch size [default: chosen from the dataset size and the network, typically 128]
    #[arg(long = "batch", value_name = "N")]
    batch_size: Option<usize>,
    /// The peak learning rate [default: that of the recipe]
    #[arg(long = "lr", value_name = "RATE", allow_negative_numbers = true)]
    learning_rate: Option<f32>,
    /// Whether training flips images horizontally
    #[arg(long, value_parser = create_enum_parser(describe_flip), default_value_t)]
    flip: Flip,
    #[command(flatten)]
    frame_options: FrameOptions,
    /// How images of another aspect ratio are fitted to --size; the model applies the same to its inputs
    /// [default: crop with --sensor, otherwise stretch]
    #[arg(long, value_parser = create_enum_parser(describe_resize_mode))]
    resize: Option<ResizeMode>,
    /// Whether the model may use a frame's absolute sample values, such as temperatures
    #[arg(long, value_parser = create_enum_parser(describe_level_mode), default_value_t)]
    levels: LevelMode,
    #[command(flatten)]
    gradient: GradientOptions,
    /// Whether the input of a gradient restorer includes anchors, the means of 5x5 blocks [default: on]
    #[arg(long, value_name = "on|off", value_parser = create_anchors_parser())]
    anchors: Option<bool>,
    /// The kind of model to train
    #[arg(long, value_parser = create_enum_parser(describe_task), default_value_t)]
    task: Task,
    /// The random seed for initial weights, sample order, degradations and the validation split
    #[arg(long, value_name = "N", default_value_t)]
    seed: u64,
    /// Resume from MODEL.checkpoint, which an interrupted run with the same data and options has written
    #[arg(long)]
    resume: bool,
    #[command(flatten)]
    overwrite: OverwriteOptions,
}

fn describe_recipe(recipe: Recipe) -> &'static str {
    match recipe {
        Recipe::Modern => "Muon and Adam, with fitted input repair, augmentation and calibration",
        Recipe::Paper => "The papers' settings: SGD with momentum, or Adam for a restorer, with no input repair",
    }
}

fn describe_method(method: Method) -> &'static str {
    match method {
        Method::Auto => "scratch, or joint if a --pretrain option is given",
        Method::Scratch => "No pre-training",
        Method::Frozen => "Pre-train the first layers, then freeze them and train the rest",
        Method::Joint => "Pre-train the first layers, then fine-tune all layers",
    }
}

fn describe_head(head: Head) -> &'static str {
    match head {
        Head::Auto => "Chosen from the data",
        Head::Max => "Global max pooling, for whether a feature is present anywhere",
        Head::Average => "Global average pooling, for textures and whole scenes",
        Head::Flatten => "A linear layer over all positions, for classes that depend on position",
        Head::Count => "The sum of a density map, for classes that are counts",
    }
}

fn describe_flip(flip: Flip) -> &'static str {
    match flip {
        Flip::Auto => "Flip if the classes are found not to depend on it",
        Flip::On => "Always flip half of the samples",
        Flip::Off => "Never flip, as for text or left and right",
    }
}

fn describe_level_mode(mode: LevelMode) -> &'static str {
    match mode {
        LevelMode::Auto => "Chosen from the data",
        LevelMode::Absolute => "Use the sample values as they are",
        LevelMode::Relative => "Use only differences within a frame, so that an offset has no effect",
    }
}

fn describe_task(task: Task) -> &'static str {
    match task {
        Task::Classify => "A classifier, which predicts the class of an image",
        Task::Restore => "A restorer, which reconstructs the clean image; requires no labels",
    }
}

impl TrainOptions {
    pub fn to_order(&self) -> Result<Order> {
        let settings = Settings {
            degrade: parse_chains(&self.degrade)?,
            gradient: self.gradient.to_quantizer()?,
            depth: None,
            anchors: self.anchors,
            sensor: self.sensor.clone(),
            levels: self.levels,
            net: self.net.parse()?,
            backbone: self.backbone.parse()?,
            input_size: self.input_size,
            head: self.head,
            budget: MemoryBudget {
                flash: self.flash.as_deref().map(str::parse).transpose()?,
                ram: self.ram.as_deref().map(str::parse).transpose()?,
            },
            macs: self.macs.as_deref().map(str::parse).transpose()?,
            recipe: self.recipe,
            method: self.method,
            pretrain_degrade: self.pretrain_degrade.as_deref().map(str::parse).transpose()?,
            pretrain_layers: self.pretrain_layers,
            pretrain_epochs: self.pretrain_epochs,
            epochs: self.epochs,
            time: self.time,
            batch: self.batch_size,
            learning_rate: self.learning_rate,
            flip: self.flip,
            seed: self.seed,
        };
        Ok(Order {
            task: self.task,
            load_options: LoadOptions {
                resize: self.resize.unwrap_or(select_resize_mode(self.sensor.is_some())),
                ..self.frame_options.to_load_options()
            },
            settings,
            resume: self.resume,
            force: self.overwrite.force,
            ..Order::default()
        })
    }
}
