//! Initializes the first convolution to whiten patches, which speeds up the convergence of later layers.

use dimsight_nn::{Graph, Op, ParamKind, Params};
use nalgebra::DMatrix;

use crate::frame::Frame;

/// This is added to each eigenvalue, so that directions that hold only quantization noise are not amplified.
const VARIANCE_FLOOR: f64 = 5e-4;
/// The floor is higher after a deblurring filter, which has already amplified that noise.
const DEBLURRED_VARIANCE_FLOOR: f64 = 0.01;
const MAX_PATCHES: usize = 200_000;

/// If the first node is a convolution with two filters for each value in its patch, makes it whiten the patches of
/// `inputs`, and returns its name. Each eigenvector appears with both signs, so that a ReLU loses no information.
pub(super) fn init_whitening_layer<'a>(
    graph: &'a Graph,
    params: &mut Params,
    inputs: &[Frame],
    are_deblurred: bool,
) -> Option<&'a str> {
    let node = graph.nodes().first()?;
    let Op::Conv(conv) = node.op else { return None };
    let (shape, size) = (node.input_shape, conv.kernel_size());
    let patch_len = size * size * shape.channels;
    if conv.out_channels != 2 * patch_len || size > shape.width.min(shape.height) {
        return None;
    }
    let corners = (0..shape.pixel_count())
        .filter(|index| index % shape.width + size <= shape.width && index / shape.width + size <= shape.height);
    let patches = inputs.iter().flat_map(|frame| corners.clone().map(move |corner| &frame.values[corner..]));
    // A prime stride avoids aliasing with the row length.
    let stride = [1, 3, 7, 17, 37, 101]
        .into_iter()
        .find(|stride| inputs.len() * shape.pixel_count() / stride <= MAX_PATCHES)
        .unwrap_or(211);
    let patches: Vec<_> = patches.step_by(stride).collect();
    let samples = DMatrix::from_fn(patches.len(), patch_len, |patch, element| {
        let (tap, channel) = (element / shape.channels, element % shape.channels);
        f64::from(patches[patch][channel * shape.pixel_count() + tap / size * shape.width + tap % size])
    });
    let eigen = (samples.tr_mul(&samples) / patches.len() as f64).symmetric_eigen();
    let floor = if are_deblurred { DEBLURRED_VARIANCE_FLOOR } else { VARIANCE_FLOOR };
    for (index, weight) in params.node_param_mut(&node.name, ParamKind::Weight).iter_mut().enumerate() {
        let (element, filter) = (index / conv.out_channels, index % conv.out_channels);
        let (axis, sign) = (filter % patch_len, if filter < patch_len { 1.0 } else { -1.0 });
        *weight = (sign * eigen.eigenvectors[(element, axis)] / (eigen.eigenvalues[axis] + floor).sqrt()) as f32;
    }
    Some(&node.name)
}
