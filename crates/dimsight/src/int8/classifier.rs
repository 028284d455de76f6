//! Runs a quantized classifier.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use dimsight_nn::cpu::softmax;
use dimsight_nn::quantization::{LOGIT_SCALE, PROBABILITY_SCALE, QuantizedGraph, compute_top_probability};
use dimsight_nn::{Backend, InferenceSession};
use rayon::prelude::*;

use super::detector::{QuantizedDetector, flatten_probability};
use super::preprocessor::QuantizedPreprocessor;
use crate::error::Result;
use crate::frame::{Format, Frame};
use crate::gradient::Quantizer;
use crate::model::Model;
use crate::predictor::{BatchPrediction, Classifier, FrameLoader};

/// A model with 8-bit weights and activations, and its inference session. Several threads may use it at once.
pub struct Int8 {
    pub(crate) model: Model,
    pub(crate) preprocessor: QuantizedPreprocessor,
    pub(crate) graph: Arc<QuantizedGraph>,
    pub(crate) detector: Option<QuantizedDetector>,
    session: Box<dyn InferenceSession<u8, i32>>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct QuantizedPrediction {
    /// The index of the largest logit. A tie goes to the lowest index.
    pub label: usize,
    /// The probability of that class, out of [`PROBABILITY_SCALE`].
    pub probability: u16,
    /// There is one for each class, in units of [`LOGIT_SCALE`].
    pub logits: Vec<i32>,
    /// Whether the frame is flagged as unlike the training data, in which case `probability` is nearly uniform.
    pub out_of_distribution: bool,
}

impl Int8 {
    pub(super) fn new(
        model: &Model,
        backend: &dyn Backend,
        preprocessor: QuantizedPreprocessor,
        graph: Arc<QuantizedGraph>,
    ) -> Result<Self> {
        let (input_scales, feature_zero_point) = (&graph.quant_params[0].scales, graph.head().input_zero_points[0]);
        let detector = model.description().detector.as_ref().map(|detector| {
            QuantizedDetector::new(detector, model.graph().input_shape(), input_scales, feature_zero_point)
        });
        let session = backend.create_quantized_session(graph.clone())?;
        Ok(Self { model: model.clone(), preprocessor, graph, detector, session })
    }

    /// Classifies a frame of any size or color, as the C export does.
    pub fn classify(&self, frame: Frame) -> Result<QuantizedPrediction> {
        let (logits, flags) = self.compute_logits_and_flags(&[self.preprocessor.convert_frame(frame)?])?;
        let label = (0..logits.len()).fold(0, |best, class| if logits[class] > logits[best] { class } else { best });
        let mut probability = compute_top_probability(&logits, logits[label]);
        if flags[0] {
            probability = flatten_probability(probability, PROBABILITY_SCALE, logits.len());
        }
        Ok(QuantizedPrediction { label, probability, logits, out_of_distribution: flags[0] })
    }

    /// Returns the logits of `frames`, concatenated. They must have the integer preprocessor's format.
    pub(crate) fn compute_logits(&self, frames: &[Frame]) -> Result<Vec<i32>> {
        self.compute_logits_and_flags(frames).map(|(logits, _)| logits)
    }

    fn compute_logits_and_flags(&self, frames: &[Frame]) -> Result<(Vec<i32>, Vec<bool>)> {
        let input_flags: Vec<_> = frames.iter().map(|_| AtomicBool::new(false)).collect();
        let outputs = self.session.run(frames.len(), &|index, input| {
            self.preprocessor.write_input(frames[index].clone(), input);
            let is_rejected = self.detector.as_ref().is_some_and(|detector| detector.rejects_input(input));
            input_flags[index].store(is_rejected, Ordering::Relaxed);
        })?;
        // Each frame's logits are followed by the bytes that the last node reads.
        let class_count = self.classes().len();
        let rows = outputs.chunks(class_count + self.graph.head().fused.input_shape.element_count());
        let flags = rows.clone().zip(input_flags).map(|(row, input_flag)| {
            let features: Vec<_> = row[class_count..].iter().map(|&byte| byte as u8).collect();
            input_flag.into_inner()
                || self.detector.as_ref().is_some_and(|detector| detector.rejects_features(&features))
        });
        Ok((rows.flat_map(|row| &row[..class_count]).copied().collect(), flags.collect()))
    }
}

impl Classifier for Int8 {
    fn classes(&self) -> &[String] {
        &self.model.description().classes
    }

    fn resolve_input_format(&self, quantizer: Option<Quantizer>) -> Result<Format> {
        self.model.description().preprocessor.resolve_input_format(quantizer)
    }

    fn preferred_batch_size(&self) -> usize {
        self.session.preferred_batch_size()
    }

    fn predict_batch(&self, frame_count: usize, load_frame: FrameLoader) -> Result<Vec<f32>> {
        Ok(self.predict_flagged(frame_count, load_frame)?.probabilities)
    }

    fn predict_flagged(&self, frame_count: usize, load_frame: FrameLoader) -> Result<BatchPrediction> {
        let frames = (0..frame_count).into_par_iter().map(|index| self.preprocessor.convert_frame(load_frame(index)));
        let (logits, flags) = self.compute_logits_and_flags(&frames.collect::<Result<Vec<_>>>()?)?;
        let probabilities = logits.chunks(self.classes().len()).flat_map(compute_probabilities).collect();
        Ok(BatchPrediction::new(probabilities, flags, self.classes().len()))
    }

    fn source_model(&self) -> Option<&Model> {
        Some(&self.model)
    }
}

/// Subtracts the maximum while the logits are integers, so that rounding to `f32` cannot change the argmax.
fn compute_probabilities(logits: &[i32]) -> Vec<f32> {
    let max_logit = logits.iter().copied().max().unwrap_or(0);
    let mut row: Vec<_> = logits.iter().map(|&logit| (f64::from(logit - max_logit) * LOGIT_SCALE) as f32).collect();
    softmax(&mut row);
    row
}
