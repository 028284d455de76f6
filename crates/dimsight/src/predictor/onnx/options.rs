//! What an ONNX file from another framework does not state.

use std::path::Path;

use crate::error::{Error, Result};
use crate::formats::text;
use crate::frame::{ResizeMode, Size};
use crate::image_io::find::is_hidden_entry;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct OnnxOptions {
    /// The name of each output. The default is the file's `classes` metadata, or else the indices.
    pub classes: Option<Vec<String>>,
    /// A float input is `(sample / 255 - mean) / std`. Each has one value, or one for each channel.
    pub mean: Option<Vec<f32>>,
    pub std: Option<Vec<f32>>,
    /// The frame size, for a file that leaves it open.
    pub size: Option<Size>,
    pub resize: Option<ResizeMode>,
}

/// `source` is a text file with one name on each line, a directory whose subdirectories are the classes in
/// alphabetical order, or a list with commas.
pub fn read_class_names(source: &str) -> Result<Vec<String>> {
    let path = Path::new(source);
    if path.is_dir() {
        let entries = std::fs::read_dir(path).and_then(Iterator::collect::<std::io::Result<Vec<_>>>);
        let directories =
            entries.map_err(|cause| Error::io(path, cause))?.into_iter().filter(|entry| entry.path().is_dir());
        let names = directories.map(|entry| entry.file_name()).filter(|name| !is_hidden_entry(name));
        let mut names: Vec<_> = names.map(|name| name.to_string_lossy().into_owned()).collect();
        names.sort();
        return Ok(names);
    }
    let list = if source.contains(',') && !path.exists() { source.replace(',', "\n") } else { text::read(path)? };
    Ok(text::split_lines(&list).map(str::trim).filter(|name| !name.is_empty()).map(String::from).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn hidden_directories_are_not_classes() {
        let directory = tempfile::tempdir().unwrap();
        for name in ["dog", "@eaDir", ".git", "__MACOSX", "cat"] {
            std::fs::create_dir(directory.path().join(name)).unwrap();
        }
        assert_eq!(read_class_names(directory.path().to_str().unwrap()).unwrap(), ["cat", "dog"]);
    }
}
