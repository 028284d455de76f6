//! The color response: tone curves, saturation, white balance and vignetting.

use super::separable::{ROWS_PER_TASK, map_with_operands};
use crate::degrade::rounding::Rounding;
use crate::frame::raster::{PixelValue, Raster, dispatch_simd, for_each_chunk};
use crate::frame::{LUMA_WEIGHTS, Levels, SampleType, Size};

/// Multiplies each channel's distance from black by its gain.
pub fn apply_gains<T: PixelValue>(raster: &mut Raster<T>, gains: [f32; 3]) {
    let black = raster.levels.black;
    // A gain of 1 must not change a float by rounding.
    let apply_gain = move |value: f32, gain: f32, _| if gain == 1.0 { value } else { black + gain * (value - black) };
    map_with_operands(raster, |channel, _| gains[channel], |_| 0.0, apply_gain);
}

pub fn add_offset<T: PixelValue>(raster: &mut Raster<T>, offset: f32) {
    map_values(raster, move |value| value + offset);
}

/// Raises the brightness, from 0 at black to 1 at white, to `exponent`. Values below black do not change.
pub fn apply_gamma<T: PixelValue>(raster: &mut Raster<T>, exponent: f32) {
    let (Levels { sample, black, .. }, span) = (raster.levels, raster.levels.span());
    let apply_curve =
        move |value: f32| if value > black { black + span * ((value - black) / span).powf(exponent) } else { value };
    if sample != SampleType::U8 {
        return map_values(raster, apply_curve);
    }
    let table: [T; 256] =
        std::array::from_fn(|index| T::from_f32(Rounding::new(sample).round(apply_curve(index as f32))));
    let task_len = ROWS_PER_TASK * raster.row_len();
    for_each_chunk(raster.values.to_mut(), task_len, |_, values| {
        values.iter_mut().for_each(|value| *value = table[usize::from(value.to_i32() as u8)]);
    });
}

pub fn scale_contrast<T: PixelValue>(raster: &mut Raster<T>, factor: f32) {
    let mean = compute_mean_luma(raster);
    map_values(raster, move |value| mean + factor * (value - mean));
}

fn compute_mean_luma<T: PixelValue>(raster: &Raster<T>) -> f32 {
    let (mut channel_sums, mut column_sums) = ([0.0; 3], vec![0.0; raster.row_len()]);
    for (plane_index, plane) in raster.values.chunks(raster.plane_len()).enumerate() {
        // Sums of this many 16-bit samples are exact in `f32`.
        for rows in plane.chunks(256 * raster.row_len()) {
            column_sums.fill(0.0f32);
            dispatch_simd(
                #[inline(always)]
                || {
                    for row in rows.chunks(column_sums.len()) {
                        column_sums.iter_mut().zip(row).for_each(|(sum, value)| *sum += value.to_f32());
                    }
                },
            );
            for pixel in column_sums.chunks(raster.pixel_stride) {
                channel_sums[plane_index..].iter_mut().zip(pixel).for_each(|(sum, &value)| *sum += f64::from(value));
            }
        }
    }
    let weighted_sums = channel_sums.iter().zip(LUMA_WEIGHTS).map(|(sum, weight)| sum * weight as f64 / 65536.0);
    let luma_sum = if raster.channel_count() == 3 { weighted_sums.sum() } else { channel_sums[0] };
    (luma_sum / raster.size.pixel_count() as f64) as f32
}

pub fn scale_saturation<T: PixelValue>(raster: &mut Raster<T>, factor: f32) {
    let (rounding, weights) = (Rounding::new(raster.levels.sample), LUMA_WEIGHTS.map(|weight| weight as f32 / 65536.0));
    let scale_pixel = move |pixel: [&mut T; 3]| {
        let luma = weights[0] * pixel[0].to_f32() + weights[1] * pixel[1].to_f32() + weights[2] * pixel[2].to_f32();
        for value in pixel {
            *value = T::from_f32(rounding.round(luma + factor * (value.to_f32() - luma)));
        }
    };
    let (plane_len, task_len) = (raster.plane_len(), ROWS_PER_TASK * raster.row_len());
    if raster.pixel_stride == 3 {
        for_each_chunk(raster.values.to_mut(), task_len, |_, values| {
            dispatch_simd(
                #[inline(always)]
                move || {
                    for pixel in values.as_chunks_mut().0 {
                        scale_pixel(pixel.each_mut());
                    }
                },
            );
        });
    } else if raster.plane_count() == 3 {
        let (red, rest) = raster.values.to_mut().split_at_mut(plane_len);
        let (green, blue) = rest.split_at_mut(plane_len);
        dispatch_simd(
            #[inline(always)]
            move || {
                for ((red, green), blue) in red.iter_mut().zip(green).zip(blue) {
                    scale_pixel([red, green, blue]);
                }
            },
        );
    }
}

/// Applies the gain `1 - loss * r²`, or 0 if that is negative. The radius `r` is 1 at the corners of the frame.
pub fn apply_vignetting<T: PixelValue>(raster: &mut Raster<T>, loss: f32) {
    let (Size { width, height }, black) = (raster.size, raster.levels.black);
    let scale = loss / (width.pow(2) + height.pow(2)) as f32;
    let compute_loss = |index: usize, length: usize| scale * ((2 * index + 1) as f32 - length as f32).powi(2);
    map_with_operands(
        raster,
        |_, x| compute_loss(x, width),
        |y| 1.0 - compute_loss(y, height),
        move |value, column_loss, row_gain| black + (row_gain - column_loss).max(0.0) * (value - black),
    );
}

fn map_values<T: PixelValue>(raster: &mut Raster<T>, transform: impl Fn(f32) -> f32 + Sync + Copy) {
    let (rounding, task_len) = (Rounding::new(raster.levels.sample), ROWS_PER_TASK * raster.row_len());
    for_each_chunk(raster.values.to_mut(), task_len, |_, values| rounding.map_values(values, transform));
}
