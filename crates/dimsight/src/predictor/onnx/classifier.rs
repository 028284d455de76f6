//! Runs an ONNX classifier with the rten runtime.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use dimsight_nn::cpu::softmax;
use rten::{Model, ModelOptions, NodeId, RunOptions, ThreadPool};

use super::input::InputLayout;
use super::names::{ONNX_CLASSES_KEY, ONNX_FLAG_OUTPUT};
use super::options::OnnxOptions;
use crate::error::{Error, Result};
use crate::frame::Format;
use crate::gradient::Quantizer;
use crate::predictor::{BatchPrediction, Classifier, FrameLoader};
use crate::progress::Listener;
use crate::text::normalize_nfc;

/// Outputs are probabilities, and not logits, if they are non-negative and sum to 1 within this tolerance.
const PROBABILITY_SUM_TOLERANCE: f32 = 0.02;

/// An ONNX file with one image input, whose first output has a logit or a probability for each class.
pub struct OnnxClassifier {
    path: PathBuf,
    model: Model,
    layout: InputLayout,
    /// The scores, and then the out-of-distribution flags if the file has them.
    output_ids: Vec<NodeId>,
    classes: Vec<String>,
    outputs_logits: bool,
    thread_pool: Arc<ThreadPool>,
}

impl OnnxClassifier {
    /// The classifier uses as many threads as the current thread pool has.
    pub fn read(path: impl AsRef<Path>, options: &OnnxOptions, listener: &dyn Listener) -> Result<Self> {
        let path = path.as_ref();
        std::fs::File::open(path).map_err(|cause| Error::io(path, cause))?;
        let model = ModelOptions::with_all_ops().prepack_weights(true).load_file(path).map_err(|cause| {
            Error::invalid_file(
                path,
                format!("cannot load the ONNX model ({cause}); export it again, with standard operators"),
            )
        })?;
        let layout = InputLayout::new(&model, options, listener).map_err(|error| error.with_context(path.display()))?;
        let output_ids = model.output_ids().iter().copied().take(1).chain(model.find_node(ONNX_FLAG_OUTPUT)).collect();
        let thread_pool = ThreadPool::with_num_threads(rayon::current_num_threads()).into();
        let mut classifier = Self {
            path: path.into(),
            model,
            layout,
            output_ids,
            classes: Vec::new(),
            outputs_logits: false,
            thread_pool,
        };
        // One frame shows the number and the kind of the outputs, and finds an operator that cannot run.
        let format = classifier.layout.format;
        let (scores, _) =
            classifier.run_batch(1, &|_| format.frame(vec![format.levels.black; format.element_count()]))?;
        classifier.outputs_logits = scores.iter().any(|&score| score < 0.0)
            || (scores.iter().sum::<f32>() - 1.0).abs() > PROBABILITY_SUM_TOLERANCE;
        classifier.classes = classifier.resolve_classes(scores.len(), options)?;
        Ok(classifier)
    }

    fn resolve_classes(&self, output_count: usize, options: &OnnxOptions) -> Result<Vec<String>> {
        if output_count < 2 {
            return Err(Error::invalid_file(
                &self.path,
                "the model has one output; use one with a score for each class",
            ));
        }
        let stored = self.model.metadata().get(ONNX_CLASSES_KEY).and_then(|json| serde_json::from_str(json).ok());
        let names: Vec<String> = options
            .classes
            .clone()
            .or(stored)
            .unwrap_or_else(|| (0..output_count).map(|index| index.to_string()).collect());
        if names.len() != output_count {
            let message = format!(
                "the model has {output_count} outputs, but {} class names; give one for each with --classes",
                names.len()
            );
            return Err(Error::invalid_file(&self.path, message));
        }
        Ok(names.iter().map(|name| normalize_nfc(name)).collect())
    }

    /// Returns the scores and the flags of at most one batch of frames.
    fn run_batch(&self, frame_count: usize, load_frame: FrameLoader) -> Result<(Vec<f32>, Vec<bool>)> {
        let create_error = |cause: &dyn std::fmt::Display| {
            Error::invalid_file(&self.path, format!("cannot run the ONNX model ({cause}); export it again"))
        };
        let (input, batch_size) = self.layout.build_tensor(frame_count, load_frame);
        let options = RunOptions::default().with_thread_pool(Some(self.thread_pool.clone()));
        let outputs = self.model.run(vec![(self.model.input_ids()[0], input.into())], &self.output_ids, Some(options));
        let mut outputs = outputs.map_err(|cause| create_error(&cause))?.into_iter();
        let scores = outputs.next().and_then(|output| Some(output.into_tensor::<f32>()?.into_data()));
        let has_rows = |scores: &Vec<f32>| self.classes.is_empty() || scores.len() == batch_size * self.classes.len();
        let mut scores = scores.filter(has_rows).ok_or_else(|| create_error(&"its output is not N×classes floats"))?;
        scores.truncate(scores.len() / batch_size * frame_count);
        if !scores.iter().all(|score| score.is_finite()) {
            return Err(create_error(&"its output is not finite"));
        }
        let mut flags =
            outputs.next().and_then(|output| Some(output.into_tensor::<i32>()?.into_data())).unwrap_or_default();
        flags.resize(frame_count, 0);
        Ok((scores, flags.into_iter().map(|flag| flag != 0).collect()))
    }
}

impl Classifier for OnnxClassifier {
    fn classes(&self) -> &[String] {
        &self.classes
    }

    fn resolve_input_format(&self, quantizer: Option<Quantizer>) -> Result<Format> {
        let create_error = || Error::invalid_data("an ONNX model takes pixels; run `dimsight decode` first");
        quantizer.is_none().then_some(self.layout.format).ok_or_else(create_error)
    }

    fn preferred_batch_size(&self) -> usize {
        self.layout.batch_size
    }

    fn predict_batch(&self, frame_count: usize, load_frame: FrameLoader) -> Result<Vec<f32>> {
        Ok(self.predict_flagged(frame_count, load_frame)?.probabilities)
    }

    fn predict_flagged(&self, frame_count: usize, load_frame: FrameLoader) -> Result<BatchPrediction> {
        let predict_from = |start: usize| {
            let batch_size = self.layout.batch_size.min(frame_count - start);
            let (mut probabilities, out_of_distribution) =
                self.run_batch(batch_size, &|index| load_frame(start + index))?;
            if self.outputs_logits {
                probabilities.chunks_mut(self.classes.len()).for_each(|row| _ = softmax(row));
            }
            Ok(BatchPrediction { probabilities, out_of_distribution })
        };
        (0..frame_count)
            .step_by(self.layout.batch_size)
            .map(predict_from)
            .collect::<Result<_>>()
            .map(BatchPrediction::concat)
    }

    fn source_model(&self) -> Option<&crate::model::Model> {
        None
    }
}
