//! Normalization and ordering of class names.

use std::collections::{BTreeMap, HashMap, HashSet};

use unicode_normalization::UnicodeNormalization;

use crate::error::{Error, Result};
use crate::text;

/// Replaces `Cat`, `cat` and `CAT.` by their most frequent spelling. Single letters are case-sensitive.
pub(super) fn normalize_spellings(mut names: Vec<&mut String>) {
    let mut counts = BTreeMap::<String, usize>::new();
    names.iter().for_each(|name| *counts.entry(name.to_string()).or_default() += 1);
    let compute_key = |name: &str| {
        let normalized: String =
            name.split_whitespace().collect::<Vec<_>>().join(" ").trim_end_matches('.').nfkc().collect();
        if normalized.chars().count() > 1 || normalized.parse::<u8>().is_ok() {
            normalized.to_lowercase()
        } else {
            text::normalize_nfc(name)
        }
    };
    let mut preferred_spellings = HashMap::<String, (usize, &String)>::new();
    for (name, &count) in &counts {
        let best = preferred_spellings.entry(compute_key(name)).or_insert((count, name));
        *best = (count, name).max(*best);
    }
    if preferred_spellings.len() < counts.len() {
        names.iter_mut().for_each(|name| name.clone_from(preferred_spellings[&compute_key(name)].1));
    }
}

pub(super) fn check_distinct(classes: &[String]) -> Result<()> {
    let mut seen = HashSet::new();
    match classes.iter().find(|&name| !seen.insert(name)) {
        Some(name) => Err(Error::invalid_data(format!("class '{name}' is listed twice; use distinct class names"))),
        None => Ok(()),
    }
}

/// Returns the classes and the class index of each of `names`. Classes in `order` come first, then integers by value,
/// then other names.
pub(super) fn assign_class_indices<'a>(
    names: impl Iterator<Item = &'a String> + Clone,
    order: &'a [String],
) -> (Vec<String>, Vec<usize>) {
    let listed: HashSet<_> = order.iter().collect();
    let mut others = Vec::from_iter(names.clone().filter(|name| !listed.contains(name)).collect::<HashSet<_>>());
    others.sort_by_key(|&name| (name.parse().unwrap_or(i64::MAX), name));
    let classes: Vec<_> = order.iter().chain(others).collect();
    let indices: HashMap<_, _> = classes.iter().copied().zip(0..).collect();
    (classes.into_iter().cloned().collect(), names.map(|name| indices[name]).collect())
}

/// Returns the entry of `classes` for each of the integer `labels`, if some are not class names but all have one meaning.
///
/// If the classes are integers too, equal values match, as `7` and `07` do. If none is, the labels are indices, provided
/// that they include 0: otherwise they could be counted from 1.
pub(super) fn match_class_numbers(labels: &[String], classes: &[String]) -> Option<Vec<String>> {
    let parse_integer = |name: &String| name.trim_end_matches(".0").parse::<usize>().ok();
    let numbers: Vec<_> = labels.iter().map(parse_integer).collect::<Option<_>>()?;
    let mut classes_by_number = HashMap::new();
    for (number, class) in classes.iter().filter_map(|class| Some((parse_integer(class)?, class))) {
        classes_by_number.insert(number, class).is_none().then_some(())?;
    }
    let are_indices = classes_by_number.is_empty() && numbers.contains(&0);
    let find_class =
        |number: &usize| if are_indices { classes.get(*number) } else { classes_by_number.get(number).copied() };
    numbers.iter().map(|number| find_class(number).cloned()).collect::<Option<Vec<_>>>().filter(|names| names != labels)
}
