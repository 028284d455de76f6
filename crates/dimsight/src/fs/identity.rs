//! File identity under symbolic links and hard links.

use std::path::{Path, PathBuf};

use crate::error::{Error, Result};

/// The maximum number of symbolic links that Linux follows in one path.
const MAX_SYMLINK_COUNT: usize = 40;

/// Returns the final target of `path`. Unlike [`Path::canonicalize`], this also follows a dangling symbolic link.
pub(crate) fn follow_symlinks(path: &Path) -> PathBuf {
    let read_target = |link: &PathBuf| Some(link.parent()?.join(link.read_link().ok()?));
    std::iter::successors(Some(path.into()), read_target).take(MAX_SYMLINK_COUNT + 1).last().unwrap_or_default()
}

/// Fails if `output` is one of `inputs`, under any name. `inputs` is iterated only if `output` exists.
pub fn check_not_input(output: &Path, inputs: impl IntoIterator<Item = impl AsRef<Path>>) -> Result<()> {
    let Some(output_id) = get_file_id(output) else { return Ok(()) };
    if inputs.into_iter().any(|input| get_file_id(input.as_ref()).as_ref() == Some(&output_id)) {
        return Err(Error::invalid_file(output, "the output would replace an input; use another path"));
    }
    Ok(())
}

/// Returns an identifier that is equal for all names of one file, or `None` if the file does not exist.
#[cfg(unix)]
pub(crate) fn get_file_id(path: &Path) -> Option<(u64, u64)> {
    use std::os::unix::fs::MetadataExt;
    path.metadata().ok().map(|metadata| (metadata.dev(), metadata.ino()))
}

#[cfg(not(unix))]
pub(crate) fn get_file_id(path: &Path) -> Option<PathBuf> {
    path.canonicalize().ok()
}
