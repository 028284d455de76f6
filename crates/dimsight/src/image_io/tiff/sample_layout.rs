//! The meaning of a TIFF page's samples, and their conversion to gray or RGB.

use std::io::{Read, Seek};

use bytemuck::{Pod, pod_collect_to_vec, pod_read_unaligned};
use tiff::decoder::Decoder;
use tiff::tags::{CompressionMethod, PhotometricInterpretation as Photometric, SampleFormat, Tag};

use crate::error::Error;
use crate::frame::SampleType;
use crate::image_io::decoder_input::DecodeResult;
use crate::image_io::ycbcr::convert_ycbcr_to_rgb;

/// The stored samples of a pixel.
#[derive(Clone, Copy)]
pub(super) struct SampleLayout {
    pub photometric: Photometric,
    pub format: SampleFormat,
    pub bit_depth: usize,
    pub sample_count: usize,
    pub alpha: Option<Alpha>,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Alpha {
    Premultiplied,
    Straight,
}

impl SampleLayout {
    /// Reads the layout from the tags, and rejects it if it is not supported.
    pub fn read(decoder: &mut Decoder<impl Read + Seek>) -> DecodeResult<Self> {
        let mut get_first = |tag| decoder.find_tag_unsigned_vec::<u16>(tag).map(|values| values?.first().copied());
        let photometric = get_first(Tag::PhotometricInterpretation)?.and_then(Photometric::from_u16);
        let mut layout = Self {
            photometric: photometric.ok_or("the TIFF has no PhotometricInterpretation")?,
            format: get_first(Tag::SampleFormat)?.map_or(SampleFormat::Uint, SampleFormat::from_u16_exhaustive),
            bit_depth: get_first(Tag::BitsPerSample)?.unwrap_or(1).into(),
            sample_count: get_first(Tag::SamplesPerPixel)?.unwrap_or(1).into(),
            alpha: None,
        };
        let Self { photometric, format, bit_depth, sample_count, .. } = layout;
        layout.alpha = match get_first(Tag::ExtraSamples)? {
            Some(1) => Some(Alpha::Premultiplied),
            Some(2) => Some(Alpha::Straight),
            // Some writers omit ExtraSamples from RGBA files.
            None if (photometric, sample_count) == (Photometric::RGB, 4) => Some(Alpha::Straight),
            _ => None,
        };
        let (is_unsigned, alpha_count) = (format == SampleFormat::Uint, usize::from(layout.alpha.is_some()));
        let is_u8_or_u16 = is_unsigned && matches!(bit_depth, 8 | 16);
        let is_byte_aligned = matches!(bit_depth, 8 | 16 | 32 | 64);
        let compression = get_first(Tag::Compression)?.map(CompressionMethod::from_u16_exhaustive);
        let is_supported = match (photometric, sample_count, alpha_count) {
            (Photometric::WhiteIsZero | Photometric::BlackIsZero, 1, 0) => {
                is_byte_aligned || (is_unsigned && matches!(bit_depth, 1 | 2 | 4 | 9..16))
            }
            (Photometric::BlackIsZero, 2, 1) | (Photometric::CMYK, 4, 0) => is_u8_or_u16,
            (Photometric::RGBPalette, 1, 0) => is_unsigned && matches!(bit_depth, 1 | 2 | 4 | 8),
            // The JPEG decoder upsamples the chroma.
            (Photometric::YCbCr, 3, 0) => {
                is_unsigned && bit_depth == 8 && compression == Some(CompressionMethod::ModernJPEG)
            }
            (Photometric::RGB, 3.., 0) => is_byte_aligned,
            (Photometric::RGB, 4.., 1) => is_u8_or_u16 || (is_byte_aligned && format == SampleFormat::IEEEFP),
            _ => false,
        };
        if !is_supported {
            let is_jpeg = matches!(compression, Some(CompressionMethod::JPEG | CompressionMethod::ModernJPEG));
            return Err(Error::unsupported(format!(
                "a {}TIFF with PhotometricInterpretation={photometric:?}, SamplesPerPixel={sample_count}, \
                 BitsPerSample={bit_depth} and SampleFormat={format:?} is not supported",
                if is_jpeg { "JPEG-compressed " } else { "" }
            ))
            .into());
        }
        Ok(layout)
    }

    pub fn is_gray(self) -> bool {
        matches!(self.photometric, Photometric::WhiteIsZero | Photometric::BlackIsZero)
    }

    /// Returns whether samples cross byte boundaries, as those of 12-bit sensors do.
    pub fn is_packed(self) -> bool {
        (9..16).contains(&self.bit_depth)
    }

    pub fn sample_type(self) -> SampleType {
        match (self.format, self.bit_depth) {
            (SampleFormat::Uint, ..=8) => SampleType::U8,
            (SampleFormat::Uint, 9..=16) => SampleType::U16,
            _ => SampleType::F32,
        }
    }

    pub fn convert_to_floats(self, bytes: &[u8]) -> DecodeResult<Vec<f32>> {
        fn convert<T: Pod>(bytes: &[u8], to_float: impl Fn(T) -> f32) -> Vec<f32> {
            bytes.chunks_exact(size_of::<T>()).map(|sample| to_float(pod_read_unaligned(sample))).collect()
        }
        Ok(match (self.format, self.bit_depth) {
            (SampleFormat::Uint, 32) => convert(bytes, |value: u32| value as f32),
            (SampleFormat::Uint, 64) => convert(bytes, |value: u64| value as f32),
            (SampleFormat::Int, 8) => convert(bytes, |value: i8| value.into()),
            (SampleFormat::Int, 16) => convert(bytes, |value: i16| value.into()),
            (SampleFormat::Int, 32) => convert(bytes, |value: i32| value as f32),
            (SampleFormat::Int, 64) => convert(bytes, |value: i64| value as f32),
            (SampleFormat::IEEEFP, 16) => convert(bytes, |bits| half::f16::from_bits(bits).to_f32()),
            (SampleFormat::IEEEFP, 32) => pod_collect_to_vec(bytes),
            (SampleFormat::IEEEFP, 64) => convert(bytes, |value: f64| value as f32),
            (format, bits) => {
                return Err(Error::unsupported(format!(
                    "TIFF SampleFormat={format:?} with {bits} bits is not supported"
                ))
                .into());
            }
        })
    }

    /// Converts stored pixels to gray or RGB, followed by straight alpha if there is any.
    pub fn interpret<T: Copy + Into<f32>>(
        self,
        mut samples: Vec<T>,
        max_value: f32,
        cast: impl Fn(f32) -> T,
        round: impl Fn(f32) -> f32,
    ) -> Vec<T> {
        let color_count = if self.is_gray() { 1 } else { 3 };
        let pixels = samples.chunks_exact_mut(self.sample_count).map(|pixel| pixel.split_at_mut(color_count));
        if self.photometric == Photometric::CMYK {
            for (inks, black) in pixels {
                let brightness = 1.0 - black[0].into() / max_value;
                inks.iter_mut().for_each(|ink| *ink = cast((max_value - (*ink).into()) * brightness));
            }
        } else if self.photometric == Photometric::YCbCr {
            for (pixel, _) in pixels {
                let rgb = convert_ycbcr_to_rgb([0, 1, 2].map(|channel| pixel[channel].into() as u8));
                pixel.copy_from_slice(&rgb.map(|value| cast(value.into())));
            }
        } else if self.alpha == Some(Alpha::Premultiplied) {
            for (colors, alpha) in pixels.filter(|(_, alpha)| alpha[0].into() > 0.0) {
                let scale = max_value / alpha[0].into();
                colors.iter_mut().for_each(|color| *color = cast(round((*color).into() * scale)));
            }
        }
        let channel_count = color_count + usize::from(self.alpha.is_some());
        if channel_count == self.sample_count {
            return samples;
        }
        samples.chunks_exact(self.sample_count).flat_map(|pixel| &pixel[..channel_count]).copied().collect()
    }
}
