//! The user's cache directory, which holds downloads and temporary copies of archive members.

use std::path::PathBuf;

use crate::error::{Error, Result};

/// Returns `DIMSIGHT_CACHE`, or `dimsight` in the system's cache directory. It may not exist yet.
pub(crate) fn get_cache_directory() -> Result<PathBuf> {
    let directory =
        std::env::var_os("DIMSIGHT_CACHE").map(PathBuf::from).or_else(|| Some(dirs::cache_dir()?.join("dimsight")));
    directory.ok_or(Error::invalid_argument("the system has no cache directory; set DIMSIGHT_CACHE"))
}

/// Creates a file in the cache directory with `create_file`.
pub(super) fn create_cache_file<T>(create_file: impl FnOnce(&PathBuf) -> std::io::Result<T>) -> std::io::Result<T> {
    let directory = get_cache_directory().map_err(std::io::Error::other)?;
    std::fs::create_dir_all(&directory).and_then(|()| create_file(&directory)).map_err(|cause| {
        let directory = directory.display();
        std::io::Error::other(format!("cannot write to the cache {directory} ({cause}); set DIMSIGHT_CACHE"))
    })
}
