//! Fits the classifier head that follows a random projection by logistic regression.
//!
//! Projected features are strongly correlated, so gradient descent converges too slowly on that head. The backbone is
//! therefore trained under a surrogate head with a batch norm, and the real head is then a small convex problem.

use dimsight_nn::cpu::softmax;
use dimsight_nn::{Graph, GraphBuilder, Node, Op, ParamKind, Params};
use nalgebra::{DMatrix, RowDVector};

use crate::error::{Error, Result};

/// The penalty on the squared weights, for features with unit variance. It also bounds them for int8 quantization.
const L2_PENALTY: f32 = 5e-4;
const ITERATION_COUNT: usize = 200;
/// The maximum number of images that the head is fitted to.
pub(super) const MAX_IMAGES: usize = 20_000;
/// With more weights, fitting the head would take longer than training.
const MAX_WEIGHTS: usize = 20_000;

pub(super) struct SurrogateHead {
    /// The nodes of the classifier up to its random projection.
    pub backbone: Graph,
    /// The backbone, followed by a batch norm and a linear layer.
    pub graph: Graph,
}

impl SurrogateHead {
    /// Returns `None` unless the head of `classifier` follows a random projection and is small enough to fit.
    pub fn new(classifier: &Graph) -> Result<Option<Self>> {
        let class_count = classifier.output_shape().channels;
        let first_head_node = find_binary_logit_node(classifier).unwrap_or(classifier.output_node());
        let projection = classifier.find_producer(first_head_node.inputs[0]);
        let Some(Node { name, op: Op::RandomProjection { out_features, .. }, .. }) = projection else {
            return Ok(None);
        };
        if out_features * class_count.max(out_features / 100) > MAX_WEIGHTS {
            return Ok(None);
        }
        let backbone = classifier.with_outputs(&[name])?;
        let mut builder = GraphBuilder::from_graph(&backbone);
        let batch_norm = Op::BatchNorm { epsilon: Op::BATCH_NORM_EPSILON };
        let features = builder.add_node("surrogate.norm", batch_norm, backbone.outputs())?;
        let logits = builder.add_node("surrogate.linear", Op::Linear { out_features: class_count }, &[features])?;
        Ok(Some(Self { graph: builder.finish(&[logits])?, backbone }))
    }
}

/// Returns the `dense:1` node that precedes the output node of a two-class network, if there is one.
fn find_binary_logit_node(classifier: &Graph) -> Option<&Node> {
    let producer = classifier.find_producer(classifier.output_node().inputs[0])?;
    (classifier.output_shape().channels == 2 && producer.op == Op::Linear { out_features: 1 }).then_some(producer)
}

/// Fits the head of `classifier` to the backbone's `features` for images with these `labels`, and adds it to `params`.
pub(super) fn fit_linear_head(
    classifier: &Graph,
    features: &[f32],
    labels: &[usize],
    params: &mut Params,
) -> Result<()> {
    let (image_count, feature_count) = (labels.len(), features.len() / labels.len());
    let mut inputs = DMatrix::from_row_slice(image_count, feature_count, features);
    let means: RowDVector<f32> = inputs.row_mean();
    inputs.row_iter_mut().for_each(|mut row| row -= &means);
    let scale = ((image_count * feature_count) as f32).sqrt() / inputs.norm().max(1e-12);
    let inputs = (inputs * scale).insert_column(feature_count, 1.0);
    let solution = fit_logistic_regression(&inputs, labels, classifier.output_shape().channels)?;
    let weight = solution.rows(0, feature_count) * scale;
    let bias = solution.row(feature_count) - means * &weight;
    let mut insert_params = |node: &Node, weight: &[f32], bias: &[f32]| {
        params.insert(ParamKind::Weight.format_name(&node.name), weight.into());
        params.insert(ParamKind::Bias.format_name(&node.name), bias.into());
    };
    match find_binary_logit_node(classifier) {
        Some(logit_node) => {
            insert_params(logit_node, (weight.column(1) - weight.column(0)).as_slice(), &[bias[1] - bias[0]]);
            insert_params(classifier.output_node(), &[-0.5, 0.5], &[0.0; 2]);
        }
        None => insert_params(classifier.output_node(), weight.transpose().as_slice(), bias.as_slice()),
    }
    Ok(())
}

/// Runs Nesterov's method, preconditioned by Böhning's bound on the Hessian, so that no learning rate is needed.
fn fit_logistic_regression(inputs: &DMatrix<f32>, labels: &[usize], class_count: usize) -> Result<DMatrix<f32>> {
    let (image_count, column_count, transposed) = (inputs.nrows() as f32, inputs.ncols(), inputs.transpose());
    let hessian_bound = (&transposed * inputs).cast::<f64>() * (0.5 / f64::from(image_count))
        + DMatrix::identity(column_count, column_count) * f64::from(L2_PENALTY);
    let factorization = hessian_bound.cholesky().ok_or_else(|| {
        Error::Diverged(
            "the covariance of the projected features is not positive definite, so the classifier head cannot be \
             fitted; add a norm layer before the projection, or use another --seed"
                .into(),
        )
    })?;
    let preconditioner = factorization.inverse().cast::<f32>();
    let mut weights = DMatrix::<f32>::zeros(column_count, class_count);
    let mut lookahead = weights.clone();
    for iteration in 0..ITERATION_COUNT {
        let mut logit_gradients = lookahead.transpose() * &transposed;
        for (column, &label) in logit_gradients.as_mut_slice().chunks_mut(class_count).zip(labels) {
            softmax(column);
            column[label] -= 1.0;
        }
        let gradient = (logit_gradients * inputs).transpose() / image_count + &lookahead * L2_PENALTY;
        let next_weights = &lookahead - &preconditioner * gradient;
        lookahead = &next_weights + (&next_weights - weights) * (iteration as f32 / (iteration + 3) as f32);
        weights = next_weights;
    }
    Ok(weights)
}

#[cfg(test)]
mod tests {
    use dimsight_nn::{Sequential, Shape};

    use super::*;

    fn fit_binary_head(layers: &str, features: &[f32], labels: &[usize]) -> Result<Params> {
        let graph = layers.parse::<Sequential>()?.build_classifier(Shape::flat(2), 2, 0)?;
        let mut params = Params::default();
        fit_linear_head(&graph, features, labels, &mut params)?;
        params.validate(&graph)?;
        Ok(params)
    }

    #[test]
    fn failed_factorization_is_an_error() {
        let result = fit_binary_head("project:2", &[1.0, f32::INFINITY, 2.0, 0.0], &[0, 1]);
        std::assert_matches!(result, Err(Error::Diverged(_)));
    }

    #[test]
    fn fitted_odds_match_label_frequencies_for_correlated_features() {
        // Class 1 has probability 3/4 where the second feature slightly exceeds the first, and 1/4 elsewhere.
        let (mut features, mut labels) = (Vec::new(), Vec::new());
        for index in 0..800 {
            let (is_above, base) = (index % 2 == 1, 50.0 + (index / 8 % 5) as f32);
            features.extend([base, base + if is_above { 1.0 } else { 0.0 }]);
            labels.push(usize::from(is_above != (index % 8 < 2)));
        }
        let [one_logit, two_logits] =
            ["project:2,dense:1", "project:2"].map(|layers| fit_binary_head(layers, &features, &labels).unwrap());
        for (input, odds) in [([52.0, 52.0], 1.0 / 3.0f32), ([52.0, 53.0], 3.0)] {
            let compute_logit = |params: &Params, index: usize| {
                let (weight, bias) = (params.get("1.weight").unwrap(), params.get("1.bias").unwrap());
                bias[index] + input[0] * weight[index] + input[1] * weight[bias.len() + index]
            };
            let log_odds = compute_logit(&one_logit, 0);
            assert!((log_odds - odds.ln()).abs() < 0.05, "{log_odds}");
            assert!((compute_logit(&two_logits, 1) - compute_logit(&two_logits, 0) - log_odds).abs() < 1e-3);
        }
    }
}
