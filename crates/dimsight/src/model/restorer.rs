//! A trained restorer: a fully convolutional network that reconstructs clean images of any size.

use std::path::Path;

use dimsight_nn::passes::ReceptiveField;
use dimsight_nn::{Sequential, Shape};
use serde::{Deserialize, Serialize};

use super::file::{ParsedModelFile, Task, describe_corruption, read_model_file, serialize_model};
use super::network::TrainedNetwork;
use super::training_metadata::TrainingMetadata;
use crate::data::identity::TrainingHashes;
use crate::error::{Error, Result};
use crate::frame::Color;
use crate::gradient::{Coding, Quantizer};
use crate::preprocess::Preprocessor;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RestorerMetadata {
    /// The network in the layer syntax, with the output layer.
    pub network: String,
    /// The restoration ops that precede the network. Its size is that of the training patches.
    #[serde(rename = "front_end")]
    pub preprocessor: Preprocessor,
    /// This is set if the restorer works from gradient levels, one channel at a time.
    pub coding: Option<Coding>,
    pub training: TrainingMetadata,
}

/// Returns the number of input channels of a restorer's network.
pub(crate) fn count_input_channels(preprocessor: &Preprocessor, coding: Option<Coding>) -> usize {
    match coding {
        Some(Coding { anchors: true, .. }) => 3,
        Some(_) => 1,
        None => preprocessor.format.channel_count() * if preprocessor.ops.is_empty() { 1 } else { 2 },
    }
}

#[derive(Clone, Debug)]
pub struct Restorer {
    pub(crate) description: RestorerMetadata,
    /// The graph has the input shape of a training patch.
    pub(crate) network: TrainedNetwork,
    pub(crate) receptive_field: ReceptiveField,
}

impl Restorer {
    pub fn description(&self) -> &RestorerMetadata {
        &self.description
    }

    pub fn count_parameters(&self) -> usize {
        self.network.graph.count_parameters()
    }

    pub fn count_macs_per_pixel(&self) -> usize {
        self.network.graph.count_macs() / self.network.graph.input_shape().pixel_count()
    }

    pub(crate) fn training_hashes(&self) -> TrainingHashes<'_> {
        self.network.get_training_hashes(&self.description.training)
    }

    pub fn to_bytes(&self) -> Vec<u8> {
        serialize_model(Task::Restore, &self.description, &self.network)
    }

    pub fn read(path: impl AsRef<Path>) -> Result<Self> {
        read_model_file(path.as_ref(), Self::from_bytes)
    }

    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        Self::from_model_file(&ParsedModelFile::parse(bytes)?)
    }

    pub(super) fn from_model_file(file: &ParsedModelFile) -> Result<Self> {
        if file.task != Task::Restore {
            return Err(Error::invalid_data("this is a classifier; name a model that `train --task restore` wrote"));
        }
        let description: RestorerMetadata = file.parse_metadata()?;
        let RestorerMetadata { network, preprocessor, coding, training } = &description;
        preprocessor.validate().map_err(describe_corruption)?;
        let (format, channels) = (preprocessor.format, count_input_channels(preprocessor, *coding));
        let network = file.load_network(|| {
            let layers: Sequential = network.parse()?;
            let alignment = layers.compute_receptive_field()?.alignment;
            let [height, width] =
                [format.size.height, format.size.width].map(|length| length.next_multiple_of(alignment));
            layers.build_graph(Shape { channels, height, width }, training.seed)
        })?;
        let receptive_field = ReceptiveField::from_graph(&network.graph).map_err(describe_corruption)?;
        let (input, output) = (network.graph.input_shape(), network.graph.output_shape());
        let is_coding_valid =
            coding.is_none_or(|coding| coding.quantizer != Quantizer::Full && format.color == Color::Gray);
        let is_format_valid = format.depth.is_none() && preprocessor.ops.iter().all(|op| op.is_restoration_op());
        let is_graph_valid = input.channels == channels
            && output.channels == format.channel_count() * receptive_field.output_stride.pow(2)
            && output.element_count() == format.channel_count() * input.pixel_count();
        if !(is_coding_valid && is_format_valid && is_graph_valid) {
            return Err(describe_corruption("its network does not match its image format"));
        }
        Ok(Self { description, network, receptive_field })
    }
}
