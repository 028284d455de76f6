//! Lowers a [`Sequential`] to a graph.
//!
//! A node is named after the index of its layer, as in PyTorch's `nn.Sequential`. The sum of a residual block is named
//! `INDEX.add`, which leaves `INDEX` for the convolution on its shortcut.

use super::builder::{Layer, Sequential};
use crate::error::{Error, Location, Result};
use crate::graph::{Activation, Conv, Graph, GraphBuilder, Op, Pool, PoolKind, Shape, ValueId, Window};
use crate::passes::ReceptiveField;
use crate::passes::receptive_field::compute_lcm;

impl Sequential {
    /// Builds the layers for `input_shape`. `seed` determines the weights of random projections.
    pub fn build_graph(&self, input_shape: Shape, seed: u64) -> Result<Graph> {
        lower_layers(&self.layers, input_shape, seed).map_err(|error| self.locate_error(error))
    }

    /// Builds the layers, followed by a linear classifier head with `class_count` logits.
    pub fn build_classifier(&self, input_shape: Shape, class_count: usize, seed: u64) -> Result<Graph> {
        let layers = [&self.layers[..], &[Layer::Linear(class_count)]].concat();
        lower_layers(&layers, input_shape, seed).map_err(|error| self.locate_error(error))
    }

    /// Returns the receptive field of the layers, which is needed to choose an input size that they accept.
    pub fn compute_receptive_field(&self) -> Result<ReceptiveField> {
        let size = self.compute_size_multiple();
        let graph = self.build_graph(Shape { channels: 1, height: size, width: size }, 0)?;
        ReceptiveField::from_graph(&graph).map_err(|error| self.locate_error(error))
    }

    /// Returns a length that every cumulative stride divides, up to the first that exceeds the alignment limit.
    fn compute_size_multiple(&self) -> usize {
        let (mut total_stride, mut multiple) = (1, 1);
        for layer in &self.layers {
            if let Layer::Conv { stride, .. }
            | Layer::DepthwiseConv { stride, .. }
            | Layer::PaddedMaxPool { stride, .. }
            | Layer::MaxPool(stride)
            | Layer::AveragePool(stride) = layer
            {
                total_stride *= stride.max(&1);
            } else if let Layer::Upsample(scale) = layer {
                total_stride = total_stride.div_ceil(*scale.max(&1));
            }
            multiple = compute_lcm(multiple, total_stride);
            if multiple > ReceptiveField::MAX_ALIGNMENT {
                break;
            }
        }
        multiple
    }

    /// Replaces the node name in `error` with the layer that the node came from.
    fn locate_error(&self, error: Error) -> Error {
        let Some(Location::Node(name)) = &error.location else { return error };
        let index = name.split('.').next().and_then(|index| index.parse().ok()).unwrap_or(usize::MAX);
        error.at_layer(match self.layers.get(index) {
            Some(layer) => format!("layer {} ({layer})", index + 1),
            None => "the classifier head".into(),
        })
    }
}

fn lower_layers(layers: &[Layer], input_shape: Shape, seed: u64) -> Result<Graph> {
    let (mut builder, mut value, mut skips) = (GraphBuilder::new(input_shape)?, Graph::INPUT, Vec::new());
    for (index, &layer) in layers.iter().enumerate() {
        let name = &index.to_string();
        let create_pool =
            |kind, size: Option<usize>| Op::Pool(Pool { kind, window: size.map(|n| Window::tiled([n; 2])) });
        let op = match layer {
            Layer::Conv { out_channels, kernel_size, stride, group } => {
                Op::Conv(Conv { group, ..Conv::new(out_channels, kernel_size, stride) })
            }
            Layer::DepthwiseConv { kernel_size, stride } => {
                Op::Conv(Conv::depthwise(builder.shape(value).channels, kernel_size, stride))
            }
            Layer::BatchNorm => Op::BatchNorm { epsilon: Op::BATCH_NORM_EPSILON },
            Layer::Activation(function) => Op::Activation { function },
            Layer::SqueezeExcite(hidden_features) => {
                value = add_squeeze_excite(&mut builder, name, value, hidden_features)?;
                continue;
            }
            Layer::PaddedMaxPool { kernel_size, stride } => {
                Op::Pool(Pool { kind: PoolKind::Max, window: Some(Window::padded(kernel_size, stride)) })
            }
            Layer::MaxPool(size) => create_pool(PoolKind::Max, Some(size)),
            Layer::AveragePool(size) => create_pool(PoolKind::Average, Some(size)),
            Layer::GlobalMaxPool => create_pool(PoolKind::Max, None),
            Layer::GlobalAveragePool => create_pool(PoolKind::Average, None),
            Layer::Upsample(scale) => Op::Upsample { scale },
            Layer::Dropout(ratio) => Op::Dropout { ratio },
            Layer::Linear(out_features) => Op::Linear { out_features },
            Layer::RandomProjection(out_features) => {
                Op::RandomProjection { out_features, seed: derive_projection_seed(seed, index) }
            }
            Layer::Skip => {
                skips.push(value);
                continue;
            }
            Layer::Add => {
                let message = "no skip comes before it; start each residual block with skip";
                let skip = skips.pop().ok_or_else(|| Error::invalid_graph(message).at_node(name))?;
                let shortcut = add_shortcut(&mut builder, name, skip, value)?;
                value = builder.add_node(&format!("{name}.add"), Op::Add, &[value, shortcut])?;
                continue;
            }
        };
        value = builder.add_node(name, op, &[value])?;
    }
    if !skips.is_empty() {
        return Err(Error::invalid_graph("a skip has no add; end each residual block with add"));
    }
    builder.finish(&[value])
}

fn add_squeeze_excite(
    builder: &mut GraphBuilder,
    name: &str,
    input: ValueId,
    hidden_features: usize,
) -> Result<ValueId> {
    let gate_ops = [
        ("mean", Op::Pool(Pool { kind: PoolKind::Average, window: None })),
        ("reduce", Op::Linear { out_features: hidden_features }),
        ("relu", Op::Activation { function: Activation::Relu }),
        ("expand", Op::Linear { out_features: builder.shape(input).channels }),
        ("gate", Op::Activation { function: Activation::HardSigmoid }),
    ];
    let gate = gate_ops
        .into_iter()
        .try_fold(input, |value, (suffix, op)| builder.add_node(&format!("{name}.{suffix}"), op, &[value]))?;
    builder.add_node(name, Op::Mul, &[input, gate])
}

/// Returns `skip`, converted to the shape of `branch` by a strided 1×1 convolution if the shapes differ.
fn add_shortcut(builder: &mut GraphBuilder, name: &str, skip: ValueId, branch: ValueId) -> Result<ValueId> {
    let (source, target) = (builder.shape(skip), builder.shape(branch));
    if source == target {
        return Ok(skip);
    }
    let is_match = |&stride: &usize| {
        (source.height.div_ceil(stride), source.width.div_ceil(stride)) == (target.height, target.width)
    };
    let stride = (1..=source.width.max(source.height)).find(is_match).ok_or_else(|| {
        let message = format!(
            "no stride brings the {}x{} skip to {}x{}; resize with strided convolutions, or outside the block",
            source.width, source.height, target.width, target.height
        );
        Error::invalid_graph(message).at_node(name)
    })?;
    builder.add_node(name, Op::Conv(Conv::new(target.channels, 1, stride)), &[skip])
}

/// Model formats 1 to 3 store only `seed` and the layers, so this must never change.
fn derive_projection_seed(seed: u64, layer_index: usize) -> u32 {
    (seed as u32).wrapping_add(layer_index as u32 + 1).wrapping_mul(0x9e37_79b9).max(1)
}
