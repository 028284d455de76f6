//! The report on a restorer.

use serde_json::{Value, json};

use super::images::render_full_size;
use super::page::{describe_model, render_template};
use crate::data::UnlabeledImages;
use crate::error::Result;
use crate::frame::{Frame, Size};
use crate::model::{Restorer, RestorerMetadata};
use crate::score::{RestorationResult, RestorationSample, RestorerEvaluation};

/// The examples are spaced evenly from the lowest PSNR to the highest.
const EXAMPLE_COUNT: usize = 7;
/// Larger images are cropped, since downscaling would hide artifacts.
const MAX_CROP_SIZE: usize = 384;

pub struct RestorerReport<'a> {
    pub model_name: &'a str,
    pub data_name: &'a str,
    pub split: &'a str,
    pub restorer: &'a Restorer,
    pub images: &'a UnlabeledImages,
    /// The evaluation of `restorer` on `images`.
    pub evaluation: &'a RestorerEvaluation,
}

impl RestorerReport<'_> {
    pub fn render_html(&self) -> Result<String> {
        let RestorerMetadata { network, preprocessor, coding, training } = self.restorer.description();
        let RestorerEvaluation { results, excluded_count, skipped } = self.evaluation;
        let results =
            results.iter().map(|result| Ok(json!({ "metrics": result, "examples": self.build_examples(result)? })));
        let context = json!({
            "model_name": self.model_name,
            "data_name": self.data_name,
            "split": self.split,
            "skipped": skipped,
            "excluded_count": excluded_count,
            "coding": coding,
            "model": describe_model(network, self.restorer.count_parameters(), preprocessor, training),
            "results": results.collect::<Result<Vec<_>>>()?,
        });
        Ok(render_template("restorer.html", &context))
    }

    fn build_examples(&self, result: &RestorationResult) -> Result<Vec<Value>> {
        let mut ranked = result.per_image.clone();
        ranked.sort_by(|left, right| left.1.psnr.total_cmp(&right.1.psnr));
        let count = EXAMPLE_COUNT.min(ranked.len());
        let build_example = |example_index: usize| {
            let (index, metrics) = ranked[example_index * (ranked.len() - 1) / (count - 1).max(1)];
            let RestorationSample { original, degraded, encoded, restored } =
                RestorationSample::new(self.restorer, self.images.load_frame(index)?, &result.degrade)?;
            let input = encoded.map_or(degraded, |encoded| encoded.render_levels());
            let [original, input, restored] =
                [original, input, restored].map(|frame| render_full_size(&crop_center(&frame)));
            let file = self.images.name(index);
            Ok(json!({ "file": file, "metrics": metrics, "original": original, "input": input, "restored": restored }))
        };
        (0..count).map(build_example).collect()
    }
}

fn crop_center(frame: &Frame) -> Frame {
    let size = Size::new(frame.size.width.min(MAX_CROP_SIZE), frame.size.height.min(MAX_CROP_SIZE));
    frame.crop((frame.size.width - size.width) / 2, (frame.size.height - size.height) / 2, size)
}
