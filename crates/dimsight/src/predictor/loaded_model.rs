//! The model argument of `eval` and `predict`.

use std::path::Path;
use std::sync::Arc;

use dimsight_nn::SessionLifetime;

use super::classifier::Classifier;
use super::float::Predictor;
use super::onnx::{OnnxClassifier, OnnxOptions};
use crate::backend::select_backend;
use crate::error::{Error, Result};
use crate::image_io::find::has_extension;
use crate::model::AnyModel;
use crate::progress::Listener;

/// A dimsight model, or a classifier in an ONNX file.
#[derive(Clone)]
pub enum LoadedModel {
    Native(Box<AnyModel>),
    Onnx(Arc<OnnxClassifier>),
}

impl From<AnyModel> for LoadedModel {
    fn from(model: AnyModel) -> Self {
        Self::Native(model.into())
    }
}

impl LoadedModel {
    /// Reads an ONNX file if `path` ends in `.onnx`, and otherwise a dimsight model, which takes no `options`.
    pub fn read(path: &Path, options: &OnnxOptions, listener: &dyn Listener) -> Result<Self> {
        if Self::is_onnx_path(path) {
            return Ok(Self::Onnx(OnnxClassifier::read(path, options, listener)?.into()));
        }
        if *options != OnnxOptions::default() {
            let message = "a dimsight model stores its classes and preprocessing; remove --classes, --mean, --std, --size and --resize";
            return Err(Error::invalid_argument(message).with_context(path.display()));
        }
        AnyModel::read(path).map(Self::from)
    }

    pub fn is_onnx_path(path: &Path) -> bool {
        has_extension(path, &["onnx"])
    }

    pub fn as_native(&self) -> Option<&AnyModel> {
        if let Self::Native(model) = self { Some(model) } else { None }
    }

    pub fn create_classifier(&self, lifetime: SessionLifetime) -> Result<Arc<dyn Classifier + Send>> {
        match self {
            Self::Onnx(classifier) => Ok(classifier.clone()),
            Self::Native(model) => {
                Ok(Arc::new(Predictor::with_backend(model.as_classifier()?, &*select_backend()?, lifetime)?))
            }
        }
    }
}
