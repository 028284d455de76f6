//! Fits blur, noise, demosaicing and sharpening, from the spectra of flat and of textured regions.

use super::params::{Estimate, Param, Scale, create_stage, group_by_stage, parse_chain};
use super::sampling::{NormalizedPlanes, compute_mean, compute_quantiles};
use super::solver::Problem;
use crate::degrade::Chain;
use crate::frame::dct::{BLOCK_SIZE, Block, transform_blocks};
use crate::frame::{Frame, Size};

const DERIVATIVE_PHOTO_COUNT: usize = 24;
const MODEL_ERROR: f64 = 0.1;
const MAX_CROP_SIZE: usize = 64;
/// Crops start at multiples of this, so that they keep the frame's JPEG blocks.
const CROP_ALIGNMENT: usize = 16;
/// The upper limits of the squared frequency in each band but the last.
const BAND_LIMITS: [usize; 5] = [2, 5, 13, 26, 49];
const BAND_COUNT: usize = BAND_LIMITS.len() + 1;
/// This is added to an energy before its logarithm is taken. It hides differences in 8-bit rounding.
const ENERGY_FLOOR: f32 = 1.0 / (255.0 * 255.0);
/// The noise of a block that is brighter than this may have been clipped.
const MAX_UNCLIPPED_BRIGHTNESS: f32 = 0.9;
/// An impulse is within this distance of black or white,
const IMPULSE_TOLERANCE: f32 = 0.05;
/// and further than this outside the range of its four neighbors.
const MIN_IMPULSE_HEIGHT: f32 = 0.25;

const NOISE: Param = Param {
    prior_mode: 3.0,
    scale: Scale::LogSigma { floor: 1.0 },
    precision: 1,
    ..Param::amount("sensor-noise", 1.0, [0.0, 150.0])
};
const LINE_NOISE: Param = Param { prior_mode: 0.7, bounds: [0.0, 60.0], ..NOISE };
/// The kernel of a smaller sigma is the identity.
const BLUR: Param = Param { prior_mode: 0.7, ..Param::factor("blur", 0.8, [0.3, 12.0]) };
/// The range of the blur spans at least this factor on each side, since some scenes are sharper than others.
const BLUR_MARGIN: f64 = 1.2;
const REQUIRED_PARAMS: [Param; 3] = [BLUR, NOISE, NOISE];
/// These are kept only if their whole range is above their prior's mode.
const OPTIONAL_PARAMS: [Param; 4] = [
    Param { stage: "row-noise", ..LINE_NOISE },
    Param { stage: "column-noise", ..LINE_NOISE },
    Param { prior_mode: 0.1, scale: Scale::Log { shift: 1.0 }, ..Param::amount("sharpen", 0.6, [0.0, 8.0]) },
    Param {
        prior_mode: 0.0002,
        scale: Scale::Log { shift: 0.0005 },
        precision: 4,
        ..Param::amount("salt-pepper", 3.0, [0.0, 0.7])
    },
];

/// Returns the central region on which [`fit_detail`] works.
pub fn crop_center(frame: &Frame) -> Frame {
    let [(left, width), (top, height)] = [frame.size.width, frame.size.height].map(|length| {
        let crop_length = length.min(MAX_CROP_SIZE);
        ((length - crop_length) / 2 / CROP_ALIGNMENT * CROP_ALIGNMENT, crop_length)
    });
    frame.crop(left, top, Size::new(width, height))
}

/// `frames` and `photos` are crops of one format, and the photos have the camera's color response. `compression` is
/// taken into account, but is not part of the result. Returns the estimates, and whether the frames were demosaiced.
pub fn fit_detail(frames: &[Frame], photos: &[Frame], compression: &Chain) -> (Vec<Estimate>, bool) {
    let solve = |initial: &[Estimate], has_bayer: bool| {
        let build_chain = &|estimates: &[Estimate]| build_chain(estimates, has_bayer).followed_by(compression);
        let (bias, derivative_photo_count) = (None, DERIVATIVE_PHOTO_COUNT);
        Problem {
            initial,
            build_chain,
            compute_statistics,
            frames,
            photos,
            bias,
            model_error: MODEL_ERROR,
            derivative_photo_count,
        }
        .solve()
    };
    let initial: Vec<_> = REQUIRED_PARAMS.into_iter().chain(OPTIONAL_PARAMS).map(Estimate::from_prior).collect();
    let (mut solution, mut has_bayer) = (solve(&initial, false), false);
    if frames[0].channels == 3 {
        let alternative = solve(&initial, true);
        if alternative.misfit < solution.misfit {
            (solution, has_bayer) = (alternative, true);
        }
    }
    let (required, optional) = solution.estimates.split_at(REQUIRED_PARAMS.len());
    let significant = optional.iter().filter(|estimate| estimate.range[0] > estimate.param.prior_mode);
    let retained: Vec<_> = required.iter().chain(significant).copied().collect();
    let mut estimates = solve(&retained, has_bayer).estimates;
    let blur @ Estimate { value, range: [low, high], .. } = estimates[0];
    let bounds = [low.min(value / BLUR_MARGIN), high.max(value * BLUR_MARGIN)];
    estimates[0] = blur.with_range(bounds.map(|bound| BLUR.to_coordinate(bound)));
    (estimates, has_bayer)
}

pub fn build_chain(estimates: &[Estimate], has_bayer: bool) -> Chain {
    let is_before_demosaicing =
        |arguments: &&[Estimate]| !matches!(arguments[0].param.stage, "sharpen" | "salt-pepper");
    let (before, after): (Vec<_>, Vec<_>) = group_by_stage(estimates).partition(is_before_demosaicing);
    let bayer = has_bayer.then(|| parse_chain("bayer"));
    before.into_iter().map(create_stage).chain(bayer).chain(after.into_iter().map(create_stage)).collect()
}

/// The brightness of a block, and its mean squared coefficient in each frequency band.
struct BlockSpectrum {
    brightness: f32,
    luma: [f32; BAND_COUNT],
    chroma: [f32; BAND_COUNT],
}

fn compute_statistics(frame: &Frame) -> Vec<f32> {
    let size = Size::new(frame.size.width.max(BLOCK_SIZE), frame.size.height.max(BLOCK_SIZE));
    let planes =
        if size == frame.size { NormalizedPlanes::new(frame) } else { NormalizedPlanes::new(&frame.crop(0, 0, size)) };
    let mut spectra = compute_spectra(&planes, size);
    let compute_log_energy = |spectra: &[BlockSpectrum], get_energy: &dyn Fn(&BlockSpectrum) -> f32| {
        (spectra.iter().map(get_energy).sum::<f32>() / spectra.len() as f32 + ENERGY_FLOOR).ln()
    };
    // The decay of the spectrum over the whole frame shows the blur.
    let luma: [f32; BAND_COUNT] = std::array::from_fn(|band| compute_log_energy(&spectra, &|block| block.luma[band]));
    let mut statistics: Vec<f32> =
        luma.array_windows().map(|[lower, higher]| higher - lower).chain([luma[0]]).collect();
    if planes.rgb.is_some() {
        statistics.extend([0, 2, 4].map(|band| compute_log_energy(&spectra, &|block| block.chroma[band]) - luma[band]));
    }
    // The flattest blocks of the darker and of the brighter half show the noise.
    spectra.sort_by(|a, b| a.brightness.total_cmp(&b.brightness));
    spectra.truncate(
        spectra.partition_point(|block| block.brightness < MAX_UNCLIPPED_BRIGHTNESS).max(spectra.len().div_ceil(4)),
    );
    let (block_count, half_count) = (spectra.len(), spectra.len().div_ceil(2));
    for range in [0..half_count, block_count - half_count..block_count] {
        let half = &mut spectra[range];
        half.sort_by(|a, b| (a.luma[0] + a.luma[1]).total_cmp(&(b.luma[0] + b.luma[1])));
        let flat = &half[..half_count.div_ceil(4)];
        statistics.extend((1..BAND_COUNT).map(|band| compute_log_energy(flat, &|block| block.luma[band])));
        if planes.rgb.is_some() {
            statistics.extend([1, 3, 5].map(|band| compute_log_energy(flat, &|block| block.chroma[band])));
        }
    }
    statistics.extend(compute_line_noise(&planes.luma, size));
    statistics.push((count_impulses(&planes.luma, size.width) as f32 + 1.0).ln());
    statistics
}

fn compute_spectra(NormalizedPlanes { luma, rgb }: &NormalizedPlanes, size: Size) -> Vec<BlockSpectrum> {
    let bands: [usize; BLOCK_SIZE * BLOCK_SIZE] = std::array::from_fn(|index| {
        BAND_LIMITS.partition_point(|&limit| limit < (index / BLOCK_SIZE).pow(2) + (index % BLOCK_SIZE).pow(2))
    });
    let mut band_sizes = [0.0; BAND_COUNT];
    bands[1..].iter().for_each(|&band| band_sizes[band] += 1.0);
    let weights = bands.map(|band| 1.0 / band_sizes[band]);
    let add_energies = |energies: &mut [f32; BAND_COUNT], block: &Block| {
        for ((coefficient, &band), weight) in block.as_flattened().iter().zip(&bands).zip(&weights).skip(1) {
            energies[band] += coefficient * coefficient * weight;
        }
    };
    let create_spectrum = |block: &Block| {
        let (brightness, mut luma) = (block[0][0] / BLOCK_SIZE as f32, [0.0; BAND_COUNT]);
        add_energies(&mut luma, block);
        BlockSpectrum { brightness, luma, chroma: [0.0; BAND_COUNT] }
    };
    let mut spectra: Vec<_> = transform_blocks(luma, size).iter().map(create_spectrum).collect();
    for plane in rgb.iter().flat_map(|[red, _, blue]| [red, blue]) {
        let chroma: Vec<f32> = plane.iter().zip(luma).map(|(value, luma)| value - luma).collect();
        for (spectrum, block) in spectra.iter_mut().zip(&transform_blocks(&chroma, size)) {
            add_energies(&mut spectrum.chroma, block);
        }
    }
    spectra
}

/// Returns the logarithm of the median squared curvature of the row means, and that of the column means.
fn compute_line_noise(plane: &[f32], Size { width, height }: Size) -> [f32; 2] {
    let mut column_means = vec![0.0; width];
    for row in plane.chunks_exact(width) {
        column_means.iter_mut().zip(row).for_each(|(mean, value)| *mean += value / height as f32);
    }
    [plane.chunks_exact(width).map(compute_mean).collect(), column_means].map(|means: Vec<f32>| {
        let curvatures: Vec<f32> = means.array_windows().map(|[a, b, c]| (a - 2.0 * b + c).powi(2)).collect();
        (compute_quantiles(&curvatures, [0.5])[0] + ENERGY_FLOOR).ln()
    })
}

fn count_impulses(plane: &[f32], width: usize) -> usize {
    let neighborhoods = plane[1..].iter().zip(plane[width..].array_windows()).zip(&plane[2 * width + 1..]);
    let is_impulse = |((&above, &[left, center, right]), &below): ((&f32, &[f32; 3]), &f32)| {
        let (min, max) = (above.min(below).min(left).min(right), above.max(below).max(left).max(right));
        let is_extreme = (center - 0.5).abs() > 0.5 - IMPULSE_TOLERANCE;
        usize::from(is_extreme & ((center > max + MIN_IMPULSE_HEIGHT) | (center < min - MIN_IMPULSE_HEIGHT)))
    };
    neighborhoods.map(is_impulse).sum()
}
