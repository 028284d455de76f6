//! Collects an ONNX graph's nodes and constants.

use std::cell::RefCell;

use super::proto::{Attribute, Graph, Node, Tensor, ValueInfo, to_i64s};

/// Identifies a tensor in the graph.
#[derive(Clone, Copy)]
pub struct ValueId(usize);

/// The value of `TensorProto.DataType` for the results of comparisons.
pub const BOOL_DATA_TYPE: i32 = 9;

pub trait TensorElement: bytemuck::Pod {
    /// The value of ONNX's `TensorProto.DataType` for this type.
    const DATA_TYPE: i32;
}

macro_rules! impl_tensor_element {
    ($($type:ty = $code:literal),*) => { $(impl TensorElement for $type { const DATA_TYPE: i32 = $code; })* };
}
impl_tensor_element!(f32 = 1, u8 = 2, i32 = 6, i64 = 7, f64 = 11);

/// All methods take `&self`, so that calls can nest like the expressions that they build.
#[derive(Default)]
pub struct OnnxBuilder(RefCell<Graph>);

impl ValueId {
    pub const INPUT: Self = Self(0);

    fn format_name(self) -> String {
        if self.0 == 0 { "pixels".into() } else { format!("t{}", self.0) }
    }
}

impl OnnxBuilder {
    fn next_value_id(&self) -> ValueId {
        let graph = self.0.borrow();
        ValueId(1 + graph.node.len() + graph.initializer.len())
    }

    pub fn add_constant<T: TensorElement>(&self, dimensions: &[usize], values: &[T]) -> ValueId {
        assert_eq!(dimensions.iter().product::<usize>(), values.len());
        let (value, raw_data) = (self.next_value_id(), bytemuck::cast_slice(values).to_vec());
        let tensor = Tensor { dims: to_i64s(dimensions), data_type: T::DATA_TYPE, name: value.format_name(), raw_data };
        self.0.borrow_mut().initializer.push(tensor);
        value
    }

    pub fn add_scalar<T: TensorElement>(&self, value: T) -> ValueId {
        self.add_constant(&[], &[value])
    }

    pub fn add_vector<T: TensorElement>(&self, values: &[T]) -> ValueId {
        self.add_constant(&[values.len()], values)
    }

    /// Adds a constant that broadcasts one value over each channel of an N×C×H×W tensor.
    pub fn add_channel_constant<T: TensorElement>(&self, values: &[T]) -> ValueId {
        self.add_constant(&[values.len(), 1, 1], values)
    }

    pub fn add_node(&self, operator: &str, inputs: &[ValueId], attribute: Vec<Attribute>) -> ValueId {
        let (value, input) = (self.next_value_id(), inputs.iter().map(|input| input.format_name()).collect());
        self.0.borrow_mut().node.push(Node { input, output: value.format_name(), op_type: operator.into(), attribute });
        value
    }

    pub fn add_op(&self, operator: &str, inputs: &[ValueId]) -> ValueId {
        self.add_node(operator, inputs, Vec::new())
    }

    /// Adds a binary operator whose right operand is a scalar constant.
    pub fn add_scalar_op<T: TensorElement>(&self, operator: &str, left: ValueId, right: T) -> ValueId {
        self.add_op(operator, &[left, self.add_scalar(right)])
    }

    pub fn cast<T: TensorElement>(&self, value: ValueId) -> ValueId {
        self.add_node("Cast", &[value], vec![Attribute::int("to", T::DATA_TYPE.into())])
    }

    /// Selects `indices` along `axis`. In the result's shape, `dimensions` replace that axis.
    pub fn gather(
        &self,
        value: ValueId,
        axis: i64,
        dimensions: &[usize],
        indices: impl Iterator<Item = usize>,
    ) -> ValueId {
        let indices = self.add_constant(dimensions, &indices.map(|index| index as i32).collect::<Vec<_>>());
        self.add_node("Gather", &[value, indices], vec![Attribute::int("axis", axis)])
    }

    /// Returns 1 where `value` is positive, and 0 elsewhere. `Sign` would not do, since rten maps 0 to 1.
    pub fn mask_positive(&self, value: ValueId) -> ValueId {
        self.cast::<f32>(self.add_scalar_op("Greater", value, 0f32))
    }

    pub fn reduce_sum(&self, value: ValueId, axes: &[i64], keeps_dimensions: bool) -> ValueId {
        self.add_node(
            "ReduceSum",
            &[value, self.add_vector(axes)],
            vec![Attribute::int("keepdims", keeps_dimensions.into())],
        )
    }

    /// Makes `value`, whose shape is the batch size followed by `dimensions`, the graph's next output.
    pub fn add_output(&self, name: &str, value: ValueId, data_type: i32, dimensions: &[usize]) {
        self.add_op("Identity", &[value]);
        let mut graph = self.0.borrow_mut();
        graph.node.last_mut().expect("a node was just added").output = name.into();
        graph.output.push(ValueInfo::with_batch_dimension(name, data_type, dimensions));
    }

    pub fn finish(self, input_type: i32, frame_shape: &[usize]) -> Graph {
        let input = ValueInfo::with_batch_dimension(&ValueId::INPUT.format_name(), input_type, frame_shape);
        Graph { name: "dimsight".into(), input, ..self.0.into_inner() }
    }
}
