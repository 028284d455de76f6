//! Assembly of a dataset from decoded frames. Frames that fail are reported as skipped.

use std::path::Path;

use rayon::prelude::*;

use super::dataset::{Group, SourceFile};
use super::frame_storage::{compute_frame_bytes, store_frame};
use super::{Dataset, SkippedFile};
use crate::error::{Error, Result};
use crate::frame::{Format, Frame};

/// The index of a frame that could not be read, and the reason.
pub(super) type FrameFailure = (usize, String);

/// Stores `read_frame(index)` in each frame-sized chunk of `slots`, and returns the failures in order. The only error
/// is [`Error::Cancelled`].
pub(super) fn fill_slots(
    slots: &mut [u8],
    format: &Format,
    read_frame: impl Fn(usize) -> Result<Frame> + Sync,
) -> Result<Vec<FrameFailure>> {
    let fill_slot = |(index, slot)| match read_frame(index).map(|frame| store_frame(&frame, slot)) {
        Ok(()) => None,
        Err(Error::Cancelled) => Some(Err(Error::Cancelled)),
        Err(error) => Some(Ok((index, error.reason()))),
    };
    slots.par_chunks_mut(compute_frame_bytes(format)).enumerate().filter_map(fill_slot).collect()
}

/// A split as it was read, with a slot for every frame, including those that failed.
pub(super) struct DatasetBuilder<'a> {
    pub format: Format,
    pub pixels: Vec<u8>,
    /// Classes without a usable frame are dropped.
    pub classes: &'a [String],
    pub labels: Vec<usize>,
    pub groups: Vec<Option<Group>>,
    pub source_files: Vec<SourceFile>,
    /// Sorted by index.
    pub failures: Vec<FrameFailure>,
}

impl DatasetBuilder<'_> {
    pub fn build(self, root: &Path, skipped: &mut Vec<SkippedFile>) -> Result<Dataset> {
        let Self { format, pixels, classes, labels, groups, source_files, failures } = self;
        let all = Dataset::new(format, classes, pixels, &labels, source_files).with_groups(groups);
        let to_skipped_file =
            |(index, reason): &FrameFailure| SkippedFile { file: all.name(*index), reason: reason.clone() };
        if failures.len() == all.len() {
            let first = failures.first().map_or("there are none".into(), |first| to_skipped_file(first).to_string());
            let message = format!("none of {} images can be used; {first}", all.len());
            return Err(Error::invalid_data(message).in_file(root));
        }
        skipped.extend(failures.iter().map(to_skipped_file));
        let is_valid = |index: &usize| failures.binary_search_by_key(index, |failure| failure.0).is_err();
        let dataset = all.subset(&(0..all.len()).filter(is_valid).collect::<Vec<_>>());
        let used_classes = classes.iter().zip(dataset.class_counts()).filter(|(_, count)| *count > 0);
        let used_classes: Vec<_> = used_classes.map(|(name, _)| name.clone()).collect();
        Ok(dataset.relabel(&used_classes).expect("every class in use is kept"))
    }
}
