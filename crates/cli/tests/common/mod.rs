//! A temporary directory with generated images, in which the `dimsight` binary runs.
#![allow(dead_code, reason = "each test file uses a different subset")]

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Output, Stdio};
use std::thread::sleep;
use std::time::Duration;

use serde_json::Value;
use tempfile::TempDir;

pub const IMAGE_SIZE: usize = 12;
pub const SMALL_NET: &str = "conv:6:3,norm,relu,maxpool:2,conv:8:3,norm,relu,globalavg";

/// Writes `images_per_class` noisy images of horizontal stripes, and of vertical stripes.
///
/// The class names are those that the model fixtures store.
pub fn write_stripes(directory: &Path, images_per_class: usize, seed: u32) {
    let mut state = seed;
    for class in ["across", "down"] {
        fs::create_dir_all(directory.join(class)).unwrap();
        for index in 0..images_per_class {
            let mut file = format!("P5 {IMAGE_SIZE} {IMAGE_SIZE} 255\n").into_bytes();
            file.extend((0..IMAGE_SIZE * IMAGE_SIZE).map(|pixel| {
                state = state.wrapping_mul(1_664_525).wrapping_add(1_013_904_223);
                let coordinate = if class == "across" { pixel / IMAGE_SIZE } else { pixel % IMAGE_SIZE };
                40 + 100 * u8::from((coordinate + index) % 4 < 2) + (state >> 26) as u8
            }));
            fs::write(directory.join(format!("{class}/{index}.pgm")), file).unwrap();
        }
    }
}

/// Returns a command that runs in `directory`, and finds no pretrained weights in a cache or on the network.
fn create_command(directory: &Path) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_dimsight"));
    command.current_dir(directory).env("HF_HUB_OFFLINE", "1").env("HF_HUB_CACHE", directory.join("hub"));
    command
}

/// Runs `command_line` in `directory` with `--json --quiet --threads 1`.
pub fn run_single_threaded(directory: &Path, command_line: &str) -> Output {
    let mut command = create_command(directory);
    command.args(["--json", "--quiet", "--threads", "1"]);
    command.args(command_line.split_whitespace()).output().unwrap()
}

/// Asserts that the command succeeded, and returns its JSON output.
pub fn parse_json_output(output: &Output, command_line: &str) -> Value {
    assert!(output.status.success(), "{command_line}: {}", String::from_utf8_lossy(&output.stderr));
    serde_json::from_slice(&output.stdout).unwrap()
}

/// Asserts that the command failed with exit code 1 and a one-line message, and returns that message.
pub fn parse_error_output(output: &Output, command_line: &str) -> String {
    let message = String::from_utf8_lossy(&output.stderr);
    assert_eq!((output.status.code(), message.lines().count()), (Some(1), 1), "{command_line}: {message}");
    message.into()
}

/// Kills a run as soon as it has written a new checkpoint. Returns false if it finished first.
pub fn kill_after_next_save(directory: &TestDirectory, command_line: &str) -> bool {
    kill_after_next_save_to(directory, command_line, "model.checkpoint")
}

pub fn kill_after_next_save_to(directory: &TestDirectory, command_line: &str, checkpoint_name: &str) -> bool {
    let read_checkpoint = || fs::read(directory.path(checkpoint_name)).ok();
    let (previous_checkpoint, mut child) = (
        read_checkpoint(),
        directory.build_command(command_line).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap(),
    );
    while child.try_wait().unwrap().is_none()
        && (read_checkpoint().is_none() || read_checkpoint() == previous_checkpoint)
    {
        sleep(Duration::from_millis(10));
    }
    child.kill().unwrap();
    !child.wait().unwrap().success()
}

pub struct TestDirectory(pub TempDir);

impl TestDirectory {
    pub fn new() -> Self {
        let directory = tempfile::tempdir().unwrap();
        write_stripes(&directory.path().join("data/train"), 40, 1);
        write_stripes(&directory.path().join("data/test"), 15, 2);
        Self(directory)
    }

    pub fn build_command(&self, command_line: &str) -> Command {
        let mut command = create_command(self.0.path());
        command.args(command_line.split_whitespace());
        command
    }

    pub fn path(&self, file: &str) -> PathBuf {
        self.0.path().join(file)
    }

    pub fn run(&self, command_line: &str) -> Output {
        self.build_command(command_line).output().unwrap()
    }

    pub fn run_json(&self, command_line: &str) -> Value {
        parse_json_output(&self.run(&format!("{command_line} --json")), command_line)
    }

    pub fn read(&self, file: &str) -> Vec<u8> {
        fs::read(self.0.path().join(file)).unwrap()
    }

    pub fn write(&self, file: &str, bytes: &[u8]) {
        fs::write(self.0.path().join(file), bytes).unwrap();
    }

    pub fn assert_fails(&self, command_line: &str, expected_message: &str) {
        let message = parse_error_output(&self.run(command_line), command_line);
        assert!(message.contains(expected_message), "{command_line}: {message}");
    }

    pub fn read_tensor(&self, file: &str, name: &str) -> Vec<u8> {
        safetensors::SafeTensors::deserialize(&self.read(file)).unwrap().tensor(name).unwrap().data().to_vec()
    }
}
