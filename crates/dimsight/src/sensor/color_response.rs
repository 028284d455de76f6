//! Fits the tone curve, saturation, white balance and vignetting, on thumbnails.

use nalgebra::DVector;

use super::params::{Estimate, Param, create_stage, group_by_stage};
use super::sampling::{NormalizedPlanes, compute_mean, compute_quantiles, compute_std};
use super::solver::{Problem, Solution, stack_columns};
use crate::degrade::Chain;
use crate::frame::{Frame, SampleType, Size};

const DERIVATIVE_PHOTO_COUNT: usize = 48;
const MODEL_ERROR: f64 = 0.01;
/// Between these misfits, the ranges are extended until they include the neutral values.
const OTHER_SCENE_MISFITS: [f64; 2] = [1.2, 2.5];
/// The saturation range reaches at least this fraction of the estimate.
const SATURATION_MARGIN: f64 = 0.75;
/// These are added to a brightness and to a contrast before their logarithms are taken.
const BRIGHTNESS_FLOOR: f32 = 0.05;
const CONTRAST_FLOOR: f32 = 0.004;
/// The number of concentric rings, of equal width in the squared radius.
const RING_COUNT: usize = 5;
/// The indices in [`compute_statistics`] of the mean brightness, and of the red and blue edge strengths relative to green.
const BRIGHTNESS_STATISTIC: usize = 0;
const CAST_STATISTICS: [usize; 2] = [7, 8];

const SATURATION: Param = Param::factor("saturation", 0.4, [0.02, 3.0]);
const GAMMA: Param = Param::factor("gamma", 0.3, [0.25, 4.0]);
const OFFSET: Param = Param { precision: 0, ..Param::amount("offset", 20.0, [-200.0, 200.0]) };
const GAIN: Param = Param { spread_statistic: Some(BRIGHTNESS_STATISTIC), ..Param::factor("gain", 0.4, [0.02, 20.0]) };
const CHANNEL_GAIN: Param = Param::factor("white-balance", 0.2, [0.05, 5.0]);
const VIGNETTE: Param = Param::amount("vignette", 0.3, [0.0, 2.0]);

/// `frames` and `photos` are thumbnails of one format. `bias` is from [`measure_bias`].
pub fn fit_color_response(frames: &[Frame], photos: &[Frame], bias: Option<DVector<f64>>) -> Vec<Estimate> {
    let [red, blue] = CAST_STATISTICS.map(|index| Param { spread_statistic: Some(index), ..CHANNEL_GAIN });
    let params = match (frames[0].channels, frames[0].levels.sample) {
        (3, _) => vec![SATURATION, GAMMA, OFFSET, GAIN, red, blue, VIGNETTE],
        // Such frames hold a physical quantity. Its scale is calibrated, while its level follows the surroundings.
        (_, SampleType::F32) => {
            vec![Param { prior_std: 100.0, bounds: [-1000.0, 1000.0], ..OFFSET }, Param { prior_std: 0.1, ..GAIN }]
        }
        (_, SampleType::U16) => {
            vec![GAMMA, Param { prior_std: 50.0, bounds: [-1000.0, 1000.0], ..OFFSET }, GAIN, VIGNETTE]
        }
        (_, SampleType::U8) => vec![GAMMA, OFFSET, GAIN, VIGNETTE],
    };
    let initial: Vec<_> = params.into_iter().map(Estimate::from_prior).collect();
    let derivative_photo_count = DERIVATIVE_PHOTO_COUNT;
    let problem = Problem {
        initial: &initial,
        build_chain: &build_chain,
        compute_statistics,
        frames,
        photos,
        bias,
        model_error: MODEL_ERROR,
        derivative_photo_count,
    };
    let Solution { estimates, misfit } = problem.solve();
    // If no camera explains the frames, they show other scenes, whose colors may be the cause of the whole estimate.
    let [min_misfit, max_misfit] = OTHER_SCENE_MISFITS;
    let weight = ((misfit - min_misfit) / (max_misfit - min_misfit)).clamp(0.0, 1.0);
    let extend_range = |estimate: Estimate| {
        let Estimate { param, value, range: [low, high] } = estimate;
        let alternatives = match param.stage {
            // Scenes differ in saturation as much as cameras do, and no statistic separates the two causes.
            "saturation" => [(SATURATION_MARGIN * value).min(1.0), 1.0],
            _ => [value + weight * (param.neutral - value); 2],
        };
        estimate
            .with_range([low.min(alternatives[0]), high.max(alternatives[1])].map(|bound| param.to_coordinate(bound)))
    };
    estimates.into_iter().map(extend_range).collect()
}

/// Returns the mean error in the statistics of `approximate` thumbnails, which lack the camera's blur and noise.
pub fn measure_bias(exact: &[Frame], approximate: &[Frame]) -> DVector<f64> {
    let compute_means = |frames: &[Frame]| stack_columns(frames.iter().map(compute_statistics).collect()).column_mean();
    compute_means(exact) - compute_means(approximate)
}

/// Stages that brighten come last, so that no value is clipped and then brought back into the range.
pub fn build_chain(estimates: &[Estimate]) -> Chain {
    let mut stages: Vec<_> = group_by_stage(estimates).collect();
    stages.sort_by_key(|arguments| match (arguments[0].param.stage, arguments[0].value) {
        ("white-balance", _) => 1,
        ("gain", gain) if gain > 1.0 => 2,
        ("offset", offset) if offset > 0.0 => 3,
        _ => 0,
    });
    stages.into_iter().map(create_stage).collect()
}

fn compute_statistics(frame: &Frame) -> Vec<f32> {
    let NormalizedPlanes { luma, rgb } = NormalizedPlanes::new(frame);
    let log_mean = log_brightness(compute_mean(&luma));
    let mut statistics = vec![log_mean];
    if let Some(rgb) = &rgb {
        statistics.extend(compute_color_statistics(rgb, frame.size.width));
    }
    statistics.extend(compute_quantiles(&luma, [0.0, 0.02, 0.1, 0.3, 0.5, 0.7, 0.9, 0.98, 1.0]));
    statistics.extend([log_contrast(compute_std(&luma)), log_contrast(compute_edge_strength(&luma, frame.size.width))]);
    for ring in split_into_rings(&luma, frame.size).iter().filter(|ring| !ring.is_empty()) {
        statistics.extend([log_brightness(compute_mean(ring)) - log_mean, ring.iter().copied().fold(0.0, f32::max)]);
    }
    statistics
}

/// Highlights, shadows and edges are more nearly neutral than a scene's mean color, so each gives a pair of statistics.
fn compute_color_statistics(rgb: &[Vec<f32>; 3], width: usize) -> Vec<f32> {
    let [red, green, blue] = rgb.each_ref().map(|plane| {
        let [shadow, highlight] = compute_quantiles(plane, [0.02, 0.99]).map(log_brightness);
        [log_brightness(compute_mean(plane)), shadow, highlight, log_contrast(compute_edge_strength(plane, width))]
    });
    let mut statistics: Vec<f32> =
        (0..4).flat_map(|index| [red, blue].map(|other| other[index] - green[index])).collect();
    // Each channel is divided by its edge strength, which makes the remaining chroma independent of the white balance.
    for (plane, plane_statistics) in [(&rgb[0], red), (&rgb[2], blue)] {
        let (scale, green_scale) = ((-plane_statistics[3]).exp(), (-green[3]).exp());
        let chroma: Vec<f32> =
            plane.iter().zip(&rgb[1]).map(|(value, green)| value * scale - green * green_scale).collect();
        statistics
            .extend([compute_std(&chroma), compute_edge_strength(&chroma, width)].map(|value| (value + 0.02).ln()));
    }
    statistics
}

/// Returns the mean absolute difference between vertical neighbors.
fn compute_edge_strength(plane: &[f32], width: usize) -> f32 {
    plane.iter().zip(&plane[width..]).map(|(above, below)| (above - below).abs()).sum::<f32>() / plane.len() as f32
}

fn split_into_rings(plane: &[f32], Size { width, height }: Size) -> [Vec<f32>; RING_COUNT] {
    let (mut rings, scale) =
        (<[Vec<f32>; RING_COUNT]>::default(), RING_COUNT as f32 / (width.pow(2) + height.pow(2)) as f32);
    for (y, row) in plane.chunks_exact(width).enumerate() {
        for (x, &value) in row.iter().enumerate() {
            let squared_diameter = (2 * x + 1).abs_diff(width).pow(2) + (2 * y + 1).abs_diff(height).pow(2);
            rings[((squared_diameter as f32 * scale) as usize).min(RING_COUNT - 1)].push(value);
        }
    }
    rings
}

fn log_brightness(brightness: f32) -> f32 {
    (brightness.max(0.0) + BRIGHTNESS_FLOOR).ln()
}

fn log_contrast(contrast: f32) -> f32 {
    (contrast + CONTRAST_FLOOR).ln()
}
