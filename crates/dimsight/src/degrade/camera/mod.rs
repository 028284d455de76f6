//! The stages of a camera's pipeline. They act on color channels, and never on depth.

mod color;
mod noise;
mod processing;
mod separable;

use super::jpeg::{self, Subsampling};
use crate::frame::raster::{PixelValue, Raster};
use crate::random::Rng;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum CameraStage {
    Gain,
    Offset,
    Gamma,
    Contrast,
    Saturation,
    WhiteBalance,
    Vignette,
    Bayer,
    Sharpen,
    SensorNoise,
    RowNoise,
    ColumnNoise,
    FixedPattern,
    Jpeg422,
    Jpeg420,
}

impl CameraStage {
    /// A parameter that the stage lacks or omits is 0.
    pub fn apply<T: PixelValue>(self, raster: &mut Raster<T>, [first, second]: [f32; 2], rng: &mut Rng) {
        // Offsets and noise are given on a scale of 0 to 255.
        let unit = raster.levels.span() / 255.0;
        match self {
            Self::Gain => color::apply_gains(raster, [first; 3]),
            Self::Offset => color::add_offset(raster, first * unit),
            Self::Gamma => color::apply_gamma(raster, first),
            Self::Contrast => color::scale_contrast(raster, first),
            Self::Saturation => color::scale_saturation(raster, first),
            Self::WhiteBalance if raster.channel_count() == 3 => color::apply_gains(raster, [first, 1.0, second]),
            Self::WhiteBalance => {}
            Self::Vignette => color::apply_vignetting(raster, first),
            Self::Bayer => processing::apply_bayer_demosaicing(raster),
            Self::Sharpen => processing::sharpen(raster, first),
            Self::SensorNoise => noise::add_sensor_noise(raster, first * unit, second * unit, rng),
            Self::RowNoise => noise::add_row_noise(raster, first * unit, rng),
            Self::ColumnNoise => noise::add_column_noise(raster, first * unit, rng),
            Self::FixedPattern => noise::add_fixed_pattern(raster, first * unit, second as u64),
            Self::Jpeg422 => jpeg::apply_compression(raster, first as u32, Subsampling::Horizontal),
            Self::Jpeg420 => jpeg::apply_compression(raster, first as u32, Subsampling::Both),
        }
    }

    pub fn is_color_response(self) -> bool {
        matches!(
            self,
            Self::Gain
                | Self::Offset
                | Self::Gamma
                | Self::Contrast
                | Self::Saturation
                | Self::WhiteBalance
                | Self::Vignette
        )
    }

    /// Returns the distance of `params` from the values that change nothing.
    pub fn compute_severity(self, params: &[f64]) -> f64 {
        match self {
            Self::Gain | Self::Gamma | Self::Contrast | Self::Saturation | Self::WhiteBalance => {
                params.iter().map(|factor| factor.ln().abs()).sum()
            }
            Self::FixedPattern => params[0],
            Self::Jpeg422 | Self::Jpeg420 => 100.0 - params[0],
            _ => params.iter().map(|amount| amount.abs()).sum(),
        }
    }
}
