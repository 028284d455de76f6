//! Antialiased bicubic resizing, with Pillow's weights, order of passes and rounding.

use std::borrow::Cow;

use super::filter::{Accumulator, compute_blocked_sums, compute_weighted_sums};
use super::raster::{PixelValue, Raster, dispatch_simd, for_each_chunk};
use super::{Frame, SampleType, Size};

/// The number of fraction bits in the weights for 8-bit samples.
pub(crate) const FRACTION_BITS: u32 = 22;
/// The number of rows that are filtered together, one per SIMD lane, so that horizontal sums vectorize.
pub(crate) const LANES: usize = 16;

impl Frame {
    /// Resizes color channels with the bicubic filter, and depth by nearest neighbor. Neither size may be empty.
    #[must_use]
    pub fn resize(&self, size: Size) -> Frame {
        if self.depth.is_some() {
            let mut image = self.clone();
            let depth = image.split_off_depth().map(|depth| depth.resize_nearest(size));
            return (if image.channels > 0 { image.resize(size) } else { image }).with_depth(depth);
        }
        let mut raster = self.as_raster();
        raster.resize(size);
        Frame { size, values: raster.values.into_owned(), ..*self }
    }
}

impl<T: PixelValue> Raster<'_, T> {
    pub fn resize(&mut self, size: Size) {
        if self.levels.sample == SampleType::U8 { self.resize_with::<i32>(size) } else { self.resize_with::<f64>(size) }
    }

    fn resize_with<S: Accumulator>(&mut self, size: Size) {
        if size.width != self.size.width {
            (self.values, self.size.width) = (self.resize_horizontal::<S>(size.width), size.width);
        }
        if size.height != self.size.height {
            (self.values, self.size.height) = (self.resize_vertical::<S>(size.height), size.height);
        }
    }

    fn resize_horizontal<S: Accumulator>(&self, width: usize) -> Cow<'static, [T]> {
        let (source_len, target_len) = (self.row_len(), width * self.pixel_stride);
        let taps = ResizeTaps::<S>::bicubic(self.size.width, width, self.pixel_stride * LANES);
        let mut output = vec![T::default(); self.values.len() / source_len * target_len];
        for_each_chunk(&mut output, 4 * LANES * target_len, |index, output| {
            let mut strip = StripResizer::new(source_len, target_len, self.pixel_stride, self.levels.sample);
            let inputs = self.values[index * 4 * LANES * source_len..].chunks(LANES * source_len);
            inputs
                .zip(output.chunks_mut(LANES * target_len))
                .for_each(|(rows, output)| strip.resize(&taps, rows, output));
        });
        output.into()
    }

    fn resize_vertical<S: Accumulator>(&self, height: usize) -> Cow<'static, [T]> {
        let (row_len, plane_len, sample) = (self.row_len(), self.plane_len(), self.levels.sample);
        let taps = ResizeTaps::<S>::bicubic(self.size.height, height, row_len);
        let mut output = vec![T::default(); self.values.len() / self.size.height * height];
        for_each_chunk(&mut output, 4 * LANES * row_len, |index, rows| {
            dispatch_simd(
                #[inline(always)]
                || {
                    for (y, row) in (index * 4 * LANES..).zip(rows.chunks_exact_mut(row_len)) {
                        let (plane, taps) = (&self.values[y / height * plane_len..], taps.get_taps(y % height));
                        compute_weighted_sums(plane, taps, row, S::from_pixel, |sum| {
                            sum.round_to_pixel(FRACTION_BITS, sample)
                        });
                    }
                },
            );
        });
        output.into()
    }
}

/// Buffers for resizing up to [`LANES`] rows horizontally, each in a separate SIMD lane.
pub(crate) struct StripResizer<T> {
    pixel_stride: usize,
    sample_type: SampleType,
    inputs: Vec<[T; LANES]>,
    outputs: Vec<[T; LANES]>,
}

impl<T: PixelValue> StripResizer<T> {
    /// The lengths count the values in one row, including its `pixel_stride` interleaved channels.
    pub fn new(source_len: usize, target_len: usize, pixel_stride: usize, sample: SampleType) -> Self {
        Self {
            pixel_stride,
            sample_type: sample,
            inputs: vec![[T::default(); LANES]; source_len],
            outputs: vec![[T::default(); LANES]; target_len],
        }
    }

    /// Resizes `rows` into `output`. The input stride of `taps` must be `pixel_stride × LANES`.
    pub fn resize<S: Accumulator>(&mut self, taps: &ResizeTaps<S>, rows: &[T], output: &mut [T]) {
        let Self { pixel_stride, sample_type: sample, ref mut inputs, ref mut outputs } = *self;
        let (source_len, target_len) = (inputs.len(), outputs.len());
        dispatch_simd(
            #[inline(always)]
            || {
                transpose(rows, source_len, inputs.as_flattened_mut(), LANES, [rows.len() / source_len, source_len]);
                for (x, pixel) in outputs.as_flattened_mut().chunks_exact_mut(pixel_stride * LANES).enumerate() {
                    let round_sum = |sum: S| sum.round_to_pixel(FRACTION_BITS, sample);
                    compute_blocked_sums::<LANES, 1, _, _, _>(
                        inputs.as_flattened(),
                        taps.get_taps(x),
                        pixel,
                        S::from_pixel,
                        round_sum,
                    );
                }
                transpose(outputs.as_flattened(), LANES, output, target_len, [target_len, output.len() / target_len]);
            },
        );
    }
}

#[inline(always)]
fn transpose<T: PixelValue>(
    source: &[T],
    source_stride: usize,
    target: &mut [T],
    target_stride: usize,
    [row_count, column_count]: [usize; 2],
) {
    if row_count < LANES || column_count < LANES {
        for row in 0..row_count {
            for column in 0..column_count {
                target[column * target_stride + row] = source[row * source_stride + column];
            }
        }
        return;
    }
    for row in (0..row_count).step_by(LANES) {
        for column in (0..column_count).step_by(LANES) {
            // The last square on each axis overlaps the previous one.
            let (row, column) = (row.min(row_count - LANES), column.min(column_count - LANES));
            let mut square = [T::default(); LANES * LANES];
            for (line, values) in square.as_chunks_mut::<LANES>().0.iter_mut().enumerate() {
                values.copy_from_slice(&source[(row + line) * source_stride + column..][..LANES]);
            }
            // Interleaving the two halves once for each bit of the row index transposes the square.
            for _ in 0..LANES.ilog2() {
                let previous = square;
                let (first, second) = previous.split_at(previous.len() / 2);
                for (pair, (&one, &other)) in square.as_chunks_mut().0.iter_mut().zip(first.iter().zip(second)) {
                    *pair = [one, other];
                }
            }
            for (line, values) in square.as_chunks::<LANES>().0.iter().enumerate() {
                target[(column + line) * target_stride + row..][..LANES].copy_from_slice(values);
            }
        }
    }
}

/// For each output along an axis, the offsets of its inputs and their weights.
pub(crate) struct ResizeTaps<S> {
    taps: Vec<(usize, S)>,
    /// The index in `taps` of each output's first tap, followed by the total tap count.
    start_indices: Vec<usize>,
}

impl<S: Accumulator> ResizeTaps<S> {
    /// Computes the taps for inputs whose offsets are multiples of `input_stride`.
    pub fn bicubic(source_len: usize, target_len: usize, input_stride: usize) -> Self {
        let scale = source_len as f64 / target_len as f64;
        let (radius, inverse_scale) = (2.0 * scale.max(1.0), 1.0 / scale.max(1.0));
        let (mut taps, mut start_indices) =
            (Vec::with_capacity(target_len * (2 * radius as usize + 2)), Vec::with_capacity(target_len + 1));
        let mut weights = Vec::new();
        for output in 0..target_len {
            let center = (output as f64 + 0.5) * scale;
            let inputs =
                ((center - radius + 0.5) as i32).max(0)..((center + radius + 0.5) as i32).min(source_len as i32);
            weights.clear();
            weights
                .extend(inputs.clone().map(|x| evaluate_cubic_kernel((f64::from(x) - center + 0.5) * inverse_scale)));
            let total: f64 = weights.iter().sum();
            start_indices.push(taps.len());
            taps.extend(
                inputs
                    .zip(&weights)
                    .map(|(x, weight)| (x as usize * input_stride, S::from_weight(weight / total, FRACTION_BITS))),
            );
        }
        start_indices.push(taps.len());
        Self { taps, start_indices }
    }

    /// Reverses the order of the inputs, of which the last is at `last_offset`.
    pub fn reverse(&mut self, last_offset: usize) {
        self.taps.iter_mut().for_each(|(offset, _)| *offset = last_offset - *offset);
    }

    #[inline(always)]
    pub fn get_taps(&self, output: usize) -> &[(usize, S)] {
        &self.taps[self.start_indices[output]..self.start_indices[output + 1]]
    }
}

/// Evaluates Keys' cubic convolution kernel with a = -0.5.
fn evaluate_cubic_kernel(distance: f64) -> f64 {
    match distance.abs() {
        x if x < 1.0 => (1.5 * x - 2.5) * x * x + 1.0,
        x if x < 2.0 => (((x - 5.0) * x + 8.0) * x - 4.0) * -0.5,
        _ => 0.0,
    }
}
