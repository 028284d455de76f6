//! Renders the frames that a report shows as data URLs.

use std::path::Path;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::Serialize;
use serde_json::{Value, json};

use crate::data::Dataset;
use crate::degrade::Chain;
use crate::frame::{Frame, Size};
use crate::preprocess::Preprocessor;
use crate::score::{ClassificationMetrics, degrade_sample};

const MAX_THUMBNAIL_SIZE: usize = 128;
const MAX_MISCLASSIFICATIONS: usize = 24;

/// One image at each stage before the network.
#[derive(Serialize)]
pub(super) struct PipelinePreview {
    target: usize,
    original: String,
    degraded: String,
    input: String,
    input_size: String,
}

#[derive(Serialize)]
pub(super) struct Misclassification {
    #[serde(skip)]
    index: usize,
    file: String,
    label: String,
    predicted: String,
    probability: f32,
}

pub(super) fn build_previews(
    preprocessor: Option<&Preprocessor>,
    dataset: &Dataset,
    chain: &Chain,
) -> Vec<PipelinePreview> {
    let build_preview = |index| {
        let degraded = degrade_sample(dataset, index, chain);
        let input = preprocessor.iter().fold(degraded.clone(), |frame, preprocessor| preprocessor.apply(frame));
        PipelinePreview {
            target: dataset.label(index),
            original: render_thumbnail(&dataset.load_frame(index)),
            degraded: render_thumbnail(&degraded),
            input: to_data_url(&stretch_contrast(&input, &Frame::find_min_max, MAX_THUMBNAIL_SIZE)),
            input_size: input.size.to_string(),
        }
    };
    (0..dataset.len()).map(build_preview).collect()
}

/// Returns the wrong predictions that have the highest probabilities.
pub(super) fn find_top_misclassifications(
    dataset: &Dataset,
    metrics: &ClassificationMetrics,
) -> Vec<Misclassification> {
    let predictions = metrics.predictions.iter().enumerate();
    let mut errors: Vec<_> = predictions.filter(|(_, prediction)| prediction.predicted != prediction.target).collect();
    errors.sort_by(|left, right| right.1.probability.total_cmp(&left.1.probability));
    let top_errors = errors.into_iter().take(MAX_MISCLASSIFICATIONS).map(|(index, prediction)| Misclassification {
        index,
        file: dataset.name(index),
        label: dataset.classes()[prediction.target].clone(),
        predicted: dataset.classes()[prediction.predicted].clone(),
        probability: prediction.probability,
    });
    top_errors.collect()
}

/// Adds the image that the model got and, if `chain` changed that, the original.
pub(super) fn render_misclassification(dataset: &Dataset, chain: &Chain, mistake: &Misclassification) -> Value {
    let mut value = json!(mistake);
    value["image"] = render_thumbnail(&degrade_sample(dataset, mistake.index, chain)).into();
    value["original"] = (!chain.is_none()).then(|| render_thumbnail(&dataset.load_frame(mistake.index))).into();
    value
}

fn render_thumbnail(frame: &Frame) -> String {
    to_data_url(&to_display_image(frame, MAX_THUMBNAIL_SIZE))
}

pub(super) fn render_full_size(frame: &Frame) -> String {
    to_data_url(&to_display_image(frame, usize::MAX))
}

/// Converts any frame to an 8-bit image of at most `max_size` pixels along each axis.
pub(super) fn to_display_image(frame: &Frame, max_size: usize) -> Frame {
    stretch_contrast(frame, &find_display_range, max_size)
}

fn find_display_range(frame: &Frame) -> [f32; 2] {
    if frame.quantized.is_some() { frame.find_min_max() } else { [frame.levels.black, frame.levels.white] }
}

/// Maps the range that `find_range` returns to 0 to 255. Depth has a separate range, and is drawn below the colors.
fn stretch_contrast(frame: &Frame, find_range: &dyn Fn(&Frame) -> [f32; 2], max_size: usize) -> Frame {
    let mut color = frame.clone();
    let depth = color.split_off_depth();
    let channels = color.channels.max(1);
    let panels: Vec<_> = Some(color).filter(|color| color.channels > 0).into_iter().chain(depth).collect();
    let mut values = Vec::new();
    for channel in 0..channels {
        for panel in &panels {
            let [black, white] = find_range(panel);
            let span = if white > black { white - black } else { 1.0 };
            let plane = panel.plane(channel.min(panel.channels - 1)).values;
            values.extend(plane.iter().map(|value| (255.0 * (value - black) / span).clamp(0.0, 255.0).round()));
        }
    }
    let compute_stacked_size = |size: Size| Size::new(size.width, size.height * panels.len());
    let stacked = Frame { size: compute_stacked_size(frame.size), channels, values, ..Frame::default() };
    stacked.resize(compute_stacked_size(frame.size.fit_within(max_size)))
}

/// `frame` must be 8-bit, and gray or RGB.
pub(super) fn to_data_url(frame: &Frame) -> String {
    let png = frame.encode_for_path(Path::new("image.png")).expect("PNG holds any 8-bit frame");
    format!("data:image/png;base64,{}", BASE64_STANDARD.encode(png))
}
