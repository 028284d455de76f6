use rand::RngExt as _;

use super::*;
use crate::frame::OutlierLimits;
use crate::random;

const SIZES: [Size; 2] = [Size::new(8, 8), Size::new(32, 24)];
const BACKGROUND: [f32; 2] = [29_400.0, 29_500.0];

/// Creates 60 frames of uniform noise in hundredths of a kelvin. `edit` takes each frame's index and values.
fn create_frames(size: Size, sample: SampleType, edit: impl Fn(usize, &mut [f32])) -> Vec<Frame> {
    let format = Format::new(size, Color::Gray, Levels::from_values(sample, []));
    let make_frame = |index: usize| {
        let mut rng = random::stream(index as u64, &[]);
        let mut values: Vec<_> =
            (0..size.pixel_count()).map(|_| f32::from(rng.random_range(29_400..=29_500u16))).collect();
        edit(index, &mut values);
        format.frame(values)
    };
    (0..60).map(make_frame).collect()
}

fn estimate_range(frames: &[Frame]) -> [f32; 2] {
    let ranges = SharedRanges::estimate(frames.len(), |index| Some(frames[index].clone()));
    let Levels { black, white, .. } = ranges.apply_to_format(frames[0].format()).levels;
    [black, white]
}

fn find_min_max(frames: &[Frame]) -> [f32; 2] {
    frames.iter().map(Frame::find_min_max).fold(EMPTY, merge_intervals)
}

#[test]
fn hot_and_dead_pixels_are_excluded() {
    let defects: [&[(usize, f32)]; 6] = [
        &[(27, 65_535.0)],
        &[(0, 0.0)],
        &[(27, 65_535.0), (28, 0.0)],
        &[(27, 65_535.0), (28, 65_535.0)],
        &[(27, 30_500.0)],
        &[(3, 40_000.0), (21, 50_000.0), (47, 61_000.0), (10, 900.0), (60, 0.0)],
    ];
    for (size, sample) in SIZES.into_iter().flat_map(|size| [(size, SampleType::U16), (size, SampleType::F32)]) {
        for (defects, period) in defects.into_iter().flat_map(|defects| [(defects, 1), (defects, 60)]) {
            let frames = create_frames(size, sample, |index, values| {
                defects.iter().filter(|_| index % period == 0).for_each(|&(offset, value)| values[offset] = value);
            });
            assert_eq!(estimate_range(&frames), BACKGROUND, "{size} {sample} {defects:?} in 1 of {period} frames");
            assert!(frames[0].estimate_range().span() <= 100.0, "{size} {sample} {defects:?} in a single frame");
        }
    }
}

#[test]
fn dead_column_is_excluded() {
    let frames =
        create_frames(SIZES[1], SampleType::U16, |_, values| values.chunks_mut(32).for_each(|row| row[5] = 0.0));
    assert_eq!(estimate_range(&frames), BACKGROUND);
}

#[test]
fn small_objects_are_included_beside_a_stuck_pixel() {
    for size in SIZES {
        // Two or four pixels in one or two frames, and one pixel in many.
        for (offsets, period) in [(&[0, 1][..], 60), (&[0, 1, size.width, size.width + 1], 30), (&[0], 2)] {
            let frames = create_frames(size, SampleType::U16, |index, values| {
                if index % period == 0 {
                    offsets.iter().for_each(|offset| values[2 * size.width + index % 7 + offset] = 30_700.0);
                }
                values[size.width + 1] = 34_000.0;
            });
            assert_eq!(estimate_range(&frames), [BACKGROUND[0], 30_700.0], "{size} {offsets:?}");
        }
    }
}

#[test]
fn data_without_outliers_keeps_its_extremes() {
    let fashion = crate::data::load_sample_dataset().unwrap().train;
    let widen = |index| Frame { levels: Levels::from_values(SampleType::U16, []), ..fashion.load_frame(index) };
    for frame in (0..300).map(widen) {
        let Levels { black, white, .. } = frame.estimate_range();
        assert_eq!([black, white], frame.find_min_max());
    }
    let thin_lines = create_frames(SIZES[1], SampleType::U16, |index, values| {
        values.fill(0.0);
        values[index % 24 * 32..][..20].fill(65_535.0);
    });
    assert_eq!(estimate_range(&thin_lines), [0.0, 65_535.0]);
    let gaussian_blobs = create_frames(SIZES[1], SampleType::F32, |index, values| {
        for (offset, value) in values.iter_mut().enumerate().filter(|_| index % 20 == 0) {
            let distance = ((offset % 32) as f32 - 9.0).hypot((offset / 32) as f32 - 7.0);
            *value += 5000.0 * (-distance * distance).exp();
        }
    });
    assert_eq!(estimate_range(&gaussian_blobs), find_min_max(&gaussian_blobs));
}

#[test]
fn downsampled_hot_pixel_is_excluded() {
    for (x, period) in (30..35).flat_map(|x| [(x, 1), (x, 60)]) {
        let frames = create_frames(Size::new(80, 60), SampleType::U16, |index, values| {
            if index % period == 0 {
                values[x * 80 + x + 1] = 65_535.0;
            }
        });
        let [black, white] = estimate_range(&frames.iter().map(|frame| frame.resize(SIZES[1])).collect::<Vec<_>>());
        assert!(white - black < 200.0, "{black} to {white} for x = {x} in 1 of {period} frames");
    }
}

#[test]
fn depth_range_excludes_invalid_pixels_and_outliers() {
    let frames = create_frames(SIZES[1], SampleType::U16, |_, values| {
        values[..400].fill(0.0);
        values[500] = 65_535.0;
    });
    let frames: Vec<_> = frames.into_iter().map(|frame| frame.into_depth().unwrap()).collect();
    assert_eq!(estimate_range(&frames), BACKGROUND);
}

#[test]
fn outlier_replacement_keeps_a_uniformly_warmer_frame() {
    let limits = OutlierLimits::new(Levels { sample: SampleType::U16, black: 100.0, white: 200.0 });
    let format = Format::new(Size::new(5, 1), Color::Gray, Levels::from_values(SampleType::U16, []));
    let replace = |values: [f32; 5]| limits.replace_outliers(format.frame(values.into())).values;
    assert_eq!(replace([9000.0, 120.0, 130.0, 0.0, 140.0]), [120.0, 120.0, 130.0, 140.0, 140.0]);
    assert_eq!(replace([300.0, 320.0, 340.0, 310.0, 300.0]), [300.0, 320.0, 340.0, 310.0, 300.0]);
}
