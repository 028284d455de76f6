//! Inpainting of stuck pixels from their neighbors. For integer frames, every sum is an exact integer.

use crate::frame::{Frame, Size};

/// The separable interpolation weights. They decay steeply, so distant neighbors matter only if the near ones are stuck.
pub const INPAINT_KERNEL: [u8; 5] = [1, 16, 48, 16, 1];
pub const BOX_KERNEL: [u8; 5] = [1; 5];
const BOX_3X3_KERNEL: [u8; 5] = [0, 1, 1, 1, 0];
/// The vote threshold of a frame without stuck pixels.
pub const MIN_VOTE_THRESHOLD: u8 = 3;
/// The slope of the vote threshold against the fraction of pixels that have the rarer extreme value.
pub const VOTES_PER_STUCK_FRACTION: u8 = 64;

/// Replaces each pixel that is black in all channels, or white in all channels.
///
/// Stuck pixels are black and white equally often. If one extreme outnumbers the other by `vote_threshold` in the 5×5
/// window, the scene has that color, and the pixel takes it. Otherwise it takes the weighted mean of its valid
/// neighbors. With `preserve_solid_regions`, a pixel in a 3×3 square of its value is unchanged, and the vote uses zero
/// padding.
pub(super) fn inpaint_stuck_pixels(mut frame: Frame, vote_threshold: u8, preserve_solid_regions: bool) -> Frame {
    let (size, range) = (frame.size, frame.levels);
    // The sign is 1 for a white pixel, -1 for a black one, and 0 for a valid one.
    let get_sign = |value: f32| f64::from(i8::from(value == range.white) - i8::from(value == range.black));
    let mut signs: Vec<_> = frame.values[..size.pixel_count()].iter().map(|&value| get_sign(value)).collect();
    for plane in frame.planes().skip(1) {
        signs
            .iter_mut()
            .zip(plane)
            .for_each(|(sign, &value)| *sign = if get_sign(value) == *sign { *sign } else { 0.0 });
    }
    // Random vote margins are small if few pixels are stuck. A lower threshold then preserves thin black and white lines.
    let [black_count, white_count] = [-1.0, 1.0].map(|extreme| signs.iter().filter(|&&sign| sign == extreme).count());
    let adaptive_threshold = usize::from(MIN_VOTE_THRESHOLD)
        + usize::from(VOTES_PER_STUCK_FRACTION) * black_count.min(white_count) / size.pixel_count();
    let vote_threshold = usize::from(vote_threshold).min(adaptive_threshold) as f64;
    let mut margins = compute_window_sums(&signs, size, BOX_KERNEL, !preserve_solid_regions);
    if preserve_solid_regions {
        // An erosion followed by a dilation finds the pixels in solid 3×3 squares.
        let sign_sums = compute_window_sums(&signs, size, BOX_3X3_KERNEL, false);
        let eroded: Vec<_> = sign_sums.iter().map(|sum| f64::from(sum.abs() == 9.0)).collect();
        let dilated = compute_window_sums(&eroded, size, BOX_3X3_KERNEL, false);
        for ((margin, sign), square_count) in margins.iter_mut().zip(&signs).zip(dilated) {
            *margin = if square_count > 0.0 { sign * f64::MAX } else { *margin };
        }
    }
    let valid_mask: Vec<_> = signs.iter().map(|sign| 1.0 - sign.abs()).collect();
    let weights = compute_window_sums(&valid_mask, size, INPAINT_KERNEL, true);
    for plane in frame.planes_mut() {
        let masked: Vec<_> = plane.iter().zip(&valid_mask).map(|(&value, mask)| f64::from(value) * mask).collect();
        let sums = compute_window_sums(&masked, size, INPAINT_KERNEL, true);
        for (((value, mask), margin), (sum, weight)) in
            plane.iter_mut().zip(&valid_mask).zip(&margins).zip(sums.iter().zip(&weights))
        {
            let mean = range.sample.round(sum / weight.max(1.0));
            let extreme = if *margin > 0.0 { range.white } else { range.black };
            let inpainted = if margin.abs() >= vote_threshold || *weight == 0.0 { extreme } else { mean };
            *value = if *mask == 0.0 { inpainted } else { *value };
        }
    }
    frame
}

/// Correlates `plane` with the separable 5×5 kernel `taps`. The padding is zero unless `replicate_border` is set.
fn compute_window_sums(plane: &[f64], Size { width, height }: Size, taps: [u8; 5], replicate_border: bool) -> Vec<f64> {
    let (taps, padding_scale) = (taps.map(f64::from), f64::from(replicate_border));
    let (mut sums, mut line) = (Vec::with_capacity(plane.len()), vec![0.0; width + 4]);
    for y in 0..height {
        let rows: [(f64, &[f64]); 5] = std::array::from_fn(|tap| {
            let scale = if (2..height + 2).contains(&(y + tap)) { 1.0 } else { padding_scale };
            (scale * taps[tap], &plane[(y + tap).saturating_sub(2).min(height - 1) * width..][..width])
        });
        for (x, sum) in line[2..2 + width].iter_mut().enumerate() {
            *sum = rows.iter().map(|(weight, row)| weight * row[x]).sum();
        }
        let (left, right) = (padding_scale * line[2], padding_scale * line[width + 1]);
        (line[0], line[1], line[width + 2], line[width + 3]) = (left, left, right, right);
        sums.extend(line.windows(5).map(|window| (0..5).map(|tap| taps[tap] * window[tap]).sum::<f64>()));
    }
    sums
}

#[cfg(test)]
mod tests {
    use super::*;

    fn inpaint_values(values: Vec<f32>, channels: usize) -> Vec<f32> {
        inpaint_stuck_pixels(Frame { size: Size::new(5, 5), channels, values, ..Frame::default() }, 9, true).values
    }

    #[test]
    fn inpaint_recovers_linear_ramp() {
        let expected: Vec<_> = (0..25u8).map(|index| f32::from(50 + 4 * index)).collect();
        for stuck_value in [0.0, 255.0] {
            let mut degraded = expected.clone();
            degraded[12] = stuck_value;
            assert_eq!(inpaint_values(degraded, 1), expected);
        }
    }

    #[test]
    fn inpaint_removes_white_pixel_from_black_background() {
        let expected: Vec<_> = (0..25).map(|index| if index % 5 < 3 { 0.0 } else { 120.0 }).collect();
        let mut degraded = expected.clone();
        degraded[11] = 255.0;
        assert_eq!(inpaint_values(degraded, 1), expected);
    }

    #[test]
    fn inpaint_preserves_thin_black_line_in_clean_frame() {
        let expected: Vec<_> = (0..25).map(|index| if index % 5 == 2 { 0.0 } else { 120.0 }).collect();
        assert_eq!(inpaint_values(expected.clone(), 1), expected);
    }

    #[test]
    fn inpaint_preserves_solid_highlight_among_stuck_pixels() {
        let is_highlight = |index: usize| (2..5).contains(&(index % 12)) && (3..8).contains(&(index / 12));
        let expected: Vec<_> = (0..144).map(|index| if is_highlight(index) { 255.0 } else { 0.0 }).collect();
        let mut frame = Frame { size: Size::new(12, 12), channels: 1, values: expected.clone(), ..Frame::default() };
        (frame.values[11], frame.values[117]) = (255.0, 255.0);
        for vote_threshold in [3, 9, 25] {
            assert_eq!(inpaint_stuck_pixels(frame.clone(), vote_threshold, true).values, expected);
        }
    }

    #[test]
    fn inpaint_replaces_stuck_pixels_on_border() {
        for index in [0, 2, 14, 24] {
            let mut degraded = vec![120.0; 25];
            degraded[index] = 255.0;
            assert_eq!(inpaint_values(degraded, 1), [120.0; 25]);
        }
    }

    #[test]
    fn inpaint_preserves_saturated_color() {
        let mut expected = vec![100.0; 75];
        (expected[12], expected[37], expected[62]) = (255.0, 0.0, 0.0);
        assert_eq!(inpaint_values(expected.clone(), 3), expected);
    }
}
