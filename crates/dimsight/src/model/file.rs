//! The model file: safetensors, with the metadata and the graph as JSON under one key.

use std::collections::HashMap;
use std::fmt::Display;
use std::fs::File;
use std::io::Read;
use std::path::Path;

use dimsight_nn::cpu::AlignedBuffer;
use dimsight_nn::{Graph, ParamSpec, Params};
use rayon::prelude::*;
use safetensors::tensor::TensorView;
use safetensors::{Dtype, SafeTensors};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use strum::{EnumString, VariantNames};
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use super::network::TrainedNetwork;
use crate::backend::select_backend;
use crate::error::{Error, Result};
use crate::memory::check_available_memory;

pub const FORMAT_VERSION: u32 = 6;
/// Earlier versions store the layer syntax without a graph, and their checksum covers only the tensors' values.
const FIRST_GRAPH_VERSION: u32 = 4;
const METADATA_KEY: &str = "dimsight";
const TRAINING_HASHES_TENSOR: &str = "trained_on";
/// Stands for the checksum in the JSON while that is hashed.
const CHECKSUM_PLACEHOLDER: &str = "0000000000000000";
const MAX_FILE_BYTES: u64 = 2 << 30;

#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, strum::Display, EnumString, VariantNames,
)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Task {
    #[default]
    Classify,
    Restore,
}

#[derive(Serialize, Deserialize)]
struct Header {
    format_version: u32,
    /// It precedes all user text, so its first occurrence in the JSON is this field.
    checksum: String,
    /// Version 1 has only classifiers.
    #[serde(default)]
    task: Task,
}

#[derive(Serialize)]
struct Document<'a, M> {
    #[serde(flatten)]
    header: Header,
    #[serde(flatten)]
    metadata: &'a M,
    graph: &'a Graph,
}

pub(super) fn serialize_model(task: Task, metadata: &impl Serialize, network: &TrainedNetwork) -> Vec<u8> {
    let TrainedNetwork { graph, params, training_hashes } = network;
    let create_view = |dtype, shape, bytes| TensorView::new(dtype, shape, bytes).expect("the parameters fit the graph");
    let param_tensors = graph.list_params().into_iter().map(|ParamSpec { name, shape, .. }| {
        let bytes = bytemuck::cast_slice(params.get(&name).unwrap_or_default());
        (name, create_view(Dtype::F32, shape, bytes))
    });
    let hashes = create_view(Dtype::U64, vec![training_hashes.len()], bytemuck::cast_slice(training_hashes));
    let tensors: Vec<_> = param_tensors.chain([(TRAINING_HASHES_TENSOR.into(), hashes)]).collect();
    let header = Header { format_version: FORMAT_VERSION, checksum: CHECKSUM_PLACEHOLDER.into(), task };
    let json = serde_json::to_string(&Document { header, metadata, graph }).expect("metadata is plain data");
    let checksum = compute_checksum(FORMAT_VERSION, &json, tensors.iter().map(|(name, view)| (&name[..], view.data())));
    let entries = HashMap::from([(METADATA_KEY.into(), json.replacen(CHECKSUM_PLACEHOLDER, &checksum, 1))]);
    safetensors::serialize(tensors, Some(entries)).expect("the tensors are valid")
}

/// Reads the file at `path`, and passes its bytes to `parse`.
pub(super) fn read_model_file<T>(path: &Path, parse: impl FnOnce(&[u8]) -> Result<T>) -> Result<T> {
    let to_io_error = |source| Error::io(path, source);
    let mut file = File::open(path).map_err(to_io_error)?;
    let byte_count = file.metadata().map_err(to_io_error)?.len();
    if byte_count > MAX_FILE_BYTES {
        return Err(Error::invalid_file(
            path,
            "too large to be a dimsight model; name a file that `dimsight train` wrote",
        ));
    }
    let byte_count = byte_count as usize;
    check_available_memory(byte_count, "reading it", "use a smaller model").map_err(|error| error.in_file(path))?;
    // The buffer uses huge pages, since faults on small pages would take longer than classifying an image.
    let mut buffer = AlignedBuffer::zeros(byte_count.div_ceil(size_of::<f32>()));
    let bytes = &mut bytemuck::cast_slice_mut::<f32, u8>(&mut buffer)[..byte_count];
    file.read_exact(bytes).map_err(to_io_error)?;
    parse(bytes).map_err(|error| error.in_file(path))
}

/// A model file whose version and checksum are valid.
pub(super) struct ParsedModelFile<'a> {
    pub version: u32,
    pub task: Task,
    document: Value,
    tensors: SafeTensors<'a>,
}

impl<'a> ParsedModelFile<'a> {
    pub fn parse(bytes: &'a [u8]) -> Result<Self> {
        let describe_foreign_file = |cause: &dyn Display| {
            Error::invalid_data(format!(
                "not a complete dimsight model ({cause}); name a file that `dimsight train` wrote"
            ))
        };
        let (_, container) =
            SafeTensors::read_metadata(bytes).map_err(|cause| describe_foreign_file(&cause).with_source(cause))?;
        let json = container.metadata().as_ref().and_then(|entries| entries.get(METADATA_KEY));
        let json = json.ok_or_else(|| describe_foreign_file(&"another program's safetensors file"))?;
        let mut document: Value = serde_json::from_str(json).map_err(describe_corruption)?;
        if let Some(version) = document["format_version"].as_u64().filter(|v| !(1..=FORMAT_VERSION.into()).contains(v))
        {
            return Err(Error::unsupported(format!(
                "the model has format version {version}, and this dimsight reads up to version {FORMAT_VERSION}; \
                 upgrade dimsight"
            )));
        }
        let Header { format_version: version, checksum, task } =
            Header::deserialize(&document).map_err(describe_corruption)?;
        let tensors = SafeTensors::deserialize(bytes).map_err(describe_corruption)?;
        let contents = tensors.iter().map(|(name, tensor)| (name, tensor.data()));
        if compute_checksum(version, &json.replacen(&checksum, CHECKSUM_PLACEHOLDER, 1), contents) != checksum {
            return Err(describe_corruption("its checksum is wrong"));
        }
        if version < FIRST_GRAPH_VERSION
            && let Some(Value::Object(format)) = document.pointer_mut("/front_end/format")
        {
            // These models were trained on PNM samples that had been rescaled by their maxval.
            format.insert("rescales_pnm".into(), true.into());
        }
        Ok(Self { version, task, document, tensors })
    }

    pub fn parse_metadata<M: DeserializeOwned>(&self) -> Result<M> {
        M::deserialize(&self.document).map_err(describe_corruption)
    }

    /// Loads the graph and its tensors. `build_legacy_graph` serves the versions that store no graph.
    pub fn load_network(
        &self,
        build_legacy_graph: impl FnOnce() -> dimsight_nn::Result<Graph>,
    ) -> Result<TrainedNetwork> {
        let graph = if self.version < FIRST_GRAPH_VERSION {
            build_legacy_graph().map_err(describe_corruption)?
        } else {
            Graph::deserialize(&self.document["graph"]).map_err(describe_corruption)?
        };
        let activation_bytes = graph.estimate_activation_bytes().saturating_mul(select_backend()?.batch_alignment());
        let weight_bytes = size_of::<f32>() * graph.count_weights();
        check_available_memory(activation_bytes + weight_bytes, "running it", "use a smaller model")?;
        let tensors: Vec<_> =
            graph.list_params().into_par_iter().with_max_len(1).map(|spec| self.load_param(spec)).collect();
        let params: Params = tensors.into_iter().collect::<Result<_>>()?;
        if !params.are_finite() {
            return Err(describe_corruption("some weights are not finite"));
        }
        let hashes = self.tensors.tensor(TRAINING_HASHES_TENSOR).map_err(describe_corruption)?;
        Ok(TrainedNetwork {
            graph,
            params: params.into(),
            training_hashes: bytemuck::pod_collect_to_vec(hashes.data()),
        })
    }

    fn load_param(&self, ParamSpec { name, shape, .. }: ParamSpec) -> Result<(String, Vec<f32>)> {
        match self.tensors.tensor(&name) {
            Ok(tensor) if tensor.dtype() == Dtype::F32 && tensor.shape() == shape => {
                Ok((name, bytemuck::pod_collect_to_vec(tensor.data())))
            }
            _ => Err(describe_corruption(format!("it lacks the tensor {name} as F32 {shape:?}"))),
        }
    }
}

fn compute_checksum<'a>(version: u32, json: &str, tensors: impl Iterator<Item = (&'a str, &'a [u8])>) -> String {
    let hash_text = |text: &str| if version < FIRST_GRAPH_VERSION { 0 } else { xxh3_64(text.as_bytes()) };
    let hashes = tensors.map(|(name, bytes)| xxh3_64_with_seed(bytes, hash_text(name)));
    format!("{:016x}", hashes.fold(hash_text(json), u64::wrapping_add))
}

pub(super) fn describe_corruption(cause: impl Into<Box<dyn std::error::Error + Send + Sync>>) -> Error {
    let cause = cause.into();
    Error::invalid_data(format!("the model is corrupt ({cause}); copy it again or retrain it")).with_source(cause)
}
