//! Recognition of earlier outputs by their content.

use std::fs::File;
use std::io::{BufReader, Read};
use std::path::Path;

/// A kind of output file, with the predicates that decide whether an existing file may be replaced.
#[derive(Clone, Copy, Debug)]
pub struct FileKind {
    /// The name in error messages, with its article, as in `a model`.
    pub name: &'static str,
    /// Returns whether the content of a file shows that dimsight wrote it as this kind.
    pub matches: fn(&Path) -> bool,
    /// Returns whether a matching file may be the only copy of data that the new content lacks.
    pub loses_data: fn(&Path, &[u8]) -> bool,
}

impl FileKind {
    pub const MODEL: Self = Self::new("a model", |path| read_safetensors_metadata(path, "dimsight").is_some());

    pub const fn new(name: &'static str, matches: fn(&Path) -> bool) -> Self {
        Self { name, matches, loses_data: |_, _| false }
    }

    /// Yields `data_files`, which are slow to list, unless `path` is an earlier output of this kind.
    ///
    /// It is valid only for a kind that is never part of a data set.
    pub(crate) fn filter_inputs<T>(self, path: &Path, data_files: impl Iterator<Item = T>) -> impl Iterator<Item = T> {
        let is_earlier_output = path.is_file() && (self.matches)(path);
        (!is_earlier_output).then_some(data_files).into_iter().flatten()
    }
}

/// Reads the first `max_length` bytes of a file. An unreadable file gives none, so it matches no [`FileKind`].
pub(crate) fn read_prefix(path: &Path, max_length: usize) -> Vec<u8> {
    let mut prefix = Vec::new();
    let result = File::open(path).and_then(|file| file.take(max_length as u64).read_to_end(&mut prefix));
    result.map_or(Vec::new(), |_| prefix)
}

/// Returns whether `marker` occurs in the first `max_length` bytes of a file.
pub(crate) fn has_marker(path: &Path, max_length: usize, marker: &str) -> bool {
    memchr::memmem::find(&read_prefix(path, max_length), marker.as_bytes()).is_some()
}

/// Returns the value of `key` in the metadata of a safetensors file, without reading its tensors.
pub(crate) fn read_safetensors_metadata(path: &Path, key: &str) -> Option<String> {
    let mut file = BufReader::new(File::open(path).ok()?);
    let mut header_length = [0; 8];
    file.read_exact(&mut header_length).ok()?;
    let header: serde_json::Value = serde_json::from_reader(file.take(u64::from_le_bytes(header_length))).ok()?;
    Some(header["__metadata__"][key].as_str()?.into())
}
