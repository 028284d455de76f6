//! Locality-sensitive hashing, which finds similar signatures of one class without comparing every pair.
//!
//! Signatures are sorted by the signs of random projections, and only neighbors in that order are compared. Several
//! hash tables keep the number of missed pairs small.

use rand::RngExt as _;
use rayon::prelude::*;

use super::signature::{CELL_COUNT, ImageSignature, OrientationTemplate};
use crate::random;

const KEY_BITS: usize = 32;
const HASH_TABLE_COUNT: usize = CELL_COUNT / KEY_BITS;
/// The number of neighbors that are compared in each direction, in each hash table.
const SEARCH_RADIUS: usize = 6;
/// Near-duplicates differ in about 12 signs, and unrelated images in 128.
const MAX_DUPLICATE_BITS: u32 = 36;
/// At the lowest correlation of noisy frames, 85 signs differ.
const MAX_NOISY_BITS: u32 = 92;

type SignBits = [u32; HASH_TABLE_COUNT];

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Relation {
    NearDuplicate,
    /// See [`ImageSignature::differs_by_noise`].
    SameScene,
}

/// One random projection, of signatures in their original or a canonical orientation.
pub(super) struct SearchPass {
    weights: [f32; CELL_COUNT],
    template: Option<OrientationTemplate>,
}

/// The passes that reorient signatures come last. There are two, since noise can change one template's preference.
pub(super) fn list_passes() -> impl Iterator<Item = SearchPass> {
    let mut rng = random::stream(0, &[random::hash_label("near-copies")]);
    [None, None, Some((0, 4)), Some((3, 6))].into_iter().map(move |corner| SearchPass {
        weights: std::array::from_fn(|_| if rng.random() { 1.0 } else { -1.0 }),
        template: corner.map(|(left, top)| OrientationTemplate::new(left, top)),
    })
}

impl SearchPass {
    /// Sets `is_duplicate` for each of `queries` that has a near-duplicate among `references`.
    pub fn mark_duplicates(
        &self,
        queries: &mut [ImageSignature],
        references: &mut [ImageSignature],
        is_duplicate: &mut [bool],
    ) {
        let (query_signs, reference_signs) = (self.project(queries), self.project(references));
        for table_index in 0..HASH_TABLE_COUNT {
            let sorted = sort_keys(references, &reference_signs, table_index);
            let pending = is_duplicate.par_iter_mut().enumerate().filter(|(_, is_duplicate)| !**is_duplicate);
            pending.for_each(|(index, is_duplicate)| {
                let (query, signs) = (&queries[index], &query_signs[index]);
                let center = sorted.partition_point(|&(key, _)| key < get_key(query, signs, table_index));
                *is_duplicate =
                    sorted[center.saturating_sub(SEARCH_RADIUS)..].iter().take(2 * SEARCH_RADIUS).any(|&(_, other)| {
                        count_differing_bits(signs, &reference_signs[other]) <= MAX_DUPLICATE_BITS
                            && query.class == references[other].class
                            && query.is_near_duplicate(&references[other])
                    });
            });
        }
    }

    /// Calls `join_pair` with the indices of related signatures.
    pub fn find_pairs(&self, signatures: &mut [ImageSignature], mut join_pair: impl FnMut(usize, usize, Relation)) {
        let (signs, signatures) = (self.project(signatures), &*signatures);
        let max_bits = if self.template.is_some() { MAX_DUPLICATE_BITS } else { MAX_NOISY_BITS };
        let classify_pair = |left: usize, right: usize| match (&signatures[left], &signatures[right]) {
            _ if count_differing_bits(&signs[left], &signs[right]) > max_bits => None,
            (left, right) if left.class != right.class => None,
            (left, right) if left.is_near_duplicate(right) => Some(Relation::NearDuplicate),
            (left, right) => (self.template.is_none() && left.differs_by_noise(right)).then_some(Relation::SameScene),
        };
        for table_index in 0..HASH_TABLE_COUNT {
            let sorted = sort_keys(signatures, &signs, table_index);
            let pairs = sorted.par_iter().enumerate().flat_map_iter(|(rank, &(_, left))| {
                let neighbors = sorted[rank + 1..].iter().take(SEARCH_RADIUS);
                neighbors.filter_map(move |&(_, right)| Some((left, right, classify_pair(left, right)?)))
            });
            pairs.collect::<Vec<_>>().into_iter().for_each(|(left, right, relation)| join_pair(left, right, relation));
        }
    }

    /// Orients each signature, and returns the signs of its projection.
    fn project(&self, signatures: &mut [ImageSignature]) -> Vec<SignBits> {
        let project_signature = |signature: &mut ImageSignature| {
            self.template.iter().for_each(|template| signature.orient(template));
            let mut values = std::array::from_fn(|index| f32::from(signature.cells[index]) * self.weights[index]);
            apply_hadamard(&mut values);
            let keys = values.as_chunks::<KEY_BITS>().0;
            std::array::from_fn(|table_index| {
                keys[table_index].iter().fold(0, |key, &value| key << 1 | u32::from(value > 0.0))
            })
        };
        signatures.par_iter_mut().map(project_signature).collect()
    }
}

fn get_key(signature: &ImageSignature, signs: &SignBits, table_index: usize) -> u64 {
    u64::from(signature.class) << KEY_BITS | u64::from(signs[table_index])
}

fn sort_keys(signatures: &[ImageSignature], signs: &[SignBits], table_index: usize) -> Vec<(u64, usize)> {
    let keys = signatures.iter().zip(signs).map(|(signature, signs)| get_key(signature, signs, table_index));
    let mut keys: Vec<_> = keys.zip(0..).collect();
    keys.par_sort_unstable();
    keys
}

fn count_differing_bits(left: &SignBits, right: &SignBits) -> u32 {
    left.iter().zip(right).map(|(left, right)| (left ^ right).count_ones()).fold(0, u32::wrapping_add)
}

/// After random changes of sign, this is a cheap approximation of a random rotation.
fn apply_hadamard(values: &mut [f32; CELL_COUNT]) {
    for _ in 0..CELL_COUNT.ilog2() {
        let previous = *values;
        let (sums, differences) = values.split_at_mut(CELL_COUNT / 2);
        for ((sum, difference), [left, right]) in sums.iter_mut().zip(differences).zip(previous.as_chunks().0) {
            (*sum, *difference) = (left + right, left - right);
        }
    }
}
