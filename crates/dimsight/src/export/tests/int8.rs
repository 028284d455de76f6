//! Compares `Int8` with the float model.

use super::cases::{build_all_cases, build_backbone_cases, find_case};
use crate::int8::{Int8, LOGIT_SCALE, PROBABILITY_SCALE, QuantizedPrediction};
use crate::predictor::Classifier;
use crate::preprocess::PreprocessOp;

#[test]
fn int8_probabilities_are_close_to_float() {
    let mut errors = Vec::new();
    for mut case in build_all_cases().chain(build_backbone_cases()) {
        case.model.description.detector = None;
        let frames = &case.calibration_frames;
        let int8 = Int8::calibrate(&case.model, frames.len(), &|index| frames[index].clone()).unwrap();
        for frame in frames {
            let QuantizedPrediction { label, probability, logits, .. } = int8.classify(frame.clone()).unwrap();
            let odds: Vec<_> =
                logits.iter().map(|logit| (f64::from(logit - logits[label]) * LOGIT_SCALE).exp()).collect();
            let total: f64 = odds.iter().sum();
            assert!((f64::from(probability) / f64::from(PROBABILITY_SCALE) - total.recip()).abs() < 3e-4);
            let pairs = odds.iter().zip(case.predict_probabilities(frame));
            let error = pairs.map(|(odds, expected)| (odds / total - f64::from(expected)).abs()).fold(0.0, f64::max);
            assert!(error < 0.1, "{}: max error {error}", case.name);
            errors.push(error);
        }
    }
    let mean_error = errors.iter().sum::<f64>() / errors.len() as f64;
    assert!(mean_error < 0.01, "mean error {mean_error}");
}

#[test]
fn predict_batch_matches_classify_on_float_frames() {
    let case = find_case("10x8 rgb:float");
    let frames = &case.calibration_frames;
    let probabilities = case.int8.predict_batch(frames.len(), &|index| frames[index].clone()).unwrap();
    assert_eq!(probabilities.len(), frames.len() * case.int8.classes().len());
    for (frame, row) in frames.iter().zip(probabilities.chunks(case.int8.classes().len())) {
        let QuantizedPrediction { label, probability, .. } = case.int8.classify(frame.clone()).unwrap();
        assert!(row.iter().all(|&other| other <= row[label]), "{row:?}, expected label {label}");
        assert!((row[label] - f32::from(probability) / f32::from(PROBABILITY_SCALE)).abs() < 3e-4, "{row:?}");
    }
}

#[test]
fn calibration_ignores_an_outlier_that_the_model_does_not_clamp() {
    let mut case = find_case("8x8 gray:thermal");
    let ops = &mut case.model.description.preprocessor.ops;
    let mut frames: Vec<_> = case.calibration_frames.iter().cycle().take(120).cloned().collect();
    // Models of formats 1 to 3 neither replace outliers nor clamp.
    ops.remove(0);
    let [PreprocessOp::Normalize { limits, .. }] = &mut ops[..] else { panic!("unexpected ops {ops:?}") };
    limits.clear();
    frames.iter_mut().flat_map(|frame| &mut frame.values).for_each(|value| *value = value.clamp(7000.0, 8001.0));
    frames[119].values[20] = 65535.0;
    let int8 = Int8::calibrate(&case.model, frames.len(), &|index| frames[index].clone()).unwrap();
    for frame in &frames[..12] {
        let QuantizedPrediction { label, probability, .. } = int8.classify(frame.clone()).unwrap();
        let error = f32::from(probability) / f32::from(PROBABILITY_SCALE) - case.predict_probabilities(frame)[label];
        assert!(error.abs() < 0.02, "probability error {error}");
    }
}
