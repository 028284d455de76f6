//! The parser of label tables, which detects the separator, the header row and the roles of the columns.

use std::path::Path;

use super::grouping::{is_explicit_group_column, is_group_column};
use super::label_files::has_label_word;
use super::one_hot;
use super::table_file::{TableFile, TableRecord};
use crate::data::recording::is_frame_path;
use crate::data::split::Split;
use crate::error::{Error, Result};

const SEPARATORS: [u8; 4] = *b",;\t|";
/// The number of rows that are searched for the header or the first image name.
const HEADER_SEARCH_ROWS: usize = 50;
/// Column names in order of preference, without spaces and punctuation.
const FILE_HEADERS: &[&str] = &[
    "file",
    "filename",
    "filepath",
    "path",
    "image",
    "imagepath",
    "imagefile",
    "imagename",
    "img",
    "picture",
    "photo",
    "imageid",
    "id",
    "name",
];
pub(super) const LABEL_HEADERS: &[&str] =
    &["label", "class", "classname", "labelname", "category", "labels", "target", "classid", "choice", "y"];
pub(super) const SPLIT_HEADERS: &[&str] = &["split", "set", "subset", "partition", "usage"];
/// The columns that Label Studio adds to every export.
pub(super) const LABEL_STUDIO_COLUMNS: [&str; 6] =
    ["annotation_id", "annotator", "created_at", "id", "lead_time", "updated_at"];
/// The markers that spreadsheets, R and pandas write for a missing value.
pub(super) const MISSING_VALUE_MARKERS: [&str; 7] = ["NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL"];

const JSON_LABEL_MESSAGE: &str = "the row has several labels or boxes; keep one label, or export boxes as JSON";

pub(crate) struct LabelRow {
    pub line_number: usize,
    pub file: String,
    /// `label`, `split` and the entries of `groups` may be empty.
    pub label: String,
    pub split: String,
    /// A reason to skip the row.
    pub problem: Option<&'static str>,
    /// One for each of [`LabelRows::group_headers`].
    pub groups: Vec<String>,
}

pub(crate) struct LabelRows {
    pub rows: Vec<LabelRow>,
    pub has_labels: bool,
    pub group_headers: Vec<String>,
}

pub(crate) enum ParseError {
    /// The table has no recognizable columns of files and labels.
    Columns(Error),
    Row(Error),
}

struct ColumnIndices {
    /// The number of records before the first data row.
    skipped_record_count: usize,
    header: Option<Vec<String>>,
    file: usize,
    /// One column of labels, or a one-hot column for each class, or none.
    labels: Vec<usize>,
    split: Option<usize>,
    groups: Vec<usize>,
}

/// `is_file` tests whether a cell names an image, for tables without a known header. With `are_labels_optional`, a table
/// may have only splits or groups.
pub(crate) fn parse_rows(
    table: &TableFile,
    is_file: &dyn Fn(&str) -> bool,
    are_labels_optional: bool,
) -> std::result::Result<LabelRows, ParseError> {
    let leading_records_by_separator =
        SEPARATORS.map(|separator| table.iter_records(separator).take(HEADER_SEARCH_ROWS).collect::<Vec<_>>());
    let detect_columns = |rule: &dyn Fn(&[TableRecord]) -> Option<Result<ColumnIndices>>| {
        SEPARATORS
            .into_iter()
            .zip(&leading_records_by_separator)
            .find_map(|(separator, records)| Some((separator, rule(records)?)))
    };
    let detected = detect_columns(&|records| detect_one_hot_columns(records).map(Ok))
        .or_else(|| detect_columns(&|records| detect_columns_by_header(records, is_file).map(Ok)))
        .or_else(|| detect_columns(&|records| detect_columns_by_content(records, is_file, are_labels_optional)));
    let message = "cannot identify the columns of image file names and labels; add the header row file,label";
    let (separator, columns) = detected.ok_or(ParseError::Columns(Error::invalid_data(message)))?;
    let ColumnIndices { skipped_record_count, header, file, labels, split, groups } =
        columns.map_err(ParseError::Columns)?;
    let group_headers = header.iter().flat_map(|header| groups.iter().map(|&index| header[index].clone())).collect();
    let column_count = header.as_ref().map(Vec::len);
    let mut records = table
        .iter_records(separator)
        .skip(skipped_record_count)
        .filter(|record| Some(&record.cells) != header.as_ref())
        .peekable();
    let column_count = column_count.or(records.peek().map(|record| record.cells.len())).unwrap_or(0);
    let parse_row = |TableRecord { line_number, cells }: TableRecord| {
        let get_cell = |column: Option<usize>| {
            column
                .and_then(|column| cells.get(column))
                .filter(|cell| !MISSING_VALUE_MARKERS.contains(&cell.as_str()))
                .cloned()
                .unwrap_or_default()
        };
        let groups = groups.iter().map(|&index| get_cell(Some(index))).collect();
        let label = match (&labels[..], &header) {
            ([_, _, ..], Some(header)) => one_hot::parse_label(&cells, header, &labels),
            _ => Some(get_cell(labels.first().copied())).filter(|cell| !is_json(cell)).ok_or(JSON_LABEL_MESSAGE),
        };
        let row = LabelRow {
            line_number,
            file: get_cell(Some(file)),
            problem: label.as_ref().err().copied(),
            label: label.unwrap_or_default(),
            split: get_cell(split),
            groups,
        };
        if cells.len() > column_count {
            let separator = char::from(separator);
            return Err(create_line_error(
                line_number,
                format!("has more cells than the first; put text with a {separator:?} in quotes"),
            ));
        }
        // A cell may span lines, but one that contains image names comes from an unclosed quote.
        let contains_rows =
            |cell: &String| cell.contains('\n') && cell.split(['\n', char::from(separator)]).any(is_image_name);
        if row.file.contains('\n') || row.label.contains('\n') || cells.iter().any(contains_rows) {
            return Err(create_line_error(
                line_number,
                "has a quote that is not closed, or a line break in a name; remove it",
            ));
        }
        Ok(row)
    };
    let rows = records.map(parse_row).collect::<Result<_>>().map_err(ParseError::Row)?;
    Ok(LabelRows { rows, has_labels: !labels.is_empty(), group_headers })
}

pub(crate) fn create_line_error(line: usize, message: impl std::fmt::Display) -> Error {
    Error::invalid_data(format!("line {line} {message}"))
}

fn is_image_name(cell: &str) -> bool {
    is_frame_path(Path::new(cell))
}

/// Label Studio writes several choices as a JSON object, and boxes as a list of objects.
fn is_json(cell: &str) -> bool {
    cell.starts_with("{\"") || cell.starts_with("[{")
}

fn normalize_header(cell: &str) -> String {
    cell.to_lowercase().replace(|character: char| !character.is_alphanumeric(), "")
}

pub(super) fn find_column(header: &[String], names: &[&str]) -> Option<usize> {
    names.iter().find_map(|name| header.iter().position(|cell| normalize_header(cell) == *name))
}

fn find_group_columns(header: &[String], file: usize) -> Vec<usize> {
    (0..header.len()).filter(|&index| index != file && is_group_column(&header[index])).collect()
}

/// A class may have any name, even `label` or `camera`, so only the values tell these columns from others.
fn detect_one_hot_columns(records: &[TableRecord]) -> Option<ColumnIndices> {
    let find_file = |record: &TableRecord| record.cells.iter().position(|cell| is_image_name(cell));
    let (index, file) = records.iter().enumerate().find_map(|(index, record)| Some((index, find_file(record)?)))?;
    // A row of units or of dashes may follow the header.
    let is_header =
        |record: &&TableRecord| record.cells.iter().skip(1).any(|cell| cell.contains(char::is_alphanumeric));
    let (header, first_row) = (&records[..index].iter().rfind(is_header)?.cells, &records[index].cells);
    let is_text = |column: &usize| first_row.get(*column).is_some_and(|cell| cell.parse::<f64>().is_err());
    let split = find_column(header, SPLIT_HEADERS).filter(is_text);
    let groups: Vec<_> = find_group_columns(header, file).into_iter().filter(is_text).collect();
    let is_class = |column: &usize| {
        *column != file && Some(*column) != split && !groups.contains(column) && !header[*column].is_empty()
    };
    let labels: Vec<_> = (0..header.len()).filter(is_class).collect();
    // `label` beside a flag such as `is_blurry` also has only 0 and 1.
    let min_fraction = if find_column(header, LABEL_HEADERS).is_some() { 1.0 } else { 0.5 };
    let rows = records[index..].iter().filter(|record| find_file(record).is_some()).map(|record| &record.cells[..]);
    let is_one_hot = one_hot::is_one_hot(rows, &labels, min_fraction);
    is_one_hot.then(|| ColumnIndices {
        skipped_record_count: index,
        header: Some(header.clone()),
        file,
        labels,
        split,
        groups,
    })
}

fn detect_columns_by_header(records: &[TableRecord], is_file: &dyn Fn(&str) -> bool) -> Option<ColumnIndices> {
    let header_candidates = records.iter().take_while(|record| !record.cells.iter().any(|cell| is_image_name(cell)));
    header_candidates.enumerate().find_map(|(index, TableRecord { cells: header, .. })| {
        let (label, first_row) = (find_column(header, LABEL_HEADERS)?, &records.get(index + 1)?.cells);
        let find_file_column = |predicate: &dyn Fn(&str) -> bool| {
            let predicate =
                |index: &usize| *index != label && first_row.get(*index).is_some_and(|cell| predicate(cell));
            FILE_HEADERS.iter().filter_map(|name| find_column(header, &[name])).chain(0..header.len()).find(predicate)
        };
        let file = find_file_column(&is_image_name)
            .or_else(|| find_column(header, FILE_HEADERS))
            .or_else(|| find_file_column(is_file))?;
        let (split, groups) = (find_column(header, SPLIT_HEADERS), find_group_columns(header, file));
        let is_unique =
            header.iter().filter(|cell| normalize_header(cell) == normalize_header(&header[label])).count() == 1;
        is_unique.then(|| ColumnIndices {
            skipped_record_count: index + 1,
            header: Some(header.clone()),
            file,
            labels: vec![label],
            split,
            groups,
        })
    })
}

/// Handles tables with unknown or no headers, in which the labels are the only column without another role.
fn detect_columns_by_content(
    records: &[TableRecord],
    is_file: &dyn Fn(&str) -> bool,
    are_labels_optional: bool,
) -> Option<Result<ColumnIndices>> {
    let find_first_cell = |predicate: &dyn Fn(&str) -> bool| {
        let mut rows = records.iter().enumerate().filter(|(_, record)| record.cells.len() > 1);
        rows.find_map(|(index, record)| Some((index, record.cells.iter().position(|cell| predicate(cell))?)))
    };
    let (index, file) = find_first_cell(&is_image_name).or_else(|| find_first_cell(is_file))?;
    let cells = &records[index].cells;
    // Earlier rows may have an image name and no label.
    let skipped_record_count =
        records.iter().position(|record| record.cells.get(file).is_some_and(|cell| is_image_name(cell)));
    let skipped_record_count = skipped_record_count.unwrap_or(index).min(index);
    let header = records[..skipped_record_count]
        .last()
        .map(|record| record.cells.clone())
        .filter(|header| header.len() >= cells.len());
    let find_named_column = |names| header.as_deref().and_then(|header| find_column(header, names));
    let is_split = |index: &usize| cells.len() > 2 && Split::from_name(&cells[*index]).is_some();
    let split = find_named_column(SPLIT_HEADERS).or_else(|| (0..cells.len()).rfind(is_split));
    let column_names = header.clone().unwrap_or_default();
    let mut groups = find_group_columns(&column_names, file);
    // pandas writes its row index under an empty header.
    let is_used = |index: usize| !header.as_ref().unwrap_or(cells)[index].is_empty();
    let column_count = header.as_ref().unwrap_or(cells).len();
    let mut unassigned_columns: Vec<_> = (0..column_count)
        .filter(|&index| is_used(index) && index != file && Some(index) != split && !groups.contains(&index))
        .collect();
    if column_names.iter().any(|name| name == LABEL_STUDIO_COLUMNS[0]) {
        unassigned_columns.retain(|&index| !LABEL_STUDIO_COLUMNS.contains(&column_names[index].as_str()));
    }
    let has_label_header = column_names.iter().any(|name| has_label_word(name));
    if are_labels_optional && !has_label_header && (find_named_column(SPLIT_HEADERS).is_some() || !groups.is_empty()) {
        return Some(Ok(ColumnIndices { skipped_record_count, header, file, labels: Vec::new(), split, groups }));
    }
    if unassigned_columns.is_empty() {
        // In `file,scene`, the scene is the label.
        unassigned_columns.extend(groups.extract_if(.., |&mut index| !is_explicit_group_column(&column_names[index])));
    }
    Some(match unassigned_columns[..] {
        [label] => Ok(ColumnIndices { skipped_record_count, header, file, labels: vec![label], split, groups }),
        _ => {
            let column_list = header.as_ref().unwrap_or(cells).join(", ");
            Err(Error::invalid_data(format!(
                "cannot identify the labels among [{column_list:.200}]; name one column of class names 'label'"
            )))
        }
    })
}
