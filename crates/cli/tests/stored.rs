//! Tests of checkpoints, and of failed writes of a model.

mod common;

use std::fs;
use std::thread::sleep;
use std::time::{Duration, Instant};

use common::*;

#[test]
fn resume_after_kill_gives_identical_model() {
    let frozen_flags = format!("--net {SMALL_NET},dropout:0.2 --degrade noise:20 --method frozen --pretrain-epochs");
    for flags in [frozen_flags.as_str(), "--task restore --gradient 3 --net conv:8:3,norm,relu --seed"] {
        // The epoch count doubles until the run is long enough to write several checkpoints on this machine.
        for epochs in (8..).map(|exponent| 1 << exponent) {
            let (directory, mut kill_count) = (TestDirectory::new(), 0);
            let command_line = format!("train data --threads 1 {flags} {epochs} --epochs {epochs}");
            while kill_after_next_save(&directory, &format!("{command_line} -o model --resume")) {
                kill_count += 1;
            }
            if kill_count >= 3 {
                directory.run_json(&format!("{command_line} -o uninterrupted"));
                assert!(directory.read("model") == directory.read("uninterrupted"), "{command_line}");
                assert!(!directory.path("model.checkpoint").exists());
                break;
            }
        }
    }
}

#[test]
fn resume_rejects_mismatched_checkpoint() {
    let (directory, command_line) = (TestDirectory::new(), "train data -o model --epochs 1000000 --resume");
    assert!(kill_after_next_save(&directory, command_line));
    directory.assert_fails(
        &format!("{command_line} --degrade blur:1"),
        "model.checkpoint: the checkpoint is from other settings",
    );
    let mut bytes = directory.read("model.checkpoint");
    *bytes.last_mut().unwrap() ^= 1;
    directory.write("model.checkpoint", &bytes);
    directory.assert_fails(command_line, "is corrupt");
    write_stripes(&directory.path("data/train"), 40, 9);
    directory.assert_fails(command_line, "is from other data");
}

#[test]
fn train_preserves_non_checkpoint_file() {
    let (directory, command_line) = (TestDirectory::new(), "train data -o model --epochs 1000000 --resume");
    directory.write("model.checkpoint", b"notes");
    directory.assert_fails(command_line, "cannot be read");
    directory.run_json("train data -o model --epochs 1");
    assert_eq!(directory.read("model.checkpoint"), b"notes");
}

#[test]
fn concurrent_runs_resume_from_separate_checkpoints() {
    let directory = TestDirectory::new();
    let command_lines =
        [0, 1].map(|seed| format!("train data -o model --epochs 1000000 --threads 1 --quiet --seed {seed}"));
    let (names, children) = (
        ["model.checkpoint", "model.checkpoint.2"],
        command_lines.each_ref().map(|command_line| directory.build_command(command_line).spawn().unwrap()),
    );
    let deadline = Instant::now() + Duration::from_secs(120);
    while !directory.path(names[1]).exists() && Instant::now() < deadline {
        sleep(Duration::from_millis(10));
    }
    for mut child in children {
        child.kill().unwrap();
        child.wait().unwrap();
    }
    let checkpoints = names.map(|name| directory.read(name));
    directory.run_json("train data -o model --epochs 1");
    assert!(names.map(|name| directory.read(name)) == checkpoints);

    for (seed, command_line) in command_lines.iter().enumerate() {
        let is_first = String::from_utf8_lossy(&directory.read(names[0])).contains(&format!("seed: {seed}"));
        let (resumed_name, other_name) = if is_first { (names[0], names[1]) } else { (names[1], names[0]) };
        let expected = directory.read(other_name);
        assert!(kill_after_next_save_to(&directory, &format!("{command_line} --resume"), resumed_name));
        assert!(directory.read(other_name) == expected && !directory.path("model.checkpoint.3").exists());
    }
}

#[cfg(unix)]
#[test]
fn failed_write_preserves_earlier_model() {
    let directory = TestDirectory::new();
    directory.run_json("train data -o model --epochs 1");
    let expected_model = directory.read("model");
    let script = r#"trap "" XFSZ; ulimit -f 8; exec "$0" train data -o model --epochs 1 --seed 1"#;
    let mut shell = std::process::Command::new("sh");
    let output = shell.current_dir(&directory.0).args(["-c", script, env!("CARGO_BIN_EXE_dimsight")]).output().unwrap();
    assert_eq!((output.status.code(), directory.read("model")), (Some(1), expected_model));
    assert_eq!(fs::read_dir(&directory.0).unwrap().count(), 2);
}
