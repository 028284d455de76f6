//! `python/tests/test_corruptions.py` compares the corruptions of large images with the `imagecorruptions` package.

use rand::RngExt as _;

use super::filtering::Border;
use super::{Corruption, SEVERITY_COUNT};
use crate::degrade::Chain;
use crate::frame::{Color, Format, Frame, Levels, SampleType, Size};
use crate::random;

fn corrupt(frame: &Frame, corruption: Corruption, severity: usize) -> Frame {
    let mut frame = frame.clone();
    Chain::from_corruption(corruption, severity).apply(&mut frame, &mut random::stream(1, &[]));
    frame
}

fn generate_noise(format: Format) -> Frame {
    let (mut rng, Levels { sample, black, white }) = (random::stream(0, &[]), format.levels);
    format.frame((0..format.element_count()).map(|_| sample.round(rng.random_range(black..white).into())).collect())
}

#[test]
fn every_corruption_stays_in_range_for_any_size_and_sample_type() {
    let thermal = Levels { sample: SampleType::F32, black: -5.0, white: 35.0 };
    for (width, height) in [(1, 1), (2, 3), (1, 70), (33, 9), (65, 64)] {
        for (color, levels) in [(Color::Rgb, Levels::U8), (Color::Gray, thermal)] {
            let frame = generate_noise(Format::new(Size::new(width, height), color, levels));
            for (&corruption, severity) in Corruption::ALL.iter().flat_map(|kind| [(kind, 1), (kind, SEVERITY_COUNT)]) {
                let output = corrupt(&frame, corruption, severity);
                let is_valid = |&value: &f32| {
                    (levels.black..=levels.white).contains(&value) && value == levels.sample.round(value.into())
                };
                assert!(output.values.iter().all(is_valid), "{corruption}:{severity} on {}", frame.format());
                assert_eq!((output.format(), output.values.len()), (frame.format(), frame.values.len()));
                assert!(width < 33 || output != frame, "{corruption}:{severity} changes nothing");
            }
        }
    }
}

#[test]
fn noise_has_the_published_variance_for_small_and_large_images() {
    for (side, corruption, expected) in [
        (60, Corruption::GaussianNoise, 0.04f64.powi(2)),
        (64, Corruption::GaussianNoise, 0.08f64.powi(2)),
        (60, Corruption::ShotNoise, 0.4 / 500.0),
        (64, Corruption::ShotNoise, 0.4 / 60.0),
        (64, Corruption::ImpulseNoise, 0.03 * (0.4 * 0.4 + 0.6 * 0.6) / 2.0),
    ] {
        let format = Format::new(Size::new(5 * side, side), Color::Rgb, Levels::U8);
        let flat = format.frame(vec![0.4 * 255.0; format.element_count()]);
        let variance = corrupt(&flat, corruption, 1).mean_squared_error(&flat) / 255f64.powi(2);
        assert!((variance / expected - 1.0).abs() < 0.08, "{corruption} at {side}: {variance}, expected {expected}");
    }
}

#[test]
fn small_defocus_blur_spreads_an_impulse_over_its_disk() {
    let format = Format::new(Size::new(5, 5), Color::Gray, Levels::U8);
    let impulse = format.frame((0..25).map(|index| if index == 12 { 225.0 } else { 0.0 }).collect());
    let [plus, square] = [4, 5].map(|severity| corrupt(&impulse, Corruption::DefocusBlur, severity).values);
    assert_eq!(plus[5..15], [0.0, 0.0, 45.0, 0.0, 0.0, 0.0, 45.0, 45.0, 45.0, 0.0]);
    assert_eq!(square[5..15], [0.0, 25.0, 25.0, 25.0, 0.0, 0.0, 25.0, 25.0, 25.0, 0.0]);
}

#[test]
fn borders_fold_as_in_numpy() {
    let fold_indices = |border: Border| Vec::from_iter((-4..7).map(|index| border.fold_index(index, 3)));
    assert_eq!(fold_indices(Border::Mirror), [0, 1, 2, 1, 0, 1, 2, 1, 0, 1, 2]);
    assert_eq!(fold_indices(Border::Reflect), [2, 2, 1, 0, 0, 1, 2, 2, 1, 0, 0]);
}
