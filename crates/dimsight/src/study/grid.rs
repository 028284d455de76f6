//! Expansion of one `[[run]]` table to validated settings for each combination of its lists.

use super::file::{PublishedMetrics, RunConfig};
use super::toml_values::{CaseInsensitive, OneOrMany, Switch};
use crate::error::{Error, Result};
use crate::model::Method;
use crate::train::Settings;

const MAX_RUNS_PER_GRID: usize = 10_000;
/// The number of list-valued keys other than `seed`.
const AXIS_COUNT: usize = 10;

/// The runs that differ only in their seeds, which form one row of the table.
#[derive(Debug)]
pub(super) struct RunGroup {
    pub name: String,
    pub line_number: usize,
    pub settings: Settings,
    pub seeds: Vec<u64>,
    pub paper: PublishedMetrics,
}

impl RunGroup {
    pub fn iter_runs(&self) -> impl Iterator<Item = Settings> {
        self.seeds.iter().map(|&seed| Settings { seed, ..self.settings.clone() })
    }
}

/// Returns a group for each element of the Cartesian product of the lists in `config`.
pub(super) fn expand_grid(config: RunConfig, defaults: &RunConfig, line_number: usize) -> Result<Vec<RunGroup>> {
    // A scratch run ignores the pre-training keys, unless its table has no other method: then validation rejects them.
    let is_only_scratch = config.method == Some(OneOrMany(vec![CaseInsensitive(Method::Scratch)]));
    let scratch_config = if is_only_scratch { config.clone() } else { RunConfig::default() };
    let config = config.with_defaults(defaults.clone());
    let chain_lists = map_values(config.degrade, |chains| chains.0);
    let methods = map_values(config.method, |method| method.0);
    let pretrain_chains = map_values(config.pretrain_degrade, Some);
    let nets = map_values(config.net, |net| net.0);
    let seeds = map_values(config.seed, |seed| seed);
    let gradients = map_values(config.gradient, |input| input.0);
    let depths = map_values(config.depth, |switch| Some(switch == Switch::On));
    let backbones = map_values(config.backbone, |backbone| backbone.0);
    let input_sizes = map_values(config.input_size, Some);
    let heads = map_values(config.head, |head| head.0);
    let learning_rates = map_values(config.lr, Some);
    let shape: [usize; AXIS_COUNT] = [
        gradients.len(),
        depths.len(),
        nets.len(),
        backbones.len(),
        input_sizes.len(),
        heads.len(),
        learning_rates.len(),
        chain_lists.len(),
        methods.len(),
        pretrain_chains.len(),
    ];
    let run_count = shape.into_iter().fold(seeds.len(), usize::saturating_mul);
    if run_count > MAX_RUNS_PER_GRID {
        let message =
            format!("the grid has {run_count} runs, over the limit of {MAX_RUNS_PER_GRID}; shorten its lists");
        return Err(Error::limit_exceeded(message));
    }
    let mut groups: Vec<RunGroup> = Vec::new();
    for index in 0..shape.iter().product() {
        let get_coordinate = |axis: usize| index / shape[axis + 1..].iter().product::<usize>() % shape[axis];
        let mut settings = Settings {
            gradient: gradients[get_coordinate(0)],
            depth: depths[get_coordinate(1)],
            net: nets[get_coordinate(2)].clone(),
            backbone: backbones[get_coordinate(3)].clone(),
            input_size: input_sizes[get_coordinate(4)],
            head: heads[get_coordinate(5)],
            learning_rate: learning_rates[get_coordinate(6)],
            degrade: chain_lists[get_coordinate(7)].clone(),
            method: methods[get_coordinate(8)],
            pretrain_degrade: pretrain_chains[get_coordinate(9)].clone(),
            recipe: config.recipe.map(|recipe| recipe.0),
            pretrain_layers: config.pretrain_layers,
            pretrain_epochs: config.pretrain_epochs,
            epochs: config.epochs,
            time: config.time.map(|time| time.0.into()),
            batch: config.batch,
            flip: config.flip.map(|flip| flip.0).unwrap_or_default(),
            levels: config.levels.map(|mode| mode.0).unwrap_or_default(),
            macs: config.macs.map(|count| count.0),
            sensor: config.sensor.clone(),
            ..Settings::default()
        };
        if settings.method == Method::Scratch {
            settings.pretrain_degrade = scratch_config.pretrain_degrade.as_ref().and(settings.pretrain_degrade);
            settings.pretrain_layers = scratch_config.pretrain_layers;
            settings.pretrain_epochs = scratch_config.pretrain_epochs;
        }
        settings.validate()?;
        if groups.last().is_none_or(|previous| previous.settings != settings) {
            let name = build_group_name(config.label.as_deref(), &settings, shape.map(|length| length > 1));
            let paper = config.paper.unwrap_or_default();
            groups.push(RunGroup { name, line_number, settings, seeds: seeds.clone(), paper });
        }
    }
    config.paper.map_or(Ok(()), |metrics| validate_published_metrics(metrics, groups.len()))?;
    Ok(groups)
}

fn validate_published_metrics(PublishedMetrics { top1, top5 }: PublishedMetrics, row_count: usize) -> Result<()> {
    if row_count > 1 {
        return Err(Error::invalid_argument(format!(
            "`paper` applies to one row, but this [[run]] has {row_count}; write a separate [[run]] for each"
        )));
    }
    match top1.into_iter().chain(top5).find(|accuracy| !(0.0..=100.0).contains(accuracy)) {
        Some(accuracy) => {
            Err(Error::invalid_argument(format!("`paper` has the accuracy {accuracy}; use a percentage from 0 to 100")))
        }
        None => Ok(()),
    }
}

/// Converts each of `values`. A missing key gives one default value.
fn map_values<T, U: Default>(values: Option<OneOrMany<T>>, convert_value: impl Fn(T) -> U) -> Vec<U> {
    values.map_or_else(|| vec![U::default()], |values| values.0.into_iter().map(convert_value).collect())
}

pub(super) fn describe_degradation(settings: &Settings) -> String {
    settings.resolve_chains().iter().map(ToString::to_string).collect::<Vec<_>>().join(" or ")
}

/// Describes the network's input, as in `gradient 3:28 with depth`.
pub(super) fn describe_input(settings: &Settings) -> String {
    let representation = settings.gradient.map_or("pixels".into(), |quantizer| format!("gradient {quantizer}"));
    representation + settings.depth.map_or("", |has_depth| if has_depth { " with depth" } else { " without depth" })
}

/// Joins `label` and the settings that distinguish this group from the others of its grid.
fn build_group_name(label: Option<&str>, settings: &Settings, varying_axes: [bool; AXIS_COUNT]) -> String {
    let [
        gradient_varies,
        depth_varies,
        net_varies,
        backbone_varies,
        input_size_varies,
        head_varies,
        rate_varies,
        degrade_varies,
        method_varies,
        pretrain_varies,
    ] = varying_axes;
    let input_varies = gradient_varies || depth_varies;
    let needs_default_name = label.is_none() && !input_varies;
    let pretrain_chain = settings.pretrain_degrade.as_ref().filter(|_| pretrain_varies || label.is_none());
    let parts = [
        label.map(String::from),
        input_varies.then(|| describe_input(settings)),
        net_varies.then(|| settings.net.to_string()),
        backbone_varies.then(|| format!("backbone {}", settings.backbone)),
        settings.input_size.filter(|_| input_size_varies).map(|size| format!("input size {size}")),
        head_varies.then(|| format!("head {}", settings.head)),
        settings.learning_rate.filter(|_| rate_varies).map(|rate| format!("lr {rate}")),
        (degrade_varies || needs_default_name).then(|| describe_degradation(settings)),
        (method_varies || needs_default_name).then(|| settings.resolve_method().to_string()),
        pretrain_chain.map(|chain| format!("β {chain}")),
    ];
    parts.into_iter().flatten().collect::<Vec<_>>().join(", ")
}
