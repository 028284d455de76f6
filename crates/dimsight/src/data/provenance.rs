//! One-way hashes of the images that a converted file derives from, kept as a comment in that file.

use std::path::Path;

use memchr::memmem;
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use super::Dataset;
use super::frame_storage::ContentHash;
use crate::frame::raster::{Raster, deinterleave};
use crate::frame::{Color, Format, Frame, Levels};
use crate::fs::input;
use crate::image_io::find::is_image_path;
use crate::image_io::write::{insert_comment, read_comment_area};

const PREFIX: &str = "dimsight source ";
const DISTINCTIVE: &str = "distinctive";
const AMBIGUOUS: &str = "ambiguous";
const MAX_HASH_COUNT: usize = 12;

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Provenance {
    /// The hash of the original file, then the content hash of each ancestor's pixels.
    pub hashes: Vec<u64>,
    /// The original's [`ContentHash::is_distinctive`].
    pub is_distinctive: bool,
}

/// The part of a [`Provenance`] that all pages of an input file share.
pub(crate) enum FileOrigin {
    /// Holds the file's hash, if the file is readable.
    Original(Option<u64>),
    Converted(Provenance),
}

impl FileOrigin {
    pub fn read(path: &Path) -> Self {
        Provenance::read(path).map_or_else(|| Self::Original(hash_file(path)), Self::Converted)
    }

    /// Returns the provenance of an output derived from `frame`, which is page `page_index` of the file.
    pub fn derive(&self, page_index: usize, frame: &Frame) -> Provenance {
        self.append_content(page_index, ContentHash::from_frame(frame))
    }

    fn append_content(&self, page_index: usize, content: ContentHash) -> Provenance {
        let mut provenance = self.to_provenance(content.is_distinctive).for_row(page_index);
        provenance.hashes.truncate(MAX_HASH_COUNT - 1);
        provenance.hashes.push(content.value);
        provenance
    }

    /// `is_distinctive` is used only for an original file.
    pub fn to_provenance(&self, is_distinctive: bool) -> Provenance {
        match self {
            Self::Original(hash) => Provenance { hashes: Vec::from_iter(*hash), is_distinctive },
            Self::Converted(provenance) => provenance.clone(),
        }
    }
}

impl Provenance {
    /// Reads the origin of `input`, and calls [`FileOrigin::derive`].
    pub fn from_frame(input: &Path, page_index: usize, frame: &Frame) -> Self {
        FileOrigin::read(input).derive(page_index, frame)
    }

    /// Is [`Self::from_frame`] for interleaved 8-bit pixels.
    pub fn from_raster(input: &Path, raster: &Raster<u8>) -> Self {
        let format =
            Format::new(raster.size, if raster.pixel_stride == 1 { Color::Gray } else { Color::Rgb }, Levels::U8);
        let planes =
            (raster.pixel_stride > 1).then(|| deinterleave(&raster.values, raster.pixel_stride, |sample| sample));
        FileOrigin::read(input)
            .append_content(0, ContentHash::new(planes.as_deref().unwrap_or(&raster.values), &format))
    }

    /// Returns the provenance of one page or crop of the file.
    #[must_use]
    pub fn for_row(mut self, row: usize) -> Self {
        self.hashes.iter_mut().filter(|_| row > 0).for_each(|hash| *hash = combine_hashes(*hash, row as u64));
        self
    }

    /// Adds the comment to the bytes of an image file.
    pub fn embed(&self, bytes: Vec<u8>) -> Vec<u8> {
        let hashes: String = self.hashes.iter().map(|hash| format!(" {hash:016x}")).collect();
        let kind = if self.is_distinctive { DISTINCTIVE } else { AMBIGUOUS };
        insert_comment(bytes, &format!("{PREFIX}{kind}{hashes};"))
    }

    /// Reads the provenance recorded in the file of image `index`.
    pub fn read_for_image(dataset: &Dataset, index: usize) -> Option<Self> {
        let (path, row) = dataset.locate_image(index);
        Some(is_image_path(path).then(|| Self::read(path))??.for_row(row.unwrap_or(0)))
    }

    /// Returns `None` if the file has no valid comment, or cannot be read.
    pub fn read(path: &Path) -> Option<Self> {
        let bytes = read_comment_area(path).ok()?;
        let comment = &bytes[memmem::find(&bytes, PREFIX.as_bytes())? + PREFIX.len()..];
        let mut words = str::from_utf8(&comment[..memchr::memchr(b';', comment)?]).ok()?.split(' ');
        let is_distinctive = words.next()? == DISTINCTIVE;
        let hashes: Vec<_> = words.map(|word| u64::from_str_radix(word, 16).ok()).collect::<Option<_>>()?;
        (!hashes.is_empty()).then_some(Self { hashes, is_distinctive })
    }
}

/// Returns a hash that does not depend on the format in which a model reads the image, or `None` on an I/O error.
fn hash_file(path: &Path) -> Option<u64> {
    input::read_file(path).ok().map(|bytes| xxh3_64(&bytes))
}

pub(super) fn combine_hashes(first: u64, second: u64) -> u64 {
    xxh3_64_with_seed(&second.to_le_bytes(), first)
}
