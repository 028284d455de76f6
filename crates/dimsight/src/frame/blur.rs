//! Gaussian blur, with OpenCV's weights and rounding.

use super::filter::Tap;
use super::raster::{PixelValue, Raster};
use super::{Frame, SampleType};

/// The number of fraction bits that OpenCV gives the weights for 8-bit samples.
const FRACTION_BITS: u32 = 8;

impl Frame {
    /// Blurs every channel as the degradation `blur:SIGMA:SIZE` does: edges are replicated, the result is rounded to
    /// the sample type, and a depth channel averages its valid pixels only.
    ///
    /// `sigma` is in pixels. `kernel_size` should be odd, and defaults to `2 * ceil(3 * sigma) + 1`.
    ///
    /// # Panics
    ///
    /// Panics if `sigma` is negative or not finite.
    pub fn apply_gaussian_blur(&mut self, sigma: f64, kernel_size: Option<usize>) {
        assert!(sigma.is_finite() && sigma >= 0.0, "sigma must be finite and non-negative, got {sigma}");
        if self.values.is_empty() {
            return;
        }
        let blur_frame =
            |frame: &mut Frame| frame.modify_raster(|raster| raster.apply_gaussian_blur(sigma, kernel_size));
        let mut depth = self.split_off_depth();
        if self.channels > 0 {
            blur_frame(self);
        }
        if let Some(depth) = &mut depth {
            depth.modify_valid_depth(true, blur_frame);
        }
        *self = std::mem::take(self).with_depth(depth);
    }
}

impl<T: PixelValue> Raster<'_, T> {
    /// Blurs every plane. See [`Frame::apply_gaussian_blur`] for the parameters.
    pub fn apply_gaussian_blur(&mut self, sigma: f64, kernel_size: Option<usize>) {
        let mut kernel = build_gaussian_kernel(sigma, kernel_size);
        match self.levels.sample {
            SampleType::U8 => round_to_fixed_point(&mut kernel, f64::from(1 << FRACTION_BITS)),
            SampleType::U16 => round_to_fixed_point(&mut kernel, 65536.0),
            SampleType::F32 => {}
        }
        self.correlate(&Tap::from_kernel(&kernel, [1, 0]), &Tap::from_kernel(&kernel, [0, 1]), FRACTION_BITS);
    }
}

/// Returns the variance of the kernel, which is below `sigma²` if `kernel_size` truncates it.
pub(crate) fn compute_blur_variance(sigma: f64, kernel_size: Option<usize>) -> f64 {
    let kernel = build_gaussian_kernel(sigma, kernel_size);
    kernel.iter().enumerate().map(|(index, weight)| weight * index.abs_diff(kernel.len() / 2).pow(2) as f64).sum()
}

pub(crate) fn build_gaussian_kernel(sigma: f64, kernel_size: Option<usize>) -> Vec<f64> {
    if sigma == 0.0 {
        return vec![1.0];
    }
    let radius = kernel_size.map_or((3.0 * sigma).ceil() as i32, |size| size as i32 / 2);
    let mut kernel: Vec<f64> = (-radius..=radius).map(|x| (-0.5 * (f64::from(x) / sigma).powi(2)).exp()).collect();
    let total: f64 = kernel.iter().sum();
    kernel.iter_mut().for_each(|weight| *weight /= total);
    kernel
}

/// Rounds the weights to multiples of `1 / scale`, and carries each rounding error toward the center. OpenCV does so
/// for integer images, and unrounded weights can give pixels that differ from its result by 2.
fn round_to_fixed_point(kernel: &mut [f64], scale: f64) {
    let (last_index, mut exact_sum, mut rounded_sum) = (kernel.len() - 1, 0.0, 0.0);
    for index in 0..last_index / 2 {
        exact_sum += kernel[index];
        let weight = f64::from((exact_sum * scale + 0.5) as i32) / scale - rounded_sum;
        (kernel[index], kernel[last_index - index]) = (weight, weight);
        rounded_sum += weight;
    }
    kernel[last_index / 2] = 1.0 - 2.0 * rounded_sum;
}
