//! Statistics of a dataset, which need not be valid for training.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashSet};

use serde::Serialize;

use super::readers::reader::TargetFormat;
use super::split::Split;
use super::{Dataset, IgnoredFiles, LoadOptions, SkippedFile, Source, count_near_duplicates};
use crate::error::Result;
use crate::frame::{Format, Size};
use crate::progress::Listener;

#[derive(Clone, Debug, Serialize)]
pub struct DatasetSummary {
    pub layout: String,
    /// The format in which a model would receive the frames.
    pub format: Format,
    /// The union of the classes of all splits.
    pub classes: Vec<String>,
    pub splits: Vec<SplitSummary>,
    /// The original image sizes, most frequent first.
    pub sizes: Vec<SizeCount>,
    pub skipped: Vec<SkippedFile>,
    pub ignored: IgnoredFiles,
}

#[derive(Clone, Debug, Serialize)]
pub struct SplitSummary {
    pub name: &'static str,
    pub count: usize,
    pub class_counts: Vec<usize>,
    /// The number of images with a near-duplicate in the training split. Only held-out splits have it.
    #[serde(rename = "near_copies")]
    pub near_duplicate_count: Option<usize>,
    #[serde(skip)]
    pub dataset: Dataset,
}

#[derive(Clone, Copy, Debug, Serialize)]
pub struct SizeCount {
    #[serde(flatten)]
    pub size: Size,
    pub count: usize,
}

impl Source {
    /// Reads every split. The reported progress restarts for each.
    pub fn summarize(&self, options: &LoadOptions, listener: &dyn Listener) -> Result<DatasetSummary> {
        let (splits, mut skipped) = (self.reader.splits(), self.reader.skipped_files().to_vec());
        let first = self.read_first_split(splits[0], options, &mut skipped, listener)?;
        let format = first.measure_format();
        let mut datasets = vec![first.convert(&format)?];
        for &split in &splits[1..] {
            datasets.push(self.reader.read_split(split, TargetFormat::Exact(&format), &mut skipped, listener)?);
        }
        let mut seen = HashSet::new();
        let classes =
            datasets.iter().flat_map(Dataset::classes).filter(|class| seen.insert(crate::text::normalize_nfc(class)));
        let classes: Vec<_> = classes.cloned().collect();
        let datasets: Vec<_> =
            datasets.iter().map(|dataset| dataset.relabel(&classes).expect("every class is listed")).collect();

        let (mut sizes, hint) = (BTreeMap::new(), TargetFormat::Requested(options).to_shape_hint());
        for &split in &splits {
            self.reader
                .read_image_sizes(split, hint)?
                .into_iter()
                .for_each(|size| *sizes.entry(size).or_default() += 1);
        }
        let mut sizes: Vec<_> = sizes.into_iter().map(|(size, count)| SizeCount { size, count }).collect();
        sizes.sort_by_key(|size| Reverse(size.count));
        let summarize_split = |(&split, dataset): (&Split, &Dataset)| SplitSummary {
            name: split.name(),
            count: dataset.len(),
            class_counts: dataset.class_counts(),
            near_duplicate_count: (splits[0] == Split::Train && split != Split::Train)
                .then(|| count_near_duplicates(dataset, &datasets[0])),
            dataset: dataset.clone(),
        };
        Ok(DatasetSummary {
            layout: self.describe_layout(),
            format,
            splits: splits.iter().zip(&datasets).map(summarize_split).collect(),
            classes,
            sizes,
            skipped,
            ignored: self.ignored().clone(),
        })
    }
}
