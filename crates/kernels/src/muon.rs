//! The Muon optimizer's step for one weight matrix.

use rayon::prelude::*;

use crate::SimdLevel;
use crate::buffer::{compute_row_stride, with_scratch};
use crate::gemm::{Gemm, MatrixView, StridedMatrixView};
use crate::optimizer::flush_subnormal;

const MOMENTUM: f32 = 0.6;
/// The coefficients of an odd polynomial that moves every singular value toward 1.
const NEWTON_SCHULZ_COEFFICIENTS: [f32; 3] = [3.4445, -4.775, 2.0315];
const NEWTON_SCHULZ_STEPS: usize = 3;
const NORM_EPSILON: f32 = 1e-7;
/// It is constant, so that results do not depend on the thread count.
const ROWS_PER_TASK: usize = 48;

/// Muon: approximately orthogonalized Nesterov momentum, for a weight matrix whose output is normalized.
///
/// That output is invariant to the matrix's norm, so the norm is held constant and the learning rate alone determines
/// the relative step size.
#[derive(Clone, Copy, Debug)]
pub struct Muon {
    pub column_count: usize,
}

impl Muon {
    pub fn step(
        self,
        simd_level: SimdLevel,
        learning_rate: f32,
        weights: &mut [f32],
        gradients: &[f32],
        velocities: &mut [f32],
    ) {
        let (column_count, row_count, row_stride) =
            (self.column_count, weights.len() / self.column_count, self.row_stride());
        let (task_len, padded_task_len) = (ROWS_PER_TASK * column_count, ROWS_PER_TASK * row_stride);
        let lens = [row_count, row_count, column_count, column_count].map(|row_count| row_count * row_stride);
        with_scratch(lens, |[momentum, update, gram, factor]| {
            let tasks = (
                momentum.par_chunks_mut(padded_task_len),
                velocities.par_chunks_mut(task_len),
                gradients.par_chunks(task_len),
            );
            tasks.into_par_iter().for_each(|(momentum, velocities, gradients)| {
                let rows = velocities.chunks_mut(column_count).zip(gradients.chunks(column_count));
                for (momentum, (velocities, gradients)) in momentum.chunks_mut(row_stride).zip(rows) {
                    momentum[column_count..].fill(0.0);
                    for ((momentum, velocity), gradient) in momentum.iter_mut().zip(velocities).zip(gradients) {
                        *velocity = flush_subnormal(MOMENTUM * *velocity + gradient);
                        *momentum = gradient + MOMENTUM * *velocity;
                    }
                }
            });
            let momentum = MatrixView::new(&*momentum, row_stride);
            gram.fill(0.0);
            self.multiply(simd_level, gram, momentum.transposed(), momentum.values);
            self.compute_orthogonalizing_factor(simd_level.without_bf16(), gram, factor);
            self.multiply(simd_level, update, momentum.as_strided(), factor);
            let square_sums: Vec<f32> = weights.par_chunks(task_len).map(sum_squares).collect();
            let weight_scale = (column_count as f32).sqrt() / (square_sums.iter().sum::<f32>().sqrt() + NORM_EPSILON);
            weights.par_chunks_mut(task_len).zip(update.par_chunks(padded_task_len)).for_each(|(weights, update)| {
                for (weights, update) in weights.chunks_mut(column_count).zip(update.chunks(row_stride)) {
                    for (weight, update) in weights.iter_mut().zip(update) {
                        *weight = *weight * weight_scale - learning_rate * update;
                    }
                }
            });
        });
    }

    /// Writes the square `factor` for which X × `factor` is the last Newton–Schulz iterate of X, given `gram` = XᵀX.
    ///
    /// Each iteration multiplies X by a polynomial of its Gram matrix. Iterating on that small matrix alone takes half
    /// the arithmetic for a 3×3 convolution.
    fn compute_orthogonalizing_factor(self, simd_level: SimdLevel, gram: &mut [f32], factor: &mut [f32]) {
        let (row_stride, [linear, cubic, quintic]) = (self.row_stride(), NEWTON_SCHULZ_COEFFICIENTS);
        let multiply = |out: &mut [f32], left: &[f32], right: &[f32]| {
            self.multiply(simd_level, out, MatrixView::new(left, row_stride).as_strided(), right);
        };
        let inverse_norm = (gram.iter().step_by(row_stride + 1).sum::<f32>().sqrt() + NORM_EPSILON).recip();
        gram.iter_mut().for_each(|value| *value *= inverse_norm * inverse_norm);
        with_scratch([gram.len(); 2], |[polynomial, product]| {
            polynomial.fill(0.0);
            for iteration in 0..NEWTON_SCHULZ_STEPS {
                if iteration > 0 {
                    multiply(product, polynomial, gram);
                    multiply(gram, product, polynomial);
                }
                multiply(polynomial, gram, gram);
                polynomial.iter_mut().zip(&*gram).for_each(|(square, gram)| *square = quintic * *square + cubic * gram);
                polynomial.iter_mut().step_by(row_stride + 1).for_each(|diagonal| *diagonal += linear);
                if iteration == 0 {
                    factor.iter_mut().zip(&*polynomial).for_each(|(factor, value)| *factor = inverse_norm * value);
                } else {
                    multiply(product, factor, polynomial);
                    factor.copy_from_slice(product);
                }
            }
        });
    }

    /// Computes `out = left × right` in parallel. `out` and `right` have rows of [`Self::row_stride`] values.
    fn multiply(self, simd_level: SimdLevel, out: &mut [f32], left: StridedMatrixView, right: &[f32]) {
        let row_stride = self.row_stride();
        out.par_chunks_mut(ROWS_PER_TASK * row_stride).enumerate().for_each(|(task, out)| {
            let (rows, depth) = (out.len() / row_stride, right.len() / row_stride);
            let left = StridedMatrixView { values: &left.values[task * ROWS_PER_TASK * left.row_stride..], ..left };
            let gemm = Gemm { rows, depth, columns: self.column_count, accumulate: false };
            gemm.run(simd_level, MatrixView::new(out, row_stride), left, MatrixView::new(right, row_stride));
        });
    }

    fn row_stride(self) -> usize {
        compute_row_stride(self.column_count)
    }
}

fn sum_squares(values: &[f32]) -> f32 {
    // Independent sums vectorize.
    let mut sums = [0.0; 16];
    for chunk in values.chunks(sums.len()) {
        sums.iter_mut().zip(chunk).for_each(|(sum, value)| *sum += value * value);
    }
    sums.iter().sum()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::reference::{create_rng, generate_noise, relative_error, to_f64};

    /// Iterates on the matrix itself, as Muon's definition does.
    fn orthogonalize(values: &[f64], column_count: usize) -> Vec<f64> {
        let norm = values.iter().map(|value| value * value).sum::<f64>().sqrt();
        let mut matrix: Vec<f64> = values.iter().map(|value| value / norm).collect();
        for _ in 0..3 {
            let compute_product = |i, j| matrix.chunks(column_count).map(|row| row[i] * row[j]).sum();
            let gram: Vec<Vec<f64>> =
                (0..column_count).map(|i| (0..column_count).map(|j| compute_product(i, j)).collect()).collect();
            let multiply_by_gram = |matrix: &[f64]| -> Vec<f64> {
                let dot = |row: &[f64], column: &[f64]| row.iter().zip(column).map(|(a, b)| a * b).sum();
                matrix.chunks(column_count).flat_map(|row| gram.iter().map(move |column| dot(row, column))).collect()
            };
            let cubed = multiply_by_gram(&matrix);
            let terms = matrix.iter().zip(&cubed).zip(multiply_by_gram(&cubed));
            matrix = terms.map(|((first, third), fifth)| 3.4445 * first - 4.775 * third + 2.0315 * fifth).collect();
        }
        matrix
    }

    #[test]
    fn step_matches_newton_schulz_on_the_matrix() {
        for (seed, (row_count, column_count)) in (0..).zip([(1, 1), (3, 20), (27, 5), (150, 64), (97, 50)]) {
            let rng = &mut create_rng(seed);
            let [weights, mut gradients, velocities] = [(); 3].map(|()| generate_noise(rng, row_count * column_count));
            // A dominant singular value, as real gradients have, is the hard case for the Gram matrix's precision.
            gradients.iter_mut().for_each(|gradient| *gradient += 5.0);
            let momentum = gradients.iter().zip(to_f64(&velocities)).map(|(&g, v)| 1.6 * f64::from(g) + 0.36 * v);
            let update = orthogonalize(&momentum.collect::<Vec<_>>(), column_count);
            let scale = (column_count as f64 / to_f64(&weights).iter().map(|w| w * w).sum::<f64>()).sqrt();
            let expected: Vec<_> = to_f64(&weights).iter().zip(update).map(|(w, u)| scale * w - 0.5 * u).collect();
            for simd_level in SimdLevel::detect_available() {
                let mut actual = weights.clone();
                Muon { column_count }.step(simd_level, 0.5, &mut actual, &gradients, &mut velocities.clone());
                let error = relative_error(&actual, &expected, 0.1);
                assert!(error < 1e-3, "{row_count}x{column_count} on {}: {error}", simd_level.name());
            }
        }
    }
}
