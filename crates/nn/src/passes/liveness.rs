//! How often values are read, and how much memory the live ones take.

use crate::graph::ValueId;

/// Returns, for each of `value_count` values, the number of times that it occurs in `uses`.
pub(crate) fn count_uses(value_count: usize, uses: impl IntoIterator<Item = ValueId>) -> Vec<usize> {
    let mut use_counts = vec![0; value_count];
    uses.into_iter().for_each(|value| use_counts[value] += 1);
    use_counts
}

/// Returns the peak total size of the live values, where node `i` reads `node_inputs[i]` and writes value `i + 1`.
pub(crate) fn compute_peak_size(node_inputs: &[&[ValueId]], value_sizes: &[usize]) -> usize {
    let mut remaining_uses = count_uses(value_sizes.len(), node_inputs.concat());
    let (mut live_size, mut peak_size) = (value_sizes[0], 0);
    for (inputs, output_size) in node_inputs.iter().zip(&value_sizes[1..]) {
        live_size += output_size;
        peak_size = peak_size.max(live_size);
        for &input in *inputs {
            remaining_uses[input] -= 1;
            if remaining_uses[input] == 0 {
                live_size -= value_sizes[input];
            }
        }
    }
    peak_size
}
