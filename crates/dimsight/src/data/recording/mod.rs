//! Recordings that are read from start to end: video, sensor logs, headerless frames and `.npz` files.

mod array;
mod frames;
mod log_columns;
mod log_line;
pub(crate) mod log_table;
mod raw;
mod stream;
mod video;

use std::io::BufReader;
use std::path::{Path, PathBuf};

use crate::error::{Error, Result};
use crate::formats::npy::is_npy;
use crate::frame::{Format, Size};
use crate::fs::input::{self, InputFile};
use crate::image_io::find::{has_extension, is_image_path};
pub(crate) use array::FRAME_ARRAY_NAMES;
pub(crate) use frames::{FrameSink, ShapeHint};
pub(crate) use log_line::count_row_values;
use log_table::LogTable;
pub use raw::RawFormat;
pub use stream::read_stream;

const DATASET_FPS: f64 = 5.0;
const LOG_EXTENSIONS: [&str; 4] = ["csv", "tsv", "txt", "log"];
/// Files that lie beside headerless frames, and are not frames.
const DOCUMENT_EXTENSIONS: [&str; 9] = ["json", "jsonl", "xml", "yaml", "yml", "md", "pdf", "ini", "db"];

/// The properties of recordings that their files do not determine.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct RecordingOptions {
    /// The size and pixel format of headerless frames.
    pub raw: Option<RawFormat>,
    /// The maximum number of frames for each second of video. The default is 5 in a dataset, and all for `predict`.
    pub fps: Option<f64>,
}

impl RecordingOptions {
    pub(super) fn resolve_for_dataset(self) -> Result<Self> {
        Ok(Self { fps: self.validate()?.fps.or(Some(DATASET_FPS)), ..self })
    }

    pub(crate) fn validate(self) -> Result<Self> {
        match self.fps {
            Some(fps) if !(fps > 0.0 && fps.is_finite()) => {
                Err(Error::invalid_argument(format!("--fps must be a positive number, got {fps}")))
            }
            _ => Ok(self),
        }
    }
}

pub(crate) struct Recording {
    path: PathBuf,
    kind: RecordingKind,
}

#[derive(Clone, Copy)]
enum RecordingKind {
    Video {
        fps: Option<f64>,
    },
    /// Holds the frame size that `--raw WxH:text` gives.
    Log(Option<Size>),
    Raw(RawFormat),
    Array,
}

impl Recording {
    /// Selects the reader by the extension of `path`. With `options.raw`, an unknown extension is headerless frames.
    pub fn detect(path: &Path, RecordingOptions { raw, fps }: RecordingOptions) -> Option<Self> {
        let kind = match raw {
            _ if is_image_path(path) || is_npy(path) => return None,
            _ if is_video_path(path) => RecordingKind::Video { fps },
            _ if has_extension(path, &["npz"]) => RecordingKind::Array,
            _ if is_log_path(path) => RecordingKind::Log(raw.filter(RawFormat::is_text).map(|raw| raw.size)),
            _ if has_extension(path, &DOCUMENT_EXTENSIONS) || input::has_archive_name(path) => return None,
            raw => RecordingKind::Raw(raw?),
        };
        Some(Self { path: path.into(), kind })
    }

    pub fn is_log(&self) -> bool {
        matches!(self.kind, RecordingKind::Log(_)) || matches!(self.kind, RecordingKind::Raw(raw) if raw.is_text())
    }

    /// Returns the format in which the frames are stored.
    pub fn probe(&self, hint: ShapeHint) -> Result<Format> {
        let format = match self.kind {
            RecordingKind::Video { .. } => video::probe(&self.path),
            RecordingKind::Raw(raw) if !raw.is_text() => Ok(raw.to_format()),
            RecordingKind::Raw(RawFormat { size, .. }) | RecordingKind::Log(Some(size)) => {
                LogTable::read(&self.path)?.probe(ShapeHint { size: Some(size), ..hint })
            }
            RecordingKind::Log(None) => LogTable::read(&self.path)?.probe(hint),
            RecordingKind::Array => array::probe(&self.path),
        };
        format.map_err(|error| error.in_file(&self.path))
    }

    /// Sends each frame to `sink`, in `format`. An error may come after some frames, as for a truncated file.
    pub fn read_frames(&self, format: &Format, sink: FrameSink) -> Result<()> {
        let path = &self.path;
        let open_file = || InputFile::open(path).map(BufReader::new).map_err(|cause| Error::io(path, cause));
        match self.kind {
            RecordingKind::Video { fps } => video::read_file(path, fps, format, sink),
            RecordingKind::Raw(raw) if !raw.is_text() => {
                raw.check_file_length(path)?;
                raw.read_frames(open_file()?, format, sink)
            }
            // A device or a named pipe has no end.
            RecordingKind::Raw(raw) if !input::is_file(path) => {
                stream::read_lines(open_file()?, raw.size, format, sink)
            }
            RecordingKind::Raw(RawFormat { size, .. }) | RecordingKind::Log(Some(size)) => {
                LogTable::read(path)?.read_frames(ShapeHint { size: Some(size), ..format.into() }, format, sink)
            }
            RecordingKind::Log(None) => LogTable::read(path)?.read_frames(format.into(), format, sink),
            RecordingKind::Array => array::read_frames(path, format, sink),
        }
    }
}

pub(crate) fn is_video_path(path: &Path) -> bool {
    has_extension(path, &video::EXTENSIONS)
}

pub(crate) fn is_log_path(path: &Path) -> bool {
    has_extension(path, &LOG_EXTENSIONS)
}

/// Returns whether the extension of `path` shows that it holds frames and nothing else.
pub(crate) fn is_frame_path(path: &Path) -> bool {
    is_image_path(path) || is_npy(path) || is_video_path(path)
}
