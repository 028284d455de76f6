//! One stage of a chain: its parameters, their syntax, and the dispatch to its implementation.

use std::fmt;
use std::str::FromStr;

use rand::RngExt as _;

use super::camera::CameraStage;
use super::corruption::Corruption;
use super::jpeg::{self, Subsampling};
use super::spec::{DEGRADATION_SPECS, DegradationKind, DegradationSpec};
use super::{occlusion, optics, sensor};
use crate::error::{Error, Result};
use crate::frame::raster::{PixelValue, Raster};
use crate::frame::{Frame, compute_blur_variance};
use crate::random::Rng;

/// The interval from which a parameter is sampled for each image. A constant has equal bounds.
#[derive(Clone, Copy, Debug, PartialEq)]
struct ParamRange {
    low: f64,
    high: f64,
}

impl ParamRange {
    fn parse(text: &str, is_valid_bound: impl Fn(f64) -> bool) -> Option<Self> {
        let (low, high) = text.split_once("..").unwrap_or((text, text));
        let parse_bound = |text: &str| text.trim().parse().ok().filter(|&bound| is_valid_bound(bound));
        let range = Self { low: parse_bound(low)?, high: parse_bound(high)? };
        // "0...5" is ambiguous: its upper bound could be 5 or .5.
        (range.low <= range.high && !text.contains("...")).then_some(range)
    }

    fn sample(self, rng: &mut Rng) -> f64 {
        if self.low == self.high { self.low } else { self.low + rng.random::<f64>() * (self.high - self.low) }
    }

    /// Samples uniformly from `low`, `low + step` and so on, up to `high`.
    fn sample_integer(self, step: u32, rng: &mut Rng) -> u32 {
        self.low as u32 + step * rng.random_range(0..=(self.high - self.low) as u32 / step)
    }
}

impl fmt::Display for ParamRange {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.low == self.high { write!(f, "{}", self.low) } else { write!(f, "{}..{}", self.low, self.high) }
    }
}

/// The parameters of a degradation for one image. Those that the stage lacks or omits are `None`.
type SampledParams = [Option<f64>; 2];

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Degradation {
    spec: &'static DegradationSpec,
    params: Vec<ParamRange>,
}

impl Degradation {
    pub fn apply_to_raster<T: PixelValue>(&self, raster: &mut Raster<T>, rng: &mut Rng) {
        self.apply_with_params(raster, self.sample_params(rng), rng);
    }

    pub fn apply(&self, frame: &mut Frame, rng: &mut Rng) {
        let params = self.sample_params(rng);
        let degrade_frame = |frame: &mut Frame, rng: &mut Rng| {
            frame.modify_raster(|raster| self.apply_with_params(raster, params, rng));
        };
        let Some(mut depth) = frame.split_off_depth() else { return degrade_frame(frame, rng) };
        // A copy of the generator gives depth the same motion angle or occluded rectangle as the color channels.
        let mut replay_rng = rng.clone();
        if frame.channels > 0 && self.spec.kind != DegradationKind::Holes {
            degrade_frame(frame, rng);
        }
        let value = params[0].unwrap_or_default();
        match self.spec.kind {
            DegradationKind::Dark
            | DegradationKind::Jpeg
            | DegradationKind::Camera(_)
            | DegradationKind::Corruption(_) => {}
            DegradationKind::Downsample => depth = depth.resize(depth.size.divided_by(value)).resize(depth.size),
            DegradationKind::Holes => degrade_frame(&mut depth, rng),
            DegradationKind::Occlude => degrade_frame(&mut depth, &mut replay_rng),
            DegradationKind::Blur => depth.apply_gaussian_blur(value, params[1].map(|size| size as usize)),
            DegradationKind::Motion => depth.modify_valid_depth(true, |frame| degrade_frame(frame, &mut replay_rng)),
            DegradationKind::SaltPepper | DegradationKind::Noise | DegradationKind::Bits => {
                depth.modify_valid_depth(false, |frame| degrade_frame(frame, rng));
            }
        }
        *frame = std::mem::take(frame).with_depth(Some(depth));
    }

    fn sample_params(&self, rng: &mut Rng) -> SampledParams {
        std::array::from_fn(|index| {
            let range = self.params.get(index)?;
            Some(match self.spec.params[index].step {
                Some(step) => range.sample_integer(step, rng).into(),
                None => range.sample(rng),
            })
        })
    }

    fn apply_with_params<T: PixelValue>(&self, raster: &mut Raster<T>, params: SampledParams, rng: &mut Rng) {
        let value = params[0].unwrap_or_default();
        match self.spec.kind {
            DegradationKind::Downsample => optics::downsample(raster, value),
            DegradationKind::Blur => raster.apply_gaussian_blur(value, params[1].map(|size| size as usize)),
            DegradationKind::Motion => optics::apply_motion_blur(raster, value, rng),
            DegradationKind::SaltPepper => sensor::add_salt_pepper_noise(raster, value, rng),
            DegradationKind::Noise => sensor::add_gaussian_noise(raster, value, rng),
            DegradationKind::Dark => sensor::simulate_low_light(raster, value, rng),
            DegradationKind::Jpeg => jpeg::apply_compression(raster, value as u32, Subsampling::None),
            DegradationKind::Bits => sensor::reduce_bit_depth(raster, value as u32),
            DegradationKind::Occlude => occlusion::add_occlusion(raster, value, rng),
            DegradationKind::Holes => occlusion::add_holes(raster, value, rng),
            DegradationKind::Camera(stage) => {
                stage.apply(raster, params.map(|param| param.unwrap_or_default() as f32), rng)
            }
            DegradationKind::Corruption(corruption) => corruption.apply(raster, value as usize, rng),
        }
    }

    pub fn min_downsampling_factor(&self) -> f64 {
        if self.spec.kind == DegradationKind::Downsample { self.params[0].low } else { 1.0 }
    }

    /// Returns whether the stage attenuates the signal, so that a model learns to amplify it, and any noise with it.
    pub fn attenuates_signal(&self) -> bool {
        matches!(
            self.spec.kind,
            DegradationKind::Downsample
                | DegradationKind::Blur
                | DegradationKind::Motion
                | DegradationKind::Dark
                | DegradationKind::Corruption(Corruption::DefocusBlur | Corruption::MotionBlur | Corruption::ZoomBlur)
        )
    }

    /// Returns `None` for any stage but `noise`.
    pub fn max_noise_sigma(&self) -> Option<f64> {
        (self.spec.kind == DegradationKind::Noise).then(|| self.params[0].high)
    }

    pub fn camera_stage(&self) -> Option<CameraStage> {
        if let DegradationKind::Camera(stage) = self.spec.kind { Some(stage) } else { None }
    }

    pub fn name(&self) -> &'static str {
        self.spec.name
    }

    /// Returns the corruption of the benchmark that this stage is, or that has the same kind of effect.
    pub fn find_similar_corruption(&self) -> Option<Corruption> {
        match self.spec.kind {
            DegradationKind::Corruption(corruption) => Some(corruption),
            DegradationKind::Noise => (self.max_noise_sigma() > Some(0.0)).then_some(Corruption::GaussianNoise),
            DegradationKind::Dark | DegradationKind::Camera(CameraStage::SensorNoise) => Some(Corruption::ShotNoise),
            DegradationKind::SaltPepper => Some(Corruption::ImpulseNoise),
            DegradationKind::Blur => Some(Corruption::DefocusBlur),
            DegradationKind::Motion => Some(Corruption::MotionBlur),
            DegradationKind::Camera(CameraStage::Offset) => Some(Corruption::Brightness),
            DegradationKind::Camera(CameraStage::Contrast) => Some(Corruption::Contrast),
            DegradationKind::Downsample => Some(Corruption::Pixelate),
            DegradationKind::Jpeg | DegradationKind::Camera(CameraStage::Jpeg420 | CameraStage::Jpeg422) => {
                Some(Corruption::JpegCompression)
            }
            DegradationKind::Bits | DegradationKind::Occlude | DegradationKind::Holes | DegradationKind::Camera(_) => {
                None
            }
        }
    }

    /// Compares the severity at both bounds of the parameter ranges. Returns `None` if the kinds differ.
    pub fn is_at_least_as_severe_as(&self, other: &Self) -> Option<bool> {
        let bound_getters: [fn(&ParamRange) -> f64; 2] = [|range| range.low, |range| range.high];
        let is_as_severe = |get_bound| self.compute_severity(get_bound) >= other.compute_severity(get_bound);
        (self.spec == other.spec).then(|| bound_getters.into_iter().all(is_as_severe))
    }

    fn compute_severity(&self, get_bound: fn(&ParamRange) -> f64) -> f64 {
        let bounds: Vec<f64> = self.params.iter().map(get_bound).collect();
        match self.spec.kind {
            DegradationKind::Dark | DegradationKind::Jpeg | DegradationKind::Bits => -bounds[0],
            DegradationKind::Blur => compute_blur_variance(bounds[0], bounds.get(1).map(|&size| size as usize)),
            DegradationKind::Camera(stage) => stage.compute_severity(&bounds),
            _ => bounds[0],
        }
    }
}

impl FromStr for Degradation {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let create_error = |reason: String| Error::invalid_argument(format!("invalid degradation '{text}': {reason}"));
        let mut fields = text.split(':').map(str::trim);
        let name = fields.next().unwrap_or_default();
        let spec = DEGRADATION_SPECS.iter().find(|spec| spec.name == name).ok_or_else(|| {
            let names: Vec<_> = DEGRADATION_SPECS.iter().map(|spec| spec.name).collect();
            create_error(format!("unknown stage '{name}'; the stages are none, {}", names.join(", ")))
        })?;
        let mut params = Vec::new();
        for (index, param) in spec.params.iter().enumerate() {
            let field = fields.next();
            if field.is_none() && param.is_optional {
                break;
            }
            let range = field.and_then(|field| ParamRange::parse(field, |bound| param.is_valid(bound)));
            params.push(range.ok_or_else(|| {
                let (values, example) = (param.describe_values(), spec.format_example(index));
                create_error(format!("{} must be {values}, or a range LOW..HIGH, as in {example}", param.name))
            })?);
        }
        if fields.next().is_some() {
            let syntax = spec.format_syntax();
            return Err(create_error(format!("too many parameters, expected {syntax}; separate stages with commas")));
        }
        Ok(Self { spec, params })
    }
}

impl fmt::Display for Degradation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.spec.name)?;
        self.params.iter().try_for_each(|range| write!(f, ":{range}"))
    }
}
