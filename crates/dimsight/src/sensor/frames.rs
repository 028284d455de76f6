//! The unlabeled frames of a camera, and the format that they give to the training data.

use std::path::Path;

use rayon::prelude::*;

use super::fit::{check_format, check_frame_count};
use super::sampling::sample_indices;
use crate::data::frame_storage::{allocate_frames, compute_frame_bytes, store_frame};
use crate::data::{Data, Dataset, DatasetSplits, LoadOptions};
use crate::error::{Error, Result, SkippedFile};
use crate::frame::{Color, Format, Frame, Levels, ResizeMode};
use crate::progress::Listener;

/// A random subset of a longer recording is read.
const MAX_FRAME_COUNT: usize = 256;

/// Returns the resize mode for when none is given. A camera never stretches its subject, so photos are cropped for one.
pub fn select_resize_mode(has_sensor: bool) -> ResizeMode {
    if has_sensor { ResizeMode::Crop } else { ResizeMode::default() }
}

/// Calls `load_splits` with the format of the frames at `sensor_path`, if that is set, and adds them to the result.
pub fn load_splits_with_sensor(
    sensor_path: Option<&Path>,
    options: &LoadOptions,
    listener: &dyn Listener,
    load_splits: impl FnOnce(&LoadOptions) -> Result<DatasetSplits>,
) -> Result<DatasetSplits> {
    let Some(path) = sensor_path else { return load_splits(options) };
    let sensor = SensorFrames::load(path, options, listener)?;
    let splits = load_splits(&sensor.complete_load_options(*options))?;
    sensor.attach_to_splits(splits)
}

/// Frames from the camera on which a model will run, of any scenes.
pub struct SensorFrames {
    dataset: Dataset,
    /// The files that are unreadable, or have another size or sample type than most.
    pub skipped: Vec<SkippedFile>,
}

impl SensorFrames {
    /// Reads a directory of images, or the training split of any dataset. Labels and depth maps are ignored.
    ///
    /// The frames get the size and color mode of `options`, or else their own, with the size limit of training data.
    pub fn load(path: &Path, options: &LoadOptions, listener: &dyn Listener) -> Result<Self> {
        let data = Data::from(path).with_recording_options(options.recording);
        Self::read(data, options, listener).map_err(|error| error.in_file(path))
    }

    fn read(data: Data, options: &LoadOptions, listener: &dyn Listener) -> Result<Self> {
        let splits = data.into_unlabeled_splits(listener)?;
        let images = splits.training_split()?;
        let source_format = images.infer_format()?;
        let format = LoadOptions { depth: Some(false), ..*options }.resolve_format(&source_format)?;
        check_format(&format)?;
        let read_frame = |index: usize| {
            let frame = images.load_frame(index)?;
            if frame.size != source_format.size {
                let message = format!("its size is {}, where most frames are {}", frame.size, source_format.size);
                return Err(Error::invalid_data(message));
            }
            format.convert_frame(frame)
        };
        let indices = sample_indices(images.len(), MAX_FRAME_COUNT);
        let (mut frames, mut skipped) = (Vec::new(), Vec::new());
        for (result, &index) in
            indices.par_iter().copied().map(read_frame).collect::<Vec<_>>().into_iter().zip(&indices)
        {
            match result {
                Ok(frame) => frames.push(frame),
                Err(error) => skipped.push(SkippedFile::new(images.name(index).as_ref(), error.reason())),
            }
        }
        if skipped.len() > frames.len() {
            return Err(Error::invalid_data(format!(
                "{} of {} images are unreadable or differ in size or sample type; give the frames of one camera",
                skipped.len(),
                indices.len()
            )));
        }
        let mut pixels = allocate_frames(frames.len(), &format)?;
        frames
            .iter()
            .zip(pixels.chunks_exact_mut(compute_frame_bytes(&format)))
            .for_each(|(frame, slot)| store_frame(frame, slot));
        let dataset = Dataset::from_unlabeled(format, pixels);
        let color =
            if options.color.is_none() && frames.iter().all(Frame::is_gray) { Color::Gray } else { format.color };
        let format = Format { color, ..dataset.measure_format() };
        let dataset = dataset.convert(&format)?;
        check_frame_count(&dataset)?;
        Ok(Self { dataset, skipped: [splits.skipped, skipped].concat() })
    }

    /// Returns `options` with the size and color mode of these frames, for loading the photos.
    pub fn complete_load_options(&self, options: LoadOptions) -> LoadOptions {
        let Format { size, color, .. } = *self.dataset.format();
        LoadOptions { size: Some(size), color: Some(color), ..options }
    }

    /// Maps the sample range of `photos` linearly to that of these frames, if their sample types differ.
    pub fn convert_photos(&self, photos: Dataset) -> Result<Dataset> {
        let (source, target) = (photos.format().levels, self.dataset.format().levels);
        if source.sample == target.sample {
            return Ok(photos);
        }
        check_format(photos.format())?;
        let format = Format { levels: target, ..*photos.format() };
        photos.map_frames(&format, &|frame| Ok(frame.map_color_channels(|frame| rescale_frame(frame, target))))
    }

    /// Applies [`Self::convert_photos`] to every split, and adds these frames and their skipped files.
    fn attach_to_splits(self, splits: DatasetSplits) -> Result<DatasetSplits> {
        let convert_split = |split: Option<Dataset>| split.map(|photos| self.convert_photos(photos)).transpose();
        let train = self.convert_photos(splits.train)?;
        Ok(DatasetSplits {
            sensor: Some(self.to_dataset(train.format())?),
            train,
            validation: self.convert_photos(splits.validation)?,
            test: convert_split(splits.test)?,
            real: convert_split(splits.real)?,
            skipped: [splits.skipped, self.skipped].concat(),
        })
    }

    /// Returns the frames in `format`, but without a depth channel.
    pub fn to_dataset(&self, format: &Format) -> Result<Dataset> {
        check_format(format)?;
        self.dataset.clone().convert(&Format { depth: None, ..*format })
    }
}

fn rescale_frame(mut frame: Frame, target: Levels) -> Frame {
    let (source, scale) = (frame.levels, f64::from(target.span()) / f64::from(frame.levels.span()));
    for value in &mut frame.values {
        *value = target.sample.round(f64::from(target.black) + scale * f64::from(*value - source.black));
    }
    Frame { levels: target, ..frame }
}
