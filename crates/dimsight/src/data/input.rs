//! The data argument of a job, before anything is read.

use std::path::{Path, PathBuf};

use super::{Arrays, Images, RecordingOptions, Source, UnlabeledSplits};
use crate::error::{Error, Result};
use crate::fs::input;
use crate::image_io::find_images;
use crate::progress::{Listener, SILENT};

/// The location of a job's images.
#[derive(Clone)]
pub enum Data {
    /// A supported layout on disk, or the name of a public dataset.
    Path(PathBuf),
    /// A path with options for its video or headerless frames.
    Recordings(PathBuf, RecordingOptions),
    Labelled(Box<Arrays<Images>>),
    /// Images without labels, which only restorers can use.
    Unlabelled(Images),
}

impl<P: AsRef<Path>> From<P> for Data {
    fn from(path: P) -> Self {
        Self::Path(path.as_ref().into())
    }
}

impl Data {
    pub fn path(&self) -> Option<&Path> {
        if let Self::Path(path) | Self::Recordings(path, _) = self { Some(path) } else { None }
    }

    /// Applies `options` to data on disk, unless they are the defaults.
    #[must_use]
    pub fn with_recording_options(self, options: RecordingOptions) -> Self {
        match self.path() {
            Some(path) if options != RecordingOptions::default() => Self::Recordings(path.into(), options),
            _ => self,
        }
    }

    /// Returns every file that a job may read from this data. Downloads nothing, and leaves errors to the job.
    pub fn list_files(&self) -> Vec<PathBuf> {
        match self {
            Self::Path(path) | Self::Recordings(path, _) if path.exists() || input::find_archive(path).is_some() => {
                let labeled = self.clone().into_source(SILENT).map(|source| source.list_files()).unwrap_or_default();
                // A restorer reads images that have no labels.
                [vec![path.clone()], labeled, find_images(path).unwrap_or_default().0].concat()
            }
            Self::Path(_) | Self::Recordings(..) => Vec::new(),
            Self::Labelled(arrays) => {
                let splits = std::iter::once(&arrays.train).chain(&arrays.validation).chain(&arrays.test);
                splits.flat_map(|split| split.images.list_files()).collect()
            }
            Self::Unlabelled(images) => images.list_files(),
        }
    }

    pub fn into_source(self, listener: &dyn Listener) -> Result<Source> {
        match self {
            Self::Path(path) => Source::fetch(&path, listener),
            Self::Recordings(path, options) => Source::fetch_with(&path, options, listener),
            Self::Labelled(arrays) => Source::from_arrays(*arrays),
            Self::Unlabelled(_) => Err(Error::invalid_argument("a classifier needs labels; give one for each image")),
        }
    }

    pub(crate) fn into_unlabeled_splits(self, listener: &dyn Listener) -> Result<UnlabeledSplits> {
        match self {
            Self::Path(path) => UnlabeledSplits::fetch(&path, listener),
            Self::Recordings(path, options) => UnlabeledSplits::fetch_with(&path, options, listener),
            Self::Unlabelled(images) => UnlabeledSplits::from_images(images),
            labeled => UnlabeledSplits::from_source(&labeled.into_source(listener)?, listener),
        }
    }
}
