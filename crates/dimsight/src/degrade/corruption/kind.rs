//! The names of the corruptions, and the dispatch to their implementations.

use serde::Serialize;
use strum::{IntoStaticStr, VariantArray};

use super::severity::Severity;
use super::{blur, digital, elastic, frost, noise, weather, zoom};
use crate::degrade::rounding::Rounding;
use crate::frame::raster::{PixelValue, Raster};
use crate::frame::{Levels, SampleType};
use crate::random::Rng;

/// The variants are in the order of the published tables, and display as their names in ImageNet-C.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, strum::Display, IntoStaticStr, VariantArray)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Corruption {
    GaussianNoise,
    ShotNoise,
    ImpulseNoise,
    DefocusBlur,
    GlassBlur,
    MotionBlur,
    ZoomBlur,
    Snow,
    Frost,
    Fog,
    Brightness,
    Contrast,
    ElasticTransform,
    Pixelate,
    JpegCompression,
}

impl Corruption {
    pub const ALL: &[Self] = Self::VARIANTS;

    /// Samples of another type than 8-bit are clipped to their range, as the definitions require.
    pub(in crate::degrade) fn apply<T: PixelValue>(self, raster: &mut Raster<T>, severity: usize, rng: &mut Rng) {
        let severity = Severity::new(severity, raster.size);
        let corrupt: fn(&mut Raster<f32>, Severity, &mut Rng) = match self {
            Self::GaussianNoise => noise::add_gaussian_noise,
            Self::ShotNoise => noise::add_shot_noise,
            Self::ImpulseNoise => noise::add_impulse_noise,
            Self::DefocusBlur => |raster, severity, _| blur::apply_defocus_blur(raster, severity),
            Self::GlassBlur => blur::apply_glass_blur,
            Self::MotionBlur => blur::apply_motion_blur,
            Self::ZoomBlur => |raster, severity, _| zoom::apply_zoom_blur(raster, severity),
            Self::Snow => weather::add_snow,
            Self::Frost => frost::add_frost,
            Self::Fog => weather::add_fog,
            Self::Brightness => |raster, severity, _| digital::increase_brightness(raster, severity),
            Self::Contrast => |raster, severity, _| digital::reduce_contrast(raster, severity),
            Self::ElasticTransform => elastic::apply_elastic_transform,
            // These two take less time than a conversion to planes of floats would.
            Self::Pixelate => return digital::pixelate(raster, severity),
            Self::JpegCompression => return digital::apply_jpeg_compression(raster, severity),
        };
        T::modify_as_planar(raster, &mut |raster| {
            modify_in_byte_range(raster, |raster| corrupt(raster, severity, rng))
        });
    }
}

/// Applies `transform` to the samples of `raster` on a scale of 0 to 255, and rounds the result to their type.
fn modify_in_byte_range(raster: &mut Raster<f32>, transform: impl FnOnce(&mut Raster<f32>)) {
    let levels @ Levels { sample, black, white } = std::mem::replace(&mut raster.levels, Levels::U8);
    let unit = levels.span() / 255.0;
    if sample != SampleType::U8 {
        Rounding::NONE.with_bounds(0.0, 255.0).map_values(raster.values.to_mut(), |value| (value - black) / unit);
    }
    transform(raster);
    raster.levels = levels;
    Rounding::new(sample).with_bounds(black, white).map_values(raster.values.to_mut(), |value| black + value * unit);
}
