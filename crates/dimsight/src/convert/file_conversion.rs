//! One input file or page, with its output file.

use std::path::PathBuf;
use std::sync::{Arc, OnceLock};

use crate::data::provenance::{FileOrigin, Provenance};
use crate::error::{Error, Result, SkippedFile};
use crate::frame::{Format, Frame};
use crate::fs::AtomicFile;
use crate::image_io::read::{self, ImageKind, Pages};

/// The state that the conversions of all pages of one file have in common.
pub(super) struct MultiPageFile {
    pages: Pages,
    /// The origin is cached, since it is a hash of the complete file.
    origin: OnceLock<FileOrigin>,
}

impl MultiPageFile {
    pub fn new(pages: Pages) -> Self {
        Self { pages, origin: OnceLock::new() }
    }
}

pub(super) struct Page {
    pub file: Arc<MultiPageFile>,
    pub index: usize,
}

pub(super) struct FileConversion {
    pub input_path: PathBuf,
    /// The page to convert, if the input file has several.
    pub page: Option<Page>,
    /// The path relative to the input directory. A page is named as a file in a directory for its recording.
    pub relative_path: PathBuf,
    pub output: AtomicFile,
}

impl FileConversion {
    pub fn read_frame(&self, kind: ImageKind) -> Result<Frame> {
        self.read_unconverted(kind, false)
    }

    /// Reads the input in its stored size and color. With `rescales_pnm`, PNM samples are rescaled by maxval.
    pub fn read_unconverted(&self, kind: ImageKind, rescales_pnm: bool) -> Result<Frame> {
        match &self.page {
            Some(Page { file, index }) => file.pages.read_unconverted(*index, kind, rescales_pnm),
            None => read::read_unconverted(&self.input_path, kind, rescales_pnm),
        }
    }

    pub fn probe_format(&self) -> Result<Format> {
        match &self.page {
            Some(Page { file, index }) => file.pages.probe(*index),
            None => read::probe(&self.input_path),
        }
    }

    /// Returns the provenance of the output. `frame` must be the unmodified input.
    pub fn derive_provenance(&self, frame: &Frame) -> Provenance {
        match &self.page {
            Some(Page { file, index }) => {
                file.origin.get_or_init(|| FileOrigin::read(&self.input_path)).derive(*index, frame)
            }
            None => Provenance::from_frame(&self.input_path, 0, frame),
        }
    }

    pub fn describe_skip(&self, error: &Error) -> SkippedFile {
        let mut skipped = SkippedFile::new(&self.input_path, error.reason());
        skipped.file.extend(self.page.iter().map(|page| format!("#{}", page.index)));
        skipped
    }
}
