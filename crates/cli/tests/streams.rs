//! Video, standard input and `degrade --size`, tested through the command-line binary.

mod common;

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::process::{Command, Output, Stdio};

use common::{IMAGE_SIZE, SMALL_NET, TestDirectory, parse_error_output, parse_json_output};
use serde_json::{Value, json};

fn create_trained_directory() -> TestDirectory {
    let directory = TestDirectory::new();
    directory.run_json(&format!("train data -o model --net {SMALL_NET} --epochs 1 --threads 1"));
    directory
}

/// Returns the label and the probability of each line.
fn parse_predictions(output: &Output) -> Vec<(Value, f64)> {
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8_lossy(&output.stdout).lines().map(parse_prediction).collect()
}

fn parse_prediction(line: &str) -> (Value, f64) {
    let prediction: Value = serde_json::from_str(line).unwrap();
    (prediction["label"].clone(), prediction["probability"].as_f64().unwrap())
}

#[track_caller]
fn assert_same_predictions(actual: &[(Value, f64)], expected: &[(Value, f64)]) {
    let is_same = |(left, right): (&(Value, f64), &(Value, f64))| left.0 == right.0 && (left.1 - right.1).abs() < 1e-4;
    assert!(actual.len() == expected.len() && actual.iter().zip(expected).all(is_same), "{actual:?} {expected:?}");
}

fn run_tool(directory: &TestDirectory, command_line: &str) {
    let mut words = command_line.split_whitespace();
    let status = Command::new(words.next().unwrap()).args(words).current_dir(&directory.0).status().unwrap();
    assert!(status.success(), "{command_line}");
}

#[test]
fn predict_prints_each_frame_before_the_next_arrives() {
    let directory = create_trained_directory();
    for flags in ["--raw 12x12:gray", ""] {
        let mut command = directory.build_command(&format!("predict model - --json {flags}"));
        let mut process = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let (mut input, mut lines) =
            (process.stdin.take().unwrap(), BufReader::new(process.stdout.take().unwrap()).lines());
        let mut encoded = Vec::new();
        for file in ["data/test/across/0.pgm", "data/test/down/0.pgm"] {
            let bytes = directory.read(file);
            let pixels = &bytes[bytes.len() - IMAGE_SIZE * IMAGE_SIZE..];
            encoded = if flags.is_empty() { format!("ready\r\n{pixels:?}\r\n").into_bytes() } else { pixels.into() };
            input.write_all(&encoded).unwrap();
            let expected = parse_predictions(&directory.run(&format!("predict model {file} --json")));
            assert_same_predictions(&[parse_prediction(&lines.next().unwrap().unwrap())], &expected);
        }
        // Closing the output ends the command, although its input is endless.
        drop(lines);
        while input.write_all(&encoded).is_ok() {}
        assert!(process.wait().unwrap().success());
    }
}

#[test]
fn video_without_ffmpeg_names_the_program() {
    let directory = create_trained_directory();
    directory.write("clip.mp4", b"");
    let output = directory.build_command("predict model clip.mp4").env("PATH", "").output().unwrap();
    assert!(parse_error_output(&output, "predict").contains("needs ffmpeg"));
}

#[test]
#[ignore = "needs ffmpeg"]
fn video_frames_equal_their_images() {
    let directory = create_trained_directory();
    let files = Vec::from_iter((0..15).map(|index| format!("data/test/down/{index}.pgm"))).join(" ");
    let expected = parse_predictions(&directory.run(&format!("predict model {files} --json")));
    run_tool(&directory, "ffmpeg -v error -framerate 10 -i data/test/down/%d.pgm -c:v ffv1 clip.mkv");
    for name in ["-i.mkv", "concat:%d$HOME;'.mkv"] {
        directory.write(name, &directory.read("clip.mkv"));
        assert_same_predictions(
            &parse_predictions(&directory.run(&format!("predict --json model -- {name}"))),
            &expected,
        );
    }
    let mut command = directory.build_command("predict model - --json --fps 2");
    let output = command.stdin(fs::File::open(directory.path("clip.mkv")).unwrap()).output().unwrap();
    assert_same_predictions(&parse_predictions(&output), &Vec::from_iter(expected.iter().step_by(5).cloned()));

    let bytes = directory.read("clip.mkv");
    directory.write("cut.mkv", &bytes[..bytes.len() * 3 / 4]);
    directory.assert_fails("predict model cut.mkv", "cannot be decoded completely");
    directory.write("playlist.mp4", b"ffconcat version 1.0\nfile clip.mkv\n");
    directory.assert_fails("predict model playlist.mp4", "it is a playlist");
    directory.write("huge.y4m", b"YUV4MPEG2 W16000 H16000 F1:1 Cmono\nFRAME\n");
    directory.assert_fails("predict model huge.y4m", "cannot be decoded completely");
}

#[test]
#[ignore = "needs ffmpeg"]
fn video_clips_in_class_directories_are_sampled() {
    let directory = TestDirectory::new();
    for (class, clip, muxer) in [("across", "clip.mp4", "mp4"), ("down", "clip.mjpeg", "mpjpeg")] {
        fs::create_dir_all(directory.path("clips").join(class)).unwrap();
        run_tool(&directory, &format!("ffmpeg -v error -i data/train/{class}/%d.pgm -f {muxer} clips/{class}/{clip}"));
    }
    // Each clip has 40 frames at 25 a second.
    for (flags, count) in [("", 8), ("--fps 1", 2), ("--fps 100", 40)] {
        let summary = directory.run_json(&format!("info clips {flags}"));
        assert_eq!((&summary["splits"][0]["class_counts"], &summary["skipped"]), (&json!([count, count]), &json!([])));
    }
}

#[test]
fn compressed_tar_leaves_nothing_in_the_cache() {
    let directory = TestDirectory::new();
    run_tool(&directory, "tar -czf data.tgz data");
    let run_info = || directory.build_command("info data.tgz --json").env("DIMSIGHT_CACHE", "cache").output().unwrap();
    assert_eq!(parse_json_output(&run_info(), "info")["splits"], directory.run_json("info data")["splits"]);
    let bytes = directory.read("data.tgz");
    directory.write("data.tgz", &bytes[..bytes.len() - 4]);
    assert!(parse_error_output(&run_info(), "info").contains("truncated or corrupt archive"));
    assert_eq!(fs::read_dir(directory.path("cache")).unwrap().count(), 0);
}

#[test]
fn degrade_with_size_writes_the_frames_that_eval_scores() {
    let (directory, chain) = (TestDirectory::new(), "blur:1,noise:40");
    directory.run_json(&format!("train data -o model --size 8x8 --net {SMALL_NET} --epochs 1 --threads 1"));
    assert_eq!(directory.run_json(&format!("degrade data --size 8x8 --degrade {chain} -o frames"))["written"], 110);
    let evaluate = |arguments: &str| {
        let mut result = directory.run_json(&format!("eval model {arguments}"))["results"][0].take();
        result.as_object_mut().unwrap().retain(|key, _| key != "degrade" && key != "without_near_copies");
        result
    };
    assert_eq!(evaluate("frames --degrade none"), evaluate(&format!("data --degrade {chain}")));
    assert!(directory.run_json("eval model frames/train --degrade none")["left_out"].as_u64().unwrap() >= 70);
    directory.run_json(&format!("degrade data/test/down/3.pgm --size 8x8 --degrade {chain} -o single.png"));
    let read_frame = |file| dimsight::frame::Frame::read(directory.path(file)).unwrap();
    assert!(read_frame("single.png") == read_frame("frames/test/down/3.png"));
}

#[test]
fn degrade_keeps_any_class_name_inside_the_output() {
    let (directory, row) = (TestDirectory::new(), "9 ".repeat(16));
    directory.write("table.csv", format!("label,pixels\n../up,{row}\nplain,{row}").as_bytes());
    directory.run_json("degrade table.csv --degrade none -o frames");
    assert_eq!(directory.run_json("info frames")["classes"], json!(["%2E.%2Fup", "plain"]));
}
