//! Runs a model in floating point.

use dimsight_nn::cpu::softmax;
use dimsight_nn::{Backend, InferenceSession, SessionLifetime};

use super::classifier::{BatchPrediction, Classifier, FrameLoader};
use super::flagging::{compute_logits_and_flags, create_session};
use super::images::classify_images;
use crate::backend::select_backend;
use crate::data::Images;
use crate::error::Result;
use crate::frame::{Format, Frame};
use crate::gradient::Quantizer;
use crate::model::Model;
use crate::progress::Listener;

/// A model with its inference session. Several threads may use it at once.
pub struct Predictor {
    model: Model,
    session: Box<dyn InferenceSession>,
}

impl Predictor {
    /// Prepares `model` for many calls, such as one for each frame of a camera.
    pub fn new(model: &Model) -> Result<Self> {
        Self::with_backend(model, &*select_backend()?, SessionLifetime::Persistent)
    }

    /// Prepares `model` for one job, which skips any preparation that a few images would not repay.
    pub fn for_one_job(model: &Model) -> Result<Self> {
        Self::with_backend(model, &*select_backend()?, SessionLifetime::Transient)
    }

    pub fn with_backend(model: &Model, backend: &dyn Backend, lifetime: SessionLifetime) -> Result<Self> {
        Ok(Self { model: model.clone(), session: create_session(model, backend, lifetime)? })
    }

    /// Returns the probability of each class for a frame of any size or color. All threads work on it.
    pub fn probabilities(&self, frame: Frame) -> Result<Vec<f32>> {
        Ok(self.predict_frame(frame)?.probabilities)
    }

    /// Is [`Self::probabilities`] with the out-of-distribution flag, as a batch of one.
    pub fn predict_frame(&self, frame: Frame) -> Result<BatchPrediction> {
        let frame = self.resolve_input_format(frame.quantized)?.convert_frame(frame)?;
        self.predict_flagged(1, &|_| frame.clone())
    }

    /// Returns the probabilities for each of `images`, concatenated. An image that cannot be read is an error.
    pub fn predict_images(&self, images: &Images, listener: &dyn Listener) -> Result<Vec<f32>> {
        Ok(self.predict_images_flagged(images, listener)?.probabilities)
    }

    /// Is [`Self::predict_images`] with each image's out-of-distribution flag.
    pub fn predict_images_flagged(&self, images: &Images, listener: &dyn Listener) -> Result<BatchPrediction> {
        classify_images(self, images, listener)
    }
}

impl Classifier for Predictor {
    fn classes(&self) -> &[String] {
        &self.model.description.classes
    }

    fn resolve_input_format(&self, quantizer: Option<Quantizer>) -> Result<Format> {
        self.model.description.preprocessor.resolve_input_format(quantizer)
    }

    fn preferred_batch_size(&self) -> usize {
        self.session.preferred_batch_size()
    }

    fn predict_batch(&self, frame_count: usize, load_frame: FrameLoader) -> Result<Vec<f32>> {
        Ok(self.predict_flagged(frame_count, load_frame)?.probabilities)
    }

    fn predict_flagged(&self, frame_count: usize, load_frame: FrameLoader) -> Result<BatchPrediction> {
        let (mut logits, flags) = compute_logits_and_flags(&self.model, &*self.session, frame_count, load_frame)?;
        for row in logits.chunks_mut(self.classes().len()) {
            softmax(row);
        }
        Ok(BatchPrediction::new(logits, flags, self.classes().len()))
    }

    fn source_model(&self) -> Option<&Model> {
        Some(&self.model)
    }
}
