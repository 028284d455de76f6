//! The serialized form of a graph, which refers to values by name. Deserialization validates it as the builder does.

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::op::Op;
use super::shape::Shape;
use super::structure::{Graph, GraphBuilder, Node, ValueId};
use crate::error::Result;

#[derive(Serialize, Deserialize)]
struct SerializedGraph {
    input_shape: Shape,
    nodes: Vec<SerializedNode>,
    outputs: Vec<String>,
}

#[derive(Serialize, Deserialize)]
struct SerializedNode {
    name: String,
    inputs: Vec<String>,
    #[serde(flatten)]
    op: Op,
}

impl SerializedGraph {
    fn build_graph(&self) -> Result<Graph> {
        let find_values = |builder: &GraphBuilder, names: &[String]| -> Result<Vec<_>> {
            names.iter().map(|name| builder.find_value(name)).collect()
        };
        let mut builder = GraphBuilder::new(self.input_shape)?;
        for node in &self.nodes {
            builder.add_node(&node.name, node.op, &find_values(&builder, &node.inputs)?)?;
        }
        let outputs = find_values(&builder, &self.outputs)?;
        builder.finish(&outputs)
    }
}

impl Serialize for Graph {
    fn serialize<S: Serializer>(&self, serializer: S) -> std::result::Result<S::Ok, S::Error> {
        let list_names = |values: &[ValueId]| values.iter().map(|&value| self.value_name(value).into()).collect();
        let convert_node =
            |node: &Node| SerializedNode { name: node.name.clone(), inputs: list_names(&node.inputs), op: node.op };
        let nodes = self.nodes().iter().map(convert_node).collect();
        SerializedGraph { input_shape: self.input_shape(), nodes, outputs: list_names(self.outputs()) }
            .serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Graph {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> std::result::Result<Self, D::Error> {
        SerializedGraph::deserialize(deserializer)?.build_graph().map_err(serde::de::Error::custom)
    }
}
