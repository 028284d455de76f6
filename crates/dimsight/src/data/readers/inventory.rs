//! The files under a dataset's path, sorted by kind.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use super::label_files::LabelFileDetector;
use super::reader::DatasetReader;
use crate::data::paths::list_intermediate_directories;
use crate::data::split::Split;
use crate::data::{IgnoredFiles, SkippedFile};
use crate::error::Result;
use crate::fs::input;
use crate::image_io::depth_path::exclude_depth_maps;
use crate::image_io::find::{expand_archives, find_files, has_extension, is_image_path};
use crate::text::escape_name;

pub(super) const TABLE_EXTENSIONS: [&str; 2] = ["csv", "tsv"];

/// The files under a path, without hidden ones.
pub(crate) struct FileInventory {
    /// The path, or the directory in it that holds all the content of an archive.
    pub root: PathBuf,
    /// The image files, without depth maps.
    pub images: Vec<PathBuf>,
    pub other_files: Vec<PathBuf>,
    /// Directories that could not be listed.
    pub unreachable: Vec<SkippedFile>,
}

impl FileInventory {
    pub fn scan(path: &Path) -> Result<Self> {
        let (files, unreachable) = find_files(path, |_| true)?;
        let root = if input::find_archive(path).is_some() { find_content_root(path, &files) } else { path.into() };
        Ok(Self::new(root, files, unreachable))
    }

    fn new(root: PathBuf, files: Vec<PathBuf>, unreachable: Vec<SkippedFile>) -> Self {
        let (images, other_files) = files.into_iter().partition(|file| is_image_path(file));
        Self { root, images: exclude_depth_maps(images), other_files, unreachable }
    }

    /// Returns the inventory with the members of the archives in this directory, or `None` if it has none.
    pub(super) fn expand_archives(&self) -> Result<Option<Self>> {
        let has_archives = self.other_files.iter().any(|file| input::has_archive_name(file));
        if !has_archives || input::find_archive(&self.root).is_some() {
            return Ok(None);
        }
        let mut files = expand_archives([&self.images[..], &self.other_files].concat())?;
        files.sort();
        Ok(Some(Self::new(find_content_root(&self.root, &files), files, self.unreachable.clone())))
    }

    /// Returns whether the images cannot be used without parsing other files: a table of labels and perhaps splits, or
    /// container files that are larger than the individual images together.
    pub fn depends_on_data_files(&self) -> bool {
        let sum_bytes = |files: &[PathBuf]| files.iter().filter_map(|file| input::get_file_length(file).ok()).sum();
        let container_bytes: u64 = sum_bytes(&self.filter_other_files(&["npy", "npz", "parquet", "mat", "bin"]));
        let detector = LabelFileDetector::new(&self.images);
        (container_bytes > 0 && container_bytes > sum_bytes(&self.images))
            || self.filter_other_files(&TABLE_EXTENSIONS).iter().any(|table| detector.has_label_column(table))
    }

    pub(super) fn filter_other_files(&self, extensions: &[&str]) -> Vec<PathBuf> {
        self.other_files.iter().filter(|file| has_extension(file, extensions)).cloned().collect()
    }

    /// Returns the images, followed by `recordings`. Beside images, a recording is omitted if it is outside the class
    /// directories, has an image's stem, or is a video whose frames have been extracted.
    pub(super) fn append_to_images(&self, mut recordings: Vec<PathBuf>) -> Vec<PathBuf> {
        const SOURCE_DIRECTORIES: [&str; 3] = ["video", "videos", "clips"];
        if !self.images.is_empty() && !recordings.is_empty() {
            let stems: HashSet<_> = self.images.iter().map(|file| file.with_extension("")).collect();
            recordings.retain(|file| {
                let (stem, directories) = (file.with_extension(""), list_intermediate_directories(&self.root, file));
                directories.first().is_some_and(|name| !SOURCE_DIRECTORIES.contains(&name.to_lowercase().as_str()))
                    && !stems.contains(&stem)
                    && !input::is_directory(&stem)
            });
        }
        self.images.iter().cloned().chain(recordings).collect()
    }

    pub(super) fn count_ignored(&self, reader: &dyn DatasetReader) -> IgnoredFiles {
        let used: HashSet<_> = reader.files().into_iter().collect();
        let skipped_names: HashSet<_> = reader.skipped_files().iter().map(|skipped| &skipped.file).collect();
        let files = self.images.iter().chain(&self.other_files);
        IgnoredFiles::count(
            files.filter(|file| !used.contains(file.as_path()) && !skipped_names.contains(&escape_name(file))),
        )
    }
}

/// Returns the deepest directory that holds all data files and is not a split. Archives usually wrap their content in one.
fn find_content_root(path: &Path, files: &[PathBuf]) -> PathBuf {
    let mut data_files = files.iter().filter(|file| !IgnoredFiles::count([file]).is_empty());
    let (first, last) = (data_files.next(), data_files.next_back());
    let Some(first) = first.filter(|first| *first != path) else { return path.into() };
    // The files are sorted, so a directory that holds the first and the last holds all.
    let directories =
        first.ancestors().skip(1).take_while(|directory| *directory != path && directory.starts_with(path));
    let is_wrapper = |directory: &&Path| {
        last.is_none_or(|last| last.starts_with(directory))
            && Split::from_name(&escape_name(directory.file_name().unwrap_or_default())).is_none()
    };
    Vec::from_iter(directories).into_iter().rev().take_while(is_wrapper).last().unwrap_or(path).into()
}
