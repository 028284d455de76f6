//! Selects the images that a report shows.

use rand::seq::index;

use crate::data::Dataset;
use crate::random;

/// Returns a random subset of at most `max_count` images, which is the same on every call.
pub(super) fn subsample(dataset: &Dataset, max_count: usize) -> Dataset {
    let mut rng = random::stream(0, &[random::hash_label("report")]);
    dataset.subset(&index::sample(&mut rng, dataset.len(), max_count.min(dataset.len())).into_vec())
}
