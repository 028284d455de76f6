//! Selects the `f32` or the bf16 implementation of a dense product.

use super::f32::Gemm;
use super::view::{MatrixView, StridedMatrixView};
use crate::SimdLevel;
use crate::simd::with_isa;

impl Gemm {
    /// Computes `out = left × right`, with `columns` rounded up to a multiple of the lane count.
    pub fn run(
        self,
        simd_level: SimdLevel,
        out: MatrixView<&mut [f32]>,
        left: StridedMatrixView,
        right: MatrixView<&[f32]>,
    ) {
        #[cfg(target_arch = "x86_64")]
        if let Some(isa) = simd_level.bf16.filter(|_| super::bf16::is_profitable(self)) {
            return super::bf16::multiply(isa, self, out, left, right);
        }
        with_isa!(simd_level, isa => self.run_simd(isa, out, left, right));
    }
}
