//! Convolution as one matrix product for each block of pixels, with no transform. It serves the layers that Winograd's
//! algorithm does not accelerate, above all 1×1 layers, and grouped convolution.

mod backward;
mod patches;

use std::marker::PhantomData;
use std::ops::Range;

use rayon::prelude::*;

use super::params::ConvParams;
use super::tiling::Tiling;
use crate::buffer::{compute_row_stride, with_scratch};
use crate::gemm::PackedMatrix;
use crate::prefetch::PrefetchRows;
use crate::{Activation, Shape, SimdLevel, Tensor};
use patches::Patches;

/// The size of a block's patch matrix that leaves most of a small L2 cache to the weights and the output.
const BLOCK_BYTES: usize = 96 << 10;
/// The limits on a block's pixels. The minimum amortizes loading the weights.
const MIN_BLOCK_PIXELS: usize = 16;
const MAX_BLOCK_PIXELS: usize = 128;

/// A batched convolution with a bias and an activation.
///
/// Its channels form independent *partitions*, which ONNX calls groups. Weights are in kernel row, kernel column, input
/// channel within the partition, output channel order.
pub struct DirectConv {
    simd_level: SimdLevel,
    /// The geometry of one partition.
    params: ConvParams,
    activation: Activation,
    /// One output channels × patch rows matrix for each partition.
    weights: Vec<PackedMatrix>,
    /// The transposes, if the input gradient is needed.
    transposed_weights: Vec<PackedMatrix>,
}

impl DirectConv {
    /// `activation` must be fusable, and for the backward pass the identity.
    pub fn new(simd_level: SimdLevel, params: ConvParams, partition_count: usize, activation: Activation) -> Self {
        let input_shape = Shape { channels: params.input_shape.channels / partition_count, ..params.input_shape };
        let params = ConvParams { input_shape, out_channels: params.out_channels / partition_count, ..params };
        let [weights, transposed_weights] =
            [(); 2].map(|()| (0..partition_count).map(|_| PackedMatrix::default()).collect());
        Self { simd_level, params, activation, weights, transposed_weights }
    }

    /// Returns whether this is faster than [`super::Conv`] for a convolution with one partition.
    pub fn is_faster(params: ConvParams) -> bool {
        params.kernel_size == 1
            || ((params.kernel_size, params.stride) == (3, 2) && Tiling::select_by_cost(params).point_count == 1)
    }

    /// Stores the weights and the bias for subsequent passes.
    pub fn pack_weights(&mut self, weights: &[f32], bias: &[f32], needs_input_gradient: bool) {
        let (rows, depth, stride) = (self.params.out_channels, self.count_patch_rows(), bias.len());
        assert_eq!((weights.len(), bias.len()), (depth * stride, rows * self.weights.len()));
        rayon::join(
            || {
                for (index, matrix) in self.weights.iter_mut().enumerate() {
                    matrix.pack([rows, depth], &weights[index * rows..], [1, stride], &bias[index * rows..]);
                }
            },
            || {
                for (index, matrix) in self.transposed_weights.iter_mut().enumerate().filter(|_| needs_input_gradient) {
                    matrix.pack([depth, rows], &weights[index * rows..], [stride, 1], &[]);
                }
            },
        );
    }

    pub fn forward(&self, input: &Tensor, output: &mut Tensor) {
        self.assert_shapes(input, output);
        let (lanes, depth, output_stride) = (self.simd_level.lanes(), self.count_patch_rows(), output.plane_len());
        let (blocks, [input_len, output_len]) = (self.split_pixels(depth), self.compute_partition_lens());
        let row_stride = compute_row_stride(blocks[0].len() * lanes);
        let patches: Vec<_> =
            blocks.iter().map(|pixels| Patches::new(self.simd_level, self.params, pixels.clone())).collect();
        let output = SharedOutput::new(&mut output.values);
        (0..input.values.len() / input_len * blocks.len()).into_par_iter().for_each(|task| {
            let (slice, block) = (task / blocks.len(), task % blocks.len());
            with_scratch([depth * row_stride], |[scratch]| {
                let planes = &input.values[slice * input_len..][..input_len];
                let matrix = patches[block].gather(planes, scratch, row_stride);
                let next = [patches[block].locate_next_block(planes), PrefetchRows::default()];
                let (weights, pixels) = (&self.weights[slice % self.weights.len()], &blocks[block]);
                let out = (output.offset(slice * output_len + pixels.start * lanes), output_stride);
                // SAFETY: the shapes are checked, and no other task has these pixels of these channels.
                unsafe { weights.multiply(self.simd_level, matrix, pixels.len(), self.activation, out, next) };
            });
        });
    }

    fn count_patch_rows(&self) -> usize {
        self.params.kernel_size.pow(2) * self.params.input_shape.channels
    }

    /// Returns the lengths of the input and the output of one partition in one group of images, which is a *slice*.
    fn compute_partition_lens(&self) -> [usize; 2] {
        [self.params.input_shape, self.params.output_shape()]
            .map(|shape| shape.element_count() * self.simd_level.lanes())
    }

    /// Splits the output pixels into blocks of nearly equal size, for matrices of `row_count` rows.
    fn split_pixels(&self, row_count: usize) -> Vec<Range<usize>> {
        let pixel_count = self.params.output_shape().pixel_count();
        let pixel_bytes = row_count * self.simd_level.lanes() * size_of::<f32>();
        let max_len = (BLOCK_BYTES / pixel_bytes).clamp(MIN_BLOCK_PIXELS, MAX_BLOCK_PIXELS);
        let len = pixel_count.div_ceil(pixel_count.div_ceil(max_len)).next_multiple_of(2);
        (0..pixel_count).step_by(len).map(|start| start..pixel_count.min(start + len)).collect()
    }

    fn assert_shapes(&self, input: &Tensor, output: &Tensor) {
        let widen = |shape: Shape| Shape { channels: shape.channels * self.weights.len(), ..shape };
        assert_eq!(input.simd_level().lanes(), self.simd_level.lanes());
        input.assert_shape(widen(self.params.input_shape), output);
        output.assert_shape(widen(self.params.output_shape()), input);
    }
}

/// A tensor of which parallel tasks write disjoint, interleaved parts.
#[derive(Clone, Copy)]
struct SharedOutput<'a>(*mut f32, PhantomData<&'a mut [f32]>);

// SAFETY: it only yields raw pointers, whose users ensure that their writes are disjoint.
unsafe impl Sync for SharedOutput<'_> {}

impl<'a> SharedOutput<'a> {
    fn new(values: &'a mut [f32]) -> Self {
        Self(values.as_mut_ptr(), PhantomData)
    }

    fn offset(&self, offset: usize) -> *mut f32 {
        self.0.wrapping_add(offset)
    }
}
