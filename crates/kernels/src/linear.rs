//! The linear (fully connected) layer. Its inputs are partitioned among threads, so each weight is loaded once.

use std::ops::Range;

use rayon::prelude::*;

use crate::buffer::{compute_row_stride, with_scratch};
use crate::gemm::{Gemm, MatrixView, SparseMatrix, copy_vectors, transpose};
use crate::simd::Prefetcher;
use crate::{Gradients, Shape, Tensor};

/// The number of inputs in each matrix product of the forward pass.
const CHUNK_SIZE: usize = 64;
/// ReLU and dropout make gradients sparse. The sparse product is faster when the fraction of nonzero values is below
/// this limit and there are at least `MIN_SPARSE_INPUTS` inputs to amortize building the sparse matrices.
const MAX_SPARSE_DENSITY: f32 = 0.35;
const MIN_SPARSE_INPUTS: usize = 200;

/// A linear layer with an optional ReLU. Weights are ordered by input (channel, row, column), then output.
#[derive(Clone, Copy)]
pub struct Linear<'a> {
    pub weights: &'a [f32],
    pub bias: &'a [f32],
    pub relu: bool,
}

impl Linear<'_> {
    pub fn forward(self, input: &Tensor, output: &mut Tensor) {
        let (input_count, output_count) = self.check_feature_counts(input, output);
        let (simd_level, lanes) = (input.simd_level(), input.simd_level().lanes());
        let columns = input.group_count() * lanes;
        let (row_stride, inputs_per_thread) = (
            compute_row_stride(columns),
            input_count.div_ceil(rayon::current_num_threads()).next_multiple_of(CHUNK_SIZE),
        );
        with_scratch([input_count.div_ceil(inputs_per_thread) * output_count * row_stride], |[sums]| {
            sums.par_chunks_mut(output_count * row_stride).enumerate().for_each(|(index, sum)| {
                with_scratch([CHUNK_SIZE * row_stride], |[rows]| {
                    for first_input in (index * inputs_per_thread..input_count.min((index + 1) * inputs_per_thread))
                        .step_by(CHUNK_SIZE)
                    {
                        let depth = CHUNK_SIZE.min(input_count - first_input);
                        gather_rows(input, first_input..first_input + depth, rows, row_stride);
                        let weights = MatrixView::new(&self.weights[first_input * output_count..], output_count)
                            .transposed()
                            .with_prefetch(CHUNK_SIZE * output_count);
                        let gemm = Gemm {
                            rows: output_count,
                            depth,
                            columns,
                            accumulate: first_input > index * inputs_per_thread,
                        };
                        gemm.run(
                            simd_level,
                            MatrixView::new(&mut *sum, row_stride),
                            weights,
                            MatrixView::new(rows, row_stride),
                        );
                    }
                });
            });
            let lower_bound = if self.relu { 0.0 } else { f32::NEG_INFINITY };
            for (group, values) in output.values.chunks_mut(output_count * lanes).enumerate() {
                for (row, (vector, &bias)) in values.chunks_mut(lanes).zip(self.bias).enumerate() {
                    vector.fill(bias);
                    for sum in sums.chunks(output_count * row_stride) {
                        vector
                            .iter_mut()
                            .zip(&sum[row * row_stride + group * lanes..])
                            .for_each(|(total, partial_sum)| *total += partial_sum);
                    }
                    vector
                        .iter_mut()
                        .for_each(|value| *value = if *value < lower_bound { lower_bound } else { *value });
                }
            }
        });
    }

    /// Computes `gradients`. `output` is the result of [`Self::forward`], and is required only if `relu` is set.
    pub fn backward(self, input: &Tensor, output: Option<&Tensor>, gradient: &mut Tensor, gradients: Gradients) {
        let (input_count, output_count) = self.check_feature_counts(input, gradient);
        let (simd_level, lanes) = (input.simd_level(), input.simd_level().lanes());
        if self.relu {
            let relu_output = output.expect("`output` is required when `relu` is set").values.iter();
            gradient
                .values
                .iter_mut()
                .zip(relu_output)
                .for_each(|(value, &activation)| *value = if activation > 0.0 { *value } else { 0.0 });
        }
        let columns = input.group_count() * lanes;
        let (row_stride, output_stride, chunk_size) =
            (compute_row_stride(columns), compute_row_stride(output_count), SparseMatrix::dense_width(simd_level));
        let input_gradients: Vec<_> = match gradients.input {
            Some(tensor) => tensor.split_groups_mut(chunk_size * lanes),
            None => (0..input_count.div_ceil(chunk_size)).map(|_| Vec::new()).collect(),
        };
        with_scratch([output_count * row_stride, columns * output_stride], |[by_output, by_image]| {
            gather_rows(gradient, 0..output_count, by_output, row_stride);
            let mut nonzero_count = 0;
            for (bias, row) in gradients.bias.iter_mut().zip(by_output.chunks(row_stride)) {
                *bias = row[..columns].iter().sum();
                nonzero_count += row[..columns].iter().filter(|&&value| value != 0.0).count();
            }
            transpose(
                simd_level,
                MatrixView::new(by_output, row_stride),
                MatrixView::new(&mut *by_image, output_stride),
                output_count,
                columns,
            );
            let (by_output, by_image) =
                (MatrixView::new(&*by_output, row_stride), MatrixView::new(&*by_image, output_stride));
            let sparse = (input_count >= MIN_SPARSE_INPUTS
                && (nonzero_count as f32) < MAX_SPARSE_DENSITY * (output_count * columns) as f32)
                .then(|| {
                    rayon::join(
                        || SparseMatrix::new(simd_level, by_output, output_count, columns),
                        || SparseMatrix::new(simd_level, by_image, columns, output_count),
                    )
                });
            let chunks = gradients.weights.par_chunks_mut(chunk_size * output_count).zip(input_gradients).enumerate();
            chunks.for_each(|(index, (weight_gradient, input_gradient))| {
                let features = index * chunk_size..input_count.min((index + 1) * chunk_size);
                let weights = MatrixView::new(
                    &self.weights[features.start * output_count..features.end * output_count],
                    output_count,
                );
                let chunk = BackwardChunk { input, features, output_count, weights, weight_gradient, input_gradient };
                match &sparse {
                    Some((by_output, by_image)) => chunk.backward_sparse(by_output, by_image),
                    None => chunk.backward(by_output, by_image),
                }
            });
        });
    }

    fn check_feature_counts(self, input: &Tensor, output: &Tensor) -> (usize, usize) {
        let (input_count, output_count) = (input.shape().element_count(), self.bias.len());
        output.assert_shape(Shape::flat(output_count), input);
        assert_eq!(self.weights.len(), input_count * output_count);
        (input_count, output_count)
    }
}

/// The operands of the backward pass for one range of input features.
struct BackwardChunk<'a> {
    input: &'a Tensor,
    features: Range<usize>,
    output_count: usize,
    weights: MatrixView<&'a [f32]>,
    weight_gradient: &'a mut [f32],
    /// One slice for each group, or empty if the input gradient is not requested.
    input_gradient: Vec<&'a mut [f32]>,
}

impl BackwardChunk<'_> {
    /// Computes the gradients from the output gradient, given with one row per output and with one row per image.
    fn backward(self, by_output: MatrixView<&[f32]>, by_image: MatrixView<&[f32]>) {
        let (input, output_count, simd_level, feature_count) =
            (self.input, self.output_count, self.input.simd_level(), self.features.len());
        let columns = input.group_count() * simd_level.lanes();
        let (row_stride, output_stride) = (compute_row_stride(columns), compute_row_stride(output_count));
        with_scratch([feature_count * row_stride, feature_count * output_stride], |[rows, padded]| {
            gather_rows(input, self.features, rows, row_stride);
            let gemm =
                Gemm { rows: feature_count, depth: input.batch_size(), columns: output_count, accumulate: false };
            gemm.run(
                simd_level,
                MatrixView::new(&mut *padded, output_stride),
                MatrixView::new(&*rows, row_stride).as_strided(),
                by_image,
            );
            for (destination, source) in self.weight_gradient.chunks_mut(output_count).zip(padded.chunks(output_stride))
            {
                destination.copy_from_slice(&source[..output_count]);
            }
            if !self.input_gradient.is_empty() {
                let gemm = Gemm { rows: feature_count, depth: output_count, columns, accumulate: false };
                gemm.run(simd_level, MatrixView::new(&mut *rows, row_stride), self.weights.as_strided(), by_output);
            }
            for (group, values) in self.input_gradient.into_iter().enumerate() {
                copy_vectors(
                    simd_level,
                    MatrixView::new(&rows[group * simd_level.lanes()..], row_stride),
                    MatrixView::new(values, simd_level.lanes()),
                    feature_count,
                );
            }
        });
    }

    /// Equivalent to [`Self::backward`], but vectorized over inputs, so each zero in the gradient skips entire vectors.
    fn backward_sparse(self, by_output: &SparseMatrix, by_image: &SparseMatrix) {
        let (input, output_count, simd_level, feature_count) =
            (self.input, self.output_count, self.input.simd_level(), self.features.len());
        let (lanes, width) = (simd_level.lanes(), SparseMatrix::dense_width(simd_level));
        with_scratch([input.group_count() * lanes * width, output_count * width], |[image_rows, output_rows]| {
            for (values, rows) in input.values.chunks(input.group_len()).zip(image_rows.chunks_mut(lanes * width)) {
                let values = MatrixView::new(&values[self.features.start * lanes..], lanes);
                transpose(simd_level, values, MatrixView::new(rows, width), feature_count, lanes);
            }
            by_output.multiply(
                image_rows,
                output_rows,
                [Prefetcher(self.weight_gradient), Prefetcher(self.weights.row(0))],
            );
            transpose(
                simd_level,
                MatrixView::new(output_rows, width),
                MatrixView::new(self.weight_gradient, output_count),
                output_count,
                feature_count,
            );
            if !self.input_gradient.is_empty() {
                transpose(
                    simd_level,
                    self.weights,
                    MatrixView::new(&mut *output_rows, width),
                    feature_count,
                    output_count,
                );
                by_image.multiply(output_rows, image_rows, Default::default());
            }
            for (values, rows) in self.input_gradient.into_iter().zip(image_rows.chunks(lanes * width)) {
                transpose(
                    simd_level,
                    MatrixView::new(rows, width),
                    MatrixView::new(values, lanes),
                    lanes,
                    feature_count,
                );
            }
        });
    }
}

/// Copies `features` of every image into `rows`, with one row per feature.
fn gather_rows(tensor: &Tensor, features: Range<usize>, rows: &mut [f32], row_stride: usize) {
    let (simd_level, lanes) = (tensor.simd_level(), tensor.simd_level().lanes());
    for (group, values) in tensor.values.chunks(tensor.group_len()).enumerate() {
        let source = MatrixView::new(&values[features.start * lanes..], lanes);
        copy_vectors(simd_level, source, MatrixView::new(&mut rows[group * lanes..], row_stride), features.len());
    }
}

#[cfg(test)]
mod tests {
    use rand::RngExt as _;

    use super::*;
    use crate::SimdLevel;
    use crate::reference::{LinearOp, create_rng, create_tensor, generate_noise, relative_error, to_f64};

    #[test]
    fn linear_matches_reference_at_each_gradient_density() {
        for seed in 0..24 {
            let rng = &mut create_rng(seed);
            let (input_count, output_count) = (rng.random_range(1..600), rng.random_range(1..200));
            let (batch_size, density) = ([1, 7, 32, 90][seed as usize % 4], [1.0, 0.2, 0.02][seed as usize % 3]);
            let (images, weights, bias) = (
                generate_noise(rng, batch_size * input_count),
                generate_noise(rng, input_count * output_count),
                generate_noise(rng, output_count),
            );
            let mut gradient = generate_noise(rng, batch_size * output_count);
            gradient.iter_mut().for_each(|value| *value *= f32::from(rng.random_bool(density)));
            let reference = LinearOp::Linear { inputs: input_count, outputs: output_count };
            let output = reference.forward(&to_f64(&images), &to_f64(&weights), &to_f64(&bias));
            let expected = reference.backward(&to_f64(&images), &to_f64(&weights), &to_f64(&gradient));
            for simd_level in SimdLevel::detect_available() {
                let [x, mut dx] = [(); 2].map(|()| create_tensor(simd_level, Shape::flat(input_count), &images));
                let [mut y, mut dy] = [(); 2].map(|()| create_tensor(simd_level, Shape::flat(output_count), &gradient));
                let (linear, mut dw, mut db) =
                    (Linear { weights: &weights, bias: &bias, relu: false }, weights.clone(), bias.clone());
                linear.forward(&x, &mut y);
                linear.backward(&x, None, &mut dy, Gradients { weights: &mut dw, bias: &mut db, input: Some(&mut dx) });
                for (actual, expected) in
                    [y.to_nchw(), dx.to_nchw(), dw, db].iter().zip([&output].into_iter().chain(&expected))
                {
                    assert!(relative_error(actual, expected, 1.0) < 1e-5, "seed {seed} on {}", simd_level.name());
                }
            }
        }
    }
}
