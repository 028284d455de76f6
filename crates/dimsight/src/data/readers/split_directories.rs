//! Detection of split directories. A keyword in a name is not sufficient: `train` and `test_tube` may be classes.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use crate::data::paths::list_intermediate_directories;
use crate::data::split::{Split, get_qualifiers, split_words};
use crate::error::{Error, Result};

/// Directories that lie beside splits, and are neither a split nor a class.
const UNLABELED_NAMES: [&str; 15] = [
    "unlabeled",
    "unlabelled",
    "pred",
    "predict",
    "prediction",
    "inference",
    "holdout",
    "heldout",
    "extra",
    "samples",
    "examples",
    "previews",
    "figures",
    "docs",
    "assets",
];

/// The split and the remaining directories of one file.
pub(crate) struct Location {
    /// `None` for a file outside the split directories of a tree that has some.
    pub split: Option<Split>,
    /// The file's directories that name no split: its class, then its recording.
    pub directories: Vec<String>,
}

pub(crate) struct SplitTree {
    /// One for each file.
    pub locations: Vec<Location>,
    /// The names of each split's directories.
    pub names: BTreeMap<Split, BTreeSet<String>>,
}

/// Sibling directories by name, each with the names of its subdirectories.
type Siblings<'a> = BTreeMap<&'a str, BTreeSet<&'a str>>;

impl SplitTree {
    /// Finds `SPLIT/CLASS`, also inside directories that contain the complete tree, and `CLASS/SPLIT`.
    pub fn detect(root: &Path, files: &[impl AsRef<Path>]) -> Result<Self> {
        let paths: Vec<_> = files.iter().map(|file| list_intermediate_directories(root, file.as_ref())).collect();
        let common = find_common_prefix(paths.iter().map(Vec::as_slice).filter(|path| !path.is_empty())).to_vec();
        let depth = common.len();
        let siblings = list_siblings(&paths, depth);
        let mut tree = Self { locations: Vec::with_capacity(paths.len()), names: BTreeMap::new() };
        if are_splits(&siblings) {
            tree.add_outer_splits(&paths, depth, &siblings);
        } else if let Some(depth) = (0..depth).rfind(|&index| {
            Split::find_in_name(&common[index]).is_some() && (index + 1 < depth || !siblings.is_empty())
        }) {
            for path in &paths {
                tree.add_file(path.get(depth), path.get(depth + 1..).unwrap_or_default());
            }
        } else if has_inner_splits(root, &paths, depth)? {
            for path in &paths {
                tree.add_file(path.get(depth + 1), path.get(depth..=depth).unwrap_or_default());
            }
        } else {
            let create_location = |directories| Location { split: Some(Split::All), directories };
            tree.locations.extend(paths.into_iter().map(create_location));
        }
        tree.check_overlap(root).map(|()| tree)
    }

    fn add_file(&mut self, split_directory: Option<&String>, directories: &[String]) {
        let split = split_directory.and_then(|name| Split::find_in_name(name));
        if let Some((split, name)) = split.zip(split_directory) {
            self.names.entry(split).or_default().insert(name.clone());
        }
        self.locations.push(Location { split, directories: directories.to_vec() });
    }

    fn add_outer_splits(&mut self, paths: &[Vec<String>], depth: usize, siblings: &Siblings) {
        let has_training_directory = siblings.keys().any(|name| Split::find_in_name(name) == Some(Split::Train));
        let has_loose_classes = !has_training_directory && repeats_siblings(siblings);
        for path in paths {
            match path.get(depth..).unwrap_or_default() {
                rest @ [class, ..] if has_loose_classes && Split::find_in_name(class).is_none() => {
                    self.locations.push(Location { split: Some(Split::Train), directories: rest.to_vec() });
                }
                // Unpacking an archive often repeats its name, as in seg_train/seg_train/CLASS.
                [outer, inner, rest @ ..]
                    if siblings[outer.as_str()].len() == 1
                        && Split::find_in_name(inner) == Split::find_in_name(outer) =>
                {
                    self.add_file(Some(outer), rest);
                }
                [outer, rest @ ..] => self.add_file(Some(outer), rest),
                [] => self.add_file(None, &[]),
            }
        }
    }

    /// Fails if a directory such as `trainval` is beside `val`, whose images it also contains.
    fn check_overlap(&self, root: &Path) -> Result<()> {
        let includes_validation = |name: &&String| {
            split_words(name).iter().any(|word| word == "trainval" || Split::from_name(word) == Some(Split::Validation))
        };
        let union = self.names.get(&Split::Train).and_then(|names| names.iter().find(includes_validation));
        match union.zip(self.names.get(&Split::Validation).and_then(BTreeSet::first)) {
            Some((union, validation)) => Err(Error::invalid_file(
                root,
                format!("the split directories {union} and {validation} overlap; remove one"),
            )),
            None => Ok(()),
        }
    }

    /// Names the directories that are merged into one split, as in `; the test split is eval and test`.
    pub fn describe_merges(&self) -> String {
        let merged = self.names.iter().filter(|(_, names)| names.len() > 1);
        let describe = |(split, names): (&Split, &BTreeSet<String>)| {
            format!("; the {} split is {:.200}", split.name(), Vec::from_iter(names.iter().cloned()).join(" and "))
        };
        merged.map(describe).collect()
    }
}

fn find_common_prefix<'a>(paths: impl Iterator<Item = &'a [String]>) -> &'a [String] {
    let shorten = |prefix: &'a [String], path: &'a [String]| {
        &prefix[..prefix.iter().zip(path).take_while(|(left, right)| left == right).count()]
    };
    paths.reduce(shorten).unwrap_or_default()
}

fn list_siblings<'a>(paths: impl IntoIterator<Item = &'a Vec<String>>, depth: usize) -> Siblings<'a> {
    let mut siblings = Siblings::new();
    for path in paths.into_iter().filter(|path| path.len() > depth) {
        siblings.entry(&path[depth]).or_default().extend(path.get(depth + 1).map(String::as_str));
    }
    siblings
}

/// Returns whether the directories at `depth` are classes that contain splits. Fails if they are complete datasets.
fn has_inner_splits(root: &Path, paths: &[Vec<String>], depth: usize) -> Result<bool> {
    let mut parents = BTreeMap::<_, Vec<_>>::new();
    for path in paths.iter().filter(|path| path.len() > depth + 1) {
        parents.entry(&path[..=depth]).or_default().push(path);
    }
    let mut has_splits = false;
    for (parent, paths) in parents {
        let siblings = list_siblings(paths, depth + 1);
        // Recordings may be called test1 and test2.
        if siblings.keys().any(|name| Split::find_in_name(name) == Some(Split::Train)) && are_splits(&siblings) {
            if siblings.values().any(|children| !children.is_empty()) {
                let message =
                    format!("{} has split directories that contain classes; pass that directory", parent.join("/"));
                return Err(Error::invalid_file(root, message));
            }
            has_splits = true;
        }
    }
    Ok(has_splits)
}

/// Returns whether a directory with a keyword holds its siblings' names, as `test/cat` beside `cat` does.
fn repeats_siblings(siblings: &Siblings) -> bool {
    let is_class = |child: &&str| Split::find_in_name(child).is_none() && siblings.contains_key(child);
    siblings.iter().any(|(name, children)| Split::find_in_name(name).is_some() && children.iter().any(is_class))
}

/// Returns whether the siblings that have a keyword are splits.
fn are_splits(siblings: &Siblings) -> bool {
    // The comparison of pairs is quadratic, and no dataset has more split directories than this.
    const MAX_COMPARED: usize = 256;
    let is_unlabeled = |name: &str| split_words(name).last().is_some_and(|word| UNLABELED_NAMES.contains(&&**word));
    let candidates: Vec<_> = siblings.iter().filter_map(|(name, children)| Candidate::new(name, children)).collect();
    let others: Vec<_> = siblings.iter().filter(|(name, _)| Split::find_in_name(name).is_none()).collect();
    let class_count = others.iter().filter(|(name, _)| !is_unlabeled(name)).count();
    let other_children: BTreeSet<_> = others.iter().flat_map(|(_, children)| *children).collect();
    let is_split_pair = |left: &Candidate, right: &Candidate| {
        let nested_count = [left, right].iter().filter(|candidate| !candidate.children.is_empty()).count();
        let shared_children = || left.children.intersection(right.children);
        if left.qualifiers == right.qualifiers {
            // These are splits, as in train and eval or seg_train and seg_test, unless they are two of many classes.
            nested_count > 0 || class_count <= candidates.len()
        } else if left.split == right.split {
            // These are classes, as in passenger_train and freight_train.
            false
        } else if class_count > 0 {
            shared_children().filter(|child| !other_children.contains(child)).count() >= 2
        } else {
            // train and public_test are splits, but train and test_tube are not.
            nested_count == 1 || shared_children().next().is_some() || (left.ends_in_keyword && right.ends_in_keyword)
        }
    };
    let compared = &candidates[..candidates.len().min(MAX_COMPARED)];
    let mut pairs =
        compared.iter().enumerate().flat_map(|(index, left)| compared[..index].iter().map(move |right| (left, right)));
    let is_lone_training_split = class_count == 0
        && !others.is_empty()
        && matches!(&candidates[..], [only] if only.split == Split::Train && only.ends_in_keyword);
    pairs.any(|(left, right)| is_split_pair(left, right)) || repeats_siblings(siblings) || is_lone_training_split
}

/// A directory with a split keyword in its name.
struct Candidate<'a> {
    split: Split,
    qualifiers: Vec<String>,
    ends_in_keyword: bool,
    children: &'a BTreeSet<&'a str>,
}

impl<'a> Candidate<'a> {
    fn new(name: &str, children: &'a BTreeSet<&'a str>) -> Option<Self> {
        let split = Split::find_in_name(name)?;
        // A single letter is a part or a version, as in trainA and test_v2.
        let last_word = split_words(name).into_iter().rfind(|word| word.len() > 1);
        let ends_in_keyword = last_word.is_some_and(|word| Split::from_name(&word).is_some());
        Some(Self { split, qualifiers: get_qualifiers(name), ends_in_keyword, children })
    }
}
