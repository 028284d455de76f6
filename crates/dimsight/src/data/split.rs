//! Dataset splits, and the keywords that name them.

use std::path::Path;

use super::paths::{get_stem, list_intermediate_directories};

pub(super) const NO_TRAINING_SPLIT_MESSAGE: &str = "the dataset has no training split; add one named train";

/// Words that say nothing about a directory's content, as in `train_images` and `testset`.
const GENERIC_WORDS: [&str; 8] = ["dataset", "data", "set", "split", "images", "image", "imgs", "img"];

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) enum Split {
    /// Data that has no splits.
    All,
    Train,
    Validation,
    Test,
}

impl Split {
    /// Parses the split keywords of Hugging Face's `datasets`, MNIST's `t10k` and PASCAL VOC's `trainval`.
    pub fn from_name(name: &str) -> Option<Self> {
        match name.to_lowercase().as_str() {
            "train" | "training" | "trainval" => Some(Self::Train),
            "val" | "valid" | "validation" | "dev" => Some(Self::Validation),
            "test" | "testing" | "eval" | "evaluation" | "t10k" => Some(Self::Test),
            _ => None,
        }
    }

    /// Returns the split of the first keyword in `name`, as in `labels_train`, `test0` or `PublicTest`. A name with both a
    /// training and a test keyword has none.
    pub fn find_in_name(name: &str) -> Option<Self> {
        let splits: Vec<_> = split_words(name).iter().filter_map(|word| Self::from_name(word)).collect();
        splits.first().copied().filter(|_| !(splits.contains(&Self::Train) && splits.contains(&Self::Test)))
    }

    /// Returns the split of each data file (table, shard or array), from its name or its directories under `root`.
    ///
    /// Files without a keyword are the training split, unless another file is: then their split is `None`.
    pub fn from_paths(root: &Path, files: &[impl AsRef<Path>]) -> Vec<Option<Self>> {
        let parse_path = |file: &Path| {
            let by_name = Self::find_in_name(&get_stem(file)).filter(|_| file != root);
            (by_name, list_intermediate_directories(root, file).iter().rev().find_map(|name| Self::find_in_name(name)))
        };
        let keywords: Vec<_> = files.iter().map(|file| parse_path(file.as_ref())).collect();
        let directories_differ = keywords.windows(2).any(|pair| pair[0].1 != pair[1].1);
        let select_split = |&(by_name, by_directory): &(Option<Self>, Option<Self>)| match by_name {
            // Exporters call a lone split `train`, as in test/train-00000-of-00001.parquet.
            Some(Self::Train) if directories_differ => by_directory.or(by_name),
            _ => by_name.or(by_directory),
        };
        let splits: Vec<_> = keywords.iter().map(select_split).collect();
        let default = match splits.iter().flatten().min() {
            None => Some(Self::All),
            Some(Self::Train) => None,
            Some(_) => Some(Self::Train),
        };
        splits.into_iter().map(|split| split.or(default)).collect()
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::All => "all",
            Self::Train => "train",
            Self::Validation => "validation",
            Self::Test => "test",
        }
    }
}

/// Returns the lowercase words of `name`, without generic ones. Digits, punctuation and camel case delimit words.
pub(super) fn split_words(name: &str) -> Vec<String> {
    let characters: Vec<char> = name.replace("t10k", " test ").chars().collect();
    let is_same_word = |left: &char, right: &char| {
        left.is_alphabetic() && right.is_alphabetic() && !(left.is_lowercase() && right.is_uppercase())
    };
    let strip_generic_suffix = |word: String| {
        let mut prefixes = GENERIC_WORDS.iter().filter_map(|suffix| word.strip_suffix(suffix));
        prefixes.find(|prefix| prefix.is_empty() || Split::from_name(prefix).is_some()).unwrap_or(&word).to_string()
    };
    let words = characters.chunk_by(is_same_word).filter(|word| word[0].is_alphabetic());
    let words = words.map(|word| strip_generic_suffix(String::from_iter(word).to_lowercase()));
    words.filter(|word| !word.is_empty()).collect()
}

/// Returns the words of `name` other than split keywords. `seg_train` and `seg_test` have the same ones.
pub(super) fn get_qualifiers(name: &str) -> Vec<String> {
    split_words(name).into_iter().filter(|word| Split::from_name(word).is_none()).collect()
}
