//! Full-precision gradients, from which an image is reconstructed losslessly.
//!
//! G alone does not determine patterns that depend only on x − y. But a pixel follows from the gradient at the pixel
//! above it and that pixel's other three neighbors, so only pixels with no valid pixel above are stored as values.

use super::Quantizer;
use crate::frame::raster::{PixelValue, for_each_chunk};
use crate::frame::{Plane, Size};

/// Returns, for each pixel, the gradient at the pixel above it. A pixel with no valid pixel above gets its difference
/// from the previous such pixel, and an invalid pixel gets 0.
pub(super) fn compute_differences(plane: Plane) -> Vec<i32> {
    const ROWS_PER_CHUNK: usize = 32;
    let (width, mut differences) = (plane.size.width, vec![0; plane.values.len()]);
    for_each_chunk(&mut differences[width..], ROWS_PER_CHUNK * width, |index, rows| {
        let mut gradients = vec![0.0; width];
        for (y, row) in (index * ROWS_PER_CHUNK..).zip(rows.chunks_exact_mut(width)) {
            Quantizer::Full.quantize_row(plane, y, &mut gradients);
            row.iter_mut().zip(&gradients).for_each(|(difference, gradient)| *difference = gradient.to_i32());
        }
    });
    let (is_invalid, mut previous_value) = (|offset: usize| plane.is_depth && plane.values[offset] == 0.0, 0);
    for (offset, &value) in plane.values.iter().enumerate().take(if plane.is_depth { usize::MAX } else { width }) {
        if is_invalid(offset) {
            differences[offset] = 0;
        } else if offset < width || is_invalid(offset - width) {
            differences[offset] = value as i32 - std::mem::replace(&mut previous_value, value as i32);
        }
    }
    differences
}

/// Inverts [`compute_differences`]. `invalid_mask` is empty unless the plane is depth.
pub(super) fn integrate_differences(differences: &[i32], invalid_mask: &[bool], Size { width, .. }: Size) -> Vec<i32> {
    let (mut pixels, mut previous_value) = (vec![0i32; differences.len()], 0i32);
    let is_valid = |offset: &usize| invalid_mask.get(*offset) != Some(&true);
    for (offset, x) in (0..differences.len()).zip((0..width).cycle()).filter(|(offset, _)| is_valid(offset)) {
        pixels[offset] = if let Some(center) = offset.checked_sub(width).filter(is_valid) {
            let get_neighbor = |neighbor: Option<usize>| pixels[neighbor.filter(is_valid).unwrap_or(center)];
            let (left, right) =
                (get_neighbor((x > 0).then(|| center - 1)), get_neighbor((x + 1 < width).then_some(center + 1)));
            differences[offset]
                .wrapping_add(get_neighbor(center.checked_sub(width)))
                .wrapping_sub(right)
                .wrapping_add(left)
        } else {
            previous_value = previous_value.wrapping_add(differences[offset]);
            previous_value
        };
    }
    pixels
}
