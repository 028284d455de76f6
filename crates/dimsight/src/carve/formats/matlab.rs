//! 3×4 matrices in a MATLAB file.

use super::entry::{CameraEntry, MAX_VIEWS, ParseResult};
use crate::error::Error;
use crate::formats::matlab::read_arrays;
use crate::text::natural_sort_key;

pub(super) fn parse(bytes: &[u8]) -> ParseResult<Vec<CameraEntry>> {
    let mut arrays = read_arrays(bytes).map_err(|cause| Error::io("", cause).reason())?;
    arrays.retain(|array| matches!(array.shape[..], [3, 4] | [3, 4, _] | [_, 3, 4]));
    // Variables such as P1, P2 and P10 form one group. The file may also contain poses of the same shape.
    let get_name_prefix =
        |name: &str| name.trim_end_matches(|character: char| character.is_ascii_digit() || character == '_').to_owned();
    if arrays.iter().any(|array| get_name_prefix(&array.name) != get_name_prefix(&arrays[0].name)) {
        arrays.retain(|array| get_name_prefix(&array.name) == "P");
    }
    if arrays.is_empty() {
        return Err("contains no unambiguous set of 3x4 matrices; save them as P, a 3x4xN array or a cell array".into());
    }
    arrays.sort_by_cached_key(|array| natural_sort_key(&array.name));
    let mut entries = Vec::new();
    for array in arrays {
        // The strides refer to MATLAB's column-major layout.
        let (matrix_count, value_stride, matrix_stride) = match array.shape[..] {
            [3, 4, matrix_count] => (matrix_count, 1, 12),
            [matrix_count, 3, 4] => (matrix_count, matrix_count, 1),
            _ => (1, 1, 12),
        };
        let values: Vec<f64> = array.iter_numbers().into_iter().flatten().take(12 * MAX_VIEWS + 1).collect();
        if Some(values.len()) != matrix_count.checked_mul(12) {
            return Err(format!(
                "variable {} is corrupt or has more than {MAX_VIEWS} cameras; save it again",
                array.name
            ));
        }
        for matrix_index in 0..matrix_count {
            let rows: [f64; 12] = std::array::from_fn(|index| {
                values[matrix_index * matrix_stride + (index % 4 * 3 + index / 4) * value_stride]
            });
            let add_context = |message| format!("matrix {}: {message}", entries.len() + 1);
            entries.push(CameraEntry::from_rows(None, &rows).map_err(add_context)?);
        }
    }
    Ok(entries)
}
