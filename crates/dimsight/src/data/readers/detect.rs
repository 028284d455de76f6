//! Detection of a dataset's layout.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use rayon::prelude::*;

use super::binary::BinaryReader;
use super::file_entry::{FileContent, FileEntry};
use super::file_list::FileListReader;
use super::frame_table::FrameTableReader;
use super::inventory::{FileInventory, TABLE_EXTENSIONS};
use super::label_files::{LabelFileDetector, check_not_segmentation, read_excerpt};
use super::parquet::ParquetReader;
use super::reader::DatasetReader;
use super::{class_directories, csv, exports, file_names, npz, reconcile, unknown_layout, voc};
use crate::data::IgnoredFiles;
use crate::data::paths::get_folded_stem;
use crate::data::recording::{Recording, RecordingOptions, count_row_values, is_frame_path, is_log_path};
use crate::data::split::Split;
use crate::error::{Error, Result};
use crate::fs::input;
use crate::image_io::find::has_extension;

const DATA_EXTENSIONS: [&str; 7] = ["jsonl", "npy", "npz", "parquet", "gz", "7z", "rar"];
/// A text file is a sensor log if it has a row of this many values. A table that may also list images needs twice that.
const MIN_LOG_VALUES: usize = 8;

type Reader = Box<dyn DatasetReader>;

/// Returns whether `path` is a directory or an archive, or has the name of a dataset file.
pub(crate) fn is_dataset_path(path: &Path) -> bool {
    input::is_directory(path)
        || has_extension(path, &DATA_EXTENSIONS)
        || has_extension(path, &exports::EXTENSIONS)
        || is_log_path(path)
        || matches!(BinaryReader::detect(path, &[]), Ok(Some(_)))
}

pub(crate) fn detect_layout(path: &Path, options: RecordingOptions) -> Result<(Reader, IgnoredFiles)> {
    let options = options.resolve_for_dataset()?;
    let detect_in = |inventory: &FileInventory| {
        let reader = LayoutDetector { inventory, options }.select_layout()?;
        let ignored = inventory.count_ignored(reader.as_ref());
        Ok((reader, ignored))
    };
    let inventory = FileInventory::scan(path)?;
    let result: Result<(Reader, _)> = detect_in(&inventory);
    // Archives in a directory are read only if it is no dataset without them, since they are often backups.
    if !result.as_ref().is_ok_and(|(reader, _)| !reader.has_single_class())
        && let Some(expanded) =
            inventory.expand_archives().or_else(|error| result.as_ref().map(|_| None).map_err(|_| error))?
    {
        return detect_in(&expanded).or_else(|error| result.map_err(|_| error));
    }
    result
}

/// Opens the recordings at a `path` that has no images, as one class without a name. Returns `None` if there are none.
pub(crate) fn open_unlabeled_recordings(
    path: &Path,
    options: RecordingOptions,
) -> Result<Option<(Reader, IgnoredFiles)>> {
    let (inventory, options) = (&FileInventory::scan(path)?, options.resolve_for_dataset()?);
    let is_recording = |file: &&PathBuf| match Recording::detect(file, options) {
        Some(recording) if recording.is_log() => is_sensor_log(file, MIN_LOG_VALUES),
        // An `.npz` file is a dataset, whose error must not be hidden.
        recording => is_frame_path(file) || (recording.is_some() && !has_extension(file, &["npz"])),
    };
    let create_entry = |file: &PathBuf| FileEntry {
        path: file.clone(),
        group: None,
        content: FileContent::Image { class: String::new() },
    };
    let entries: Vec<_> = inventory.other_files.iter().filter(is_recording).map(create_entry).collect();
    if entries.is_empty() || !inventory.images.is_empty() {
        return Ok(None);
    }
    let reader =
        FileListReader { root: path.into(), splits: [(Split::All, entries)].into(), ..FileListReader::default() };
    let reader = LayoutDetector { inventory, options }.finalize_reader(reader)?;
    let ignored = inventory.count_ignored(reader.as_ref());
    Ok(Some((reader, ignored)))
}

struct LayoutDetector<'a> {
    inventory: &'a FileInventory,
    options: RecordingOptions,
}

impl LayoutDetector<'_> {
    fn select_layout(&self) -> Result<Reader> {
        let FileInventory { root, images, other_files, .. } = self.inventory;
        if let Some(reader) = BinaryReader::detect(root, other_files)? {
            return Ok(Box::new(reader));
        }
        if !input::is_directory(root)
            && let Some(reader) = self.open_label_file()?
        {
            return Ok(reader);
        }
        let voc_reader = voc::list_images(root, &self.inventory.filter_other_files(&["xml"]), images)?;
        if let Some(reader) = voc_reader {
            return self.finalize_reader(reader);
        }
        if !images.is_empty()
            && let Some(reader) = exports::list_images(root, images, other_files)?
        {
            return self.finalize_reader(reader);
        }
        let is_recording = |file: &&PathBuf| {
            let is_binary =
                || !is_log_path(file) && !has_extension(file, &["parquet"]) && !IgnoredFiles::count([file]).is_empty();
            // Beside images, an `.npz` file is more likely features or calibration than frames.
            let is_expected = images.is_empty() || (self.options.raw.is_some() && !has_extension(file, &["npz"]));
            is_frame_path(file) || (is_expected && is_binary() && Recording::detect(file, self.options).is_some())
        };
        let files = self.inventory.append_to_images(other_files.iter().filter(is_recording).cloned().collect());
        let (by_directory, detector) =
            (class_directories::list_images(root, files.clone()), LabelFileDetector::new(&files));
        let classes = by_directory.as_ref().map(list_classes).unwrap_or_default();
        // A single directory such as `images` is not a class, and `train_part` beside `test_part` may hold shards.
        if classes.len() < 2 || classes.iter().all(|class| Split::find_in_name(class).is_some()) {
            let mut shards = self.inventory.filter_other_files(&["parquet"]);
            shards.retain(|shard| images.is_empty() || !detector.is_structured_table(shard));
            if !shards.is_empty() {
                return Ok(Box::new(ParquetReader::open(root, &shards)?));
            } else if let Some(reader) = npz::open(root, &self.inventory.filter_other_files(&["npy", "npz"]))? {
                return Ok(Box::new(reader));
            }
        }
        // A preview image may lie beside the logs.
        if classes.is_empty()
            && files.len() <= 2
            && let Some(reader) = self.open_logs(MIN_LOG_VALUES)?
        {
            return Ok(reader);
        }
        self.select_label_source(&files, by_directory, &classes, &detector)
    }

    /// Chooses among the directories, tables and file names as the labels of `files`.
    fn select_label_source(
        &self,
        files: &[PathBuf],
        by_directory: Result<FileListReader>,
        classes: &BTreeSet<String>,
        detector: &LabelFileDetector,
    ) -> Result<Reader> {
        let FileInventory { root, other_files, .. } = self.inventory;
        let (mut tables, unread): (Vec<_>, Vec<_>) = other_files
            .iter()
            .cloned()
            .partition(|file| has_extension(file, &TABLE_EXTENSIONS) || detector.is_structured_table(file));
        let related: Vec<_> = tables.iter().filter(|table| detector.is_related_table(table)).cloned().collect();
        let check_label_files =
            || detector.check_files(root, &Vec::from_iter(unread.iter().filter(|_| !files.is_empty())));
        if classes.len() >= 2 {
            let reader = reconcile::apply_tables(by_directory?, &related, detector)?;
            if reader.label_files.is_empty() {
                check_label_files()?;
                check_not_segmentation(root, classes)?;
            }
            return self.finalize_reader(reader);
        }
        let mut table_error = None;
        if !related.is_empty() {
            tables = related.clone();
        }
        if !tables.is_empty() {
            match csv::list_images(root, &csv::select_label_files(root, &tables, true), None) {
                Ok(reader) => return self.finalize_reader(reader),
                Err(error) if !related.is_empty() => return check_label_files().and(Err(error)),
                Err(error) => table_error = (classes.is_empty() && !files.is_empty()).then_some(error),
            }
        }
        check_label_files()?;
        match (file_names::list_images(root, files)?, table_error) {
            (Some(reader), _) => self.finalize_reader(reader),
            (None, Some(error)) => Err(error),
            (None, None) => self.finalize_reader(by_directory?),
        }
    }

    /// Opens a path that is one table or one file of an export. The images are searched in its directory.
    fn open_label_file(&self) -> Result<Option<Reader>> {
        let path = &self.inventory.root;
        let directory = path.parent().unwrap_or(path);
        let is_metadata = has_extension(path, &["parquet"]) && get_folded_stem(path) == "metadata";
        if is_log_path(path)
            && let Some(reader) = self.open_logs(2 * MIN_LOG_VALUES)?
        {
            return Ok(Some(reader));
        } else if is_log_path(path) || has_extension(path, &["jsonl"]) || is_metadata {
            return self.finalize_reader(csv::list_images(directory, &[(path, None)], None)?).map(Some);
        } else if !has_extension(path, &exports::EXTENSIONS) {
            return Ok(None);
        }
        let directory = directory.parent().filter(|_| get_folded_stem(directory) == "annotations").unwrap_or(directory);
        let directory = if directory.is_empty() { Path::new(".") } else { directory };
        let FileInventory { images, mut other_files, .. } = FileInventory::scan(directory)?;
        other_files.retain(|file| !has_extension(file, &exports::EXTENSIONS));
        other_files.push(path.clone());
        exports::list_images(directory, &images, &other_files)?.map(|reader| self.finalize_reader(reader)).transpose()
    }

    /// Returns `None` unless some text file is a sensor log.
    fn open_logs(&self, min_value_count: usize) -> Result<Option<Reader>> {
        let FileInventory { root, other_files, .. } = self.inventory;
        let raw_size = self.options.raw.filter(|raw| raw.is_text()).map(|raw| raw.size);
        let is_log = |file: &&PathBuf| {
            let is_candidate =
                is_log_path(file) || (raw_size.is_some() && Recording::detect(file, self.options).is_some());
            is_candidate && is_sensor_log(file, min_value_count)
        };
        let logs: Vec<_> = other_files.par_iter().filter(is_log).cloned().collect();
        if logs.is_empty() {
            return Ok(None);
        }
        let by_directory = class_directories::list_images(root, logs.clone())?;
        let has_classes = !list_classes(&by_directory).is_empty();
        if let Some(reader) = FrameTableReader::open(root, &logs, raw_size, has_classes)? {
            return Ok(Some(Box::new(reader)));
        }
        self.finalize_reader(file_names::list_images(root, &logs)?.unwrap_or(by_directory)).map(Some)
    }

    fn finalize_reader(&self, mut reader: FileListReader) -> Result<Reader> {
        let had_files = !reader.splits.is_empty();
        reader.open_recordings(self.options);
        match reader.skipped_files.last() {
            _ if !reader.splits.is_empty() => {
                reader.skipped_files.splice(..0, self.inventory.unreachable.iter().cloned());
                Ok(Box::new(reader))
            }
            Some(last) if had_files => {
                Err(Error::invalid_file(&self.inventory.root, format!("none of its arrays can be used; {last}")))
            }
            _ => Err(unknown_layout::create_error(self.inventory)),
        }
    }
}

fn list_classes(reader: &FileListReader) -> BTreeSet<String> {
    let classes: BTreeSet<_> = reader.splits.values().flatten().flat_map(FileEntry::classes).collect();
    classes.into_iter().cloned().collect()
}

/// Returns whether a text file has rows of `min_value_count` numbers, and names no images.
fn is_sensor_log(file: &Path, min_value_count: usize) -> bool {
    let text = read_excerpt(file);
    let mut cells = text.split(['\n', '\r', ',', ';', '\t', '|', '"']);
    count_row_values(&text) >= min_value_count && !cells.any(|cell| is_frame_path(Path::new(cell.trim())))
}
