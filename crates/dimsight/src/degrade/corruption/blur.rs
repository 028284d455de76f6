//! Defocus, glass and motion blur.

use rand::{Rng as _, RngExt as _};

use super::filtering::{Border, apply_gaussian_filter, create_raster, filter_with_border};
use super::severity::{Constants, Severity};
use crate::frame::Size;
use crate::frame::filter::Tap;
use crate::frame::raster::Raster;
use crate::random::Rng;

/// The radius of the disk, and the sigma of the Gaussian that smooths its edge.
const DEFOCUS: Constants<(f64, f64)> = [
    [(0.3, 0.4), (0.4, 0.5), (0.5, 0.6), (1.0, 0.2), (1.5, 0.1)],
    [(3.0, 0.1), (4.0, 0.5), (6.0, 0.5), (8.0, 0.5), (10.0, 0.5)],
];
/// The published defocus kernel has at least this radius, and is smoothed over 5 taps instead of 3 if it is larger.
const MIN_KERNEL_RADIUS: usize = 8;
/// The sigma of the blur, the largest displacement, and the number of passes.
const GLASS: Constants<(f64, usize, usize)> = [
    [(0.05, 1, 1), (0.25, 1, 1), (0.4, 1, 1), (0.25, 1, 2), (0.4, 1, 2)],
    [(0.7, 1, 2), (0.9, 2, 1), (1.0, 2, 3), (1.1, 3, 2), (1.5, 4, 2)],
];
/// Half the length of the trail, and the sigma with which it fades.
const MOTION: Constants<(usize, f64)> =
    [[(6, 1.0), (6, 1.5), (6, 2.0), (8, 2.0), (9, 2.5)], [(10, 3.0), (15, 5.0), (15, 8.0), (15, 12.0), (20, 15.0)]];
/// Taps with a smaller weight, relative to the first, cannot change a rounded sample.
const MIN_TRAIL_WEIGHT: f64 = 1e-4;

pub(super) fn apply_defocus_blur(raster: &mut Raster<f32>, severity: Severity) {
    let &(radius, sigma) = severity.select(&DEFOCUS);
    let (extent, smoothing_radius) = (radius as isize, if radius as usize > MIN_KERNEL_RADIUS { 2 } else { 1 });
    let smooth = |raster: &mut Raster<f32>| apply_gaussian_filter(raster, [sigma; 2], [smoothing_radius; 2]);
    // The kernel is smoothed within its own bounds, so its sum exceeds 1 where the disk touches them.
    let kernel_radius = extent.max(MIN_KERNEL_RADIUS as isize);
    let offsets = || -kernel_radius..=kernel_radius;
    let disk: Vec<_> =
        offsets().flat_map(|y| offsets().map(move |x| f32::from((x * x + y * y) as f64 <= radius * radius))).collect();
    let (side, area) = (offsets().count(), disk.iter().sum::<f32>());
    let mut kernel = create_raster(Size::new(side, side), disk);
    filter_with_border(&mut kernel, Border::Mirror, Size::new(smoothing_radius, smoothing_radius), smooth);
    let weight = f64::from(kernel.values.iter().sum::<f32>() / (area * area));

    // On cumulative sums along the rows, each row of the disk is two taps.
    let taps = (-extent..=extent).flat_map(|dy| {
        let half_width = (radius * radius - (dy * dy) as f64).sqrt() as isize;
        [Tap { dx: half_width, dy, weight }, Tap { dx: -half_width - 1, dy, weight: -weight }]
    });
    let margin = extent as usize + smoothing_radius + 1;
    filter_with_border(raster, Border::Mirror, Size::new(margin, margin), |padded| {
        padded.values.to_mut().chunks_mut(padded.size.width).for_each(accumulate_row);
        padded.correlate_with::<f32>(&[], &Vec::from_iter(taps), 0);
        smooth(padded);
    });
}

fn accumulate_row(row: &mut [f32]) {
    let mut sum = 0.0;
    for value in row {
        sum += *value;
        *value = sum;
    }
}

pub(super) fn apply_glass_blur(raster: &mut Raster<f32>, severity: Severity, rng: &mut Rng) {
    let (&(sigma, max_shift, pass_count), Size { width, height }) = (severity.select(&GLASS), raster.size);
    let radius = (4.0 * sigma).round() as usize;
    apply_gaussian_filter(raster, [sigma; 2], [radius; 2]);
    // The published code describes a swap, but copies the neighbor. The published data sets are the result of that.
    let mut sources: Vec<u32> = (0..(width * height) as u32).collect();
    let scale_to_shift = |bits: u32| (bits as usize * 2 * max_shift) >> 16;
    for _ in 0..pass_count {
        for y in (max_shift + 1..=height.saturating_sub(max_shift)).rev() {
            for x in (max_shift + 1..=width.saturating_sub(max_shift)).rev() {
                let bits = rng.next_u32();
                let (dx, dy) = (scale_to_shift(bits & 0xffff), scale_to_shift(bits >> 16));
                sources[y * width + x] = sources[(y + dy - max_shift) * width + x + dx - max_shift];
            }
        }
    }
    let mut shuffled = Vec::with_capacity(raster.values.len());
    for plane in raster.values.chunks(sources.len()) {
        shuffled.extend(sources.iter().map(|&source| plane[source as usize]));
    }
    raster.values = shuffled.into();
    apply_gaussian_filter(raster, [sigma; 2], [radius; 2]);
}

pub(super) fn apply_motion_blur(raster: &mut Raster<f32>, severity: Severity, rng: &mut Rng) {
    let &(radius, sigma) = severity.select(&MOTION);
    apply_trail_filter(raster, radius, sigma, rng.random_range(-45.0..45.0));
}

/// Averages the `2 * radius + 1` pixels in the direction `degrees` from each, with the weights of half a Gaussian.
pub(super) fn apply_trail_filter(raster: &mut Raster<f32>, radius: usize, sigma: f64, degrees: f64) {
    let (sin, cos) = degrees.to_radians().sin_cos();
    let create_tap = |distance: f64| Tap {
        dx: (distance * cos).round() as isize,
        dy: (distance * sin).round() as isize,
        weight: (-0.5 * (distance / sigma).powi(2)).exp(),
    };
    let taps = (0..=2 * radius).map(|distance| create_tap(distance as f64));
    let mut taps: Vec<_> = taps.take_while(|tap| tap.weight >= MIN_TRAIL_WEIGHT).collect();
    let total: f64 = taps.iter().map(|tap| tap.weight).sum();
    taps.iter_mut().for_each(|tap| tap.weight /= total);
    raster.correlate_with::<f32>(&[], &taps, 0);
}
