//! The layout with a directory of images for each class, with or without split directories.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use super::file_entry::{FileContent, FileEntry};
use super::file_list::FileListReader;
use super::split_directories::{Location, SplitTree};
use crate::data::SkippedFile;
use crate::data::dataset::Group;
use crate::error::Result;

/// Returns a reader that has no splits if no image is in a class directory.
pub(crate) fn list_images(root: &Path, images: Vec<PathBuf>) -> Result<FileListReader> {
    let tree = SplitTree::detect(root, &images)?;
    let (mut splits, mut skipped_files, description_suffix) =
        (BTreeMap::<_, Vec<_>>::new(), Vec::new(), tree.describe_merges());
    for (path, Location { split, directories }) in images.into_iter().zip(tree.locations) {
        let mut directories = directories.into_iter();
        match split.zip(directories.next()) {
            Some((split, class)) => {
                let group = directories.next().map(|recording| Group::recording(&recording));
                splits.entry(split).or_default().push(FileEntry { path, group, content: FileContent::Image { class } });
            }
            None if split.is_none() => {
                skipped_files.push(SkippedFile::new(&path, "not in a train, validation or test directory"))
            }
            None => skipped_files.push(SkippedFile::new(&path, "not in a class directory, so it has no label")),
        }
    }
    Ok(FileListReader {
        root: root.into(),
        description: "a directory for each of".into(),
        description_suffix,
        is_image_tree: true,
        label_files: Vec::new(),
        splits,
        skipped_files,
    })
}
