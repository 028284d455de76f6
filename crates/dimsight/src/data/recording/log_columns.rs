//! Detection of the header and the pixel columns of a sensor log.

use std::ops::Range;

use super::log_line::{
    MIN_ROW_VALUES, detect_separator, find_longest_run, find_values, is_index_header, parse_list, split_cells,
};
use crate::data::format_inference::find_most_frequent;
use crate::formats::text::parse_number;

pub(super) struct LogColumns<'a> {
    separator: char,
    header: Option<Vec<&'a str>>,
    /// The cells that hold the pixels. A single cell holds a list of them.
    pixel_cells: Range<usize>,
    /// The index among those cells of each pixel, if the header numbers them in another order.
    pixel_order: Option<Vec<usize>>,
    /// The number of cells in a complete row.
    cell_count: usize,
    pub value_count: usize,
}

/// The pixels of a row, or the reason why it has none, and its other cells.
pub(super) type ParsedRow = (Result<Vec<f32>, String>, Vec<String>);

impl<'a> LogColumns<'a> {
    /// Returns `None` if none of `lines`, which are the first of a file, is a row of numbers.
    pub fn detect(lines: &[&'a str]) -> Option<Self> {
        let separator = detect_separator(lines.iter().copied());
        let rows: Vec<_> = lines.iter().map(|line| split_cells(line, separator)).collect();
        let values: Vec<_> = rows.iter().map(|cells| find_values(cells)).collect();
        let first_index = values.iter().position(|(_, values)| values.len() >= MIN_ROW_VALUES)?;
        // A first frame that happens to count up is not a header if it is the only row.
        let has_index_header = is_index_header(&values[first_index].1) && first_index + 1 < rows.len();
        let data_start = first_index + usize::from(has_index_header);
        let data_rows = || (data_start..rows.len()).filter(|&index| values[index].1.len() >= MIN_ROW_VALUES);
        // Of two rows, one of which is cut, the longer is complete.
        let shapes = data_rows()
            .map(|index| std::cmp::Reverse((values[index].1.len(), values[index].0.start, values[index].0.end)));
        let (value_count, start, end) = find_most_frequent(shapes)?.0;
        let complete_rows = data_rows().filter(|&index| values[index].0 == (start..end));
        let cell_count = find_most_frequent(complete_rows.map(|index| rows[index].len()))?;
        let header = rows[..data_start].iter().rfind(|cells| cells.len() >= end.max(2)).cloned();
        let cell_count = header.as_ref().map_or(cell_count, |header| cell_count.max(header.len()));
        let named_cells = header.as_deref().map(find_numbered_names).filter(|named_cells| {
            end - start > 1
                && named_cells.len() >= MIN_ROW_VALUES.max(value_count / 2)
                && start <= named_cells.start
                && named_cells.end <= end
        });
        let pixel_order =
            header.as_ref().zip(named_cells.clone()).and_then(|(header, cells)| sort_by_number(&header[cells]));
        let value_count = named_cells.as_ref().map_or(value_count, Range::len);
        Some(Self {
            separator,
            header,
            pixel_cells: named_cells.unwrap_or(start..end),
            pixel_order,
            cell_count,
            value_count,
        })
    }

    /// Returns the names of the cells that are not pixels. They are empty without a header.
    pub fn list_field_names(&self) -> Vec<String> {
        self.collect_fields(self.header.as_deref().unwrap_or_default())
    }

    /// Returns `None` for a header, which appended recordings repeat, and for a line of text.
    pub fn parse_row(&self, line: &str) -> Option<ParsedRow> {
        let cells = split_cells(line, self.separator);
        if self.header.as_ref() == Some(&cells) {
            return None;
        }
        let values = match cells.get(self.pixel_cells.clone()).filter(|_| cells.len() <= self.cell_count) {
            Some([list]) => parse_list(list),
            Some(cells) if let Some(order) = &self.pixel_order => {
                order.iter().map(|&index| Some(parse_number(cells[index])? as f32)).collect()
            }
            Some(cells) => cells.iter().map(|cell| Some(parse_number(cell)? as f32)).collect(),
            None => None,
        };
        let values = match values {
            Some(values) if values.len() == self.value_count => Ok(values),
            _ if count_numbers(&cells) < MIN_ROW_VALUES => return None,
            _ => Err(format!("does not have {} values as the other rows do; correct or remove it", self.value_count)),
        };
        Some((values, self.collect_fields(&cells)))
    }

    fn collect_fields(&self, cells: &[&str]) -> Vec<String> {
        let indices = (0..self.pixel_cells.start).chain(self.pixel_cells.end..self.cell_count);
        indices.map(|index| cells.get(index).copied().unwrap_or_default().into()).collect()
    }
}

/// Counts the numbers of a row, which may have gaps.
fn count_numbers(cells: &[&str]) -> usize {
    cells.iter().filter_map(|cell| parse_number(cell)).count().max(find_values(cells).1.len())
}

/// Returns the longest run of names that differ only in their digits, such as `pixel1` to `pixel784`.
fn find_numbered_names(header: &[&str]) -> Range<usize> {
    let is_digit = |character: char| character.is_ascii_digit();
    let remove_digits = |name: &str| name.replace(is_digit, "").to_lowercase();
    find_longest_run(header, |name| name.contains(is_digit), |left, right| remove_digits(left) == remove_digits(right))
}

/// Returns the order of `names` by their one number, unless they have that order. Sorting columns by name puts `p10`
/// before `p2`.
fn sort_by_number(names: &[&str]) -> Option<Vec<usize>> {
    let parse_name = |name: &&str| name.trim_matches(|character: char| !character.is_ascii_digit()).parse().ok();
    let numbers: Vec<u64> = names.iter().map(parse_name).collect::<Option<_>>()?;
    let mut order = Vec::from_iter(0..names.len());
    order.sort_by_key(|&index| numbers[index]);
    (!numbers.is_sorted()).then_some(order)
}
