use std::collections::BTreeSet;
use std::fs;
use std::path::Path;
use std::sync::Mutex;

use tempfile::{TempDir, tempdir};

use super::{Encoding, decode, degrade, draw_levels, encode, restore};
use crate::error::{Error, Result};
use crate::frame::Frame;
use crate::model::Restorer;
use crate::progress::{Listener, ProgressEvent};
use crate::restore::Tiling;

const IMAGE_COUNT: usize = 3;
const TASKS: [(&str, &str); 5] = [
    ("degrade", "degrading"),
    ("encode", "encoding"),
    ("decode", "decoding"),
    ("draw_levels", "decoding"),
    ("restore", "restoring"),
];

#[derive(Default)]
struct TaskRecorder {
    tasks: Mutex<BTreeSet<String>>,
    cancels_after_first_event: bool,
}

impl Listener for TaskRecorder {
    fn on_progress(&self, event: ProgressEvent) {
        self.tasks.lock().unwrap().insert(event.task.into());
    }

    fn is_cancelled(&self) -> bool {
        self.cancels_after_first_event && !self.tasks.lock().unwrap().is_empty()
    }
}

/// Returns an 8×8 PGM file whose samples span 0 to `maxval`, which must be a multiple of 15.
fn create_pgm(maxval: u8) -> Vec<u8> {
    format!("P5 8 8 {maxval}\n").bytes().chain((0..64).map(|index| index % 16 * (maxval / 15))).collect()
}

fn read_format_2_restorer() -> Restorer {
    Restorer::read(concat!(env!("CARGO_MANIFEST_DIR"), "/../cli/tests/fixtures/version-2-restorer.safetensors"))
        .unwrap()
}

/// Creates the directories `images` and `gradients`.
fn create_inputs() -> TempDir {
    let directory = tempdir().unwrap();
    let images = directory.path().join("images");
    fs::create_dir(&images).unwrap();
    for index in 0..IMAGE_COUNT {
        fs::write(images.join(format!("{index}.pgm")), create_pgm(255)).unwrap();
    }
    encode(images, directory.path().join("gradients"), &Encoding::default(), &()).unwrap();
    directory
}

/// Runs the conversion `name`, with an output directory of that name.
fn run_conversion(name: &str, root: &Path, listener: &dyn Listener) -> Result<()> {
    let (images, gradients, output) = (root.join("images"), root.join("gradients"), root.join(name));
    match name {
        "degrade" => degrade(images, output, &"noise:9".parse()?, 0, listener).map(drop),
        "encode" => encode(images, output, &Encoding::default(), listener).map(drop),
        "decode" => decode(gradients, output, None, Tiling::default(), listener).map(drop),
        "draw_levels" => draw_levels(gradients, output, listener).map(drop),
        _ => restore(&read_format_2_restorer(), images, output, Tiling::default(), listener).map(drop),
    }
}

#[test]
fn conversions_report_progress_under_their_task_names() {
    let directory = create_inputs();
    for (name, expected_task) in TASKS {
        let listener = TaskRecorder::default();
        run_conversion(name, directory.path(), &listener).unwrap();
        assert_eq!(Vec::from_iter(listener.tasks.into_inner().unwrap()), [expected_task], "{name}");
    }
}

#[test]
fn conversions_stop_when_cancelled() {
    let directory = create_inputs();
    let single_thread = rayon::ThreadPoolBuilder::new().num_threads(1).build().unwrap();
    for (name, _) in TASKS {
        let listener = TaskRecorder { cancels_after_first_event: true, ..TaskRecorder::default() };
        let result = single_thread.install(|| run_conversion(name, directory.path(), &listener));
        std::assert_matches!(result, Err(Error::Cancelled), "{name}");
        assert_eq!(fs::read_dir(directory.path().join(name)).unwrap().count(), 1, "{name}");
    }
}

#[test]
fn restore_rescales_pnm_by_maxval_for_model_formats_1_to_3() {
    let directory = tempdir().unwrap();
    let (input, output) = (directory.path().join("input"), directory.path().join("output"));
    fs::create_dir(&input).unwrap();
    fs::write(input.join("8-bit.pgm"), create_pgm(255)).unwrap();
    fs::write(input.join("4-bit.pgm"), create_pgm(15)).unwrap();
    fs::write(input.join("recording.pgm"), create_pgm(15).repeat(2)).unwrap();
    restore(&read_format_2_restorer(), input, &output, Tiling::default(), &()).unwrap();
    let expected = Frame::read(output.join("8-bit.png")).unwrap();
    for name in ["4-bit.png", "recording/0001.png"] {
        assert_eq!(Frame::read(output.join(name)).unwrap(), expected, "{name}");
    }
}
