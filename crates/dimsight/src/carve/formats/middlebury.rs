//! Middlebury's `_par.txt`: a count, then a name, K, R and t on each line.

use nalgebra::{Matrix3, Vector3};

use super::entry::{CameraEntry, ParseResult};
use super::text::{decode_text, parse_lines, parse_number};

const VALUES_PER_CAMERA: usize = 21;

pub(super) fn parse(bytes: &[u8]) -> ParseResult<Vec<CameraEntry>> {
    let mut entries = Vec::new();
    // Other lines are titles or the count, which is often outdated. `Scene::open` reports photos without a line.
    for line in parse_lines(&decode_text(bytes)).filter(|line| line.count_numbers() > 3) {
        let (name, numbers) = line.tokens.split_at(line.tokens.len().saturating_sub(VALUES_PER_CAMERA));
        if matches!(name, [] | [_, .., _] if name.last().is_none_or(|token| parse_number(token).is_some())) {
            return Err(line.format_error(format!(
                "expected a name and the {VALUES_PER_CAMERA} numbers of K, R and t; correct the line"
            )));
        }
        let (name, numbers) = (name.join(" "), line.parse_numbers(numbers)?);
        let mut pose = Matrix3::from_row_slice(&numbers[9..18]).insert_column(3, 0.0);
        pose.set_column(3, &Vector3::from_row_slice(&numbers[18..]));
        let rows = (Matrix3::from_row_slice(&numbers[..9]) * pose).transpose();
        let entry = CameraEntry::from_rows(Some(name.clone()), rows.as_slice());
        entries.push(entry.map_err(|message| line.format_error(format!("{name}: {message}")))?);
    }
    Ok(entries)
}
