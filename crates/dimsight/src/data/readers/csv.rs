//! The layout with a table of labels beside the images, or one table for each split.

use std::collections::{BTreeMap, HashMap};
use std::path::{Path, PathBuf};

use rayon::prelude::*;

use super::csv_columns::{self, LabelRow, LabelRows, ParseError, create_line_error};
use super::file_entry::{FileContent, FileEntry};
use super::file_list::FileListReader;
use super::grouping::Grouping;
use super::label_files::has_label_name;
use super::path_resolver::PathResolver;
use super::split_directories::SplitTree;
use super::table_file::TableFile;
use crate::data::SkippedFile;
use crate::data::class_names::normalize_spellings;
use crate::data::paths::{get_folded_stem, get_stem, list_intermediate_directories};
use crate::data::split::{Split, get_qualifiers};
use crate::error::{Error, Result};
use crate::text::escape_name;

/// Substrings of the name of a table that holds labels.
const LABEL_FILE_KEYWORDS: [&str; 4] = ["label", "metadata", "annotation", "classes"];

/// A table's path, and the split that its name or directory indicates.
pub(crate) type LabelFile<'a> = (&'a Path, Option<Split>);

/// The class that each file's directory gives it.
pub(crate) type DirectoryClasses<'a> = HashMap<&'a Path, &'a String>;

/// Returns the tables whose names indicate labels. With `falls_back_to_all`, all are returned if there are none.
pub(crate) fn select_label_files<'a>(root: &Path, files: &'a [PathBuf], falls_back_to_all: bool) -> Vec<LabelFile<'a>> {
    let has_label_keyword =
        |file: &Path| LABEL_FILE_KEYWORDS.iter().any(|keyword| get_folded_stem(file).contains(keyword));
    let find_split = |file: &Path| {
        // A directory gives its split only to a table that is named as labels.
        let by_directory = || {
            Split::find_in_name(list_intermediate_directories(root, file).last()?).filter(|_| has_label_keyword(file))
        };
        Split::find_in_name(&get_stem(file)).or_else(by_directory)
    };
    let rules: [&dyn Fn(&LabelFile) -> bool; 3] =
        [&|table| table.1.is_some(), &|table| has_label_keyword(table.0), &|_| falls_back_to_all];
    let tables = files.iter().map(|file| (file.as_path(), find_split(file)));
    let mut matches = rules.iter().map(|rule| tables.clone().filter(rule).collect::<Vec<_>>());
    // A test table without a training table is paired with the remaining one, as in labels.csv and test.csv.
    match (matches.next().unwrap_or_default(), matches.find(|tables| !tables.is_empty()).unwrap_or_default()) {
        (by_split, _) if by_split.iter().any(|table| table.1 == Some(Split::Train)) => by_split,
        (by_split, others) => {
            by_split.into_iter().chain(others.into_iter().filter(|table| table.1.is_none())).collect()
        }
    }
}

/// With `directory_classes`, a table that is not named as labels may give only splits or groups.
pub(crate) fn list_images(
    root: &Path,
    tables: &[LabelFile],
    directory_classes: Option<&DirectoryClasses>,
) -> Result<FileListReader> {
    let format_name = |table: &LabelFile| escape_name(table.0.strip_prefix(root).unwrap_or(table.0));
    let names = tables.iter().map(format_name).collect::<Vec<_>>().join(", ");
    // Tables of one split are merged only if they are its shards, as train0.csv and train1.csv are.
    let mut qualifiers = HashMap::new();
    let is_conflicting = |table: &LabelFile| {
        let current = get_qualifiers(&get_stem(table.0));
        qualifiers.insert(table.1, current.clone()).is_some_and(|previous| table.1.is_none() || previous != current)
    };
    if tables.iter().any(is_conflicting) {
        return Err(Error::invalid_file(
            root,
            format!("has several tables ({names:.200}); pass the one with the labels"),
        ));
    }
    let (resolver, mut skipped_files, mut resolved_rows) = (PathResolver::new(root), Vec::new(), Vec::new());
    let mut group_headers_by_file = HashMap::new();
    for &(table, split) in tables {
        let directory = table.parent().unwrap_or(root);
        let is_file = |cell: &str| resolver.resolve(cell, directory, split).is_ok();
        let directory_classes = directory_classes.filter(|_| !has_label_name(table));
        let LabelRows { mut rows, has_labels, group_headers } =
            match csv_columns::parse_rows(&TableFile::read(table)?, &is_file, directory_classes.is_some()) {
                Ok(rows) => rows,
                // Competitions list their test images without labels.
                Err(ParseError::Columns(error)) if split == Some(Split::Test) && tables.len() > 1 => {
                    skipped_files.push(SkippedFile::new(table, error));
                    continue;
                }
                Err(ParseError::Columns(error) | ParseError::Row(error)) => return Err(error.in_file(table)),
            };
        if let Some(classes) = directory_classes.filter(|_| !has_labels) {
            for row in &mut rows {
                let path = resolver
                    .resolve(&row.file, directory, split.or(Split::find_in_name(&row.split)))
                    .unwrap_or_default();
                row.label = classes.get(path.as_path()).map(ToString::to_string).unwrap_or_default();
            }
        }
        group_headers_by_file.insert(table, group_headers);
        let split = split.or((tables.len() > 1).then_some(Split::Train));
        resolved_rows.extend(resolve_rows(rows, (table, split), &resolver, &mut skipped_files)?);
    }
    if resolved_rows.is_empty() {
        let first = skipped_files.first().map_or("add some".into(), ToString::to_string);
        return Err(Error::invalid_file(tables[0].0, format!("no row has an image and a label; {first}")));
    }
    normalize_spellings(resolved_rows.iter_mut().map(|resolved| &mut resolved.row.label).collect());
    apply_split_directories(root, &mut resolved_rows);
    let (mut splits, mut seen) = (BTreeMap::<_, Vec<_>>::new(), HashMap::new());
    for resolved @ ResolvedRow { label_file: table, row, path, split } in &resolved_rows {
        match seen.insert((path, split), row) {
            Some(other) if other.label != row.label => {
                let message = format!(
                    "labels {} as '{}', but line {} labels it as '{}'; remove one",
                    row.file, row.label, other.line_number, other.label
                );
                return Err(create_line_error(row.line_number, message).in_file(table));
            }
            Some(_) => {}
            None => splits.entry(*split).or_default().push(resolved),
        }
    }
    // Sorting makes the result independent of the row order.
    splits.values_mut().for_each(|rows| rows.par_sort_by(|left, right| left.path.cmp(&right.path)));
    let grouping = match splits.first_key_value() {
        Some((Split::All | Split::Train, rows)) if !splits.contains_key(&Split::Validation) => {
            select_groups(rows, &group_headers_by_file)
        }
        _ => Grouping::default(),
    };
    // The groups are those of the first split.
    let (description_suffix, mut groups) = (grouping.describe(), grouping.groups.into_iter());
    let mut create_entry = |ResolvedRow { row, path, .. }: &ResolvedRow| FileEntry {
        path: path.clone(),
        group: groups.next().flatten(),
        content: FileContent::Image { class: row.label.clone() },
    };
    let splits =
        splits.into_iter().map(|(split, rows)| (split, rows.into_iter().map(&mut create_entry).collect())).collect();
    let (description, label_files) =
        (format!("labels in {names}, for"), tables.iter().map(|table| table.0.into()).collect());
    Ok(FileListReader {
        root: tables[0].0.into(),
        description,
        description_suffix,
        is_image_tree: false,
        label_files,
        splits,
        skipped_files,
    })
}

/// Takes the splits from the images' directories if the table has none.
fn apply_split_directories(root: &Path, rows: &mut [ResolvedRow]) {
    if rows.iter().all(|row| row.split == Split::All)
        && let Ok(tree) = SplitTree::detect(root, &Vec::from_iter(rows.iter().map(|row| &row.path)))
        && tree.names.len() > 1
        && tree.names.contains_key(&Split::Train)
    {
        rows.iter_mut()
            .zip(tree.locations)
            .for_each(|(row, location)| row.split = location.split.unwrap_or(Split::Train));
    }
}

fn select_groups(rows: &[&ResolvedRow], group_headers: &HashMap<&Path, Vec<String>>) -> Grouping {
    let fields = rows.iter().map(|resolved| group_headers[resolved.label_file].iter().zip(&resolved.row.groups));
    Grouping::from_rows(fields, &Vec::from_iter(rows.iter().map(|resolved| &resolved.row.label)))
}

struct ResolvedRow<'a> {
    label_file: &'a Path,
    row: LabelRow,
    path: PathBuf,
    split: Split,
}

fn resolve_rows<'a>(
    rows: Vec<LabelRow>,
    (table, split): LabelFile<'a>,
    resolver: &PathResolver,
    skipped_files: &mut Vec<SkippedFile>,
) -> Result<Vec<ResolvedRow<'a>>> {
    let (directory, has_splits) = (table.parent().unwrap_or(table), rows.iter().any(|row| !row.split.is_empty()));
    let mut resolved_rows = Vec::new();
    for mut row in rows {
        let row_split = if has_splits { Split::find_in_name(&row.split) } else { split.or(Some(Split::All)) };
        let result = match (resolver.resolve(&row.file, directory, row_split), row_split) {
            _ if row.file.is_empty() => Err("the row names no image"),
            _ if let Some(problem) = row.problem => Err(problem),
            _ if row.label.is_empty() => Err("the row has no label"),
            (Err(reason), _) => Err(reason),
            (Ok(path), Some(split)) => Ok((path, split)),
            (_, None) if row.split.is_empty() => Err("the row has no split"),
            (_, None) => {
                let message = format!("has the split '{}'; use train, validation or test", row.split);
                return Err(create_line_error(row.line_number, message).in_file(table));
            }
        };
        // pandas writes an integer column as floats if any cell is empty.
        if let Some(integer) = row.label.strip_suffix(".0").filter(|integer| integer.parse::<i64>().is_ok()) {
            row.label = integer.into();
        }
        match result {
            Ok((path, split)) => resolved_rows.push(ResolvedRow { label_file: table, row, path, split }),
            Err(reason) => {
                let file = if row.file.is_empty() { table } else { Path::new(&row.file) };
                skipped_files.push(SkippedFile::new(
                    file,
                    format!("{reason} (line {} of {})", row.line_number, table.display()),
                ));
            }
        }
    }
    Ok(resolved_rows)
}
