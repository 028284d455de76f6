//! Classifies files and arrays with any classifier.

use std::path::Path;

use rayon::prelude::*;

use super::classifier::{BatchPrediction, Classifier, predict_in_chunks};
use crate::data::{Image, Images};
use crate::error::Result;
use crate::frame::Frame;
use crate::gradient::is_gradient_file;
use crate::image_io::read;
use crate::progress::Listener;

/// Reads an image, or a gradient file with the model's quantizer, in the format of `classifier`.
pub(crate) fn read_input_frame(classifier: &dyn Classifier, path: &Path) -> Result<Frame> {
    let quantizer = if is_gradient_file(path) { read::probe(path)?.quantized } else { None };
    classifier.resolve_input_format(quantizer).map_err(|error| error.in_file(path))?.read_frame(path)
}

/// Returns the probabilities and the flag of each of `images`. An image that cannot be read is an error.
pub fn classify_images(
    classifier: &dyn Classifier,
    images: &Images,
    listener: &dyn Listener,
) -> Result<BatchPrediction> {
    let format = classifier.resolve_input_format(None)?;
    images.check_scale(&format)?;
    let reader = images.create_reader(&format)?;
    let read_frame = |index: usize| match images {
        Images::List(list) if let Image::File(path) = &list[index] => read_input_frame(classifier, path),
        _ => (reader.read_frame)(index).map_err(|error| error.with_context(format_args!("image {index}"))),
    };
    let batches = predict_in_chunks(classifier, reader.count, |indices| {
        let frames: Vec<_> = indices.clone().into_par_iter().map(read_frame).collect::<Result<_>>()?;
        let batch = classifier.predict_flagged(frames.len(), &|index| frames[index].clone())?;
        listener.report_count("predicting", indices.end, reader.count).map(|()| vec![batch])
    });
    batches.map(BatchPrediction::concat)
}
