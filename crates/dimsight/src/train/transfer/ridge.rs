//! Ridge regression, which initializes the new linear layers so that their first gradients do not wreck the backbone.

use dimsight_nn::{ParamKind, Params};
use nalgebra::{DMatrix, DVector};

use crate::error::{Error, Result};

/// The penalty, relative to the mean squared norm of a centered input.
const RELATIVE_PENALTY: f32 = 1.0;

/// Fits a linear layer from `inputs` to `targets`, which have one column for each sample, and adds its parameters to
/// `params` under `node_name`.
pub(super) fn fit_linear_layer(
    inputs: &DMatrix<f32>,
    targets: &DMatrix<f32>,
    node_name: &str,
    params: &mut Params,
) -> Result<()> {
    let (centered, input_mean) = center_columns(inputs);
    let (centered_targets, target_mean) = center_columns(targets);
    // The dual form solves for one coefficient per sample, so its cost is linear in the number of features.
    let transposed = centered.transpose();
    let mut gram = &transposed * centered;
    let penalty = RELATIVE_PENALTY * gram.diagonal().mean() + f32::EPSILON;
    gram.set_diagonal(&gram.diagonal().add_scalar(penalty));
    let factorization = gram.cholesky().ok_or_else(|| {
        Error::Diverged("the backbone's features are not finite; use another --backbone, or --backbone none".into())
    })?;
    let weight = factorization.solve(&centered_targets.transpose()).transpose() * transposed;
    let bias = target_mean - &weight * input_mean;
    // Column-major storage makes the output channel the last dimension.
    params.insert(ParamKind::Weight.format_name(node_name), weight.as_slice().into());
    params.insert(ParamKind::Bias.format_name(node_name), bias.as_slice().into());
    Ok(())
}

fn center_columns(matrix: &DMatrix<f32>) -> (DMatrix<f32>, DVector<f32>) {
    let (mut centered, mean) = (matrix.clone(), matrix.column_mean());
    centered.column_iter_mut().for_each(|mut column| column -= &mean);
    (centered, mean)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn fit_matches_the_closed_form_for_orthogonal_inputs() {
        // The centered inputs have the scatter matrix 4·I and a mean squared norm of 2, so slopes shrink by 4/6.
        let inputs = DMatrix::from_column_slice(2, 4, &[9.0, -1.0, 9.0, 1.0, 11.0, -1.0, 11.0, 1.0]);
        let slopes = DMatrix::from_row_slice(3, 2, &[3.0, 0.0, 6.0, -3.0, 0.0, 1.5]);
        let mut params = Params::default();
        fit_linear_layer(&inputs, &(slopes * &inputs), "head", &mut params).unwrap();
        for (name, expected) in
            [("head.weight", &[2.0, 4.0, 0.0, 0.0, -2.0, 1.0][..]), ("head.bias", &[10.0, 20.0, 0.0])]
        {
            let actual = params.get(name).unwrap();
            assert!(actual.iter().zip(expected).all(|(a, b)| (a - b).abs() < 1e-3), "{name}: {actual:?}");
        }
    }
}
