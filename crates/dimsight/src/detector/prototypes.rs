//! The cosine similarity of a frame's features to those of the training images, which is low for unknown objects.

use std::collections::BTreeMap;

use dimsight_nn::{Graph, Node, Op};
use serde::{Deserialize, Serialize};

use super::subspace::fit_subspace;

/// Fewer features have too few directions to tell unknown objects apart. With more, integer sums could overflow.
const FEATURE_COUNTS: std::ops::RangeInclusive<usize> = 8..=4096;
const MIN_CLUSTER_SIZE: usize = 15;
const MIN_FRAMES_PER_DIMENSION: usize = 3;
/// One prototype for each class is replaced by a subspace of this rank if they exceed this size.
const COMPACT_RANK: usize = 8;
const MAX_COMPACT_BYTES: usize = 2048;
const CLUSTERING_ITERATIONS: usize = 5;
/// The fraction of held-out frames that the threshold flags.
const FLAGGED_FRACTION: f64 = 0.05;
/// With fewer held-out frames, their lowest scores are too noisy to be the threshold alone.
const MIN_COUNT_FOR_QUANTILE: usize = 60;

/// Returns the node that produces the features: the vector that the last linear layer reads.
pub(crate) fn find_feature_node(graph: &Graph) -> Option<&Node> {
    let head = graph.output_node();
    let is_suitable = matches!(head.op, Op::Linear { .. })
        && head.input_shape.pixel_count() == 1
        && FEATURE_COUNTS.contains(&head.input_shape.channels);
    graph.find_producer(head.inputs[0]).filter(|_| is_suitable)
}

/// The score of the features `f` is the maximum of `max(v · f, 0)² / (f · f)` over the vectors `v`. For a subspace, it is
/// the sum of `(v · f)² / (f · f)`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Prototypes {
    /// The mean directions of one or more clusters of features in each class, or an orthogonal basis. All have the same
    /// norm, apart from rounding.
    pub vectors: Vec<Vec<i8>>,
    #[serde(default)]
    pub is_subspace: bool,
    /// A frame with a lower score is flagged.
    pub min_score: u32,
}

/// The kind and the number of the vectors of [`Prototypes`].
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum PrototypeLayout {
    Clusters { max_per_class: usize },
    Subspace { max_rank: usize },
}

impl PrototypeLayout {
    /// Returns the layout for a microcontroller, whose flash is better spent on weights.
    pub fn select_compact(class_count: usize, feature_count: usize) -> Self {
        if class_count > COMPACT_RANK && class_count * feature_count > MAX_COMPACT_BYTES {
            Self::Subspace { max_rank: COMPACT_RANK }
        } else {
            Self::Clusters { max_per_class: 1 }
        }
    }

    pub fn count_max_vectors(self, class_count: usize) -> usize {
        match self {
            Self::Clusters { max_per_class } => class_count * max_per_class,
            Self::Subspace { max_rank } => max_rank,
        }
    }
}

impl Prototypes {
    /// `training` has the label and the features of each frame. Neither it nor `held_out` may be empty.
    pub(crate) fn fit(training: &[(usize, &[f32])], held_out: &[&[f32]], layout: PrototypeLayout) -> Self {
        let mut classes = BTreeMap::<usize, Vec<_>>::new();
        training
            .iter()
            .for_each(|&(label, features)| classes.entry(label).or_default().push(normalize_vector(features)));
        let directions: Vec<_> = match layout {
            PrototypeLayout::Clusters { max_per_class } => {
                let count_clusters = |points: &Vec<_>| (points.len() / MIN_CLUSTER_SIZE).clamp(1, max_per_class);
                classes.values().flat_map(|points| cluster_directions(points, count_clusters(points))).collect()
            }
            PrototypeLayout::Subspace { max_rank } => {
                fit_subspace(classes.values(), (training.len() / MIN_FRAMES_PER_DIMENSION).clamp(1, max_rank))
            }
        };
        let max_magnitude = directions.iter().flatten().fold(f32::MIN_POSITIVE, |max, value| value.abs().max(max));
        let quantize_vector = |direction: &Vec<f32>| {
            direction.iter().map(|value| (value / max_magnitude * 127.0).round() as i8).collect()
        };
        let prototypes = Self {
            vectors: directions.iter().map(quantize_vector).collect(),
            is_subspace: matches!(layout, PrototypeLayout::Subspace { .. }),
            min_score: 0,
        };
        let scores = held_out.iter().map(|features| prototypes.compute_score(features)).collect();
        Self { min_score: select_threshold(scores) as u32, ..prototypes }
    }

    fn compute_score(&self, features: &[f32]) -> f32 {
        let [squared_dot, squared_norm] = self.compute_score_terms(features);
        squared_dot / squared_norm.max(f32::MIN_POSITIVE)
    }

    fn compute_score_terms(&self, features: &[f32]) -> [f32; 2] {
        let project = |vector: &Vec<i8>| {
            vector.iter().zip(features).map(|(&weight, value)| f32::from(weight) * value).sum::<f32>()
        };
        let dots = self.vectors.iter().map(project);
        let squared_dot =
            if self.is_subspace { dots.map(|dot| dot * dot).sum() } else { dots.fold(0.0, f32::max).powi(2) };
        [squared_dot, compute_dot(features, features)]
    }

    pub(crate) fn are_far_from(&self, features: &[f32]) -> bool {
        let [squared_dot, squared_norm] = self.compute_score_terms(features);
        squared_dot < self.min_score as f32 * squared_norm
    }
}

fn compute_dot(left: &[f32], right: &[f32]) -> f32 {
    left.iter().zip(right).map(|(left, right)| left * right).sum()
}

fn normalize_vector(vector: &[f32]) -> Vec<f32> {
    let norm = compute_dot(vector, vector).sqrt().max(f32::MIN_POSITIVE);
    vector.iter().map(|value| value / norm).collect()
}

/// Returns the centers that spherical k-means finds among the unit vectors `points`.
fn cluster_directions(points: &[Vec<f32>], cluster_count: usize) -> Vec<Vec<f32>> {
    let mut centers: Vec<_> =
        (0..cluster_count).map(|index| points[index * points.len() / cluster_count].clone()).collect();
    for _ in 0..CLUSTERING_ITERATIONS {
        let mut sums = vec![vec![0.0; points[0].len()]; cluster_count];
        for point in points {
            let similarities = centers.iter().map(|center| compute_dot(center, point)).zip(&mut sums);
            let (_, sum) = similarities.max_by(|a, b| a.0.total_cmp(&b.0)).expect("there is a cluster");
            sum.iter_mut().zip(point).for_each(|(sum, value)| *sum += value);
        }
        centers = sums.iter().map(|sum| normalize_vector(sum)).collect();
    }
    centers
}

/// A new score falls below the k-th lowest of n scores with probability k / (n + 1).
fn select_threshold(mut scores: Vec<f32>) -> f32 {
    scores.sort_by(f32::total_cmp);
    let count = scores.len();
    let quantile = scores[((FLAGGED_FRACTION * (count + 1) as f64) as usize).saturating_sub(1)];
    if count >= MIN_COUNT_FOR_QUANTILE {
        return quantile;
    }
    let mean = scores.iter().sum::<f32>() / count as f32;
    let std = (scores.iter().map(|score| (score - mean).powi(2)).sum::<f32>() / count as f32).sqrt();
    quantile.min(mean - 2.5 * std)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn threshold_flags_one_in_twenty_held_out_scores() {
        assert_eq!(select_threshold((1..200u8).rev().map(f32::from).collect()), 10.0);
    }

    #[test]
    fn clustering_separates_two_directions() {
        let points = [[1.0, 0.1], [1.0, -0.1], [0.1, 1.0], [-0.1, 1.0]].map(|point| normalize_vector(&point));
        assert_eq!(cluster_directions(&points, 2), [[1.0, 0.0], [0.0, 1.0]]);
    }

    #[test]
    fn subspace_accepts_any_mixture_of_training_features() {
        let training: Vec<(usize, &[f32])> = [(0, &[2.0, 0.0, 0.0][..]), (1, &[1.0, 1.0, 0.0])].repeat(3);
        let subspace = Prototypes::fit(&training, &[&[4.0, 0.0, 1.0]], PrototypeLayout::Subspace { max_rank: 8 });
        assert!(!subspace.are_far_from(&[-1.0, 5.0, 1.0]) && subspace.are_far_from(&[1.0, 1.0, 1.0]));
    }

    #[test]
    fn only_features_of_another_direction_are_far() {
        let training: [(usize, &[f32]); 3] = [(0, &[2.0, 0.0, 0.0]), (0, &[9.0, 0.0, 0.0]), (1, &[0.0, 1.0, 0.0])];
        let prototypes =
            Prototypes::fit(&training, &[&[4.0, 3.0, 0.0]], PrototypeLayout::Clusters { max_per_class: 4 });
        assert_eq!(prototypes.vectors, [[127, 0, 0], [0, 127, 0]]);
        assert_eq!(prototypes.min_score, 127 * 127 * 16 / 25);
        assert!(!prototypes.are_far_from(&[1.0, 50.0, 1.0]));
        assert!(prototypes.are_far_from(&[1.0, 1.0, 1.0]) && prototypes.are_far_from(&[-1.0, 0.0, 0.0]));
    }
}
