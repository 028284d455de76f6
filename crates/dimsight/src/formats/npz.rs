//! NumPy's `.npz` format, a ZIP archive of `.npy` files.

use std::io::BufReader;
use std::path::{Path, PathBuf};

use zip::ZipArchive;

use super::array::Array;
use super::npy;
use crate::error::{Error, Result};
use crate::fs::input::InputFile;

/// Calls `visit` with each array's key, its name in messages, and a function that reads it.
pub(crate) fn for_each_array(
    path: &Path,
    mut visit: impl FnMut(&str, &Path, &mut dyn FnMut() -> Result<Array>) -> Result<()>,
) -> Result<()> {
    let create_archive_error = |cause: zip::result::ZipError| {
        Error::invalid_file(path, format!("truncated or corrupt .npz archive ({cause}); copy or save it again"))
            .with_source(cause)
    };
    let file = InputFile::open(path).map_err(|cause| Error::io(path, cause))?;
    let mut archive = ZipArchive::new(BufReader::new(file)).map_err(create_archive_error)?;
    for index in 0..archive.len() {
        let mut member = archive.by_index(index).map_err(create_archive_error)?;
        let key = String::from_utf8_lossy(member.name_raw()).trim_end_matches(".npy").to_string();
        let (name, length) = (PathBuf::from(format!("{}:{key}", path.display())), member.size());
        visit(&key, &name, &mut || npy::read(&mut member, length).map_err(|cause| Error::io(&name, cause)))?;
    }
    Ok(())
}
