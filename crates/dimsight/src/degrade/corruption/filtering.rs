//! Unrounded filters with the border modes of the corruptions' definitions.

use crate::frame::filter::Tap;
use crate::frame::raster::Raster;
use crate::frame::{Levels, Size, build_gaussian_kernel};

/// How an image continues beyond its edges.
#[derive(Clone, Copy)]
pub(super) enum Border {
    /// The edge pixel occurs once, as in `c b | a b c`.
    Mirror,
    /// The edge pixel occurs twice, as in `b a | a b c`.
    Reflect,
}

impl Border {
    /// Maps any `index` into `0..length`.
    #[inline(always)]
    pub fn fold_index(self, index: isize, length: usize) -> usize {
        if (0..length as isize).contains(&index) {
            return index as usize;
        }
        let (period, offset) = match self {
            Self::Mirror => ((2 * length - 2).max(1), 0),
            Self::Reflect => (2 * length, 1),
        };
        let phase = index.rem_euclid(period as isize) as usize;
        phase.min(period - offset - phase)
    }
}

pub(super) fn create_raster(size: Size, values: Vec<f32>) -> Raster<'static, f32> {
    Raster { size, pixel_stride: 1, levels: Levels::U8, values: values.into() }
}

/// Extends `raster` by `margin` on all sides, applies `filter`, and removes the margin.
pub(super) fn filter_with_border(
    raster: &mut Raster<f32>,
    border: Border,
    margin: Size,
    filter: impl FnOnce(&mut Raster<f32>),
) {
    let Size { width, height } = raster.size;
    let size = Size::new(width + 2 * margin.width, height + 2 * margin.height);
    let mut values = Vec::with_capacity(size.pixel_count() * raster.plane_count());
    for plane in raster.values.chunks(raster.plane_len()) {
        for y in -(margin.height as isize)..(height + margin.height) as isize {
            let row = &plane[border.fold_index(y, height) * width..][..width];
            let get_value = |x: isize| row[border.fold_index(x, width)];
            values.extend((-(margin.width as isize)..0).map(get_value));
            values.extend_from_slice(row);
            values.extend((width as isize..(width + margin.width) as isize).map(get_value));
        }
    }
    let mut padded = create_raster(size, values);
    filter(&mut padded);
    for (plane, padded_plane) in raster.planes_mut().zip(padded.values.chunks(size.pixel_count())) {
        for (row, padded_row) in plane.chunks_mut(width).zip(padded_plane.chunks(size.width).skip(margin.height)) {
            row.copy_from_slice(&padded_row[margin.width..][..width]);
        }
    }
}

/// Blurs with replicated edges. `sigmas` and `radii` are for the horizontal and the vertical axis.
pub(super) fn apply_gaussian_filter(raster: &mut Raster<f32>, sigmas: [f64; 2], radii: [usize; 2]) {
    let [horizontal, vertical] = [0, 1].map(|axis| {
        Tap::from_kernel(
            &build_gaussian_kernel(sigmas[axis], Some(2 * radii[axis] + 1)),
            [1 - axis as isize, axis as isize],
        )
    });
    raster.correlate_with::<f32>(&horizontal, &vertical, 0);
}
