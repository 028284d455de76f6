//! The receptive field of a fully convolutional network, which determines how tiles must overlap.

use crate::error::{Error, ErrorKind, Result};
use crate::graph::{Graph, Node, Op, Pool, Window};

/// All values are in input pixels, and hold for both axes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ReceptiveField {
    /// The width and height of the square cell of input pixels that corresponds to one output position.
    pub output_stride: usize,
    /// The pixels that an output depends on before its cell, and after the cell's first pixel.
    pub halo_before: usize,
    pub halo_after: usize,
    /// The network is equivariant only to shifts by a multiple of this.
    pub alignment: usize,
}

impl ReceptiveField {
    pub(crate) const MAX_ALIGNMENT: usize = 64;
    const MAX_HALO: usize = 512;

    /// Fails if `graph` has a node that depends on the input size.
    pub fn from_graph(graph: &Graph) -> Result<Self> {
        let mut fields = vec![Self { output_stride: 1, halo_before: 0, halo_after: 0, alignment: 1 }];
        for node in graph.nodes() {
            fields.push(Self::from_inputs(node, &fields).map_err(|error| error.at_node(&node.name))?);
        }
        Ok(fields[graph.outputs()[0]])
    }

    fn from_inputs(node: &Node, fields: &[Self]) -> Result<Self> {
        let input = fields[node.inputs[0]];
        let field = match node.op {
            Op::Conv(conv) => input.apply_window(conv.window)?,
            Op::Pool(Pool { window: Some(window), .. }) => input.apply_window(window)?,
            Op::Upsample { scale } if input.output_stride.is_multiple_of(scale) => {
                let output_stride = input.output_stride / scale;
                Self { halo_before: input.halo_before + input.output_stride - output_stride, output_stride, ..input }
            }
            Op::Upsample { .. } => {
                let message = "an image-to-image network may only undo its earlier strides and pools; upsample less";
                return Err(Error::invalid_graph(message));
            }
            Op::Add => {
                let other = fields[node.inputs[1]];
                Self {
                    halo_before: input.halo_before.max(other.halo_before),
                    halo_after: input.halo_after.max(other.halo_after),
                    alignment: compute_lcm(input.alignment, other.alignment),
                    ..input
                }
            }
            Op::BatchNorm { .. } | Op::Activation { .. } | Op::Dropout { .. } | Op::Identity => input,
            Op::Linear { .. } | Op::RandomProjection { .. } | Op::Pool(Pool { window: None, .. }) | Op::Mul => {
                let message =
                    "an image-to-image network works at any size, so it has no dense or global layer; remove it";
                return Err(Error::invalid_graph(message));
            }
        };
        let alignment = compute_lcm(field.alignment, field.output_stride);
        if alignment > Self::MAX_ALIGNMENT || field.halo_before + field.halo_after > Self::MAX_HALO {
            let (max_stride, max_halo) = (Self::MAX_ALIGNMENT, Self::MAX_HALO);
            let message = format!(
                "an image-to-image network may have a total stride of {max_stride} and a receptive field of \
                 {max_halo} pixels at most; use fewer layers"
            );
            return Err(Error::invalid_graph(message));
        }
        Ok(Self { alignment, ..field })
    }

    fn apply_window(self, window: Window) -> Result<Self> {
        let Window { kernel_shape: [size, columns], strides: [stride, _], pads: [padding, ..] } = window;
        if size != columns {
            return Err(Error::new(ErrorKind::Unsupported, "an image-to-image network needs square windows"));
        }
        Ok(Self {
            halo_before: self.halo_before + padding * self.output_stride,
            halo_after: self.halo_after + (size - 1 - padding) * self.output_stride,
            output_stride: self.output_stride * stride,
            ..self
        })
    }
}

/// Returns the least common multiple of two positive integers.
pub(crate) fn compute_lcm(first: usize, second: usize) -> usize {
    (1..=second).map(|factor| first * factor).find(|multiple| multiple % second == 0).unwrap_or(first * second)
}
