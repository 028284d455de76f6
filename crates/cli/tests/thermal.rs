//! Levels, heads and the out-of-distribution flag, on generated thermal frames.

mod common;

use std::fs;

use common::TestDirectory;
use serde_json::Value;

const SIDE: usize = 12;
const RECORDING_LENGTH: usize = 10;

/// Generates float frames in degrees Celsius.
struct ThermalSensor {
    state: u32,
}

impl ThermalSensor {
    fn sample_uniform(&mut self) -> f32 {
        self.state = self.state.wrapping_mul(1_664_525).wrapping_add(1_013_904_223);
        (self.state >> 8) as f32 / (1 << 24) as f32
    }

    /// Puts a warm blob at a random position in each of `quadrants`.
    fn capture_frame(&mut self, ambient: f32, quadrants: &[usize]) -> Vec<f32> {
        let level = ambient + self.sample_uniform();
        let mut frame: Vec<_> = (0..SIDE * SIDE).map(|_| level + 0.5 * self.sample_uniform()).collect();
        for quadrant in quadrants {
            let [x, y] = [quadrant % 2, quadrant / 2].map(|half| 6.0 * half as f32 + 1.5 + 2.0 * self.sample_uniform());
            for (index, value) in frame.iter_mut().enumerate() {
                let distance = ((index % SIDE) as f32 - x).hypot((index / SIDE) as f32 - y);
                *value += 6.0 * (-distance * distance / 2.0).exp();
            }
        }
        frame
    }

    fn capture_people(&mut self, ambient: f32, count: usize) -> Vec<f32> {
        let first_quadrant = (4.0 * self.sample_uniform()) as usize;
        self.capture_frame(ambient, &Vec::from_iter((0..count).map(|index| (first_quadrant + index) % 4)))
    }
}

fn write_frames(project: &TestDirectory, file: &str, values: &[f32]) {
    let shape = format!("({}, {SIDE}, {SIDE})", values.len() / (SIDE * SIDE));
    let header = format!("{{'descr': '<f4', 'fortran_order': False, 'shape': {shape}}}\n");
    let mut bytes = [b"\x93NUMPY\x01\x00", &(header.len() as u16).to_le_bytes()[..], header.as_bytes()].concat();
    bytes.extend(values.iter().flat_map(|value| value.to_le_bytes()));
    fs::create_dir_all(project.path(file).parent().unwrap()).unwrap();
    project.write(file, &bytes);
}

/// Writes recordings of each class to the splits of `set`. `capture` takes the index of the class.
fn create_project(classes: &[&str], capture: impl Fn(&mut ThermalSensor, usize) -> Vec<f32>) -> TestDirectory {
    let (project, mut sensor) = (TestDirectory::new(), ThermalSensor { state: 1 });
    for (split, recording_count) in [("train", 12), ("val", 3), ("test", 3)] {
        for (class, name) in classes.iter().enumerate() {
            for recording in 0..recording_count {
                let frames: Vec<_> = (0..RECORDING_LENGTH).flat_map(|_| capture(&mut sensor, class)).collect();
                write_frames(&project, &format!("set/{split}/{name}/{recording}.npy"), &frames);
            }
        }
    }
    project
}

fn predict_frames(project: &TestDirectory, values: &[f32]) -> Vec<Value> {
    write_frames(project, "query.npy", values);
    let output = project.run("predict model query.npy --json");
    let predictions: Vec<Value> = serde_json::Deserializer::from_slice(&output.stdout).into_iter().flatten().collect();
    assert_eq!(predictions.len() * SIDE * SIDE, values.len(), "{}", String::from_utf8_lossy(&output.stderr));
    predictions
}

fn train_model(project: &TestDirectory, options: &str) -> Value {
    project.run_json(&format!("train set --epochs 10 -o model {options}"))
}

#[test]
fn count_head_counts_at_another_ambient_temperature() {
    let project = create_project(&["0", "1", "2", "3"], |sensor, count| sensor.capture_people(21.0, count));
    assert_eq!(train_model(&project, "")["head"], "count");
    let mut sensor = ThermalSensor { state: 2 };
    for ambient in [16.0, 26.0] {
        let frames: Vec<_> = (0..40).flat_map(|index| sensor.capture_people(ambient, index % 4)).collect();
        let predictions = predict_frames(&project, &frames);
        let is_correct = |index: &usize| {
            predictions[*index]["label"] == ["0", "1", "2", "3"][index % 4]
                && predictions[*index]["out_of_distribution"] == false
        };
        assert!((0..40).filter(is_correct).count() >= 38, "{ambient}: {predictions:?}");
    }
}

#[test]
fn integer_labels_that_are_positions_get_another_head() {
    let project = create_project(&["0", "1", "2", "3"], |sensor, quadrant| sensor.capture_frame(21.0, &[quadrant]));
    let summary = train_model(&project, "");
    assert!(summary["head"] != "count" && summary["top1"].as_f64().unwrap() >= 95.0, "{summary}");
}

#[test]
fn levels_stay_absolute_if_they_separate_the_classes() {
    let project =
        create_project(&["cold", "warm"], |sensor, class| sensor.capture_people(21.0 + 4.0 * class as f32, 1));
    assert!(train_model(&project, "")["top1"].as_f64().unwrap() >= 95.0);
    assert!(train_model(&project, "--levels relative")["top1"].as_f64().unwrap() <= 75.0);
}

#[test]
fn wrong_units_and_dead_sensors_are_flagged_with_low_probability() {
    let project = create_project(&["empty", "person"], |sensor, count| sensor.capture_people(21.0, count));
    // The threshold comes from few validation frames, so one model's rate of false alarms varies widely.
    let count_flagged = |seed: u64| {
        train_model(&project, &format!("--seed {seed}"))["results"][0]["out_of_distribution"].as_u64().unwrap()
    };
    let flagged_counts: Vec<_> = (0..4).map(count_flagged).collect();
    assert!(flagged_counts.iter().sum::<u64>() <= 4 * 9, "{flagged_counts:?} of 60 each");
    let mut sensor = ThermalSensor { state: 2 };
    let celsius = sensor.capture_people(21.0, 1);
    let conversions: [fn(f32) -> f32; 4] = [|c| 1.8 * c + 32.0, |c| c + 273.15, |c| 100.0 * c, |_| 22.0];
    let mut frames: Vec<_> = conversions.iter().flat_map(|convert| celsius.iter().copied().map(convert)).collect();
    frames.extend((0..SIDE * SIDE).map(|_| 15.0 + 15.0 * sensor.sample_uniform()));
    for prediction in predict_frames(&project, &frames) {
        let probability = prediction["probability"].as_f64().unwrap();
        assert!(prediction["out_of_distribution"] == true && probability < 0.57, "{prediction}");
    }
}

#[test]
fn eval_counts_flags_of_unknown_classes_only_on_request() {
    let project = create_project(&["empty", "person"], |sensor, count| sensor.capture_people(21.0, count));
    train_model(&project, "--head max");
    write_frames(&project, "set/test/dead/0.npy", &[22.0; 5 * SIDE * SIDE]);
    project.assert_fails("eval model set", "--unknown");
    let result = &project.run_json("eval model set --unknown")["results"][0];
    assert_eq!(result["unknown"], serde_json::json!({"count": 5, "out_of_distribution": 5}));
    assert_eq!(result["count"], 60);
}

#[test]
fn conflicting_head_and_level_options_are_rejected() {
    let project = TestDirectory::new();
    project.assert_fails("train data --head count -o model", "'across'");
    project.assert_fails("train data --net tiny --head flatten -o model", "remove --head");
    project.assert_fails("train data --gradient 5 --levels relative -o model", "gradients");
}
