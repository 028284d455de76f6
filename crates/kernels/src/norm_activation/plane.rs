//! The inner loops of the fused norm, activation and pooling kernel. A plane is one channel of one group of images.

use fearless_simd::prelude::*;

use crate::norm::Affine;
use crate::pool::{Pool, PoolKind};
use crate::simd::{Isa, prefetch, with_isa};
use crate::{Activation, Shape, SimdLevel};

/// The term `offset + slope × (x − mean)`, which is subtracted from each gradient to account for the dependence of the
/// batch statistics on the input.
#[derive(Clone, Copy, Default)]
pub(crate) struct NormGradientCorrection {
    pub offset: f32,
    pub slope: f32,
}

#[derive(Clone, Copy)]
pub(crate) struct PlaneKernel {
    pub simd_level: SimdLevel,
    pub shape: Shape,
    pub batch_size: usize,
    pub activation: Activation,
    pub pool: Pool,
    pub affine: Affine,
}

/// Evaluates `$body` with the pool and the activation of `$kernel` replaced by constants for the common cases, so that
/// window loops are unrolled and no loop has a branch.
macro_rules! specialize {
    ($source:expr, $kernel:ident => $body:expr) => {
        specialize!($source, $kernel => $body;
            (Pool::NONE, Identity) (Pool::NONE, Relu) (Pool::NONE, Relu6) (Pool::NONE, HardSwish)
            (Pool::MAX_2X2, Identity) (Pool::MAX_2X2, Relu))
    };
    ($source:expr, $kernel:ident => $body:expr; $(($pool:path, $activation:ident))*) => {
        match $source {
            $(PlaneKernel { pool: $pool, activation: Activation::$activation, .. } => {
                let $kernel = PlaneKernel { pool: $pool, activation: Activation::$activation, ..$source };
                $body
            })*
            $kernel => $body,
        }
    };
}

/// A kernel's parameters, broadcast to all lanes. Padding lanes get a scale of zero, which keeps their gradients zero.
struct LaneParams<I: Isa> {
    isa: I,
    mean: I::Vector,
    scale: I::Vector,
    bias: I::Vector,
    activation: Activation,
    /// The activation of max pooling.
    lower_bound: I::Vector,
    active_lanes: usize,
}

impl<I: Isa> LaneParams<I> {
    #[inline(always)]
    fn new(isa: I, kernel: PlaneKernel, group: usize) -> Self {
        let (active_lanes, activation) = (I::LANES.min(kernel.batch_size - group * I::LANES), kernel.activation);
        let is_active = I::Vector::from_fn(isa.simd(), |lane| lane as f32).simd_lt(active_lanes as f32);
        let scale = is_active.select(isa.splat(kernel.affine.scale), isa.splat(0.0));
        let lower_bound = isa.splat(if activation == Activation::Relu { 0.0 } else { f32::NEG_INFINITY });
        Self {
            isa,
            mean: isa.splat(kernel.affine.mean),
            scale,
            bias: isa.splat(kernel.affine.bias),
            activation,
            lower_bound,
            active_lanes,
        }
    }

    #[inline(always)]
    unsafe fn load_centered(&self, pixel: *const f32) -> I::Vector {
        unsafe { self.isa.load(pixel) - self.mean }
    }

    #[inline(always)]
    fn apply_affine(&self, centered: I::Vector) -> I::Vector {
        centered.mul_add(self.scale, self.bias)
    }

    /// Returns the pooled output of the window that starts at `origin`.
    #[inline(always)]
    unsafe fn pool_window(&self, pool: Pool, origin: *const f32, row_len: usize) -> I::Vector {
        let mut result = if pool.kind == PoolKind::Max { self.lower_bound } else { self.isa.splat(-0.0) };
        for row in 0..pool.height {
            for column in 0..pool.width {
                let value =
                    self.apply_affine(unsafe { self.load_centered(origin.add(row * row_len + column * I::LANES)) });
                result = if pool.kind == PoolKind::Max {
                    result.max(value)
                } else {
                    result + self.activation.apply(self.isa, value)
                };
            }
        }
        if pool.kind == PoolKind::Max { result } else { result * (1.0 / (pool.height * pool.width) as f32) }
    }
}

const PREFETCH_DISTANCE: usize = 512;

impl PlaneKernel {
    /// The rows of `output` start `output_stride` values apart.
    pub fn forward(self, group: usize, input: &[f32], output: &mut [f32], output_stride: usize) {
        self.assert_fits(input, output, output_stride);
        with_isa!(self.simd_level, isa => specialize!(self, kernel => {
            kernel.forward_simd(isa, group, input, output, output_stride)
        }));
    }

    /// Returns the sum of the gradient at the norm's output, and the sum of its products with the centered input.
    pub fn compute_gradient_sums(self, group: usize, input: &mut [f32], gradient: &[f32]) -> [f64; 2] {
        with_isa!(self.simd_level, isa => specialize!(self, kernel => {
            kernel.route_gradients(isa, group, input, gradient, None)
        }))
    }

    pub fn backward(self, group: usize, input: &mut [f32], gradient: &[f32], correction: NormGradientCorrection) {
        with_isa!(self.simd_level, isa => specialize!(self, kernel => {
            kernel.route_gradients(isa, group, input, gradient, Some(correction))
        }));
    }

    #[inline(always)]
    fn assert_fits(self, input: &[f32], output: &[f32], output_stride: usize) {
        let (pooled, lanes) = (self.pool.output_shape(self.shape), self.simd_level.lanes());
        assert_eq!(input.len(), self.shape.pixel_count() * lanes);
        assert!((pooled.height - 1) * output_stride + pooled.width * lanes <= output.len());
    }

    #[inline(always)]
    fn forward_simd<I: Isa>(self, isa: I, group: usize, input: &[f32], output: &mut [f32], output_stride: usize) {
        let pool = self.pool;
        let (lane_params, pooled, row_len) =
            (LaneParams::new(isa, self, group), pool.output_shape(self.shape), self.shape.width * I::LANES);
        for y in 0..pooled.height {
            for x in 0..pooled.width {
                // SAFETY: complete windows lie within the planes, whose lengths the caller has checked.
                unsafe {
                    let origin = input.as_ptr().add(y * pool.height * row_len + x * pool.width * I::LANES);
                    for row in 0..pool.height {
                        prefetch(origin.wrapping_add((pool.height + row) * row_len));
                    }
                    let destination = output.as_mut_ptr().add(y * output_stride + x * I::LANES);
                    isa.store(destination, lane_params.pool_window(pool, origin, row_len));
                }
            }
        }
    }

    /// Propagates each output gradient to the inputs that contributed to it. With a `correction`, it overwrites `input`
    /// with the input gradient. Without one, it returns the sums of [`Self::compute_gradient_sums`].
    #[inline(always)]
    fn route_gradients<I: Isa>(
        self,
        isa: I,
        group: usize,
        input: &mut [f32],
        gradient: &[f32],
        correction: Option<NormGradientCorrection>,
    ) -> [f64; 2] {
        let pool = self.pool;
        let (lane_params, pooled, row_len) =
            (LaneParams::new(isa, self, group), pool.output_shape(self.shape), self.shape.width * I::LANES);
        self.assert_fits(input, gradient, pooled.width * I::LANES);
        let (zero, input) = (isa.splat(0.0), input.as_mut_ptr());
        let (mut gradient_sum, mut product_sum) = (zero, zero);
        // SAFETY: every pixel lies within the planes, whose lengths are checked above.
        unsafe {
            for y in 0..pooled.height {
                let (mut row_gradient_sum, mut row_product_sum) = (zero, zero);
                for x in 0..pooled.width {
                    let origin = input.add(y * pool.height * row_len + x * pool.width * I::LANES);
                    let mut remaining_gradient = isa.load(gradient.as_ptr().add((y * pooled.width + x) * I::LANES));
                    let mut window_max = zero;
                    if pool.kind == PoolKind::Max {
                        window_max = lane_params.pool_window(pool, origin, row_len);
                        remaining_gradient =
                            window_max.simd_gt(lane_params.lower_bound).select(remaining_gradient, zero);
                    } else {
                        remaining_gradient *= 1.0 / (pool.height * pool.width) as f32;
                    }
                    let (mut window_gradient_sum, mut window_product_sum) = (isa.splat(-0.0), isa.splat(-0.0));
                    for row in 0..pool.height {
                        prefetch(origin.wrapping_add((pool.height + row) * row_len));
                        for column in 0..pool.width {
                            let pixel = origin.add(row * row_len + column * I::LANES);
                            let centered = lane_params.load_centered(pixel);
                            let value = lane_params.apply_affine(centered);
                            let pixel_gradient = if pool.kind == PoolKind::Max {
                                value.simd_eq(window_max).select(remaining_gradient, zero)
                            } else {
                                self.activation.propagate_gradient(isa, value, remaining_gradient)
                            };
                            if pool.kind == PoolKind::Max {
                                // If several inputs equal the maximum, only the first receives the gradient.
                                remaining_gradient -= pixel_gradient;
                            }
                            match correction {
                                Some(correction) => {
                                    isa.store(pixel, correction.apply(&lane_params, pixel_gradient, centered))
                                }
                                None => {
                                    (window_gradient_sum, window_product_sum) = (
                                        window_gradient_sum + pixel_gradient,
                                        pixel_gradient.mul_add(centered, window_product_sum),
                                    )
                                }
                            }
                        }
                    }
                    (row_gradient_sum, row_product_sum) =
                        (row_gradient_sum + window_gradient_sum, row_product_sum + window_product_sum);
                }
                (gradient_sum, product_sum) = (gradient_sum + row_gradient_sum, product_sum + row_product_sum);
            }
            if let Some(correction) = correction {
                for y in 0..self.shape.height {
                    let first_dropped = if y < pooled.height * pool.height { pooled.width * pool.width } else { 0 };
                    for x in first_dropped..self.shape.width {
                        let pixel = input.add(y * row_len + x * I::LANES);
                        isa.store(pixel, correction.apply(&lane_params, zero, lane_params.load_centered(pixel)));
                    }
                }
            }
        }
        [sum_lanes::<I>(gradient_sum, lane_params.active_lanes), sum_lanes::<I>(product_sum, lane_params.active_lanes)]
    }
}

impl NormGradientCorrection {
    #[inline(always)]
    fn apply<I: Isa>(self, lane_params: &LaneParams<I>, gradient: I::Vector, centered: I::Vector) -> I::Vector {
        centered.mul_add(-self.slope, gradient - self.offset) * lane_params.scale
    }
}

/// Returns the sums of `x − pivot` and of its square.
pub(super) fn sum_powers(simd_level: SimdLevel, plane: &[f32], active_lanes: usize, pivot: f32) -> [f64; 2] {
    with_isa!(simd_level, isa => sum_powers_simd(isa, plane, active_lanes, pivot))
}

#[inline(always)]
fn sum_powers_simd<I: Isa>(isa: I, plane: &[f32], active_lanes: usize, pivot: f32) -> [f64; 2] {
    let (mut sum, mut squares) = (isa.splat(0.0), isa.splat(0.0));
    // Summing in short chunks allows instruction-level parallelism and reduces rounding error.
    for chunk in plane.chunks(16 * I::LANES) {
        let (mut chunk_sum, mut chunk_squares) = (isa.splat(0.0), isa.splat(0.0));
        for vector in chunk.chunks_exact(I::LANES) {
            prefetch(vector.as_ptr().wrapping_add(PREFETCH_DISTANCE));
            let centered = I::Vector::from_slice(isa.simd(), vector) - pivot;
            (chunk_sum, chunk_squares) = (chunk_sum + centered, centered.mul_add(centered, chunk_squares));
        }
        (sum, squares) = (sum + chunk_sum, squares + chunk_squares);
    }
    [sum_lanes::<I>(sum, active_lanes), sum_lanes::<I>(squares, active_lanes)]
}

#[inline(always)]
fn sum_lanes<I: Isa>(vector: I::Vector, active_lanes: usize) -> f64 {
    vector.as_slice()[..active_lanes].iter().copied().map(f64::from).sum()
}
