//! The `predict` job: classifies images and recordings. They come from the sensor, so no degradation is applied.

use std::path::{Path, PathBuf};

use rayon::prelude::*;
use serde::Serialize;

use crate::data::recording::{FrameSink, Recording, is_frame_path, is_log_path, read_stream};
use crate::data::{IgnoredFiles, Images, RecordingOptions};
use crate::error::{Error, Result, SkippedFile};
use crate::formats::npy::{self, is_npy};
use crate::frame::{Format, Frame};
use crate::fs::input;
use crate::image_io::depth_path::exclude_depth_maps;
use crate::image_io::find::find_files;
use crate::image_io::read::Pages;
use crate::predictor::{
    BatchPrediction, Classifier, LoadedModel, SessionLifetime, predict_in_chunks, read_input_frame,
};
use crate::progress::Listener;
use crate::score::best_class;
use crate::text::escape_name;

/// The path that stands for standard input.
const STANDARD_INPUT: &str = "-";

#[derive(Clone, Debug, Serialize)]
pub struct Prediction {
    pub file: String,
    pub label: String,
    pub probability: f32,
    /// Whether the frame is unlike the training data.
    pub out_of_distribution: bool,
}

/// A frame's prediction, or the reason why a frame or a file has none.
pub type Outcome = std::result::Result<Prediction, SkippedFile>;

/// Classifies files, and the images and recordings in directory trees and archives. The path `-` is standard input, and
/// each frame of a recording is named `file#index`. Returns the counts of the directories' other files.
///
/// Each outcome goes to `on_outcome` as soon as it is known, and an error from there ends the job.
pub fn predict_each(
    model: &LoadedModel,
    paths: &[PathBuf],
    options: RecordingOptions,
    listener: &dyn Listener,
    on_outcome: &mut dyn FnMut(Outcome) -> Result<()>,
) -> Result<IgnoredFiles> {
    let (files, ignored) = list_files(paths, options.validate()?, on_outcome)?;
    let inputs: Vec<_> = files.par_iter().map(|file| (file, InputKind::detect(file, options))).collect();
    let has_stream = inputs.iter().any(|(_, kind)| matches!(kind, InputKind::Recording(_) | InputKind::StandardInput));
    let lifetime = if has_stream { SessionLifetime::Persistent } else { SessionLifetime::Transient };
    let classifier = &*model.create_classifier(lifetime)?;
    let (format, mut completed_count) = (&classifier.resolve_input_format(None)?, 0);
    let mut job = PredictJob { classifier, format, listener, on_outcome };
    for group in
        inputs.chunk_by(|previous, next| matches!((&previous.1, &next.1), (InputKind::Image, InputKind::Image)))
    {
        let report_progress = &|frame_count: usize| {
            listener.report_count("predicting", completed_count + frame_count.min(group.len()), inputs.len())
        };
        match &group[0] {
            (_, InputKind::Image) => {
                let read_file =
                    |index: usize| (escape_name(group[index].0), read_input_frame(classifier, group[index].0));
                job.predict_frames(group.len(), &read_file, report_progress)
            }
            (file, InputKind::Pages(pages)) => {
                let read_page = |index| (format!("{}#{index}", escape_name(file)), pages.read(index, format));
                job.predict_frames(pages.page_count(), &read_page, report_progress)
            }
            (file, InputKind::Array) => job.predict_array(file, report_progress),
            (file, InputKind::Recording(recording)) => {
                job.predict_stream(file, |sink| recording.read_frames(format, sink))
            }
            (file, InputKind::StandardInput) => {
                job.predict_stream(file, |sink| read_stream(std::io::stdin(), options.raw, options.fps, format, sink))
            }
        }?;
        completed_count += group.len();
    }
    Ok(ignored)
}

enum InputKind {
    Image,
    Pages(Pages),
    Array,
    Recording(Recording),
    StandardInput,
}

impl InputKind {
    fn detect(path: &Path, options: RecordingOptions) -> Self {
        match Recording::detect(path, options) {
            _ if path == STANDARD_INPUT => Self::StandardInput,
            Some(recording) => Self::Recording(recording),
            None if is_npy(path) => Self::Array,
            None => Pages::open(path).map_or(Self::Image, Self::Pages),
        }
    }
}

/// Replaces each directory in `paths` with its images and recordings, and counts its other files.
fn list_files(
    paths: &[PathBuf],
    options: RecordingOptions,
    on_outcome: &mut dyn FnMut(Outcome) -> Result<()>,
) -> Result<(Vec<PathBuf>, IgnoredFiles)> {
    let (mut files, mut all_ignored) = (Vec::new(), IgnoredFiles::default());
    for path in paths {
        if path == STANDARD_INPUT || !input::is_directory(path) {
            files.push(path.clone());
            continue;
        }
        let (all_files, mut skipped) = find_files(path, |_| true)?;
        // Beside images, text files are labels and notes, and `.npz` files are features.
        let has_frames = all_files.iter().any(|file| is_frame_path(file));
        let is_recording = |file: &Path| {
            let is_expected = options.raw.map_or(!has_frames, |raw| raw.is_text() || !is_log_path(file));
            is_expected && Recording::detect(file, options).is_some() && !IgnoredFiles::count([file]).is_empty()
        };
        let (inputs, others): (Vec<_>, Vec<_>) =
            all_files.into_iter().partition(|file| is_frame_path(file) || is_recording(file));
        let ignored = IgnoredFiles::count(others);
        if inputs.is_empty() {
            let reason = format!("the directory holds no images{}; check the path", ignored.format_suffix());
            skipped.insert(0, SkippedFile::new(path, reason));
        }
        skipped.into_iter().try_for_each(|file| on_outcome(Err(file)))?;
        files.extend(inputs);
        all_ignored.merge(&ignored);
    }
    Ok((exclude_depth_maps(files), all_ignored))
}

struct PredictJob<'a> {
    classifier: &'a dyn Classifier,
    format: &'a Format,
    listener: &'a dyn Listener,
    on_outcome: &'a mut dyn FnMut(Outcome) -> Result<()>,
}

impl PredictJob<'_> {
    fn skip_file(&mut self, path: &Path, error: &Error) -> Result<()> {
        (self.on_outcome)(Err(SkippedFile::new(path, error.reason())))
    }

    fn predict_array(&mut self, path: &Path, report_progress: &dyn Fn(usize) -> Result<()>) -> Result<()> {
        let images = match npy::read_file(path) {
            Ok(array) => Images::BatchOrSingle(array),
            Err(error) => return self.skip_file(path, &error),
        };
        let reader = match images.check_scale(self.format).and_then(|()| images.create_reader(self.format)) {
            Ok(reader) => reader,
            Err(error) => return self.skip_file(path, &error),
        };
        let file = escape_name(path);
        let format_name = |index| if reader.count > 1 { format!("{file}#{index}") } else { file.clone() };
        self.predict_frames(reader.count, &|index| (format_name(index), (reader.read_frame)(index)), report_progress)
    }

    /// Classifies each frame as it arrives, so that the result for a camera's frame does not wait for the next one.
    fn predict_stream(&mut self, path: &Path, read_frames: impl FnOnce(FrameSink) -> Result<()>) -> Result<()> {
        let (file, mut frame_count, mut is_fatal) = (escape_name(path), 0, false);
        let result = read_frames(&mut |frame| {
            let name = format!("{file}#{frame_count}");
            frame_count += 1;
            let result = if self.listener.is_cancelled() {
                Err(Error::Cancelled)
            } else {
                self.predict_batch(vec![(name, frame)])
            };
            result.inspect_err(|_| is_fatal = true)
        });
        match result {
            Err(error) if !is_fatal => self.skip_file(path, &error),
            Ok(()) if frame_count == 0 => {
                self.skip_file(path, &Error::invalid_data("it has no frames; check the input"))
            }
            result => result,
        }
    }

    /// `read_frame` returns the name and the frame at an index, and `report_progress` takes the completed count.
    fn predict_frames(
        &mut self,
        frame_count: usize,
        read_frame: &(dyn Fn(usize) -> (String, Result<Frame>) + Sync),
        report_progress: &dyn Fn(usize) -> Result<()>,
    ) -> Result<()> {
        let results = predict_in_chunks::<()>(self.classifier, frame_count, |indices| {
            self.predict_batch(indices.clone().into_par_iter().map(read_frame).collect())?;
            report_progress(indices.end).map(|()| Vec::new())
        });
        results.map(drop)
    }

    fn predict_batch(&mut self, named_frames: Vec<(String, Result<Frame>)>) -> Result<()> {
        let (mut files, mut frames, classes) = (Vec::new(), Vec::new(), self.classifier.classes());
        for (file, frame) in named_frames {
            match frame {
                Ok(frame) => {
                    files.push(file);
                    frames.push(frame);
                }
                Err(error) => (self.on_outcome)(Err(SkippedFile { file, reason: error.reason() }))?,
            }
        }
        let BatchPrediction { probabilities, out_of_distribution } =
            self.classifier.predict_flagged(frames.len(), &|index| frames[index].clone())?;
        for ((file, row), out_of_distribution) in
            files.into_iter().zip(probabilities.chunks(classes.len())).zip(out_of_distribution)
        {
            let (label, probability) = (classes[best_class(row)].clone(), row[best_class(row)]);
            (self.on_outcome)(Ok(Prediction { file, label, probability, out_of_distribution }))?;
        }
        Ok(())
    }
}
