//! Runs TFLite exports in LiteRT and in TFLite Micro.

use std::collections::BTreeMap;
use std::fs;

use dimsight_nn::layout::transpose;
use serde::Deserialize;

use super::cases::{self, create_test_frame, find_case};
use super::process::run_program;
use crate::export::tflite::{TfliteModel, check_supported_ops};
use crate::predictor::Classifier;
use crate::random;

const FRAME_COUNT: usize = 12;

#[derive(Deserialize)]
struct RuntimeOutputs {
    classes: Vec<String>,
    labels: Vec<String>,
    probabilities: BTreeMap<String, Vec<f32>>,
}

fn compute_mean_error(actual: &[f32], expected: &[f32]) -> f32 {
    assert_eq!(actual.len(), expected.len());
    actual.iter().zip(expected).map(|(actual, expected)| (actual - expected).abs()).sum::<f32>() / actual.len() as f32
}

#[test]
#[ignore = "needs python3 with ai-edge-litert and tflite-micro"]
fn tflite_runtimes_match_simulated_and_float_probabilities() {
    let (directory, mut expected) = (tempfile::tempdir().unwrap(), Vec::new());
    for (index, mut case) in cases::build_all_cases().chain(cases::build_backbone_cases()).enumerate() {
        // TFLite has no detector.
        case.model.description.detector = None;
        let input_format = case.select_input_format(index);
        if check_supported_ops(&case.model.description.preprocessor, input_format.size).is_err() {
            continue;
        }
        let frames: Vec<_> = (0..FRAME_COUNT)
            .map(|seed| create_test_frame(&mut random::stream(seed as u64, &[]), input_format))
            .map(|frame| input_format.convert_frame(frame).unwrap())
            .collect();
        let load_frame = |index: usize| case.format().convert_frame(frames[index].clone()).unwrap();
        let model = TfliteModel::calibrate(&case.model, FRAME_COUNT, &load_frame).unwrap();
        let file = directory.path().join(format!("{index}.tflite"));
        let pixels: Vec<_> = frames.iter().flat_map(|frame| transpose(&frame.values, frame.channels, 1)).collect();
        fs::write(&file, model.encode(input_format).bytes).unwrap();
        fs::write(file.with_extension("pixels"), bytemuck::cast_slice(&pixels)).unwrap();
        let float: Vec<_> = frames.iter().flat_map(|frame| case.predict_probabilities(frame)).collect();
        expected.push((file, case.name.clone(), model.predict_batch(FRAME_COUNT, &load_frame).unwrap(), float));
    }
    assert!(expected.len() > 20, "only {} cases are supported", expected.len());
    fs::write(directory.path().join("run.py"), include_str!("run_tflite.py")).unwrap();
    run_program(directory.path(), "python3", "run.py");
    let mut failures = Vec::new();
    for (file, name, simulated, float) in expected {
        let outputs: RuntimeOutputs = serde_json::from_slice(&fs::read(file.with_extension("json")).unwrap()).unwrap();
        assert_eq!(outputs.classes, cases::CLASSES[..float.len() / FRAME_COUNT]);
        assert_eq!((outputs.labels.len(), &outputs.labels[0]), (outputs.classes.len(), &outputs.classes[0]));
        assert_eq!(outputs.probabilities.len(), 3);
        for (runtime, actual) in outputs.probabilities {
            let errors = [&simulated, &float].map(|expected| compute_mean_error(&actual, expected));
            let summary = format!("{name}, {runtime}: mean errors to the simulation and to float {errors:.4?}");
            println!("{summary}");
            failures.extend((errors[0] > 0.01 || errors[1] > 0.02).then_some(summary));
        }
    }
    assert!(failures.is_empty(), "{failures:#?}");
}

#[test]
fn unsupported_preprocessing_is_rejected_by_name() {
    for (prefix, op, hint) in
        [("96x96 gray:8 16", "compute gradient", "--gradient"), ("14x12 gray:16", "inpaint", "--degrade")]
    {
        let preprocessor = find_case(prefix).model.description.preprocessor;
        let message = check_supported_ops(&preprocessor, preprocessor.format.size).unwrap_err().to_string();
        assert!(message.contains(op) && message.contains(hint), "{message}");
    }
}
