//! Plain-text tables and lists.

use std::fmt::Display;

use comfy_table::{CellAlignment, Table, presets};
use dimsight::error::SkippedFile;

/// Aligns the first column, which holds names, to the left, and the numeric columns to the right.
pub fn format_table(header: impl IntoIterator<Item = String>, rows: impl IntoIterator<Item = Vec<String>>) -> String {
    let mut table = Table::new();
    table.load_style(presets::NOTHING).set_header(header).add_rows(rows);
    table.column_iter_mut().skip(1).for_each(|column| column.set_cell_alignment(CellAlignment::Right));
    table.trim_fmt()
}

/// Returns one line for each name and value, with the values aligned.
pub fn format_fields(fields: &[(&str, String)]) -> String {
    join_items(fields.iter().map(|(name, value)| format!("{name:17}{value}")), "\n")
}

pub fn join_items(items: impl IntoIterator<Item: Display>, separator: &str) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(separator)
}

/// Returns `prefix` and the file count, or an empty string if `skipped` is empty.
pub fn format_skipped_count(prefix: &str, skipped: &[SkippedFile]) -> String {
    if skipped.is_empty() { String::new() } else { format!("{prefix}Files skipped: {}.", skipped.len()) }
}
