//! Labelled pictures: recognising a layout, loading it, and holding images out.

mod array_conversion;
mod array_layout;
mod builder;
mod class_names;
mod dataset;
mod disjoint_sets;
mod download;
pub(crate) mod format_inference;
pub(crate) mod frame_storage;
pub(crate) mod identity;
mod ignored;
mod images;
mod input;
mod near_duplicates;
pub(crate) mod provenance;
mod readers;
mod sample;
mod source;
mod split;
mod summary;
mod unlabeled;
mod validation_split;

pub use crate::error::SkippedFile;
pub use crate::formats::array::{Array, Number};
pub use array_conversion::ArrayOptions;
pub use dataset::Dataset;
pub use ignored::IgnoredFiles;
pub use images::{Image, Images, Page};
pub use input::Data;
pub use near_duplicates::count_near_duplicates;
pub(crate) use near_duplicates::find_near_duplicates;
pub use readers::arrays::{Arrays, Labelled};
pub use sample::load_sample_dataset;
pub use source::{DatasetSplits, EvalSplit, LoadOptions, Source};
pub use summary::{DatasetSummary, SizeCount, SplitSummary};
pub(crate) use unlabeled::Patches;
pub use unlabeled::{UnlabeledImages, UnlabeledSplits};

/// Told how many are done, and how many there are in all.
pub type Progress<'a> = &'a (dyn Fn(usize, usize) + Sync);
