//! Near-duplicates and recordings: images of one class that are not independent of each other.

mod search;
mod sequence;
mod signature;

use std::collections::HashSet;

use rayon::prelude::*;

use super::Dataset;
use super::disjoint_sets::DisjointSets;
use super::provenance::combine_hashes;
use crate::{random, text};
use search::{Relation, list_passes};
use signature::compute_signatures;

/// The maximum fraction of its class that one scene can be. A larger cluster of noisy frames is the class's appearance.
const MAX_SCENE_FRACTION: f64 = 0.2;

/// Counts the `images` that have a copy in `training`, or a near-duplicate of the same class.
pub fn count_near_duplicates(images: &Dataset, training: &Dataset) -> usize {
    find_near_duplicates(images, training).into_iter().filter(|&is_duplicate| is_duplicate).count()
}

/// Returns whether each of `images` counts in [`count_near_duplicates`].
pub(crate) fn find_near_duplicates(images: &Dataset, training: &Dataset) -> Vec<bool> {
    let list_keys = |dataset: &Dataset, index| {
        let content = dataset.hash_content(index);
        content.is_distinctive.then_some(content.value).into_iter().chain(get_source_key(dataset, index))
    };
    let training_keys: HashSet<_> =
        (0..training.len()).into_par_iter().flat_map_iter(|index| list_keys(training, index)).collect();
    let has_training_key = |index| list_keys(images, index).any(|key| training_keys.contains(&key));
    let mut is_duplicate: Vec<_> = (0..images.len()).into_par_iter().map(has_training_key).collect();
    let (mut queries, mut references) = (compute_signatures(images), compute_signatures(training));
    list_passes().for_each(|pass| pass.mark_duplicates(&mut queries, &mut references, &mut is_duplicate));
    is_duplicate
}

/// Calls `join_pair` with pairs of images that a split must not separate.
pub(super) fn find_related_pairs(dataset: &Dataset, mut join_pair: impl FnMut(usize, usize)) {
    let mut signatures = compute_signatures(dataset);
    sequence::find_consecutive_pairs(dataset, &signatures, &mut join_pair);

    let (mut scenes, mut sources) = (DisjointSets::new(dataset.len()), DisjointSets::new(dataset.len()));
    for pass in list_passes() {
        pass.find_pairs(&mut signatures, |left, right, relation| match relation {
            Relation::NearDuplicate => join_pair(left, right),
            Relation::SameScene => scenes.join_pair(left, right),
        });
    }
    let (roots, class_counts, mut sizes) = (scenes.find_roots(), dataset.class_counts(), vec![0; dataset.len()]);
    roots.iter().for_each(|&root| sizes[root] += 1);
    let is_scene =
        |root: usize| f64::from(sizes[root]) <= MAX_SCENE_FRACTION * class_counts[dataset.label(root)] as f64;
    roots.into_iter().enumerate().filter(|&(_, root)| is_scene(root)).for_each(|(index, root)| join_pair(index, root));

    let keys: Vec<_> = (0..dataset.len()).into_par_iter().map(|index| get_source_key(dataset, index)).collect();
    sources.join_by_key(|index| keys[index]);
    sources.find_roots().into_iter().enumerate().for_each(|(index, root)| join_pair(index, root));
}

/// Returns a key that is equal for Roboflow's augmented copies of one image, whose names agree before `.rf.`.
fn get_source_key(dataset: &Dataset, index: usize) -> Option<u64> {
    let name = dataset.locate_image(index).0.file_name()?.to_string_lossy();
    // Different classes often number their files alike.
    let hash_class = || random::hash_label(&text::normalize_nfc(&dataset.classes()[dataset.label(index)]));
    name.rsplit_once(".rf.").map(|(stem, _)| combine_hashes(random::hash_label(stem), hash_class()))
}
