//! Maps each sample with one operand for its row and one for its column, in any layout and in parallel.

use crate::degrade::rounding::Rounding;
use crate::frame::raster::{PixelValue, Raster, dispatch_simd, for_each_chunk};

pub const ROWS_PER_TASK: usize = 32;

/// Returns `get_operand(channel, x)` for each value in a row of `plane`.
pub fn list_column_operands<T: PixelValue>(
    raster: &Raster<T>,
    plane: usize,
    get_operand: impl Fn(usize, usize) -> f32,
) -> Vec<f32> {
    let mut operands = Vec::with_capacity(raster.row_len());
    for x in 0..raster.size.width {
        operands.extend((plane..plane + raster.pixel_stride).map(|channel| get_operand(channel, x)));
    }
    operands
}

/// Replaces each value with the rounded `transform(value, get_column_operand(channel, x), get_row_operand(y))`.
pub fn map_with_operands<T: PixelValue>(
    raster: &mut Raster<T>,
    get_column_operand: impl Fn(usize, usize) -> f32,
    get_row_operand: impl Fn(usize) -> f32 + Sync,
    transform: impl Fn(f32, f32, f32) -> f32 + Sync + Copy,
) {
    let (rounding, plane_len) = (Rounding::new(raster.levels.sample), raster.plane_len());
    for plane in 0..raster.plane_count() {
        let columns = &list_column_operands(raster, plane, &get_column_operand)[..];
        let values = &mut raster.values.to_mut()[plane * plane_len..][..plane_len];
        for_each_chunk(values, ROWS_PER_TASK * columns.len(), |task, rows| {
            let get_row_operand = &get_row_operand;
            dispatch_simd(
                #[inline(always)]
                move || {
                    for (y, row) in (task * ROWS_PER_TASK..).zip(rows.chunks_exact_mut(columns.len())) {
                        let row_operand = get_row_operand(y);
                        for (value, &column_operand) in row.iter_mut().zip(columns) {
                            *value =
                                T::from_f32(rounding.round(transform(value.to_f32(), column_operand, row_operand)));
                        }
                    }
                },
            );
        });
    }
}
