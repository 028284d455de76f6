//! Command tests of gradient files, restorers and depth.

mod common;

use std::fs;

use common::*;
use dimsight::frame::{Color, Format, Frame, Levels, SampleType, Size};
use dimsight::image_io::find_images;

#[test]
fn lossless_tree_round_trips_without_replacing_other_files() {
    let directory = TestDirectory::new();
    let original = Frame::read(directory.path("data/test/down/3.pgm")).unwrap();
    original.write(directory.path("data/test/down/3.tif")).unwrap();
    let encoded = directory.run_json("encode data/test -o full --gradient full");
    let byte_count: u64 =
        find_images(directory.path("full")).unwrap().0.iter().map(|file| file.metadata().unwrap().len()).sum();
    assert_eq!(encoded["bits_per_pixel"], 8.0 * byte_count as f64 / (31 * IMAGE_SIZE * IMAGE_SIZE) as f64);
    for _ in 0..2 {
        assert_eq!(directory.run_json("decode full -o decoded")["written"], 31);
    }
    for name in ["decoded/down/3.png", "decoded/down/3.tif.png"] {
        assert_eq!(Frame::read(directory.path(name)).unwrap(), original);
    }
    directory.write("decoded/down/4.png", b"user data");
    directory.assert_fails("decode full -o decoded", "is not an image that dimsight wrote");
    assert_eq!(directory.read("decoded/down/4.png"), b"user data");
}

#[test]
fn quantized_file_is_described_rendered_and_validated() {
    let directory = TestDirectory::new();
    directory.run_json("encode data/test/down/3.pgm -o one.dsg --threshold 9,30 --anchors off");
    assert_eq!(
        directory.run_json("info one.dsg")["coding"],
        serde_json::json!({ "quantizer": "5:9,30", "anchors": false })
    );
    directory.run_json("decode one.dsg --levels -o levels.png");
    let rendered = Frame::read(directory.path("levels.png")).unwrap().values;
    assert!(rendered.iter().all(|value| [0.0, 64.0, 128.0, 191.0, 255.0].contains(value)));
    directory.write("truncated.dsg", &directory.read("one.dsg")[..30]);
    for (command_line, expected_message) in [
        ("decode truncated.dsg -o x.png", "truncated.dsg: the gradient file is corrupt"),
        ("decode levels.png -o x.png", "not a gradient file"),
        ("decode one.dsg -o one.dsg", "would replace an input"),
        ("encode one.dsg -o again.dsg", "holds gradient levels"),
        ("encode levels.png -o x.dsg --gradient 5 --threshold 40,10", "two in increasing order"),
    ] {
        directory.assert_fails(command_line, expected_message);
    }
}

#[test]
fn model_accepts_only_gradient_files_that_match_its_input() {
    let directory = TestDirectory::new();
    for flags in ["-o levels", "-o coarse --threshold 50", "-o small --size 8x8"] {
        directory.run_json(&format!("encode data {flags}"));
    }
    directory.run_json("train data -o from-images --gradient 3 --epochs 10");
    assert!(directory.run_json("train levels -o from-files --epochs 10")["top1"].as_f64().unwrap() > 80.0);
    for model in ["from-images", "from-files"] {
        let predict_probability = |file| directory.run_json(&format!("predict {model} {file}"))["probability"].clone();
        assert_eq!(predict_probability("data/test/down/3.pgm"), predict_probability("levels/test/down/3.dsg"));
        let evaluate_data = |data| directory.run_json(&format!("eval {model} {data} --report page.html"));
        // Frames whose pixels differ may be near-duplicates as levels.
        let [from_pixels, from_levels] = ["data", "levels"].map(|data| {
            let mut result = evaluate_data(data)["results"][0].take();
            result.as_object_mut().unwrap().remove("without_near_copies");
            result
        });
        assert_eq!(from_pixels, from_levels);
        assert_eq!(evaluate_data("data/train")["left_out"], evaluate_data("levels/train")["left_out"]);
    }
    directory.run_json("train data -o pixel-model --epochs 1");
    for (command_line, expected_message) in [
        ("predict from-files coarse/test/down/3.dsg", "gradient 3:50, where gradient 3:28 is expected"),
        ("eval from-images small", "--size 12x12"),
        ("eval pixel-model levels", "the model takes pixels"),
        ("eval from-files levels --degrade blur:1", "cannot be degraded"),
        ("train levels -o x --gradient 5", "the files hold gradient 3:28"),
    ] {
        directory.assert_fails(command_line, expected_message);
    }
}

#[test]
fn restorer_trained_on_unlabeled_images_improves_psnr() {
    let directory = TestDirectory::new();
    directory.run_json("train data/train/down --task restore --degrade occlude:0.1 --epochs 150 -o restorer");
    let metrics = &directory.run_json("eval restorer data/test/down --report page.html")["results"][0];
    assert!(metrics["psnr"].as_f64().unwrap() > metrics["unrestored_psnr"].as_f64().unwrap() + 1.0, "{metrics}");
    assert_eq!(String::from_utf8(directory.read("page.html")).unwrap().matches("<img").count(), 21);
    assert_eq!(directory.run_json("eval restorer data/train/down")["left_out"], 36);
    assert_eq!(directory.run_json("restore restorer data/test -o restored")["written"], 30);

    directory
        .run_json("train data --task restore --gradient 5 --anchors off --net paper-restore:5:3:4 --epochs 1 -o paper");
    assert_eq!(directory.run_json("info paper")["network"], "conv:4:5,relu,conv:1:3");
    directory.run_json("encode data/test/down/3.pgm -o one.dsg");
    for (command_line, expected_message) in [
        ("decode one.dsg --restorer paper -o x.png", "3 levels with anchors, and the restorer is for 5 levels without"),
        ("predict restorer data", "this is a restorer"),
        ("restore restorer data/test/down/3.pgm -o restorer", "would replace an input"),
        ("train data --task restore -o x", "needs a degradation to undo"),
        ("train data --task restore --gradient 3 --net conv:4:3,globalavg -o x", "no dense or global layer"),
    ] {
        directory.assert_fails(command_line, expected_message);
    }
}

/// Writes a data set whose images are noise, so that only depth distinguishes a post from a shelf.
fn write_depth_dataset(directory: &TestDirectory) {
    let (size, mut state) = (Size::new(24, 24), 1u32);
    let mut generate_integer = |upper_bound: u32| {
        state = state.wrapping_mul(1_664_525).wrapping_add(1_013_904_223);
        (state >> 8) % upper_bound
    };
    for (split, class, index) in (0..240).map(|index| (["test", "train"][(index / 80).min(1)], index % 2, index)) {
        let class_directory = directory.path(&format!("rooms/{split}/{}", ["post", "shelf"][class]));
        fs::create_dir_all(&class_directory).unwrap();
        let noise = (0..size.pixel_count()).map(|_| generate_integer(30) as f32).collect();
        Format::new(size, Color::Gray, Levels::U8)
            .frame(noise)
            .write(class_directory.join(format!("{index}.png")))
            .unwrap();
        let start = 4 + generate_integer(8) as usize;
        let get_distance =
            |pixel: usize| if (start..start + 6).contains(&[pixel % 24, pixel / 24][class]) { 1500.0 } else { 4000.0 };
        let depth = (0..size.pixel_count())
            .map(|pixel| if generate_integer(10) == 0 { 0.0 } else { get_distance(pixel) })
            .collect();
        let depth = Format::new(size, Color::Gray, Levels::from_values(SampleType::U16, [])).frame(depth);
        depth.write(class_directory.join(format!("{index}.depth.png"))).unwrap();
    }
}

#[test]
fn tiny_learns_from_depth_within_120_parameters() {
    let directory = TestDirectory::new();
    write_depth_dataset(&directory);
    directory.run_json("encode rooms -o levels");
    let train_for_top1 = |flags: &str| {
        let trained = directory.run_json(&format!("train {flags} --net tiny -o model"));
        assert!(trained["parameters"].as_u64().unwrap() <= 120);
        trained["top1"].as_f64().unwrap()
    };
    assert!(train_for_top1("rooms --depth off") < 75.0);
    for flags in [
        "rooms --color none",
        "rooms --degrade blur:1,holes:0.1",
        "rooms --gradient full",
        "levels",
        "rooms --gradient 3",
    ] {
        assert!(train_for_top1(flags) > 90.0, "{flags}");
    }
    let normalize_op = &directory.run_json("info model")["front_end"]["steps"][1];
    assert_eq!((&normalize_op["offsets"], &normalize_op["factor"]), (&serde_json::json!([0.0, 0.0]), &1.0.into()));
    assert_eq!(directory.run("predict model rooms/test/post").stdout.split(|&byte| byte == b'\n').count(), 41);
    fs::remove_file(directory.path("rooms/test/post/0.depth.png")).unwrap();
    directory.assert_fails("predict model rooms/test/post/0.png", "depth map is missing");
}

#[test]
fn study_plots_each_input_against_parameter_count() {
    let directory = TestDirectory::new();
    write_depth_dataset(&directory);
    directory.write(
        "s.toml",
        b"[[run]]\ngradient = ['none', 3]\ndepth = ['on', 'off']\nnet = ['tiny:40', 'tiny']\nepochs = 2",
    );
    let rows = &directory.run_json("study s.toml --data rooms -o out")["rows"];
    assert_eq!((&rows[5]["name"], &rows[5]["parameters"]), (&"gradient 3:28 with depth, tiny".into(), &120.into()));
    assert!(rows[5]["top1"]["mean"].as_f64().unwrap() > rows[7]["top1"]["mean"].as_f64().unwrap() + 10.0);
    assert_eq!(String::from_utf8(directory.read("out/s-parameters.svg")).unwrap().matches("<polyline").count(), 4);
}
