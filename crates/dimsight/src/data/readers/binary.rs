//! The reader for CIFAR, SVHN and IDX files, which store many 8-bit images each.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use super::raw_images::RawImages;
use super::reader::{DatasetReader, TargetFormat};
use super::{cifar, idx, svhn};
use crate::data::recording::ShapeHint;
use crate::data::split::Split;
use crate::data::{Dataset, SkippedFile};
use crate::error::{Error, Result};
use crate::frame::Size;
use crate::fs::input;
use crate::progress::Listener;

#[derive(Clone, Copy, PartialEq)]
enum BinaryFormat {
    Cifar,
    Cifar100,
    Svhn,
    Idx,
}

impl BinaryFormat {
    /// Returns the format that the file name indicates, and the split if the name has one.
    fn from_path(path: &Path) -> Option<(Self, Option<Split>)> {
        let name = path.file_name()?.to_str()?;
        let split = Split::find_in_name(name);
        match name {
            _ if name.starts_with('.') => None,
            "test_batch.bin" => Some((Self::Cifar, split)),
            "train.bin" | "test.bin" if cifar::CIFAR100.matches_file(path) => Some((Self::Cifar100, split)),
            _ if name.starts_with("data_batch_") && name.ends_with(".bin") => Some((Self::Cifar, Some(Split::Train))),
            _ if name.ends_with(".mat") => Some((Self::Svhn, split.filter(|_| name.contains("32x32")))),
            _ if idx::derive_labels_file_name(name).is_some() => Some((Self::Idx, split)),
            _ => None,
        }
    }

    fn find_label_files(self, container: &Path) -> Vec<PathBuf> {
        let names = match self {
            Self::Cifar => vec![cifar::CIFAR10.names_file.into()],
            Self::Cifar100 => vec![cifar::CIFAR100.names_file.into()],
            Self::Svhn => Vec::new(),
            Self::Idx => {
                let name = idx::derive_labels_file_name(&container.file_name().unwrap_or_default().to_string_lossy())
                    .unwrap_or_default();
                vec![format!("{name}.gz"), name, idx::CLASS_NAMES_FILE.into()]
            }
        };
        names.iter().map(|name| container.with_file_name(name)).filter(|path| input::is_file(path)).collect()
    }
}

pub(crate) struct BinaryReader {
    format: BinaryFormat,
    splits: BTreeMap<Split, Vec<PathBuf>>,
    /// The files of labels and of class names.
    label_files: Vec<PathBuf>,
}

impl BinaryReader {
    /// Detects the format from file names. `path` is a container file, or a directory with the sorted `files`.
    pub fn detect(path: &Path, files: &[PathBuf]) -> Result<Option<Self>> {
        if !input::is_directory(path) {
            let create_reader = |(format, _): (BinaryFormat, _)| Self {
                format,
                splits: [(Split::All, vec![path.into()])].into(),
                label_files: format.find_label_files(path),
            };
            return Ok(BinaryFormat::from_path(path).map(create_reader));
        }
        let archive_directories = ["cifar-10-batches-bin", "cifar-100-binary"].map(|name| path.join(name));
        let directory =
            archive_directories.iter().find(|directory| input::is_directory(directory)).map_or(path, PathBuf::as_path);
        let mut reader: Option<Self> = None;
        for file in files.iter().filter(|file| file.parent() == Some(directory)) {
            let Some((format, Some(split))) = BinaryFormat::from_path(file) else { continue };
            // Extraction often leaves the compressed file beside the extracted one.
            if file.extension().is_some_and(|extension| extension == "gz") && input::is_file(&file.with_extension("")) {
                continue;
            }
            let reader = reader.get_or_insert(Self { format, splits: BTreeMap::new(), label_files: Vec::new() });
            let split_files = reader.splits.entry(split).or_default();
            if format != reader.format || (format != BinaryFormat::Cifar && !split_files.is_empty()) {
                return Err(Error::invalid_file(
                    directory,
                    "contains more than one dataset; move each to a separate directory",
                ));
            }
            split_files.push(file.clone());
            reader.label_files.extend(format.find_label_files(file));
        }
        Ok(reader)
    }

    fn read_raw_images(&self, split: Split) -> Result<RawImages> {
        let files = &self.splits[&split];
        let images = match self.format {
            BinaryFormat::Cifar => cifar::CIFAR10.read(files)?,
            BinaryFormat::Cifar100 => cifar::CIFAR100.read(files)?,
            BinaryFormat::Svhn => svhn::read(&files[0])?,
            BinaryFormat::Idx => idx::read(&files[0])?,
        };
        if images.labels.is_empty() {
            return Err(Error::invalid_file(&files[0], "contains no images; copy or download it again"));
        }
        Ok(images)
    }
}

impl DatasetReader for BinaryReader {
    fn describe(&self) -> String {
        let kind = match self.format {
            BinaryFormat::Cifar => "CIFAR-10 binary",
            BinaryFormat::Cifar100 => "CIFAR-100 binary",
            BinaryFormat::Svhn => "SVHN .mat",
            BinaryFormat::Idx => "IDX",
        };
        let format_split = |split: &Split| if *split == Split::All { "one file, no splits" } else { split.name() };
        format!("{kind}: {}", self.splits.keys().map(format_split).collect::<Vec<_>>().join(", "))
    }

    fn splits(&self) -> Vec<Split> {
        self.splits.keys().copied().collect()
    }

    fn files(&self) -> Vec<&Path> {
        self.splits.values().flatten().chain(&self.label_files).map(PathBuf::as_path).collect()
    }

    fn read_image_sizes(&self, split: Split, _: ShapeHint) -> Result<Vec<Size>> {
        self.read_raw_images(split).map(|images| vec![images.size; images.labels.len()])
    }

    fn read_split(
        &self,
        split: Split,
        target: TargetFormat,
        _: &mut Vec<SkippedFile>,
        listener: &dyn Listener,
    ) -> Result<Dataset> {
        let dataset = self.read_raw_images(split)?.into_dataset();
        let format = target.resolve(|| Ok(*dataset.format()))?;
        let dataset = dataset.convert(&format)?;
        listener.report_count("reading", dataset.len(), dataset.len())?;
        Ok(dataset)
    }
}
