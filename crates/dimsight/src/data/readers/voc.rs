//! The PASCAL VOC layout: images, an annotation file for each, and lists of the images in each split.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::path::{Path, PathBuf};

use rayon::prelude::*;

use super::file_entry::{FileContent, FileEntry};
use super::file_list::FileListReader;
use super::voc_annotation::VocAnnotation;
use crate::data::SkippedFile;
use crate::data::class_names::normalize_spellings;
use crate::data::dataset::Group;
use crate::data::paths::{get_folded_stem, get_stem, list_intermediate_directories};
use crate::data::split::Split;
use crate::error::{Error, Result};
use crate::formats::text;
use crate::image_io::find::{find_files, has_extension, is_image_path};
use crate::text::{escape_name, fold_case};

/// Returns `None` unless annotation files are in an `Annotations` directory, or beside images without class directories.
pub(crate) fn list_images(root: &Path, xml_files: &[PathBuf], images: &[PathBuf]) -> Result<Option<FileListReader>> {
    let is_in_split = |path: &PathBuf| {
        list_intermediate_directories(root, path).iter().all(|name| Split::find_in_name(name).is_some())
    };
    let is_flat = images.iter().all(is_in_split);
    let files: Vec<_> = xml_files.iter().filter(|file| is_flat || find_dataset_root(root, file).is_some()).collect();
    let parsed: Vec<_> = files.par_iter().map(|file| VocAnnotation::parse(&text::read(file)?)).collect();
    if parsed.iter().all(|result| matches!(result, Ok(None))) {
        return Ok(None);
    }
    let (mut annotated, mut skipped_files, images_by_stem) = (Vec::new(), Vec::new(), ImagesByStem::new(root, images));
    for (file, result) in files.iter().zip(parsed) {
        let mut skip_file = |reason: String| skipped_files.push(SkippedFile::new(file, reason));
        match result {
            Ok(Some((VocAnnotation { image_name, annotation }, messages))) => {
                messages.into_iter().for_each(&mut skip_file);
                match images_by_stem.find(file, image_name.as_deref()) {
                    _ if annotation.objects.is_empty() => {}
                    Some(image) => annotated.push((*file, image, annotation)),
                    None => skip_file("its image is missing; put one of the same name in JPEGImages".into()),
                }
            }
            Ok(None) => {}
            Err(error) => skip_file(error.reason()),
        }
    }
    if annotated.is_empty() {
        let first = skipped_files.first().map_or("annotate some".into(), ToString::to_string);
        return Err(Error::invalid_file(root, format!("no annotation file has a usable object; {first}")));
    }
    normalize_spellings(
        annotated
            .iter_mut()
            .flat_map(|(.., annotation)| &mut annotation.objects)
            .map(|object| &mut object.class)
            .collect(),
    );

    let mut label_files: Vec<_> = files.iter().copied().cloned().collect();
    let lists = read_split_lists(root, &files, &mut label_files, &mut skipped_files)?;
    let (mut splits, mut unlisted_count) = (BTreeMap::<_, Vec<_>>::new(), 0);
    let find_directory_split =
        |file: &Path| list_intermediate_directories(root, file).iter().find_map(|name| Split::find_in_name(name));
    let has_splits = !lists.is_empty() || annotated.iter().all(|(file, ..)| find_directory_split(file).is_some());
    for (file, image, annotation) in annotated {
        let split = lists.get(file.as_path()).copied().or_else(|| find_directory_split(file));
        let Some(split) = (if has_splits { split } else { Some(Split::All) }) else {
            unlisted_count += 1;
            continue;
        };
        let group = Some(Group::photo(image));
        splits.entry(split).or_default().push(FileEntry {
            path: image.into(),
            group,
            content: FileContent::Objects(annotation.into()),
        });
    }
    let unlisted_note = if unlisted_count > 0 {
        format!(" (without {unlisted_count} images that no split lists)")
    } else {
        String::new()
    };
    Ok(Some(FileListReader {
        root: root.into(),
        description: format!("PASCAL VOC boxes{unlisted_note} of"),
        description_suffix: String::new(),
        is_image_tree: false,
        label_files,
        splits,
        skipped_files,
    }))
}

/// Returns the parent of the `Annotations` directory that contains `file`.
fn find_dataset_root<'a>(root: &Path, file: &'a Path) -> Option<&'a Path> {
    let mut directories = file.ancestors().skip(1).take_while(|&directory| directory != root);
    directories.find(|directory| get_folded_name(directory) == "annotations")?.parent()
}

/// Reads each annotation file's split from the lists in `ImageSets/Main`. For an image in several, the last split wins.
fn read_split_lists<'a>(
    root: &Path,
    files: &[&'a PathBuf],
    list_files: &mut Vec<PathBuf>,
    skipped_files: &mut Vec<SkippedFile>,
) -> Result<HashMap<&'a Path, Split>> {
    let mut splits = HashMap::new();
    for dataset_root in BTreeSet::from_iter(files.iter().filter_map(|file| find_dataset_root(root, file))) {
        let files_by_stem = files.iter().filter(|file| find_dataset_root(root, file) == Some(dataset_root));
        let files_by_stem: HashMap<_, _> = files_by_stem.map(|file| (get_folded_stem(file), file.as_path())).collect();
        let is_list = |file: &Path| {
            has_extension(file, &["txt"])
                && file.ancestors().skip(1).take(2).map(get_folded_name).eq(["main", "imagesets"])
        };
        // Per-class lists, such as train_test.txt for the class `train`, give no split.
        let parse_list_split = |list: &Path| Split::from_name(&get_folded_stem(list));
        let mut lists: Vec<_> = find_files(dataset_root, is_list)?
            .0
            .into_iter()
            .filter_map(|list| Some((parse_list_split(&list)?, list)))
            .collect();
        lists.sort();
        for (split, list) in lists {
            let text = text::read(&list)?;
            let mut missing = Vec::new();
            for line in text::split_lines(&text) {
                match files_by_stem.get(&fold_case(line)).or_else(|| files_by_stem.get(&parse_file_stem(line))) {
                    Some(&file) => drop(splits.insert(file, split)),
                    None => missing.push(line),
                }
            }
            if let Some(first) = missing.first() {
                let reason =
                    format!("{} of the images that it lists have no annotation file, such as {first}", missing.len());
                skipped_files.push(SkippedFile::new(&list, reason));
            }
            list_files.push(list);
        }
    }
    Ok(splits)
}

/// Image paths by case-folded stem.
struct ImagesByStem<'a>(HashMap<String, Vec<&'a Path>>);

impl<'a> ImagesByStem<'a> {
    fn new(root: &Path, images: &'a [PathBuf]) -> Self {
        let is_mask =
            |directory: &String| ["segmentation", "mask"].iter().any(|start| fold_case(directory).starts_with(start));
        let mut images_by_stem = HashMap::<_, Vec<_>>::new();
        for image in images.iter().filter(|image| !list_intermediate_directories(root, image).iter().any(is_mask)) {
            images_by_stem.entry(get_folded_stem(image)).or_default().push(image.as_path());
        }
        Self(images_by_stem)
    }

    /// Prefers the annotation file's stem to `declared_name`, which is stale after both files are renamed.
    fn find(&self, annotation_file: &Path, declared_name: Option<&str>) -> Option<&'a Path> {
        let stem = get_stem(annotation_file);
        let stems = [Some(fold_case(&stem)), Some(parse_file_stem(&stem)), declared_name.map(parse_file_stem)];
        let candidates = stems.iter().flatten().find_map(|stem| self.0.get(stem))?;
        let rank_candidate = |image: &&Path| {
            let shared_part_count =
                image.iter().filter(|&part| annotation_file.iter().any(|other| other == part)).count();
            let is_named =
                declared_name.is_some_and(|declared_name| fold_case(declared_name).ends_with(&get_folded_name(image)));
            (shared_part_count, image.ancestors().any(|directory| get_folded_name(directory) == "jpegimages"), is_named)
        };
        candidates.iter().copied().rev().max_by_key(rank_candidate)
    }
}

fn get_folded_name(path: &Path) -> String {
    fold_case(&escape_name(path.file_name().unwrap_or_default()))
}

/// Returns the case-folded stem of an image name, which may have directories of any platform and an extension.
fn parse_file_stem(text: &str) -> String {
    let path = Path::new(text.rsplit(['/', '\\']).next().unwrap_or(text));
    if is_image_path(path) { get_folded_stem(path) } else { get_folded_name(path) }
}
