//! The stream of training samples. All randomness derives from the seed and a sample's index in the stream.

use rand::RngExt as _;
use rand::seq::{IndexedRandom, SliceRandom};

use super::augment::Augmentation;
use super::camera::CameraVariation;
use super::count_mixing::{Addend, CountMixer, add_objects};
use super::resized_crop::apply_resized_crop;
use crate::data::Dataset;
use crate::degrade::Chain;
use crate::frame::Frame;
use crate::random::{self, Rng};

/// Real frames are repeated until there is one for this many clean images.
const CLEAN_PER_REAL: usize = 10;
/// More repeats of a real frame in one epoch would cause overfitting.
const MAX_REPEATS: usize = 4;

pub(super) struct DataLoader<'a> {
    dataset: &'a Dataset,
    /// Frames from the sensor itself, and the number of times that each occurs in an epoch.
    real: Option<(&'a Dataset, usize)>,
    chains: &'a [Chain],
    pub augmentation: Augmentation,
    camera_variation: Option<&'a CameraVariation>,
    count_mixer: Option<CountMixer>,
    /// The smallest fraction of each side that a random crop keeps.
    min_crop_scale: Option<f64>,
    /// Whether `alternate_flip` applies to each class. It applies to all if this is empty.
    flipped_classes: Vec<bool>,
    seed: u64,
    /// The dataset indices that remain in this epoch.
    queue: Vec<usize>,
    sample_count: usize,
}

/// Identifies one occurrence of an image in the stream.
#[derive(Clone, Copy)]
pub(super) struct SampleId {
    /// Indices from the dataset's length on denote real frames.
    dataset_index: usize,
    /// It counts from 1.
    stream_index: usize,
}

impl SampleId {
    /// Returns a number below [`DataLoader::epoch_len`] that identifies the image.
    pub fn dataset_index(self) -> usize {
        self.dataset_index
    }
}

impl<'a> DataLoader<'a> {
    /// `purpose` is hashed into the seed, so changing it changes the stream.
    pub fn new(
        dataset: &'a Dataset,
        chains: &'a [Chain],
        augmentation: Augmentation,
        seed: u64,
        purpose: &str,
    ) -> Self {
        let seed = random::stream(seed, &[random::hash_label(purpose)]).random();
        Self {
            dataset,
            real: None,
            chains,
            augmentation,
            camera_variation: None,
            count_mixer: None,
            min_crop_scale: None,
            flipped_classes: Vec::new(),
            seed,
            queue: Vec::new(),
            sample_count: 0,
        }
    }

    pub fn with_real(self, real: Option<&'a Dataset>) -> Self {
        let count_repeats = |real: &Dataset| (self.dataset.len() / (CLEAN_PER_REAL * real.len())).clamp(1, MAX_REPEATS);
        Self { real: real.map(|real| (real, count_repeats(real))), ..self }
    }

    pub fn with_camera_variation(self, camera_variation: Option<&'a CameraVariation>) -> Self {
        Self { camera_variation, ..self }
    }

    pub fn with_count_mixer(self, count_mixer: Option<CountMixer>) -> Self {
        Self { count_mixer, ..self }
    }

    pub fn with_resized_crops(self, min_scale: f64) -> Self {
        Self { min_crop_scale: Some(min_scale), ..self }
    }

    pub fn with_flipped_classes(self, flipped_classes: Vec<bool>) -> Self {
        let augmentation = Augmentation { alternate_flip: flipped_classes.contains(&true), ..self.augmentation };
        Self { augmentation, flipped_classes, ..self }
    }

    pub fn epoch_len(&self) -> usize {
        self.dataset.len() + self.real.map_or(0, |(real, repeat_count)| real.len() * repeat_count)
    }

    /// Returns exactly `batch_size` samples, continuing into the next epoch if necessary.
    pub fn next_batch(&mut self, batch_size: usize) -> Vec<SampleId> {
        (0..batch_size).map(|_| self.next_sample()).collect()
    }

    fn next_sample(&mut self) -> SampleId {
        if self.queue.is_empty() {
            self.queue.extend(0..self.epoch_len());
            self.queue
                .shuffle(&mut random::stream(self.seed, &[random::hash_label("order"), self.sample_count as u64]));
        }
        self.sample_count += 1;
        SampleId {
            dataset_index: self.queue.pop().expect("a training set is not empty"),
            stream_index: self.sample_count,
        }
    }

    pub fn sample_count(&self) -> usize {
        self.sample_count
    }

    /// Advances a new loader to its state after `sample_count` samples.
    pub fn seek(&mut self, sample_count: usize) {
        self.sample_count = sample_count - sample_count % self.epoch_len();
        self.next_batch(sample_count - self.sample_count);
    }

    pub fn elapsed_epochs(&self) -> f64 {
        self.sample_count as f64 / self.epoch_len() as f64
    }

    pub fn label(&self, sample: SampleId) -> usize {
        let (dataset, index) = self.locate_sample(sample);
        self.select_addend(sample).map_or(dataset.label(index), |addend| addend.label)
    }

    fn select_addend(&self, sample: SampleId) -> Option<Addend> {
        let (mixer, (dataset, index)) = (self.count_mixer.as_ref()?, self.locate_sample(sample));
        let mut rng = random::stream(self.seed, &[random::hash_label("addend"), sample.stream_index as u64]);
        mixer.select_addend(dataset, dataset.label(index), &mut rng)
    }

    pub fn load_clean(&self, sample: SampleId) -> Frame {
        self.load_augmented(sample).0
    }

    /// Returns the frame of [`Self::load_clean`] under a random chain. Real frames are not degraded.
    pub fn load_degraded(&self, sample: SampleId) -> Frame {
        self.load_degraded_by(sample, self.chains)
    }

    /// Is [`Self::load_degraded`] with other `chains`.
    pub fn load_degraded_by(&self, sample: SampleId, chains: &[Chain]) -> Frame {
        let (mut frame, mut rng) = self.load_augmented(sample);
        if let Some(chain) = chains.choose(&mut rng).filter(|_| sample.dataset_index < self.dataset.len()) {
            CameraVariation::degrade(self.camera_variation, &mut frame, chain, &mut rng);
        }
        frame
    }

    fn load_augmented(&self, sample: SampleId) -> (Frame, Rng) {
        let mut rng = random::stream(self.seed, &[sample.stream_index as u64]);
        let ((dataset, index), epoch) = (self.locate_sample(sample), (sample.stream_index - 1) / self.epoch_len());
        let mut frame = dataset.load_frame(index).without_outliers();
        if let Some(addend) = self.select_addend(sample) {
            let flips = Augmentation { random_flip: self.augmentation.random_flip, ..Augmentation::default() };
            add_objects(&mut frame, &flips.apply(dataset.load_frame(addend.index).without_outliers(), 0, &mut rng));
        }
        if let Some(min_scale) = self.min_crop_scale {
            frame = apply_resized_crop(&frame, min_scale, &mut rng);
        }
        let is_exempt = self.flipped_classes.get(dataset.label(index)) == Some(&false);
        (self.augmentation.apply(frame, if is_exempt { 0 } else { sample.dataset_index + epoch }, &mut rng), rng)
    }

    fn locate_sample(&self, sample: SampleId) -> (&Dataset, usize) {
        match (self.real, sample.dataset_index.checked_sub(self.dataset.len())) {
            (Some((real, _)), Some(index)) => (real, index % real.len()),
            _ => (self.dataset, sample.dataset_index),
        }
    }
}
