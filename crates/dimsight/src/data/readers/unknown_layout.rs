//! The error for a path that has no known layout, which says what is there and which layout is nearest.

use std::collections::BTreeSet;
use std::path::Path;

use super::inventory::FileInventory;
use crate::data::IgnoredFiles;
use crate::data::paths::list_intermediate_directories;
use crate::data::recording::{is_log_path, is_video_path};
use crate::error::Error;
use crate::formats::npy::is_npy;
use crate::fs::input;
use crate::image_io::find::has_extension;

const MAX_LISTED_DIRECTORIES: usize = 5;

pub(super) fn create_error(inventory: &FileInventory) -> Error {
    let FileInventory { root, images, other_files, .. } = inventory;
    let files = || images.iter().chain(other_files);
    let directories: BTreeSet<_> =
        files().filter_map(|file| list_intermediate_directories(root, file).into_iter().next()).collect();
    let mut found = Some(IgnoredFiles::count(files()))
        .filter(|counts| !counts.is_empty())
        .map_or("no files".into(), |counts| counts.to_string());
    if !directories.is_empty() {
        let names = Vec::from_iter(directories.iter().take(MAX_LISTED_DIRECTORIES).map(|name| format!("{name}/")));
        found += &format!(" in {}{}", names.join(", "), if directories.len() > names.len() { ", ..." } else { "" });
    }
    Error::invalid_file(
        root,
        format!("no labeled images found, only {found}; {}", describe_nearest_layout(inventory, directories.len())),
    )
}

fn describe_nearest_layout(
    FileInventory { root, images, other_files, .. }: &FileInventory,
    directory_count: usize,
) -> &'static str {
    let has_file = |is_match: &dyn Fn(&Path) -> bool| other_files.iter().any(|file| is_match(file));
    let has_any = |extensions: &[&str]| has_file(&|file| has_extension(file, extensions));
    let is_pickled_cifar = |file: &Path| file.ends_with("data_batch_1") || file.ends_with("meta");
    match directory_count {
        _ if is_npy(root) => {
            "a single array has no labels, so pass the directory that contains its class directory or its y array"
        }
        _ if has_file(&is_pickled_cifar) => {
            "this is CIFAR's Python version, which is not read, so use its binary version or the name cifar10"
        }
        _ if !images.is_empty() || has_file(&is_video_path) => {
            "the nearest layout is a directory for each class: move the files to CLASS/ or SPLIT/CLASS/, start every \
             name with its class as in cat_1.jpg, or add a labels.csv"
        }
        _ if has_any(&["7z", "rar", "gz", "bz2", "xz", "zst"]) || has_file(&input::has_archive_name) => {
            "only .zip, .tar and .tar.gz archives are read, and not inside another, so extract it and pass the directory"
        }
        _ if has_any(&["h5", "hdf5", "mat", "pkl", "pickle", "pt", "tfrecord", "arrow", "npy"]) => {
            "the nearest layout is NumPy: save the frames as x and the labels as y in an .npz file"
        }
        _ if has_any(&["json", "jsonl", "xml", "labels", "yaml", "xlsx"]) => {
            "the nearest layout is a labeling tool's export: export it with its images, and put them beside the labels"
        }
        _ if has_file(&is_log_path) => {
            "the nearest layout is a sensor log: write one frame in each row, and add a column called label or move \
             the files to CLASS/"
        }
        1.. => {
            "the nearest layout is headerless frames in a directory for each class: describe them with --raw WxH:FORMAT"
        }
        0 => {
            "expected a directory for each class, a labels CSV, a labeling tool's export, a sensor log, or NumPy, \
               Parquet, CIFAR, SVHN or IDX files"
        }
    }
}
