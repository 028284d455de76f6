//! The layers of each `--head`, and the fixed output layer of the count head.

use dimsight_nn::{Activation, Graph, Layer, Op, ParamKind, Params, Pool, PoolKind, Sequential};

use crate::error::{Error, Result};
use crate::model::Head;

/// The logit of the count k is `−COUNT_SHARPNESS × (sum − k)²`, plus a term that is common to all classes.
const COUNT_SHARPNESS: f32 = 4.0;
const MAX_COUNT: u16 = 1000;
const MAX_FLATTEN_WIDTH: usize = 64;

/// Replaces the global pooling at the end of `layers`, if there is one, by the layers of `head`.
pub(super) fn replace_head(layers: Sequential, head: Head) -> Sequential {
    let ([body @ .., Layer::GlobalMaxPool | Layer::GlobalAveragePool] | body) = layers.layers();
    let get_width =
        |layer: &Layer| if let Layer::Conv { out_channels, .. } = *layer { Some(out_channels) } else { None };
    let flatten_width = body.iter().rev().find_map(get_width).unwrap_or(usize::MAX).min(MAX_FLATTEN_WIDTH);
    let body = body.iter().fold(Sequential::new(), |body, &layer| body.with_layer(layer));
    match head {
        Head::Auto => layers,
        Head::Max => body.with_layer(Layer::GlobalMaxPool),
        Head::Average => body.with_layer(Layer::GlobalAveragePool),
        // The hidden layer gives the out-of-distribution detector a feature vector.
        Head::Flatten => body.with_layer(Layer::Linear(flatten_width)).with_norm_relu(),
        Head::Count => body
            .with_conv(1, 1, 1)
            .with_layer(Layer::Activation(Activation::Softplus))
            .with_layer(Layer::GlobalAveragePool),
    }
}

/// Returns the head of `graph`, which was built for the `requested` one, or `None` if it has none of the named heads.
pub(super) fn identify_head(graph: &Graph, requested: Head) -> Option<Head> {
    match (requested, graph.find_producer(graph.output_node().inputs[0])?.op) {
        (Head::Count | Head::Flatten, _) => Some(requested),
        (_, Op::Pool(Pool { kind: PoolKind::Max, window: None })) => Some(Head::Max),
        (_, Op::Pool(Pool { kind: PoolKind::Average, window: None })) => Some(Head::Average),
        _ => None,
    }
}

/// Returns the count that each class name stands for.
pub(super) fn parse_counts(classes: &[String]) -> Result<Vec<u16>> {
    let parse_count = |name: &String| {
        name.parse().ok().filter(|&count| count <= MAX_COUNT).ok_or_else(|| {
            Error::invalid_argument(format!(
                "--head count needs classes that are integers from 0 to {MAX_COUNT}, but one is '{name}'; rename it, \
                 or use another --head"
            ))
        })
    };
    classes.iter().map(parse_count).collect()
}

/// Sets the output layer, which must stay frozen, and starts the density map near the mean of `counts`.
pub(super) fn initialize_count_head(graph: &Graph, params: &mut Params, counts: &[u16]) {
    let [.., density, _, pool, output] = graph.nodes() else { unreachable!("the count head has four nodes") };
    let cell_count = pool.input_shape.pixel_count() as f32;
    let counts = counts.iter().map(|&count| f32::from(count));
    let weights = counts.clone().map(|count| 2.0 * COUNT_SHARPNESS * count * cell_count);
    params.insert(ParamKind::Weight.format_name(&output.name), weights.collect());
    let biases = counts.clone().map(|count| -COUNT_SHARPNESS * count * count);
    params.insert(ParamKind::Bias.format_name(&output.name), biases.collect());
    let mean_density = (counts.clone().sum::<f32>() / counts.len() as f32).max(0.5) / cell_count;
    // This is the inverse of softplus, in a form that does not overflow.
    params.node_param_mut(&density.name, ParamKind::Bias).fill(mean_density + (-(-mean_density).exp_m1()).ln());
}

#[cfg(test)]
mod tests {
    use dimsight_nn::{SessionLifetime, Shape};

    use super::*;
    use crate::backend::select_backend;
    use crate::score::best_class;
    use crate::train::param_groups::initialize_params;

    #[test]
    fn head_replaces_only_global_pooling() {
        for (layers, head, expected) in [
            ("conv:8:3,globalmax", Head::Auto, "conv:8:3,globalmax"),
            ("conv:8:3,globalmax", Head::Average, "conv:8:3,globalavg"),
            ("conv:8:3,globalavg", Head::Flatten, "conv:8:3,dense:8,norm,relu"),
            ("conv:8:3,relu", Head::Count, "conv:8:3,relu,conv:1:1,softplus,globalavg"),
        ] {
            assert_eq!(replace_head(layers.parse().unwrap(), head).to_string(), expected);
        }
    }

    #[test]
    fn count_head_predicts_the_count_nearest_to_the_density_sum() {
        let (input_shape, counts) = (Shape { channels: 1, height: 2, width: 5 }, [7, 0, 2, 3]);
        let graph = replace_head(Sequential::new(), Head::Count).build_classifier(input_shape, 4, 0).unwrap();
        let mut params = initialize_params(&graph, 0);
        initialize_count_head(&graph, &mut params, &counts);
        params.node_param_mut("0", ParamKind::Weight).fill(1.0);
        params.node_param_mut("0", ParamKind::Bias).fill(0.0);
        let session = select_backend()
            .unwrap()
            .create_inference_session(&graph, params.into(), SessionLifetime::Transient)
            .unwrap();
        for (sum, expected) in [(0.9f32, 0), (1.1, 2), (2.6, 3), (4.9, 3), (5.1, 7)] {
            let logits = session.run(1, &|_, input| input.fill((sum / 10.0).exp_m1().ln())).unwrap();
            assert_eq!(counts[best_class(&logits)], expected, "{sum}");
        }
    }

    #[test]
    fn counts_must_be_small_integers() {
        assert_eq!(parse_counts(&["02".into(), "10".into()]).unwrap(), [2, 10]);
        for name in ["many", "-1", "1001"] {
            assert!(parse_counts(&[name.into()]).unwrap_err().to_string().contains(name));
        }
    }
}
