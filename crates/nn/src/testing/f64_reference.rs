//! Runs a graph node by node in `f64`, with no fusion.

use std::collections::HashMap;

use dimsight_kernels::reference::{self, LinearOp, to_f64};
use dimsight_kernels::{PaddedMaxPool, is_kept_by_dropout};

use crate::cpu::{convert_conv, convert_pool};
use crate::params::generate_projection;
use crate::{
    Activation, Graph, Node, Op, ParamKind, Params, Pool, PoolKind, Shape, TrainingConfig, Window, derive_dropout_seed,
};

/// The weight with which one input element contributes to one output element: (input, output, weight).
type Edge = (usize, usize, f64);

/// What a node computes, in a form whose gradient is simple.
enum Function {
    Linear(LinearOp, Vec<f64>),
    /// The running statistics, unless those of the batch are used, and the epsilon.
    BatchNorm(Option<[Vec<f64>; 2]>, f32),
    Activation(Activation),
    Sparse(Vec<Edge>),
    Add,
    Mul,
}

pub struct ReferencePass<'a> {
    graph: &'a Graph,
    params: &'a Params,
    functions: Vec<Function>,
    pub values: Vec<Vec<f64>>,
    /// The smallest gap by which an activation's piece or a maximum was decided. Rounding may decide a small one differently.
    pub min_margin: f64,
}

impl<'a> ReferencePass<'a> {
    /// `training` has the configuration and the dropout seed of a training pass.
    pub fn forward(
        graph: &'a Graph,
        params: &'a Params,
        input: &[f32],
        training: Option<(&TrainingConfig, u32)>,
    ) -> Self {
        let mut pass =
            Self { graph, params, functions: Vec::new(), values: vec![to_f64(input)], min_margin: f64::INFINITY };
        for (index, node) in graph.nodes().iter().enumerate() {
            let (function, input) = (pass.create_function(index, training), &pass.values[node.inputs[0]]);
            let (shape, bias) = (node.output_shape.into(), pass.get_param(node, ParamKind::Bias));
            let output = match &function {
                Function::Linear(linear, weight) if bias.is_empty() => {
                    linear.forward(input, weight, &vec![0.0; node.output_shape.channels])
                }
                Function::Linear(linear, weight) => linear.forward(input, weight, &bias),
                Function::BatchNorm(stats, epsilon) => {
                    let stats = stats.clone().unwrap_or_else(|| reference::compute_channel_stats(shape, input));
                    reference::batch_norm(
                        shape,
                        input,
                        &stats,
                        &pass.get_param(node, ParamKind::Weight),
                        &bias,
                        *epsilon,
                    )
                }
                Function::Sparse(edges) => {
                    let batch_size = input.len() / node.input_shape.element_count();
                    let mut output = vec![0.0; batch_size * node.output_shape.element_count()];
                    edges.iter().for_each(|&(from, to, weight)| output[to] += weight * input[from]);
                    output
                }
                Function::Activation(function) => {
                    input.iter().map(|&value| reference::activate((*function).into(), value).0).collect()
                }
                Function::Mul => pass.apply_gates(node, input),
                Function::Add => {
                    input.iter().zip(&pass.values[node.inputs[1]]).map(|(left, right)| left + right).collect()
                }
            };
            pass.min_margin =
                pass.list_margins(node).into_iter().filter(|gap| *gap > 0.0).fold(pass.min_margin, f64::min);
            pass.functions.push(function);
            pass.values.push(output);
        }
        pass
    }

    /// Returns the gradient of each parameter by name, given one for each of the graph's outputs.
    pub fn backward(&self, output_gradients: Vec<Vec<f64>>) -> HashMap<String, Vec<f64>> {
        let mut gradients: Vec<_> = self.values.iter().map(|values| vec![0.0; values.len()]).collect();
        self.graph.outputs().iter().zip(output_gradients).for_each(|(&output, gradient)| gradients[output] = gradient);
        let mut param_gradients = HashMap::new();
        for (index, node) in self.graph.nodes().iter().enumerate().rev() {
            let (input, gradient) = (&self.values[node.inputs[0]], &gradients[index + 1]);
            let (shape, gamma) = (node.output_shape.into(), self.get_param(node, ParamKind::Weight));
            let [input_gradient, weight_gradient, bias_gradient] = match &self.functions[index] {
                Function::Linear(linear, weight) => linear.backward(input, weight, gradient),
                Function::BatchNorm(None, epsilon) => {
                    reference::batch_norm_backward(shape, input, &gamma, gradient, *epsilon)
                }
                Function::BatchNorm(Some(stats @ [_, variances]), epsilon) => {
                    let (zeros, ones) = (vec![0.0; gamma.len()], vec![1.0; gamma.len()]);
                    let normalized = reference::batch_norm(shape, input, stats, &ones, &zeros, *epsilon);
                    [
                        reference::batch_norm(
                            shape,
                            gradient,
                            &[zeros.clone(), variances.clone()],
                            &gamma,
                            &zeros,
                            *epsilon,
                        ),
                        reference::sum_channels(
                            shape,
                            gradient.iter().zip(normalized).map(|(left, right)| left * right),
                        ),
                        reference::sum_channels(shape, gradient.iter().copied()),
                    ]
                }
                Function::Sparse(edges) => {
                    let mut input_gradient = vec![0.0; input.len()];
                    edges.iter().for_each(|&(from, to, weight)| input_gradient[from] += weight * gradient[to]);
                    [input_gradient, Vec::new(), Vec::new()]
                }
                Function::Activation(function) => {
                    let slopes = input.iter().map(|&value| reference::activate((*function).into(), value).1);
                    [slopes.zip(gradient).map(|(slope, gradient)| slope * gradient).collect(), Vec::new(), Vec::new()]
                }
                Function::Mul => [self.apply_gates(node, gradient), Vec::new(), Vec::new()],
                Function::Add => [gradient.clone(), Vec::new(), Vec::new()],
            };
            let mut input_gradients = vec![input_gradient; node.inputs.len()];
            if node.op == Op::Mul {
                let products: Vec<_> = input.iter().zip(gradient).map(|(input, gradient)| input * gradient).collect();
                input_gradients[1] =
                    products.chunks(node.input_shape.pixel_count()).map(|plane| plane.iter().sum()).collect();
            }
            for (&value, input_gradient) in node.inputs.iter().zip(input_gradients) {
                gradients[value].iter_mut().zip(&input_gradient).for_each(|(sum, term)| *sum += term);
            }
            param_gradients.insert(ParamKind::Weight.format_name(&node.name), weight_gradient);
            param_gradients.insert(ParamKind::Bias.format_name(&node.name), bias_gradient);
        }
        param_gradients
    }

    /// Multiplies each plane of `values` by its element of the second input of `node`.
    fn apply_gates(&self, node: &Node, values: &[f64]) -> Vec<f64> {
        let (gates, pixel_count) = (&self.values[node.inputs[1]], node.input_shape.pixel_count());
        values.iter().enumerate().map(|(index, value)| value * gates[index / pixel_count]).collect()
    }

    fn get_param(&self, node: &Node, kind: ParamKind) -> Vec<f64> {
        to_f64(self.params.node_param(&node.name, kind))
    }

    fn create_function(&self, index: usize, training: Option<(&TrainingConfig, u32)>) -> Function {
        let node = &self.graph.nodes()[index];
        let (input, shape, inputs) = (&self.values[node.inputs[0]], node.input_shape, node.input_shape.element_count());
        let create_diagonal = |weight: &dyn Fn(usize) -> f64| {
            Function::Sparse((0..input.len()).map(|element| (element, element, weight(element))).collect())
        };
        let weight = self.get_param(node, ParamKind::Weight);
        match node.op {
            Op::Conv(conv) => Function::Linear(LinearOp::GroupedConv(convert_conv(conv, shape), conv.group), weight),
            Op::Linear { out_features: outputs } => Function::Linear(LinearOp::Linear { inputs, outputs }, weight),
            Op::RandomProjection { out_features: outputs, seed } => Function::Linear(
                LinearOp::Linear { inputs, outputs },
                to_f64(&generate_projection(seed, inputs, outputs)),
            ),
            Op::BatchNorm { epsilon } => {
                let is_frozen = training.is_none_or(|(config, _)| config.frozen_batch_norms.contains(&node.name));
                let stats = [ParamKind::RunningMean, ParamKind::RunningVariance].map(|kind| self.get_param(node, kind));
                Function::BatchNorm(is_frozen.then_some(stats), epsilon)
            }
            Op::Activation { function } => Function::Activation(function),
            Op::Dropout { ratio } if let Some((_, seed)) = training => create_diagonal(&|element| {
                let is_kept =
                    is_kept_by_dropout(derive_dropout_seed(seed, index), element / inputs, element % inputs, ratio);
                f64::from(is_kept) / f64::from(1.0 - ratio)
            }),
            Op::Dropout { .. } | Op::Identity => create_diagonal(&|_| 1.0),
            Op::Pool(pool) => {
                let (kind, windows) = (convert_pool(pool, shape).kind, list_windows(pool, shape, input.len()));
                let sources: Vec<_> =
                    windows.into_iter().map(|window| reference::find_pool_sources(kind, window, input)).collect();
                let edges = sources
                    .iter()
                    .enumerate()
                    .flat_map(|(to, sources)| sources.iter().map(move |&from| (from, to, 1.0 / sources.len() as f64)));
                Function::Sparse(edges.collect())
            }
            Op::Upsample { scale } => {
                let inverse =
                    convert_pool(Pool { kind: PoolKind::Average, window: Some(Window::tiled([scale; 2])) }, shape);
                let copies =
                    reference::list_pool_windows(node.output_shape.into(), inverse, input.len() * scale * scale);
                let edges = copies.into_iter().enumerate();
                Function::Sparse(
                    edges.flat_map(|(from, copies)| copies.into_iter().map(move |to| (from, to, 1.0))).collect(),
                )
            }
            Op::Mul => Function::Mul,
            Op::Add => Function::Add,
        }
    }

    fn list_margins(&self, node: &Node) -> Vec<f64> {
        let input = &self.values[node.inputs[0]];
        if let Op::Pool(pool @ Pool { kind: PoolKind::Max, .. }) = node.op {
            let list_gaps = |window: Vec<usize>| {
                let max = window.iter().map(|&index| input[index]).fold(f64::MIN, f64::max);
                window.into_iter().map(move |index| max - input[index])
            };
            return list_windows(pool, node.input_shape, input.len()).into_iter().flat_map(list_gaps).collect();
        }
        let Op::Activation { function } = node.op else { return Vec::new() };
        let breakpoints: &[f64] = match function {
            Activation::Relu => &[0.0],
            Activation::Relu6 => &[0.0, 6.0],
            Activation::HardSwish | Activation::HardSigmoid => &[-3.0, 3.0],
            Activation::Softplus => &[],
        };
        input.iter().flat_map(|value| breakpoints.iter().map(move |point| (value - point).abs())).collect()
    }
}

fn list_windows(pool: Pool, shape: Shape, len: usize) -> Vec<Vec<usize>> {
    match pool.resolve_window(shape) {
        window if window.is_tiled() => reference::list_pool_windows(shape.into(), convert_pool(pool, shape), len),
        Window { kernel_shape: [kernel_size, _], strides: [stride, _], .. } => {
            reference::list_padded_pool_windows(shape.into(), PaddedMaxPool { kernel_size, stride }, len)
        }
    }
}
