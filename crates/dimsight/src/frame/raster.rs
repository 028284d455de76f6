//! Pixels in their original type and layout, so that a caller's bytes can be filtered without conversion.

use std::borrow::Cow;

pub(crate) use dimsight_nn::cpu::dispatch_simd;
use rayon::prelude::*;

use super::{Frame, LUMA_WEIGHTS, Levels, Size};

/// Work on fewer values than this stays on the calling thread, since waking another would take about as long.
pub const MIN_PARALLEL_VALUES: usize = 1 << 18;
/// Adding 1.5 × 2²³ rounds a small float to an integer in its low mantissa bits. Unlike a cast, this vectorizes.
pub(crate) const ROUNDING_BIAS: f32 = 12_582_912.0;

/// The type in which a raster stores its samples.
pub(crate) trait PixelValue: Copy + Default + Send + Sync + 'static {
    fn to_f32(self) -> f32;
    /// `value` must have been rounded to the sample type.
    fn from_f32(value: f32) -> Self;
    /// Returns the nearest integer, for values within ±2²².
    fn to_i32(self) -> i32;
    fn from_i32(value: i32) -> Self;
    /// Applies `transform` to `raster` with one plane of `f32` for each channel. It must not change the size.
    fn modify_as_planar(raster: &mut Raster<Self>, transform: &mut dyn FnMut(&mut Raster<f32>));
}

impl PixelValue for f32 {
    #[inline(always)]
    fn to_f32(self) -> f32 {
        self
    }

    #[inline(always)]
    fn from_f32(value: f32) -> Self {
        value
    }

    #[inline(always)]
    fn to_i32(self) -> i32 {
        (self + ROUNDING_BIAS).to_bits().wrapping_sub(ROUNDING_BIAS.to_bits()) as i32
    }

    #[inline(always)]
    fn from_i32(value: i32) -> Self {
        value as f32
    }

    fn modify_as_planar(raster: &mut Raster<Self>, transform: &mut dyn FnMut(&mut Raster<f32>)) {
        debug_assert_eq!(raster.pixel_stride, 1);
        transform(raster);
    }
}

impl PixelValue for u8 {
    #[inline(always)]
    fn to_f32(self) -> f32 {
        self.into()
    }

    #[inline(always)]
    fn from_f32(value: f32) -> Self {
        value.to_i32() as u8
    }

    #[inline(always)]
    fn to_i32(self) -> i32 {
        self.into()
    }

    #[inline(always)]
    fn from_i32(value: i32) -> Self {
        value as u8
    }

    fn modify_as_planar(raster: &mut Raster<Self>, transform: &mut dyn FnMut(&mut Raster<f32>)) {
        let values = deinterleave(&raster.values, raster.pixel_stride, Self::to_f32).into();
        let mut planar = Raster { size: raster.size, pixel_stride: 1, levels: raster.levels, values };
        transform(&mut planar);
        raster.values = interleave(&planar.values, raster.pixel_stride, Self::from_f32).into();
    }
}

/// One or more planes of pixels. A [`Frame`] has one plane per channel; an interleaved array has a single plane.
pub(crate) struct Raster<'a, T: PixelValue> {
    pub size: Size,
    /// The number of interleaved channels in each plane: 1 or 3.
    pub pixel_stride: usize,
    pub levels: Levels,
    pub values: Cow<'a, [T]>,
}

impl<T: PixelValue> Raster<'_, T> {
    pub fn row_len(&self) -> usize {
        self.size.width * self.pixel_stride
    }

    pub fn plane_len(&self) -> usize {
        self.size.pixel_count() * self.pixel_stride
    }

    pub fn plane_count(&self) -> usize {
        self.values.len() / self.plane_len()
    }

    pub fn channel_count(&self) -> usize {
        self.plane_count() * self.pixel_stride
    }

    pub fn planes_mut(&mut self) -> impl Iterator<Item = &mut [T]> {
        let plane_len = self.plane_len();
        self.values.to_mut().chunks_exact_mut(plane_len)
    }
}

impl Raster<'_, f32> {
    /// Returns the unrounded luma of gray or RGB planes.
    pub fn compute_luma(&self) -> Vec<f32> {
        let mut luma = self.values[..self.plane_len()].to_vec();
        if self.plane_count() == 3 {
            let [red_weight, green_weight, blue_weight] = LUMA_WEIGHTS.map(|weight| weight as f32 / 65536.0);
            let (green, blue) = self.values[luma.len()..].split_at(luma.len());
            dispatch_simd(
                #[inline(always)]
                || {
                    for ((red, green), blue) in luma.iter_mut().zip(green).zip(blue) {
                        *red = red_weight * *red + green_weight * green + blue_weight * blue;
                    }
                },
            );
        }
        luma
    }
}

impl Frame {
    pub(crate) fn as_raster(&self) -> Raster<'_, f32> {
        Raster { size: self.size, pixel_stride: 1, levels: self.levels, values: Cow::Borrowed(&self.values) }
    }

    /// Applies `transform` to the values as a raster. It must not change the size.
    pub(crate) fn modify_raster(&mut self, transform: impl FnOnce(&mut Raster<f32>)) {
        let values = std::mem::take(&mut self.values).into();
        let mut raster = Raster { size: self.size, pixel_stride: 1, levels: self.levels, values };
        transform(&mut raster);
        self.values = raster.values.into_owned();
    }
}

/// Calls `process_chunk` with the index and values of each chunk, in parallel from [`MIN_PARALLEL_VALUES`] values.
pub(crate) fn for_each_chunk<T: Send>(
    values: &mut [T],
    chunk_len: usize,
    process_chunk: impl Fn(usize, &mut [T]) + Sync,
) {
    for_each_chunk_parallel(values, chunk_len, &process_chunk);
}

/// Takes a trait object, so that all callers use one instantiation of rayon's iterator code.
fn for_each_chunk_parallel<T: Send>(
    values: &mut [T],
    chunk_len: usize,
    process_chunk: &(dyn Fn(usize, &mut [T]) + Sync),
) {
    if values.len() < MIN_PARALLEL_VALUES {
        values.chunks_mut(chunk_len).enumerate().for_each(|(index, chunk)| process_chunk(index, chunk));
    } else {
        values.par_chunks_mut(chunk_len).enumerate().for_each(|(index, chunk)| process_chunk(index, chunk));
    }
}

/// Converts planar samples to interleaved ones. `channel_count` must be at most 4.
pub(crate) fn interleave<I: Copy + Sync, O: Copy + Default + Send>(
    planes: &[I],
    channel_count: usize,
    convert: impl Fn(I) -> O + Sync,
) -> Vec<O> {
    const CHUNK_PIXELS: usize = 1 << 13;
    assert!(channel_count <= 4);
    let (pixel_count, mut output) = (planes.len() / channel_count, vec![O::default(); planes.len()]);
    for_each_chunk(&mut output, CHUNK_PIXELS * channel_count, |index, chunk| {
        let get_plane = |channel: usize| &planes[channel * pixel_count + index * CHUNK_PIXELS..];
        dispatch_simd(
            #[inline(always)]
            || match channel_count {
                1 => interleave_planes::<1, _, _>(get_plane, chunk, &convert),
                2 => interleave_planes::<2, _, _>(get_plane, chunk, &convert),
                3 => interleave_planes::<3, _, _>(get_plane, chunk, &convert),
                _ => interleave_planes::<4, _, _>(get_plane, chunk, &convert),
            },
        );
    });
    output
}

#[inline(always)]
fn interleave_planes<'a, const CHANNELS: usize, I: Copy + 'a, O>(
    get_plane: impl Fn(usize) -> &'a [I],
    chunk: &mut [O],
    convert: impl Fn(I) -> O,
) {
    let pixels = chunk.as_chunks_mut::<CHANNELS>().0;
    let planes: [&[I]; CHANNELS] = std::array::from_fn(|channel| &get_plane(channel)[..pixels.len()]);
    for (pixel_index, pixel) in pixels.iter_mut().enumerate() {
        for (target, plane) in pixel.iter_mut().zip(planes) {
            *target = convert(plane[pixel_index]);
        }
    }
}

/// Converts interleaved samples to planar ones. `channel_count` must be at most 4.
pub(crate) fn deinterleave<I: Copy + Sync, O: Copy + Default + Send>(
    samples: &[I],
    channel_count: usize,
    convert: impl Fn(I) -> O + Sync,
) -> Vec<O> {
    const CHUNK_PIXELS: usize = 1 << 15;
    assert!(channel_count <= 4);
    let mut output = vec![O::default(); samples.len()];
    for (channel, plane) in output.chunks_mut((samples.len() / channel_count).max(1)).enumerate() {
        for_each_chunk(plane, CHUNK_PIXELS, |index, chunk| {
            let samples = &samples[index * CHUNK_PIXELS * channel_count + channel..];
            read_channel(samples, channel_count, chunk, &convert);
        });
    }
    output
}

/// Fills `output` with every `channel_count`-th of `samples`, from the first. `channel_count` must be at most 4.
pub(crate) fn read_channel<I: Copy, O>(
    samples: &[I],
    channel_count: usize,
    output: &mut [O],
    convert: impl Fn(I) -> O,
) {
    dispatch_simd(
        #[inline(always)]
        || match channel_count {
            1 => extract_channel::<1, _, _>(samples, output, convert),
            2 => extract_channel::<2, _, _>(samples, output, convert),
            3 => extract_channel::<3, _, _>(samples, output, convert),
            _ => extract_channel::<4, _, _>(samples, output, convert),
        },
    );
}

#[inline(always)]
fn extract_channel<const STRIDE: usize, I: Copy, O>(samples: &[I], plane: &mut [O], convert: impl Fn(I) -> O) {
    // The slice ends within the last pixel, unless this is the first channel.
    let Some((last, plane)) = plane.split_last_mut() else { return };
    *last = convert(samples[plane.len() * STRIDE]);
    for (target, pixel) in plane.iter_mut().zip(samples.as_chunks::<STRIDE>().0) {
        *target = convert(pixel[0]);
    }
}
