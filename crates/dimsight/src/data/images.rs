//! Images that a caller passes directly: one array for all, or a file or an array for each.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use rayon::prelude::*;

use super::array_layout::{ArrayFrames, ArrayLayout, RankHint};
use super::format_inference::{infer_common_format, infer_format};
use crate::error::{Error, Result};
use crate::formats::array::Array;
use crate::frame::{Color, Format, Frame};
use crate::image_io::depth_path::find_depth_map;
use crate::image_io::read::{self, Pages};
use crate::text::escape_name;

#[derive(Clone)]
pub enum Image {
    File(PathBuf),
    /// H×W, H×W×C or C×H×W.
    Pixels(Array),
    Page(Page),
}

/// One page of a multi-page file.
#[derive(Clone)]
pub struct Page {
    pub(super) path: PathBuf,
    pub(super) pages: Arc<Pages>,
    pub(super) index: usize,
}

impl Image {
    /// Returns `file`, or `file#page` with pages counted from 0, or `None` for pixels in memory.
    pub(crate) fn format_name(&self) -> Option<String> {
        match self {
            Self::File(path) => Some(escape_name(path)),
            Self::Page(page) => Some(format!("{}#{}", escape_name(&page.path), page.index)),
            Self::Pixels(_) => None,
        }
    }
}

/// Replaces each multi-page file by its pages. Each image comes with its index in `images`.
pub(super) fn expand_pages(images: Vec<Image>) -> Vec<(usize, Image)> {
    let expand_image = |(row, image): (usize, Image)| match &image {
        Image::File(path) if let Some(pages) = Pages::open(path).map(Arc::new) => {
            let create_page = |index| Image::Page(Page { path: path.clone(), pages: pages.clone(), index });
            (0..pages.page_count()).map(|index| (row, create_page(index))).collect()
        }
        _ => vec![(row, image)],
    };
    images.into_par_iter().enumerate().flat_map_iter(expand_image).collect()
}

#[derive(Clone)]
pub enum Images {
    /// N×H×W, N×H×W×C or N×C×H×W.
    Batch(Array),
    /// A batch, or one H×W or H×W×C image. The shape decides which.
    BatchOrSingle(Array),
    /// Images of any sizes.
    List(Vec<Image>),
}

/// Reads each image in one format.
pub(crate) struct FrameReader<'a> {
    pub count: usize,
    pub read_frame: Box<dyn Fn(usize) -> Result<Frame> + Sync + 'a>,
}

impl From<Array> for Images {
    fn from(array: Array) -> Self {
        Self::Batch(array)
    }
}

impl Images {
    /// Returns each file once, or `None` if any image is an array.
    pub(crate) fn files(&self) -> Option<Vec<&Path>> {
        let Self::List(images) = self else { return None };
        let mut files = Vec::new();
        for image in images {
            match image {
                Image::File(path) | Image::Page(Page { path, index: 0, .. }) => files.push(path.as_path()),
                Image::Page(page) if files.last() != Some(&page.path.as_path()) => files.push(&page.path),
                Image::Page(_) => {}
                Image::Pixels(_) => return None,
            }
        }
        Some(files)
    }

    /// Returns the paths of the images that are files, and of their depth maps.
    pub(super) fn list_files(&self) -> Vec<PathBuf> {
        let Self::List(images) = self else { return Vec::new() };
        let paths = images.iter().filter_map(|image| if let Image::File(path) = image { Some(path) } else { None });
        paths.flat_map(|path| find_depth_map(path).into_iter().chain([path.clone()])).collect()
    }

    pub(crate) fn create_reader(&self, format: &Format) -> Result<FrameReader<'_>> {
        let (format, rank_hint) =
            (*format, if format.color == Color::Rgb { RankHint::Unknown } else { RankHint::Gray });
        match self {
            Self::Batch(array) => array.create_reader(RankHint::Batch, &format),
            Self::BatchOrSingle(array) => array.create_reader(rank_hint, &format),
            Self::List(images) => Ok(FrameReader {
                count: images.len(),
                read_frame: Box::new(move |index| match &images[index] {
                    Image::File(path) => format.read_frame(path),
                    Image::Page(page) => page.pages.read(page.index, &format),
                    Image::Pixels(array) => (array.create_reader(RankHint::Single, &format)?.read_frame)(0),
                }),
            }),
        }
    }

    /// Returns each image's source format. Unreadable files are omitted.
    pub(super) fn probe_formats(&self, may_have_depth: bool) -> Result<Vec<Format>> {
        match self {
            Self::Batch(array) | Self::BatchOrSingle(array) => {
                ArrayLayout::infer_with_depth(&array.header, RankHint::Batch, may_have_depth)
                    .map(|layout| vec![layout.format; layout.frame_count])
            }
            Self::List(images) => {
                let probe_image = |(row, image): (usize, &Image)| match image {
                    Image::File(path) => read::probe(path).ok().map(Ok),
                    Image::Page(page) => page.pages.probe(page.index).ok().map(Ok),
                    Image::Pixels(array) => {
                        let layout = ArrayLayout::infer_with_depth(&array.header, RankHint::Single, may_have_depth);
                        Some(
                            layout
                                .map(|layout| layout.format)
                                .map_err(|error| error.with_context(format!("row {row}"))),
                        )
                    }
                };
                images.par_iter().enumerate().filter_map(probe_image).collect()
            }
        }
    }

    /// Returns the most frequent format.
    pub(super) fn infer_format(&self, may_have_depth: bool) -> Result<Format> {
        match self.files().filter(|files| !files.is_empty()) {
            Some(files) => infer_format(&files),
            None => infer_common_format(&self.probe_formats(may_have_depth)?)
                .ok_or_else(|| Error::invalid_data("the image list is empty; add images")),
        }
    }

    /// Returns whether all images are arrays that hold 8-bit pixels in a wider type.
    pub(super) fn are_widened_u8(&self, may_have_depth: bool) -> bool {
        let is_widened = |array: &Array, rank_hint| {
            ArrayLayout::infer_with_depth(&array.header, rank_hint, may_have_depth)
                .is_ok_and(|layout| layout.is_widened_u8(array))
        };
        match self {
            Self::Batch(array) | Self::BatchOrSingle(array) => is_widened(array, RankHint::Batch),
            Self::List(images) => {
                images.iter().all(|image| matches!(image, Image::Pixels(array) if is_widened(array, RankHint::Single)))
            }
        }
    }

    /// Fails if either these float arrays or the training images, but not both, were divided by 255.
    pub(crate) fn check_scale(&self, format: &Format) -> Result<()> {
        let check_array = |array: &Array, rank_hint| {
            let layout = ArrayLayout::infer_with_depth(&array.header, rank_hint, has_depth_channel(format));
            layout.map_or(Ok(()), |layout| layout.check_scale(array, format.levels))
        };
        match self {
            Self::Batch(array) => check_array(array, RankHint::Batch),
            Self::BatchOrSingle(array) => check_array(array, RankHint::Gray),
            Self::List(images) => images.iter().try_for_each(|image| match image {
                Image::Pixels(array) => check_array(array, RankHint::Single),
                Image::File(_) | Image::Page(_) => Ok(()),
            }),
        }
    }
}

impl Array {
    fn create_reader(&self, rank_hint: RankHint, format: &Format) -> Result<FrameReader<'_>> {
        let layout = ArrayLayout::infer_with_depth(&self.header, rank_hint, has_depth_channel(format))?;
        if has_depth_channel(format) && layout.format.depth.is_none() {
            let message = format!(
                "the array's shape is {}; add depth as the last of 2 or 4 channels",
                self.header.format_shape()
            );
            return Err(Error::invalid_data(message));
        }
        let frames = ArrayFrames::new(self, layout, format);
        Ok(FrameReader { count: layout.frame_count, read_frame: Box::new(move |index| frames.read_frame(index)) })
    }
}

/// Returns whether `format` has depth in addition to color channels.
pub(super) fn has_depth_channel(format: &Format) -> bool {
    format.depth.is_some() && format.color != Color::None
}
