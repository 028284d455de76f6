//! Conversions between memory layouts of tensors.

/// Transposes a matrix of `row_count` rows, in which each entry is a run of `run_len` consecutive values.
pub fn transpose<T: Copy>(values: &[T], row_count: usize, run_len: usize) -> Vec<T> {
    let (row_len, mut output) = (values.len() / row_count, values.to_vec());
    for (column, output_row) in output.chunks_mut(row_count * run_len).enumerate() {
        for (entry, row) in output_row.chunks_exact_mut(run_len).zip(values.chunks_exact(row_len)) {
            match entry {
                [only] => *only = row[column],
                _ => entry.copy_from_slice(&row[column * run_len..][..run_len]),
            }
        }
    }
    output
}
