//! Columns such as `subject` and `location`, whose rows of equal value the automatic split keeps together.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::hash::Hash;

use crate::data::dataset::Group;
use crate::data::disjoint_sets::DisjointSets;
use crate::text::fold_case;

/// In order of priority: subject, location, session and device.
const COLUMN_NAMES: [&str; 19] = [
    "group",
    "patient",
    "subject",
    "participant",
    "person",
    "user",
    "lesion",
    "location",
    "site",
    "hospital",
    "room",
    "scene",
    "session",
    "recording",
    "video",
    "clip",
    "sequence",
    "seq",
    "camera",
];
const NAME_SUFFIXES: [&str; 10] = ["", "s", "id", "ids", "name", "no", "num", "number", "idx", "index"];
/// The automatic split divides the groups of a class that has fewer.
const MIN_GROUPS_PER_CLASS: usize = 3;

pub(crate) struct GroupColumn {
    pub name: String,
    /// One for each row. An empty value joins no other row.
    pub values: Vec<String>,
}

#[derive(Default)]
pub(crate) struct Grouping {
    /// One for each row, or empty if no column is used.
    pub groups: Vec<Option<Group>>,
    column_names: Vec<String>,
}

/// Returns the entry of [`COLUMN_NAMES`] that `name` spells, as `Patient ID` and `patient_id` do, and its index.
fn parse_column_name(name: &str) -> Option<(usize, &'static str)> {
    let name = name.to_lowercase().replace(|character: char| !character.is_alphanumeric(), "");
    let is_match = |base: &str| name.strip_prefix(base).is_some_and(|suffix| NAME_SUFFIXES.contains(&suffix));
    COLUMN_NAMES.into_iter().enumerate().find(|(_, base)| is_match(base))
}

pub(crate) fn is_group_column(name: &str) -> bool {
    parse_column_name(name).is_some()
}

/// Returns whether the column can only hold groups. `scene` or `subject` may also be the label.
pub(crate) fn is_explicit_group_column(name: &str) -> bool {
    matches!(parse_column_name(name), Some((_, "group" | "recording" | "video")))
}

impl Grouping {
    /// Joins rows that share a value in any column, but omits a column that would leave too few groups to hold one
    /// out, as `camera` does when every camera shows every `subject`. A column called `group` is used alone.
    pub fn select<L: Hash + Eq>(columns: &[GroupColumn], labels: &[L]) -> Self {
        let mut candidates: Vec<_> = columns.iter().filter_map(Candidate::new).collect();
        candidates.sort_by_key(|candidate| candidate.priority);
        if candidates.first().is_some_and(|candidate| candidate.priority == 0) {
            candidates.truncate(1);
        }
        let (mut sets, mut selected) = (DisjointSets::new(labels.len()), Vec::new());
        for candidate in &candidates {
            let mut joined = sets.clone();
            joined.join_by_key(|row| candidate.keys[row]);
            if has_enough_groups(&joined.find_roots(), labels) {
                sets = joined;
                selected.push(candidate);
            }
        }
        if selected.is_empty() {
            let Some(finest) = candidates.iter().rev().max_by_key(|candidate| candidate.value_count) else {
                return Self::default();
            };
            sets.join_by_key(|row| finest.keys[row]);
            selected.push(finest);
        }
        let get_group = |(row, root): (usize, usize)| {
            let has_value = selected.iter().any(|candidate| candidate.keys[row].is_some());
            has_value.then(|| Group::recording(&root.to_string()))
        };
        Self {
            groups: sets.find_roots().into_iter().enumerate().map(get_group).collect(),
            column_names: selected.iter().map(|candidate| candidate.name.into()).collect(),
        }
    }

    /// Is [`Self::select`] for rows that each yield their column names and values.
    pub fn from_rows<'a, L: Hash + Eq>(
        rows: impl Iterator<Item = impl Iterator<Item = (&'a String, &'a String)>>,
        labels: &[L],
    ) -> Self {
        let mut columns = BTreeMap::<&String, Vec<String>>::new();
        for (index, row) in rows.enumerate() {
            for (name, value) in row {
                columns.entry(name).or_insert_with(|| vec![String::new(); labels.len()])[index].clone_from(value);
            }
        }
        let columns = columns.into_iter().map(|(name, values)| GroupColumn { name: name.clone(), values });
        Self::select(&Vec::from_iter(columns), labels)
    }

    /// Returns the end of a layout description, such as `; grouped by subject and site`, or an empty string.
    pub fn describe(&self) -> String {
        if self.column_names.is_empty() {
            return String::new();
        }
        format!("; grouped by {}", self.column_names.join(" and "))
    }
}

struct Candidate<'a> {
    name: &'a str,
    priority: usize,
    /// Each row's index among the distinct values.
    keys: Vec<Option<usize>>,
    value_count: usize,
}

impl<'a> Candidate<'a> {
    /// Returns `None` for a column whose values are all distinct or all equal. A constant `recording` column is kept,
    /// since its frames must be held out as a block.
    fn new(GroupColumn { name, values }: &'a GroupColumn) -> Option<Self> {
        let mut indices = HashMap::new();
        let get_key = |value: &String| {
            let next_index = indices.len();
            (!value.is_empty()).then(|| *indices.entry(fold_case(value)).or_insert(next_index))
        };
        let keys: Vec<_> = values.iter().map(get_key).collect();
        let (value_count, filled_count) = (indices.len(), keys.iter().flatten().count());
        let is_constant = value_count == 1 && filled_count == keys.len() && !is_explicit_group_column(name);
        let priority = parse_column_name(name)?.0;
        (value_count < filled_count && !is_constant).then_some(Self { name, priority, keys, value_count })
    }
}

/// Returns whether at least half of the rows are in classes that can hold out a complete group.
fn has_enough_groups<L: Hash + Eq>(roots: &[usize], labels: &[L]) -> bool {
    let mut class_groups = HashMap::<_, HashSet<_>>::new();
    for (label, root) in labels.iter().zip(roots) {
        class_groups.entry(label).or_default().insert(root);
    }
    2 * labels.iter().filter(|label| class_groups[label].len() >= MIN_GROUPS_PER_CLASS).count() >= labels.len()
}
