//! Recursive search for image files.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use rayon::prelude::*;
use walkdir::WalkDir;

use crate::error::{Error, Result, SkippedFile};
use crate::fs::input;

/// The last four cannot be decoded. They are listed so that such files are reported instead of ignored.
const IMAGE_EXTENSIONS: [&str; 18] = [
    "png", "jpg", "jpeg", "jpe", "jfif", "tif", "tiff", "bmp", "webp", "pnm", "pbm", "pgm", "ppm", "dsg", "gif",
    "heic", "heif", "avif",
];

/// Returns the images under `root` in sorted order, and the entries that could not be read. If `root` is a file, it is
/// the only result.
pub fn find_images(root: impl AsRef<Path>) -> Result<(Vec<PathBuf>, Vec<SkippedFile>)> {
    find_files(root.as_ref(), is_image_path)
}

/// Is [`find_images`] for the files that `is_match` accepts.
pub(crate) fn find_files(root: &Path, is_match: impl Fn(&Path) -> bool) -> Result<(Vec<PathBuf>, Vec<SkippedFile>)> {
    let to_io_error = |cause| Error::io(input::find_archive(root).unwrap_or(root), cause);
    if !input::is_directory(root) {
        return input::get_file_length(root).map(|_| (vec![root.into()], Vec::new())).map_err(to_io_error);
    }
    if let Some(members) = input::list_members(root).map_err(to_io_error)? {
        let paths = members.iter().filter(|member| !member.iter().any(is_hidden_entry)).map(|member| root.join(member));
        return Ok((paths.filter(|path| is_match(path)).collect(), Vec::new()));
    }
    let (mut files, mut skipped) = (Vec::new(), Vec::new());
    let walk = WalkDir::new(root).follow_links(true).into_iter();
    for entry in walk.filter_entry(|entry| entry.depth() == 0 || !is_hidden_entry(entry.file_name())) {
        match entry {
            Ok(entry) if entry.file_type().is_file() && is_match(entry.path()) => files.push(entry.into_path()),
            Ok(_) => {}
            Err(error) if error.depth() == 0 => return Err(Error::io(root, error.into())),
            Err(error) => {
                let reason =
                    error.io_error().map_or("a symbolic link to an ancestor directory".into(), ToString::to_string);
                skipped.push(SkippedFile::new(error.path().unwrap_or(root), reason));
            }
        }
    }
    files.par_sort_unstable();
    skipped.sort_by(|a, b| a.file.cmp(&b.file));
    Ok((files, skipped))
}

/// Replaces each archive in the sorted `files` by its members, unless a directory of its name shows that it has been
/// extracted.
pub(crate) fn expand_archives(files: Vec<PathBuf>) -> Result<Vec<PathBuf>> {
    let mut expanded = Vec::new();
    for file in files {
        match file.to_str().and_then(input::strip_archive_suffix) {
            Some(stem) if !Path::new(stem).is_dir() => expanded.extend(find_files(&file, |_| true)?.0),
            _ => expanded.push(file),
        }
    }
    Ok(expanded)
}

pub(crate) fn is_hidden_entry(name: &OsStr) -> bool {
    name.as_encoded_bytes().starts_with(b".") || name == "__MACOSX" || name == "@eaDir"
}

pub(crate) fn is_image_path(path: &Path) -> bool {
    has_extension(path, &IMAGE_EXTENSIONS)
}

/// Returns whether the extension of `path` is one of `extensions`, ignoring case.
pub(crate) fn has_extension(path: &Path, extensions: &[&str]) -> bool {
    path.extension().is_some_and(|actual| extensions.iter().any(|expected| actual.eq_ignore_ascii_case(expected)))
}
