//! Deterministic subsets of a dataset, which bound the cost of the decisions around a run.

use crate::data::Dataset;

fn select_evenly(indices: &[usize], max_count: usize) -> impl Iterator<Item = usize> {
    let count = indices.len().min(max_count);
    (0..count).map(move |step| indices[step * indices.len() / count])
}

/// Returns at most `max_count` images, in about the proportions of their classes.
pub(super) fn sample_evenly(dataset: &Dataset, max_count: usize) -> Dataset {
    dataset.subset(&select_evenly(&sort_by_class(dataset), max_count).collect::<Vec<_>>())
}

/// Returns at most `max_class_size` images of each class.
pub(super) fn sample_each_class(dataset: &Dataset, max_class_size: usize) -> Dataset {
    let indices = sort_by_class(dataset);
    let classes = indices.chunk_by(|&a, &b| dataset.label(a) == dataset.label(b));
    dataset.subset(&classes.flat_map(|class| select_evenly(class, max_class_size)).collect::<Vec<_>>())
}

fn sort_by_class(dataset: &Dataset) -> Vec<usize> {
    let mut indices: Vec<_> = (0..dataset.len()).collect();
    indices.sort_by_key(|&index| dataset.label(index));
    indices
}
