//! Relative paths for the outputs of a conversion, which are distinct even on a case-insensitive file system.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rayon::prelude::*;

use super::file_conversion::{MultiPageFile, Page};
use crate::image_io::find::has_extension;
use crate::image_io::read::Pages;

/// An input file, with one of its pages if it has several.
pub(super) type ConversionInput<'a> = (&'a PathBuf, Option<Page>);

/// Lists each file and each page of a recording, with its path relative to `root`.
///
/// The pages of `a.tif` are named `a/0000.tif`, `a/0001.tif` and so on.
pub(super) fn list_inputs<'a>(root: &Path, paths: &'a [PathBuf]) -> (Vec<ConversionInput<'a>>, Vec<PathBuf>) {
    let strip_root = |path: &'a PathBuf| path.strip_prefix(root).unwrap_or(path);
    let recordings: Vec<_> = paths.par_iter().map(|path| Pages::open(path)).collect();
    let input_directories: HashSet<_> = paths.iter().flat_map(|path| strip_root(path).ancestors().skip(1)).collect();
    let input_directories: HashSet<_> = input_directories.into_iter().map(fold_case).collect();
    let (mut inputs, mut relative_paths, mut page_directories) = (Vec::new(), Vec::new(), HashSet::new());
    for (path, pages) in paths.iter().zip(recordings) {
        let relative_path = strip_root(path);
        let Some(pages) = pages else {
            inputs.push((path, None));
            relative_paths.push(relative_path.into());
            continue;
        };
        // The pages of `x.depth.tif` go in the same directory as those of `x.tif`, so that they remain paired.
        let (stem, extension) = (relative_path.with_extension(""), relative_path.extension().unwrap_or_default());
        let depth_suffix = stem.extension().filter(|suffix| suffix.eq_ignore_ascii_case("depth"));
        let mut directory = if depth_suffix.is_some() { stem.with_extension("") } else { stem.clone() };
        while input_directories.contains(&fold_case(&directory))
            || !page_directories.insert((fold_case(&directory), depth_suffix.is_some()))
        {
            directory.add_extension("pages");
        }
        let page_count = pages.page_count();
        let digit_count = page_count.to_string().len().max(4);
        let file = Arc::new(MultiPageFile::new(pages));
        for index in 0..page_count {
            let mut page_path = directory.join(format!("{index:0digit_count$}"));
            page_path.add_extension(depth_suffix.unwrap_or_default());
            page_path.add_extension(extension);
            inputs.push((path, Some(Page { file: file.clone(), index })));
            relative_paths.push(page_path);
        }
    }
    (inputs, relative_paths)
}

/// Returns `name` if it has one of `extensions`, and otherwise `name` with the first of them.
pub(super) fn derive_output_name(name: &Path, extensions: &[&str]) -> PathBuf {
    if has_extension(name, extensions) { name.into() } else { name.with_extension(extensions[0]) }
}

/// Applies [`derive_output_name`] to `names`, and resolves collisions: beside `a.png`, `a.jpg` becomes `a.jpg.png`.
pub(super) fn derive_output_names(names: &[PathBuf], extensions: &[&str]) -> Vec<PathBuf> {
    let mut used_names: HashSet<String> = names.iter().map(|name| fold_case(name)).collect();
    let derive_unique_name = |name: &PathBuf| {
        let (mut candidate, mut extended_name) = (derive_output_name(name, extensions), name.clone());
        while candidate != *name && !used_names.insert(fold_case(&candidate)) {
            extended_name.add_extension(extensions[0]);
            candidate.clone_from(&extended_name);
        }
        candidate
    };
    names.iter().map(derive_unique_name).collect()
}

fn fold_case(path: &Path) -> String {
    path.to_string_lossy().to_lowercase()
}
