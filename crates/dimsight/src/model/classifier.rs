//! A trained classifier: its classes, preprocessing, network and training metadata.

use std::path::Path;
use std::sync::Arc;

use dimsight_nn::{Graph, Params, Sequential, Shape};
use serde::{Deserialize, Serialize};

use super::file::{ParsedModelFile, Task, describe_corruption, read_model_file, serialize_model};
use super::network::TrainedNetwork;
use super::training_metadata::TrainingMetadata;
use crate::data::Dataset;
use crate::detector::Detector;
use crate::error::{Error, Result};
use crate::preprocess::Preprocessor;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ClassifierMetadata {
    pub classes: Vec<String>,
    /// The network in the layer syntax, without the classifier head.
    pub network: String,
    #[serde(rename = "front_end")]
    pub preprocessor: Preprocessor,
    pub training: TrainingMetadata,
    /// Flags frames that are unlike the training data. This is `None` before format version 5.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub detector: Option<Detector>,
}

/// A classifier as a model file stores it. A [`crate::predictor::Predictor`] runs it.
#[derive(Clone, Debug)]
pub struct Model {
    pub(crate) description: ClassifierMetadata,
    pub(crate) network: TrainedNetwork,
}

pub(super) fn create_task_error() -> Error {
    Error::invalid_data("this is a restorer, which gives no labels; apply it with `dimsight restore`")
}

impl Model {
    pub fn description(&self) -> &ClassifierMetadata {
        &self.description
    }

    pub fn graph(&self) -> &Graph {
        &self.network.graph
    }

    pub fn params(&self) -> &Arc<Params> {
        &self.network.params
    }

    pub fn to_bytes(&self) -> Vec<u8> {
        serialize_model(Task::Classify, &self.description, &self.network)
    }

    pub fn read(path: impl AsRef<Path>) -> Result<Self> {
        read_model_file(path.as_ref(), Self::from_bytes)
    }

    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        Self::from_model_file(&ParsedModelFile::parse(bytes)?)
    }

    pub(super) fn from_model_file(file: &ParsedModelFile) -> Result<Self> {
        if file.task != Task::Classify {
            return Err(create_task_error());
        }
        let description: ClassifierMetadata = file.parse_metadata()?;
        let ClassifierMetadata { classes, network, preprocessor, training, detector } = &description;
        preprocessor.validate().map_err(describe_corruption)?;
        let input_shape = preprocessor.output_shape();
        let network = file.load_network(|| {
            network.parse::<Sequential>()?.build_classifier(input_shape, classes.len(), training.seed)
        })?;
        let (actual_input, actual_output) = (network.graph.input_shape(), network.graph.output_shape());
        if classes.len() < 2 || actual_input != input_shape || actual_output != Shape::flat(classes.len()) {
            return Err(describe_corruption(format!(
                "its graph maps {actual_input} to {actual_output}, but it has {input_shape} inputs and {} classes",
                classes.len()
            )));
        }
        detector.iter().try_for_each(|detector| detector.validate(&network.graph)).map_err(describe_corruption)?;
        Ok(Self { description, network })
    }

    /// Returns, for each image of `dataset`, whether the model was trained on it. `dataset` has the model's format.
    pub(crate) fn find_training_images(&self, dataset: &Dataset) -> Vec<bool> {
        let ClassifierMetadata { preprocessor, training, .. } = &self.description;
        self.network.get_training_hashes(training).find_in_dataset(dataset, preprocessor.quantizer())
    }
}
