//! The loss of JPEG compression, as libjpeg computes it.
//!
//! Entropy coding is lossless and takes most of a codec's time, so this only quantizes and reconstructs. Floats exist
//! for one band of rows at a time, which keeps them in cache.

use std::ops::Range;

use super::rounding::Rounding;
use crate::frame::dct::{BLOCK_SIZE, Block, invert_block, read_block, transform_block};
use crate::frame::raster::{PixelValue, ROUNDING_BIAS, Raster, dispatch_simd, for_each_chunk, read_channel};
use crate::frame::{LUMA_WEIGHTS, Levels, SampleType, Size};

/// The quantization tables in Annex K of the JPEG standard.
pub const LUMA_TABLE: [[u8; BLOCK_SIZE]; BLOCK_SIZE] = [
    [16, 11, 10, 16, 24, 40, 51, 61],
    [12, 12, 14, 19, 26, 58, 60, 55],
    [14, 13, 16, 24, 40, 57, 69, 56],
    [14, 17, 22, 29, 51, 87, 80, 62],
    [18, 22, 37, 56, 68, 109, 103, 77],
    [24, 35, 55, 64, 81, 104, 113, 92],
    [49, 64, 78, 87, 103, 121, 120, 101],
    [72, 92, 95, 98, 112, 100, 103, 99],
];
const CHROMA_TABLE: [[u8; BLOCK_SIZE]; BLOCK_SIZE] = [
    [17, 18, 24, 47, 99, 99, 99, 99],
    [18, 21, 26, 66, 99, 99, 99, 99],
    [24, 26, 56, 99, 99, 99, 99, 99],
    [47, 66, 99, 99, 99, 99, 99, 99],
    [99; BLOCK_SIZE],
    [99; BLOCK_SIZE],
    [99; BLOCK_SIZE],
    [99; BLOCK_SIZE],
];
/// Cb is (blue - luma) / `BLUE_SCALE`, and Cr is (red - luma) / `RED_SCALE`.
const BLUE_SCALE: f32 = 1.772;
const RED_SCALE: f32 = 1.402;
/// The contributions of Cb and Cr to red, green and blue.
const CHROMA_WEIGHTS: [[f32; 2]; 3] = [[0.0, RED_SCALE], [-0.344_136, -0.714_136], [BLUE_SCALE, 0.0]];
/// The 8-bit code of a block whose coefficients are all 0.
const CENTER: f32 = 128.0;
/// This is one row of chroma blocks under [`Subsampling::Both`].
const BAND_ROWS: usize = 2 * BLOCK_SIZE;

/// Returns the quantization step of a table entry at `quality`, which is from 1 to 100.
pub fn scale_step(standard_step: u8, quality: u32) -> f32 {
    let percent = if quality < 50 { 5000 / quality } else { 200 - 2 * quality };
    ((u32::from(standard_step) * percent + 50) / 100).clamp(1, 255) as f32
}

/// The axes along which chroma has half the resolution.
#[derive(Clone, Copy)]
pub enum Subsampling {
    None,
    Horizontal,
    Both,
}

/// The layout of the decoded 8-bit YCbCr image: a sequence of bands, each with its luma rows and then its chroma rows.
#[derive(Clone, Copy)]
struct BandLayout {
    /// The image's width, rounded up to whole blocks of every component.
    padded_width: usize,
    /// The pixels that share one chroma sample.
    cell: Size,
    component_count: usize,
}

impl BandLayout {
    /// Returns the size of one band of `component`, where 0 is luma.
    fn component_size(self, component: usize) -> Size {
        let cell = if component == 0 { Size::new(1, 1) } else { self.cell };
        Size::new(self.padded_width / cell.width, BAND_ROWS / cell.height)
    }

    /// Returns the offset of `component` in a band. That of `component_count` is the length of the band.
    fn component_offset(self, component: usize) -> usize {
        (0..component).map(|earlier| self.component_size(earlier).pixel_count()).sum()
    }

    fn get_row(self, decoded: &[u8], component: usize, y: usize) -> &[u8] {
        let Size { width, height } = self.component_size(component);
        let band_start = y / height * self.component_offset(self.component_count);
        &decoded[band_start + self.component_offset(component) + y % height * width..][..width]
    }
}

/// The range of 16-bit and float samples is mapped to 8 bits and back.
pub fn apply_compression<T: PixelValue>(raster: &mut Raster<T>, quality: u32, subsampling: Subsampling) {
    let cell = match subsampling {
        Subsampling::None => Size::new(1, 1),
        Subsampling::Horizontal => Size::new(2, 1),
        Subsampling::Both => Size::new(2, 2),
    };
    let layout = BandLayout {
        padded_width: raster.size.width.next_multiple_of(cell.width * BLOCK_SIZE),
        cell,
        component_count: raster.channel_count(),
    };
    let steps = [LUMA_TABLE, CHROMA_TABLE].map(|table| table.map(|row| row.map(|step| scale_step(step, quality))));
    let band_len = layout.component_offset(layout.component_count);
    let mut decoded = vec![0; raster.size.height.div_ceil(BAND_ROWS) * band_len];
    for_each_chunk(&mut decoded, band_len, |band, decoded| {
        let mut planes = read_band(raster, band * BAND_ROWS, layout.padded_width);
        for (component, plane) in planes.chunks_exact_mut(BAND_ROWS * layout.padded_width).enumerate() {
            let size = layout.component_size(component);
            if size.width < layout.padded_width {
                downsample_plane(plane, layout.padded_width, raster.size.height - band * BAND_ROWS, cell.height);
            }
            quantize_plane(plane, size, &steps[component.min(1)], &mut decoded[layout.component_offset(component)..]);
        }
    });
    let (Size { height, .. }, row_len, levels) = (raster.size, raster.row_len(), raster.levels);
    let (size, pixel_stride) = (raster.size, raster.pixel_stride);
    for (channel, plane) in raster.planes_mut().enumerate() {
        for_each_chunk(plane, BAND_ROWS * row_len, |band, rows| {
            let mut decoder = RowDecoder::new(&decoded, layout, size);
            for (y, row) in (band * BAND_ROWS..height).zip(rows.chunks_exact_mut(row_len)) {
                decoder.write_row(y, channel..channel + pixel_stride, levels, row);
            }
        });
    }
}

/// Returns planes of luma and chroma around 0 for the band from row `top`, with replicated right and bottom edges.
fn read_band<T: PixelValue>(raster: &Raster<T>, top: usize, padded_width: usize) -> Vec<f32> {
    let (Size { width, height }, plane_len) = (raster.size, BAND_ROWS * padded_width);
    let (pixel_stride, row_len) = (raster.pixel_stride, raster.row_len());
    let mut planes = vec![0.0; raster.channel_count() * plane_len];
    for row_index in 0..BAND_ROWS {
        let start = (top + row_index).min(height - 1) * row_len;
        for (channel, plane) in planes.chunks_exact_mut(plane_len).enumerate() {
            let source = &raster.values[channel / pixel_stride * raster.plane_len() + start..][..row_len];
            let (row, padding) = plane[row_index * padded_width..][..padded_width].split_at_mut(width);
            read_channel(&source[channel % pixel_stride..], pixel_stride, row, T::to_f32);
            padding.fill(row[width - 1]);
        }
    }
    let (byte_rounding, black, scale) =
        (Rounding::new(SampleType::U8), raster.levels.black, 255.0 / raster.levels.span());
    if raster.levels.sample != SampleType::U8 {
        byte_rounding.map_values(&mut planes, |value| (value - black) * scale);
    }
    let (red, rest) = planes.split_at_mut(plane_len);
    let Some((green, blue)) = rest.split_at_mut_checked(plane_len) else {
        Rounding::NONE.map_values(red, |value| value - CENTER);
        return planes;
    };
    let [red_weight, green_weight, blue_weight] = LUMA_WEIGHTS.map(|weight| weight as f32 / 65536.0);
    dispatch_simd(
        #[inline(always)]
        || {
            for ((red, green), blue) in red.iter_mut().zip(green).zip(blue) {
                let luma = red_weight * *red + green_weight * *green + blue_weight * *blue;
                [*red, *green, *blue] =
                    [luma - CENTER, (*blue - luma) * BLUE_SCALE.recip(), (*red - luma) * RED_SCALE.recip()]
                        .map(round_to_integer);
            }
        },
    );
    planes
}

#[inline(always)]
fn round_to_integer(value: f32) -> f32 {
    value + ROUNDING_BIAS - ROUNDING_BIAS
}

/// Averages cells of two columns and `cell_height` rows, and packs the result at the start of `plane`. Cells below the
/// first `row_count` rows repeat the last means.
fn downsample_plane(plane: &mut [f32], width: usize, row_count: usize, cell_height: usize) {
    let mut means = vec![0.0; width / 2];
    dispatch_simd(
        #[inline(always)]
        || {
            for y in 0..BAND_ROWS / cell_height {
                if y * cell_height < row_count {
                    let [upper, lower] =
                        [0, cell_height - 1].map(|dy| &plane[(y * cell_height + dy) * width..][..width]);
                    for ((mean, [a, b]), [c, d]) in means.iter_mut().zip(upper.as_chunks().0).zip(lower.as_chunks().0) {
                        *mean = 0.25 * ((a + c) + (b + d));
                    }
                }
                plane[y * means.len()..][..means.len()].copy_from_slice(&means);
            }
        },
    );
}

/// Quantizes the coefficients of each block of `plane`, and writes the reconstructed 8-bit samples to `decoded`.
fn quantize_plane(plane: &mut [f32], size: Size, steps: &Block, decoded: &mut [u8]) {
    let (reciprocals, byte_rounding) = (steps.map(|row| row.map(f32::recip)), Rounding::new(SampleType::U8));
    dispatch_simd(
        #[inline(always)]
        || {
            for top in (0..size.height).step_by(BLOCK_SIZE) {
                for left in (0..size.width).step_by(BLOCK_SIZE) {
                    let mut block = transform_block(&read_block(plane, size.width, left, top));
                    let table = steps.as_flattened().iter().zip(reciprocals.as_flattened());
                    for (coefficient, (step, reciprocal)) in block.as_flattened_mut().iter_mut().zip(table) {
                        *coefficient = round_to_integer(*coefficient * reciprocal) * step;
                    }
                    for (y, row) in (top..).zip(&invert_block(&block)) {
                        plane[y * size.width + left..][..BLOCK_SIZE].copy_from_slice(row);
                    }
                }
            }
            for (code, value) in decoded.iter_mut().zip(&plane[..size.pixel_count()]) {
                *code = u8::from_f32(byte_rounding.round(value + CENTER));
            }
        },
    );
}

/// Upsamples chroma, and converts it with luma to the channels of the image.
struct RowDecoder<'a> {
    decoded: &'a [u8],
    layout: BandLayout,
    /// The number of chroma samples that lie in the image.
    chroma_size: Size,
    /// One row of Cb and of Cr, around 0 and at full resolution.
    chroma_rows: [Vec<f32>; 2],
    /// A vertically interpolated chroma row, with one replicated sample at each end.
    padded_row: Vec<f32>,
}

impl<'a> RowDecoder<'a> {
    fn new(decoded: &'a [u8], layout: BandLayout, Size { width, height }: Size) -> Self {
        let chroma_size = Size::new(width.div_ceil(layout.cell.width), height.div_ceil(layout.cell.height));
        let chroma_rows = [(); 2].map(|()| vec![0.0; layout.padded_width]);
        Self { decoded, layout, chroma_size, chroma_rows, padded_row: vec![0.0; chroma_size.width + 2] }
    }

    /// Writes `channels` of row `y`, which are one channel or all three interleaved.
    fn write_row<T: PixelValue>(&mut self, y: usize, channels: Range<usize>, levels: Levels, output: &mut [T]) {
        for component in (1..self.layout.component_count)
            .filter(|component| channels.clone().any(|channel| CHROMA_WEIGHTS[channel][component - 1] != 0.0))
        {
            self.upsample_chroma(component, y);
        }
        let (black, unit) = (levels.black, levels.span() / 255.0);
        let (byte_rounding, rounding) = (Rounding::new(SampleType::U8), Rounding::new(levels.sample));
        let pixels = self.layout.get_row(self.decoded, 0, y).iter().zip(&self.chroma_rows[0]).zip(&self.chroma_rows[1]);
        dispatch_simd(
            #[inline(always)]
            || {
                let convert = |luma: u8, blue: f32, red: f32, [blue_weight, red_weight]: [f32; 2]| {
                    byte_rounding.round(f32::from(luma) + blue_weight * blue + red_weight * red)
                };
                if channels.len() == 1 {
                    let weights = CHROMA_WEIGHTS[channels.start];
                    for (value, ((&luma, &blue), &red)) in output.iter_mut().zip(pixels) {
                        *value = T::from_f32(rounding.round(black + unit * convert(luma, blue, red, weights)));
                    }
                } else {
                    // Only 8-bit samples are interleaved.
                    for (pixel, ((&luma, &blue), &red)) in output.as_chunks_mut::<3>().0.iter_mut().zip(pixels) {
                        for (value, weights) in pixel.iter_mut().zip(CHROMA_WEIGHTS) {
                            *value = T::from_f32(convert(luma, blue, red, weights));
                        }
                    }
                }
            },
        );
    }

    /// Interpolates linearly between the centers of the cells.
    fn upsample_chroma(&mut self, component: usize, y: usize) {
        let (cell, Size { width, height }) = (self.layout.cell, self.chroma_size);
        let near_y = y / cell.height;
        let far_y = match (cell.height, y % 2) {
            (1, _) => near_y,
            (_, 0) => near_y.saturating_sub(1),
            _ => (near_y + 1).min(height - 1),
        };
        let [near, far] = [near_y, far_y].map(|y| self.layout.get_row(self.decoded, component, y));
        let (row, padded) = (&mut self.chroma_rows[component - 1][..], &mut self.padded_row[..]);
        dispatch_simd(
            #[inline(always)]
            || {
                if cell.width == 1 {
                    return row.iter_mut().zip(near).for_each(|(value, &code)| *value = f32::from(code) - CENTER);
                }
                for (value, (&near, &far)) in padded[1..].iter_mut().zip(near.iter().zip(far)) {
                    *value = 0.75 * f32::from(near) + 0.25 * f32::from(far) - CENTER;
                }
                (padded[0], padded[width + 1]) = (padded[1], padded[width]);
                let neighbors = padded.iter().zip(&padded[1..]).zip(&padded[2..]);
                for (pair, ((left, center), right)) in row.as_chunks_mut().0.iter_mut().zip(neighbors) {
                    *pair = [0.75 * center + 0.25 * left, 0.75 * center + 0.25 * right];
                }
            },
        );
    }
}
