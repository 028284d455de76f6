//! The output of the CIFAR, SVHN and IDX parsers, and the label handling that they share.

use std::path::{Path, PathBuf};

use crate::data::class_names::check_distinct;
use crate::data::dataset::{Dataset, SourceFile};
use crate::error::{Error, Result};
use crate::formats::text;
use crate::frame::{Color, Format, Levels, Size};
use crate::fs::input;

/// Labeled 8-bit images of one size.
pub(crate) struct RawImages {
    pub size: Size,
    pub color: Color,
    pub classes: Vec<String>,
    /// The planar frames, concatenated.
    pub pixels: Vec<u8>,
    pub labels: Vec<usize>,
    /// Each file, and the index of its first image.
    pub files: Vec<(PathBuf, usize)>,
}

impl RawImages {
    pub fn into_dataset(self) -> Dataset {
        let format = Format::new(self.size, self.color, Levels::U8);
        let to_source_file = |(path, first_frame_index)| SourceFile { path, first_frame_index, is_container: true };
        Dataset::new(
            format,
            &self.classes,
            self.pixels,
            &self.labels,
            self.files.into_iter().map(to_source_file).collect(),
        )
    }
}

/// Reads one class name from each line. Returns `None` if the file does not exist.
pub(super) fn read_class_names(path: &Path) -> Result<Option<Vec<String>>> {
    if !input::is_file(path) {
        return Ok(None);
    }
    let names: Vec<_> = text::split_lines(&text::read(path)?).map(String::from).collect();
    check_distinct(&names).map_err(|error| error.in_file(path))?;
    Ok(Some(names))
}

/// Returns `label` as an index, if it is less than `class_count`.
pub(super) fn check_label(path: &Path, row: usize, label: u8, class_count: usize) -> Result<usize> {
    if usize::from(label) < class_count {
        return Ok(label.into());
    }
    let message =
        format!("row {row} has label {label}, but there are {class_count} classes; check the file and the class names");
    Err(Error::invalid_file(path, message))
}
