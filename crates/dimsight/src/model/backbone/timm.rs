//! Reads a timm model: its `config.json`, and its `state_dict` in `model.safetensors`.

use std::collections::BTreeSet;
use std::path::Path;

use dimsight_nn::architectures::{TIMM_ARCHITECTURES, TimmArchitecture, convert_from_pytorch, describe_pytorch_tensor};
use dimsight_nn::{ParamKind, Params, Shape};
use safetensors::{Dtype, SafeTensors};
use serde::Deserialize;

use super::catalog::{CATALOG, PublishedWeights};
use super::credit::{BackboneCredit, sanitize_field};
use super::hub::{WEIGHTS_FILE, compute_sha256};
use super::stem::InputStatistics;
use crate::error::{Error, Result};
use crate::model::file::read_model_file;
use crate::progress::Listener;

const CONFIG_FILE: &str = "config.json";
/// The parameters have the same shapes at every input size.
const INPUT_SHAPE: Shape = Shape { channels: 3, height: 224, width: 224 };

pub(super) struct TimmModel {
    pub architecture: TimmArchitecture,
    pub statistics: InputStatistics,
    pub params: Params,
    pub credit: BackboneCredit,
}

#[derive(Deserialize)]
struct Config {
    architecture: String,
    #[serde(default)]
    pretrained_cfg: PretrainedConfig,
}

#[derive(Default, Deserialize)]
struct PretrainedConfig {
    tag: Option<String>,
    mean: Option<[f32; 3]>,
    std: Option<[f32; 3]>,
}

impl TimmModel {
    pub fn from_published(weights: PublishedWeights, bytes: &[u8]) -> Result<Self> {
        let architecture = find_architecture(weights.architecture())?;
        let params = import_params(architecture, bytes)?;
        Ok(Self { architecture, statistics: InputStatistics::IMAGENET, params, credit: weights.to_credit() })
    }

    pub fn read_directory(directory: &Path, listener: &dyn Listener) -> Result<Self> {
        let (config_path, weights_path) = (directory.join(CONFIG_FILE), directory.join(WEIGHTS_FILE));
        if !(config_path.is_file() && weights_path.is_file()) {
            let message = format!("not a timm model; the directory needs {CONFIG_FILE} and {WEIGHTS_FILE}");
            return Err(Error::invalid_file(directory, message));
        }
        let (architecture, statistics, name) = read_model_file(&config_path, parse_config)?;
        let (params, sha256) =
            read_model_file(&weights_path, |bytes| Ok((import_params(architecture, bytes)?, compute_sha256(bytes))))?;
        let published = CATALOG.into_iter().find(|weights| weights.sha256 == sha256);
        if published.is_none() && CATALOG.iter().any(|weights| weights.name == name) {
            let message = format!("{} differs from the published weights of {name}", weights_path.display());
            listener.on_note("backbone", &message);
        }
        let local_credit = BackboneCredit { name, revision: None, license: None };
        Ok(Self {
            architecture,
            statistics,
            params,
            credit: published.map_or(local_credit, PublishedWeights::to_credit),
        })
    }
}

fn find_architecture(name: &str) -> Result<TimmArchitecture> {
    TimmArchitecture::find(name).ok_or_else(|| {
        let names = TIMM_ARCHITECTURES.map(|architecture| architecture.name).join(", ");
        Error::unsupported(format!("the architecture '{name}' is not supported; use one of {names}"))
    })
}

/// Returns the architecture, the input statistics and the model's name.
fn parse_config(bytes: &[u8]) -> Result<(TimmArchitecture, InputStatistics, String)> {
    let Config { architecture, pretrained_cfg: PretrainedConfig { tag, mean, std } } = serde_json::from_slice(bytes)
        .map_err(|cause| {
            Error::invalid_data(format!("not a timm configuration ({cause}); download it again")).with_source(cause)
        })?;
    let (mean, std) = (mean.unwrap_or(InputStatistics::IMAGENET.mean), std.unwrap_or(InputStatistics::IMAGENET.std));
    if !(mean.iter().all(|mean| mean.is_finite()) && std.iter().all(|std| std.is_normal() && *std > 0.0)) {
        return Err(Error::invalid_data(format!("mean is {mean:?} and std is {std:?}; std must be positive")));
    }
    let name = sanitize_field(&tag.map_or(architecture.clone(), |tag| format!("{architecture}.{tag}")));
    Ok((find_architecture(&architecture)?, InputStatistics { mean, std }, name))
}

/// Converts every tensor but the classifier's. A missing, misshapen or additional tensor is an error.
fn import_params(architecture: TimmArchitecture, bytes: &[u8]) -> Result<Params> {
    let tensors = SafeTensors::deserialize(bytes).map_err(|cause| {
        let message = format!("the weights are truncated or corrupt ({cause}); download them again");
        Error::invalid_data(message).with_source(cause)
    })?;
    let create_mismatch_error = |finding: String| {
        let name = architecture.name;
        Error::invalid_data(format!(
            "the weights do not match {name}: {finding}; use the {CONFIG_FILE} of these weights"
        ))
    };
    let is_ignored = |name: &str| {
        name.starts_with("classifier.") || name.starts_with("fc.") || name.ends_with(".num_batches_tracked")
    };
    let mut unused_names: BTreeSet<_> = tensors.names().into_iter().filter(|name| !is_ignored(name)).collect();
    let (graph, mut params) = (architecture.build(INPUT_SHAPE)?.graph, Params::default());
    for (node, spec) in
        graph.nodes().iter().flat_map(|node| node.list_params().into_iter().map(move |spec| (node, spec)))
    {
        let Some((name, shape)) = describe_pytorch_tensor(node, &spec) else {
            params.insert(spec.name.clone(), vec![0.0; spec.element_count()]);
            continue;
        };
        let tensor = tensors.tensor(&name).map_err(|_| create_mismatch_error(format!("{name} is missing")))?;
        if tensor.shape() != shape {
            return Err(create_mismatch_error(format!(
                "{name} has the shape {:?}, expected {shape:?}",
                tensor.shape()
            )));
        }
        if tensor.dtype() != Dtype::F32 {
            return Err(Error::unsupported(format!("{name} is {}; convert the weights to F32", tensor.dtype())));
        }
        let values = convert_from_pytorch(bytemuck::pod_collect_to_vec(tensor.data()), &shape);
        if spec.kind == ParamKind::RunningVariance && values.iter().any(|&variance| variance < 0.0) {
            return Err(Error::invalid_data(format!(
                "the weights are corrupt ({name} is negative); download them again"
            )));
        }
        unused_names.remove(name.as_str());
        params.insert(spec.name, values);
    }
    if let Some(name) = unused_names.first() {
        return Err(create_mismatch_error(format!("it has no tensor {name}")));
    }
    if !params.are_finite() {
        return Err(Error::invalid_data("the weights are corrupt (some are not finite); download them again"));
    }
    Ok(params)
}
