//! A model of either task.

use std::path::Path;

use super::classifier::{Model, create_task_error};
use super::file::{ParsedModelFile, Task, read_model_file};
use super::restorer::Restorer;
use super::training_metadata::TrainingMetadata;
use crate::error::Result;

/// Whichever kind of model a file holds.
#[derive(Clone, Debug)]
pub enum AnyModel {
    Classifier(Model),
    Restorer(Restorer),
}

impl AnyModel {
    pub fn read(path: impl AsRef<Path>) -> Result<Self> {
        read_model_file(path.as_ref(), Self::from_bytes)
    }

    /// Returns the model and the format version of its file.
    pub fn read_with_version(path: impl AsRef<Path>) -> Result<(Self, u32)> {
        read_model_file(path.as_ref(), Self::parse_with_version)
    }

    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        Ok(Self::parse_with_version(bytes)?.0)
    }

    pub fn to_bytes(&self) -> Vec<u8> {
        match self {
            Self::Classifier(model) => model.to_bytes(),
            Self::Restorer(restorer) => restorer.to_bytes(),
        }
    }

    /// Returns the number of trainable parameters.
    pub fn count_parameters(&self) -> usize {
        match self {
            Self::Classifier(model) => model.graph().count_parameters(),
            Self::Restorer(restorer) => restorer.count_parameters(),
        }
    }

    pub fn as_classifier(&self) -> Result<&Model> {
        if let Self::Classifier(model) = self { Ok(model) } else { Err(create_task_error()) }
    }

    pub fn training(&self) -> &TrainingMetadata {
        match self {
            Self::Classifier(model) => &model.description.training,
            Self::Restorer(restorer) => &restorer.description.training,
        }
    }

    fn parse_with_version(bytes: &[u8]) -> Result<(Self, u32)> {
        let file = ParsedModelFile::parse(bytes)?;
        let model = match file.task {
            Task::Classify => Self::Classifier(Model::from_model_file(&file)?),
            Task::Restore => Self::Restorer(Restorer::from_model_file(&file)?),
        };
        Ok((model, file.version))
    }
}
