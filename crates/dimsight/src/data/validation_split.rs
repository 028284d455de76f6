//! The automatic validation split, for datasets that have none.

use std::collections::{BTreeMap, HashMap, HashSet};

use rand::seq::SliceRandom;
use rayon::prelude::*;

use super::dataset::Group;
use super::disjoint_sets::DisjointSets;
use super::{Dataset, near_duplicates};
use crate::random::{self, Rng};
use crate::text::natural_sort_key;

const VALIDATION_FRACTION: f64 = 0.1;
const MAX_VALIDATION_IMAGES: f64 = 2000.0;
/// The minimum number of groups in a class for one complete group to be held out.
const MIN_GROUP_COUNT: usize = 3;
/// Up to this many equal frames are treated as copies, however little detail they have.
const MAX_COPY_COUNT: usize = 3;

/// Splits `dataset` into training and validation images, stratified by class.
pub(super) fn split_validation(dataset: &Dataset, seed: u64) -> (Dataset, Dataset) {
    let content_hashes: Vec<u64> =
        (0..dataset.len()).into_par_iter().map(|index| dataset.content_hash(index)).collect();
    let (copy_keys, mut related_sets) = (compute_copy_keys(dataset), DisjointSets::new(dataset.len()));
    related_sets.join_by_key(|index| dataset.group(index).map(Ok).or(copy_keys[index].map(Err)));
    let explicit_groups = Partition::new(&mut related_sets);
    related_sets.join_by_key(|index| copy_keys[index]);
    near_duplicates::find_related_pairs(dataset, |left, right| {
        if copy_keys[left].is_some() && copy_keys[right].is_some() {
            related_sets.join_pair(left, right);
        }
    });
    let duplicate_groups = Partition::new(&mut related_sets);

    let mut classes = vec![Vec::new(); dataset.classes().len()];
    (0..dataset.len()).for_each(|index| classes[dataset.label(index)].push(index));
    let mut classes: Vec<_> = classes.into_iter().enumerate().collect();
    // Groups may span classes, so the rarest classes are processed first.
    classes.sort_by_key(|(_, images)| images.len());
    let (fraction, is_validation) =
        (VALIDATION_FRACTION.min(MAX_VALIDATION_IMAGES / dataset.len() as f64), vec![false; dataset.len()]);
    let mut selector = ValidationSelector {
        dataset,
        copy_keys: &copy_keys,
        fraction,
        is_validation,
        remaining_counts: dataset.class_counts(),
        is_class_done: vec![false; dataset.classes().len()],
    };
    for (label, images) in classes {
        let [explicit_groups, duplicate_groups] =
            [&explicit_groups, &duplicate_groups].map(|partition| partition.group_by_class(&images, &content_hashes));
        let has_group =
            |predicate: fn(Group) -> bool| images.iter().filter_map(|&index| dataset.group(index)).any(predicate);
        let is_recorded = has_group(|group| matches!(group, Group::Recording(_)));
        let rng = &mut random::stream(seed, &[random::hash_label("hold out"), label as u64]);
        if duplicate_groups.len() >= MIN_GROUP_COUNT
            || (duplicate_groups.len() == explicit_groups.len() && !is_recorded)
        {
            let is_inferred = duplicate_groups.len() < explicit_groups.len() && !has_group(|_| true);
            selector.select_groups(duplicate_groups, is_inferred, rng);
        } else if (is_recorded && explicit_groups.len() >= MIN_GROUP_COUNT)
            || has_group(|group| matches!(group, Group::Photo(_)))
        {
            selector.select_groups(explicit_groups, false, rng);
        } else {
            (if is_recorded { explicit_groups } else { duplicate_groups })
                .into_iter()
                .for_each(|group| selector.select_recording_tail(group.class_members));
        }
        selector.is_class_done[label] = true;
    }
    // Where a group had to be divided, a validation image may have a copy in the training split.
    let training_keys: HashSet<u64> = (0..dataset.len())
        .filter(|&index| !selector.is_validation[index])
        .filter_map(|index| copy_keys[index])
        .collect();
    let is_training = |&index: &usize| {
        !selector.is_validation[index] || copy_keys[index].is_some_and(|key| training_keys.contains(&key))
    };
    let (train, validation): (Vec<_>, Vec<_>) = (0..dataset.len()).partition(is_training);
    (dataset.subset(&train), dataset.subset(&validation))
}

/// Returns a key that is equal for copies. It is `None` for nearly empty frames and gradient levels that are too
/// frequent in their class to be held out together: those are independent observations.
fn compute_copy_keys(dataset: &Dataset) -> Vec<Option<u64>> {
    let hashes: Vec<_> = (0..dataset.len()).into_par_iter().map(|index| dataset.hash_content(index)).collect();
    let (class_counts, mut repeat_counts) = (dataset.class_counts(), HashMap::<_, usize>::new());
    let get_key = |index: usize| (hashes[index].value, dataset.label(index));
    let ambiguous =
        (0..dataset.len()).filter(|&index| !hashes[index].is_distinctive || dataset.format().quantized.is_some());
    ambiguous.for_each(|index| *repeat_counts.entry(get_key(index)).or_default() += 1);
    let is_frequent = |index: usize| {
        let max_count = MAX_COPY_COUNT.max((VALIDATION_FRACTION * class_counts[dataset.label(index)] as f64) as usize);
        repeat_counts.get(&get_key(index)).is_some_and(|&count| count > max_count)
    };
    (0..dataset.len()).map(|index| (!is_frequent(index)).then_some(hashes[index].value)).collect()
}

struct Partition {
    roots: Vec<usize>,
    /// The members of each group, indexed by its root.
    members: Vec<Vec<usize>>,
}

/// A group, and its images of one class.
struct ClassGroup<'a> {
    members: &'a [usize],
    class_members: Vec<usize>,
}

impl Partition {
    fn new(related_sets: &mut DisjointSets) -> Self {
        let roots = related_sets.find_roots();
        let mut members = vec![Vec::new(); roots.len()];
        roots.iter().enumerate().for_each(|(index, &root)| members[root].push(index));
        Self { roots, members }
    }

    /// Returns the groups that contain `images`, in an order that does not depend on file names.
    fn group_by_class(&self, images: &[usize], content_hashes: &[u64]) -> Vec<ClassGroup<'_>> {
        let mut members_by_root = BTreeMap::<usize, Vec<usize>>::new();
        images.iter().for_each(|&index| members_by_root.entry(self.roots[index]).or_default().push(index));
        let mut groups: Vec<_> = members_by_root
            .into_iter()
            .map(|(root, class_members)| ClassGroup { members: &self.members[root], class_members })
            .collect();
        groups.sort_by_cached_key(|group| group.class_members.iter().map(|&index| content_hashes[index]).min());
        groups
    }
}

struct ValidationSelector<'a> {
    dataset: &'a Dataset,
    copy_keys: &'a [Option<u64>],
    fraction: f64,
    is_validation: Vec<bool>,
    /// The number of training images that remain in each class.
    remaining_counts: Vec<usize>,
    /// Whether each class has been processed.
    is_class_done: Vec<bool>,
}

impl ValidationSelector<'_> {
    /// With `is_inferred`, the groups come from similarity and may be one dominant run and a few outliers. The tail of that
    /// run is then selected.
    fn select_groups(&mut self, mut groups: Vec<ClassGroup>, is_inferred: bool, rng: &mut Rng) {
        let iter_images = || groups.iter().flat_map(|group| &group.class_members);
        let image_count = iter_images().count();
        let (target_count, mut selected_count) =
            (self.compute_quota(image_count), iter_images().filter(|&&index| self.is_validation[index]).count());
        groups.retain(|group| !self.is_validation[group.class_members[0]]);
        groups.shuffle(rng);
        for ClassGroup { members, class_members } in &groups {
            let fits_quota = selected_count < target_count
                && selected_count + class_members.len() <= target_count + target_count / 2;
            if fits_quota
                && !members.iter().any(|&index| self.is_class_done[self.dataset.label(index)])
                && self.try_select(members)
            {
                selected_count += class_members.len();
            }
        }
        if selected_count == 0 || (is_inferred && 2 * selected_count < target_count) {
            groups.retain(|group| !self.is_validation[group.class_members[0]]);
            groups.sort_by_key(|group| group.members.len());
            let is_small_enough =
                |group: &&ClassGroup| !is_inferred || 5 * group.class_members.len() <= 2 * image_count;
            let is_filled = groups.iter().filter(is_small_enough).any(|group| self.try_select(group.members));
            if let Some(largest) = groups.pop().filter(|_| is_inferred && !is_filled) {
                self.select_recording_tail(largest.class_members);
            }
        }
    }

    /// Selects the end of a recording as one block, since neighboring frames are nearly equal.
    fn select_recording_tail(&mut self, mut frames: Vec<usize>) {
        frames.sort_by_cached_key(|&index| (natural_sort_key(&self.dataset.name(index)), index));
        // Copies count once, and are held out with their original.
        let copy_keys = self.copy_keys;
        let get_key = |index: usize| copy_keys[index].ok_or(index);
        let mut seen = HashSet::new();
        let keys: Vec<_> = frames.iter().map(|&index| get_key(index)).filter(|&key| seen.insert(key)).collect();
        let held_keys: HashSet<_> = keys[keys.len() - self.compute_quota(keys.len())..].iter().collect();
        frames.retain(|&index| held_keys.contains(&get_key(index)));
        self.try_select(&frames);
    }

    /// Selects `images` and returns true, unless that would leave a class without training images.
    fn try_select(&mut self, images: &[usize]) -> bool {
        let mut selected_counts = HashMap::<usize, usize>::new();
        let unselected = images.iter().filter(|&&index| !self.is_validation[index]);
        unselected.for_each(|&index| *selected_counts.entry(self.dataset.label(index)).or_default() += 1);
        let keeps_every_class = selected_counts.iter().all(|(&label, &count)| count < self.remaining_counts[label]);
        if keeps_every_class {
            selected_counts.into_iter().for_each(|(label, count)| self.remaining_counts[label] -= count);
            images.iter().for_each(|&index| self.is_validation[index] = true);
        }
        keeps_every_class
    }

    /// Returns how many of `image_count` images to hold out: at least one, but never all.
    fn compute_quota(&self, image_count: usize) -> usize {
        ((image_count as f64 * self.fraction).round() as usize).max(1).min(image_count.saturating_sub(1))
    }
}
