//! Sample ranges of data with outliers.

use dimsight::frame::{Frame, Size};
use dimsight::gradient::{Coding, Encoded, Quantizer};

use super::{THERMAL_RANGE, create_noise_frame, load_splits, write_frame};

/// Creates a frame with values from 7000 to 7255, one hot pixel and one dead pixel.
fn create_defective_frame(seed: u64) -> Frame {
    let mut frame = Frame { levels: THERMAL_RANGE, ..create_noise_frame(Size::new(32, 24), seed) };
    frame.values.iter_mut().for_each(|value| *value += 7000.0);
    frame.values[..2].copy_from_slice(&[7000.0, 7255.0]);
    (frame.values[100], frame.values[300]) = (65_535.0, 0.0);
    frame
}

#[test]
fn dataset_range_excludes_stuck_pixels() {
    let directory = tempfile::tempdir().unwrap();
    for seed in 0..20 {
        write_frame(directory.path(), &format!("{}/{seed}.png", seed % 2), &create_defective_frame(seed));
    }
    let levels = load_splits(&directory, 0).unwrap().train.format().levels;
    assert_eq!([levels.black, levels.white], [7000.0, 7255.0]);
}

#[test]
fn lossless_encoding_keeps_pixels_outside_the_range() {
    let (directory, original) = (tempfile::tempdir().unwrap(), create_defective_frame(0));
    write_frame(directory.path(), "frame.png", &original);
    let frame = Frame::read(directory.path().join("frame.png")).unwrap();
    assert_eq!([frame.levels.black, frame.levels.white], [7000.0, 7255.0]);
    let bytes = Encoded::new(&frame, Coding { quantizer: Quantizer::Full, anchors: false }).unwrap().into_bytes();
    assert_eq!(Encoded::from_bytes(&bytes).unwrap().exact().unwrap().values, original.values);
}
