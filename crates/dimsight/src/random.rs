//! Seeded random number generators whose output is independent of thread scheduling.

use rand::SeedableRng;
use xxhash_rust::xxh3::xxh3_64_with_seed;

pub type Rng = rand::rngs::Xoshiro256PlusPlus;

/// Creates an independent generator for each list of `keys`, such as a purpose, an epoch and an image index.
pub fn stream(seed: u64, keys: &[u64]) -> Rng {
    Rng::seed_from_u64(keys.iter().fold(seed, |state, key| xxh3_64_with_seed(&key.to_le_bytes(), state)))
}

/// Hashes `label` to a key for [`stream`]. Changing the text of a label changes every result that is seeded with it.
pub fn hash_label(label: &str) -> u64 {
    xxh3_64_with_seed(label.as_bytes(), 0)
}
