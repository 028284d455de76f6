//! The layout with a class name at the start of each file name, as in `cat_12.jpg` and `dog.3.jpg`.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::path::{Path, PathBuf};

use super::file_entry::{FileContent, FileEntry};
use super::file_list::FileListReader;
use super::split_directories::SplitTree;
use crate::data::SkippedFile;
use crate::data::class_names::normalize_spellings;
use crate::data::paths::get_stem;
use crate::data::split::{Split, split_words};
use crate::error::{Error, Result};
use crate::formats::npy::is_npy;
use crate::image_io::find::is_image_path;

const SEPARATORS: [char; 5] = ['_', '-', '.', ' ', '('];
/// Words with which cameras and programs start a file name. [`split_words`] drops `img` and `image` by itself.
const GENERIC_WORDS: &str = "dsc dscn dscf dji gopr mvimg pxl photo photos pic pics picture frame frames shot snapshot \
    screenshot scan capture sample file vid video clip cam camera session recording whatsapp untitled rgb depth";

/// Returns `None` unless the files are in no class directories, and their names give at least two classes.
pub(crate) fn list_images(root: &Path, files: &[PathBuf]) -> Result<Option<FileListReader>> {
    let tree = SplitTree::detect(root, files)?;
    // A directory such as `cat` is a class, even if it is the only one.
    if !tree.locations.iter().flat_map(|location| &location.directories).all(|name| is_generic(name)) {
        return Ok(None);
    }
    let (mut named, mut skipped_files) = (Vec::new(), Vec::new());
    let stems: Vec<_> = files.iter().map(|file| get_stem(file)).collect();
    let labeled_splits: HashSet<_> = stems
        .iter()
        .zip(&tree.locations)
        .filter(|(stem, _)| parse_prefix(stem, 1).is_some())
        .map(|pair| pair.1.split)
        .collect();
    for ((file, stem), location) in files.iter().zip(&stems).zip(&tree.locations) {
        match location.split {
            None => skipped_files.push(SkippedFile::new(file, "not in a train, validation or test directory")),
            // Competitions number their test images.
            Some(Split::Test) if !labeled_splits.contains(&location.split) => {}
            Some(split) => named.push((split, file, stem)),
        }
    }
    // One recording is enough for a class, but a name that only one image has is no label.
    let min_file_count = if files.iter().any(|file| is_image_path(file) || is_npy(file)) { 2 } else { 1 };
    let [by_word, by_words] = [1, usize::MAX].map(|word_count| {
        let mut classes: Vec<_> =
            named.iter().map(|(.., stem)| parse_prefix(stem, word_count)).collect::<Option<_>>()?;
        normalize_spellings(classes.iter_mut().collect());
        let mut counts = HashMap::<_, usize>::new();
        classes.iter().for_each(|class| *counts.entry(class).or_default() += 1);
        (counts.len() >= 2 && counts.values().all(|&count| count >= min_file_count)).then_some(classes)
    });
    if let Some((by_word, by_words)) = by_word.as_ref().zip(by_words.as_ref()) {
        check_unambiguous(by_word, by_words).map_err(|error| error.in_file(root))?;
    }
    let Some(classes) = by_words.or(by_word) else { return Ok(None) };
    let mut splits = BTreeMap::<_, Vec<_>>::new();
    for ((split, file, _), class) in named.into_iter().zip(classes) {
        let entry = FileEntry { path: file.clone(), group: None, content: FileContent::Image { class } };
        splits.entry(split).or_default().push(entry);
    }
    Ok(Some(FileListReader {
        root: root.into(),
        description: "a label at the start of each file name, for".into(),
        description_suffix: tree.describe_merges(),
        is_image_tree: true,
        label_files: Vec::new(),
        splits,
        skipped_files,
    }))
}

/// Returns up to `max_word_count` leading words, which end before the first later word with a digit. `cat7` gives `cat`.
fn parse_prefix(stem: &str, max_word_count: usize) -> Option<String> {
    let mut words = stem.split_inclusive(SEPARATORS);
    let first_word = words.next()?;
    let has_digit = |word: &str| word.contains(|character: char| character.is_ascii_digit());
    let later_words = words.take(max_word_count - 1).take_while(|word| !has_digit(first_word) && !has_digit(word));
    let prefix = &stem[..first_word.len() + later_words.map(str::len).sum::<usize>()];
    let prefix =
        prefix.trim_end_matches(|character: char| character.is_ascii_digit() || SEPARATORS.contains(&character));
    let is_class = prefix.starts_with(char::is_alphabetic) && !has_digit(prefix) && !is_generic(prefix);
    is_class.then(|| prefix.into())
}

fn is_generic(name: &str) -> bool {
    let is_generic_word =
        |word: &String| GENERIC_WORDS.split(' ').any(|generic| generic == word) || Split::from_name(word).is_some();
    split_words(name).iter().all(is_generic_word)
}

/// Fails if every first word is followed by several others, as in `cat_day`, `cat_night`, `dog_day` and `dog_night`.
fn check_unambiguous(by_word: &[String], by_words: &[String]) -> Result<()> {
    let mut variants = HashMap::<_, HashSet<_>>::new();
    by_word.iter().zip(by_words).for_each(|(word, words)| _ = variants.entry(word).or_default().insert(words));
    if variants.values().any(|names| names.len() == 1) {
        return Ok(());
    }
    let index = (0..by_word.len()).find(|&index| by_word[index] != by_words[index]).unwrap_or(0);
    Err(Error::invalid_data(format!(
        "the file names are ambiguous: a class may be '{}' or '{}'; move the files to CLASS/, or add a labels.csv",
        by_word[index], by_words[index]
    )))
}
