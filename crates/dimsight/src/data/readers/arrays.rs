//! The reader for arrays of images and labels, from memory or from NumPy files.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering};

use super::grouping::{GroupColumn, Grouping};
use super::reader::{DatasetReader, TargetFormat, describe_counts};
use crate::data::builder::{DatasetBuilder, fill_slots};
use crate::data::class_names::{assign_class_indices, check_distinct};
use crate::data::dataset::{Group, SourceFile};
use crate::data::frame_storage::allocate_frames;
use crate::data::images::{Image, Images, expand_pages, has_depth_channel};
use crate::data::recording::ShapeHint;
use crate::data::split::Split;
use crate::data::{Dataset, SkippedFile};
use crate::error::{Error, Result};
use crate::formats::array::Array;
use crate::frame::{Format, Levels, Size};
use crate::gradient::Quantizer;
use crate::progress::Listener;
use crate::text::escape_name;

const PROGRESS_INTERVAL: usize = 16;

/// Data in memory, for [`crate::data::Source::from_arrays`].
#[derive(Clone)]
pub struct Arrays<I = Array> {
    /// The training split, or the complete dataset if there is no other split.
    pub train: Labelled<I>,
    pub validation: Option<Labelled<I>>,
    pub test: Option<Labelled<I>>,
    /// The class names of the labels 0, 1 and so on. By default, each label is its class name.
    pub classes: Option<Vec<String>>,
}

#[derive(Clone)]
pub struct Labelled<I = Array> {
    /// An [`Array`] whose first axis indexes the images, or any [`Images`].
    pub images: I,
    /// N integers or strings, or N one-hot rows.
    pub labels: Array,
    /// Each image's group, such as its recording. The automatic split keeps a group together.
    pub groups: Option<Array>,
}

pub(crate) struct ArrayReader {
    /// Is empty for arrays in memory.
    root: PathBuf,
    pub files: Vec<PathBuf>,
    classes: Option<Vec<String>>,
    splits: BTreeMap<Split, ValidatedSplit>,
    /// The end of the layout description.
    description_suffix: String,
}

struct ValidatedSplit {
    /// The name of the image array in messages: `x_test` in memory, or `data.npz:x_test` on disk.
    display_path: PathBuf,
    images: Images,
    labels: Vec<String>,
    groups: Vec<Option<Group>>,
}

impl ArrayReader {
    pub fn from_memory(Arrays { train, validation, test, classes }: Arrays<impl Into<Images>>) -> Result<Self> {
        let splits = [
            (Split::All, "x", Some(train)),
            (Split::Validation, "x_validation", validation),
            (Split::Test, "x_test", test),
        ];
        let splits = splits.into_iter().filter_map(|(split, name, arrays)| Some((split, name.into(), arrays?)));
        Self::new(Path::new(""), splits.collect(), classes)
    }

    /// Each of `inputs` has the name of its image array. Beside other splits, [`Split::All`] becomes the training split.
    pub fn new(
        root: &Path,
        inputs: Vec<(Split, PathBuf, Labelled<impl Into<Images>>)>,
        classes: Option<Vec<String>>,
    ) -> Result<Self> {
        classes.as_deref().map(check_distinct).transpose().map_err(|error| error.in_file(root))?;
        let (mut splits, has_splits) = (BTreeMap::new(), inputs.len() > 1);
        for (split, name, split_data) in inputs {
            let validated = ValidatedSplit::new(&name, split_data, classes.as_deref())
                .map_err(|error| attribute_array_error(root, &name, error))?;
            if splits.insert(if split == Split::All && has_splits { Split::Train } else { split }, validated).is_some()
            {
                return Err(Error::invalid_file(root, "contains both x and x_train; keep one of them"));
            }
        }
        Ok(Self { root: root.into(), files: Vec::new(), classes, splits, description_suffix: String::new() })
    }

    /// Returns the number of training images, if the automatic split will divide them.
    pub fn count_rows_to_split(&self) -> Option<usize> {
        let (&split, split_data) = self.splits.first_key_value()?;
        (split <= Split::Train && !self.splits.contains_key(&Split::Validation)).then_some(split_data.labels.len())
    }

    /// Each column has a value for each training image.
    pub fn select_groups(&mut self, columns: &[GroupColumn]) {
        if let Some(split_data) = self.splits.values_mut().next() {
            let grouping = Grouping::select(columns, &split_data.labels);
            (self.description_suffix, split_data.groups) = (grouping.describe(), grouping.groups);
        }
    }

    fn infer_source_format(&self, split: Split, may_have_depth: bool) -> Result<Format> {
        let ValidatedSplit { display_path: name, images, .. } = &self.splits[&split];
        let format =
            images.infer_format(may_have_depth).map_err(|error| attribute_array_error(&self.root, name, error))?;
        let is_u8 = self.splits.values().all(|split_data| split_data.images.are_widened_u8(may_have_depth));
        Ok(if is_u8 { Format { levels: Levels::U8, ..format } } else { format })
    }
}

/// Attributes `error` to the array `name`, which is a file only if the dataset has a `root`.
fn attribute_array_error(root: &Path, name: &Path, error: Error) -> Error {
    if root.is_empty() { error.with_context(name.display()) } else { error.in_file(name) }
}

impl ValidatedSplit {
    fn new(name: &Path, split_data: Labelled<impl Into<Images>>, classes: Option<&[String]>) -> Result<Self> {
        let Labelled { images, labels, groups } = split_data;
        let images = match images.into() {
            Images::BatchOrSingle(array) => Images::Batch(array),
            images => images,
        };
        let image_count = match &images {
            Images::List(list) => list.len(),
            batch => batch.probe_formats(false).or_else(|error| batch.probe_formats(true).map_err(|_| error))?.len(),
        };
        let parse_names = |array: &Array, role: &str| {
            let names = array.to_label_names().map_err(|error| error.with_context(role))?;
            let name_count = names.len();
            match &images {
                _ if name_count == image_count => Ok(names),
                Images::Batch(batch) => Err(Error::invalid_data(format!(
                    "the array's shape is {}, for {name_count} {role}; its first axis must index the images",
                    batch.header.format_shape()
                ))),
                _ => Err(Error::invalid_data(format!(
                    "got {image_count} images, for {name_count} {role}; give one for each"
                ))),
            }
        };
        let (is_numeric, mut labels) = (labels.header.element_type.is_numeric(), parse_names(&labels, "labels")?);
        if let Some(classes) = classes.filter(|_| is_numeric) {
            for label in &mut labels {
                let Some(class) = label.parse().ok().and_then(|index: usize| classes.get(index)) else {
                    let message = format!("label {label} is out of range for {} classes; count from 0", classes.len());
                    return Err(Error::invalid_data(message));
                };
                label.clone_from(class);
            }
        }
        let groups = groups.map(|groups| parse_names(&groups, "groups")).transpose()?.unwrap_or_default();
        let groups = groups.iter().map(|name| Some(Group::recording(name))).collect();
        Ok(Self { display_path: name.into(), images, labels, groups }.with_pages())
    }

    /// Replaces each multi-page file by its pages, which share its label and are one recording.
    fn with_pages(self) -> Self {
        let Images::List(images) = self.images else { return self };
        let (rows, images): (Vec<_>, Vec<_>) = expand_pages(images).into_iter().unzip();
        let get_group = |(&row, image): (&usize, &Image)| match image {
            Image::Page(page) if self.groups.is_empty() => Some(Group::recording(&escape_name(&page.path))),
            _ => *self.groups.get(row)?,
        };
        let groups = rows.iter().zip(&images).map(get_group).collect();
        let labels = rows.iter().map(|&row| self.labels[row].clone()).collect();
        Self { display_path: self.display_path, images: Images::List(images), labels, groups }
    }
}

impl DatasetReader for ArrayReader {
    fn describe(&self) -> String {
        let counts = self.splits.iter().map(|(&split, split_data)| (split, split_data.labels.len()));
        let are_files = self.splits.values().all(|split_data| split_data.images.files().is_some());
        let kind = if are_files { "a list of files" } else { "NumPy arrays" };
        format!("{kind}: {}{}", describe_counts(counts, "images"), self.description_suffix)
    }

    fn splits(&self) -> Vec<Split> {
        self.splits.keys().copied().collect()
    }

    fn files(&self) -> Vec<&Path> {
        let images = self.splits.values().filter_map(|split_data| split_data.images.files()).flatten();
        self.files.iter().map(PathBuf::as_path).chain(images).collect()
    }

    fn quantizer(&self) -> Option<Quantizer> {
        let images = &self.splits.values().next()?.images;
        images.files().and_then(|_| images.infer_format(false).ok()?.quantized)
    }

    fn read_image_sizes(&self, split: Split, _: ShapeHint) -> Result<Vec<Size>> {
        let ValidatedSplit { display_path: name, images, .. } = &self.splits[&split];
        let formats = images
            .probe_formats(false)
            .or_else(|_| images.probe_formats(true))
            .map_err(|error| attribute_array_error(&self.root, name, error))?;
        Ok(formats.into_iter().map(|format| format.size).collect())
    }

    fn read_split(
        &self,
        split: Split,
        target: TargetFormat,
        skipped: &mut Vec<SkippedFile>,
        listener: &dyn Listener,
    ) -> Result<Dataset> {
        let ValidatedSplit { display_path: name, images, labels, groups } = &self.splits[&split];
        let may_have_depth = match target {
            TargetFormat::Exact(format) => {
                images.check_scale(format).map_err(|error| attribute_array_error(&self.root, name, error))?;
                has_depth_channel(format)
            }
            TargetFormat::Requested(options) => options.depth == Some(true),
        };
        let format = target.resolve(|| self.infer_source_format(split, may_have_depth))?;
        let reader = images.create_reader(&format).map_err(|error| attribute_array_error(&self.root, name, error))?;
        let (mut pixels, started_count) = (allocate_frames(reader.count, &format)?, AtomicUsize::new(0));
        let failures = fill_slots(&mut pixels, &format, |index| {
            let completed_count = started_count.fetch_add(1, Ordering::Relaxed);
            if completed_count.is_multiple_of(PROGRESS_INTERVAL) {
                listener.report_count("reading", completed_count, labels.len())?;
            }
            (reader.read_frame)(index)
        })?;
        let (classes, labels) = assign_class_indices(labels.iter(), self.classes.as_deref().unwrap_or_default());
        let get_source_file = |(first_frame_index, image): (usize, &Image)| match image {
            Image::File(path) => Some(SourceFile { path: path.clone(), first_frame_index, is_container: false }),
            Image::Page(page) if page.index == 0 => {
                Some(SourceFile { path: page.path.clone(), first_frame_index, is_container: true })
            }
            _ => None,
        };
        let source_files = match images {
            Images::List(list) if images.files().is_some() => {
                list.iter().enumerate().filter_map(get_source_file).collect()
            }
            _ => vec![SourceFile { path: name.clone(), first_frame_index: 0, is_container: true }],
        };
        DatasetBuilder { format, pixels, classes: &classes, labels, groups: groups.clone(), source_files, failures }
            .build(&self.root, skipped)
    }
}
