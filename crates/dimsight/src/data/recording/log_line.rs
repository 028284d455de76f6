//! One line of a sensor log: its separator, its cells and its numbers.

use std::ops::Range;

use super::frames::convert_frame;
use crate::error::{Error, Result};
use crate::formats::text::{self, parse_number};
use crate::frame::raster::deinterleave;
use crate::frame::{Color, Format, Frame, Levels, SampleType, Size};

const SEPARATORS: [char; 5] = [',', ';', '\t', '|', ' '];
/// A line with fewer numbers is a title or a message.
pub(super) const MIN_ROW_VALUES: usize = 4;
/// The number of lines that decide the separator and the columns.
pub(super) const SAMPLE_LINE_COUNT: usize = 64;

/// Splits `line` outside quotes, and removes the quotes and brackets around each cell, and trailing empty cells.
pub(super) fn split_cells(line: &str, separator: char) -> Vec<&str> {
    // Serial monitors write a time and an arrow before each line, and firmware a word and a colon.
    let line = [" -> ", ": "].iter().find_map(|marker| line.split_once(marker)).map_or(line, |(_, values)| values);
    let mut is_quoted = false;
    let cells = line.split(|character| {
        is_quoted ^= character == '"';
        character == separator && !is_quoted
    });
    let is_padding = |character: char| character.is_whitespace() || "\"'[]{}\u{feff}\u{1a}\0".contains(character);
    let mut cells: Vec<_> =
        cells.map(|cell| cell.trim_matches(is_padding)).filter(|cell| separator != ' ' || !cell.is_empty()).collect();
    cells.truncate(cells.iter().rposition(|cell| !cell.is_empty()).map_or(0, |index| index + 1));
    cells
}

/// Parses a cell that holds a complete frame, as those of FER2013 do.
pub(super) fn parse_list(cell: &str) -> Option<Vec<f32>> {
    let separator = if cell.contains(", ") || !cell.contains(' ') { ',' } else { ' ' };
    let values = split_cells(cell, separator).into_iter().map(|value| Some(parse_number(value)? as f32));
    values.collect::<Option<Vec<_>>>().filter(|values| values.len() >= MIN_ROW_VALUES)
}

/// Returns the separator that gives the most numbers in `lines`, and of those the most cells.
pub(super) fn detect_separator<'a>(lines: impl Iterator<Item = &'a str> + Clone) -> char {
    let count_numbers =
        |cell: &&str| parse_number(cell).map_or_else(|| parse_list(cell).map_or(0, |list| list.len()), |_| 1);
    let compute_score = |separator: &char| {
        let rows = lines.clone().map(|line| split_cells(line, *separator));
        rows.fold((0, 0), |(number_count, cell_count), cells| {
            let count: usize = cells.iter().map(count_numbers).sum();
            if count < MIN_ROW_VALUES {
                (number_count, cell_count)
            } else {
                (number_count + count, cell_count + cells.len())
            }
        })
    };
    SEPARATORS.into_iter().rev().max_by_key(compute_score).unwrap_or(',')
}

/// Returns the cell that is a list of numbers, or else the longest run of cells that are numbers, and their values.
pub(super) fn find_values(cells: &[&str]) -> (Range<usize>, Vec<f32>) {
    let numbers: Vec<_> = cells.iter().map(|cell| parse_number(cell)).collect();
    let run = find_longest_run(&numbers, Option::is_some, |_, _| true);
    let lists = (0..cells.len()).filter(|&index| numbers[index].is_none());
    let lists = lists.filter_map(|index| Some((index..index + 1, parse_list(cells[index])?)));
    let run_values = numbers[run.clone()].iter().flatten().map(|&value| value as f32).collect();
    lists.chain([(run, run_values)]).max_by_key(|(_, values)| values.len()).unwrap_or_default()
}

/// Returns the longest range of `items` that are all valid, and each alike to its neighbor.
pub(super) fn find_longest_run<T>(
    items: &[T],
    is_valid: impl Fn(&T) -> bool,
    are_alike: impl Fn(&T, &T) -> bool,
) -> Range<usize> {
    let (mut longest, mut start) = (0..0, 0);
    for run in items.chunk_by(|left, right| is_valid(left) && is_valid(right) && are_alike(left, right)) {
        if is_valid(&run[0]) && run.len() > longest.len() {
            longest = start..start + run.len();
        }
        start += run.len();
    }
    longest
}

/// Returns the pixel values of a line that is parsed without its neighbors.
pub(super) fn parse_values(line: &str) -> Vec<f32> {
    find_values(&split_cells(line, detect_separator([line].into_iter()))).1
}

/// Returns the largest number of consecutive values in the first lines of `text`.
pub(crate) fn count_row_values(text: &str) -> usize {
    text::split_lines(text).take(SAMPLE_LINE_COUNT).map(|line| parse_values(line).len()).max().unwrap_or(0)
}

/// Returns whether `values` count up from 0 or 1, as the column names that pandas writes by default do.
pub(super) fn is_index_header(values: &[f32]) -> bool {
    matches!(values, [0.0 | 1.0, ..]) && values.windows(2).all(|pair| pair[1] == pair[0] + 1.0)
}

/// Returns the narrowest sample type that holds `values` exactly.
pub(super) fn infer_sample_type<'a>(values: impl IntoIterator<Item = &'a f32>) -> SampleType {
    let get_integer = |&value: &f32| Some(value as u16).filter(|&integer| f32::from(integer) == value);
    match values.into_iter().try_fold(0, |max_value: u16, value| Some(max_value.max(get_integer(value)?))) {
        Some(..=255) => SampleType::U8,
        Some(_) => SampleType::U16,
        None => SampleType::F32,
    }
}

/// Converts interleaved `values` to `format`. Text has no sample type, so the values only need to fit that of `format`.
pub(super) fn build_frame(values: &[f32], size: Size, color: Color, format: &Format) -> Result<Frame> {
    let sample = format.levels.sample;
    if let Some(value) = values.iter().find(|&value| infer_sample_type([value]).byte_width() > sample.byte_width()) {
        let message =
            format!("it has the value {value}, but {sample} frames are expected; use the training data's unit");
        return Err(Error::invalid_data(message));
    }
    let planes = deinterleave(values, color.channel_count(), |value| value);
    convert_frame(Format::new(size, color, Levels::from_values(sample, [])).frame(planes), format)
}
