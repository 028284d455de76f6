//! Convolution weights, packed so that a matrix product reads them sequentially.

use std::ops::Range;

use rayon::prelude::*;

use crate::conv::winograd;
use crate::gemm::{Gemm, MatrixView};
use crate::simd::{Isa, with_isa};
use crate::{Buffer, SimdLevel};

/// From this size, the weights fill at least half of a huge page, which saves TLB misses.
const MIN_HUGE_PAGE_WEIGHTS: usize = 1 << 18;

/// Matrices of `depth` rows, each split into panels that are one register tile wide.
pub(super) struct PackedWeights {
    simd_level: SimdLevel,
    pub depth: usize,
    pub panel_width: usize,
    columns: usize,
    values: Buffer,
}

impl PackedWeights {
    /// Packs `weights`, which holds `matrix_count` consecutive row-major matrices.
    pub fn new<T: Copy + Into<f32>>(simd_level: SimdLevel, weights: &[T], matrix_count: usize, columns: usize) -> Self {
        fn get_tile_width<I: Isa>(_: I) -> usize {
            I::TILE_VECTORS * I::LANES
        }
        let (depth, panel_width) =
            (weights.len() / matrix_count / columns, with_isa!(simd_level, isa => get_tile_width(isa)));
        let panel_count = columns.div_ceil(panel_width);
        let len = matrix_count * panel_count * depth * panel_width;
        let mut values = if len < MIN_HUGE_PAGE_WEIGHTS { Buffer::with_exact_len(len) } else { Buffer::zeros(len) };
        for (matrix, panels) in
            weights.chunks(depth * columns).zip(values.chunks_mut(panel_count * depth * panel_width))
        {
            for (row, weights) in matrix.chunks(columns).enumerate() {
                for (panel, weights) in panels.chunks_mut(depth * panel_width).zip(weights.chunks(panel_width)) {
                    panel[row * panel_width..]
                        .iter_mut()
                        .zip(weights)
                        .for_each(|(destination, &source)| *destination = source.into());
                }
            }
        }
        Self { simd_level, depth, panel_width, columns, values }
    }

    /// Converts one matrix per kernel tap to one matrix per Winograd point. Both counts are along one axis.
    pub fn transform_to_winograd(self, point_count: usize, tap_count: usize) -> Self {
        let (len, transform) = (
            self.panel_count() * self.depth * self.panel_width,
            winograd::build_filter_transform(point_count, tap_count),
        );
        let (mut values, tap_count) = (Buffer::zeros(point_count * point_count * len), tap_count * tap_count);
        let gemm = Gemm { rows: point_count, depth: tap_count, columns: len, accumulate: false };
        values.par_chunks_mut(point_count * len).zip(transform.par_chunks(point_count * tap_count)).for_each(
            |(out, transform)| {
                gemm.run(
                    self.simd_level,
                    MatrixView::new(out, len),
                    MatrixView::new(transform, tap_count).as_strided(),
                    MatrixView::new(&self.values, len),
                );
            },
        );
        Self { values, ..self }
    }

    /// Multiplies each column by its element of `scales`.
    pub fn scale_columns(&mut self, scales: &[f32]) {
        let panels = self.values.chunks_mut(self.depth * self.panel_width).zip(scales.chunks(self.panel_width).cycle());
        for (panel, scales) in panels {
            for row in panel.chunks_exact_mut(self.panel_width) {
                row.iter_mut().zip(scales).for_each(|(weight, scale)| *weight *= scale);
            }
        }
    }

    /// Zero-pads one value for each column to a multiple of the panel width.
    pub fn pad_columns(&self, values: &[f32]) -> Vec<f32> {
        let mut padded = values.to_vec();
        padded.resize(self.panel_count() * self.panel_width, 0.0);
        padded
    }

    pub fn get_panel(&self, panel: usize) -> &[f32] {
        &self.values[panel * self.depth * self.panel_width..][..self.depth * self.panel_width]
    }

    /// Returns the number of panels in one matrix.
    pub fn panel_count(&self) -> usize {
        self.columns.div_ceil(self.panel_width)
    }

    /// Multiplies the columns `depth` of `left` by the rows `depth` of a panel. `panel` indexes the panels of all
    /// matrices consecutively.
    pub fn multiply(&self, panel: usize, left: MatrixView<&[f32]>, rows: usize, depth: Range<usize>, out: &mut [f32]) {
        let columns = self.panel_width.min(self.columns - panel % self.panel_count() * self.panel_width);
        let right =
            MatrixView::new(&self.values[(panel * self.depth + depth.start) * self.panel_width..], self.panel_width);
        let gemm = Gemm { rows, depth: depth.len(), columns, accumulate: false };
        gemm.run(
            self.simd_level,
            MatrixView::new(out, self.panel_width),
            left.columns_from(depth.start).as_strided(),
            right,
        );
    }
}
