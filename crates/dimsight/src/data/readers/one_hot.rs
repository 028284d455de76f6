//! Label tables with a column of 0 or 1 for each class, such as Roboflow's `_classes.csv`.

use crate::formats::text::parse_number;

/// Roboflow's column for the images that have no class.
const UNLABELED_COLUMN: &str = "unlabeled";

fn parse_flag(cell: Option<&String>) -> Option<bool> {
    match cell.map_or("0", String::as_str).to_lowercase().as_str() {
        "true" => Some(true),
        "" | "false" => Some(false),
        text => parse_number(text).filter(|number| matches!(number, 0.0 | 1.0)).map(|number| number == 1.0),
    }
}

/// Returns whether `columns` hold only flags, of which exactly one is set in at least `min_fraction` of `rows`.
pub(super) fn is_one_hot<'a>(rows: impl Iterator<Item = &'a [String]>, columns: &[usize], min_fraction: f64) -> bool {
    let count_flags = |row: &[String]| {
        columns.iter().map(|&column| parse_flag(row.get(column)).map(usize::from)).sum::<Option<usize>>()
    };
    rows.map(count_flags).collect::<Option<Vec<_>>>().is_some_and(|counts| {
        let single_count = counts.iter().filter(|&&count| count == 1).count();
        columns.len() >= 2 && single_count > 0 && single_count as f64 >= min_fraction * counts.len() as f64
    })
}

/// Returns the header of the column that is set, or an empty string if none is. The error is a reason to skip the row.
pub(super) fn parse_label(row: &[String], header: &[String], columns: &[usize]) -> Result<String, &'static str> {
    let mut classes = Vec::new();
    for &column in columns {
        let is_set = parse_flag(row.get(column)).ok_or("the row has a value other than 0 and 1")?;
        classes.extend(Some(&header[column]).filter(|class| is_set && !class.eq_ignore_ascii_case(UNLABELED_COLUMN)));
    }
    match classes[..] {
        [] => Ok(String::new()),
        [class] => Ok(class.clone()),
        _ => Err("the row has several labels; keep one"),
    }
}
