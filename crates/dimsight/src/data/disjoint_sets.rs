//! Union-find over image indices.

use std::collections::HashMap;
use std::hash::Hash;

/// Holds the parent of each index. The root of a set is its smallest index.
#[derive(Clone)]
pub(super) struct DisjointSets(Vec<usize>);

impl DisjointSets {
    pub fn new(count: usize) -> Self {
        Self((0..count).collect())
    }

    pub fn find_root(&mut self, mut index: usize) -> usize {
        while self.0[index] != index {
            self.0[index] = self.0[self.0[index]];
            index = self.0[index];
        }
        index
    }

    pub fn find_roots(&mut self) -> Vec<usize> {
        (0..self.0.len()).map(|index| self.find_root(index)).collect()
    }

    pub fn join_pair(&mut self, left: usize, right: usize) {
        let (left, right) = (self.find_root(left), self.find_root(right));
        self.0[left.max(right)] = left.min(right);
    }

    /// Joins the indices that have equal keys. An index without a key joins nothing.
    pub fn join_by_key<K: Hash + Eq>(&mut self, get_key: impl Fn(usize) -> Option<K>) {
        let mut first_indices = HashMap::new();
        for index in 0..self.0.len() {
            if let Some(key) = get_key(index) {
                self.join_pair(index, *first_indices.entry(key).or_insert(index));
            }
        }
    }
}
