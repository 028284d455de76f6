//! Path functions that the dataset readers share.

use std::path::Path;

use crate::fs::input::strip_archive_suffix;
use crate::image_io::depth_path::is_color_directory;
use crate::text::{escape_name, fold_case};

/// Returns the names of the directories between `root` and `file`, outermost first, without an `rgb` that has a sibling
/// `depth`.
pub(super) fn list_intermediate_directories(root: &Path, file: &Path) -> Vec<String> {
    let ancestors = file.ancestors().skip(1).take_while(|directory| *directory != root && directory.starts_with(root));
    let names = ancestors.filter(|directory| !is_color_directory(directory)).filter_map(Path::file_name);
    let mut names: Vec<_> = names.map(escape_name).collect();
    names.reverse();
    // `cat.zip/cat` and `cat.zip` both stand for the directory `cat`.
    if let Some(index) = names.iter().position(|name| strip_archive_suffix(name).is_some()) {
        names[index] = strip_archive_suffix(&names[index]).unwrap_or_default().into();
        if names.get(index + 1).is_some_and(|inner| fold_case(inner) == fold_case(&names[index])) {
            names.remove(index + 1);
        }
    }
    names
}

pub(super) fn get_stem(path: &Path) -> String {
    escape_name(path.file_stem().unwrap_or_default())
}

pub(super) fn get_folded_stem(path: &Path) -> String {
    fold_case(&get_stem(path))
}
