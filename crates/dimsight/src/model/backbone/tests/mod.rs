mod download;
mod loading;
mod pytorch;

use std::sync::Arc;

use dimsight_nn::{Graph, Params, SessionLifetime};

use crate::backend::select_backend;
use crate::frame::{Color, Format, Frame, Levels, Size};
use crate::preprocess::Preprocessor;

/// Returns an 8-bit image of ripples, which `scripts/record_timm_reference.py` also computes.
fn generate_frame(index: usize, size: usize) -> Frame {
    let format = Format::new(Size::new(size, size), Color::Rgb, Levels::U8);
    let compute_sample = |offset: usize| {
        let (channel, y, x) = (offset / (size * size), offset / size % size, offset % size);
        let phase = (x * x * (index + 1) + y * y * (channel + 2) + x * y * (7 - index)) / 32 + 60 * channel;
        (phase % 510).abs_diff(255) as f32
    };
    format.frame((0..format.element_count()).map(compute_sample).collect())
}

/// Returns the output for the last of `sample_count` copies of `frame`. The count selects the executor.
fn run_network(
    graph: &Graph,
    params: &Params,
    preprocessor: &Preprocessor,
    frame: &Frame,
    sample_count: usize,
) -> Vec<f32> {
    let backend = select_backend().unwrap();
    let session =
        backend.create_inference_session(graph, Arc::new(params.clone()), SessionLifetime::Persistent).unwrap();
    let input = preprocessor.apply(frame.clone()).values;
    let mut outputs = session.run(sample_count, &|_, values| values.copy_from_slice(&input)).unwrap();
    outputs.split_off((sample_count - 1) * graph.output_shape().element_count())
}

fn compute_max_difference(actual: &[f32], expected: &[f32]) -> f32 {
    assert_eq!(actual.len(), expected.len());
    actual.iter().zip(expected).map(|(actual, expected)| (actual - expected).abs()).max_by(f32::total_cmp).unwrap()
}
