//! The records of a label table in CSV, JSON Lines or Parquet.

use std::path::Path;

use super::parquet;
use crate::error::Result;
use crate::formats::{json, text};
use crate::image_io::find::has_extension;

pub(super) const STRUCTURED_EXTENSIONS: [&str; 2] = ["jsonl", "parquet"];

#[derive(Clone)]
pub(super) struct TableRecord {
    pub line_number: usize,
    /// Has no trailing empty cells, and is never empty.
    pub cells: Vec<String>,
}

pub(super) enum TableFile {
    /// Delimited text, whose separator is unknown. Its lines end in LF.
    Text(String),
    /// A header, and then the rows.
    Records(Vec<TableRecord>),
}

impl TableFile {
    pub fn read(path: &Path) -> Result<Self> {
        let rows = if has_extension(path, &["parquet"]) {
            parquet::read_table(path)?
        } else if has_extension(path, &["jsonl"]) {
            convert_json_lines(&text::read(path)?).map_err(|error| error.in_file(path))?
        } else {
            return Ok(Self::Text(text::read(path)?.replace("\r\n", "\n").replace('\r', "\n")));
        };
        Ok(Self::Records(rows.into_iter().enumerate().filter_map(TableRecord::from_row).collect()))
    }

    /// Yields the records without empty rows. `separator` matters only for text.
    pub fn iter_records(&self, separator: u8) -> Box<dyn Iterator<Item = TableRecord> + '_> {
        match self {
            Self::Text(text) => Box::new(parse_delimited(text, separator)),
            Self::Records(records) => Box::new(records.iter().cloned()),
        }
    }
}

impl TableRecord {
    fn from_row((line_number, mut cells): (usize, Vec<String>)) -> Option<Self> {
        cells.truncate(cells.iter().rposition(|cell| !cell.is_empty())? + 1);
        Some(Self { line_number, cells })
    }
}

/// Returns the keys that have a scalar value in some row, followed by each row's values.
fn convert_json_lines(text: &str) -> Result<Vec<Vec<String>>> {
    // Rows with ever new keys would otherwise take quadratic memory.
    const MAX_COLUMNS: usize = 1024;
    let (objects, mut header) = (json::parse_sequence(text)?, Vec::new());
    for (key, value) in objects.iter().filter_map(|object| object.as_object()).flatten() {
        if header.len() < MAX_COLUMNS && !header.contains(key) && json::format_scalar(value).is_some() {
            header.push(key.clone());
        }
    }
    let get_cell = |object: &serde_json::Value, key| json::format_scalar(&object[key]).unwrap_or_default();
    let rows = objects.iter().map(|object| header.iter().map(|key| get_cell(object, key)).collect());
    Ok(std::iter::once(header.clone()).chain(rows).collect())
}

fn parse_delimited(text: &str, separator: u8) -> impl Iterator<Item = TableRecord> {
    let reader =
        csv::ReaderBuilder::new().delimiter(separator).has_headers(false).flexible(true).from_reader(text.as_bytes());
    let (bytes, mut line, mut counted_offset) = (text.as_bytes(), 1, 0);
    reader.into_byte_records().flatten().filter_map(move |record| {
        // The reader's position lies before any empty lines that it skipped.
        let start = record.position()?.byte() as usize;
        let start = start + bytes[start..].iter().take_while(|&&byte| byte == b'\n').count();
        line +=
            bytes[std::mem::replace(&mut counted_offset, start)..start].iter().filter(|&&byte| byte == b'\n').count();
        let cells = record.iter().map(|cell| clean_cell(&String::from_utf8_lossy(cell))).collect();
        TableRecord::from_row((line, cells))
    })
}

fn clean_cell(cell: &str) -> String {
    let trimmed = cell
        .trim_matches(|character: char| character.is_whitespace() || "\u{feff}\u{200b}\u{1a}\0".contains(character));
    // After a space, the reader leaves quotes in the cell.
    let unquoted = trimmed.strip_circumfix('"', '"').filter(|_| cell.starts_with(' '));
    unquoted.unwrap_or(trimmed).into()
}
