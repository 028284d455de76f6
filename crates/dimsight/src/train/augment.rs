//! Data augmentation: random crops, flips, zooms and translations.

use rand::RngExt as _;

use super::sensor_jitter::SensorJitter;
use crate::frame::{Frame, Size};
use crate::random::Rng;

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Augmentation {
    /// The maximum translation along an axis is its length divided by this.
    pub translate_divisor: Option<usize>,
    /// Flips each image horizontally in every other epoch, which covers both orientations sooner than random flips.
    pub alternate_flip: bool,
    /// The size of a crop at a random offset.
    pub crop_size: Option<Size>,
    /// Flips along each axis at random.
    pub random_flip: bool,
    /// Enlarges a small crop of some images and inverts half of those, which gives flat regions of any brightness.
    pub random_zoom: bool,
    pub sensor_jitter: Option<SensorJitter>,
}

impl Augmentation {
    /// With `alternate_flip`, `frame` is flipped if `flip_counter` is odd.
    pub fn apply(self, mut frame: Frame, flip_counter: usize, rng: &mut Rng) -> Frame {
        if let Some(size) = self.crop_size {
            frame = crop_at_random(&frame, size, rng);
        }
        if self.random_flip && rng.random() {
            frame = flip_horizontal(frame);
        }
        if self.random_flip && rng.random() {
            frame.planes_mut().for_each(<[f32]>::reverse);
        }
        if self.random_zoom && rng.random_ratio(1, 4) {
            let crop_size = frame.size.divided_by(rng.random_range(3.0..9.0));
            frame = crop_at_random(&frame, crop_size, rng).resize(frame.size);
            if rng.random() {
                let range_sum = frame.levels.black + frame.levels.white;
                frame.values.iter_mut().for_each(|value| *value = range_sum - *value);
            }
        }
        if let Some(jitter) = self.sensor_jitter {
            jitter.apply(&mut frame, rng);
        }
        if let Some(divisor) = self.translate_divisor {
            let mut sample_offset = |length: usize| {
                let max_offset = ((length + divisor / 2) / divisor) as i32;
                rng.random_range(-max_offset..=max_offset) as isize
            };
            frame = translate(&frame, sample_offset(frame.size.width), sample_offset(frame.size.height));
        }
        if self.alternate_flip && flip_counter % 2 == 1 { flip_horizontal(frame) } else { frame }
    }
}

fn crop_at_random(frame: &Frame, size: Size, rng: &mut Rng) -> Frame {
    let mut sample_start =
        |length: usize, crop_length: usize| rng.random_range(0..=length.saturating_sub(crop_length) as u32) as usize;
    frame.crop(sample_start(frame.size.width, size.width), sample_start(frame.size.height, size.height), size)
}

pub(super) fn flip_horizontal(mut frame: Frame) -> Frame {
    frame.values.chunks_exact_mut(frame.size.width).for_each(<[f32]>::reverse);
    frame
}

/// Translates with reflection padding. The magnitudes of `dx` and `dy` must be less than the width and the height.
fn translate(frame: &Frame, dx: isize, dy: isize) -> Frame {
    let list_source_indices = |length: usize, offset: isize| -> Vec<usize> {
        (0..length).map(|index| length - 1 - (length - 1).abs_diff((index as isize + offset).unsigned_abs())).collect()
    };
    let (columns, rows) = (list_source_indices(frame.size.width, dx), list_source_indices(frame.size.height, dy));
    let mut values = Vec::with_capacity(frame.values.len());
    for plane in frame.planes() {
        for row in &rows {
            let source_row = &plane[row * columns.len()..];
            values.extend(columns.iter().map(|&column| source_row[column]));
        }
    }
    Frame { values, ..*frame }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn translate_reflects_at_borders() {
        let frame =
            Frame { size: Size::new(4, 2), channels: 1, values: (0..8u8).map(f32::from).collect(), ..Frame::default() };
        assert_eq!(translate(&frame, 2, 0).values, [2.0, 3.0, 2.0, 1.0, 6.0, 7.0, 6.0, 5.0]);
        assert_eq!(translate(&frame, -1, 1).values, [5.0, 4.0, 5.0, 6.0, 1.0, 0.0, 1.0, 2.0]);
    }
}
