//! The subsets and thumbnails of a dataset from which statistics are computed.

use rand::seq::index;
use rayon::prelude::*;

use crate::data::Dataset;
use crate::degrade::Chain;
use crate::frame::Frame;
use crate::random;

const MIN_THUMBNAIL_SIZE: usize = 8;
const MAX_THUMBNAIL_SIZE: usize = 24;
/// Reducing a frame by this factor removes most of the effect of its blur and noise.
const MIN_REDUCTION: usize = 3;

/// Returns at most `max_count` indices below `len` in a random order, which is the same on every call.
pub fn sample_indices(len: usize, max_count: usize) -> Vec<usize> {
    let mut rng = random::stream(0, &[random::hash_label("sensor")]);
    index::sample(&mut rng, len, max_count.min(len)).into_vec()
}

/// Applies `transform` to the index and the color channels of each frame at [`sample_indices`].
pub fn map_sample(
    dataset: &Dataset,
    max_count: usize,
    transform: &(dyn Fn(usize, Frame) -> Frame + Sync),
) -> Vec<Frame> {
    let load_frame = |index| {
        let mut frame = dataset.load_frame(index).without_outliers();
        frame.split_off_depth();
        transform(index, frame)
    };
    sample_indices(dataset.len(), max_count).into_par_iter().map(load_frame).collect()
}

/// The random numbers depend only on `index`.
pub fn degrade_frame(mut frame: Frame, chain: &Chain, index: usize) -> Frame {
    chain.apply(&mut frame, &mut random::stream(index as u64, &[]));
    frame
}

pub fn create_thumbnail(frame: Frame) -> Frame {
    let max_length = frame.size.width.max(frame.size.height) / MIN_REDUCTION;
    frame.resize(frame.size.fit_within(max_length.clamp(MIN_THUMBNAIL_SIZE, MAX_THUMBNAIL_SIZE)))
}

/// A frame's samples, scaled so that black is 0 and white is 1.
pub struct NormalizedPlanes {
    pub luma: Vec<f32>,
    pub rgb: Option<[Vec<f32>; 3]>,
}

impl NormalizedPlanes {
    pub fn new(frame: &Frame) -> Self {
        let (black, scale) = (frame.levels.black, frame.levels.span().recip());
        let normalize = |plane: &[f32]| plane.iter().map(|value| (value - black) * scale).collect();
        let rgb = (frame.channels == 3).then(|| [0, 1, 2].map(|channel| normalize(frame.plane(channel).values)));
        Self { luma: normalize(&frame.as_raster().compute_luma()), rgb }
    }
}

pub fn compute_mean(values: &[f32]) -> f32 {
    values.iter().sum::<f32>() / values.len() as f32
}

pub fn compute_std(values: &[f32]) -> f32 {
    let mean = compute_mean(values);
    (values.iter().map(|value| (value - mean).powi(2)).sum::<f32>() / values.len() as f32).sqrt()
}

/// `fractions` are from 0 to 1, and `values` must not be empty.
pub fn compute_quantiles<const N: usize>(values: &[f32], fractions: [f32; N]) -> [f32; N] {
    let mut values = values.to_vec();
    let last_index = (values.len() - 1) as f32;
    fractions.map(|fraction| *values.select_nth_unstable_by((fraction * last_index + 0.5) as usize, f32::total_cmp).1)
}
