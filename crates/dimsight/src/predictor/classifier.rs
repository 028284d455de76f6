//! The interface that scoring, reports and prediction use for every kind of classifier.

use std::ops::Range;

use crate::detector::flatten_probabilities;
use crate::error::Result;
use crate::frame::{Format, Frame};
use crate::gradient::Quantizer;
use crate::model::Model;

/// Bounds the values in the frames of one chunk, and so the memory for any number of images.
const MAX_CHUNK_VALUES: usize = 16 << 20;
const MAX_CHUNK_SIZE: usize = 1024;

/// Returns the frame at an index. Many threads call it at once.
pub type FrameLoader<'a> = &'a (dyn Fn(usize) -> Frame + Sync);

/// The results for several frames.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct BatchPrediction {
    /// The probabilities of all classes for each frame, concatenated. Those of a flagged frame are nearly uniform.
    pub probabilities: Vec<f32>,
    /// Whether each frame is flagged as unlike the training data.
    pub out_of_distribution: Vec<bool>,
}

impl BatchPrediction {
    /// Flattens the `probabilities` of the flagged frames.
    pub(crate) fn new(mut probabilities: Vec<f32>, out_of_distribution: Vec<bool>, class_count: usize) -> Self {
        let rows = probabilities.chunks_mut(class_count).zip(&out_of_distribution);
        rows.filter(|(_, is_flagged)| **is_flagged).for_each(|(row, _)| flatten_probabilities(row));
        Self { probabilities, out_of_distribution }
    }

    pub(crate) fn concat(batches: Vec<Self>) -> Self {
        Self {
            probabilities: batches.iter().flat_map(|batch| batch.probabilities.iter().copied()).collect(),
            out_of_distribution: batches.into_iter().flat_map(|batch| batch.out_of_distribution).collect(),
        }
    }
}

/// Maps frames to class probabilities, in float or integer arithmetic.
pub trait Classifier: Sync {
    fn classes(&self) -> &[String];

    /// Returns the format in which it takes pixels, or the levels of `quantizer`.
    fn resolve_input_format(&self, quantizer: Option<Quantizer>) -> Result<Format>;

    /// Returns the batch size at which throughput peaks.
    fn preferred_batch_size(&self) -> usize;

    /// Returns the probabilities of all classes for each of `frame_count` frames in the input format, concatenated.
    fn predict_batch(&self, frame_count: usize, load_frame: FrameLoader) -> Result<Vec<f32>>;

    /// Is [`Self::predict_batch`] with each frame's out-of-distribution flag. By default, no frame is flagged.
    fn predict_flagged(&self, frame_count: usize, load_frame: FrameLoader) -> Result<BatchPrediction> {
        let probabilities = self.predict_batch(frame_count, load_frame)?;
        Ok(BatchPrediction { probabilities, out_of_distribution: vec![false; frame_count] })
    }

    /// Returns the dimsight model that it runs, which records its training images and settings.
    fn source_model(&self) -> Option<&Model>;
}

/// Calls `predict_chunk` with consecutive ranges of `frame_count` indices, each small enough to hold its frames in
/// memory and to report progress after it, and concatenates the results.
pub(crate) fn predict_in_chunks<T>(
    classifier: &dyn Classifier,
    frame_count: usize,
    mut predict_chunk: impl FnMut(Range<usize>) -> Result<Vec<T>>,
) -> Result<Vec<T>> {
    let (frame_len, batch_size) =
        (classifier.resolve_input_format(None)?.element_count(), classifier.preferred_batch_size());
    let max_size = (MAX_CHUNK_VALUES / frame_len).clamp(1, MAX_CHUNK_SIZE.max(batch_size));
    let chunk_size = if max_size < batch_size { max_size } else { max_size - max_size % batch_size };
    let mut results = Vec::new();
    for start in (0..frame_count).step_by(chunk_size) {
        results.extend(predict_chunk(start..frame_count.min(start + chunk_size))?);
    }
    Ok(results)
}
