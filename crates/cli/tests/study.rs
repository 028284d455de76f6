//! Tests of `dimsight study`.

mod common;

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use common::{parse_error_output, parse_json_output, run_single_threaded};
use serde_json::Value;
use tempfile::TempDir;

const DEFAULTS: &str = "[defaults]\nnet = 'conv:4:3,relu,conv:4:3,relu'\nepochs = 2\nbatch = 8\n";
const GRID: &str = "[[run]]\ndegrade = ['none', 'noise:40']\nseed = [0, 1]\n";

/// A temporary directory whose `data` contains dark and light images.
struct StudyFixture(TempDir);

impl StudyFixture {
    fn new(splits: &[&str]) -> Self {
        let fixture = Self(TempDir::new().unwrap());
        let mut state = 1u32;
        for (split, (class, brightness)) in
            splits.iter().flat_map(|split| [("dark", 0), ("light", 60)].map(|class| (split, class)))
        {
            for index in 0..20 {
                let mut image = b"P5 8 8 255\n".to_vec();
                image.extend((0..64).map(|_| {
                    state = state.wrapping_mul(1_664_525).wrapping_add(1_013_904_223);
                    brightness + (state >> 25) as u8
                }));
                fixture.write(&format!("data/{split}/{class}/{index}.pgm"), image);
            }
        }
        fixture
    }

    fn path(&self) -> &Path {
        self.0.path()
    }

    fn write(&self, name: &str, bytes: impl AsRef<[u8]>) {
        let path = self.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, bytes).unwrap();
    }

    fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path().join(name)).unwrap()
    }

    fn run_json(&self, command_line: &str) -> Value {
        parse_json_output(&run_single_threaded(self.path(), command_line), command_line)
    }

    fn run_expecting_error(&self, command_line: &str) -> String {
        parse_error_output(&run_single_threaded(self.path(), command_line), command_line)
    }

    fn run_study(&self, text: &str) -> Value {
        self.write("s.toml", format!("{DEFAULTS}{text}"));
        self.run_json("study s.toml --data data -o out")
    }

    fn list_files(&self, directory: &str) -> BTreeSet<String> {
        let entries = fs::read_dir(self.path().join(directory)).unwrap().map(Result::unwrap);
        entries.filter(|entry| entry.path().is_file()).map(|entry| entry.file_name().into_string().unwrap()).collect()
    }
}

#[test]
fn study_run_matches_train_accuracy() {
    let fixture = StudyFixture::new(&["train", "test"]);
    let study = fixture.run_study("[[run]]\ndegrade = 'noise:200'\nmethod = 'joint'");
    let flags = "--net conv:4:3,relu,conv:4:3,relu --epochs 2 --batch 8 --degrade noise:200 --method joint";
    assert_eq!(study["rows"][0]["top1"]["mean"], fixture.run_json(&format!("train data -o model {flags}"))["top1"]);
    assert_eq!((&study["split"], &study["scored_images"]), (&"test".into(), &40.into()));
    assert_eq!(Vec::from_iter(fixture.list_files("out")), ["s-top1.svg", "s-top5.svg", "s.csv", "s.md"]);
}

#[test]
fn study_trains_only_uncached_runs() {
    let fixture = StudyFixture::new(&["train", "test"]);
    assert_eq!(fixture.run_study(GRID)["trained"], 4);
    let table = fixture.read("out/s.md");
    assert!(table.contains(" ± "), "{table}");
    let runs = Vec::from_iter(fixture.list_files("out/runs"));
    fs::remove_file(fixture.path().join("out/runs").join(&runs[0])).unwrap();
    fixture.write(&format!("out/runs/{}", runs[1]), "{\"status\": \"fini");
    assert_eq!(fixture.run_study(GRID)["trained"], 2);
    assert_eq!(fixture.read("out/s.md"), table);

    assert_eq!(fixture.run_study("[[run]]\nlabel = 'HQ'\nmethod = 'scratch'\nrecipe = 'modern'")["trained"], 0);
    fs::rename(fixture.path().join("data"), fixture.path().join("moved")).unwrap();
    assert_eq!(fixture.run_json("study s.toml --data moved -o out")["trained"], 0);
}

#[test]
fn cache_misses_after_settings_pixels_or_labels_change() {
    let fixture = StudyFixture::new(&["train", "test"]);
    for setting in ["", "epochs = 1", "batch = 4", "recipe = 'paper'", "seed = 7", "method = 'frozen'"] {
        assert_eq!(fixture.run_study(&format!("[[run]]\n{setting}"))["trained"], 1, "{setting}");
    }
    fixture.write("data/train/dark/0.pgm", [&b"P5 8 8 255\n"[..], &[9; 64]].concat());
    assert_eq!(fixture.run_study("[[run]]")["trained"], 1);
    fs::rename(fixture.path().join("data/test/dark/9.pgm"), fixture.path().join("data/test/light/+.pgm")).unwrap();
    assert_eq!(fixture.run_study("[[run]]")["trained"], 1);
}

#[test]
fn shards_write_disjoint_files_that_merge_by_copying() {
    let fixture = StudyFixture::new(&["train", "test"]);
    fixture.write("s.toml", format!("{DEFAULTS}{GRID}"));
    assert_eq!(fixture.run_json("study s.toml --data data -o a --shard 1/2")["trained"], 2);
    assert_eq!(fixture.run_json("study s.toml --data data -o b --shard 2/2")["trained"], 2);
    assert!(
        fixture.list_files("a").is_disjoint(&fixture.list_files("b"))
            && fixture.list_files("a/runs").is_disjoint(&fixture.list_files("b/runs"))
    );
    assert!(fixture.read("a/s.shard-1-of-2.md").contains("| 1 (1 missing) |"));
    for file in fixture.list_files("b/runs") {
        fixture.write(&format!("a/runs/{file}"), fixture.read(&format!("b/runs/{file}")));
    }
    assert_eq!(fixture.run_json("study s.toml --data data -o a")["trained"], 0);
    assert!(!fixture.read("a/s.md").contains("missing"));
    for shard in ["0/2", "3/2", "1/0", "1"] {
        assert!(
            fixture
                .run_expecting_error(&format!("study s.toml --data data -o a --shard {shard}"))
                .contains("from 1 to N")
        );
    }
}

#[test]
fn study_continues_after_caching_diverged_run() {
    let fixture = StudyFixture::new(&["train", "test"]);
    let net = "upsample:8,dense:50,dense:50,dense:50";
    let text =
        format!("[[run]]\nnet = '{net}'\ndegrade = 'noise:255'\nrecipe = 'paper'\nbatch = 1\nepochs = 9\n[[run]]");
    let rows = &fixture.run_study(&text)["rows"];
    assert_eq!([0, 1].map(|row| &rows[row]["runs"][0]["outcome"]["status"]), ["diverged", "finished"]);
    assert!(fixture.read("out/s.md").contains("| 0 (1 diverged) | diverged |"));
    assert_eq!(fixture.run_study(&text)["trained"], 0);
}

#[test]
fn study_file_errors_report_line_number_before_training() {
    let fixture = StudyFixture::new(&["train", "test"]);
    for (setting, line_number, expected_message) in [
        ("epoch = 3", 7, "unknown field `epoch`"),
        ("degrade = ['blur:1', 'smog:2']", 7, "invalid degradation 'smog:2'"),
        ("method = 'jiont'", 7, "`joint`"),
        ("seed = []", 7, "empty"),
        ("seed = [1, 1]", 7, "twice"),
        ("seed = -1", 7, "-1"),
        ("time = 'soon'", 7, "number"),
        ("batch = 0", 6, "at least 1"),
        ("degrade = 'blur:3'\npretrain-degrade = 'blur:1'", 6, "milder"),
        ("method = 'scratch'\npretrain-epochs = 1", 6, "does not pre-train"),
        ("pretrain-layers = 5", 6, "cannot pre-train 5"),
        ("paper = { top1 = 50 }", 6, "[paper]"),
    ] {
        fixture.write("s.toml", format!("{DEFAULTS}[[run]]\n[[run]]\n{setting}"));
        let error = fixture.run_expecting_error("study s.toml --data data -o out");
        assert!(
            error.contains(&format!("s.toml: line {line_number}: ")) && error.contains(expected_message),
            "{error}"
        );
    }
    assert!(fixture.run_expecting_error("study table6 --data data -o out").contains("table1, table2"));
    assert!(!fixture.path().join("out").exists());
}

#[test]
fn labels_are_escaped_in_every_output() {
    let fixture = StudyFixture::new(&["train", "test"]);
    fixture.run_study("[[run]]\nlabel = '=1+1'\n[[run]]\nlabel = 'a,\"b\"'\n[[run]]\nlabel = '<b>|'");
    let csv = fixture.read("out/s.csv");
    assert!(csv.contains("\n'=1+1,") && csv.contains("\n\"a,\"\"b\"\"\","), "{csv}");
    assert!(fixture.read("out/s.md").contains(r"| \<b\>\| |"));
    assert!(fixture.read("out/s-top1.svg").contains(">&lt;b&gt;|<"));
}

#[test]
fn published_metrics_are_shown_only_for_matching_data() {
    let fixture = StudyFixture::new(&["train", "test"]);
    let run = "[[run]]\npaper = { top1 = 12.34 }\n[paper]\nsource = 'Someone'\n";
    for (paper_keys, is_shown) in [
        ("classes = ['dark', 'light']\nsize = '8x8'\ncolor = 'gray'\nleast-images = 40", true),
        ("classes = ['cat', 'dog']", false),
        ("size = '32x32'", false),
        ("color = 'rgb'", false),
        ("layout = 'IDX'", false),
        ("least-images = 41", false),
    ] {
        fixture.run_study(&format!("{run}{paper_keys}"));
        for file in ["out/s.md", "out/s.csv"] {
            assert_eq!(fixture.read(file).contains("12.34"), is_shown, "{paper_keys}");
        }
    }
}

#[test]
fn built_in_study_accepts_data_without_splits() {
    let fixture = StudyFixture::new(&["."]);
    assert_eq!(fixture.run_json("study table2 --data data -o out --no-train")["split"], "validation");
    let table = fixture.read("out/table2.md");
    assert!(table.contains("no test split") && table.contains("| 0 (3 missing) | missing |"), "{table}");
    assert!(table.contains("are excluded") && !table.contains("67.43"), "{table}");
}

#[test]
fn eval_degrade_gives_a_matrix_and_rescores_kept_models() {
    let fixture = StudyFixture::new(&["train", "test"]);
    let run_study = |chains: &str| {
        fixture.write("grid.toml", format!("keep-models = true\neval-degrade = [{chains}]\n{DEFAULTS}{GRID}"));
        fixture.run_json("study grid.toml --data data -o matrix")
    };
    let summary = run_study("'none', 'noise:40'");
    let (rows, first_run) = (&summary["rows"], &summary["rows"][0]["runs"][0]);
    assert_eq!([&rows[0]["eval_top1"][0], &rows[1]["eval_top1"][1]], [&rows[0]["top1"], &rows[1]["top1"]]);

    let extended = run_study("'none', 'noise:40', 'noise:120'");
    let outcome = &extended["rows"][0]["runs"][0]["outcome"];
    let expected = fixture.run_json(&format!("eval {} data --degrade noise:120", first_run["model"].as_str().unwrap()));
    assert_eq!(outcome["eval_scores"][2]["top1"], expected["results"][0]["top1"]);
    assert_eq!(outcome["seconds"], first_run["outcome"]["seconds"], "the run was trained again");
    assert!(fixture.read("matrix/grid.md").contains("| Top-1 under | none | noise:40 | noise:120 |"));
    assert_eq!(fixture.read("matrix/grid-matrix.csv").lines().count(), 1 + 4 * 3);
    assert_eq!(fixture.read("matrix/grid-severity-noise.svg").matches("<circle").count(), 2 * 3);
    assert_eq!(run_study("'noise:120'")["trained"], 0);
}
