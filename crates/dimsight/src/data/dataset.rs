//! Labeled frames in memory.

use std::collections::HashMap;
use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rayon::prelude::*;
use xxhash_rust::xxh3::{Xxh3, xxh3_64};

use super::frame_storage::{self, ContentHash, allocate_frames, compute_frame_bytes, store_frame};
use crate::error::{Error, Result};
use crate::frame::{Format, Frame, SampleType, SharedRanges};
use crate::text;

/// Labeled frames of one format. Clones and subsets share the pixel buffer.
#[derive(Clone)]
pub struct Dataset {
    format: Format,
    classes: Arc<[String]>,
    /// The serialized frames, concatenated.
    pixels: Arc<Vec<u8>>,
    source_files: Arc<[SourceFile]>,
    /// One entry for each stored frame, or none at all.
    groups: Arc<[Option<Group>]>,
    items: Arc<[DatasetItem]>,
}

/// A file that frames came from.
pub(super) struct SourceFile {
    pub path: PathBuf,
    /// The storage index of the file's first frame.
    pub first_frame_index: usize,
    pub is_container: bool,
}

/// A set of frames that the automatic split keeps together, identified by a hash of its name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Group {
    /// Frames in temporal order, which are split into contiguous blocks if a class has too few groups.
    Recording(u64),
    /// The object crops of one annotated image.
    Photo(u64),
}

impl Group {
    pub fn recording(name: &str) -> Self {
        Self::Recording(xxh3_64(name.as_bytes()))
    }

    pub fn photo(path: &Path) -> Self {
        Self::Photo(crate::random::hash_label(&text::escape_name(path)))
    }
}

#[derive(Clone, Copy)]
struct DatasetItem {
    storage_index: usize,
    label: usize,
}

impl Dataset {
    /// `labels` has an index into `classes` for each frame in `pixels`.
    pub(super) fn new(
        format: Format,
        classes: &[String],
        pixels: Vec<u8>,
        labels: &[usize],
        source_files: Vec<SourceFile>,
    ) -> Self {
        let items =
            labels.iter().enumerate().map(|(storage_index, &label)| DatasetItem { storage_index, label }).collect();
        let (pixels, groups) = (Arc::new(pixels), Arc::default());
        Self { format, classes: classes.into(), pixels, source_files: source_files.into(), groups, items }
    }

    pub(super) fn with_groups(self, groups: Vec<Option<Group>>) -> Self {
        Self { groups: groups.into(), ..self }
    }

    /// `names` has a new name for each class.
    pub(super) fn with_class_names(self, names: Vec<String>) -> Self {
        Self { classes: names.into(), ..self }
    }

    /// Creates a dataset without labels or source files. `pixels` must be in `format`.
    pub(crate) fn from_unlabeled(format: Format, pixels: Vec<u8>) -> Self {
        let labels = vec![0; pixels.len() / compute_frame_bytes(&format)];
        let source_file = SourceFile { path: PathBuf::new(), first_frame_index: 0, is_container: true };
        Self::new(format, &[String::new()], pixels, &labels, vec![source_file])
    }

    pub fn len(&self) -> usize {
        self.items.len()
    }

    pub fn is_empty(&self) -> bool {
        self.items.is_empty()
    }

    pub fn format(&self) -> &Format {
        &self.format
    }

    pub fn classes(&self) -> &[String] {
        &self.classes
    }

    /// Returns an index into [`Dataset::classes`].
    pub fn label(&self, index: usize) -> usize {
        self.items[index].label
    }

    pub fn labels(&self) -> Vec<usize> {
        self.items.iter().map(|item| item.label).collect()
    }

    /// Returns the number of images in each class.
    pub fn class_counts(&self) -> Vec<usize> {
        let mut counts = vec![0; self.classes.len()];
        self.items.iter().for_each(|item| counts[item.label] += 1);
        counts
    }

    /// Fills `frame`, reusing its buffer.
    pub fn load_frame_into(&self, index: usize, frame: &mut Frame) {
        frame.values.clear();
        *frame = self.format.frame(std::mem::take(&mut frame.values));
        frame_storage::load_frame(self.frame_bytes(index), frame);
    }

    pub fn load_frame(&self, index: usize) -> Frame {
        let mut frame = Frame::default();
        self.load_frame_into(index, &mut frame);
        frame
    }

    /// Returns the image's path, or `path#row` with rows counted from 0.
    pub fn name(&self, index: usize) -> String {
        let (path, row) = self.locate_image(index);
        let path = text::escape_name(path);
        if let Some(row) = row { format!("{path}#{row}") } else { path }
    }

    /// Returns the image's path, and its row if that file holds several images.
    pub(crate) fn locate_image(&self, index: usize) -> (&Path, Option<usize>) {
        let source_file = self.source_file(index);
        (
            &source_file.path,
            source_file.is_container.then(|| self.items[index].storage_index - source_file.first_frame_index),
        )
    }

    /// Returns the [`Dataset::content_hash`], and whether the frame is distinctive.
    pub(super) fn hash_content(&self, index: usize) -> ContentHash {
        ContentHash::new(self.frame_bytes(index), &self.format)
    }

    /// Returns a hash of the stored pixels that is the same on every machine.
    pub fn content_hash(&self, index: usize) -> u64 {
        xxh3_64(self.frame_bytes(index))
    }

    /// Hashes the formats, pixels and labels of `datasets`. The result does not depend on paths or on the machine.
    pub(crate) fn hash_contents<'a>(datasets: impl IntoIterator<Item = &'a Dataset>) -> u128 {
        let mut hasher = Xxh3::new();
        for dataset in datasets {
            hasher.update(format!("{:?} {} {}", dataset.format(), dataset.classes().len(), dataset.len()).as_bytes());
            for index in 0..dataset.len() {
                hasher.update(&dataset.content_hash(index).to_le_bytes());
                hasher.update(&(dataset.label(index) as u64).to_le_bytes());
            }
        }
        hasher.digest128()
    }

    #[must_use]
    pub fn subset(&self, indices: &[usize]) -> Dataset {
        Dataset { items: indices.iter().map(|&index| self.items[index]).collect(), ..self.clone() }
    }

    #[must_use]
    pub(crate) fn filter(&self, predicate: impl Fn(usize) -> bool + Sync) -> Dataset {
        self.subset(&(0..self.len()).into_par_iter().filter(|&index| predicate(index)).collect::<Vec<_>>())
    }

    /// Returns whether the image is a frame of a known recording.
    pub(crate) fn is_in_recording(&self, index: usize) -> bool {
        matches!(self.group(index), Some(Group::Recording(_)))
    }

    pub(super) fn group(&self, index: usize) -> Option<Group> {
        *self.groups.get(self.items[index].storage_index)?
    }

    /// Maps the labels to indices into `classes` by name. The error is the name of a used class that `classes` lacks.
    pub(super) fn relabel(&self, classes: &[String]) -> std::result::Result<Dataset, &str> {
        // Exact spellings are inserted last, so they take precedence over other Unicode normalization forms.
        let spellings =
            classes.iter().map(|name| text::normalize_nfc(name)).zip(0..).chain(classes.iter().cloned().zip(0..));
        let indices_by_name: HashMap<String, usize> = spellings.collect();
        let find_index = |name: &String| {
            indices_by_name.get(name).or_else(|| indices_by_name.get(&text::normalize_nfc(name))).copied()
        };
        let new_labels: Vec<_> = self.classes.iter().map(find_index).collect();
        let relabel_item = |item: &DatasetItem| match new_labels[item.label] {
            Some(label) => Ok(DatasetItem { label, ..*item }),
            None => Err(self.classes[item.label].as_str()),
        };
        let items = self.items.iter().map(relabel_item).collect::<std::result::Result<_, _>>()?;
        Ok(Dataset { classes: classes.into(), items, ..self.clone() })
    }

    /// Returns the format with the value ranges measured on these frames.
    pub(crate) fn measure_format(&self) -> Format {
        let Format { levels, depth, quantized, .. } = self.format;
        if quantized.is_some() || std::iter::once(levels).chain(depth).all(|levels| levels.sample == SampleType::U8) {
            return self.format;
        }
        SharedRanges::estimate(self.len(), |index| Some(self.load_frame(index))).apply_to_format(self.format)
    }

    /// Converts the frames to `format`. Pixels are copied only if their stored form changes.
    pub(crate) fn convert(mut self, format: &Format) -> Result<Dataset> {
        let get_storage_layout = |format: &Format| {
            (format.size, format.color, format.levels.sample, format.depth.map(|depth| depth.sample), format.quantized)
        };
        if get_storage_layout(&self.format) != get_storage_layout(format) {
            return self.map_frames(format, &|frame| format.convert_frame(frame));
        }
        self.format = *format;
        Ok(self)
    }

    /// Replaces each frame with the result of `transform`, which must be in `format`.
    pub(crate) fn map_frames(
        self,
        format: &Format,
        transform: &(dyn Fn(Frame) -> Result<Frame> + Sync),
    ) -> Result<Dataset> {
        let mut pixels = allocate_frames(self.pixels.len() / compute_frame_bytes(&self.format), format)?;
        let mut slots: Vec<_> = pixels.chunks_exact_mut(compute_frame_bytes(format)).map(Some).collect();
        let item_slots: Vec<_> = self.items.iter().map(|item| slots[item.storage_index].take()).collect();
        item_slots.into_par_iter().enumerate().try_for_each(|(index, slot)| {
            let frame = transform(self.load_frame(index)).map_err(|error| match self.locate_image(index) {
                (path, None) => error.in_file(path),
                (_, Some(_)) => error.with_context(self.name(index)),
            })?;
            slot.into_iter().for_each(|slot| store_frame(&frame, slot));
            Ok::<_, Error>(())
        })?;
        Ok(Dataset { format: *format, pixels: Arc::new(pixels), ..self })
    }

    fn frame_bytes(&self, index: usize) -> &[u8] {
        let length = compute_frame_bytes(&self.format);
        &self.pixels[self.items[index].storage_index * length..][..length]
    }

    fn source_file(&self, index: usize) -> &SourceFile {
        let storage_index = self.items[index].storage_index;
        &self.source_files[self.source_files.partition_point(|file| file.first_frame_index <= storage_index) - 1]
    }
}

impl fmt::Debug for Dataset {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Dataset({} frames of {}, {:?})", self.len(), self.format, self.classes)
    }
}
