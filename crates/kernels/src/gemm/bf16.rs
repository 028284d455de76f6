//! Matrix products with operands rounded to bf16. Each lane holds two values, which doubles the multiplications per
//! instruction.

use super::f32::Gemm;
use super::view::{MatrixView, StridedMatrixView};
use crate::buffer::{compute_row_stride, with_scratch};
use crate::simd::{Avx512Bf16, Isa};

const LANES: usize = Avx512Bf16::LANES;
/// Below this row count or depth, packing the operands costs as much as it saves.
const MIN_DIMENSION: usize = 16;

pub(super) fn is_profitable(Gemm { rows, depth, .. }: Gemm) -> bool {
    depth.is_multiple_of(2) && rows.min(depth) >= MIN_DIMENSION
}

/// Implements [`Gemm::run`] by pairing each depth index `i` in the first half with `i + depth / 2`.
pub(super) fn multiply(
    isa: Avx512Bf16,
    gemm: Gemm,
    out: MatrixView<&mut [f32]>,
    left: StridedMatrixView,
    right: MatrixView<&[f32]>,
) {
    let Gemm { rows, columns, .. } = gemm;
    let depth = gemm.depth / 2;
    let (line_count, line_len, line_stride) =
        if left.depth_stride == 1 { (rows, depth, left.row_stride) } else { (depth, rows, left.depth_stride) };
    with_scratch(
        [line_count * compute_row_stride(line_len), depth * compute_row_stride(columns)],
        |[left_pairs, right_pairs]| {
            isa.dispatch(
                #[inline(always)]
                || {
                    pack_pairs(left.values, line_stride, depth * left.depth_stride, line_len, left_pairs);
                    pack_pairs(right.values, right.row_stride, depth * right.row_stride, columns, right_pairs);
                    let pairs = MatrixView::new(&*left_pairs, compute_row_stride(line_len));
                    let pairs = if left.depth_stride == 1 { pairs.as_strided() } else { pairs.transposed() };
                    let (left, right) = (
                        StridedMatrixView { prefetcher: left.prefetcher, ..pairs },
                        MatrixView::new(&*right_pairs, compute_row_stride(columns)),
                    );
                    Gemm { depth, ..gemm }.run_simd(isa, out, left, right);
                },
            );
        },
    );
}

/// Reads lines of `len` values, `line_stride` apart, and packs each value with the one `pair_offset` after it.
#[inline(always)]
fn pack_pairs(source: &[f32], line_stride: usize, pair_offset: usize, len: usize, destination: &mut [f32]) {
    for (line, destination) in destination.chunks_exact_mut(compute_row_stride(len)).enumerate() {
        let (low, high) = (&source[line * line_stride..][..len], &source[line * line_stride + pair_offset..][..len]);
        if len < LANES {
            pack_bf16_pairs(low, high, destination);
            continue;
        }
        for start in (0..len).step_by(LANES) {
            // The last vector overlaps the previous one, which avoids a scalar remainder loop.
            let start = start.min(len - LANES);
            let mut vector = [0.0; LANES];
            pack_bf16_pairs(&low[start..][..LANES], &high[start..][..LANES], &mut vector);
            destination[start..][..LANES].copy_from_slice(&vector);
        }
    }
}

#[inline(always)]
fn pack_bf16_pairs(low: &[f32], high: &[f32], pairs: &mut [f32]) {
    let round_bits = |value: f32| value.to_bits().wrapping_add(0x8000);
    for ((pair, &low), &high) in pairs.iter_mut().zip(low).zip(high) {
        *pair = f32::from_bits(round_bits(low) >> 16 | round_bits(high) & 0xffff_0000);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::SimdLevel;

    /// Integers up to 256 are exact in bf16, so any incorrect pairing changes a sum.
    #[test]
    fn bf16_gemm_is_exact_for_small_integers() {
        for (rows, depth, columns) in [(16, 16, 16), (17, 34, 5), (50, 18, 70), (24, 33, 48), (3, 64, 32)] {
            let generate_integer = |index: usize| (index * index % 401) as f32 - 200.0;
            let left: Vec<_> = (0..rows * depth).map(generate_integer).collect();
            let right: Vec<_> = (7..).take(depth * compute_row_stride(columns)).map(generate_integer).collect();
            for left in [MatrixView::new(&left[..], depth).as_strided(), MatrixView::new(&left[..], rows).transposed()]
            {
                let mut out = vec![1.0; rows * compute_row_stride(columns)];
                Gemm { rows, depth, columns, accumulate: true }.run(
                    SimdLevel::detect_fastest().with_bf16(),
                    MatrixView::new(&mut out, compute_row_stride(columns)),
                    left,
                    MatrixView::new(&right, compute_row_stride(columns)),
                );
                for (row, column) in (0..rows * columns).map(|index| (index / columns, index % columns)) {
                    let compute_term = |index: usize| {
                        left.values[row * left.row_stride + index * left.depth_stride]
                            * right[index * compute_row_stride(columns) + column]
                    };
                    assert_eq!(
                        out[row * compute_row_stride(columns) + column],
                        1.0 + (0..depth).map(compute_term).sum::<f32>()
                    );
                }
            }
        }
    }

    #[test]
    fn pack_bf16_pairs_rounds_to_nearest() {
        let mut pair = [0.0];
        pack_bf16_pairs(&[1.0 + 3.0 / 512.0], &[-1.0 - 1.0 / 512.0], &mut pair);
        let [low, high] = [pair[0].to_bits() << 16, pair[0].to_bits() & 0xffff_0000].map(f32::from_bits);
        assert_eq!([low, high], [1.0 + 1.0 / 128.0, -1.0]);
    }
}
