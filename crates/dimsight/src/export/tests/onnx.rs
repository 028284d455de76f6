//! Runs ONNX exports in ONNX Runtime, OpenCV DNN and OpenVINO, and as `eval` runs them.

use std::fs;

use dimsight_nn::layout::transpose;

use super::cases::{self, create_test_frame};
use super::process::run_program;
use crate::export::onnx::{encode_float_model, encode_int8_model};
use crate::frame::SampleType;
use crate::predictor::{BatchPrediction, Classifier, OnnxClassifier, OnnxOptions, Predictor};
use crate::progress::SILENT;
use crate::random;

const FRAME_COUNT: usize = 6;

#[test]
fn every_export_loads_without_options_and_matches_its_model() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("model.onnx");
    for case in cases::build_all_cases().chain(cases::build_backbone_cases()) {
        let load_frame = |seed: usize| {
            let frame = create_test_frame(&mut random::stream(seed as u64, &[]), case.format());
            case.format().convert_frame(frame).unwrap()
        };
        let predictor = Predictor::for_one_job(&case.model).unwrap();
        let exports: [(_, &dyn Classifier); 2] = [
            (encode_float_model(&case.model, case.format()), &predictor),
            (encode_int8_model(&case.int8, case.format()), &case.int8),
        ];
        for (bytes, source) in exports {
            fs::write(&path, bytes).unwrap();
            let classifier = OnnxClassifier::read(&path, &OnnxOptions::default(), SILENT);
            let classifier = classifier.unwrap_or_else(|error| panic!("{}: {error}", case.name));
            assert_eq!(classifier.resolve_input_format(None).unwrap(), case.format());
            let [actual, expected] =
                [&classifier, source].map(|model| model.predict_batch(FRAME_COUNT, &load_frame).unwrap());
            // The runtime has no `f64`, so a sample may round differently.
            let is_close = actual.iter().zip(&expected).all(|(actual, expected)| (actual - expected).abs() < 0.02);
            assert!(is_close && actual.len() == expected.len(), "{}: {actual:?}, expected {expected:?}", case.name);
        }
    }
}

#[test]
#[ignore = "needs python3 with onnx, onnxruntime, OpenCV and OpenVINO"]
fn onnx_runtimes_match_probabilities_from_raw_pixels() {
    let (directory, mut expected) = (tempfile::tempdir().unwrap(), Vec::new());
    for (index, case) in cases::build_all_cases().chain(cases::build_backbone_cases()).enumerate() {
        let input_format = case.select_input_format(index);
        let frames: Vec<_> = (0..FRAME_COUNT)
            .map(|seed| create_test_frame(&mut random::stream(seed as u64, &[]), input_format))
            .collect();
        let mut pixels: Vec<_> = frames.iter().flat_map(|frame| transpose(&frame.values, frame.channels, 1)).collect();
        if input_format.depth.is_some_and(|depth| depth.sample == SampleType::F32) {
            let invalid_depths = pixels
                .chunks_mut(input_format.channel_count())
                .filter_map(<[_]>::last_mut)
                .filter(|depth| **depth == 0.0);
            invalid_depths
                .zip([0.0, f32::NAN, -1.0, f32::INFINITY].into_iter().cycle())
                .for_each(|(depth, value)| *depth = value);
        }
        let files = [
            ("float", encode_float_model(&case.model, input_format)),
            ("int8", encode_int8_model(&case.int8, input_format)),
        ];
        for (kind, bytes) in files {
            let file = directory.path().join(format!("{index}-{kind}.onnx"));
            fs::write(&file, bytes).unwrap();
            fs::write(file.with_extension("pixels"), bytemuck::cast_slice(&pixels)).unwrap();
            let prediction = if kind == "int8" {
                case.int8.predict_flagged(FRAME_COUNT, &|index| frames[index].clone())
            } else {
                let load_frame = |index: usize| case.format().convert_frame(frames[index].clone()).unwrap();
                Predictor::for_one_job(&case.model).unwrap().predict_flagged(FRAME_COUNT, &load_frame)
            };
            expected.push((file, case.name.clone(), kind, prediction.unwrap()));
        }
    }
    fs::write(directory.path().join("run.py"), include_str!("run_onnx.py")).unwrap();
    run_program(directory.path(), "python3", "run.py");
    let (mut int8_errors, mut flag_count) = (Vec::new(), 0);
    for (file, name, kind, BatchPrediction { probabilities: expected, out_of_distribution }) in expected {
        let output: serde_json::Value =
            serde_json::from_slice(&fs::read(file.with_extension("json")).unwrap()).unwrap();
        let class_count = expected.len() / FRAME_COUNT;
        assert_eq!(output["classes"], serde_json::json!(cases::CLASSES[..class_count]));
        assert_eq!(output["flags"], serde_json::json!(out_of_distribution), "{name}, {kind}");
        flag_count += out_of_distribution.iter().filter(|&&is_flagged| is_flagged).count();
        let actual: Vec<f32> = serde_json::from_value(output["probabilities"].clone()).unwrap();
        assert_eq!(actual.len(), expected.len());
        let error =
            actual.iter().zip(&expected).map(|(actual, expected)| (actual - expected).abs()).fold(0.0, f32::max);
        println!("{name}, {kind}: max error {error:.1e}");
        // ONNX requantizes in floats, so an occasional byte differs by 1.
        assert!(error < if kind == "int8" { 0.02 } else { 1e-5 }, "{name}, {kind}: {actual:?}, expected {expected:?}");
        int8_errors.extend((kind == "int8").then_some(error));
    }
    assert!(flag_count > 0);
    // Where no byte differs, the only error is the rounding of the logits.
    assert!(2 * int8_errors.iter().filter(|&&error| error < 3e-4).count() > int8_errors.len(), "{int8_errors:?}");
}
