//! The published layouts of the corruption benchmark: CIFAR-10-C's arrays, and ImageNet-C's directories.

use std::path::{Path, PathBuf};

use super::{Arrays, Labelled, Source};
use crate::degrade::{Corruption, SEVERITY_COUNT};
use crate::error::{Error, Result};
use crate::formats::npy;
use crate::fs::input;
use crate::progress::SILENT;

const LABEL_FILE: &str = "labels.npy";
/// ImageNet-C's archives may be extracted into directories of these names, or all into one.
const CATEGORY_DIRECTORIES: [&str; 5] = ["", "noise", "blur", "weather", "digital"];

/// The stored images of one corruption, at all severities.
pub(crate) struct CorruptedSet {
    pub corruption: Corruption,
    /// An array of all severities in order, or a directory with a subdirectory for each.
    path: PathBuf,
}

impl CorruptedSet {
    /// Lists the corruptions below `directory`. There are none unless it has one of the two layouts.
    pub fn find_all(directory: &Path) -> Vec<Self> {
        let has_labels = input::is_file(&directory.join(LABEL_FILE));
        let find_set = |&corruption: &Corruption| {
            let array =
                Some(directory.join(format!("{corruption}.npy"))).filter(|path| has_labels && input::is_file(path));
            let mut trees =
                CATEGORY_DIRECTORIES.iter().map(|category| directory.join(category).join(corruption.to_string()));
            let is_tree = |path: &PathBuf| {
                (1..=SEVERITY_COUNT).any(|severity| input::is_directory(&path.join(severity.to_string())))
            };
            array.or_else(|| trees.find(is_tree)).map(|path| Self { corruption, path })
        };
        Corruption::ALL.iter().filter_map(find_set).collect()
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Returns the images of each severity, in order.
    pub fn open_severities(&self) -> Result<Vec<Source>> {
        if !npy::is_npy(&self.path) {
            return (1..=SEVERITY_COUNT)
                .map(|severity| Source::fetch(&self.path.join(severity.to_string()), SILENT))
                .collect();
        }
        let (images, labels) = (npy::read_file(&self.path)?, npy::read_file(&self.path.with_file_name(LABEL_FILE))?);
        let has_equal_counts = images.shape().first() == labels.shape().first();
        let parts = images.split_evenly(SEVERITY_COUNT).zip(labels.split_evenly(SEVERITY_COUNT));
        let (images, labels) = parts.filter(|_| has_equal_counts).ok_or_else(|| {
            let message = format!(
                "expected {SEVERITY_COUNT} equal blocks of images in C order, with one entry each in {LABEL_FILE}; \
                 download the set again"
            );
            Error::invalid_file(&self.path, message)
        })?;
        let create_source = |(images, labels)| {
            let train = Labelled { images, labels, groups: None };
            Source::from_arrays(Arrays { train, validation: None, test: None, classes: None })
        };
        images
            .into_iter()
            .zip(labels)
            .map(create_source)
            .collect::<Result<_>>()
            .map_err(|error| error.in_file(&self.path))
    }
}
