//! Augmentation for the count head: the sum of two frames, labeled with the sum of their counts.

use rand::RngExt as _;

use crate::data::Dataset;
use crate::frame::Frame;
use crate::random::Rng;

/// The fraction of samples for which a second frame is drawn.
const MIXED_FRACTION: f64 = 0.5;

/// Recordings cover few arrangements of their objects, and hardly any with the lowest and highest counts.
#[derive(Clone, Debug)]
pub(super) struct CountMixer {
    /// The count of each class.
    pub counts: Vec<u16>,
}

/// A frame that is added to a sample.
#[derive(Clone, Copy)]
pub(super) struct Addend {
    pub index: usize,
    /// The class of the sum.
    pub label: usize,
}

impl CountMixer {
    /// Draws a frame of `dataset` for a sample of the class `label`. Returns `None` if their sum is no class.
    pub fn select_addend(&self, dataset: &Dataset, label: usize, rng: &mut Rng) -> Option<Addend> {
        if !rng.random_bool(MIXED_FRACTION) {
            return None;
        }
        let index = rng.random_range(0..dataset.len() as u32) as usize;
        let sum = self.counts[label] + self.counts[dataset.label(index)];
        Some(Addend { index, label: self.counts.iter().position(|&count| count == sum)? })
    }
}

/// Adds what `other` has above or below its own background level.
pub(super) fn add_objects(frame: &mut Frame, other: &Frame) {
    let (mut sorted, sample_type) = (other.values.clone(), frame.levels.sample);
    let other_level = *sorted.select_nth_unstable_by(other.values.len() / 2, f32::total_cmp).1;
    for (value, other) in frame.values.iter_mut().zip(&other.values) {
        *value = sample_type.round((*value + other - other_level).into());
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::frame::{Color, Format, Levels, SampleType, Size};

    #[test]
    fn sum_has_the_objects_of_both_frames_on_the_first_background() {
        let format =
            Format::new(Size::new(5, 1), Color::Gray, Levels { sample: SampleType::F32, black: 0.0, white: 40.0 });
        let mut frame = format.frame(vec![20.0, 25.0, 20.0, 20.0, 20.0]);
        add_objects(&mut frame, &format.frame(vec![28.0, 28.0, 28.0, 32.0, 28.0]));
        assert_eq!(frame.values, [20.0, 25.0, 20.0, 24.0, 20.0]);
    }

    #[test]
    fn label_of_a_sum_has_the_sum_of_the_counts() {
        let dataset = crate::data::load_sample_dataset().unwrap().train;
        let (mixer, rng) = (CountMixer { counts: (0..10).rev().collect() }, &mut crate::random::stream(0, &[]));
        let addends: Vec<_> = (0..400).filter_map(|_| mixer.select_addend(&dataset, 2, rng)).collect();
        assert!(addends.iter().all(|addend| 9 - addend.label == 7 + (9 - dataset.label(addend.index))));
        // Half of the samples draw a frame, and three of the ten counts give a sum of at most 9.
        assert!((40..80).contains(&addends.len()), "{}", addends.len());
    }
}
