//! The names and the memory layout that parameters have in a PyTorch `state_dict`.

use crate::graph::{Node, Op};
use crate::layout::transpose;
use crate::params::{ParamKind, ParamSpec};

/// Returns the name and the shape of the tensor that timm stores for `spec` of `node`, or `None` for the bias of a
/// convolution, which is zero.
pub fn describe_pytorch_tensor(node: &Node, spec: &ParamSpec) -> Option<(String, Vec<usize>)> {
    let suffix = match spec.kind {
        ParamKind::Bias if matches!(node.op, Op::Conv(_)) => return None,
        ParamKind::Weight => "weight",
        ParamKind::Bias => "bias",
        ParamKind::RunningMean => "running_mean",
        ParamKind::RunningVariance => "running_var",
    };
    let shape = match spec.shape[..] {
        [rows, columns, inputs, outputs] => vec![outputs, inputs, rows, columns],
        // The linear layers are 1×1 convolutions in timm.
        [inputs, outputs] => vec![outputs, inputs, 1, 1],
        _ => spec.shape.clone(),
    };
    Some((format!("{}.{suffix}", node.name), shape))
}

/// Converts `values` of the PyTorch `shape` from output, input, row, column order to row, column, input, output order.
pub fn convert_from_pytorch(values: Vec<f32>, shape: &[usize]) -> Vec<f32> {
    match *shape {
        [outputs, inputs, ..] => transpose(&transpose(&values, outputs, 1), inputs, outputs),
        _ => values,
    }
}
