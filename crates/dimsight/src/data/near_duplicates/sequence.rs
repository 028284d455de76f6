//! Detection of unnamed recordings: runs of consecutive frames that are more similar than random pairs.

use std::path::Path;

use rand::RngExt as _;
use rayon::prelude::*;

use super::signature::ImageSignature;
use crate::data::Dataset;
use crate::random;
use crate::text::natural_sort_key;

/// The number of random frames of its class that each frame is compared with.
const REFERENCE_COUNT: usize = 4;
const MIN_FRAME_COUNT: usize = 6;
/// Times the square root of the step count, this is about four standard errors of [`Sequence::compute_excess`] in a
/// shuffled class.
const SIGNIFICANT_EXCESS: f32 = 1.4;
/// The excess per step above which a class of any size is a sequence, if the complete dataset's excess is significant.
const LARGE_EXCESS: f32 = 0.15;
/// The number of frames before and after a step that decide whether a recording ends there.
const WINDOW_RADIUS: usize = 3;

type Metric = fn(&ImageSignature, &ImageSignature) -> f32;

/// Calls `join_pair` with consecutive frames of one recording. Frames that have a group already are not considered.
pub(super) fn find_consecutive_pairs(
    dataset: &Dataset,
    signatures: &[ImageSignature],
    mut join_pair: impl FnMut(usize, usize),
) {
    let mut classes = vec![Vec::new(); dataset.classes().len()];
    (0..dataset.len())
        .filter(|&index| dataset.group(index).is_none())
        .for_each(|index| classes[dataset.label(index)].push(index));
    classes.retain(|indices| indices.len() >= MIN_FRAME_COUNT);
    let metrics: [Metric; 2] = [ImageSignature::compute_value_distance, ImageSignature::compute_shape_distance];
    let orders = list_orders(dataset, classes);
    let candidates = orders.iter().flat_map(|classes| {
        metrics.map(|metric| {
            Vec::from_par_iter(classes.par_iter().map(|frames| Sequence::new(frames, signatures, metric)))
        })
    });
    let sum_excess = |sequences: &[Sequence]| sequences.iter().map(Sequence::compute_excess).sum::<f32>();
    let sequences = candidates.max_by(|left, right| sum_excess(left).total_cmp(&sum_excess(right))).unwrap_or_default();
    let is_significant = |excess: f32, step_count: usize| excess > SIGNIFICANT_EXCESS * (step_count as f32).sqrt();
    let is_video = is_significant(sum_excess(&sequences), sequences.iter().map(|class| class.steps.len()).sum());
    for sequence in &sequences {
        let (excess, step_count) = (sequence.compute_excess(), sequence.steps.len());
        if is_significant(excess, step_count) || (is_video && excess > LARGE_EXCESS * step_count as f32) {
            sequence.join_recordings(&mut join_pair);
        }
    }
}

/// Returns the distinct orders that may be temporal: as listed, by name, and by reversed name parts (`0001_left`).
fn list_orders(dataset: &Dataset, listed: Vec<Vec<usize>>) -> Vec<Vec<Vec<usize>>> {
    let sort_by_name = |is_reversed: bool| {
        let get_key = |path: &Path| {
            let mut parts = natural_sort_key(&path.file_name().unwrap_or_default().to_string_lossy());
            if is_reversed {
                parts.reverse();
            }
            (path.parent().map(Path::to_path_buf), parts)
        };
        let sort_class = |indices: &Vec<usize>| {
            let get_path = |index: usize| dataset.locate_image(index).0;
            let mut files: Vec<_> =
                indices.chunk_by(|&left, &right| std::ptr::eq(get_path(left), get_path(right))).collect();
            files.sort_by_cached_key(|rows| get_key(get_path(rows[0])));
            files.concat()
        };
        Vec::from_par_iter(listed.par_iter().map(sort_class))
    };
    let mut orders = vec![sort_by_name(true), sort_by_name(false), listed];
    orders.dedup();
    orders
}

/// One class in one order.
struct Sequence<'a> {
    frames: &'a [usize],
    signatures: &'a [ImageSignature],
    metric: Metric,
    /// The distance from each frame to the next.
    steps: Vec<f32>,
    /// The distances from the same frames to random ones.
    references: Vec<[f32; REFERENCE_COUNT]>,
}

impl<'a> Sequence<'a> {
    fn new(frames: &'a [usize], signatures: &'a [ImageSignature], metric: Metric) -> Self {
        let mut rng = random::stream(signatures[frames[0]].class.into(), &[random::hash_label("sequence")]);
        let measure_distances = |rank: usize| {
            let get_distance =
                |offset| metric(&signatures[frames[rank]], &signatures[frames[(rank + offset) % frames.len()]]);
            (get_distance(1), std::array::from_fn(|_| get_distance(rng.random_range(2..frames.len()))))
        };
        let (steps, references) = (0..frames.len() - 1).map(measure_distances).unzip();
        Self { frames, signatures, metric, steps, references }
    }

    /// Returns the number of steps that are shorter than a random pair's distance, minus the half that chance gives.
    fn compute_excess(&self) -> f32 {
        let comparisons = self.steps.iter().zip(&self.references).flat_map(|(step, references)| {
            references.map(|reference| i64::from(*step < reference) - i64::from(*step > reference))
        });
        comparisons.sum::<i64>() as f32 / (2 * REFERENCE_COUNT) as f32
    }

    /// A recording ends at a step that is nearer to an unrelated pair's distance than to the steps around it. Noise
    /// alone can do that, so the mean distance across the step must agree, and peak there.
    fn join_recordings(&self, join_pair: &mut impl FnMut(usize, usize)) {
        let (unrelated, step_count) = (compute_quantile(self.references.as_flattened(), 0.6), self.steps.len());
        let get_window = |rank: usize, radius: usize| rank.saturating_sub(radius)..step_count.min(rank + radius + 1);
        let gaps: Vec<_> = (0..step_count).into_par_iter().map(|rank| self.measure_gap(rank)).collect();
        for (rank, (&step, &gap)) in self.steps.iter().zip(&gaps).enumerate() {
            let threshold = unrelated.midpoint(compute_quantile(&self.steps[get_window(rank, WINDOW_RADIUS)], 0.4));
            if step.min(gap) <= threshold || gaps[get_window(rank, 1)].iter().any(|&other| other > gap) {
                join_pair(self.frames[rank], self.frames[rank + 1]);
            }
        }
    }

    /// Returns the mean distance between the frames just before a step and those just after it.
    fn measure_gap(&self, rank: usize) -> f32 {
        let (before, after) = self.frames.split_at(rank + 1);
        let (before, after) =
            (&before[before.len().saturating_sub(WINDOW_RADIUS)..], &after[..after.len().min(WINDOW_RADIUS)]);
        let pairs = before.iter().flat_map(|&left| after.iter().map(move |&right| (left, right)));
        let distances = pairs.map(|(left, right)| (self.metric)(&self.signatures[left], &self.signatures[right]));
        distances.sum::<f32>() / (before.len() * after.len()) as f32
    }
}

fn compute_quantile(values: &[f32], fraction: f32) -> f32 {
    *values.to_vec().select_nth_unstable_by((fraction * values.len() as f32) as usize, f32::total_cmp).1
}
