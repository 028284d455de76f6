//! The random color response that prepares a model for an unknown camera, unless color is what separates its classes.

use std::collections::BTreeMap;

use nalgebra::{DMatrix, DVector};
use rayon::prelude::*;

use super::params::parse_chain;
use super::sampling::{
    NormalizedPlanes, compute_mean, compute_quantiles, create_thumbnail, degrade_frame, map_sample, sample_indices,
};
use super::solver::{compute_covariance, compute_whitening, stack_columns};
use crate::data::Dataset;
use crate::degrade::Chain;
use crate::frame::{Color, Frame, SampleType};

const MAX_SAMPLE_COUNT: usize = 2000;
const MIN_CLASS_SIZE: usize = 5;
/// The strengths to try, for brightness and for color.
const STRENGTHS: [f64; 4] = [1.0, 0.5, 0.25, 0.0];
/// At this Mahalanobis distance between two classes, a linear classifier of their color statistics is 98% correct.
const SEPARATED_DISTANCE: f64 = 4.1;
/// The jitter must leave such classes at least this far apart, which gives 93%.
const MIN_JITTERED_DISTANCE: f64 = 3.0;
/// Differences below about one 8-bit step are not evidence.
const MIN_STATISTIC_VARIANCE: f64 = 1e-5;

#[derive(Clone, Debug, Default)]
pub struct ColorJitter {
    /// It belongs before any blur or noise.
    pub chain: Chain,
    /// The reason why the chain is weaker than the default, if it is.
    pub reason: Option<String>,
}

/// Returns the strongest random color response under which classes that color statistics separate stay separated.
///
/// The chain is empty for depth maps and gradient levels, and for 16-bit or float gray frames, which are measurements.
pub fn select_color_jitter(dataset: &Dataset) -> ColorJitter {
    let (format, is_rgb) = (dataset.format(), dataset.format().color == Color::Rgb);
    let is_photographic = is_rgb || (format.color == Color::Gray && format.levels.sample == SampleType::U8);
    if !is_photographic || format.quantized.is_some() || dataset.is_empty() {
        return ColorJitter::default();
    }
    let thumbnails = map_sample(dataset, MAX_SAMPLE_COUNT, &|_, frame| create_thumbnail(frame));
    let mut members = BTreeMap::<usize, Vec<usize>>::new();
    for (position, index) in sample_indices(dataset.len(), MAX_SAMPLE_COUNT).into_iter().enumerate() {
        members.entry(dataset.label(index)).or_default().push(position);
    }
    members.retain(|_, positions| positions.len() >= MIN_CLASS_SIZE);
    let clean = ClassMeans::measure(&thumbnails, &members, &Chain::default());
    let pairs = (0..members.len()).flat_map(|second| (0..second).map(move |first| [first, second]));
    let separated_pairs: Vec<_> = pairs.filter(|&pair| clean.compute_distance(pair) >= SEPARATED_DISTANCE).collect();

    let color_strengths = if is_rgb { &STRENGTHS[..] } else { &[0.0] };
    let mut candidates: Vec<_> = STRENGTHS
        .iter()
        .flat_map(|&brightness| color_strengths.iter().map(move |&color| (brightness, color)))
        .collect();
    candidates.sort_by(|a, b| (b.0 + b.1).total_cmp(&(a.0 + a.1)));
    let mut reason = None;
    for (brightness_strength, color_strength) in candidates {
        let chain = create_chain(brightness_strength, color_strength);
        let jittered = (!separated_pairs.is_empty()).then(|| ClassMeans::measure(&thumbnails, &members, &chain));
        let is_confused = |pair: &&[usize; 2]| {
            jittered.as_ref().is_some_and(|means| means.compute_distance(**pair) < MIN_JITTERED_DISTANCE)
        };
        let Some(pair) = separated_pairs.iter().find(is_confused) else { return ColorJitter { chain, reason } };
        let labels: Vec<usize> = members.keys().copied().collect();
        let [first, second] = pair.map(|index| &dataset.classes()[labels[index]]);
        reason = Some(format!("color or brightness alone separates the classes '{first}' and '{second}'"));
    }
    ColorJitter { chain: Chain::default(), reason }
}

/// A strength of 1 covers inexpensive cameras with automatic exposure and white balance, and 0 changes nothing.
fn create_chain(brightness_strength: f64, color_strength: f64) -> Chain {
    let format_range = |strength: f64, neutral: f64, bounds: [f64; 2]| {
        let [low, high] = bounds.map(|bound| (100.0 * (neutral + strength * (bound - neutral))).round() / 100.0);
        format!("{low}..{high}")
    };
    let color = (color_strength > 0.0).then(|| {
        let [saturation, gain] = [[0.45, 1.3], [0.78, 1.22]].map(|bounds| format_range(color_strength, 1.0, bounds));
        parse_chain(&format!("saturation:{saturation},white-balance:{gain}:{gain}"))
    });
    let brightness = (brightness_strength > 0.0).then(|| {
        let ranges = [(1.0, [0.7, 1.35]), (0.0, [0.0, 0.55]), (1.0, [0.65, 1.3]), (0.0, [-12.0, 28.0])];
        let [gamma, loss, gain, offset] =
            ranges.map(|(neutral, bounds)| format_range(brightness_strength, neutral, bounds));
        parse_chain(&format!("gamma:{gamma},vignette:{loss},gain:{gain},offset:{offset}"))
    });
    color.into_iter().chain(brightness).collect()
}

/// The mean color statistics of each class, whitened by the pooled covariance within classes, and its size.
struct ClassMeans(Vec<(DVector<f64>, f64)>);

impl ClassMeans {
    /// `members` lists the indices into `thumbnails` for each class.
    fn measure(thumbnails: &[Frame], members: &BTreeMap<usize, Vec<usize>>, chain: &Chain) -> Self {
        let measure_thumbnail =
            |&index: &usize| compute_statistics(&degrade_frame(thumbnails[index].clone(), chain, index));
        let classes: Vec<DMatrix<f64>> = members
            .values()
            .map(|indices| stack_columns(indices.par_iter().map(measure_thumbnail).collect()))
            .collect();
        let scatters = classes.iter().map(|class| compute_covariance(class) * class.ncols() as f64);
        let Some(scatter) = scatters.reduce(|a, b| a + b) else { return Self(Vec::new()) };
        // This divisor makes the inverse of the covariance unbiased.
        let degrees_of_freedom: usize = classes.iter().map(|class| class.ncols() - 1).sum();
        let mut covariance = &scatter / degrees_of_freedom.saturating_sub(scatter.nrows() + 1).max(1) as f64;
        covariance.set_diagonal(&covariance.diagonal().add_scalar(MIN_STATISTIC_VARIANCE));
        let whitening = compute_whitening(covariance);
        Self(classes.iter().map(|class| (&whitening * class.column_mean(), class.ncols() as f64)).collect())
    }

    /// Returns the Mahalanobis distance, without the part that sampling error contributes.
    fn compute_distance(&self, pair: [usize; 2]) -> f64 {
        let [(first, first_size), (second, second_size)] = pair.map(|index| &self.0[index]);
        let sampling_error = first.len() as f64 * (first_size.recip() + second_size.recip());
        ((first - second).norm_squared() - sampling_error).max(0.0).sqrt()
    }
}

/// Returns the mean and the extremes of luma and of two color differences. The extremes describe small objects.
fn compute_statistics(frame: &Frame) -> Vec<f32> {
    let NormalizedPlanes { luma, rgb } = NormalizedPlanes::new(frame);
    let subtract_luma = |plane: &Vec<f32>| plane.iter().zip(&luma).map(|(value, luma)| value - luma).collect();
    let differences: Vec<Vec<f32>> = rgb.iter().flat_map(|[red, _, blue]| [red, blue]).map(subtract_luma).collect();
    let summarize_plane = |plane: &Vec<f32>| {
        let [low, high] = compute_quantiles(plane, [0.01, 0.99]);
        [compute_mean(plane), low, high]
    };
    differences.iter().chain([&luma]).flat_map(summarize_plane).collect()
}
