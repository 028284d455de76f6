//! Named parameters and buffers, and their initialization.

use std::collections::BTreeMap;

use rand::{Rng, RngExt as _};

use crate::error::{Error, Result};
use crate::graph::{Graph, Node, Op};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ParamKind {
    /// For a batch norm, this is the scale (gamma).
    Weight,
    Bias,
    RunningMean,
    RunningVariance,
}

impl ParamKind {
    /// Returns the name of this parameter of the node `node_name`, such as `3.weight`.
    pub fn format_name(self, node_name: &str) -> String {
        let suffix = match self {
            Self::Weight => "weight",
            Self::Bias => "bias",
            Self::RunningMean => "mean",
            Self::RunningVariance => "variance",
        };
        format!("{node_name}.{suffix}")
    }

    /// Returns whether an optimizer can update it. The other kinds are buffers.
    pub fn is_trainable(self) -> bool {
        matches!(self, Self::Weight | Self::Bias)
    }
}

/// Describes one tensor that a node needs.
#[derive(Clone, Debug, PartialEq)]
pub struct ParamSpec {
    pub name: String,
    pub kind: ParamKind,
    /// The last dimension is the output channel.
    pub shape: Vec<usize>,
}

impl ParamSpec {
    pub fn element_count(&self) -> usize {
        self.shape.iter().product()
    }
}

impl Node {
    pub fn list_params(&self) -> Vec<ParamSpec> {
        use ParamKind::{Bias, RunningMean, RunningVariance, Weight};
        let kinds: &[ParamKind] = match self.op {
            Op::Conv(_) | Op::Linear { .. } => &[Weight, Bias],
            Op::BatchNorm { .. } => &[Weight, Bias, RunningMean, RunningVariance],
            Op::RandomProjection { .. }
            | Op::Activation { .. }
            | Op::Pool(_)
            | Op::Upsample { .. }
            | Op::Dropout { .. }
            | Op::Identity
            | Op::Add
            | Op::Mul => &[],
        };
        let create_spec = |&kind: &ParamKind| {
            let weight_shape = self.op.compute_weight_shape(self.input_shape).filter(|_| kind == Weight);
            let shape = weight_shape.unwrap_or(vec![self.output_shape.channels]);
            ParamSpec { name: kind.format_name(&self.name), kind, shape }
        };
        kinds.iter().map(create_spec).collect()
    }
}

impl Graph {
    pub fn list_params(&self) -> Vec<ParamSpec> {
        self.nodes().iter().flat_map(Node::list_params).collect()
    }
}

/// The tensors of a network by name, as in PyTorch's `state_dict`.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Params(BTreeMap<String, Vec<f32>>);

impl Params {
    /// Draws weights uniformly with a variance of 1 / (3 × fan-in), from the generator that `create_rng` returns for
    /// each node index. Larger initial weights leave more noise after pre-training.
    pub fn initialize<R: Rng>(graph: &Graph, create_rng: impl Fn(usize) -> R) -> Self {
        let mut params = Self::default();
        for (index, node) in graph.nodes().iter().enumerate() {
            for spec in node.list_params() {
                let count = spec.element_count();
                let values = match spec.kind {
                    ParamKind::Weight if spec.shape.len() > 1 => {
                        let bound = ((count / node.output_shape.channels) as f32).sqrt().recip();
                        let mut rng = create_rng(index);
                        (0..count).map(|_| rng.random_range(-bound..bound)).collect()
                    }
                    ParamKind::Weight | ParamKind::RunningVariance => vec![1.0; count],
                    ParamKind::Bias | ParamKind::RunningMean => vec![0.0; count],
                };
                params.insert(spec.name, values);
            }
        }
        params
    }

    pub fn get(&self, name: &str) -> Option<&[f32]> {
        self.0.get(name).map(Vec::as_slice)
    }

    pub fn insert(&mut self, name: String, values: Vec<f32>) {
        self.0.insert(name, values);
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, &[f32])> {
        self.0.iter().map(|(name, values)| (name.as_str(), values.as_slice()))
    }

    pub(crate) fn iter_mut(&mut self) -> impl Iterator<Item = (&str, &mut [f32])> {
        self.0.iter_mut().map(|(name, values)| (name.as_str(), values.as_mut_slice()))
    }

    /// Returns one parameter of the node `node_name`, or an empty slice if the node has none of that kind.
    pub fn node_param(&self, node_name: &str, kind: ParamKind) -> &[f32] {
        self.get(&kind.format_name(node_name)).unwrap_or_default()
    }

    /// Is the mutable form of [`Self::node_param`].
    pub fn node_param_mut(&mut self, node_name: &str, kind: ParamKind) -> &mut [f32] {
        self.0.get_mut(&kind.format_name(node_name)).map(Vec::as_mut_slice).unwrap_or_default()
    }

    /// Copies the parameters of `nodes` from `source`.
    pub fn copy_nodes<'a>(&mut self, source: &Self, nodes: impl IntoIterator<Item = &'a Node>) {
        let names = nodes.into_iter().flat_map(Node::list_params).map(|spec| spec.name);
        self.0.extend(names.filter_map(|name| source.0.get(&name).map(|values| (name, values.clone()))));
    }

    /// Fails unless every parameter of `graph` is present with its size. Additional tensors are allowed.
    pub fn validate(&self, graph: &Graph) -> Result<()> {
        graph.list_params().iter().try_for_each(|spec| self.get_sized(&spec.name, spec.element_count()).map(drop))
    }

    /// Returns the tensor `name`, and fails unless it has `expected` values.
    pub fn get_sized(&self, name: &str, expected: usize) -> Result<&[f32]> {
        let values = self.get(name).unwrap_or_default();
        let describe = || format!("tensor {name:?} has {} values, expected {expected}", values.len());
        (values.len() == expected).then_some(values).ok_or_else(|| Error::mismatch(describe()))
    }

    pub fn are_finite(&self) -> bool {
        // The inner loop has no early exit, so that it vectorizes.
        self.0.values().all(|values| values.iter().fold(true, |are_finite, value| are_finite & value.is_finite()))
    }
}

impl FromIterator<(String, Vec<f32>)> for Params {
    fn from_iter<I: IntoIterator<Item = (String, Vec<f32>)>>(tensors: I) -> Self {
        Self(tensors.into_iter().collect())
    }
}

/// Returns the weights of an [`Op::RandomProjection`]. Stored models keep only `seed`, so this must never change.
pub fn generate_projection(seed: u32, in_features: usize, out_features: usize) -> Vec<f32> {
    let (magnitude, mut state) = ((in_features as f32).sqrt().recip(), seed);
    let weights = std::iter::repeat_with(|| {
        state ^= state << 13;
        state ^= state >> 17;
        state ^= state << 5;
        if state >> 31 == 0 { magnitude } else { -magnitude }
    });
    weights.take(in_features * out_features).collect()
}
