//! The product of input patches and one panel of packed weights, in register tiles.

use super::epilogue::{FusedActivation, store_prefix};
use crate::SimdLevel;
use crate::buffer::FLOATS_PER_CACHE_LINE;
use crate::simd::{Isa, prefetch, with_isa};

pub(super) const TILE_PIXELS: usize = 6;

#[derive(Clone, Copy)]
pub(super) struct Panel {
    pub input: *const f32,
    /// One row of the panel's width for each value of a patch.
    pub weights: *const f32,
    pub bias: *const f32,
    /// A patch is `run_count` runs of `run_len` consecutive values, which start `run_stride` values apart.
    pub run_count: usize,
    pub run_len: usize,
    pub run_stride: usize,
    /// The distance between the outputs of consecutive patches.
    pub output_stride: usize,
    /// The number of outputs for each patch, which is at most the panel's width.
    pub column_count: usize,
    pub activation: FusedActivation,
}

impl Panel {
    /// Writes the activated outputs of the patches that start at `offsets` in the input.
    ///
    /// # Safety
    /// The patches, the weights and one panel width of biases must be readable, and the outputs writable.
    pub unsafe fn multiply(self, simd_level: SimdLevel, offsets: &[usize], output: *mut f32) {
        #[inline(always)]
        unsafe fn select_width<I: Isa>(isa: I, panel: Panel, offsets: &[usize], output: *mut f32) {
            unsafe {
                match panel.column_count.div_ceil(I::LANES) {
                    4 if I::TILE_VECTORS >= 4 => multiply_panel::<I, 4>(isa, panel, offsets, output),
                    3 if I::TILE_VECTORS >= 3 => multiply_panel::<I, 3>(isa, panel, offsets, output),
                    2 => multiply_panel::<I, 2>(isa, panel, offsets, output),
                    _ => multiply_panel::<I, 1>(isa, panel, offsets, output),
                }
            }
        }
        with_isa!(simd_level, isa => unsafe { select_width(isa, self, offsets, output) });
    }
}

/// Computes `WIDTH` vectors of output channels for the patches at `offsets`.
#[inline(always)]
unsafe fn multiply_panel<I: Isa, const WIDTH: usize>(
    isa: I,
    panel: Panel,
    mut offsets: &[usize],
    mut output: *mut f32,
) {
    while !offsets.is_empty() {
        // The last two tiles are balanced, because a very small tile underuses the FMA units.
        let pixel_count = if offsets.len() < 2 * TILE_PIXELS {
            offsets.len().div_ceil(offsets.len().div_ceil(TILE_PIXELS))
        } else {
            TILE_PIXELS
        };
        unsafe {
            match pixel_count {
                6 => multiply_tile::<I, 6, WIDTH>(isa, panel, offsets, output),
                5 => multiply_tile::<I, 5, WIDTH>(isa, panel, offsets, output),
                4 => multiply_tile::<I, 4, WIDTH>(isa, panel, offsets, output),
                3 => multiply_tile::<I, 3, WIDTH>(isa, panel, offsets, output),
                2 => multiply_tile::<I, 2, WIDTH>(isa, panel, offsets, output),
                _ => multiply_tile::<I, 1, WIDTH>(isa, panel, offsets, output),
            }
        }
        (offsets, output) = (&offsets[pixel_count..], output.wrapping_add(pixel_count * panel.output_stride));
    }
}

#[inline(always)]
unsafe fn multiply_tile<I: Isa, const PIXELS: usize, const WIDTH: usize>(
    isa: I,
    panel: Panel,
    offsets: &[usize],
    output: *mut f32,
) {
    let (mut sums, mut patches, mut weights) =
        ([[isa.splat(0.0); WIDTH]; PIXELS], [panel.input; PIXELS], panel.weights);
    let panel_len = panel.run_count * panel.run_len * I::TILE_VECTORS * I::LANES;
    unsafe {
        for pixel in 0..PIXELS {
            patches[pixel] = panel.input.add(offsets[..PIXELS][pixel]);
            for column in 0..WIDTH {
                sums[pixel][column] = isa.load(panel.bias.add(column * I::LANES));
            }
        }
        for run in 0..panel.run_count {
            for index in run * panel.run_stride..run * panel.run_stride + panel.run_len {
                let mut vectors = [isa.splat(0.0); WIDTH];
                for column in 0..WIDTH {
                    vectors[column] = isa.load(weights.add(column * I::LANES));
                }
                for pixel in 0..PIXELS {
                    let scalar = isa.splat(*patches[pixel].add(index));
                    for column in 0..WIDTH {
                        sums[pixel][column] = isa.multiply_add(sums[pixel][column], scalar, vectors[column]);
                    }
                }
                // The next panel arrives from memory during this one's arithmetic.
                for line in (0..I::TILE_VECTORS * I::LANES).step_by(FLOATS_PER_CACHE_LINE) {
                    prefetch(weights.wrapping_add(panel_len + line));
                }
                weights = weights.add(I::TILE_VECTORS * I::LANES);
            }
        }
        panel.activation.apply(isa, sums.as_flattened_mut());
        let last_len = panel.column_count - (WIDTH - 1) * I::LANES;
        for pixel in 0..PIXELS {
            for column in 0..WIDTH - 1 {
                isa.store(output.add(pixel * panel.output_stride + column * I::LANES), sums[pixel][column]);
            }
        }
        let output = output.add((WIDTH - 1) * I::LANES);
        if last_len == I::LANES {
            for pixel in 0..PIXELS {
                isa.store(output.add(pixel * panel.output_stride), sums[pixel][WIDTH - 1]);
            }
        } else {
            for pixel in 0..PIXELS {
                let destination = std::slice::from_raw_parts_mut(output.add(pixel * panel.output_stride), last_len);
                store_prefix::<I>(sums[pixel][WIDTH - 1], destination);
            }
        }
    }
}
