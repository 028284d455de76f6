//! Files that hold a recording: multi-page TIFF, and PNM with several images.

use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use super::{ImageKind, decode_file, open_file};
use crate::error::{Error, Result};
use crate::frame::{Format, Frame};
use crate::fs::input::LocalFile;
use crate::image_io::decoder::{ImageFileDecoder, find_page_offsets};
use crate::image_io::find::has_extension;

const MULTI_PAGE_EXTENSIONS: [&str; 7] = ["tif", "tiff", "pbm", "pgm", "ppm", "pnm", "pam"];

/// The pages of a file. Any thread can read any page, in time independent of its index.
#[derive(Clone, Debug)]
pub(crate) struct Pages {
    path: PathBuf,
    /// Pages are read from disk, since a compressed member of an archive has no random access.
    local_file: Arc<LocalFile>,
    offsets: Vec<u64>,
    depth_pages: OnceLock<Option<Box<Pages>>>,
}

impl Pages {
    /// Returns `None` unless the file has at least two pages. Only files with a TIFF or PNM extension are opened. An
    /// invalid file also gives `None`, since reading it as a single image reports the error.
    pub fn open(path: &Path) -> Option<Self> {
        if !has_extension(path, &MULTI_PAGE_EXTENSIONS) {
            return None;
        }
        let offsets = find_page_offsets(Box::new(open_file(path).ok()?)).ok().filter(|offsets| offsets.len() > 1)?;
        Some(Self {
            path: path.into(),
            local_file: LocalFile::new(path).ok()?.into(),
            offsets,
            depth_pages: OnceLock::new(),
        })
    }

    pub fn page_count(&self) -> usize {
        self.offsets.len()
    }

    /// Is [`super::probe`] for one page.
    pub fn probe(&self, index: usize) -> Result<Format> {
        Ok(self.open_page(index)?.format)
    }

    /// Is [`Format::read_frame`] for one page. Its depth map is the page with the same index in the depth file.
    pub fn read(&self, index: usize, format: &Format) -> Result<Frame> {
        format.read_with(&self.path, |path, kind, target| {
            let pages = if path == self.path { self } else { self.open_depth_pages(path)? };
            decode_file(pages.open_page(index)?, path, kind, target, format.rescales_pnm)
        })
    }

    /// Is [`super::read_pixels_as`] for one page.
    pub fn read_pixels(&self, index: usize, kind: ImageKind) -> Result<Frame> {
        self.read_unconverted(index, kind, false)
    }

    /// Is [`super::read_unconverted`] for one page.
    pub fn read_unconverted(&self, index: usize, kind: ImageKind, rescales_pnm: bool) -> Result<Frame> {
        decode_file(self.open_page(index)?, &self.path, kind, None, rescales_pnm)
    }

    fn open_page(&self, index: usize) -> Result<ImageFileDecoder<'static>> {
        let file = Box::new(open_file(self.local_file.path())?);
        ImageFileDecoder::open_page(file, self.offsets[index]).map_err(|error| error.in_file(&self.path))
    }

    fn open_depth_pages(&self, path: &Path) -> Result<&Self> {
        let (pages, page_count) = (self.depth_pages.get_or_init(|| Self::open(path).map(Box::new)), self.page_count());
        let create_error = || {
            Error::invalid_file(
                path,
                format!("expected {page_count} pages; store one depth map for each page of the recording"),
            )
        };
        pages.as_deref().filter(|pages| pages.page_count() == page_count).ok_or_else(create_error)
    }
}
