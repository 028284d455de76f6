//! Temporary files that are renamed to their target path once they are complete.

use std::fs::{File, Metadata};
use std::io;
use std::path::Path;

use tempfile::NamedTempFile;

/// Creates a temporary file in the directory of `target`, since a rename cannot cross file systems.
pub(super) fn create_temporary(target: &Path) -> io::Result<NamedTempFile> {
    // `create_new` applies the umask, whereas tempfile's default permissions are owner-only.
    tempfile::Builder::new().make_in(target.parent().unwrap_or(Path::new(".")), |path| File::create_new(path))
}

/// Renames `file` to `path`, and fails if `path` exists.
pub(super) fn persist_new(file: NamedTempFile, path: &Path) -> io::Result<()> {
    let result = match file.persist_noclobber(path) {
        // Some file systems have neither an exclusive rename nor hard links.
        Err(failure) if path.symlink_metadata().is_err() => failure.file.persist(path),
        result => result,
    };
    result.map(drop).map_err(io::Error::from)
}

/// Copies the owner and the permissions of `existing` to `file`.
///
/// Errors are ignored, because some file systems have no permissions, and only root can change the owner.
pub(super) fn copy_permissions(existing: &Metadata, file: &File) {
    #[cfg(unix)]
    {
        use std::os::unix::fs::{MetadataExt, fchown};
        let group = Some(existing.gid());
        drop(fchown(file, Some(existing.uid()), group).or_else(|_| fchown(file, None, group)));
    }
    drop(file.set_permissions(existing.permissions()));
}
