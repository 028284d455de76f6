//! The graph itself, and the builder that validates each node as it is added.

use std::collections::HashMap;

use super::op::Op;
use super::shape::Shape;
use crate::error::{Error, ErrorKind, Result};

const MAX_NODES: usize = 2048;
const MAX_WEIGHTS: usize = 250_000_000;
/// The limits on the elements of one sample, in a node's output and in the graph's input.
const MAX_OUTPUT_ELEMENTS: usize = 1 << 26;
const MAX_INPUT_ELEMENTS: usize = 1 << 30;

/// Identifies a tensor. Value 0 is the graph's input, and node `i` produces value `i + 1`.
pub type ValueId = usize;

#[derive(Clone, Debug, PartialEq)]
pub struct Node {
    /// The name is unique in the graph. It also names the node's output, and prefixes the names of its parameters.
    pub name: String,
    pub op: Op,
    pub inputs: Vec<ValueId>,
    /// The shape of the first input.
    pub input_shape: Shape,
    pub output_shape: Shape,
}

impl Node {
    /// Returns the number of weights, fixed or trainable, without biases.
    pub fn count_weights(&self) -> usize {
        self.op.compute_weight_shape(self.input_shape).map_or(0, |shape| shape.iter().product())
    }
}

/// A validated network for one input shape. Nodes are in topological order, and each contributes to an output.
#[derive(Clone, Debug, PartialEq)]
pub struct Graph {
    input_shape: Shape,
    nodes: Vec<Node>,
    outputs: Vec<ValueId>,
}

impl Graph {
    pub const INPUT: ValueId = 0;
    pub const INPUT_NAME: &str = "input";

    pub fn input_shape(&self) -> Shape {
        self.input_shape
    }

    pub fn nodes(&self) -> &[Node] {
        &self.nodes
    }

    /// Returns the outputs. Inference computes the first, and a loss term may use any.
    pub fn outputs(&self) -> &[ValueId] {
        &self.outputs
    }

    /// Returns the node that produces the first output.
    pub fn output_node(&self) -> &Node {
        &self.nodes[self.outputs[0] - 1]
    }

    pub fn output_shape(&self) -> Shape {
        self.output_node().output_shape
    }

    /// Returns the node that produces `value`, or `None` for the input.
    pub fn find_producer(&self, value: ValueId) -> Option<&Node> {
        value.checked_sub(1).map(|index| &self.nodes[index])
    }

    /// Returns the nodes that read the output of `node`.
    pub fn find_consumers<'a>(&'a self, node: &'a Node) -> impl Iterator<Item = &'a Node> {
        self.nodes.iter().filter(|consumer| consumer.inputs.iter().any(|&input| self.value_name(input) == node.name))
    }

    /// Returns the output of the node called `name`.
    pub fn find_value(&self, name: &str) -> Result<ValueId> {
        let index = self.nodes.iter().position(|node| node.name == name);
        index.map(|index| index + 1).ok_or_else(|| Error::mismatch(format!("the graph has no node named {name:?}")))
    }

    pub fn value_name(&self, value: ValueId) -> &str {
        self.find_producer(value).map_or(Self::INPUT_NAME, |node| &node.name)
    }

    /// Returns the same network for an input of another height and width.
    pub fn with_input_shape(&self, input_shape: Shape) -> Result<Self> {
        let mut builder = GraphBuilder::new(input_shape)?;
        for node in &self.nodes {
            builder.add_node(&node.name, node.op, &node.inputs)?;
        }
        builder.finish(&self.outputs)
    }

    /// Returns the subgraph that computes the outputs of the named nodes.
    pub fn with_outputs(&self, names: &[&str]) -> Result<Self> {
        let outputs: Vec<_> = names.iter().map(|name| self.find_value(name)).collect::<Result<_>>()?;
        let (is_used, mut builder) = (mark_used_values(&self.nodes, &outputs), GraphBuilder::new(self.input_shape)?);
        let mut new_ids = vec![Self::INPUT; is_used.len()];
        for (node, value) in self.nodes.iter().zip(1..).filter(|&(_, value)| is_used[value]) {
            let inputs: Vec<_> = node.inputs.iter().map(|&input| new_ids[input]).collect();
            new_ids[value] = builder.add_node(&node.name, node.op, &inputs)?;
        }
        builder.finish(&outputs.iter().map(|&output| new_ids[output]).collect::<Vec<_>>())
    }
}

/// Returns, for each value, whether one of `outputs` depends on it.
fn mark_used_values(nodes: &[Node], outputs: &[ValueId]) -> Vec<bool> {
    let mut is_used: Vec<_> = (0..=nodes.len()).map(|value| outputs.contains(&value)).collect();
    for (index, node) in nodes.iter().enumerate().rev() {
        if is_used[index + 1] {
            node.inputs.iter().for_each(|&input| is_used[input] = true);
        }
    }
    is_used
}

/// Builds a [`Graph`] node by node.
pub struct GraphBuilder {
    input_shape: Shape,
    nodes: Vec<Node>,
    values_by_name: HashMap<String, ValueId>,
    weight_count: usize,
}

impl GraphBuilder {
    pub fn new(input_shape: Shape) -> Result<Self> {
        if !(1..=MAX_INPUT_ELEMENTS).contains(&input_shape.element_count()) {
            let message = format!("the input shape is {input_shape}, expected 1 to {MAX_INPUT_ELEMENTS} elements");
            return Err(Error::new(ErrorKind::LimitExceeded, message));
        }
        let values_by_name = HashMap::from([(Graph::INPUT_NAME.into(), Graph::INPUT)]);
        Ok(Self { input_shape, nodes: Vec::new(), values_by_name, weight_count: 0 })
    }

    /// Starts from the nodes of `graph`, whose values keep their identifiers.
    pub fn from_graph(graph: &Graph) -> Self {
        let names = (0..=graph.nodes.len()).map(|value| (graph.value_name(value).into(), value));
        Self {
            input_shape: graph.input_shape,
            nodes: graph.nodes.clone(),
            values_by_name: names.collect(),
            weight_count: graph.nodes.iter().map(Node::count_weights).sum(),
        }
    }

    /// Returns the shape of a value that this builder has returned, or of [`Graph::INPUT`].
    pub fn shape(&self, value: ValueId) -> Shape {
        value.checked_sub(1).map_or(self.input_shape, |index| self.nodes[index].output_shape)
    }

    pub fn find_value(&self, name: &str) -> Result<ValueId> {
        let value = self.values_by_name.get(name).copied();
        value.ok_or_else(|| Error::invalid_graph(format!("no earlier node is named {name:?}")))
    }

    /// Appends a node, and returns its output.
    pub fn add_node(&mut self, name: &str, op: Op, inputs: &[ValueId]) -> Result<ValueId> {
        let node = self.create_node(name, op, inputs).map_err(|error| error.at_node(name))?;
        self.weight_count += node.count_weights();
        self.nodes.push(node);
        self.values_by_name.insert(name.into(), self.nodes.len());
        Ok(self.nodes.len())
    }

    fn create_node(&self, name: &str, op: Op, inputs: &[ValueId]) -> Result<Node> {
        if self.values_by_name.contains_key(name) {
            return Err(Error::invalid_graph("its name is already in use"));
        }
        let input_shapes: Vec<_> = inputs.iter().map(|&input| self.shape(input)).collect();
        let output_shape = op.infer_shape(&input_shapes)?;
        let node = Node { name: name.into(), op, inputs: inputs.into(), input_shape: input_shapes[0], output_shape };
        let limits = [
            ("nodes", self.nodes.len() + 1, MAX_NODES),
            ("values in one layer", output_shape.element_count(), MAX_OUTPUT_ELEMENTS),
            ("weights", self.weight_count + node.count_weights(), MAX_WEIGHTS),
        ];
        match limits.into_iter().find(|(_, count, max)| count > max) {
            Some((unit, count, max)) => {
                let message = format!("the network reaches {count} {unit}, and the limit is {max}");
                Err(Error::new(ErrorKind::LimitExceeded, message))
            }
            None => Ok(node),
        }
    }

    pub fn finish(self, outputs: &[ValueId]) -> Result<Graph> {
        let is_repeated = |index: usize| outputs[..index].contains(&outputs[index]);
        let is_node = |output: &ValueId| (1..=self.nodes.len()).contains(output);
        if outputs.is_empty() || !outputs.iter().all(is_node) || (0..outputs.len()).any(is_repeated) {
            return Err(Error::invalid_graph("the outputs of a graph must be one or more distinct nodes"));
        }
        let is_used = mark_used_values(&self.nodes, outputs);
        if let Some((node, _)) = self.nodes.iter().zip(&is_used[1..]).find(|(_, is_used)| !**is_used) {
            return Err(Error::invalid_graph("no output depends on it").at_node(&node.name));
        }
        Ok(Graph { input_shape: self.input_shape, nodes: self.nodes, outputs: outputs.into() })
    }
}
