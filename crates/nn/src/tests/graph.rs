//! Tests of graph construction, passes and the built-in architectures.

use dimsight_kernels::reference::create_rng;
use serde_json::{Value, json};

use crate::architectures::{build_default, build_micro, build_paper_svhn, build_tiny, build_unet_restorer};
use crate::passes::{ReceptiveField, build_reconstruction_graph, fuse_for_inference};
use crate::testing::generators::generate_layers;
use crate::{Graph, Params, Result, Sequential, Shape};

const GRAY_8X8: Shape = Shape { channels: 1, height: 8, width: 8 };
const RGB_32X32: Shape = Shape { channels: 3, height: 32, width: 32 };

fn build_classifier(layers: &str, input_shape: Shape, seed: u64) -> Result<Graph> {
    layers.parse::<Sequential>()?.build_classifier(input_shape, 2, seed)
}

#[test]
fn invalid_layers_are_reported_with_location() {
    for (layers, expected) in [
        ("conv:8", "conv:FILTERS:SIZE"),
        ("relu,conv:0:3", "layer 2"),
        ("relu,,relu", "no such layer"),
        ("dropout:1", "below 1"),
        ("dropout:nan", "below 1"),
        ("maxpool:4,maxpool:4", "layer 2 (maxpool:4): its input is only 2x2"),
        ("conv:4:1,conv:6:3:1:4", "layer 2 (conv:6:3:1:4): group is 4"),
        ("skip,relu", "no add"),
        ("relu,add", "layer 2 (add): no skip"),
        ("skip,upsample:2,add", "no stride"),
        ("dense:65536,dense:65536", "limit"),
        ("upsample:32,upsample:32,upsample:32", "limit"),
    ] {
        let message = build_classifier(layers, GRAY_8X8, 0).unwrap_err().to_string();
        assert!(message.contains(expected), "{layers}: {message}");
    }
}

#[test]
fn deserialization_rejects_invalid_graphs() {
    let valid = json!(build_classifier("conv:4:3,norm,skip,maxpool:1,add", GRAY_8X8, 0).unwrap());
    for (pointer, value, expected) in [
        ("/nodes/0/group", json!(2), "group is 2"),
        ("/nodes/0/strides", json!([0, 0]), "strides is 0"),
        ("/nodes/0/pads", json!([u64::MAX, 1, 1, 1]), "not implemented"),
        ("/nodes/0/op", json!("Lstm"), "unknown variant"),
        ("/nodes/1/epsilon", json!(0.0), "epsilon is 0"),
        ("/nodes/1/name", json!("0"), "already in use"),
        ("/nodes/1/inputs", json!(["5"]), "no earlier node"),
        ("/nodes/3/inputs", json!(["3"]), "1 inputs, expected 2"),
        ("/nodes/3/inputs", json!(["3", "input"]), "different shapes"),
        ("/input_shape/width", json!(u64::MAX), "input shape"),
        ("/outputs", json!(["1"]), "no output depends on it"),
        ("/outputs", json!(["input"]), "distinct nodes"),
    ] {
        let mut invalid: Value = valid.clone();
        *invalid.pointer_mut(pointer).unwrap() = value;
        let message = serde_json::from_value::<Graph>(invalid).unwrap_err().to_string();
        assert!(message.contains(expected), "{pointer}: {message}");
    }
}

#[test]
fn fusion_stops_at_values_with_other_readers() {
    let graph = build_classifier("conv:4:3,dropout:0.5,norm,relu,conv:4:3,skip,relu,add,relu", GRAY_8X8, 0).unwrap();
    let fused = fuse_for_inference(&graph);
    let nodes: Vec<_> = fused.nodes.iter().map(|node| (node.name.as_str(), node.activation.is_some())).collect();
    assert_eq!(nodes, [("0", true), ("4", false), ("6", true), ("7.add", true), ("9", false)]);
    assert_eq!(fused.compute_peak_element_count(), 3 * 4 * 64);
}

#[test]
fn reconstruction_graph_keeps_first_convolutions_at_full_resolution() {
    let graph = build_paper_svhn().build_classifier(RGB_32X32, 10, 0).unwrap();
    assert_eq!(graph.count_parameters(), 76 * 20 + 501 * 50 + 12_801 * 500 + 501 * 10);
    let reconstruction = build_reconstruction_graph(&graph, 2).unwrap();
    assert_eq!(reconstruction.count_parameters(), 76 * 20 + 501 * 50 + 1251 * 3);
    assert!(reconstruction.nodes().iter().all(|node| node.output_shape.pixel_count() == 32 * 32));
    assert_eq!(reconstruction.output_shape(), RGB_32X32);
    assert!(build_reconstruction_graph(&graph, 3).is_err());
}

#[test]
fn random_projection_follows_documented_generator() {
    let fused = fuse_for_inference(&build_classifier("project:4", Shape::flat(4), 5).unwrap());
    let weights = fused.nodes[0].compute_channels_last_params(&Params::default()).weight;
    let signs: String = weights.iter().map(|&weight| if weight == 0.5 { '+' } else { '-' }).collect();
    assert_eq!(signs, "-+---+-+++-+-+++");
}

#[test]
fn receptive_field_matches_hand_computation() {
    let layers: Sequential = "conv:4:5,skip,conv:4:3:3,upsample:3,add,maxpool:2".parse().unwrap();
    let expected = ReceptiveField { output_stride: 2, halo_before: 2 + 1 + 2, halo_after: 2 + 1 + 1, alignment: 6 };
    assert_eq!(layers.compute_receptive_field().unwrap(), expected);
    let message = "relu,globalavg".parse::<Sequential>().unwrap().compute_receptive_field().unwrap_err().to_string();
    assert!(message.starts_with("layer 2 (globalavg)"), "{message}");
}

#[test]
fn default_network_cost_is_bounded_for_any_input_shape() {
    for (height, width) in [(1, 1), (1, 128), (3, 7), (8, 8), (24, 32), (41, 2), (75, 100), (128, 128)] {
        let input = Shape { channels: 3, height, width };
        let mac_count = build_default(input, 16, 200).build_classifier(input, 200, 0).unwrap().count_macs();
        assert!(mac_count < 130_000_000, "{input}: {mac_count}");
    }
}

#[test]
fn architectures_have_released_layers() {
    for (network, expected) in [
        (
            build_default(RGB_32X32, 16, 10),
            "conv:24:2,relu,conv:48:3,maxpool:2,norm,relu,conv:64:3,norm,relu,conv:128:3,maxpool:2,norm,relu,conv:128:3,\
             norm,relu,conv:192:3,maxpool:2,norm,relu,conv:192:3,norm,relu,globalmax",
        ),
        (
            build_micro(RGB_32X32, 100),
            "conv:24:2,relu,conv:24:3,norm,relu,maxpool:2,conv:32:3,norm,relu,conv:32:3,norm,relu,maxpool:2,conv:36:3,\
             norm,relu,conv:36:3,norm,relu,globalmax",
        ),
        (
            build_tiny(Shape { channels: 2, height: 96, width: 96 }, 120, 2),
            "conv:3:2:2,relu,avgpool:8,project:88,dense:1",
        ),
        (
            build_unet_restorer(1),
            "conv:32:4:2,norm,relu,conv:32:3,norm,relu,skip,conv:44:2:2,norm,relu,conv:44:3,norm,relu,skip,conv:44:2:2,\
             norm,relu,conv:44:3,norm,relu,upsample:2,add,conv:32:3,norm,relu,upsample:2,add,conv:32:3,norm,relu",
        ),
    ] {
        assert_eq!(network.to_string(), expected);
    }
}

#[test]
fn layer_syntax_round_trips() {
    for seed in 0..50 {
        let layers: Sequential = generate_layers(&mut create_rng(seed), 2).parse().unwrap();
        assert_eq!(layers.to_string().parse::<Sequential>().unwrap(), layers);
    }
}

#[test]
fn graph_serialization_round_trips() {
    let build_graph = |seed| {
        let layers: Sequential = generate_layers(&mut create_rng(seed), 2).parse().unwrap();
        layers.build_classifier(Shape { channels: 3, height: 24, width: 18 }, 4, seed).ok()
    };
    let graphs: Vec<_> = (0..200).filter_map(build_graph).collect();
    assert!(graphs.len() > 100);
    for graph in graphs {
        assert_eq!(serde_json::from_str::<Graph>(&serde_json::to_string(&graph).unwrap()).unwrap(), graph);
    }
}
