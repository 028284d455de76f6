//! One labeled file of a dataset, and the reading of its frames.

use std::path::PathBuf;
use std::sync::Arc;

use super::boxes::Annotation;
use super::recording_entry::RecordingEntry;
use crate::data::array_layout::{ArrayFrames, ArrayLayout, RankHint};
use crate::data::builder::{FrameFailure, fill_slots};
use crate::data::dataset::Group;
use crate::data::recording::ShapeHint;
use crate::error::Error;
use crate::formats::npy;
use crate::frame::Format;
use crate::image_io::read::{self, Pages};

/// A file that gives one frame or more.
#[derive(Clone)]
pub(crate) struct FileEntry {
    pub path: PathBuf,
    pub group: Option<Group>,
    pub content: FileContent,
}

#[derive(Clone)]
pub(crate) enum FileContent {
    Image {
        class: String,
    },
    Array {
        class: String,
        layout: Box<ArrayLayout>,
    },
    Pages {
        class: String,
        pages: Box<Pages>,
    },
    Objects(Box<Annotation>),
    /// Counts as one frame until it is read.
    Recording {
        class: String,
        entry: Arc<RecordingEntry>,
    },
}

impl FileEntry {
    pub(super) fn len(&self) -> usize {
        match &self.content {
            FileContent::Image { .. } | FileContent::Recording { .. } => 1,
            FileContent::Array { layout, .. } => layout.frame_count,
            FileContent::Pages { pages, .. } => pages.page_count(),
            FileContent::Objects(annotation) => annotation.objects.len(),
        }
    }

    /// Yields each frame's class.
    pub fn classes(&self) -> impl Iterator<Item = &String> {
        (0..self.len()).map(|row| self.get_class(row))
    }

    pub(super) fn get_class(&self, row: usize) -> &String {
        match &self.content {
            FileContent::Image { class }
            | FileContent::Array { class, .. }
            | FileContent::Pages { class, .. }
            | FileContent::Recording { class, .. } => class,
            FileContent::Objects(annotation) => &annotation.objects[row].class,
        }
    }

    pub(super) fn get_recording(&self) -> Option<&RecordingEntry> {
        if let FileContent::Recording { entry, .. } = &self.content { Some(entry) } else { None }
    }

    /// Returns `None` for a recording that has not been read.
    pub(super) fn count_frames(&self) -> Option<usize> {
        self.get_recording().map_or(Some(self.len()), RecordingEntry::frame_count)
    }

    /// Returns each frame's source format, if the header is readable.
    pub(super) fn probe_formats(&self, hint: ShapeHint) -> Vec<Format> {
        match &self.content {
            FileContent::Image { .. } => read::probe(&self.path).into_iter().collect(),
            FileContent::Array { layout, .. } => vec![layout.format; layout.frame_count],
            FileContent::Pages { pages, .. } => {
                (0..pages.page_count()).filter_map(|index| pages.probe(index).ok()).collect()
            }
            FileContent::Objects(annotation) => {
                let image_format = read::probe(&self.path);
                image_format
                    .iter()
                    .flat_map(|image_format| {
                        annotation.iter_sizes(image_format.size).map(|size| Format { size, ..*image_format })
                    })
                    .collect()
            }
            FileContent::Recording { entry, .. } => {
                entry.probe(hint).map_or(Vec::new(), |format| vec![format; entry.frame_count().unwrap_or(1)])
            }
        }
    }

    /// Reads the frames into `slots`. If the file is unreadable, all of them fail.
    pub(super) fn read_frames(&self, format: &Format, slots: &mut [u8]) -> Vec<FrameFailure> {
        let failures = match &self.content {
            FileContent::Image { .. } => fill_slots(slots, format, |_| format.read_frame(&self.path)),
            FileContent::Array { layout, .. } => npy::read_file(&self.path).and_then(|array| {
                let current_layout = ArrayLayout::infer(&array.header, RankHint::Gray)
                    .ok()
                    .filter(|current_layout| current_layout.frame_count == layout.frame_count)
                    .ok_or_else(|| Error::invalid_file(&self.path, "the file changed while it was read"))?;
                let frames = ArrayFrames::new(&array, current_layout, format);
                fill_slots(slots, format, |index| frames.read_frame(index))
            }),
            FileContent::Pages { pages, .. } => fill_slots(slots, format, |index| pages.read(index, format)),
            FileContent::Objects(annotation) => annotation
                .create_cropper(&self.path, format)
                .and_then(|crop_object| fill_slots(slots, format, crop_object)),
            FileContent::Recording { .. } => unreachable!("a recording is decoded before its slots are allocated"),
        };
        failures.unwrap_or_else(|error| (0..self.len()).map(|row| (row, error.reason())).collect())
    }
}
