//! The size and the computational cost of a graph.

use crate::graph::{Graph, Node};

impl Graph {
    /// Returns the number of trainable weights and biases.
    pub fn count_parameters(&self) -> usize {
        self.list_params().iter().filter(|spec| spec.kind.is_trainable()).map(|spec| spec.element_count()).sum()
    }

    /// Returns the number of weights that a session holds, including those of random projections.
    pub fn count_weights(&self) -> usize {
        self.nodes().iter().map(Node::count_weights).sum()
    }

    /// Returns the multiply-accumulate operations for one sample, counted as direct convolution.
    pub fn count_macs(&self) -> usize {
        self.nodes().iter().map(|node| node.count_weights() * node.output_shape.pixel_count()).sum()
    }

    /// Returns the number of elements in the largest tensor of one sample.
    pub fn find_max_element_count(&self) -> usize {
        self.list_element_counts().max().unwrap_or(0)
    }

    /// Returns an upper bound on the bytes of feature maps and their gradients for one sample.
    pub fn estimate_activation_bytes(&self) -> usize {
        (self.list_element_counts().sum::<usize>() + self.find_max_element_count()) * size_of::<f32>()
    }

    fn list_element_counts(&self) -> impl Iterator<Item = usize> {
        let shapes = self.nodes().iter().map(|node| node.output_shape);
        shapes.chain([self.input_shape()]).map(|shape| shape.element_count())
    }
}
