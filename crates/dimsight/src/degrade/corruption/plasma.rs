//! A periodic random height map, by the diamond-square algorithm.

use rand::RngExt as _;

use crate::random::Rng;

/// Returns `side` × `side` values from 0 to 1. `side` must be a power of two, and the amplitude of the random
/// displacements is divided by `decay` each time that their spacing halves.
pub(super) fn generate_plasma(side: usize, decay: f32, rng: &mut Rng) -> Vec<f32> {
    let (mut heights, mask, mut amplitude) = (vec![0f32; side * side], side - 1, 1.0);
    for half in (0..side.ilog2()).rev().map(|exponent| 1 << exponent) {
        // Offsets wrap around, so that adding `back` subtracts `half`.
        let back = side - half;
        let diagonal = [[back, back], [back, half], [half, back], [half, half]];
        let axial = [[back, 0], [0, back], [0, half], [half, 0]];
        for ([top, left], neighbors) in [([half, half], diagonal), ([0, half], axial), ([half, 0], axial)] {
            for y in (top..side).step_by(2 * half) {
                let rows = neighbors.map(|[dy, _]| ((y + dy) & mask) * side);
                for x in (left..side).step_by(2 * half) {
                    let sum: f32 = (0..4).map(|index| heights[rows[index] + ((x + neighbors[index][1]) & mask)]).sum();
                    heights[y * side + x] = 0.25 * sum + amplitude * (2.0 * rng.random::<f32>() - 1.0);
                }
            }
        }
        amplitude /= decay;
    }
    let (min, max) = heights.iter().fold((0f32, 0f32), |(min, max), &height| (min.min(height), max.max(height)));
    let scale = (max - min).max(f32::MIN_POSITIVE).recip();
    heights.iter_mut().for_each(|height| *height = (*height - min) * scale);
    heights
}
