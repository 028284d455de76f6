//! The exports of labeling tools. Each parser gives records, which become labeled images or crops in the same way.

mod coco;
mod cvat;
mod edge_impulse;
mod label_studio;
mod record;
mod yolo;

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::path::{Path, PathBuf};

use super::boxes::Annotation;
use super::file_entry::{FileContent, FileEntry};
use super::file_list::FileListReader;
use super::grouping::Grouping;
use super::label_files::read_excerpt;
use super::path_resolver::PathResolver;
use crate::data::SkippedFile;
use crate::data::class_names::normalize_spellings;
use crate::data::dataset::Group;
use crate::data::paths::{get_folded_stem, get_stem, list_intermediate_directories};
use crate::data::split::Split;
use crate::error::{Error, Result};
use crate::formats::text;
use crate::image_io::find::has_extension;
use crate::text::escape_name;
use record::ImageRecord;

pub(super) const EXTENSIONS: [&str; 5] = ["labels", "json", "xml", "yaml", "yml"];

/// A format in which one file labels many images.
struct ExportFormat {
    name: &'static str,
    extension: &'static str,
    matches_excerpt: fn(&str) -> bool,
    parse: fn(&str) -> Result<Vec<ImageRecord>>,
}

macro_rules! define_format {
    ($name:literal, $extension:literal, $module:ident) => {
        ExportFormat {
            name: $name,
            extension: $extension,
            matches_excerpt: $module::matches_excerpt,
            parse: $module::parse,
        }
    };
}

const FORMATS: [ExportFormat; 4] = [
    define_format!("Edge Impulse", "labels", edge_impulse),
    define_format!("COCO", "json", coco),
    define_format!("Label Studio", "json", label_studio),
    define_format!("CVAT", "xml", cvat),
];

struct Export<'a> {
    root: &'a Path,
    format_name: &'static str,
    /// Each image's record, and the file that it came from.
    records: BTreeMap<PathBuf, (&'a Path, ImageRecord)>,
    label_files: Vec<PathBuf>,
    skipped_files: Vec<SkippedFile>,
}

/// Returns `None` unless `other_files` has an export in one of the formats.
pub(crate) fn list_images(root: &Path, images: &[PathBuf], other_files: &[PathBuf]) -> Result<Option<FileListReader>> {
    let mut candidates: Vec<_> = other_files.iter().filter(|file| has_extension(file, &EXTENSIONS)).collect();
    if !candidates.is_empty() {
        let image_stems: HashSet<_> = images.iter().map(|image| get_folded_stem(image)).collect();
        candidates.retain(|file| !image_stems.contains(&get_folded_stem(file)));
    }
    for format in &FORMATS {
        let is_match =
            |file: &&PathBuf| has_extension(file, &[format.extension]) && (format.matches_excerpt)(&read_excerpt(file));
        let (mut export, resolver) = (Export::new(root, format.name), PathResolver::new(root));
        for file in candidates.iter().copied().filter(is_match) {
            let records = (format.parse)(&text::read(file)?).map_err(|error| error.in_file(file))?;
            export.add_file(file, records, &resolver)?;
        }
        if !export.label_files.is_empty() {
            return export.into_reader().map(Some);
        }
    }
    let Some(yolo) = yolo::open(images, other_files)? else { return Ok(None) };
    let mut export = Export::new(root, "YOLO");
    export.label_files.extend(yolo.list_files.into_iter().map(PathBuf::from));
    for (file, image, record) in yolo.records {
        export.label_files.push(file.into());
        export.records.insert(image.into(), (file, record));
    }
    export.into_reader().map(Some)
}

impl<'a> Export<'a> {
    fn new(root: &'a Path, format_name: &'static str) -> Self {
        Self { root, format_name, records: BTreeMap::new(), label_files: Vec::new(), skipped_files: Vec::new() }
    }

    fn find_directory_split(&self, path: &Path) -> Option<Split> {
        list_intermediate_directories(self.root, path).iter().rev().find_map(|name| Split::find_in_name(name))
    }

    fn add_file(&mut self, file: &'a Path, records: Vec<ImageRecord>, resolver: &PathResolver) -> Result<()> {
        let file_split = Split::find_in_name(&get_stem(file)).or_else(|| self.find_directory_split(file));
        self.label_files.extend((!records.is_empty()).then(|| file.into()));
        for mut record in records {
            record.split = record.split.or(file_split);
            let path = match resolver.resolve(&record.file, file.parent().unwrap_or(self.root), record.split) {
                Ok(path) => path,
                Err(reason) => {
                    let name = if record.file.is_empty() { file } else { Path::new(&record.file) };
                    self.skipped_files.push(SkippedFile::new(name, format!("{reason} (in {})", file.display())));
                    continue;
                }
            };
            match self.records.entry(path) {
                Entry::Vacant(entry) => drop(entry.insert((file, record))),
                Entry::Occupied(mut entry) => {
                    let (other_file, other) = entry.get_mut();
                    if other.split.zip(record.split).is_some_and(|(left, right)| left != right) {
                        let message = format!("{} is in another split in {}", record.file, other_file.display());
                        return Err(Error::invalid_file(file, format!("{message}; remove one")));
                    }
                    // Exports repeat images, as in COCO's keypoint files. The boxes of the first file are used.
                    other.split = other.split.or(record.split);
                    other.classes.append(&mut record.classes);
                    if other.objects.is_empty() {
                        (other.unit, other.objects) = (record.unit, record.objects);
                    }
                }
            }
        }
        Ok(())
    }

    fn into_reader(mut self) -> Result<FileListReader> {
        let mut records = std::mem::take(&mut self.records);
        normalize_spellings(
            records
                .values_mut()
                .flat_map(|(_, ImageRecord { classes, objects, .. })| {
                    classes.iter_mut().chain(objects.iter_mut().map(|object| &mut object.class))
                })
                .collect(),
        );
        let count_records =
            |has_labels: fn(&ImageRecord) -> bool| records.values().filter(|(_, record)| has_labels(record)).count();
        let uses_boxes = count_records(|record| !record.objects.is_empty())
            > count_records(|record| record.objects.is_empty() && !record.classes.is_empty());
        let mut entries = Vec::new();
        for (path, (file, ImageRecord { split, classes, unit, objects, groups, problems, .. })) in records {
            let mut skip_image = |reason: &str| {
                self.skipped_files.push(SkippedFile::new(&path, format!("{reason} (in {})", file.display())));
            };
            problems.iter().for_each(|problem| skip_image(problem));
            let (content, group) = match Vec::from_iter(BTreeSet::from_iter(classes)).as_slice() {
                // An image without boxes is a background, which detection datasets include on purpose.
                _ if uses_boxes && objects.is_empty() => continue,
                _ if uses_boxes => {
                    (FileContent::Objects(Annotation { unit, objects }.into()), Some(Group::photo(&path)))
                }
                [class] => (FileContent::Image { class: class.clone() }, None),
                classes => {
                    skip_image(if classes.is_empty() { "it has no label" } else { "it has several labels; keep one" });
                    continue;
                }
            };
            let split = split.or_else(|| self.find_directory_split(&path));
            entries.push((split, groups, FileEntry { path, group, content }));
        }
        if entries.is_empty() {
            let first = self.skipped_files.first().map_or("annotate some".into(), ToString::to_string);
            let message = format!("no image of this {} export has a usable label; {first}", self.format_name);
            return Err(Error::invalid_file(self.root, message));
        }
        let labels: Vec<_> = entries.iter().map(|(.., entry)| entry.classes().next()).collect();
        let fields = entries.iter().map(|(_, groups, _)| groups.iter().map(|(name, value)| (name, value)));
        let grouping = Grouping::from_rows(fields, &labels);
        let default_split = if entries.iter().any(|(split, ..)| split.is_some()) { Split::Train } else { Split::All };
        let mut splits = BTreeMap::<_, Vec<_>>::new();
        for (index, (split, _, mut entry)) in entries.into_iter().enumerate() {
            entry.group = grouping.groups.get(index).copied().flatten().or(entry.group);
            splits.entry(split.unwrap_or(default_split)).or_default().push(entry);
        }
        let source = match &self.label_files[..] {
            [file] => format!(" in {},", escape_name(file.strip_prefix(self.root).unwrap_or(file))),
            _ => String::new(),
        };
        Ok(FileListReader {
            root: self.root.into(),
            description: format!("{} {}{source} for", self.format_name, if uses_boxes { "boxes" } else { "labels" }),
            description_suffix: grouping.describe(),
            is_image_tree: true,
            label_files: self.label_files,
            splits,
            skipped_files: self.skipped_files,
        })
    }
}
