//! Chooses a classifier's ranges and corrects its biases, from frames in its format.

use dimsight_nn::quantization::{
    ChannelStatistics, Clipping, HardSwishForm, PreactivationTracer, QuantizedGraph, fuse_for_quantization,
};
use dimsight_nn::{self as nn, Backend, SessionLifetime};
use rayon::prelude::*;

use super::classifier::Int8;
use super::preprocessor::QuantizedPreprocessor;
use crate::backend::select_backend;
use crate::error::{Error, Result};
use crate::model::Model;
use crate::predictor::{Classifier, FrameLoader, Predictor};

/// Narrower ranges are tried if the mean error in the predicted class's probability exceeds this.
const MAX_PROBABILITY_ERROR: f32 = 0.01;
/// That error is measured, and the biases are corrected, on at most this many frames.
const MAX_CHECKED_COUNT: usize = 128;
/// Bias correction holds the live feature maps of its frames, which this limits to about 100 MB with their sums.
const MAX_CORRECTION_ELEMENTS: usize = 24 << 20;
/// Clipping each frame's values is slow, so it uses at most this many frames.
const MAX_VALUE_CLIPPED_COUNT: usize = 256;
/// These are in order of increasing strength.
const CLIPPINGS: [Clipping; 4] = [
    Clipping { sample_fraction: 0.01, value_fraction: 0.0 },
    Clipping { sample_fraction: 0.1, value_fraction: 0.0 },
    Clipping { sample_fraction: 0.01, value_fraction: 0.002 },
    Clipping { sample_fraction: 0.01, value_fraction: 0.02 },
];

struct Calibrator<'a> {
    model: &'a Model,
    backend: &'a dyn Backend,
    form: HardSwishForm,
    load_frame: FrameLoader<'a>,
}

impl Int8 {
    /// Quantizes each tensor to its range over `frame_count` frames in the model's format, and corrects the biases. If
    /// outliers make those ranges too coarse, it uses the clipping that best reproduces the float model.
    pub fn calibrate(model: &Model, frame_count: usize, load_frame: FrameLoader) -> Result<Self> {
        Self::calibrate_with_form(model, HardSwishForm::Wide, frame_count, load_frame)
    }

    pub(crate) fn calibrate_with_form(
        model: &Model,
        form: HardSwishForm,
        frame_count: usize,
        load_frame: FrameLoader,
    ) -> Result<Self> {
        if frame_count == 0 {
            return Err(Error::invalid_argument("frame_count is 0, but int8 calibration needs at least one frame"));
        }
        let backend = select_backend()?;
        // A flag that only one of the two models raises would count as a large error.
        let mut unflagged_model = model.clone();
        unflagged_model.description.detector = None;
        let calibrator = Calibrator { model: &unflagged_model, backend: &*backend, form, load_frame };
        let float_probabilities = Predictor::with_backend(&unflagged_model, &*backend, SessionLifetime::Transient)?
            .predict_batch(frame_count.min(MAX_CHECKED_COUNT), load_frame)?;
        let evaluate_clipping = |clipping, statistics: &[ChannelStatistics]| {
            let int8 = calibrator.quantize_model(clipping, statistics)?;
            compute_probability_error(&int8, &float_probabilities, load_frame).map(|error| (error, int8))
        };
        let mut statistics = calibrator.trace_frames(Clipping::NONE, frame_count)?;
        let mut best = evaluate_clipping(Clipping::NONE, &statistics)?;
        for clipping in CLIPPINGS {
            if best.0 <= MAX_PROBABILITY_ERROR {
                break;
            }
            if clipping.value_fraction > 0.0 {
                statistics = calibrator.trace_frames(clipping, frame_count.min(MAX_VALUE_CLIPPED_COUNT))?;
            }
            let candidate = evaluate_clipping(clipping, &statistics)?;
            best = std::cmp::min_by(best, candidate, |left, right| left.0.total_cmp(&right.0));
        }
        Self::new(model, &*backend, best.1.preprocessor, best.1.graph)
    }
}

impl Calibrator<'_> {
    fn trace_frames(&self, clipping: Clipping, frame_count: usize) -> Result<Vec<ChannelStatistics>> {
        let (tracer, preprocessor) =
            (PreactivationTracer::new(self.model.graph())?, &self.model.description().preprocessor);
        let session = self.backend.create_tracing_session(&tracer.graph, self.model.params())?;
        let trace_frame = |index| {
            let tensors = session.run(1, &|_, input| preprocessor.write_input((self.load_frame)(index), input))?;
            let mut statistics = tracer.compute_statistics(&tensors, clipping);
            if !statistics.means.iter().all(|mean| mean.is_finite()) {
                return Err(Error::invalid_data(
                    "the model's activations overflow on the calibration images; calibrate on its training data",
                ));
            }
            if index >= MAX_CHECKED_COUNT {
                statistics.means = Vec::new();
            }
            Ok(statistics)
        };
        (0..frame_count).into_par_iter().map(trace_frame).collect()
    }

    fn quantize_model(&self, clipping: Clipping, statistics: &[ChannelStatistics]) -> Result<Int8> {
        let Self { model, backend, form, load_frame } = *self;
        let (preprocessor, input_params) = QuantizedPreprocessor::calibrate(
            &model.description().preprocessor,
            clipping,
            statistics.len(),
            load_frame,
        )?;
        let ranges = clipping.merge_ranges(&statistics.iter().map(|frame| &frame.ranges[..]).collect::<Vec<_>>());
        let mut graph = QuantizedGraph::new(model.graph(), model.params(), input_params, &ranges, form)
            .map_err(convert_quantization_error)?;

        let max_count = MAX_CORRECTION_ELEMENTS / fuse_for_quantization(model.graph()).compute_peak_element_count();
        let means: Vec<_> =
            statistics.iter().take(max_count.clamp(4, MAX_CHECKED_COUNT)).map(|frame| &frame.means[..]).collect();
        let load_input = |index| {
            let mut input = vec![0; model.graph().input_shape().element_count()];
            preprocessor.write_input(preprocessor.convert_frame(load_frame(index))?, &mut input);
            Ok(input)
        };
        graph.correct_biases(&(0..means.len()).into_par_iter().map(load_input).collect::<Result<Vec<_>>>()?, &means);
        Int8::new(model, backend, preprocessor, graph.into())
    }
}

/// Returns the mean error in the predicted class's probability, over the frames that `expected` has rows for.
fn compute_probability_error(int8: &Int8, expected: &[f32], load_frame: FrameLoader) -> Result<f32> {
    let class_count = int8.classes().len();
    let actual = int8.predict_batch(expected.len() / class_count, load_frame)?;
    let errors = actual.chunks(class_count).zip(expected.chunks(class_count)).map(|(actual, expected)| {
        let top_pair = actual.iter().zip(expected).max_by(|left, right| left.0.total_cmp(right.0));
        top_pair.map_or(0.0, |(actual, expected)| (actual - expected).abs())
    });
    Ok(errors.sum::<f32>() / (expected.len() / class_count) as f32)
}

fn convert_quantization_error(cause: nn::Error) -> Error {
    if cause.kind != nn::ErrorKind::LimitExceeded {
        return cause.into();
    }
    Error::limit_exceeded(format!("{cause}; use smaller pooling windows, or --to onnx")).with_source(cause)
}
