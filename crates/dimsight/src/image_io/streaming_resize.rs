//! Downsampling of an 8-bit image row by row, so that a large photo is never completely in memory.
//!
//! The result equals that of applying the EXIF orientation, [`Frame::to_color`] and [`Frame::resize_with_mode`],
//! without its padding: the integer weights are the same, and the rows of the oriented image are filtered first.

use std::ops::Range;

use super::exif::ExifTransform;
use crate::frame::filter::{Accumulator, FilterElement};
use crate::frame::raster::{deinterleave, dispatch_simd};
use crate::frame::resize::{FRACTION_BITS, LANES, ResizeTaps, StripResizer};
use crate::frame::{Color, Format, Frame, LUMA_WEIGHTS, Levels, SampleType, Size};

pub(super) struct StreamingResizer {
    format: Format,
    /// The samples of each stored row, and the stored rows, that are not cropped.
    region: [Range<usize>; 2],
    converts_to_gray: bool,
    transpose: bool,
    horizontal: HorizontalPass,
    vertical: VerticalPass,
    gray_row: Vec<u8>,
    /// The interleaved output, along the stored axes.
    pixels: Vec<u8>,
}

impl StreamingResizer {
    /// Creates a resizer for an image with `stored_size` and `color`. A gray image stays gray even if `target` is RGB.
    pub fn new(stored_size: Size, color: Color, transform: ExifTransform, target: &Format) -> Self {
        let converts_to_gray = color == Color::Rgb && target.color == Color::Gray;
        let [source, target_region] = target.resize.compute_regions(transform.transform_size(stored_size), target.size);
        let mut ranges = source.to_ranges();
        if transform.transpose {
            ranges.reverse();
        }
        let [columns, rows] = ExifTransform { transpose: false, ..transform }.transform_region(ranges, stored_size);
        let stored_size = Size::new(columns.len(), rows.len());
        let region = [columns.start * color.channel_count()..columns.end * color.channel_count(), rows];
        let format = Format::new(target_region.size, if converts_to_gray { Color::Gray } else { color }, Levels::U8);
        let (output_size, channel_count) = (transform.transform_size(format.size), format.channel_count());
        let horizontal = HorizontalPass {
            taps: build_taps(stored_size.width, output_size.width, channel_count * LANES, transform.flip_x),
            strip: StripResizer::new(
                stored_size.width * channel_count,
                output_size.width * channel_count,
                channel_count,
                SampleType::U8,
            ),
            row_indices: Vec::new(),
            rows: Vec::new(),
            output: vec![0; LANES * output_size.width * channel_count],
        };
        let vertical = VerticalPass {
            taps: build_taps(stored_size.height, output_size.height, 1, transform.flip_y),
            sums: vec![Vec::new(); output_size.height],
        };
        let pixels = vec![0; format.element_count()];
        Self {
            format,
            region,
            converts_to_gray,
            transpose: transform.transpose,
            horizontal,
            vertical,
            gray_row: Vec::new(),
            pixels,
        }
    }

    /// Adds the stored row `row_index`. Rows must arrive in order.
    pub fn push_row(&mut self, row_index: usize, row: &[u8]) {
        let [samples, rows] = self.region.clone();
        if !rows.contains(&row_index) {
            return;
        }
        let (row_index, row) = (row_index - rows.start, &row[samples]);
        let mut gray = std::mem::take(&mut self.gray_row);
        if self.converts_to_gray {
            gray.resize(row.len() / 3, 0);
            dispatch_simd(
                #[inline(always)]
                || convert_to_luma(row, &mut gray),
            );
        }
        self.advance(Some((row_index, if self.converts_to_gray { &gray } else { row })));
        self.gray_row = gray;
    }

    pub fn finish(mut self) -> Frame {
        self.advance(None);
        let (Size { width, height }, channel_count) = (self.format.size, self.format.channel_count());
        if self.transpose {
            let get_pixel = |index: usize| {
                &self.pixels[(index % width * height + index / width) * channel_count..][..channel_count]
            };
            self.pixels = (0..width * height).flat_map(get_pixel).copied().collect();
        }
        self.format.frame(deinterleave(&self.pixels, channel_count, f32::from))
    }

    /// Passes `row` through both passes, or flushes the buffered rows if it is `None`.
    fn advance(&mut self, row: Option<(usize, &[u8])>) {
        let Self { transpose, horizontal, vertical, pixels, .. } = self;
        let store_row =
            &mut |row_index: usize, row: &[u8]| pixels[row_index * row.len()..][..row.len()].copy_from_slice(row);
        match (row, transpose) {
            (Some((row_index, row)), true) => {
                vertical.push_row(row_index, row, &mut |row_index, row| horizontal.push_row(row_index, row, store_row))
            }
            (Some((row_index, row)), false) => {
                horizontal.push_row(row_index, row, &mut |row_index, row| vertical.push_row(row_index, row, store_row))
            }
            (None, true) => horizontal.flush(store_row),
            (None, false) => horizontal.flush(&mut |row_index, row| vertical.push_row(row_index, row, store_row)),
        }
    }
}

/// Receives the index and values of a finished row.
type RowSink<'a> = &'a mut dyn FnMut(usize, &[u8]);

/// Builds the taps for one axis. If it `is_reversed`, the outputs are in their order after orientation.
fn build_taps(source_len: usize, target_len: usize, input_stride: usize, is_reversed: bool) -> ResizeTaps<i32> {
    let mut taps = ResizeTaps::bicubic(source_len, target_len, input_stride);
    if is_reversed {
        taps.reverse((source_len - 1) * input_stride);
    }
    taps
}

struct HorizontalPass {
    taps: ResizeTaps<i32>,
    strip: StripResizer<u8>,
    /// The indices of the rows that are buffered until the strip is full.
    row_indices: Vec<usize>,
    rows: Vec<u8>,
    output: Vec<u8>,
}

impl HorizontalPass {
    fn push_row(&mut self, row_index: usize, row: &[u8], emit_row: RowSink) {
        self.row_indices.push(row_index);
        self.rows.extend_from_slice(row);
        if self.row_indices.len() == LANES {
            self.flush(emit_row);
        }
    }

    fn flush(&mut self, emit_row: RowSink) {
        let row_len = self.output.len() / LANES;
        let output = &mut self.output[..self.row_indices.len() * row_len];
        self.strip.resize(&self.taps, &self.rows, output);
        self.row_indices.drain(..).zip(output.chunks(row_len)).for_each(|(row_index, row)| emit_row(row_index, row));
        self.rows.clear();
    }
}

struct VerticalPass {
    taps: ResizeTaps<i32>,
    /// The partial sums of each output row, which are allocated only while input rows contribute to it.
    sums: Vec<Vec<i32>>,
}

impl VerticalPass {
    /// Rows must arrive in order.
    fn push_row(&mut self, row_index: usize, row: &[u8], emit_row: RowSink) {
        for (output, sums) in self.sums.iter_mut().enumerate() {
            let taps = self.taps.get_taps(output);
            let (first, last) = (taps[0].0, taps[taps.len() - 1].0);
            if !(first.min(last)..=first.max(last)).contains(&row_index) {
                continue;
            }
            sums.resize(row.len(), 0);
            let finished = dispatch_simd(
                #[inline(always)]
                || {
                    accumulate_row(taps[row_index.abs_diff(first)].1, row, sums);
                    (row_index == first.max(last))
                        .then(|| std::mem::take(sums).into_iter().map(round_to_u8).collect::<Vec<_>>())
                },
            );
            finished.inspect(|row| emit_row(output, row));
        }
    }
}

#[inline(always)]
fn accumulate_row(weight: i32, row: &[u8], sums: &mut [i32]) {
    for (sum, &sample) in sums.iter_mut().zip(row) {
        *sum = multiply_add(weight, sample, *sum);
    }
}

#[inline(always)]
fn convert_to_luma(rgb: &[u8], gray: &mut [u8]) {
    for (gray, pixel) in gray.iter_mut().zip(rgb.as_chunks::<3>().0) {
        let sum = (0..3).fold(1 << 15, |sum, channel| multiply_add(LUMA_WEIGHTS[channel] as i32, pixel[channel], sum));
        *gray = (sum >> 16) as u8;
    }
}

#[inline(always)]
fn multiply_add(weight: i32, sample: u8, sum: i32) -> i32 {
    sum.multiply_add(weight, sample.into())
}

#[inline(always)]
fn round_to_u8(sum: i32) -> u8 {
    sum.round_to_pixel(FRACTION_BITS, SampleType::U8)
}
