//! The interface that every dataset layout implements.

use std::path::Path;

use crate::data::recording::ShapeHint;
use crate::data::split::Split;
use crate::data::{Dataset, LoadOptions};
use crate::error::{Result, SkippedFile};
use crate::frame::{Color, Format, Size};
use crate::gradient::Quantizer;
use crate::progress::Listener;

pub(in crate::data) trait DatasetReader: Send + Sync {
    /// Returns a one-line description of the layout.
    fn describe(&self) -> String;

    /// Returns the splits in ascending order. There is at least one.
    fn splits(&self) -> Vec<Split>;

    /// Returns the files that were skipped during layout detection.
    fn skipped_files(&self) -> &[SkippedFile] {
        &[]
    }

    /// Returns the quantizer of the gradient files, if the frames are stored as gradient levels.
    fn quantizer(&self) -> Option<Quantizer> {
        None
    }

    /// Returns whether it is certain, before any image is read, that there is only one class.
    fn has_single_class(&self) -> bool {
        false
    }

    /// Returns whether the frames come from a tree of image files, which a restorer reads without these labels.
    fn is_image_tree(&self) -> bool {
        false
    }

    /// Returns the files that the reader opens.
    fn files(&self) -> Vec<&Path>;

    /// Returns the original size of each image, after the split has been read.
    fn read_image_sizes(&self, split: Split, hint: ShapeHint) -> Result<Vec<Size>>;

    /// Reads `split` with the class names that it uses, and appends the images that fail to `skipped`. A cancellation
    /// by `listener` is returned as an error.
    fn read_split(
        &self,
        split: Split,
        target: TargetFormat,
        skipped: &mut Vec<SkippedFile>,
        listener: &dyn Listener,
    ) -> Result<Dataset>;
}

/// The format in which to read a split.
#[derive(Clone, Copy)]
pub(in crate::data) enum TargetFormat<'a> {
    /// The source format, modified by these options.
    Requested(&'a LoadOptions),
    Exact(&'a Format),
}

impl TargetFormat<'_> {
    pub fn to_shape_hint(self) -> ShapeHint {
        match self {
            Self::Requested(options) => ShapeHint { size: options.size, is_rgb: options.color == Some(Color::Rgb) },
            Self::Exact(format) => format.into(),
        }
    }

    pub fn resolve(self, infer_source_format: impl FnOnce() -> Result<Format>) -> Result<Format> {
        match self {
            Self::Requested(options) => options.resolve_format(&infer_source_format()?),
            Self::Exact(format) => Ok(*format),
        }
    }
}

/// Returns text such as `90 train, 10 test`, or `100 images, no splits`.
pub(super) fn describe_counts(counts: impl Iterator<Item = (Split, usize)>, noun: &str) -> String {
    let format_count = |(split, count): (Split, usize)| match split {
        Split::All => format!("{count} {noun}, no splits"),
        _ => format!("{count} {}", split.name()),
    };
    counts.map(format_count).collect::<Vec<_>>().join(", ")
}
