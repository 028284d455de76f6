//! Image signatures: small gray thumbnails that are compared instead of the images.

use rayon::prelude::*;

use crate::data::Dataset;
use crate::frame::{Frame, Size};
use crate::{random, text};

const THUMBNAIL_SIZE: usize = 16;
pub(super) const CELL_COUNT: usize = THUMBNAIL_SIZE * THUMBNAIL_SIZE;
/// The correlation above which two thumbnails are near-duplicates.
const MIN_CORRELATION: f32 = 0.99;
/// The minimum correlation at which two noisy frames can be recognized as one scene.
const MIN_NOISY_CORRELATION: f32 = 0.5;
/// About three standard deviations of the autocorrelation of white noise in a thumbnail.
const NOISE_TOLERANCE: f32 = 0.15;

type Cells = [i8; CELL_COUNT];

/// A thumbnail, whose values are `mean + step * cell`.
#[derive(Clone)]
pub(super) struct ImageSignature {
    pub cells: Cells,
    /// A hash of the class name.
    pub class: u32,
    mean: f32,
    step: f32,
    /// Is zero for a constant frame, which correlates with nothing.
    norm: f32,
    autocorrelation: f32,
    /// The horizontal and vertical distance between cells that share no pixel.
    lags: [u8; 2],
}

pub(super) fn compute_signatures(dataset: &Dataset) -> Vec<ImageSignature> {
    let classes: Vec<_> =
        dataset.classes().iter().map(|name| random::hash_label(&text::normalize_nfc(name)) as u32).collect();
    let compute_signature = |frame: &mut Frame, index| {
        dataset.load_frame_into(index, frame);
        ImageSignature::new(frame, classes[dataset.label(index)])
    };
    (0..dataset.len()).into_par_iter().map_init(Frame::default, compute_signature).collect()
}

impl ImageSignature {
    fn new(frame: &Frame, class: u32) -> Self {
        let values = compute_thumbnail(frame);
        let mean = values[0] + values.iter().map(|value| value - values[0]).sum::<f32>() / CELL_COUNT as f32;
        let values = values.map(|value| value - mean);
        let step = values.iter().fold(f32::MIN_POSITIVE, |max, value| value.abs().max(max)) / 127.0;
        let cells = values.map(|value| (value / step + 0.5f32.copysign(value)) as i8);
        let lags = [frame.size.width, frame.size.height]
            .map(|length| THUMBNAIL_SIZE.div_ceil(length).min(THUMBNAIL_SIZE / 2) as u8);
        let (norm, autocorrelation) = (dot(&cells, &cells).sqrt(), compute_autocorrelation(&cells, lags));
        Self { cells, class, mean, step, norm, autocorrelation, lags }
    }

    pub fn is_near_duplicate(&self, other: &Self) -> bool {
        self.correlate(other) > MIN_CORRELATION
    }

    /// Returns whether the difference is white noise, as between frames of a static scene. Other differences have structure.
    pub fn differs_by_noise(&self, other: &Self) -> bool {
        // Noise lowers a frame's autocorrelation at least as much, so this rejects most pairs cheaply.
        let min_correlation = self.autocorrelation.min(other.autocorrelation) - NOISE_TOLERANCE / 2.0;
        if self.correlate(other) < min_correlation.max(MIN_NOISY_CORRELATION) {
            return false;
        }
        let [left_weight, right_weight] = [other, self].map(|signature| signature.norm / (self.norm + other.norm));
        let subtract_cells = |index: usize| {
            let difference = left_weight * f32::from(self.cells[index]) - right_weight * f32::from(other.cells[index]);
            (difference + 0.5f32.copysign(difference)) as i8
        };
        compute_autocorrelation(&std::array::from_fn(subtract_cells), self.lags) < NOISE_TOLERANCE
    }

    /// Returns a distance that ignores brightness and contrast.
    pub fn compute_shape_distance(&self, other: &Self) -> f32 {
        1.0 - self.correlate(other)
    }

    /// Returns the mean absolute difference, to which a small moving subject adds little.
    pub fn compute_value_distance(&self, other: &Self) -> f32 {
        // Separate sums let the loop vectorize.
        let (offset, mut sums) = (self.mean - other.mean, [0.0; THUMBNAIL_SIZE]);
        for (left, right) in
            self.cells.as_chunks::<THUMBNAIL_SIZE>().0.iter().zip(other.cells.as_chunks::<THUMBNAIL_SIZE>().0)
        {
            for ((sum, &left), &right) in sums.iter_mut().zip(left).zip(right) {
                *sum += (offset + self.step * f32::from(left) - other.step * f32::from(right)).abs();
            }
        }
        sums.iter().sum::<f32>() / CELL_COUNT as f32
    }

    /// Applies the one of eight flips and rotations that scores highest on `template`, so that flipped copies become equal.
    pub fn orient(&mut self, template: &OrientationTemplate) {
        let best = template.0.iter().max_by_key(|(_, weights)| dot(&self.cells, weights) as i32);
        self.cells = best.expect("there are eight orientations").0.map(|index| self.cells[usize::from(index)]);
    }

    fn correlate(&self, other: &Self) -> f32 {
        dot(&self.cells, &other.cells) / (self.norm * other.norm).max(1.0)
    }
}

/// For each orientation, the source index of each cell, and the weights that score it before it is applied.
pub(super) struct OrientationTemplate([([u8; CELL_COUNT], Cells); 8]);

impl OrientationTemplate {
    /// Creates a bright square at `(left, top)`, which must lie off every axis of symmetry. Its mean is robust to noise.
    pub fn new(left: usize, top: usize) -> Self {
        const SQUARE_SIZE: usize = THUMBNAIL_SIZE / 4;
        Self(std::array::from_fn(|orientation| {
            let flip_coordinate = |coordinate, bit: usize| {
                if orientation & bit == 0 { coordinate } else { THUMBNAIL_SIZE - 1 - coordinate }
            };
            let sources: [u8; CELL_COUNT] = std::array::from_fn(|index| {
                let (x, y) = (flip_coordinate(index % THUMBNAIL_SIZE, 1), flip_coordinate(index / THUMBNAIL_SIZE, 2));
                (if orientation & 4 == 0 { y * THUMBNAIL_SIZE + x } else { x * THUMBNAIL_SIZE + y }) as u8
            });
            let mut weights = [0; CELL_COUNT];
            for row in sources.chunks(THUMBNAIL_SIZE).skip(top).take(SQUARE_SIZE) {
                row[left..][..SQUARE_SIZE].iter().for_each(|&source| weights[usize::from(source)] = 1);
            }
            (sources, weights)
        }))
    }
}

/// Returns the larger of the horizontal and the vertical autocorrelation.
fn compute_autocorrelation(cells: &Cells, [x_lag, y_lag]: [u8; 2]) -> f32 {
    let correlate_at_offset = |offset: usize| {
        let mut shifted = *cells;
        shifted.rotate_left(offset);
        dot(cells, &shifted)
    };
    correlate_at_offset(x_lag.into()).max(correlate_at_offset(THUMBNAIL_SIZE * usize::from(y_lag)))
        / dot(cells, cells).max(1.0)
}

/// Returns block means over the color channels, or over depth in a depth-only frame.
fn compute_thumbnail(frame: &Frame) -> [f32; CELL_COUNT] {
    let (Size { width, height }, channel_count) = (frame.size, frame.format().color.channel_count().max(1));
    // The blocks are symmetric, so that a flipped frame gives a flipped thumbnail.
    let get_block = |cell: usize, length: usize| {
        let outer_cell = cell.min(THUMBNAIL_SIZE - 1 - cell);
        let start = outer_cell * length / THUMBNAIL_SIZE;
        let end = if outer_cell + 1 == THUMBNAIL_SIZE / 2 {
            length.div_ceil(2)
        } else {
            (outer_cell + 1) * length / THUMBNAIL_SIZE
        };
        let end = end.max(start + 1);
        if cell == outer_cell { start..end } else { length - end..length - start }
    };
    let (mut cells, mut sums) = ([0.0; CELL_COUNT], vec![0.0; width]);
    for (y, cells) in cells.as_chunks_mut::<THUMBNAIL_SIZE>().0.iter_mut().enumerate() {
        let rows = get_block(y, height);
        sums.fill(0.0);
        for plane in frame.planes().take(channel_count) {
            for row in plane[rows.start * width..rows.end * width].chunks_exact(width) {
                sums.iter_mut().zip(row).for_each(|(sum, value)| *sum += value);
            }
        }
        for (x, cell) in cells.iter_mut().enumerate() {
            let sums = &sums[get_block(x, width)];
            *cell = sums.iter().sum::<f32>() / (sums.len() * rows.len()) as f32;
        }
    }
    cells
}

fn dot(left: &Cells, right: &Cells) -> f32 {
    let products = left.iter().zip(right).map(|(&left, &right)| i32::from(left).wrapping_mul(right.into()));
    products.fold(0, i32::wrapping_add) as f32
}
