//! MNIST's IDX layout: a file of gray images and a file of labels, plain or gzipped.

use std::collections::BTreeSet;
use std::io::{self, BufRead, BufReader, Read};
use std::path::Path;

use flate2::bufread::MultiGzDecoder;

use super::raw_images::{RawImages, check_label, read_class_names};
use crate::error::{Error, Result};
use crate::formats::bytes::{read_array, read_declared_length};
use crate::frame::{Color, Size};
use crate::fs::input::{self, InputFile};

pub(crate) const CLASS_NAMES_FILE: &str = "classes.txt";

/// Returns the name, without `.gz`, of the labels file that belongs to an images file.
pub(crate) fn derive_labels_file_name(images_file_name: &str) -> Option<String> {
    let name = images_file_name.strip_suffix(".gz").unwrap_or(images_file_name);
    ['-', '.'].into_iter().find_map(|separator| {
        Some(format!("{}labels{separator}idx1-ubyte", name.strip_suffix(&format!("images{separator}idx3-ubyte"))?))
    })
}

pub(crate) fn read(path: &Path) -> Result<RawImages> {
    let name = derive_labels_file_name(&path.file_name().unwrap_or_default().to_string_lossy()).unwrap_or_default();
    let labels = [name.clone(), format!("{name}.gz")].map(|name| path.with_file_name(name));
    let labels = labels.iter().find(|path| input::is_file(path));
    let labels = labels.ok_or_else(|| Error::invalid_file(path, format!("has no labels; put {name} beside it")))?;
    let open_file = |path: &Path| InputFile::open(path).map(BufReader::new).map_err(|cause| Error::io(path, cause));
    let names = read_class_names(&path.with_file_name(CLASS_NAMES_FILE))?;
    decode((path, open_file(path)?), (labels, open_file(labels)?), names)
}

/// Without `names`, each class is named by its label.
pub(crate) fn decode(
    (path, images): (&Path, impl BufRead),
    (labels_path, labels): (&Path, impl BufRead),
    names: Option<Vec<String>>,
) -> Result<RawImages> {
    let ([image_count, height, width], pixels) = read_idx_array(images).map_err(|cause| Error::io(path, cause))?;
    let ([label_count], labels) = read_idx_array(labels).map_err(|cause| Error::io(labels_path, cause))?;
    let size = Size::new(width, height).validate().map_err(|error| error.in_file(path))?;
    if image_count != label_count {
        return Err(Error::invalid_file(
            path,
            format!("has {image_count} images for {label_count} labels; use files of one dataset"),
        ));
    }
    let (classes, labels) = if let Some(names) = names {
        let check_row = |(row, &label)| check_label(labels_path, row, label, names.len());
        let labels = labels.iter().enumerate().map(check_row).collect::<Result<_>>()?;
        (names, labels)
    } else {
        let used_labels = Vec::from_iter(BTreeSet::from_iter(&labels));
        let find_index = |label| used_labels.partition_point(|&other| other < label);
        (used_labels.iter().map(ToString::to_string).collect(), labels.iter().map(find_index).collect())
    };
    Ok(RawImages { size, color: Color::Gray, classes, pixels, labels, files: vec![(path.into(), 0)] })
}

/// Reads the shape and the bytes of an array with `N` dimensions.
fn read_idx_array<const N: usize>(mut file: impl BufRead) -> io::Result<([usize; N], Vec<u8>)> {
    const UNSIGNED_BYTE: u8 = 8;
    let is_gzip = file.fill_buf()?.starts_with(&[0x1f, 0x8b]);
    let mut file: Box<dyn Read> = if is_gzip { Box::new(MultiGzDecoder::new(file)) } else { Box::new(file) };
    if read_array(&mut file)? != [0, 0, UNSIGNED_BYTE, N as u8] {
        return Err(io::Error::other(format!("not a {N}-dimensional IDX array of bytes; use files in MNIST's format")));
    }
    let mut shape = [0; N];
    for dimension in &mut shape {
        *dimension = u32::from_be_bytes(read_array(&mut file)?) as usize;
    }
    let bytes = read_declared_length(
        &mut file,
        shape.iter().fold(1, |length: u64, &dimension| length.saturating_mul(dimension as u64)),
    )?;
    // Reading to the end also makes the decoder verify its checksum.
    if file.read(&mut [0])? > 0 {
        return Err(io::Error::other("longer than its header declares; copy or download it again"));
    }
    Ok((shape, bytes))
}
