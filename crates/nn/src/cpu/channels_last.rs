//! Loops over one feature map in row, column, channel order, shared by the single-image and quantized executors.

use dimsight_kernels::SimdLevel;
use rayon::prelude::*;

use crate::graph::Shape;
use crate::layout::transpose;
use crate::loss::TensorWriter;

/// Compiles `body` for the widest SIMD instructions of this CPU. It and all that it calls must be `#[inline(always)]`.
#[inline(always)]
pub fn dispatch_simd<R>(body: impl FnOnce() -> R) -> R {
    SimdLevel::detect_fastest().dispatch(body)
}

/// Runs `compute_output` on each sample in parallel, and concatenates the results.
pub(super) fn run_per_sample<Input: Copy + Default, Output: Send>(
    input_shape: Shape,
    sample_count: usize,
    write_input: TensorWriter<Input>,
    compute_output: impl Fn(Vec<Input>) -> Vec<Output> + Sync,
) -> Vec<Output> {
    let run_sample = |index| {
        let mut input = vec![Input::default(); input_shape.element_count()];
        write_input(index, &mut input);
        compute_output(input)
    };
    if sample_count == 1 {
        run_sample(0)
    } else {
        (0..sample_count).into_par_iter().flat_map_iter(run_sample).collect()
    }
}

/// Converts a feature map from channel, row, column order.
pub(super) fn convert_to_channels_last(planes: &[f32], channel_count: usize, output: &mut [f32]) {
    /// A constant channel count lets the loop vectorize.
    #[inline(always)]
    fn interleave<const CHANNELS: usize>(planes: &[f32], output: &mut [f32]) {
        let pixel_count = planes.len() / CHANNELS;
        let planes: [&[f32]; CHANNELS] = std::array::from_fn(|channel| &planes[channel * pixel_count..][..pixel_count]);
        for (index, pixel) in output.as_chunks_mut::<CHANNELS>().0[..pixel_count].iter_mut().enumerate() {
            for (value, plane) in pixel.iter_mut().zip(planes) {
                *value = plane[index];
            }
        }
    }
    dispatch_simd(
        #[inline(always)]
        || match channel_count {
            1 => output.copy_from_slice(planes),
            2 => interleave::<2>(planes, output),
            3 => interleave::<3>(planes, output),
            4 => interleave::<4>(planes, output),
            _ => output.copy_from_slice(&transpose(planes, channel_count, 1)),
        },
    );
}

/// Repeats each pixel `scale` times along both axes.
#[inline(always)]
pub(super) fn upsample_nearest<T: Copy>(input: &[T], Shape { channels, width, .. }: Shape, scale: usize) -> Vec<T> {
    let mut output = Vec::with_capacity(input.len() * scale * scale);
    for input_row in input.chunks(width * channels) {
        let row_start = output.len();
        for pixel in input_row.chunks(channels) {
            (0..scale).for_each(|_| output.extend_from_slice(pixel));
        }
        let row = row_start..output.len();
        (1..scale).for_each(|_| output.extend_from_within(row.clone()));
    }
    output
}
