//! Reconciliation of class directories with the tables beside them.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::path::{Path, PathBuf};

use super::csv::{self, DirectoryClasses};
use super::file_entry::FileEntry;
use super::file_list::FileListReader;
use super::label_files::{LabelFileDetector, has_output_name};
use crate::data::split::Split;
use crate::error::{Error, Result};

/// A table that is named as labels replaces the directories' classes if it contradicts them. One that agrees adds its
/// splits and groups. Any other table of labels that cannot be used is an error.
pub(crate) fn apply_tables(
    by_directory: FileListReader,
    tables: &[PathBuf],
    detector: &LabelFileDetector,
) -> Result<FileListReader> {
    let tables: Vec<_> = tables.iter().filter(|table| !has_output_name(table)).cloned().collect();
    if tables.is_empty() {
        return Ok(by_directory);
    }
    let root = &by_directory.root;
    let classes: DirectoryClasses = by_directory.splits.values().flatten().filter_map(get_path_and_class).collect();
    let label_files = csv::select_label_files(root, &tables, false);
    if !label_files.is_empty() {
        match csv::list_images(root, &label_files, Some(&classes)) {
            Ok(by_table)
                if holds_measurements(&by_table)
                    && !label_files.iter().any(|table| detector.is_label_file(table.0)) => {}
            Ok(by_table) if contradicts_directories(&by_table, &classes) => return Ok(by_table),
            Ok(by_table) => return Ok(merge_table(by_directory, by_table)),
            Err(error) => {
                let is_label_table = |&(path, split): &csv::LabelFile| {
                    detector.is_label_file(path) || (split.is_some() && detector.lists_images(path))
                };
                if label_files.iter().any(is_label_table) {
                    return Err(error);
                }
            }
        }
    }
    let mut agreeing = None;
    for path in tables.iter().filter(|path| label_files.iter().all(|table| table.0 != *path)) {
        match csv::list_images(root, &[(path, None)], Some(&classes)) {
            Ok(by_table) if !contradicts_directories(&by_table, &classes) => agreeing = agreeing.or(Some(by_table)),
            _ if !detector.is_label_file(path) => {}
            Ok(_) => {
                let message = "its labels contradict the class directories; pass this file to use its labels, or move \
                               it out of the directory";
                return Err(Error::invalid_file(path, message));
            }
            Err(error) => return Err(error),
        }
    }
    Ok(match agreeing {
        Some(by_table) => merge_table(by_directory, by_table),
        None => by_directory,
    })
}

fn get_path_and_class(entry: &FileEntry) -> Option<(&Path, &String)> {
    Some((&entry.path, entry.classes().next()?))
}

/// Returns whether the supposed labels are exposures, timestamps or captions: over half of the values are distinct.
fn holds_measurements(by_table: &FileListReader) -> bool {
    let values: Vec<_> = by_table.splits.values().flatten().flat_map(FileEntry::classes).collect();
    2 * HashSet::<_>::from_iter(&values).len() > values.len()
}

/// Returns whether the table's labels are not a one-to-one renaming of the directories.
fn contradicts_directories(by_table: &FileListReader, classes: &DirectoryClasses) -> bool {
    let rows: Vec<_> = by_table.splits.values().flatten().filter_map(get_path_and_class).collect();
    let pairs: HashSet<_> = rows.iter().filter_map(|&(path, label)| Some((*classes.get(path)?, label))).collect();
    let (directories, labels): (HashSet<_>, HashSet<_>) = pairs.iter().copied().unzip();
    // In a list of the classes, such as `0,cat`, an index may happen to be an image's stem.
    let class_names: HashSet<_> = classes.values().collect();
    let is_class_list = rows.len() == labels.len()
        && rows.iter().all(|(path, label)| {
            class_names.contains(label)
                && path.file_stem().and_then(|stem| stem.to_str()?.parse::<u16>().ok()).is_some()
        });
    !is_class_list && labels.len() >= 2 && (pairs.len() > directories.len() || pairs.len() > labels.len())
}

/// Keeps the directories' classes, and takes groups from the table, and splits if the directories give none.
fn merge_table(mut reader: FileListReader, by_table: FileListReader) -> FileListReader {
    let entries = by_table.splits.iter().flat_map(|(&split, entries)| entries.iter().map(move |entry| (split, entry)));
    let rows: HashMap<_, _> = entries.map(|(split, entry)| (&entry.path, (split, entry.group))).collect();
    let takes_splits = reader.splits.contains_key(&Split::All) && !by_table.splits.contains_key(&Split::All);
    // Beside a table of test images alone, all other images are for training.
    let default_split = (!by_table.splits.contains_key(&Split::Train)).then_some(Split::Train);
    let mut splits = BTreeMap::<_, Vec<_>>::new();
    for (directory_split, entries) in std::mem::take(&mut reader.splits) {
        for entry in entries {
            let row = rows.get(&entry.path);
            let split = if takes_splits { row.map(|row| row.0).or(default_split) } else { Some(directory_split) };
            if let Some(split) = split {
                splits
                    .entry(split)
                    .or_default()
                    .push(FileEntry { group: row.and_then(|row| row.1).or(entry.group), ..entry });
            }
        }
    }
    if takes_splits {
        reader.is_image_tree = false;
        reader.description_suffix += "; splits from its table";
    }
    FileListReader {
        splits,
        label_files: by_table.label_files,
        description_suffix: reader.description_suffix + &by_table.description_suffix,
        ..reader
    }
}
