//! The reader for a list of labeled files, whose labels come from directories, a table or annotation files.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering};

use rayon::prelude::*;

use super::file_entry::{FileContent, FileEntry};
use super::reader::{DatasetReader, TargetFormat, describe_counts};
use super::recording_entry::{DecodedFrames, RecordingEntry};
use crate::data::array_layout::{ArrayLayout, RankHint};
use crate::data::builder::DatasetBuilder;
use crate::data::dataset::{Group, SourceFile};
use crate::data::format_inference::{infer_format, infer_recording_format};
use crate::data::frame_storage::{allocate_frames, compute_frame_bytes};
use crate::data::recording::{Recording, RecordingOptions, ShapeHint};
use crate::data::split::Split;
use crate::data::{Dataset, SkippedFile};
use crate::error::{Error, Result};
use crate::formats::npy::{self, is_npy};
use crate::frame::{Format, Size};
use crate::gradient::Quantizer;
use crate::image_io::read::{self, Pages};
use crate::progress::Listener;
use crate::text::escape_name;

/// The default size of an object crop, as in the second paper.
const CROP_SIZE: Size = Size::new(96, 96);

#[derive(Default)]
pub(crate) struct FileListReader {
    pub root: PathBuf,
    /// The start of the layout description, which the class count follows.
    pub description: String,
    /// The end of the layout description, with `; ` before each part.
    pub description_suffix: String,
    /// Whether a restorer reads the image files as a directory tree, without these labels and crops.
    pub is_image_tree: bool,
    /// The files that hold the labels.
    pub label_files: Vec<PathBuf>,
    /// No split is empty.
    pub splits: BTreeMap<Split, Vec<FileEntry>>,
    pub skipped_files: Vec<SkippedFile>,
}

impl FileListReader {
    /// Reads the frame count of each file.
    pub fn open_recordings(&mut self, options: RecordingOptions) {
        self.probe_arrays();
        self.splits.par_iter_mut().flat_map(|(_, entries)| entries).for_each(|entry| {
            if let FileContent::Image { class } = &entry.content
                && let Some(pages) = Pages::open(&entry.path)
            {
                entry.content = FileContent::Pages { class: class.clone(), pages: pages.into() };
            } else if let FileContent::Image { class } = &entry.content
                && let Some(recording) = Recording::detect(&entry.path, options)
            {
                let recording = RecordingEntry::new(recording).into();
                entry.content = FileContent::Recording { class: class.clone(), entry: recording };
            }
        });
    }

    fn probe_arrays(&mut self) {
        let arrays = self.splits.values().flatten().filter(|entry| is_npy(&entry.path));
        let headers: Vec<_> = arrays.collect::<Vec<_>>().par_iter().map(|entry| npy::probe(&entry.path)).collect();
        let mut layouts =
            headers.iter().flatten().filter_map(|header| ArrayLayout::infer(header, RankHint::Unknown).ok());
        let rank_hint =
            if layouts.any(|layout| layout.format.channel_count() == 1) { RankHint::Gray } else { RankHint::Unknown };
        let mut layouts = headers.into_iter().map(|header| ArrayLayout::infer(&header?, rank_hint));
        let mut assign_layout = |entry: &mut FileEntry| {
            let (FileContent::Image { class }, true) = (&entry.content, is_npy(&entry.path)) else { return true };
            let skip_entry = |error: Error| self.skipped_files.push(SkippedFile::new(&entry.path, error.reason()));
            let Some(Ok(layout)) = layouts.next().map(|layout| layout.map_err(skip_entry)) else { return false };
            entry.content = FileContent::Array { class: class.clone(), layout: layout.into() };
            true
        };
        self.splits.retain(|_, entries| {
            entries.retain_mut(&mut assign_layout);
            !entries.is_empty()
        });
    }
}

impl DatasetReader for FileListReader {
    fn describe(&self) -> String {
        let iter_entries = || self.splits.values().flatten();
        let classes: BTreeSet<_> = iter_entries().flat_map(FileEntry::classes).collect();
        let counts_files = iter_entries().any(|entry| entry.count_frames().is_none());
        let count_entry = |entry: &FileEntry| entry.count_frames().filter(|_| !counts_files).unwrap_or(1);
        let noun = if counts_files {
            "files"
        } else if iter_entries().any(|entry| matches!(entry.content, FileContent::Objects(_))) {
            "objects"
        } else {
            "images"
        };
        let counts = self.splits.iter().map(|(&split, entries)| (split, entries.iter().map(count_entry).sum()));
        format!(
            "{} {} classes: {}{}",
            self.description,
            classes.len(),
            describe_counts(counts, noun),
            self.description_suffix
        )
    }

    fn splits(&self) -> Vec<Split> {
        self.splits.keys().copied().collect()
    }

    fn skipped_files(&self) -> &[SkippedFile] {
        &self.skipped_files
    }

    fn has_single_class(&self) -> bool {
        let mut classes = self.splits.values().flatten().flat_map(FileEntry::classes);
        classes.next().is_some_and(|first| classes.all(|class| class == first))
    }

    fn is_image_tree(&self) -> bool {
        let is_image = |entry: &FileEntry| {
            matches!(entry.content, FileContent::Image { .. } | FileContent::Pages { .. } | FileContent::Objects(_))
        };
        self.is_image_tree && self.splits.values().flatten().all(is_image)
    }

    fn files(&self) -> Vec<&Path> {
        self.splits.values().flatten().map(|entry| &entry.path).chain(&self.label_files).map(PathBuf::as_path).collect()
    }

    fn read_image_sizes(&self, split: Split, hint: ShapeHint) -> Result<Vec<Size>> {
        Ok(self.splits[&split]
            .par_iter()
            .flat_map_iter(|entry| entry.probe_formats(hint))
            .map(|format| format.size)
            .collect())
    }

    fn quantizer(&self) -> Option<Quantizer> {
        let mut entries = self
            .splits
            .values()
            .next_back()?
            .iter()
            .filter(|entry| !is_npy(&entry.path) && entry.get_recording().is_none());
        entries.find_map(|entry| read::probe(&entry.path).ok())?.quantized
    }

    fn read_split(
        &self,
        split: Split,
        target: TargetFormat,
        skipped: &mut Vec<SkippedFile>,
        listener: &dyn Listener,
    ) -> Result<Dataset> {
        let entries = &self.splits[&split];
        let format = target.resolve(|| infer_source_format(entries, target.to_shape_hint()))?;
        let recordings = decode_recordings(entries, &format, listener)?;
        let count_slots = |(entry, frames): (&FileEntry, &Option<DecodedFrames>)| {
            frames.as_ref().map_or(entry.len(), |frames| frames.slot_count)
        };
        let slot_counts: Vec<_> = entries.iter().zip(&recordings).map(count_slots).collect();
        let frame_count = slot_counts.iter().sum();
        let mut pixels = allocate_frames(frame_count, &format)?;
        let (mut remaining_pixels, mut groups) = (&mut pixels[..], Vec::with_capacity(frame_count));
        let (mut source_files, mut slots) = (Vec::with_capacity(entries.len()), Vec::with_capacity(entries.len()));
        for (entry, &slot_count) in entries.iter().zip(&slot_counts) {
            let is_container = slot_count > 1 || matches!(entry.content, FileContent::Objects(_));
            source_files.push(SourceFile { path: entry.path.clone(), first_frame_index: groups.len(), is_container });
            slots.extend(remaining_pixels.split_off_mut(..slot_count * compute_frame_bytes(&format)));
            // A file with several frames is a recording, unless it already has a group.
            let group = entry.group.or_else(|| is_container.then(|| Group::recording(&escape_name(&entry.path))));
            groups.extend(std::iter::repeat_n(group, slot_count));
        }
        let completed_count = AtomicUsize::new(0);
        let read_entry = |(index, (recording, slots)): (usize, (Option<DecodedFrames>, &mut [u8]))| {
            let mut failures = match recording {
                Some(DecodedFrames { pixels, failures, .. }) => {
                    slots.copy_from_slice(&pixels);
                    failures
                }
                None => entries[index].read_frames(&format, slots),
            };
            failures.iter_mut().for_each(|(row, _)| *row += source_files[index].first_frame_index);
            let previous_count = completed_count.fetch_add(slot_counts[index], Ordering::Relaxed);
            listener.report_count("reading", previous_count + slot_counts[index], frame_count).map(|()| failures)
        };
        let results = recordings.into_par_iter().zip(slots).enumerate().map(read_entry);
        let failures =
            results.filter(|result| !result.as_ref().is_ok_and(Vec::is_empty)).collect::<Result<Vec<_>>>()?.concat();

        let iter_class_names =
            || entries.iter().zip(&slot_counts).flat_map(|(entry, &count)| (0..count).map(|row| entry.get_class(row)));
        let classes: Vec<String> = BTreeSet::from_iter(iter_class_names()).into_iter().cloned().collect();
        let labels = iter_class_names().map(|name| classes.partition_point(|class| class < name)).collect();
        DatasetBuilder { format, pixels, classes: &classes, labels, groups, source_files, failures }
            .build(&self.root, skipped)
    }
}

/// Returns the frames of each entry that is a recording.
fn decode_recordings(
    entries: &[FileEntry],
    format: &Format,
    listener: &dyn Listener,
) -> Result<Vec<Option<DecodedFrames>>> {
    let (total_count, completed_count) =
        (entries.iter().filter_map(FileEntry::get_recording).count(), AtomicUsize::new(0));
    let report_progress = || listener.report_count("decoding", completed_count.load(Ordering::Relaxed), total_count);
    let decode_recording = |recording: &RecordingEntry| {
        recording.decode(format, report_progress).inspect(|_| _ = completed_count.fetch_add(1, Ordering::Relaxed))
    };
    entries.par_iter().map(|entry| entry.get_recording().map(decode_recording).transpose()).collect()
}

fn infer_source_format(entries: &[FileEntry], hint: ShapeHint) -> Result<Format> {
    if entries.iter().any(|entry| matches!(entry.content, FileContent::Array { .. } | FileContent::Recording { .. })) {
        let probe_entry = |entry: &FileEntry| match entry.get_recording() {
            Some(recording) => vec![recording.probe(hint)],
            None => entry.probe_formats(hint).into_iter().map(Ok).collect(),
        };
        let are_logs = entries.iter().all(|entry| entry.get_recording().is_some_and(|entry| entry.recording.is_log()));
        return infer_recording_format(entries.par_iter().flat_map_iter(probe_entry).collect(), are_logs);
    }
    let format = infer_format(&entries.iter().map(|entry| entry.path.as_path()).collect::<Vec<_>>())?;
    Ok(if matches!(entries[0].content, FileContent::Objects(_)) {
        Format { size: CROP_SIZE, ..format }
    } else {
        format
    })
}
