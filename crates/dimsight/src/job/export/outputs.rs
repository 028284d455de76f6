//! The output files of an export, and the rules for overwriting them.

use std::path::Path;

use crate::data::Data;
use crate::error::{Error, Result};
use crate::export::c::GENERATED_FILE_MARKER;
use crate::export::tflite::{DESCRIPTION_PREFIX, FILE_IDENTIFIER};
use crate::fs::{AtomicFile, FileKind, follow_symlinks, has_marker, read_prefix};

const C_FILE: FileKind =
    FileKind::new("a C export", |path| has_marker(path, GENERATED_FILE_MARKER.len(), GENERATED_FILE_MARKER));
/// The file starts with two bytes of `ir_version`, followed by `producer_name`.
const ONNX_FILE: FileKind = FileKind::new(
    "an ONNX export",
    |path| matches!(&read_prefix(path, 12)[..], [8, _, name @ ..] if name == b"\x12\x08dimsight"),
);
const TFLITE_FILE: FileKind = FileKind::new("a TFLite export", |path| {
    read_prefix(path, 8).ends_with(FILE_IDENTIFIER.as_bytes()) && has_marker(path, 128, DESCRIPTION_PREFIX)
});

/// An output may replace an earlier export, or with `force` any other file, but never `model_file` or a file of `data`.
pub(super) struct OverwritePolicy<'a> {
    pub force: bool,
    pub model_file: Option<&'a Path>,
    pub data: Option<&'a Data>,
}

impl OverwritePolicy<'_> {
    pub fn create_onnx_output(&self, path: &Path) -> Result<AtomicFile> {
        self.create_output(path, ONNX_FILE)
    }

    pub fn create_tflite_output(&self, path: &Path) -> Result<AtomicFile> {
        self.create_output(path, TFLITE_FILE)
    }

    /// Returns the header and the source. `path` is a directory, or their stem with or without either extension.
    pub fn create_c_outputs(&self, path: &Path) -> Result<[AtomicFile; 2]> {
        let is_directory = path.is_dir() || path.to_string_lossy().ends_with(std::path::is_separator);
        let stem_path = match path.extension() {
            _ if is_directory => path.join("model"),
            Some(extension) if extension == "c" || extension == "h" => path.with_extension(""),
            _ => path.into(),
        };
        let is_invalid_name = |name: &str| name.contains(['"', '\\', '?']) || name.contains(char::is_control);
        if stem_path.file_name().and_then(|name| name.to_str()).is_none_or(is_invalid_name) {
            return Err(Error::invalid_file(
                path,
                "C cannot include a header of that name; use letters, digits, - and _",
            ));
        }
        let [header, source] = ["h", "c"].map(|extension| stem_path.with_added_extension(extension));
        if follow_symlinks(&header) == follow_symlinks(&source) {
            return Err(Error::invalid_file(
                header,
                "the header and the source are links to one file; use another path",
            ));
        }
        Ok([self.create_output(&header, C_FILE)?, self.create_output(&source, C_FILE)?])
    }

    fn create_output(&self, path: &Path, kind: FileKind) -> Result<AtomicFile> {
        let data_files = kind.filter_inputs(path, self.data.into_iter().flat_map(Data::list_files));
        AtomicFile::new(path, kind, self.force, self.model_file.map(Path::to_path_buf).into_iter().chain(data_files))
    }
}
