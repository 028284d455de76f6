//! Applies the overwrite rule to reports.

use std::path::Path;

use crate::data::Data;
use crate::error::{Error, Result};
use crate::fs::{AtomicFile, FileKind, has_marker};
use crate::image_io::find::has_extension;

const REPORT_FILE: FileKind =
    FileKind::new("a report", |path| has_marker(path, usize::MAX, "<br>Written by dimsight "));

/// Checks that a report on the models at `model_paths` and on `data` can be written to `path`.
pub fn create_output(path: &Path, model_paths: &[&Path], data: Option<&Data>, force: bool) -> Result<AtomicFile> {
    if !path.is_dir() && !has_extension(path, &["html", "htm"]) {
        return Err(Error::invalid_file(path, "a report is a web page; end its name with .html"));
    }
    let data_files = REPORT_FILE.filter_inputs(path, data.into_iter().flat_map(Data::list_files));
    AtomicFile::new(path, REPORT_FILE, force, model_paths.iter().copied().map(Path::to_path_buf).chain(data_files))
}
