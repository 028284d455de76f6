//! Classification of points and blocks against one view's silhouette.

use nalgebra::{Matrix3, Matrix3x4};

use super::bitmap::{Bitmap, Mask, get_far_corner};
use super::camera::{Camera, Lens, Pixel, Point};
use super::voxels::VoxelGrid;
use crate::frame::Size;

/// A bit set of `FOREGROUND`, `BACKGROUND` and `OUT_OF_VIEW`.
pub(super) type CoverageFlags = u8;
pub(super) const FOREGROUND: CoverageFlags = 1;
pub(super) const BACKGROUND: CoverageFlags = 2;
pub(super) const OUT_OF_VIEW: CoverageFlags = 4;
const ALL_FLAGS: CoverageFlags = FOREGROUND | BACKGROUND | OUT_OF_VIEW;

/// An upper bound, in pixels, on how far rounding moves a cell's projection beyond those of its block's corners.
const ROUNDING_MARGIN: f64 = 1e-4;
/// An upper bound, in pixels, on how far lens distortion bends the edge of one pixel.
const DISTORTION_MARGIN: f64 = 0.02;

/// An image pyramid of an undistorted silhouette, in which a block projects to a convex polygon.
pub(super) struct SilhouettePyramid {
    matrix: Matrix3x4<f64>,
    /// Each level has half the resolution of the previous one, and the union of its flags.
    levels: Vec<Bitmap<CoverageFlags>>,
    distorted: Option<DistortedSilhouette>,
    pub has_ignored_pixels: bool,
}

/// The original silhouette. It classifies the points whose undistorted pixel has mixed flags.
struct DistortedSilhouette {
    lens: Lens,
    mask: Bitmap<CoverageFlags>,
    /// The edge length of the square undistorted image, to which `focal_length` also refers.
    undistorted_size: usize,
    focal_length: f64,
}

impl SilhouettePyramid {
    pub fn new(camera: &Camera, mask: &Mask, ignored: Option<Mask>) -> Self {
        let mut mask = mask.map(|is_foreground| if is_foreground { FOREGROUND } else { BACKGROUND });
        if let Some(ignored) = &ignored {
            mask = mask.zip(ignored, |flags, is_ignored| if is_ignored { OUT_OF_VIEW } else { flags });
        }
        let (matrix, base_level, distorted) = match camera.lens.clone() {
            None => (camera.matrix, mask, None),
            Some(lens) => {
                let (far_corner, max_tangent) =
                    (get_far_corner(mask.size), lens.compute_field_of_view(get_far_corner(mask.size)));
                let undistorted_size = (2.0 * max_tangent * lens.focal_length.max())
                    .clamp(far_corner.max(), 2.5 * far_corner.max()) as usize;
                let focal_length = undistorted_size as f64 / (2.0 * max_tangent);
                let scale = Pixel::repeat(focal_length).component_div(&lens.focal_length);
                let shift = Pixel::repeat(undistorted_size as f64 / 2.0) - lens.principal_point.component_mul(&scale);
                let distorted = DistortedSilhouette { lens, mask, undistorted_size, focal_length };
                let matrix = Matrix3::new_nonuniform_scaling(&scale).append_translation(&shift) * camera.matrix;
                (matrix, distorted.undistort(), Some(distorted))
            }
        };
        let create_next_level =
            |level: &Bitmap<CoverageFlags>| (level.size.pixel_count() > 1).then(|| downsample_level(level));
        Self {
            matrix,
            levels: std::iter::successors(Some(base_level), create_next_level).collect(),
            distorted,
            has_ignored_pixels: ignored.is_some(),
        }
    }

    pub fn create_projector(&self, grid: VoxelGrid) -> GridProjector<'_> {
        GridProjector {
            matrix: self.matrix * grid.to_world(),
            levels: &self.levels,
            distorted: self.distorted.as_ref(),
        }
    }
}

impl DistortedSilhouette {
    fn distort_pixel(&self, undistorted_pixel: Pixel) -> Option<Pixel> {
        self.lens.project_ray(undistorted_pixel.add_scalar(self.undistorted_size as f64 / -2.0) / self.focal_length)
    }

    fn classify_point(&self, undistorted_pixel: Pixel) -> CoverageFlags {
        self.distort_pixel(undistorted_pixel).and_then(|pixel| self.mask.get_pixel(pixel)).unwrap_or(OUT_OF_VIEW)
    }

    /// Returns the undistorted image, in which each pixel has the flags of all pixels that it overlaps.
    fn undistort(&self) -> Bitmap<CoverageFlags> {
        let distort_corner_row = |y: usize| -> Vec<_> {
            (0..=self.undistorted_size).map(|x| self.distort_pixel(Pixel::new(x as f64, y as f64))).collect()
        };
        let (mut undistorted, mut above) = (
            Bitmap::filled(Size::new(self.undistorted_size, self.undistorted_size), OUT_OF_VIEW),
            distort_corner_row(0),
        );
        for y in 0..self.undistorted_size {
            let below = distort_corner_row(y + 1);
            for (x, flags) in undistorted.row_mut(y).iter_mut().enumerate() {
                *flags = match [above[x], above[x + 1], below[x], below[x + 1]] {
                    [Some(a), Some(b), Some(c), Some(d)] => {
                        let (low, high) = (a.inf(&b).inf(&c).inf(&d), a.sup(&b).sup(&c).sup(&d));
                        classify_rectangle(std::slice::from_ref(&self.mask), low, high, DISTORTION_MARGIN)
                    }
                    [None, None, None, None] => OUT_OF_VIEW,
                    _ => ALL_FLAGS,
                };
            }
            above = below;
        }
        undistorted
    }
}

fn downsample_level(level: &Bitmap<CoverageFlags>) -> Bitmap<CoverageFlags> {
    let mut downsampled = Bitmap::filled(Size::new(level.size.width.div_ceil(2), level.size.height.div_ceil(2)), 0);
    for y in 0..level.size.height {
        let ((pairs, last), row) = (level.row(y).as_chunks::<2>(), downsampled.row_mut(y / 2));
        row.iter_mut().zip(pairs).for_each(|(union, [left, right])| *union |= left | right);
        row[pairs.len()..].iter_mut().zip(last).for_each(|(union, last)| *union |= last);
    }
    downsampled
}

/// A view of a `SilhouettePyramid` that takes grid coordinates.
pub(super) struct GridProjector<'a> {
    matrix: Matrix3x4<f64>,
    levels: &'a [Bitmap<CoverageFlags>],
    distorted: Option<&'a DistortedSilhouette>,
}

impl GridProjector<'_> {
    #[inline(always)]
    fn project(&self, grid_point: Point) -> [f64; 3] {
        let [x, y, z, translation] = &self.matrix.data.0;
        std::array::from_fn(|row| {
            translation[row] + x[row] * grid_point.x + y[row] * grid_point.y + z[row] * grid_point.z
        })
    }

    #[inline(always)]
    pub fn classify_point(&self, grid_point: Point) -> CoverageFlags {
        let [x, y, depth] = self.project(grid_point);
        let pixel = Pixel::new(x / depth, y / depth);
        let flags = if depth > 0.0 { self.levels[0].get_pixel(pixel).unwrap_or(OUT_OF_VIEW) } else { OUT_OF_VIEW };
        self.distorted.filter(|_| !flags.is_power_of_two()).map_or(flags, |distorted| distorted.classify_point(pixel))
    }

    /// Returns a superset of the flags of all points in the block with corners `first` and `last`.
    pub fn classify_block(&self, first: Point, last: Point) -> CoverageFlags {
        let (mut low, mut high, mut behind_count) = ([f64::MAX; 2], [f64::MIN; 2], 0);
        for index in 0..8 {
            let get_coordinate = |axis: usize| if index >> axis & 1 == 0 { first[axis] } else { last[axis] };
            let [x, y, depth] = self.project(Point::new(get_coordinate(0), get_coordinate(1), get_coordinate(2)));
            behind_count += usize::from(depth <= 0.0);
            for (axis, coordinate) in [x / depth, y / depth].into_iter().enumerate() {
                low[axis] = if coordinate < low[axis] { coordinate } else { low[axis] };
                high[axis] = if coordinate > high[axis] { coordinate } else { high[axis] };
            }
        }
        match behind_count {
            0 => classify_rectangle(self.levels, low.into(), high.into(), ROUNDING_MARGIN),
            8 => OUT_OF_VIEW,
            _ => ALL_FLAGS,
        }
    }
}

/// Returns a superset of the flags within `margin` pixels of the rectangle from `low` to `high`.
fn classify_rectangle(levels: &[Bitmap<CoverageFlags>], low: Pixel, high: Pixel, margin: f64) -> CoverageFlags {
    let (low, high) = (low.add_scalar(-margin), high.add_scalar(margin));
    let size = levels[0].size;
    let far_corner = get_far_corner(size);
    if high.x < 0.0 || high.y < 0.0 || low.x >= far_corner.x || low.y >= far_corner.y {
        return OUT_OF_VIEW;
    }
    let is_within = low.x >= 0.0 && low.y >= 0.0 && high.x < far_corner.x && high.y < far_corner.y;
    let (left, right) = (low.x as usize, (high.x as usize).min(size.width - 1));
    let (top, bottom) = (low.y as usize, (high.y as usize).min(size.height - 1));
    // At this level, the rectangle is three to five pixels long.
    let level = ((right - left).max(bottom - top) / 2).max(1).ilog2().min(levels.len() as u32 - 1) as usize;
    let rows = (top >> level..=bottom >> level).map(|y| &levels[level].row(y)[left >> level..=right >> level]);
    rows.flatten().fold(if is_within { 0 } else { OUT_OF_VIEW }, |union, flags| union | flags)
}
