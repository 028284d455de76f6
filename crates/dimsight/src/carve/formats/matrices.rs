//! 3×4 matrices in text, with three lines or one line each, optionally after a photo's name.

use super::entry::{CameraEntry, ParseResult};
use super::text::{decode_text, parse_lines, parse_number};
use crate::image_io::find::is_image_path;

pub(super) fn parse(bytes: &[u8]) -> ParseResult<Vec<CameraEntry>> {
    let (mut entries, mut rows, mut photo) = (Vec::new(), Vec::new(), None);
    for line in parse_lines(&decode_text(bytes)) {
        let (label, values) =
            line.tokens.split_at(line.tokens.iter().take_while(|token| parse_number(token).is_none()).count());
        if is_image_path(label.join(" ").as_ref()) {
            photo = Some(label.join(" "));
        }
        // The line is a count, or a title such as CONTOUR or "Camera 3".
        if rows.is_empty() && (line.tokens.len() == 1 || (!label.is_empty() && line.count_numbers() < 4)) {
            continue;
        }
        let values = line.parse_numbers(if rows.is_empty() && values.len() > 3 { values } else { &line.tokens })?;
        match values[..] {
            // This is the last row of a matrix that was padded to 4×4.
            [0.0, 0.0, 0.0, 1.0] if rows.is_empty() && !entries.is_empty() => {}
            [_, _, _, _] => rows.extend(values),
            _ if values.len() == 12 && rows.is_empty() => rows = values,
            _ => {
                let count = values.len();
                return Err(
                    line.format_error(format!("found {count} numbers; expected 4 for a row or 12 for a 3x4 matrix"))
                );
            }
        }
        if rows.len() == 12 {
            entries.push(CameraEntry::from_rows(photo.take(), &rows).map_err(|message| line.format_error(message))?);
            rows.clear();
        }
    }
    if !rows.is_empty() {
        return Err(format!("the last matrix has {} of its 3 rows; complete it", rows.len() / 4));
    }
    Ok(entries)
}
