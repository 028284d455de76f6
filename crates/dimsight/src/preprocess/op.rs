//! One preprocessing operation. The serialized names are part of the model format.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::center::LevelCentering;
use super::filter::apply_filter;
use super::inpaint::inpaint_stuck_pixels;
use crate::frame::{Format, Frame, OutlierLimits, Size};
use crate::gradient::Quantizer;

const MAX_FILTER_SIZE: usize = 31;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case", tag = "op")]
pub enum PreprocessOp {
    /// Replaces color samples that are far outside the range of the training data.
    ReplaceOutliers(OutlierLimits),
    /// Inpaints stuck pixels in the color channels.
    #[serde(rename = "fill")]
    InpaintStuckPixels {
        /// The margin by which black or white must outnumber the other in a 5×5 window to count as scene content.
        #[serde(rename = "majority")]
        vote_threshold: u8,
        /// Whether solid black or white regions are preserved. It is false in model formats 1 and 2.
        #[serde(default, rename = "keeps_areas")]
        preserve_solid_regions: bool,
    },
    /// Applies a square linear filter to the color channels. The weights are in units of 1/1024.
    #[serde(rename = "filter")]
    Filter2d { weights: Vec<i32> },
    #[serde(rename = "resample")]
    Resize { size: Size },
    /// Computes the gradient of each channel, or its quantized levels.
    Gradient { quantizer: Quantizer },
    /// Shifts each frame's samples so that their mean is that of the training frames.
    CenterLevels(LevelCentering),
    /// Computes `(value − mean) × inverse_std`, with one mean for each channel.
    #[serde(rename = "scale")]
    Normalize {
        #[serde(rename = "offsets")]
        mean: Vec<f32>,
        #[serde(rename = "factor")]
        inverse_std: f32,
        /// Replaces `inverse_std` in the depth channel, where invalid pixels remain 0.
        #[serde(default, rename = "depth_factor", skip_serializing_if = "Option::is_none")]
        depth_inverse_std: Option<f32>,
        /// The minimum and maximum to which each channel is clamped first. It is empty if nothing is clamped.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        limits: Vec<[f32; 2]>,
    },
}

/// Returns the range to which `channel` is clamped under the `limits` of [`PreprocessOp::Normalize`].
pub(super) fn get_clamp_range(limits: &[[f32; 2]], channel: usize) -> [f32; 2] {
    limits.get(channel).copied().unwrap_or([f32::NEG_INFINITY, f32::INFINITY])
}

impl PreprocessOp {
    /// Returns whether the output is an image with the size and the units of the input.
    pub(crate) fn is_restoration_op(&self) -> bool {
        matches!(self, Self::ReplaceOutliers(_) | Self::InpaintStuckPixels { .. } | Self::Filter2d { .. })
    }

    pub(super) fn apply(&self, mut frame: Frame) -> Frame {
        match self {
            Self::ReplaceOutliers(limits) => limits.replace_outliers(frame),
            &Self::InpaintStuckPixels { vote_threshold, preserve_solid_regions } => {
                frame.map_color_channels(|image| inpaint_stuck_pixels(image, vote_threshold, preserve_solid_regions))
            }
            Self::Filter2d { weights } => frame.map_color_channels(|image| apply_filter(image, weights)),
            Self::Resize { size } => frame.resize(*size),
            Self::Gradient { .. } if frame.quantized.is_some() => frame,
            Self::Gradient { quantizer } => quantizer.apply(&frame),
            Self::CenterLevels(centering) => centering.apply(frame),
            Self::Normalize { mean, inverse_std, depth_inverse_std, limits } => {
                for (channel, (plane, channel_mean)) in frame.planes_mut().zip(mean).enumerate() {
                    let [low, high] = get_clamp_range(limits, channel);
                    let normalize_value = |value: f32, scale: f32| (value.clamp(low, high) - channel_mean) * scale;
                    match depth_inverse_std.filter(|_| channel + 1 == mean.len()) {
                        Some(scale) => plane.iter_mut().for_each(|value| {
                            *value = if *value == 0.0 { 0.0 } else { normalize_value(*value, scale) };
                        }),
                        None => plane.iter_mut().for_each(|value| *value = normalize_value(*value, *inverse_std)),
                    }
                }
                frame
            }
        }
    }

    /// Returns whether the parameters are valid for frames of `format`.
    pub(super) fn is_valid_for(&self, format: &Format) -> bool {
        match self {
            Self::InpaintStuckPixels { .. } | Self::Gradient { .. } => true,
            Self::ReplaceOutliers(OutlierLimits { low, high, min_change }) => {
                low < high && [low, high, min_change].iter().all(|value| value.is_finite())
            }
            Self::Filter2d { weights } => (1..=MAX_FILTER_SIZE).step_by(2).any(|size| size * size == weights.len()),
            Self::Resize { size } => size.validate().is_ok(),
            Self::CenterLevels(centering) => centering.is_valid_for(format.color, format.depth.is_some()),
            Self::Normalize { mean, inverse_std, depth_inverse_std, limits } => {
                mean.len() == format.channel_count()
                    && (limits.is_empty() || limits.len() == mean.len())
                    && limits.iter().all(|[low, high]| low <= high && low.is_finite() && high.is_finite())
                    && depth_inverse_std.is_some() == format.depth.is_some()
                    && mean.iter().chain([inverse_std]).chain(depth_inverse_std).all(|value| value.is_finite())
            }
        }
    }
}

impl fmt::Display for PreprocessOp {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::ReplaceOutliers(OutlierLimits { low, high, .. }) => {
                write!(f, "replace hot and dead pixels outside {low} to {high}")
            }
            Self::InpaintStuckPixels { .. } => write!(f, "inpaint stuck pixels"),
            Self::Filter2d { weights } => write!(f, "filter with {0}x{0} weights", weights.len().isqrt()),
            Self::Resize { size } => write!(f, "resize to {size}"),
            Self::Gradient { quantizer } => write!(f, "compute gradient {quantizer}"),
            Self::CenterLevels(_) => write!(f, "remove each frame's mean level"),
            Self::Normalize { mean, inverse_std, depth_inverse_std, limits } => {
                f.write_str(if limits.is_empty() { "" } else { "clamp, " })?;
                write!(f, "subtract {mean:.1?} and divide by {:.1}", inverse_std.recip())?;
                depth_inverse_std.map_or(Ok(()), |inverse_std| write!(f, ", depth by {:.1}", inverse_std.recip()))
            }
        }
    }
}
