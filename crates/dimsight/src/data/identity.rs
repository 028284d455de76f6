//! Identification of training images by one-way hashes.
//!
//! Equal hashes prove a copy only for a distinctive frame, since frames of an empty scene recur. Other frames match only
//! in a dataset that covers nearly all training images, and no more often than they occurred in training.

use std::collections::{HashMap, HashSet};
use std::path::Path;

use rayon::prelude::*;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::frame_storage::{ContentHash, serialize_frame};
use super::provenance::{FileOrigin, Provenance, combine_hashes};
use super::{Dataset, Image, UnlabeledImages};
use crate::frame::{Color, Format, Frame};
use crate::gradient::Quantizer;
use crate::image_io::depth_path::find_depth_map;
use crate::image_io::find::is_image_path;
use crate::image_io::read;

/// Frames that differ in fewer samples than this have an equal interleaved part.
const PART_COUNT: usize = 8;
/// The fraction of the training images above which a dataset is assumed to contain the training set.
const MIN_COVERAGE: f64 = 0.9;

/// The hashes that identify one image.
pub(crate) struct ImageIdentity {
    hashes: Vec<u64>,
    is_distinctive: bool,
    /// The hash of the gradient levels. It is distinctive only if no other frame of the dataset is nearly equal.
    levels: Option<ContentHash>,
}

impl ImageIdentity {
    /// Identifies image `index` of `images`, whose decoded pixels are `frame`.
    pub fn from_image(images: &UnlabeledImages, index: usize, frame: &Frame) -> Self {
        let provenance = match images {
            UnlabeledImages::List(images) if let Image::File(path) = &*images[index] => Provenance::read(path),
            UnlabeledImages::List(_) => None,
            UnlabeledImages::Dataset(dataset) => Provenance::read_for_image(dataset, index),
        };
        Self::new(ContentHash::from_frame(frame), provenance)
    }

    fn new(content: ContentHash, provenance: Option<Provenance>) -> Self {
        let Provenance { mut hashes, is_distinctive } =
            provenance.unwrap_or(Provenance { hashes: Vec::new(), is_distinctive: content.is_distinctive });
        hashes.push(content.value);
        Self { hashes, is_distinctive, levels: None }
    }
}

impl Dataset {
    /// Returns the subset without the images that are certainly in `other` too.
    #[must_use]
    pub(crate) fn exclude_duplicates_of(&self, other: &Dataset) -> Dataset {
        let hashes = &hash_training_images([other], None);
        let is_duplicate = TrainingHashes { hashes, image_counts: [other.len(), 0] }.find_in_dataset(self, None);
        self.filter(|index| !is_duplicate[index])
    }
}

/// Returns the sorted hashes that a model stores. With a `quantizer`, they also identify the images as gradient files.
pub(crate) fn hash_training_images<'a>(
    datasets: impl IntoIterator<Item = &'a Dataset>,
    quantizer: Option<Quantizer>,
) -> Vec<u64> {
    let identities = datasets.into_iter().flat_map(|dataset| identify_images(dataset, quantizer, needs_file_hash));
    let list_hashes = |ImageIdentity { hashes, levels, .. }| {
        hashes.into_iter().chain(levels.map(|levels| if levels.is_distinctive { levels.value } else { !levels.value }))
    };
    let mut hashes: Vec<_> = identities.flat_map(list_hashes).collect();
    hashes.par_sort_unstable();
    hashes
}

/// A file that is already in `format` is identified by its content hash.
fn needs_file_hash(path: &Path, format: &Format) -> bool {
    let get_layout = |format: &Format| (format.size, format.color, format.levels.sample);
    read::probe(path).is_ok_and(|file_format| get_layout(&file_format) != get_layout(format))
}

/// The stored hashes of some training images.
pub(crate) struct TrainingHashes<'a> {
    /// Sorted, with repeats. Those of ambiguous levels are complemented.
    pub hashes: &'a [u64],
    /// The sizes of the training sets: the clean images, and the real frames.
    pub image_counts: [usize; 2],
}

impl TrainingHashes<'_> {
    /// Returns whether each image of `dataset` is a training image. `quantizer` is the model's.
    pub fn find_in_dataset(&self, dataset: &Dataset, quantizer: Option<Quantizer>) -> Vec<bool> {
        // With two hashes for each image, the model has pixel hashes, which take precedence over those of levels.
        let has_only_level_hashes = self.hashes.len() == self.image_counts.iter().sum::<usize>();
        self.find_matches(&identify_images(dataset, quantizer.filter(|_| has_only_level_hashes), |_, _| true))
    }

    pub fn find_matches(&self, identities: &[ImageIdentity]) -> Vec<bool> {
        let certain: Vec<_> = identities.par_iter().map(|identity| self.is_certain_match(identity)).collect();
        let (mut likely, mut use_counts) = (certain.clone(), HashMap::<u64, usize>::new());
        for (identity, is_match) in identities.iter().zip(&mut likely).filter(|(_, is_match)| !**is_match) {
            let mut hashes = identity.hashes.iter().copied().chain(identity.levels.map(|levels| levels.value));
            let Some(hash) = hashes.find(|&hash| self.count_images(hash) > 0) else { continue };
            let use_count = use_counts.entry(hash).or_default();
            *use_count += 1;
            *is_match = *use_count <= self.count_images(hash);
        }
        let match_count = likely.iter().filter(|&&is_match| is_match).count();
        // A few frames that repeat, such as black and white ones, would cover the training set by chance.
        let is_supported = certain.contains(&true) || 2 * use_counts.len() >= match_count;
        let is_covered = |&count: &usize| count > 0 && match_count as f64 >= MIN_COVERAGE * count as f64;
        if is_supported && self.image_counts.iter().any(is_covered) { likely } else { certain }
    }

    pub fn is_certain_match(&self, identity: &ImageIdentity) -> bool {
        (identity.is_distinctive && identity.hashes.iter().any(|&hash| self.count_entries(hash) > 0))
            || identity.levels.is_some_and(|levels| levels.is_distinctive && self.count_entries(levels.value) == 1)
    }

    /// Counts the training images that have `hash`, distinctive or not.
    pub fn count_images(&self, hash: u64) -> usize {
        self.count_entries(hash) + self.count_entries(!hash)
    }

    fn count_entries(&self, hash: u64) -> usize {
        self.hashes.partition_point(|&entry| entry <= hash) - self.hashes.partition_point(|&entry| entry < hash)
    }
}

/// `should_hash_file` decides whether an original file is identified by its bytes as well as by its pixels.
fn identify_images(
    dataset: &Dataset,
    quantizer: Option<Quantizer>,
    should_hash_file: fn(&Path, &Format) -> bool,
) -> Vec<ImageIdentity> {
    let containers: HashSet<_> = (0..dataset.len())
        .map(|index| dataset.locate_image(index))
        .filter_map(|(path, row)| row.and(Some(path)))
        .collect();
    let trace_container = |path| (path, is_image_path(path).then(|| FileOrigin::read(path)));
    let containers: HashMap<_, _> = containers.into_par_iter().map(trace_container).collect();
    let identify_image = |index| match dataset.format().quantized {
        Some(_) => ImageIdentity { hashes: Vec::new(), is_distinctive: false, levels: None },
        None => {
            let content = dataset.hash_content(index);
            let provenance = match dataset.locate_image(index) {
                (path, None) => trace_image(path, dataset.format(), content.is_distinctive, should_hash_file),
                (path, Some(row)) => {
                    containers[path].as_ref().map(|file| file.to_provenance(content.is_distinctive).for_row(row))
                }
            };
            ImageIdentity::new(content, provenance)
        }
    };
    let mut identities: Vec<_> = (0..dataset.len()).into_par_iter().map(identify_image).collect();
    if let Some(levels) = hash_levels(dataset, quantizer) {
        identities.iter_mut().zip(levels).for_each(|(identity, levels)| identity.levels = Some(levels));
    }
    identities
}

/// Returns the hashes of the files that an image in `format` derives from.
fn trace_image(
    path: &Path,
    format: &Format,
    is_distinctive: bool,
    should_hash_file: fn(&Path, &Format) -> bool,
) -> Option<Provenance> {
    let trace_file =
        |path: &Path| Some(FileOrigin::read(path).to_provenance(is_distinctive)).filter(|file| !file.hashes.is_empty());
    match (format.color, format.depth.and_then(|_| find_depth_map(path))) {
        _ if !is_image_path(path) => None,
        (Color::None, depth_path) => trace_file(depth_path.as_deref().unwrap_or(path)),
        // In the dark, equal images have different depth maps.
        (_, Some(depth_path)) => trace_file(path).zip(trace_file(&depth_path)).map(|(image, depth)| Provenance {
            hashes: vec![combine_hashes(image.hashes[0], depth.hashes[0])],
            is_distinctive: image.is_distinctive || depth.is_distinctive,
        }),
        _ if should_hash_file(path, format) => trace_file(path),
        _ => Provenance::read(path),
    }
}

/// Returns `None` unless `dataset` holds gradient levels or `quantizer` produces them.
///
/// Quantization removes the noise that distinguishes frames, so even a detailed static scene recurs. A frame is
/// therefore not distinctive if the dataset has another that is nearly equal.
fn hash_levels(dataset: &Dataset, quantizer: Option<Quantizer>) -> Option<Vec<ContentHash>> {
    let quantizer = dataset.format().quantized.or(quantizer.filter(|quantizer| !quantizer.thresholds().is_empty()))?;
    let hash_frame = |index| {
        let frame = dataset.load_frame(index);
        let levels = if frame.quantized.is_some() { frame } else { quantizer.apply(&frame) };
        let bytes = serialize_frame(&levels);
        let hash_part = |part_index: usize| {
            let part: Vec<_> = bytes.iter().copied().skip(part_index).step_by(PART_COUNT).collect();
            xxh3_64_with_seed(&part, part_index as u64)
        };
        (ContentHash::new(&bytes, &levels.format()), std::array::from_fn::<_, PART_COUNT, _>(hash_part))
    };
    let (mut hashes, parts): (Vec<_>, Vec<_>) = (0..dataset.len()).into_par_iter().map(hash_frame).unzip();
    let mut parts: Vec<_> = parts.into_flattened().into_iter().zip(0..).collect();
    parts.par_sort_unstable();
    let repeats = parts.chunk_by(|left, right| left.0 == right.0).filter(|equal| equal.len() > 1);
    repeats.flatten().for_each(|&(_, offset)| hashes[offset / PART_COUNT].is_distinctive = false);
    Some(hashes)
}
