//! Images for restorers: at their original sizes, with or without labels, and read on demand.

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use rand::seq::index;
use rayon::prelude::*;

use super::builder::fill_slots;
use super::frame_storage::{allocate_frames, compute_content_hash, compute_frame_bytes, store_frame};
use super::images::expand_pages;
use super::readers::inventory::FileInventory;
use super::readers::split_directories::SplitTree;
use super::split::{NO_TRAINING_SPLIT_MESSAGE, Split};
use super::{Dataset, IgnoredFiles, Image, Images, LoadOptions, RecordingOptions, SkippedFile, Source};
use crate::error::{Error, Result};
use crate::frame::{Color, Format, Frame, Levels, Size};
use crate::fs::input;
use crate::progress::Listener;
use crate::random;

/// One file in this many is held out if there is no validation directory.
const FILES_PER_VALIDATION_FILE: usize = 10;
const MAX_VALIDATION_FILES: usize = 200;

#[derive(Clone)]
pub enum UnlabeledImages {
    List(Vec<Arc<Image>>),
    Dataset(Dataset),
}

/// The images of each split of a dataset, without labels.
pub struct UnlabeledSplits {
    path: PathBuf,
    splits: BTreeMap<Split, UnlabeledImages>,
    /// Directories that could not be listed, and files that could not be read.
    pub skipped: Vec<SkippedFile>,
    pub ignored: IgnoredFiles,
}

/// Crops of equal size.
pub(crate) struct Patches {
    pub dataset: Dataset,
    /// The content hash of each source image.
    pub content_hashes: Vec<u64>,
    pub skipped: Vec<SkippedFile>,
}

impl UnlabeledSplits {
    pub fn from_source(source: &Source, listener: &dyn Listener) -> Result<Self> {
        let data =
            source.load_training_splits(&LoadOptions { depth: Some(false), ..LoadOptions::default() }, listener)?;
        let datasets =
            [(Split::Train, Some(data.train)), (Split::Validation, Some(data.validation)), (Split::Test, data.test)];
        let splits = datasets
            .into_iter()
            .filter_map(|(split, dataset)| Some((split, UnlabeledImages::Dataset(dataset?))))
            .collect();
        Ok(Self { path: source.path().into(), splits, skipped: data.skipped, ignored: source.ignored().clone() })
    }

    fn from_recordings(source: &Source, listener: &dyn Listener) -> Result<Self> {
        let mut skipped = source.reader.skipped_files().to_vec();
        let dataset = source.read_first_split(Split::All, &LoadOptions::default(), &mut skipped, listener)?;
        let splits =
            [(Split::All, UnlabeledImages::Dataset(dataset.clone().convert(&dataset.measure_format())?))].into();
        Ok(Self { path: source.path().into(), splits, skipped, ignored: source.ignored().clone() })
    }

    pub fn from_images(images: Images) -> Result<Self> {
        let format = images.infer_format(false)?;
        let images = match images {
            Images::List(list) => UnlabeledImages::from_images(list),
            Images::Batch(array) | Images::BatchOrSingle(array) => {
                let images = Images::Batch(array);
                let format =
                    if images.are_widened_u8(false) { Format { levels: Levels::U8, ..format } } else { format };
                let reader = images.create_reader(&format)?;
                let mut pixels = allocate_frames(reader.count, &format)?;
                if let Some((row, reason)) = fill_slots(&mut pixels, &format, &reader.read_frame)?.first() {
                    return Err(Error::invalid_data(format!("row {row}: {reason}")));
                }
                let dataset = Dataset::from_unlabeled(format, pixels);
                UnlabeledImages::Dataset(dataset.clone().convert(&dataset.measure_format())?)
            }
        };
        Ok(Self {
            path: PathBuf::new(),
            splits: [(Split::All, images)].into(),
            skipped: Vec::new(),
            ignored: IgnoredFiles::default(),
        })
    }

    /// Opens an image, a directory tree of images or of recordings, or any labeled dataset.
    pub fn fetch(path: &Path, listener: &dyn Listener) -> Result<Self> {
        Self::fetch_with(path, RecordingOptions::default(), listener)
    }

    pub(super) fn fetch_with(path: &Path, options: RecordingOptions, listener: &dyn Listener) -> Result<Self> {
        let label_error = match Source::fetch_with(path, options, listener) {
            Err(Error::Cancelled) => return Err(Error::Cancelled),
            Err(_) if let Ok(Some(source)) = Source::open_recordings(path, options) => {
                return Self::from_recordings(&source, listener);
            }
            Err(error) if Source::is_dataset_path(path) && !input::is_directory(path) => return Err(error),
            Ok(source) if !source.is_image_tree() => return Self::from_source(&source, listener),
            result => result.err(),
        };
        let mut inventory = FileInventory::scan(path)?;
        // A restorer needs no labels, so the error matters only if the images themselves are in unparsed files.
        if let Some(error) = label_error.filter(|_| inventory.depends_on_data_files()) {
            return Err(error);
        }
        if !input::is_directory(path) {
            inventory.images.append(&mut inventory.other_files);
        }
        let FileInventory { root, images: files, other_files, unreachable: skipped } = inventory;
        let ignored = IgnoredFiles::count(other_files);
        if files.is_empty() {
            let message =
                format!("contains no images{}; pass an image or a directory of images", ignored.format_suffix());
            return Err(Error::invalid_file(path, message));
        }
        let mut splits: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for (location, file) in SplitTree::detect(&root, &files)?.locations.into_iter().zip(files) {
            // There are no classes to confuse it with, so a single directory named `test` is a split.
            let parse_directory_name =
                || Split::from_name(location.directories.first()?).filter(|_| location.split.is_some());
            let split = location.split.filter(|&split| split != Split::All).or_else(parse_directory_name);
            splits.entry(split.unwrap_or(Split::All)).or_default().push(Image::File(file));
        }
        // Images outside the split directories belong to the training split.
        if let Some(unassigned) = splits.remove(&Split::All) {
            splits.entry(if splits.is_empty() { Split::All } else { Split::Train }).or_default().extend(unassigned);
        }
        let splits = splits.into_iter().map(|(split, files)| (split, UnlabeledImages::from_images(files))).collect();
        Ok(Self { path: path.into(), splits, skipped, ignored })
    }

    /// Returns the test split, else the validation split, else all images, with the split's name.
    pub fn select_eval_split(&self) -> (&UnlabeledImages, &'static str) {
        let (&split, images) = self.splits.last_key_value().expect("there is at least one split");
        (images, if split == Split::Train { Split::All } else { split }.name())
    }

    pub fn test_split(&self) -> Option<&UnlabeledImages> {
        self.splits.get(&Split::Test)
    }

    pub(crate) fn training_split(&self) -> Result<&UnlabeledImages> {
        let all = self.splits.get(&Split::All).or(self.splits.get(&Split::Train));
        all.ok_or_else(|| Error::invalid_data(NO_TRAINING_SPLIT_MESSAGE).in_file(&self.path))
    }

    /// Returns the training images and the validation images.
    pub(crate) fn split_for_training(&self) -> Result<(UnlabeledImages, UnlabeledImages)> {
        let all = self.training_split()?;
        if let Some(validation) = self.splits.get(&Split::Validation) {
            return Ok((all.clone(), validation.clone()));
        }
        let training_count = all.len() - (all.len() / FILES_PER_VALIDATION_FILE).min(MAX_VALIDATION_FILES);
        Ok((all.slice(0..training_count), all.slice(training_count..all.len())))
    }
}

impl UnlabeledImages {
    fn from_images(images: Vec<Image>) -> Self {
        Self::List(expand_pages(images).into_iter().map(|(_, image)| Arc::new(image)).collect())
    }

    pub fn len(&self) -> usize {
        match self {
            Self::List(images) => images.len(),
            Self::Dataset(dataset) => dataset.len(),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    pub fn name(&self, index: usize) -> String {
        match self {
            Self::List(images) => images[index].format_name().unwrap_or_else(|| format!("#{index}")),
            Self::Dataset(dataset) => dataset.name(index),
        }
    }

    pub fn load_frame(&self, index: usize) -> Result<Frame> {
        match self {
            Self::List(images) => images[index].to_frame(None, false),
            Self::Dataset(dataset) => Ok(dataset.load_frame(index)),
        }
    }

    fn slice(&self, range: Range<usize>) -> Self {
        match self {
            Self::List(images) => Self::List(images[range].into()),
            Self::Dataset(dataset) => Self::Dataset(dataset.subset(&range.collect::<Vec<_>>())),
        }
    }

    /// Returns the most frequent format. Depth maps count as gray images.
    pub(crate) fn infer_format(&self) -> Result<Format> {
        let Format { size, color, levels, .. } = match self {
            Self::List(images) => {
                Images::List(images.iter().map(|image| (**image).clone()).collect()).infer_format(false)?
            }
            Self::Dataset(dataset) => *dataset.format(),
        };
        Ok(Format::new(size, if color == Color::Rgb { color } else { Color::Gray }, levels))
    }

    /// Crops about `max_patch_count` patches in `format` from the images, which are first resized to `size` if it is set.
    pub(crate) fn sample_patches(
        &self,
        format: &Format,
        size: Option<Size>,
        max_patch_count: usize,
        listener: &dyn Listener,
    ) -> Result<Patches> {
        let indices: Vec<_> = (0..self.len()).step_by(self.len().div_ceil(max_patch_count).max(1)).collect();
        let (patches_per_image, started_count) = (max_patch_count.div_ceil(indices.len().max(1)), AtomicUsize::new(1));
        let process_image = |&index: &usize| {
            listener.report_count("reading", started_count.fetch_add(1, Ordering::Relaxed), indices.len())?;
            Ok(self.load_frame(index).and_then(|frame| crop_patches(frame, format, size, patches_per_image)))
        };
        let results = indices.par_iter().map(process_image).collect::<Result<Vec<_>>>()?;
        let (mut pixels, mut content_hashes, mut skipped) = (Vec::new(), Vec::new(), Vec::new());
        for (result, index) in results.into_iter().zip(indices) {
            match result {
                Ok((patches, content_hash)) => {
                    pixels.extend(patches);
                    content_hashes.push(content_hash);
                }
                Err(error) => skipped.push(SkippedFile { file: self.name(index), reason: error.reason() }),
            }
        }
        Ok(Patches { dataset: Dataset::from_unlabeled(*format, pixels), content_hashes, skipped })
    }
}

/// Returns up to `max_patch_count` stored patches from a grid over `frame`, and the content hash that seeded the choice.
fn crop_patches(frame: Frame, format: &Format, size: Option<Size>, max_patch_count: usize) -> Result<(Vec<u8>, u64)> {
    let (content_hash, size) = (compute_content_hash(&frame), size.unwrap_or(frame.size));
    let frame = Format { size, ..*format }.convert_frame(Frame { depth: None, ..frame })?;
    let Size { width: patch_width, height: patch_height } = format.size;
    let column_count = size.width.div_ceil(patch_width);
    let cell_count = column_count * size.height.div_ceil(patch_height);
    let cells = index::sample(&mut random::stream(content_hash, &[]), cell_count, max_patch_count.min(cell_count));
    let mut pixels = vec![0; cells.len() * compute_frame_bytes(format)];
    for (cell, slot) in cells.into_iter().zip(pixels.chunks_mut(compute_frame_bytes(format))) {
        let left = (cell % column_count * patch_width).min(size.width.saturating_sub(patch_width));
        let top = (cell / column_count * patch_height).min(size.height.saturating_sub(patch_height));
        store_frame(&frame.crop(left, top, format.size), slot);
    }
    Ok((pixels, content_hash))
}
