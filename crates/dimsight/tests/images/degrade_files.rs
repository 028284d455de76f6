use std::fs;
use std::path::Path;

use dimsight::convert::{self, ConversionSummary, Encoding};
use dimsight::error::Result;
use dimsight::frame::{Frame, Size};
use dimsight::gradient::{Coding, Quantizer};
use tempfile::tempdir;
use tiff::encoder::{TiffEncoder, colortype::Gray16};

use crate::{SILENT, THERMAL_RANGE, assert_error_contains, create_constant_frame, read_fixture_image, write_frame};

fn degrade_files(root: &Path, input: &str, output: &str, chain: &str) -> Result<ConversionSummary> {
    convert::degrade(root.join(input), root.join(output), &chain.parse()?, 0, SILENT)
}

#[test]
fn degrade_seeds_by_path_and_skips_corrupt_files() {
    let directory = tempdir().unwrap();
    let (root, clean) = (directory.path(), read_fixture_image("rgb.png"));
    let read_frame = |name| Frame::read(root.join(name)).unwrap();
    write_frame(root, "in/cats/b.png", &clean);
    degrade_files(root, "in", "first", "noise:9").unwrap();
    for name in ["in/cats/a.png", "in/cats/a.jpg", "in/cats/c.jpg"] {
        write_frame(root, name, &clean);
    }
    fs::write(root.join("in/bad.png"), "text").unwrap();
    let summary = degrade_files(root, "in", "second", "noise:9").unwrap();
    assert_eq!((summary.written_count, summary.skipped.len()), (4, 1));
    assert_eq!(read_frame("first/cats/b.png"), read_frame("second/cats/b.png"));
    assert_ne!(read_frame("second/cats/a.png"), read_frame("second/cats/b.png"));

    degrade_files(root, "in", "copy", "none").unwrap();
    assert_eq!(read_frame("copy/cats/a.png"), clean);
    assert_eq!(read_frame("copy/cats/a.jpg.png"), read_frame("in/cats/a.jpg"));
    assert_eq!(read_frame("copy/cats/c.png"), read_frame("in/cats/c.jpg"));
}

#[test]
fn degrade_uses_one_16_bit_range_for_a_tree() {
    let directory = tempdir().unwrap();
    write_frame(directory.path(), "in/cold.png", &create_constant_frame(Size::new(8, 8), 1, THERMAL_RANGE, 7100.0));
    write_frame(directory.path(), "in/warm.png", &create_constant_frame(Size::new(8, 8), 1, THERMAL_RANGE, 7900.0));
    degrade_files(directory.path(), "in", "out", "salt-pepper:1").unwrap();
    let levels = Frame::read(directory.path().join("out/cold.png")).unwrap().levels;
    assert_eq!((levels.black, levels.white), (7100.0, 7900.0));
}

#[test]
fn degrade_rejects_output_that_overlaps_input() {
    let directory = tempdir().unwrap();
    write_frame(directory.path(), "in/a.png", &read_fixture_image("rgb.png"));
    write_frame(directory.path(), "in/in/a.png", &read_fixture_image("rgb.png"));
    for (input, output) in [("in/a.png", "in/a.png"), ("in/a.png", "in"), ("in", "in"), ("in", "in/new"), ("in", ".")] {
        assert_error_contains(degrade_files(directory.path(), input, output, "noise:9"), "input");
    }
    assert_eq!(Frame::read(directory.path().join("in/a.png")).unwrap(), read_fixture_image("rgb.png"));
}

#[test]
fn conversion_writes_one_file_per_page() {
    let directory = tempdir().unwrap();
    let root = directory.path();
    write_frame(root, "in/b/0000.png", &read_fixture_image("rgb.png"));
    for name in ["in/a.tif", "in/a.depth.tif", "in/b.tif"] {
        let mut encoder = TiffEncoder::new(fs::File::create(root.join(name)).unwrap()).unwrap();
        (1..=3).for_each(|page| encoder.write_image::<Gray16>(4, 4, &[1000 * page; 16]).unwrap());
    }
    assert_eq!(degrade_files(root, "in", "tree", "none").unwrap().written_count, 10);
    assert_eq!(degrade_files(root, "in/a.tif", "single", "none").unwrap().written_count, 3);
    let encoding = Encoding { coding: Coding { quantizer: Quantizer::Full, anchors: false }, ..Encoding::default() };
    convert::encode(root.join("in/a.tif"), root.join("encoded"), &encoding, SILENT).unwrap();
    for (name, expected) in [
        ("tree/a/0000.tif", 1000.0),
        ("tree/a/0001.depth.tif", 2000.0),
        ("tree/b.pages/0002.tif", 3000.0),
        ("single/a/0002.tif", 3000.0),
        ("encoded/a/0001.dsg", 2000.0),
    ] {
        assert_eq!(Frame::read(root.join(name)).unwrap().values, [expected; 16], "{name}");
    }
    assert_error_contains(degrade_files(root, "in/a.tif", "one.tif", "none"), "a recording of 3 pages");
}
