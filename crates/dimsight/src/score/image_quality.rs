//! Full-reference image quality metrics. Both frames have one format, and the range of `original` is the peak signal.

use crate::frame::{Color, Format, Frame, Levels, SampleType};

/// The PSNR of identical frames, which keeps a mean finite.
const MAX_PSNR: f64 = 100.0;
/// The Gaussian window of Wang et al.
const SSIM_SIGMA: f64 = 1.5;
const SSIM_RADIUS: usize = 5;

pub fn psnr(original: &Frame, other: &Frame) -> f64 {
    let peak = f64::from(original.levels.span());
    (10.0 * (peak * peak / original.mean_squared_error(other)).log10()).min(MAX_PSNR)
}

/// Returns the mean structural similarity over channels and over the windows that lie inside the frame. Along an axis
/// on which no window fits, all windows count.
pub fn ssim(original: &Frame, other: &Frame) -> f64 {
    let (size, Levels { black, .. }, span) = (original.size, original.levels, original.levels.span());
    let format = Format::new(size, Color::Gray, Levels { sample: SampleType::F32, ..Levels::U8 });
    let [columns, rows] = [size.width, size.height]
        .map(|length| if length > 2 * SSIM_RADIUS { SSIM_RADIUS..length - SSIM_RADIUS } else { 0..length });
    let compute_plane_ssim = |(first, second): (&[f32], &[f32])| {
        let compute_local_mean = |term: fn(f32, f32) -> f32| {
            let values = first.iter().zip(second).map(|(a, b)| term((a - black) / span, (b - black) / span));
            let mut frame = format.frame(values.collect());
            frame.apply_gaussian_blur(SSIM_SIGMA, Some(2 * SSIM_RADIUS + 1));
            frame.values
        };
        let terms: [fn(f32, f32) -> f32; 4] = [|a, _| a, |_, b| b, |a, b| a * a + b * b, |a, b| a * b];
        let means = terms.map(compute_local_mean);
        let indices = rows.clone().flat_map(|y| columns.clone().map(move |x| y * size.width + x));
        let similarities = indices.map(|index| {
            let [a, b, squares, product] = means.each_ref().map(|mean| f64::from(mean[index]));
            (2.0 * a * b + 1e-4) * (2.0 * (product - a * b) + 9e-4)
                / ((a * a + b * b + 1e-4) * (squares - a * a - b * b + 9e-4))
        });
        similarities.sum::<f64>() / (columns.len() * rows.len()) as f64
    };
    original.planes().zip(other.planes()).map(compute_plane_ssim).sum::<f64>() / original.channels as f64
}
