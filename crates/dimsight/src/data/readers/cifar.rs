//! CIFAR's binary layouts: each row is its label bytes, then planar RGB.

use std::io::{BufReader, Read};
use std::path::{Path, PathBuf};

use super::raw_images::{RawImages, check_label, read_class_names};
use crate::data::frame_storage::allocate_frames;
use crate::error::{Error, Result};
use crate::frame::{Color, Format, Levels, Size};
use crate::fs::input::{self, InputFile};

const FORMAT: Format = Format::new(Size::new(32, 32), Color::Rgb, Levels::U8);
const CIFAR10_CLASSES: [&str; 10] =
    ["airplane", "automobile", "bird", "cat", "deer", "dog", "frog", "horse", "ship", "truck"];

pub(crate) struct CifarVariant {
    /// The number of label bytes in a row. The last is used, which is CIFAR-100's fine label.
    label_bytes: usize,
    pub names_file: &'static str,
    default_names: fn() -> Vec<String>,
}

pub(crate) const CIFAR10: CifarVariant = CifarVariant {
    label_bytes: 1,
    names_file: "batches.meta.txt",
    default_names: || CIFAR10_CLASSES.map(String::from).into(),
};
pub(crate) const CIFAR100: CifarVariant = CifarVariant {
    label_bytes: 2,
    names_file: "fine_label_names.txt",
    default_names: || (0..100).map(|label: u8| label.to_string()).collect(),
};

impl CifarVariant {
    /// Checks the file's length and its sibling class list, since a name such as `train.bin` is ambiguous.
    pub fn matches_file(&self, path: &Path) -> bool {
        input::is_file(&path.with_file_name(self.names_file)) || self.count_rows(path).is_ok()
    }

    pub fn read(&self, paths: &[PathBuf]) -> Result<RawImages> {
        let classes = read_class_names(&paths[0].with_file_name(self.names_file))?.unwrap_or_else(self.default_names);
        let counts: Vec<usize> = paths.iter().map(|path| self.count_rows(path)).collect::<Result<_>>()?;
        let mut pixels = allocate_frames(counts.iter().sum(), &FORMAT)?;
        let mut slots = pixels.as_chunks_mut::<{ FORMAT.element_count() }>().0.iter_mut();
        let (mut labels, mut files, mut label) = (Vec::new(), Vec::new(), vec![0; self.label_bytes]);
        for (path, count) in paths.iter().zip(counts) {
            let to_io_error = |cause| Error::io(path, cause);
            let mut file = BufReader::with_capacity(1 << 16, InputFile::open(path).map_err(to_io_error)?);
            files.push((path.clone(), labels.len()));
            for (row, slot) in slots.by_ref().take(count).enumerate() {
                file.read_exact(&mut label).and_then(|()| file.read_exact(slot)).map_err(to_io_error)?;
                labels.push(check_label(path, row, label[self.label_bytes - 1], classes.len())?);
            }
        }
        Ok(RawImages { size: FORMAT.size, color: FORMAT.color, classes, pixels, labels, files })
    }

    fn count_rows(&self, path: &Path) -> Result<usize> {
        let length = input::get_file_length(path).map_err(|cause| Error::io(path, cause))?;
        let row_bytes = (self.label_bytes + FORMAT.element_count()) as u64;
        if length == 0 || !length.is_multiple_of(row_bytes) {
            let message = format!(
                "truncated: {length} bytes is not a multiple of CIFAR's {row_bytes}-byte rows; download it again"
            );
            return Err(Error::invalid_file(path, message));
        }
        Ok((length / row_bytes) as usize)
    }
}
