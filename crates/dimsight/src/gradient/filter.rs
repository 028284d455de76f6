//! The gradient filter, G = right − left + below − above, and its quantization.
//!
//! A neighbor that is outside the image, or an invalid depth pixel, takes the value of the center pixel. The gradient
//! at an invalid pixel is 0. Every sum is exact for integer samples.

use super::{DEPTH_THRESHOLD_DIVISOR, Quantizer};
use crate::frame::raster::dispatch_simd;
use crate::frame::{Frame, Plane};

impl Quantizer {
    /// Returns the gradient levels of each channel, or at full precision its gradients.
    pub fn apply(self, frame: &Frame) -> Frame {
        let mut values = vec![0.0; frame.values.len()];
        for (channel, output) in values.chunks_exact_mut(frame.size.pixel_count()).enumerate() {
            let plane = frame.plane(channel);
            output.chunks_exact_mut(frame.size.width).enumerate().for_each(|(y, row)| self.quantize_row(plane, y, row));
        }
        Frame { values, quantized: Some(self), ..*frame }
    }

    pub(super) fn quantize_row(self, plane: Plane, y: usize, output: &mut [f32]) {
        dispatch_simd(
            #[inline(always)]
            || self.compute_row_levels(plane, y, output),
        );
    }

    #[inline(always)]
    fn compute_row_levels(self, plane: Plane, y: usize, output: &mut [f32]) {
        let rows = [y.saturating_sub(1), y, (y + 1).min(plane.size.height - 1)].map(|y| plane.row(y));
        if plane.is_depth {
            let replace_invalid = |value: f32, center: f32| if value == 0.0 || center == 0.0 { center } else { value };
            compute_row_gradients(rows, output, replace_invalid);
        } else {
            compute_row_gradients(rows, output, |value, _| value);
        }
        if self == Self::Full {
            return;
        }
        // Three levels use the same loop as five, with a second threshold that no gradient exceeds.
        let compute_level = |gradient: f32, exceeds: [bool; 2]| {
            let magnitude = f32::from(u8::from(exceeds[0])) + f32::from(u8::from(exceeds[1]));
            if gradient < 0.0 { 0.0 - magnitude } else { magnitude }
        };
        if plane.is_depth {
            let thresholds =
                [0, 1].map(|index| self.thresholds().get(index).map_or(f64::MAX, |&threshold| threshold.into()));
            for (value, &distance) in output.iter_mut().zip(rows[1]) {
                let scaled = f64::from(value.abs()) * f64::from(DEPTH_THRESHOLD_DIVISOR);
                *value = compute_level(*value, thresholds.map(|threshold| scaled > threshold * f64::from(distance)));
            }
        } else {
            let [low, high] = [0, 1].map(|index| self.scale_thresholds(plane.levels).nth(index).unwrap_or(f32::MAX));
            for value in output {
                *value = compute_level(*value, [value.abs() > low, value.abs() > high]);
            }
        }
    }
}

/// Computes the gradients of `row`. `resolve_neighbor` maps a neighbor and the center pixel to the value to use.
#[inline(always)]
fn compute_row_gradients(
    [above, row, below]: [&[f32]; 3],
    output: &mut [f32],
    resolve_neighbor: impl Fn(f32, f32) -> f32,
) {
    let last_index = row.len() - 1;
    let compute_gradient = |left, center, right, above, below| {
        (resolve_neighbor(right, center) - resolve_neighbor(left, center))
            + (resolve_neighbor(below, center) - resolve_neighbor(above, center))
    };
    for x in [0, last_index] {
        output[x] =
            compute_gradient(row[x.saturating_sub(1)], row[x], row[(x + 1).min(last_index)], above[x], below[x]);
    }
    let inner = row.windows(3).zip(&above[1..]).zip(&below[1..]);
    for (output, ((window, &above), &below)) in output[1..].iter_mut().zip(inner) {
        *output = compute_gradient(window[0], window[1], window[2], above, below);
    }
}
