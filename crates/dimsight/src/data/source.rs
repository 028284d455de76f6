//! Loading the training and evaluation splits of a dataset.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use super::class_names::match_class_numbers;
use super::download::RemoteDataset;
use super::format_inference::list_depth_maps;
use super::readers::arrays::{ArrayReader, Arrays};
use super::readers::detect::{detect_layout, is_dataset_path, open_unlabeled_recordings};
use super::readers::reader::{DatasetReader, TargetFormat};
use super::split::{NO_TRAINING_SPLIT_MESSAGE, Split};
use super::validation_split::split_validation;
use super::{Dataset, IgnoredFiles, Images, LoadOptions, RecordingOptions, SkippedFile};
use crate::degrade::Chain;
use crate::error::{Error, Result};
use crate::frame::{Color, Format};
use crate::fs::input::find_archive;
use crate::gradient::Quantizer;
use crate::progress::{Listener, SILENT};
use crate::text::normalize_nfc;

const MAX_CLASSES: usize = 65_536;

/// Splits that have one format and one list of classes.
#[derive(Clone, Debug)]
pub struct DatasetSplits {
    pub train: Dataset,
    /// Is empty only if no class has two different images.
    pub validation: Dataset,
    pub test: Option<Dataset>,
    /// Training frames from the sensor itself. With these, `validation` and `test` are the sensor's too, and only
    /// `train` is ever degraded.
    pub real: Option<Dataset>,
    /// Unlabeled frames from the sensor, to which a degradation is fitted. They have no depth channel.
    pub sensor: Option<Dataset>,
    pub skipped: Vec<SkippedFile>,
}

impl DatasetSplits {
    /// Returns the chains under which to evaluate `validation` and `test`, for a model that is trained under `chains`.
    pub fn select_eval_chains(&self, chains: &[Chain]) -> Vec<Chain> {
        if self.real.is_some() { vec![Chain::default()] } else { chains.to_vec() }
    }
}

#[derive(Clone, Debug)]
pub struct EvalSplit {
    pub dataset: Dataset,
    /// `test`, `validation` or `all`.
    pub split: &'static str,
    pub skipped: Vec<SkippedFile>,
}

/// A dataset whose layout has been detected, but whose images have not been read.
pub struct Source {
    path: PathBuf,
    pub(super) reader: Box<dyn DatasetReader>,
    ignored: IgnoredFiles,
}

impl Source {
    /// Is [`Source::fetch`] without progress reports.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        Self::fetch(path.as_ref(), SILENT)
    }

    /// Detects the layout at `path`, which may also name a public dataset. That is downloaded unless it is cached.
    pub fn fetch(path: &Path, listener: &dyn Listener) -> Result<Self> {
        Self::fetch_with(path, RecordingOptions::default(), listener)
    }

    /// Is [`Source::fetch`] with the options for video and headerless frames.
    pub fn fetch_with(path: &Path, options: RecordingOptions, listener: &dyn Listener) -> Result<Self> {
        let path = RemoteDataset::find_by_name(path).map_or(Ok(path.into()), |dataset| dataset.fetch(listener))?;
        let (reader, ignored) = detect_layout(&path, options)?;
        Ok(Self { path, reader, ignored })
    }

    /// Opens recordings that have no labels, as one class. Returns `None` if `path` has none, or has images.
    pub(crate) fn open_recordings(path: &Path, options: RecordingOptions) -> Result<Option<Self>> {
        Ok(open_unlabeled_recordings(path, options)?.map(|(reader, ignored)| Self {
            path: path.into(),
            reader,
            ignored,
        }))
    }

    /// Creates a source from arrays in memory, with the same rules as for an `.npz` file.
    pub fn from_arrays(arrays: Arrays<impl Into<Images>>) -> Result<Self> {
        let reader = Box::new(ArrayReader::from_memory(arrays)?);
        Ok(Self { path: PathBuf::new(), reader, ignored: IgnoredFiles::default() })
    }

    /// Returns whether `path` names a dataset rather than an image or a model.
    pub fn is_dataset_path(path: &Path) -> bool {
        RemoteDataset::find_by_name(path).is_some() || is_dataset_path(path)
    }

    /// Returns every file that this source may open: images, depth maps, labels, class names and split lists.
    pub fn list_files(&self) -> Vec<PathBuf> {
        let files = self.reader.files();
        let depth_maps = list_depth_maps(&files);
        let root = Some(self.path()).filter(|path| !path.is_empty());
        files.into_iter().chain(root).map(|file| find_archive(file).unwrap_or(file).into()).chain(depth_maps).collect()
    }

    /// Returns a one-line description of the layout.
    pub fn describe_layout(&self) -> String {
        self.reader.describe()
    }

    /// Returns the counts of files that are neither read nor reported as skipped.
    pub fn ignored(&self) -> &IgnoredFiles {
        &self.ignored
    }

    /// Returns the quantizer of the gradient files, if the frames are stored as gradient levels.
    pub fn quantizer(&self) -> Option<Quantizer> {
        self.reader.quantizer()
    }

    pub(super) fn is_image_tree(&self) -> bool {
        self.reader.is_image_tree()
    }

    /// Returns the dataset's file or directory. The path is empty for data in memory.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Creates an error about this dataset's content, which names its path unless it is in memory.
    pub(crate) fn create_error(&self, message: impl std::fmt::Display) -> Error {
        Error::invalid_data(message).in_file(&self.path)
    }

    /// Reads every split. The reported progress restarts for each.
    pub fn load_training_splits(&self, options: &LoadOptions, listener: &dyn Listener) -> Result<DatasetSplits> {
        let splits = self.reader.splits();
        let training_split = self.find_training_split()?;
        let mut skipped = self.reader.skipped_files().to_vec();
        let all = self.read_first_split(training_split, options, &mut skipped, listener)?;
        self.check_classes(&all)?;
        let (train, held_out) = if splits.contains(&Split::Validation) {
            (all, None)
        } else {
            let (train, held_out) = split_validation(&all, options.seed);
            (train, Some(held_out))
        };
        let format = train.measure_format();
        let mut read_split = |split| self.read_split_as(split, &format, train.classes(), &mut skipped, listener);
        let validation =
            held_out.map_or_else(|| read_split(Split::Validation), |held_out| held_out.convert(&format))?;
        let test = splits.contains(&Split::Test).then(|| read_split(Split::Test)).transpose()?;
        Ok(DatasetSplits { train: train.convert(&format)?, validation, test, real: None, sensor: None, skipped })
    }

    /// Reads the split that determines the format.
    pub(super) fn read_first_split(
        &self,
        split: Split,
        options: &LoadOptions,
        skipped: &mut Vec<SkippedFile>,
        listener: &dyn Listener,
    ) -> Result<Dataset> {
        let dataset = self.reader.read_split(split, TargetFormat::Requested(options), skipped, listener)?;
        let format = *dataset.format();
        let may_be_gray = options.color.is_none() && format.color == Color::Rgb && format.quantized.is_none();
        if may_be_gray && (0..dataset.len()).all(|index| dataset.load_frame(index).is_gray()) {
            return dataset.convert(&Format { color: Color::Gray, ..format });
        }
        Ok(dataset)
    }

    /// Adds this source's training images, in the sensor's format, to the frames of a real sensor.
    pub fn load_with_real_frames(&self, sensor: DatasetSplits, listener: &dyn Listener) -> Result<DatasetSplits> {
        let DatasetSplits { train: real, validation, test, mut skipped, .. } = sensor;
        skipped.extend_from_slice(self.reader.skipped_files());
        let clean = self.reader.read_split(
            self.find_training_split()?,
            TargetFormat::Exact(real.format()),
            &mut skipped,
            listener,
        )?;
        let relabel_dataset = |dataset: &Dataset| {
            dataset.relabel(clean.classes()).map_err(|unknown| {
                self.create_error(format!(
                    "the dataset lacks the class '{unknown}' of the real frames; use the same class names in both"
                ))
            })
        };
        let (real, validation, test) =
            (relabel_dataset(&real)?, relabel_dataset(&validation)?, test.as_ref().map(relabel_dataset).transpose()?);
        Ok(DatasetSplits { train: clean, validation, test, real: Some(real), sensor: None, skipped })
    }

    fn find_training_split(&self) -> Result<Split> {
        let first = self.reader.splits().first().copied().filter(|split| matches!(split, Split::All | Split::Train));
        first.ok_or_else(|| self.create_error(NO_TRAINING_SPLIT_MESSAGE))
    }

    /// Reads the test split, else the validation split, else all images, with labels that index `classes`.
    pub fn load_eval_split(&self, format: &Format, classes: &[String], listener: &dyn Listener) -> Result<EvalSplit> {
        let eval_split = self.read_eval_split(format, classes, listener)?;
        let hint = if classes.iter().zip(0..).all(|(name, index)| name.parse() == Ok(index)) {
            "use numbers as labels, name an ONNX model's classes with --classes, or pass --unknown to eval"
        } else {
            "rename or remove it, or pass --unknown to eval to count it as out of distribution"
        };
        Ok(EvalSplit {
            dataset: self.relabel_split(eval_split.split, &eval_split.dataset, classes, hint)?,
            ..eval_split
        })
    }

    /// Is [`Self::load_eval_split`], but returns the images whose class is not in `classes` separately.
    pub fn load_eval_split_with_unknown(
        &self,
        format: &Format,
        classes: &[String],
        listener: &dyn Listener,
    ) -> Result<(EvalSplit, Dataset)> {
        let EvalSplit { dataset, split, skipped } = self.read_eval_split(format, classes, listener)?;
        let known_names: HashSet<_> = classes.iter().map(|name| normalize_nfc(name)).collect();
        let is_known: Vec<_> =
            dataset.classes().iter().map(|name| known_names.contains(&normalize_nfc(name))).collect();
        let [known, unknown] =
            [true, false].map(|expected| dataset.filter(|index| is_known[dataset.label(index)] == expected));
        let dataset = known.relabel(classes).expect("every remaining class is known");
        Ok((EvalSplit { dataset, split, skipped }, unknown))
    }

    /// Reads the split with its own classes, except that integer labels are replaced by the `classes` that they match.
    fn read_eval_split(&self, format: &Format, classes: &[String], listener: &dyn Listener) -> Result<EvalSplit> {
        format.validate()?;
        let split = self.reader.splits().pop().unwrap_or(Split::All);
        let mut skipped = self.reader.skipped_files().to_vec();
        let dataset = self.reader.read_split(split, TargetFormat::Exact(format), &mut skipped, listener)?;
        let dataset = match match_class_numbers(dataset.classes(), classes) {
            Some(names) => {
                let pairs = dataset.classes().iter().zip(&names).map(|(label, name)| format!("{label} is {name}"));
                listener.on_note("labels", &format!("matched by number: {:.200}", Vec::from_iter(pairs).join(", ")));
                dataset.with_class_names(names)
            }
            None => dataset,
        };
        Ok(EvalSplit { dataset, split: if split == Split::Train { Split::All } else { split }.name(), skipped })
    }

    /// Reads the training split in `format`. Returns `None` if it is the only split, or there is none.
    pub fn read_training_split(&self, format: &Format, listener: &dyn Listener) -> Result<Option<Dataset>> {
        let [Split::Train, _, ..] = self.reader.splits()[..] else { return Ok(None) };
        self.reader.read_split(Split::Train, TargetFormat::Exact(format), &mut Vec::new(), listener).map(Some)
    }

    fn read_split_as(
        &self,
        split: Split,
        format: &Format,
        classes: &[String],
        skipped: &mut Vec<SkippedFile>,
        listener: &dyn Listener,
    ) -> Result<Dataset> {
        let dataset = self.reader.read_split(split, TargetFormat::Exact(format), skipped, listener)?;
        self.relabel_split(split.name(), &dataset, classes, "rename or remove it")
    }

    fn relabel_split(&self, split: &str, dataset: &Dataset, classes: &[String], hint: &str) -> Result<Dataset> {
        dataset.relabel(classes).map_err(|unknown| {
            let location = if split == Split::All.name() { String::new() } else { format!(" in the {split} split") };
            let ellipsis = if classes.len() > 12 { ", ..." } else { "" };
            let class_list = classes[..classes.len().min(12)].join(", ");
            let message =
                format!("class '{unknown}'{location} is not a training class ({class_list}{ellipsis}); {hint}");
            self.create_error(message)
        })
    }

    fn check_classes(&self, dataset: &Dataset) -> Result<()> {
        let class_count = dataset.classes().len();
        if class_count > MAX_CLASSES {
            let message =
                format!("the dataset has {class_count} classes, and the limit is {MAX_CLASSES}; check its labels");
            return Err(Error::limit_exceeded(message).in_file(&self.path));
        }
        if dataset.class_counts().iter().filter(|&&count| count > 0).count() >= 2 {
            return Ok(());
        }
        let class = &dataset.classes()[dataset.label(0)];
        let message = format!("every training image is of class '{class}'; at least two classes are needed");
        Err(self.create_error(message))
    }
}
