//! Resolution of a table cell to the image file that it names.

use std::collections::{BTreeSet, HashMap};
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use percent_encoding::percent_decode_str;

use crate::data::paths::list_intermediate_directories;
use crate::data::recording::is_frame_path;
use crate::data::split::Split;
use crate::fs::input;
use crate::image_io::find::{expand_archives, find_files};
use crate::text::{escape_name, fold_case};

/// A name that matches more files is ambiguous, and no preferences are applied.
const MAX_DUPLICATE_NAMES: usize = 16;

pub(crate) struct PathResolver<'a> {
    root: &'a Path,
    /// Is built only when a cell is not an existing path.
    index: OnceLock<PathIndex>,
}

#[derive(Default)]
struct PathIndex {
    /// Each file, with the split that its directories indicate.
    files: Vec<(PathBuf, Option<Split>)>,
    /// Maps each path suffix, with and without the extension, to indices into `files`.
    files_by_suffix: HashMap<String, Vec<usize>>,
    files_by_uploaded_name: HashMap<String, Vec<usize>>,
    splits: BTreeSet<Split>,
}

impl<'a> PathResolver<'a> {
    pub fn new(root: &'a Path) -> Self {
        Self { root, index: OnceLock::new() }
    }

    /// Returns the image that `cell` names, or the reason why there is none. `directory` contains the table.
    pub fn resolve(&self, cell: &str, directory: &Path, split: Option<Split>) -> Result<PathBuf, &'static str> {
        let cell = cell.replace('\\', "/");
        if let Some(path) = [directory, self.root].iter().map(|base| base.join(&cell)).find(|path| input::is_file(path))
        {
            return Ok(path);
        }
        let index = self.index.get_or_init(|| PathIndex::new(self.root));
        let parts: Vec<_> = cell.split('/').filter(|part| !matches!(*part, "" | ".")).collect();
        let mut candidates = index.find_by_suffix(&parts).to_vec();
        if candidates.is_empty() {
            candidates = self.find_relocated(index, &cell, &parts);
        }
        if candidates.is_empty() {
            candidates = index.find_by_url(&cell).to_vec();
        }
        if candidates.len() <= MAX_DUPLICATE_NAMES {
            // Splits often number their images alike, so a missing one must not be taken from another.
            if split.is_some_and(|split| index.splits.contains(&split)) {
                candidates.retain(|&file| index.files[file].1.is_none_or(|file_split| Some(file_split) == split));
            }
            let preferences: [&dyn Fn(&Path) -> bool; 2] =
                [&|path| path.starts_with(directory), &|path| path.ends_with(&cell)];
            for is_preferred in preferences {
                if candidates.iter().any(|&file| is_preferred(&index.files[file].0)) {
                    candidates.retain(|&file| is_preferred(&index.files[file].0));
                }
            }
        }
        match candidates[..] {
            [file] => Ok(index.files[file].0.clone()),
            [] => Err("no such image; correct the name"),
            _ => Err("several images have this name; add its directory and extension"),
        }
    }

    /// Matches a path from another machine, or from the parent directory, that ends in a file's complete relative path.
    fn find_relocated(&self, index: &PathIndex, cell: &str, parts: &[&str]) -> Vec<usize> {
        let is_absolute = cell.starts_with(['/', '~']) || parts.first().is_some_and(|drive| drive.ends_with(':'));
        let root = std::path::absolute(self.root.join(".")).unwrap_or_default();
        let is_root =
            |name: &str| root.file_name().is_some_and(|root| fold_case(&root.to_string_lossy()) == fold_case(name));
        let starts = (1..parts.len()).filter(|&start| is_absolute || is_root(parts[start - 1]));
        let mut candidates = starts.map(|start| {
            let is_complete_path = |file: &usize| {
                list_intermediate_directories(self.root, &index.files[*file].0).len() + 1 == parts.len() - start
            };
            index
                .find_by_suffix(&parts[start..])
                .iter()
                .copied()
                .take(MAX_DUPLICATE_NAMES)
                .filter(is_complete_path)
                .collect::<Vec<_>>()
        });
        candidates.find(|files| !files.is_empty()).unwrap_or_default()
    }
}

impl PathIndex {
    fn new(root: &Path) -> Self {
        let directory = if root.is_empty() { Path::new(".") } else { root };
        let (mut files, _) = find_files(directory, |_| true).unwrap_or_default();
        if !files.iter().any(|file| is_frame_path(file)) {
            files = expand_archives(files).unwrap_or_default();
        }
        files.retain(|file| is_frame_path(file));
        let mut index = Self::default();
        for file in files {
            let relative_path = file.strip_prefix(directory).unwrap_or(&file);
            let mut parts = list_intermediate_directories(directory, &file);
            parts.push(escape_name(file.file_name().unwrap_or_default()));
            parts.iter_mut().for_each(|part| *part = fold_case(part));
            let uploaded_name = sanitize_uploaded_name(&parts[parts.len() - 1]);
            index.files_by_uploaded_name.entry(uploaded_name).or_default().push(index.files.len());
            for suffix in (0..parts.len()).map(|start| parts[start..].join("/")) {
                let stem = suffix.rsplit_once('.').map(|(stem, _)| stem.to_string());
                stem.into_iter()
                    .chain([suffix])
                    .for_each(|key| index.files_by_suffix.entry(key).or_default().push(index.files.len()));
            }
            let split = parts.iter().rev().skip(1).find_map(|name| Split::find_in_name(name));
            index.splits.extend(split);
            index.files.push((root.join(relative_path), split));
        }
        index
    }

    /// Matches a URL or a path on Label Studio's server, by the longest suffix that a file has.
    fn find_by_url(&self, url: &str) -> &[usize] {
        let path = match url.split_once("?d=") {
            Some((_, local_path)) => local_path,
            None if url.contains("://") || url.starts_with("/data/upload/") => {
                url.split('?').next().unwrap_or_default()
            }
            None => return &[],
        };
        let path = percent_decode_str(path).decode_utf8_lossy();
        let parts: Vec<_> = path.split(['/', '\\']).collect();
        let mut by_suffix = (0..parts.len()).map(|start| self.find_by_suffix(&parts[start..]));
        // An upload has eight hexadecimal digits and a hyphen before its name.
        let is_hash = |text: &str| text.len() == 8 && text.bytes().all(|byte| byte.is_ascii_hexdigit());
        let by_uploaded_name = || {
            let (_, name) = parts.last()?.split_once('-').filter(|(hash, _)| is_hash(hash))?;
            self.files_by_uploaded_name.get(&sanitize_uploaded_name(&fold_case(name))).map(Vec::as_slice)
        };
        by_suffix.find(|files| !files.is_empty()).or_else(by_uploaded_name).unwrap_or_default()
    }

    fn find_by_suffix(&self, parts: &[&str]) -> &[usize] {
        self.files_by_suffix.get(&fold_case(&parts.join("/"))).map_or(&[], Vec::as_slice)
    }
}

/// Label Studio replaces the spaces in the name of an upload, and drops most punctuation.
fn sanitize_uploaded_name(name: &str) -> String {
    name.replace(' ', "_").replace(|character: char| !character.is_alphanumeric() && !"_-.".contains(character), "")
}
