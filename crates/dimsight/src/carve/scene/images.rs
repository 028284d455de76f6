//! Classification of image files as photos or masks, and lookup by the names in a camera file.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::path::{Path, PathBuf};

use crate::image_io::find::is_image_path;
use crate::text::natural_sort_key;

/// In order of preference. The empty name is the scene's root directory.
const PHOTO_DIRECTORIES: [&str; 10] =
    ["images", "image", "photos", "imgs", "img", "rgb", "views", "visualize", "input", ""];
const MASK_KEYWORDS: [&str; 8] = ["mask", "masks", "silhouette", "silhouettes", "sil", "sils", "matte", "mattes"];
/// Keywords of images that accompany photos and need no camera.
const AUXILIARY_KEYWORDS: [&str; 3] = ["depth", "normal", "disp"];

fn has_keyword(name: &str, keywords: &[&str]) -> bool {
    name.split(|character: char| !character.is_alphabetic()).any(|word| keywords.contains(&word))
}

/// An image path without the parts that differ between a photo, its mask and its camera entry.
pub(super) struct NormalizedName {
    directories: Vec<String>,
    stem: String,
    lowercase_path: String,
}

impl NormalizedName {
    pub fn new(path: &str) -> Self {
        let lowercase_path = path.to_lowercase().replace('\\', "/");
        let (parent_path, mut stem) = lowercase_path.rsplit_once('/').unwrap_or(("", &lowercase_path));
        let strip_suffix = |stem| -> Option<&str> {
            let (rest, suffix) = str::rsplit_once(stem, ['.', '_', '-'])?;
            (is_image_path(stem.as_ref()) || MASK_KEYWORDS.contains(&suffix)).then_some(rest)
        };
        while let Some(rest) = strip_suffix(stem) {
            stem = rest;
        }
        let is_distinctive = |directory: &&str| {
            *directory != "." && !PHOTO_DIRECTORIES.contains(directory) && !has_keyword(directory, &MASK_KEYWORDS)
        };
        Self {
            directories: parent_path.split('/').filter(is_distinctive).map(String::from).collect(),
            stem: stem.into(),
            lowercase_path,
        }
    }

    fn parse_number(&self) -> Option<usize> {
        self.stem.rsplit(|character: char| !character.is_ascii_digit()).find(|digits| !digits.is_empty())?.parse().ok()
    }

    fn directory(&self) -> &str {
        self.lowercase_path.rsplit_once('/').map_or("", |(directory, _)| directory)
    }

    fn compute_rank(&self) -> usize {
        let preference = PHOTO_DIRECTORIES.iter().position(|directory| *directory == self.directory());
        preference
            .unwrap_or(PHOTO_DIRECTORIES.len() + usize::from(has_keyword(&self.lowercase_path, &AUXILIARY_KEYWORDS)))
    }
}

pub(super) struct ImageIndex(Vec<(PathBuf, NormalizedName)>);

impl ImageIndex {
    /// Returns an index of the photos and an index of the masks among `files`.
    pub fn partition_photos_and_masks(root: &Path, files: Vec<PathBuf>) -> (Self, Self) {
        let attach_name = |file: PathBuf| {
            let name = NormalizedName::new(&file.strip_prefix(root).unwrap_or(&file).to_string_lossy());
            (file, name)
        };
        let (mut masks, rest): (Vec<_>, Vec<_>) =
            files.into_iter().map(attach_name).partition(|(_, name)| has_keyword(name.directory(), &MASK_KEYWORDS));
        let (named_masks, mut photos): (Vec<_>, Vec<_>) =
            rest.into_iter().partition(|(_, name)| has_keyword(&name.lowercase_path, &MASK_KEYWORDS));
        // If nearly all file names contain a mask keyword, it probably names the object, such as a face mask.
        if 2 * photos.len() >= named_masks.len() { &mut masks } else { &mut photos }.extend(named_masks);
        (Self(photos), Self(masks))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Returns the image for each of `names`. If no stem matches, the last numbers in the names are compared.
    pub fn match_names(&self, names: &[NormalizedName]) -> Vec<Option<PathBuf>> {
        let by_stem = self.match_names_by(names, |name| Some(name.stem.clone()));
        if by_stem.iter().any(Option::is_some) {
            return by_stem;
        }
        self.match_names_by(names, |name| name.parse_number().map(|number| number.to_string()))
    }

    fn match_names_by(
        &self,
        names: &[NormalizedName],
        get_key: impl Fn(&NormalizedName) -> Option<String>,
    ) -> Vec<Option<PathBuf>> {
        let (mut candidates, mut name_counts) = (HashMap::<_, Vec<_>>::new(), HashMap::<_, usize>::new());
        self.0.iter().for_each(|image| candidates.entry(get_key(&image.1)).or_default().push(image));
        names.iter().for_each(|name| *name_counts.entry(get_key(name)).or_default() += 1);
        let find_best_match = |name: &NormalizedName| {
            let key = Some(get_key(name)?);
            // If train/0 and test/0 are both views, each matches only an image in its directory.
            let matches = candidates
                .get(&key)?
                .iter()
                .filter(|(_, candidate)| name_counts[&key] == 1 || candidate.directories == name.directories);
            let best = matches.min_by_key(|(_, candidate)| {
                (
                    candidate.directories != name.directories,
                    candidate.compute_rank(),
                    !candidate.lowercase_path.ends_with(&name.lowercase_path),
                )
            });
            best.map(|(file, _)| file.clone())
        };
        names.iter().map(find_best_match).collect()
    }

    /// Returns image names for `camera_count` cameras that are identified only by their order.
    pub fn list_ordered_names(&self, camera_count: usize) -> Result<Vec<String>, String> {
        let mut names_by_directory = BTreeMap::<_, Vec<&NormalizedName>>::new();
        self.0.iter().for_each(|(_, name)| names_by_directory.entry(name.directory()).or_default().push(name));
        let best_directory = names_by_directory
            .into_values()
            .min_by_key(|names| (names.len() != camera_count, 2 * names.len() < camera_count, names[0].compute_rank()));
        let mut names = best_directory.unwrap_or_default();
        if names.len() != camera_count {
            names.retain(|name| name.parse_number().is_some() && !has_keyword(&name.stem, &AUXILIARY_KEYWORDS));
        }
        names.sort_by_cached_key(|name| natural_sort_key(&name.lowercase_path));
        if names.len() == camera_count {
            return Ok(names.iter().map(|name| name.lowercase_path.clone()).collect());
        }
        // If an image is missing or extra, the numbers in the file names must identify it.
        let numbered: BTreeMap<usize, &NormalizedName> =
            names.iter().filter_map(|&name| Some((name.parse_number()?, name))).collect();
        let first_number = match numbered.keys().next().zip(numbered.keys().next_back()) {
            Some((0, &last_number))
                if numbered.len() == names.len() && last_number <= names.len().max(camera_count) =>
            {
                0
            }
            Some((1, &last_number))
                if numbered.len() == names.len() && last_number == names.len().max(camera_count) =>
            {
                1
            }
            _ => {
                return Err(format!(
                    "contains {camera_count} cameras for {} images, which are paired in order; make the counts equal",
                    names.len()
                ));
            }
        };
        let get_name =
            |number| numbered.get(&number).map_or(format!("image number {number}"), |name| name.lowercase_path.clone());
        Ok((first_number..first_number + camera_count).map(get_name).collect())
    }

    /// Returns the unused images in the directories of `used` images, except auxiliary images and other formats of a
    /// used one.
    pub fn find_unmatched_siblings(&self, used: &HashSet<&PathBuf>) -> impl Iterator<Item = &PathBuf> {
        let iter_used_names = || self.0.iter().filter(|(file, _)| used.contains(file)).map(|(_, name)| name);
        let directories: HashSet<_> = iter_used_names().map(NormalizedName::directory).collect();
        let stems: HashSet<_> = iter_used_names().map(|name| (name.directory(), &name.stem)).collect();
        let is_unmatched = move |name: &NormalizedName| {
            directories.contains(name.directory())
                && !stems.contains(&(name.directory(), &name.stem))
                && !has_keyword(&name.stem, &AUXILIARY_KEYWORDS)
        };
        self.0.iter().filter(move |(_, name)| is_unmatched(name)).map(|(file, _)| file)
    }
}
