//! Models with random weights, which together cover every preprocessing op, layer, architecture and frame format.

use std::sync::Arc;

use dimsight_nn::cpu::CpuBackend;
use dimsight_nn::passes::fuse_for_inference;
use dimsight_nn::{Backend, Graph, Op, ParamKind, Params, Sequential, SessionLifetime, Shape, architectures};
use rand::RngExt as _;
use serde_json::json;

use crate::detector::{Detector, DifferenceSums, InputLimits, PrototypeLayout, Prototypes, find_feature_node};
use crate::export::c::CProgram;
use crate::frame::{Color, Format, Frame, Levels, ResizeMode, SampleType, Size};
use crate::int8::Int8;
use crate::model::{Model, TrainedNetwork};
use crate::predictor::{Classifier, Predictor};
use crate::preprocess::{PreprocessOp, Preprocessor};
use crate::random::{self, Rng};

pub const CLASSES: [&str; 3] = ["say \"hi\" \\", "*/ what??/ /*", "crème\t5 %s\n猫"];

/// Each has the frame format, the preprocessing ops, the network and the export's input size.
const CASES: [[&str; 4]; 27] = [
    ["32x32 rgb:8", "", "default", ""],
    ["32x32 rgb:8", "", "micro", ""],
    ["12x10 rgb:8", "", "paper-cifar", ""],
    ["8x9 gray:8", "", "paper-svhn", ""],
    ["96x96 gray:8 16", "3", "tiny", ""],
    ["96x96 gray:8 16", "3", "tiny", "160x120"],
    ["17x13 rgb:8", "fill filter 9x8", "conv:5:2,relu,conv:6:3,maxpool:2,norm,relu,globalmax", ""],
    ["15x16 gray:8", "fill 5", "skip,conv:4:3:2,norm,relu,conv:4:3,norm,add,relu,avgpool:2", "40x31"],
    ["11x9 rgb:8", "filter full", "conv:6:4:3,skip,skip,conv:6:3,relu,add,conv:6:5,add,dense:7,norm,relu", "7x9"],
    ["14x12 gray:16", "fill-by-vote filter 20x7", "conv:4:5,relu,dropout:0.5,upsample:2,conv:3:1:2,avgpool:3", ""],
    ["9x10 rgb:16", "3", "maxpool:2,relu,project:9,relu,dense:5", "21x23"],
    ["12x12 gray:16", "full", "conv:3:3,norm,globalavg", "12x30"],
    ["13x11 gray:float", "fill filter", "conv:4:3,relu,maxpool:3", ""],
    ["10x8 rgb:float float", "6x5", "conv:5:3,relu,skip,dropout:0.1,add", "19x14"],
    ["12x9 gray:float", "full", "norm,conv:4:3:2,relu", ""],
    ["16x12 rgb:8 16", "fill-by-vote 7x9", "conv:6:3,norm,relu,globalavg", ""],
    ["12x10 gray:8 float", "full", "dense:6,relu", ""],
    ["14x14 gray:8 8", "9x9 5", "skip,conv:2:3,add,project:12", "20x20"],
    ["12x11 none:16 16", "", "conv:4:3,relu,avgpool:2", ""],
    ["12x11 none:float float", "3", "conv:4:2:2,relu", "30x20"],
    ["9x8 rgb:float float", "fill filter 6x6 5", "skip,conv:4:3,add,maxpool:2,upsample:2,avgpool:2,project:5,norm", ""],
    ["9x8 rgb:16 8", "", "dense:4", ""],
    ["1x1 gray:8", "fill filter 3", "conv:3:3,relu", ""],
    ["24x24 gray:8", "fill 12x24 filter", "avgpool:4,skip,upsample:2,maxpool:2,add", ""],
    ["8x8 gray:thermal", "", "conv:4:3,relu,globalmax", ""],
    ["11x9 rgb:thermal thermal", "full", "conv:4:3,relu", "15x12"],
    ["10x12 gray:celsius celsius", "", "conv:4:3,relu,maxpool:2", ""],
];

/// Cases with the operators of pretrained backbones, the count head, level centering, cropping and a detector.
const BACKBONE_CASES: [[&str; 4]; 11] = [
    [
        "14x12 rgb:8",
        "20x20 detect",
        "conv:8:3:2,norm,hardswish,depthwise:3:2,norm,relu,excite:4,conv:9:1,hardswish,globalavg",
        "",
    ],
    ["13x15 rgb:8", "", "conv:6:1,skip,conv:18:1,hardswish,depthwise:5,hardswish,excite:5,conv:6:1,add,globalavg", ""],
    ["16x16 gray:8", "filter", "conv:8:7:2,relu,maxpool:3:2,conv:12:3:1:4,relu6,globalavg,dense:9,hardswish", ""],
    ["11x9 rgb:8", "", "conv:6:3:1:3,maxpool:2:1,hardswish,depthwise:5:2,hardsigmoid,project:6,hardswish", ""],
    ["12x8 gray:float", "center detect", "conv:6:3,relu,conv:1:1,softplus,globalavg", ""],
    ["9x9 rgb:8", "", "depthwise:3,skip,conv:3:3,add,hardswish,skip,norm,add,hardsigmoid,avgpool:3", "12x10"],
    ["20x18 rgb:8", "fill", "conv:4:3,relu6,excite:2,skip,depthwise:3,add,softplus,globalmax", ""],
    ["12x10 rgb:thermal", "center", "conv:4:3,relu,globalavg", ""],
    ["12x10 gray:8 16", "center detect", "conv:8:3,relu,globalmax", ""],
    ["10x10 gray:8", "center", "conv:4:3,relu,maxpool:2", ""],
    ["10x10 rgb:8 8", "crop", "conv:4:3,relu,maxpool:2", "24x15"],
];

/// Frames with these ranges have hot and dead pixels.
const THERMAL_RANGE: Levels = Levels { sample: SampleType::U16, black: 7_000.0, white: 8_001.0 };
const CELSIUS_RANGE: Levels = Levels { sample: SampleType::F32, black: 18.5, white: 35.0 };

pub struct ExportCase {
    pub name: String,
    pub model: Model,
    pub int8: Int8,
    pub input_size: Option<Size>,
    pub calibration_frames: Vec<Frame>,
}

impl ExportCase {
    /// Returns the float model's probabilities.
    pub fn predict_probabilities(&self, frame: &Frame) -> Vec<f32> {
        let frame = self.format().convert_frame(frame.clone()).unwrap();
        Predictor::for_one_job(&self.model).unwrap().predict_batch(1, &|_| frame.clone()).unwrap()
    }

    /// Returns the C program, with its header and its source.
    pub fn render_c(&self, input_size: Option<Size>, file_stem: &str) -> (CProgram, [String; 2]) {
        let program = CProgram::new(&self.model, input_size).unwrap();
        let files = program.render(&self.int8, file_stem).unwrap();
        (program, files)
    }

    /// Returns the format of the frames of an ONNX or TFLite export. A case with an input size may convert the color.
    pub fn select_input_format(&self, case_index: usize) -> Format {
        let color = match (self.input_size, self.format().color) {
            (Some(_), Color::Gray) => Color::Rgb,
            (Some(_), Color::Rgb) if case_index.is_multiple_of(2) => Color::Gray,
            (_, model_color) => model_color,
        };
        Format { size: self.input_size.unwrap_or(self.format().size), color, ..self.format() }
    }

    pub fn format(&self) -> Format {
        self.model.description.preprocessor.format
    }
}

pub fn build_all_cases() -> impl Iterator<Item = ExportCase> {
    CASES.into_iter().zip(0..).map(|(parts, seed)| build_case(parts, seed))
}

pub fn build_backbone_cases() -> impl Iterator<Item = ExportCase> {
    BACKBONE_CASES.into_iter().zip(100..).map(|(parts, seed)| build_case(parts, seed))
}

/// Returns the first listed case whose frame format starts with `prefix`.
pub fn find_case(prefix: &str) -> ExportCase {
    let (parts, seed) = CASES.into_iter().zip(0..).find(|(parts, _)| parts[0].starts_with(prefix)).unwrap();
    build_case(parts, seed)
}

/// Returns a case with a random combination of preprocessing ops and layers.
pub fn build_random_case(seed: u64) -> ExportCase {
    let rng = &mut random::stream(seed, &[2]);
    let mut choose_text = |choices: &[&'static str]| choices[rng.random_range(0..choices.len())];
    let color = choose_text(&["gray:8", "gray:8", "rgb:8", "rgb:8", "gray:16", "rgb:16", "gray:float", "rgb:float"]);
    let format = match (choose_text(&["", "", "", "8", "16", "float"]), seed % 8) {
        (depth @ ("16" | "float"), 0) => format!("16x12 none:{depth} {depth}"),
        (depth, _) => format!("16x12 {color} {depth}"),
    };
    let ops =
        [&["", "fill"][..], &["", "filter"], &["", "", "12x8"], &["", "", "3", "5", "full"]].map(&mut choose_text);
    let layers =
        ["conv:4:3,", "skip,conv:4:3:2,add,", "maxpool:2,", "norm,", "upsample:2,", "avgpool:2,", "project:5,"];
    let network = layers.map(|layer| choose_text(&["", layer])).concat() + choose_text(&["relu", "dense:3"]);
    build_case([format.trim(), &ops.join(" "), &network, choose_text(&["", "", "40x30"])], seed)
}

pub fn build_case(parts @ [format, ops, network, input_size]: [&str; 4], seed: u64) -> ExportCase {
    let (rng, mut format) = (&mut random::stream(seed, &[]), parse_format(format));
    let (options, ops): (Vec<_>, Vec<_>) =
        ops.split_whitespace().partition(|word| ["center", "crop", "detect"].contains(word));
    if options.contains(&"crop") {
        format.resize = ResizeMode::Crop;
    }
    let calibration_frames: Vec<_> =
        (0..12).map(|_| format.convert_frame(create_test_frame(rng, format)).unwrap()).collect();
    let fit = if options.contains(&"center") {
        Preprocessor::fit_centered_normalization
    } else {
        Preprocessor::fit_normalization
    };
    let preprocessor =
        fit(Preprocessor { format, ops: ops.iter().map(|op| parse_op(op, rng)).collect() }, &calibration_frames);
    let mut model = create_random_model(preprocessor, network, &calibration_frames, seed);
    if options.contains(&"detect") {
        model.description.detector = Some(create_detector(&model, &calibration_frames));
    }
    let int8 = Int8::calibrate(&model, calibration_frames.len(), &|index| calibration_frames[index].clone()).unwrap();
    ExportCase { name: parts.join("; "), model, int8, input_size: input_size.parse().ok(), calibration_frames }
}

/// Returns a detector whose contrast limit and whose prototypes each flag some frames like `frames`.
fn create_detector(model: &Model, frames: &[Frame]) -> Detector {
    let (graph, preprocessor) = (model.graph(), &model.description.preprocessor);
    let width = graph.input_shape().width;
    let fit_limits = |channel| {
        let measure =
            |frame: &Frame| DifferenceSums::from_plane(preprocessor.apply(frame.clone()).plane(channel).values, width);
        let limits = InputLimits::fit(&frames.iter().map(measure).collect::<Vec<_>>());
        InputLimits { max_contrast: limits.max_contrast * 0.47, ..limits }
    };
    let prototypes = find_feature_node(graph).map(|node| {
        let session = CpuBackend::default().create_tracing_session(graph, model.params()).unwrap();
        let value = fuse_for_inference(graph).nodes.last().unwrap().inputs[0];
        let trace = |frame: &Frame| session.run(1, &|_, input| preprocessor.write_input(frame.clone(), input)).unwrap();
        let features: Vec<_> = frames.iter().map(|frame| trace(frame).swap_remove(value)).collect();
        assert_eq!(features[0].len(), node.output_shape.channels);
        let training = [0, 1].map(|label| (label, &features[label][..]));
        // One case has an odd feature count, so that the cases cover both layouts.
        let layout = match features[0].len() % 2 {
            0 => PrototypeLayout::Clusters { max_per_class: 1 },
            _ => PrototypeLayout::Subspace { max_rank: 2 },
        };
        Prototypes::fit(&training.repeat(3), &features[2..5].iter().map(Vec::as_slice).collect::<Vec<_>>(), layout)
    });
    Detector { input_limits: (0..graph.input_shape().channels).map(fit_limits).collect(), prototypes }
}

fn parse_format(text: &str) -> Format {
    let parts: Vec<_> = text.split([' ', ':']).collect();
    let parse_range = |kind, is_depth| match (kind, is_depth) {
        ("8", _) => Levels::U8,
        ("thermal", _) => THERMAL_RANGE,
        ("celsius", _) => CELSIUS_RANGE,
        ("16", false) => Levels { sample: SampleType::U16, black: 7_000.0, white: 65_000.0 },
        ("16", true) => Levels { sample: SampleType::U16, black: 400.0, white: 6_000.0 },
        (_, false) => Levels { sample: SampleType::F32, black: -12.5, white: 41.25 },
        (_, true) => Levels { sample: SampleType::F32, black: 0.4, white: 6.0 },
    };
    let format =
        Format::new(parts[0].parse().unwrap(), parts[1].parse().unwrap(), parse_range(parts[2], parts[1] == "none"));
    Format { depth: parts.get(3).map(|kind| parse_range(kind, true)), ..format }
}

fn parse_op(text: &str, rng: &mut Rng) -> PreprocessOp {
    match (text, text.parse()) {
        ("fill" | "fill-by-vote", _) => {
            PreprocessOp::InpaintStuckPixels { vote_threshold: 9, preserve_solid_regions: text == "fill" }
        }
        ("filter", _) => {
            let mut weights: Vec<_> = (0..25).map(|_| rng.random_range(-100..90)).collect();
            weights[12] += 1024 - weights.iter().sum::<i32>();
            PreprocessOp::Filter2d { weights }
        }
        (_, Ok(size)) => PreprocessOp::Resize { size },
        _ => PreprocessOp::Gradient { quantizer: text.parse().unwrap() },
    }
}

/// Returns a noisy sinusoid with stuck pixels, solid black and white regions, invalid depth and invalid floats.
pub fn create_test_frame(rng: &mut Rng, format: Format) -> Frame {
    let (size, color_count, stuck_fraction) = (format.size, format.color.channel_count(), rng.random_range(0.0..0.3));
    let uniforms: Vec<f32> = (0..size.pixel_count()).map(|_| rng.random()).collect();
    let mut values = Vec::new();
    for channel in 0..format.channel_count() {
        let levels = format.depth.filter(|_| channel == color_count).unwrap_or(format.levels);
        let [x_frequency, y_frequency, phase]: [f32; 3] = rng.random();
        for (index, &uniform) in uniforms.iter().enumerate() {
            let (x, y) =
                ((index % size.width) as f32 / size.width as f32, (index / size.width) as f32 / size.height as f32);
            let intensity =
                0.5 + 0.45 * (9.0 * (x_frequency * x + y_frequency * y + phase)).sin() + rng.random_range(-0.05..0.05);
            values.push(match uniform {
                _ if uniform > 0.98 && index > 0 && levels.sample == SampleType::F32 => {
                    [f32::NAN, f32::INFINITY, -3e38][index % 3]
                }
                0.93..0.98 if [THERMAL_RANGE, CELSIUS_RANGE].contains(&levels) => [1.0, 60_000.0][index % 2],
                _ if uniform < stuck_fraction && channel == color_count => 0.0,
                _ if channel < color_count && x > 0.7 && y > 0.6 => levels.white,
                _ if channel < color_count && x > 0.4 && y > 0.6 => levels.black,
                _ if channel < color_count && (uniform < stuck_fraction / 2.0 || (0.1..0.4).contains(&(x + y))) => {
                    levels.black
                }
                _ if uniform < stuck_fraction => levels.white,
                _ => levels.sample.round(f64::from(levels.black + intensity * levels.span())),
            });
        }
    }
    let mut frame = format.frame(values);
    let depth = frame.split_off_depth().map(|depth| depth.into_depth().unwrap());
    frame.with_depth(depth)
}

fn parse_network(text: &str, input_shape: Shape, class_count: usize) -> Sequential {
    match text {
        "default" => architectures::build_default(input_shape, 8, class_count),
        "micro" => architectures::build_micro(input_shape, 100),
        "tiny" => architectures::build_tiny(input_shape, 120, class_count),
        "paper-cifar" => architectures::build_paper_cifar(),
        "paper-svhn" => architectures::build_paper_svhn(),
        layers => layers.parse().unwrap(),
    }
}

/// Returns initial parameters with random biases, scales and running statistics.
fn create_random_params(graph: &Graph, seed: u64) -> Params {
    let mut params =
        Params::initialize(graph, |index| random::stream(seed, &[random::hash_label("weights"), index as u64]));
    let rng = &mut random::stream(seed, &[1]);
    for node in graph.nodes() {
        params.node_param_mut(&node.name, ParamKind::Bias).fill_with(|| rng.random_range(-0.2..0.3));
        let is_batch_norm = matches!(node.op, Op::BatchNorm { .. });
        for weight in params.node_param_mut(&node.name, ParamKind::Weight) {
            *weight *= if is_batch_norm { rng.random_range(-1.0..1.5) } else { 2.4 };
        }
        for channel in 0..params.node_param(&node.name, ParamKind::RunningMean).len() {
            params.node_param_mut(&node.name, ParamKind::RunningMean)[channel] = rng.random_range(-0.3..0.3);
            params.node_param_mut(&node.name, ParamKind::RunningVariance)[channel] = rng.random_range(0.5..2.0);
        }
    }
    params
}

/// Scales the logits to a maximum magnitude of 2 on `frames`, so that an error in them changes the probabilities.
fn create_random_model(preprocessor: Preprocessor, network: &str, frames: &[Frame], seed: u64) -> Model {
    let (classes, input_shape) = (&CLASSES[..if network == "tiny" { 2 } else { 3 }], preprocessor.output_shape());
    let layers = parse_network(network, input_shape, classes.len());
    let graph = layers.build_classifier(input_shape, classes.len(), seed).unwrap();
    let mut params = create_random_params(&graph, seed);
    let session =
        CpuBackend::default().create_inference_session(&graph, Arc::new(params.clone()), SessionLifetime::Transient);
    let logits =
        session.unwrap().run(frames.len(), &|index, input| preprocessor.write_input(frames[index].clone(), input));
    let max_magnitude = logits.unwrap().iter().fold(0f32, |max, logit| max.max(logit.abs()));
    for kind in [ParamKind::Weight, ParamKind::Bias] {
        params
            .node_param_mut(&graph.output_node().name, kind)
            .iter_mut()
            .for_each(|value| *value *= 2.0 / max_magnitude);
    }
    let training = json!({
        "recipe": "modern", "method": "scratch", "degrade": ["none"], "pretraining": null, "images": 0,
        "real_images": 0, "mirrored": false, "batch": 1, "steps": 0, "seed": seed, "curve": [],
    });
    let metadata =
        json!({ "classes": classes, "network": layers.to_string(), "front_end": preprocessor, "training": training });
    let network = TrainedNetwork { graph, params: Arc::new(params), training_hashes: Vec::new() };
    Model { description: serde_json::from_value(metadata).unwrap(), network }
}
