//! Dataset handling, tested through the command-line binary.

mod common;

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::path::{Path, PathBuf};
use std::process::{Command, Output};

use common::{SMALL_NET, TestDirectory};
use dimsight::frame::{Frame, Levels, SampleType, Size};
use serde_json::json;

const SIZE: Size = Size::new(16, 16);

/// Returns noisy horizontal or vertical stripes. `contrast` is from 0 to 100.
fn create_stripes(size: Size, is_horizontal: bool, contrast: f32, seed: usize) -> Frame {
    let get_noise = |index: usize| f32::from(dimsight::random::hash_label(&format!("{seed} {index}")) as u8) / 2.0;
    let is_bright =
        |index: usize| ((if is_horizontal { index / size.width } else { index % size.width }) + seed) % 8 < 4;
    let values = (0..size.pixel_count())
        .map(|index| (contrast * f32::from(is_bright(index)) + get_noise(index)).round())
        .collect();
    Frame { size, channels: 1, values, ..Frame::default() }
}

impl TestDirectory {
    fn empty() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    /// Returns the path of `name`, and creates its parent directory.
    fn prepare_path(&self, name: &str) -> PathBuf {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        self.path(name)
    }

    fn write_nested(&self, name: &str, bytes: impl AsRef<[u8]>) {
        fs::write(self.prepare_path(name), bytes).unwrap();
    }

    /// Writes `counts` images to the classes `horizontal` and `vertical`, with seeds from `first_seed` on.
    fn add_images(
        &self,
        directory: &str,
        counts: [usize; 2],
        first_seed: usize,
        create_frame: impl Fn(bool, usize) -> Frame,
    ) {
        for seed in first_seed..first_seed + counts[0] + counts[1] {
            let is_horizontal = seed < first_seed + counts[0];
            let class = if is_horizontal { "horizontal" } else { "vertical" };
            create_frame(is_horizontal, seed)
                .write(self.prepare_path(&format!("{directory}/{class}/{seed}.png")))
                .unwrap();
        }
    }

    fn add_stripes(&self, directory: &str, counts: [usize; 2], first_seed: usize) {
        self.add_images(directory, counts, first_seed, |is_horizontal, seed| {
            create_stripes(SIZE, is_horizontal, 100.0, seed)
        });
    }

    /// Runs a command that must succeed, and returns its standard output and standard error.
    fn run_text(&self, line: &str) -> [String; 2] {
        let Output { status, stdout, stderr } = self.run(line);
        let texts = [stdout, stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        assert!(status.success(), "{line}: {}", texts[1]);
        texts
    }
}

#[track_caller]
fn assert_command_fails(command: &mut Command, expected_message: &str) {
    let output = command.output().unwrap();
    let message = String::from_utf8_lossy(&output.stderr);
    assert!(
        output.status.code() == Some(1) && message.lines().count() == 1 && message.contains(expected_message),
        "{message}"
    );
}

fn read_fixture(name: &str) -> Vec<u8> {
    fs::read(Path::new(env!("CARGO_MANIFEST_DIR")).join("../dimsight/tests/fixtures").join(name)).unwrap()
}

#[test]
fn commands_report_skipped_files_and_near_duplicates() {
    let project = TestDirectory::empty();
    project.add_stripes("data/Train", [10, 10], 0);
    project.add_stripes("data/valid", [1, 1], 50);
    project.add_stripes("data/Test", [3, 3], 100);
    project.add_images("data/Test", [2, 0], 0, |is_horizontal, seed| create_stripes(SIZE, is_horizontal, 104.0, seed));
    let jpeg = read_fixture("progressive.jpg");
    for split in ["Train", "Test"] {
        project.write_nested(&format!("data/{split}/vertical/cut.jpg"), &jpeg[..jpeg.len() / 2]);
    }
    let train = format!("train data -o model --net {SMALL_NET} --epochs 1");
    for (line, skipped) in [(train.as_str(), 2), ("eval model data", 1), ("info data", 2)] {
        let (json, [text, notes]) = (project.run_json(line), project.run_text(line));
        assert_eq!(json["skipped"].as_array().unwrap().len(), skipped, "{line}");
        assert_eq!(json.pointer("/splits/2").unwrap_or(&json)["near_copies"], 2, "{line}");
        assert_eq!(notes.matches("cut.jpg: cannot be decoded (the JPEG is truncated)").count(), skipped, "{notes}");
        let output = (text.replace(':', "") + &notes).split_whitespace().collect::<Vec<_>>().join(" ");
        for part in [&format!("skipped {skipped}"), "2 of 8 ", "21 train, 2 validation, 9 test"] {
            assert!(output.contains(part), "{part} in {output}");
        }
    }
    assert!(project.run_text(&train.replace("data", "data/Train"))[0].contains("Files skipped: 1."));
}

#[test]
fn info_summarizes_dataset_with_contact_sheet() {
    let project = TestDirectory::empty();
    project.add_stripes("data/train", [3, 0], 0);
    project.add_images("data/test", [0, 2], 10, |_, _| Frame {
        values: vec![7.0; 64],
        ..create_stripes(Size::new(8, 8), true, 0.0, 0)
    });
    let info = project.run_json("info data --sheet sheet.png");
    assert_eq!(
        (&info["classes"], &info["splits"][1]["class_counts"]),
        (&json!(["horizontal", "vertical"]), &json!([0, 2]))
    );
    assert_eq!(
        info["sizes"],
        json!([{ "width": 16, "height": 16, "count": 3 }, { "width": 8, "height": 8, "count": 2 }])
    );
    let sheet = Frame::read(project.path("sheet.png")).unwrap();
    let lower_half = &sheet.values[sheet.size.pixel_count() / 2..sheet.size.pixel_count()];
    assert_eq!(lower_half.iter().filter(|&&value| value == 7.0).count(), 2 * 96 * 96);
    project.assert_fails("info data --sheet data/train/horizontal/0.png", "replace an input");
}

#[test]
fn csv_class_names_are_escaped_and_images_are_protected() {
    let project = TestDirectory::empty();
    project.add_stripes("images", [12, 0], 0);
    let rows = (0..12).map(|index| format!("{index}.png,{}\n", ["<script>", "=1+1", "\"a,\"\"b\"\"\""][index % 3]));
    project.write_nested("labels.csv", "file,label\n".to_string() + &rows.collect::<String>() + "<img src=x>.png,=1+1");
    project.run_json(&format!("train labels.csv -o model --net {SMALL_NET} --epochs 1"));
    assert_eq!(project.run_json("info model")["classes"], json!(["<script>", "=1+1", "a,\"b\""]));
    project.run_json("eval model . --report page.html");
    let page = fs::read_to_string(project.path("page.html")).unwrap();
    assert!(["&lt;script&gt;", "=1+1", "a,&quot;b&quot;", "&lt;img src=x&gt;"].iter().all(|name| page.contains(name)));
    assert!(["<script", "\"b\"", "<img src=x"].iter().all(|name| !page.contains(name)));
    project.assert_fails("train labels.csv -o images/horizontal/0.png", "replace an input");
}

#[test]
fn predict_labels_each_frame_of_16_bit_array() {
    let project = TestDirectory::empty();
    project.write_nested("data/a/stack.npy", read_fixture("stack.npy"));
    let levels = Levels { sample: SampleType::U16, black: 0.0, white: 1.0 };
    let warm = Frame { levels, values: vec![7300.0; 8], ..create_stripes(Size::new(4, 2), true, 0.0, 0) };
    warm.write(project.prepare_path("data/b/warm.png")).unwrap();
    project.run_json("train data -o model --net dense:4 --epochs 1");
    assert_eq!(
        project.run_json("info model")["front_end"]["format"]["levels"],
        json!({ "sample": "u16", "black": 7000.0, "white": 7300.0 })
    );
    project.write_nested("frame.npy", read_fixture("frame.npy"));
    let [text, _] = project.run_text("predict model data/a frame.npy");
    let (files, predictions): (Vec<_>, Vec<_>) = text.lines().filter_map(|line| line.split_once('\t')).unzip();
    assert!(files.len() == 5 && files[2].ends_with("stack.npy#2") && files[4] == "frame.npy", "{text}");
    assert_eq!(predictions[2], predictions[4]);
}

#[test]
fn train_learns_minority_class_at_20_to_1_imbalance() {
    let project = TestDirectory::empty();
    let create_faint_stripes = |is_horizontal, seed| create_stripes(SIZE, is_horizontal, 22.0, seed);
    project.add_images("data/train", [600, 30], 0, create_faint_stripes);
    project.add_images("data/test", [200, 50], 1000, create_faint_stripes);
    let score = &project.run_json(&format!("train data -o model --net {SMALL_NET} --epochs 8"))["results"][0];
    assert!(score["classes"][1]["recall"].as_f64().unwrap() > 70.0, "{score}");
    assert!(score["balanced_accuracy"].as_f64().unwrap() > 80.0 && score["majority_guess"] == 80.0, "{score}");
}

#[test]
fn train_evaluates_every_image_near_batch_size() {
    for (size, train, test) in [(Size::new(32, 24), 3, 257), (Size::new(8, 8), 33, 1)] {
        let project = TestDirectory::empty();
        for (split, counts, first_seed) in
            [("train", [train - 1, 1], 0), ("val", [1, 1], 100), ("test", [test, 0], 200)]
        {
            project.add_images(&format!("data/{split}"), counts, first_seed, |is_horizontal, seed| {
                create_stripes(size, is_horizontal, 100.0, seed)
            });
        }
        assert_eq!(project.run_json("train data -o model --batch 32 --epochs 2")["results"][0]["count"], test);
    }
}

#[test]
fn eval_excludes_training_images_of_small_dataset() {
    let project = TestDirectory::empty();
    project.add_stripes("data", [30, 30], 0);
    project.run_json(&format!("train data -o model --net {SMALL_NET}"));
    project.add_stripes("data", [20, 20], 100);
    let scored = project.run_json("eval model data");
    assert_eq!((&scored["left_out"], &scored["results"][0]["count"]), (&54.into(), &46.into()));
    assert!(scored["results"][0]["top1"].as_f64().unwrap() > 95.0, "{scored}");
}

#[test]
fn calibration_error_is_bounded_on_unlearnable_labels() {
    let project = TestDirectory::empty();
    // The labels are independent of the images, so they can only be memorized.
    project.add_images("data", [200, 200], 0, |_, seed| create_stripes(SIZE, true, 0.0, seed));
    project.add_stripes("unknown", [40, 0], 1000);
    project.add_images("new", [100, 100], 2000, |_, seed| create_stripes(SIZE, true, 0.0, seed));
    project.run_json("train data -o model --net dense:64,relu --epochs 30");
    assert!(project.run_json("eval model new")["results"][0]["calibration_error"].as_f64().unwrap() < 15.0);
    let [text, _] = project.run_text("predict model unknown");
    let confident = text.lines().filter(|line| line.rsplit('\t').next().unwrap().parse::<f32>().unwrap() > 0.9);
    assert_eq!((text.lines().count(), confident.count()), (40, 0));
}

#[test]
fn eval_of_low_resolution_frames_equals_simulated_downsampling() {
    let project = TestDirectory::empty();
    let create_large_stripes = |is_horizontal, seed| create_stripes(Size::new(32, 32), is_horizontal, 10.0, seed);
    project.add_images("data/train", [30, 30], 0, create_large_stripes);
    project.add_images("data/test", [20, 20], 100, create_large_stripes);
    project.add_images("sensor", [20, 20], 100, |is_horizontal, seed| {
        create_large_stripes(is_horizontal, seed).resize(SIZE)
    });
    let simulated = project.run_json("train data -o model --degrade downsample:2 --epochs 2");
    let real = project.run_json("eval model sensor --degrade none");
    for metric in ["classes", "calibration_error"] {
        assert_eq!(real["results"][0][metric], simulated["results"][0][metric]);
    }
}

#[test]
fn inpainting_preserves_saturated_regions() {
    let project = TestDirectory::empty();
    project.add_images("data", [30, 30], 0, |is_horizontal, seed| {
        create_stripes(Size::new(4, 4), is_horizontal, 100.0, seed).resize(SIZE)
    });
    project.run_json(&format!("train data -o model --net {SMALL_NET} --degrade salt-pepper:0.3 --epochs 1"));
    let mut preprocessor =
        dimsight::model::Model::read(project.path("model")).unwrap().description().preprocessor.clone();
    preprocessor.ops.truncate(1);
    let create_frame = |values: Vec<f32>| Frame { values, ..create_stripes(SIZE, true, 0.0, 0) };
    let create_patch_values = |inside: f32, outside: f32| {
        (0..256).map(|index| if index % 16 < 6 && index / 16 < 6 { inside } else { outside }).collect()
    };
    for frame in [vec![0.0; 256], vec![255.0; 256], create_patch_values(40.0, 0.0), create_patch_values(255.0, 90.0)]
        .map(create_frame)
    {
        assert_eq!(preprocessor.apply(frame.clone()).values, frame.values);
    }
    let stuck =
        create_frame((0..256).map(|index| if [35, 105, 200].contains(&index) { 255.0 } else { 90.0 }).collect());
    assert_eq!(preprocessor.apply(stuck).values, [90.0; 256]);
}

#[test]
fn public_dataset_is_downloaded_unless_cached_or_local() {
    let (project, listener) = (TestDirectory::empty(), TcpListener::bind("127.0.0.1:0").unwrap());
    let mirror = format!("http://{}", listener.local_addr().unwrap());
    let server = std::thread::spawn(move || {
        // The client downloads the file a second time after a checksum mismatch.
        [(); 2].map(|()| {
            let (mut stream, _) = listener.accept().unwrap();
            let mut lines = BufReader::new(&stream).lines().map_while(Result::ok).take_while(|line| !line.is_empty());
            let request_line = lines.next().unwrap();
            lines.for_each(drop);
            stream.write_all(b"HTTP/1.1 200 OK\r\nContent-Length: 5\r\n\r\nwrong").unwrap();
            request_line
        })
    });
    let build_info_command = || {
        let mut command = project.build_command("info svhn");
        command.env("DIMSIGHT_MIRROR", &mirror).env("DIMSIGHT_CACHE", "cache").env("NO_PROXY", "*");
        command
    };
    assert_command_fails(&mut build_info_command(), "published checksum");
    assert_eq!(server.join().unwrap(), ["GET /svhn/train_32x32.mat HTTP/1.1"; 2]);
    assert_eq!(fs::read_dir(project.path("cache/svhn")).unwrap().count(), 0);
    ["train", "test"].iter().for_each(|split| {
        project.write_nested(&format!("cache/svhn/{split}_32x32.mat"), read_fixture("svhn-plain.mat"))
    });
    assert!(String::from_utf8_lossy(&build_info_command().output().unwrap().stdout).contains("SVHN .mat: train, test"));
    project.add_stripes("svhn", [1, 1], 0);
    assert!(String::from_utf8_lossy(&build_info_command().output().unwrap().stdout).contains("a directory for each"));
}

#[test]
fn completions_and_help_examples_cover_commands() {
    let project = TestDirectory::empty();
    assert!(
        ["bash", "zsh", "fish"]
            .iter()
            .all(|shell| project.run_text(&format!("completions {shell}"))[0].contains("pretrain-degrade"))
    );
    let [help, _] = project.run_text("--help");
    let commands =
        help.lines().skip_while(|line| *line != "Commands:").skip(1).map_while(|line| line.split_whitespace().next());
    let commands: Vec<_> = commands.filter(|&command| command != "help").collect();
    assert!(commands.len() > 7, "{help}");
    for command in commands {
        assert!(
            project.run_text(&format!("{command} --help"))[0].contains(&format!("\n  dimsight {command}")),
            "{command}"
        );
    }
}

#[test]
fn study_accepts_any_supported_text_encoding() {
    let project = TestDirectory::empty();
    project.add_stripes("data", [3, 3], 0);
    let clean = "title = 'Crème brûlée'\n[[run]]\nnet = 'dense:2'\nmethod = 'scratch'\n";
    let run_study = |bytes: Vec<u8>| {
        project.write_nested("study.toml", bytes);
        project.run_text("study study.toml --data data -o out --no-train")
    };
    let expected = run_study(clean.into());
    assert!(expected[0].contains("Crème brûlée"));
    for bytes in [
        format!("\u{feff}{}", clean.replace('\n', "\r\n\r\n")).into(),
        clean.replace('\n', "\r").replace(" =", "\u{a0}=").replace("scratch", "Scratch").into(),
        format!("\u{feff}{clean}").encode_utf16().flat_map(u16::to_le_bytes).collect(),
    ] {
        assert_eq!(run_study(bytes), expected);
    }
}

#[test]
#[cfg(target_os = "linux")]
fn oversized_headers_are_rejected_under_memory_limit() {
    let project = TestDirectory::empty();
    project.add_stripes("data", [3, 3], 0);
    project.run_json("train data -o model --net globalavg --epochs 1");
    let replace_bytes = |bytes: &[u8], pattern: &[u8], replacement: &[u8]| {
        let index = bytes.windows(pattern.len()).position(|window| window == pattern).unwrap();
        [&bytes[..index], replacement, &bytes[index + pattern.len()..]].concat()
    };
    // The checksum of format 3 does not cover the metadata, so the declared size can be changed.
    let model = include_bytes!("fixtures/version-3/float.safetensors");
    let mut huge = replace_bytes(model, br#"12,\"height\":12"#, br#"4000,\"height\":4000"#);
    huge[..8].copy_from_slice(&(u64::from_le_bytes(model[..8].try_into().unwrap()) + 4).to_le_bytes());
    project.write_nested("huge-model", huge);
    project.write_nested("huge.ppm", "P6 10900 10900 65535 x");
    project.write_nested(
        "huge.npy",
        replace_bytes(&read_fixture("stack.npy"), b"(4, 2, 4), }         ", b"(4000000000, 2, 4), }"),
    );
    project.write_nested(
        "huge.parquet",
        replace_bytes(
            &read_fixture("snappy.parquet"),
            b"\x15\x04\x15\x20\x15",
            b"\x15\x04\x15\xfe\xff\xff\xff\x0f\x15",
        ),
    );
    for (line, expected_message) in [
        ("predict huge-model data", "more than is available"),
        ("predict model huge.ppm", "more than is available"),
        ("predict model huge.npy", "too short"),
        ("info huge.parquet", "declared size exceeds"),
        ("train data -o other --size 10000x10000 --color rgb", "smaller --size"),
    ] {
        let mut capped = Command::new("sh");
        let script = format!("ulimit -v 1000000; exec \"$0\" {line} --threads 1");
        assert_command_fails(
            capped.current_dir(&project.0).args(["-c", &script, env!("CARGO_BIN_EXE_dimsight")]),
            expected_message,
        );
    }
}

#[test]
fn predict_labels_recordings_beside_images_and_counts_ignored_files() {
    let project = TestDirectory::empty();
    project.add_stripes("data", [3, 3], 0);
    project.write_nested("data/vertical/frame.dat", "");
    assert!(project.run_text("info data --json")[0].contains(r#""ignored":{".dat":1}"#));
    project.run_text("train data --net dense:2 --epochs 1 -o model");
    let header = b"\x93NUMPY\x01\x00\x3d\x00{'descr': '|u1', 'fortran_order': False, 'shape': (2, 8, 8)}\n";
    project.write_nested("data/recording.npy", [&header[..], &[9; 128]].concat());
    let [stdout, stderr] = project.run_text("predict model data");
    assert!(stdout.lines().count() == 8 && stdout.contains("recording.npy#1"), "{stdout}");
    assert!(stderr.contains("1 .dat"), "{stderr}");
}
