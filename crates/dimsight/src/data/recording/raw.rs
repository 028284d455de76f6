//! Headerless frames, whose size and pixel format the user gives.

use std::io::Read;
use std::path::Path;
use std::str::FromStr;

use super::frames::{FrameSink, convert_frame};
use crate::error::{Error, Result};
use crate::frame::raster::deinterleave;
use crate::frame::{Color, Format, Frame, Levels, SampleType, Size};
use crate::fs::input;
use crate::image_io::ycbcr::convert_ycbcr_to_rgb;

/// The size and pixel format of headerless frames. The text form is `WIDTHxHEIGHT:FORMAT`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct RawFormat {
    pub size: Size,
    pixel_format: PixelFormat,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum PixelFormat {
    Gray8,
    Gray16 {
        is_big_endian: bool,
    },
    Signed16,
    Float32,
    Rgb24,
    Bgr24,
    Rgb565 {
        is_big_endian: bool,
    },
    /// Holds the offset of the first luma sample in each four bytes.
    Yuv422 {
        luma_offset: usize,
    },
    /// Lines of numbers.
    Text,
}

/// The first name is FFmpeg's, where it has one. The others are those of sensor libraries and NumPy.
const PIXEL_FORMATS: [(&[&str], PixelFormat); 12] = [
    (&["gray", "gray8", "u8", "uint8"], PixelFormat::Gray8),
    (&["gray16le", "gray16", "u16le", "u16", "uint16"], PixelFormat::Gray16 { is_big_endian: false }),
    (&["gray16be", "u16be"], PixelFormat::Gray16 { is_big_endian: true }),
    (&["s16le", "i16", "int16"], PixelFormat::Signed16),
    (&["grayf32le", "grayfloat", "f32le", "f32", "float32"], PixelFormat::Float32),
    (&["rgb24", "rgb", "rgb8", "rgb888"], PixelFormat::Rgb24),
    (&["bgr24", "bgr", "bgr8", "bgr888"], PixelFormat::Bgr24),
    (&["rgb565le", "rgb565"], PixelFormat::Rgb565 { is_big_endian: false }),
    (&["rgb565be"], PixelFormat::Rgb565 { is_big_endian: true }),
    (&["yuyv422", "yuyv", "yuv422"], PixelFormat::Yuv422 { luma_offset: 0 }),
    (&["uyvy422", "uyvy"], PixelFormat::Yuv422 { luma_offset: 1 }),
    (&["text"], PixelFormat::Text),
];

impl FromStr for RawFormat {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let (size, name) = text.split_once(':').unwrap_or((text, ""));
        let name = name.to_lowercase().replace(['-', '_'], "");
        let Some(&(_, pixel_format)) = PIXEL_FORMATS.iter().find(|(names, _)| names.contains(&name.as_str())) else {
            let names = PIXEL_FORMATS.map(|(names, _)| names[0]).join(", ");
            return Err(Error::invalid_argument(format!("'{text}' is not WxH:FORMAT, with a FORMAT of {names}")));
        };
        let size: Size = size.parse()?;
        if matches!(pixel_format, PixelFormat::Yuv422 { .. }) && !size.width.is_multiple_of(2) {
            return Err(Error::invalid_argument(format!("{name} frames need an even width, got {}", size.width)));
        }
        Ok(Self { size, pixel_format })
    }
}

impl RawFormat {
    pub(crate) fn is_text(&self) -> bool {
        self.pixel_format == PixelFormat::Text
    }

    /// Returns the color mode, the sample type and the stored bytes of one pixel.
    fn describe_pixel(self) -> (Color, SampleType, usize) {
        match self.pixel_format {
            PixelFormat::Gray8 | PixelFormat::Text => (Color::Gray, SampleType::U8, 1),
            PixelFormat::Gray16 { .. } => (Color::Gray, SampleType::U16, 2),
            PixelFormat::Signed16 => (Color::Gray, SampleType::F32, 2),
            PixelFormat::Float32 => (Color::Gray, SampleType::F32, 4),
            PixelFormat::Rgb24 | PixelFormat::Bgr24 => (Color::Rgb, SampleType::U8, 3),
            PixelFormat::Rgb565 { .. } | PixelFormat::Yuv422 { .. } => (Color::Rgb, SampleType::U8, 2),
        }
    }

    /// Returns the layout of a binary PAM image's samples, if it is gray or RGB.
    pub(super) fn from_pam(size: Size, channel_count: usize, max_value: usize) -> Option<Self> {
        let pixel_format = match (channel_count, max_value) {
            (1, 255) => PixelFormat::Gray8,
            (1, 65535) => PixelFormat::Gray16 { is_big_endian: true },
            (3, 255) => PixelFormat::Rgb24,
            _ => return None,
        };
        Some(Self { size, pixel_format })
    }

    pub(super) fn to_format(self) -> Format {
        let (color, sample, _) = self.describe_pixel();
        Format::new(self.size, color, Levels::from_values(sample, []))
    }

    fn count_frame_bytes(self) -> u64 {
        (self.size.pixel_count() * self.describe_pixel().2) as u64
    }

    /// A remainder means that the size or the pixel format is wrong, so no frame of the file can be trusted.
    pub(super) fn check_file_length(self, path: &Path) -> Result<()> {
        let (length, frame_bytes) = (input::get_file_length(path).unwrap_or(0), self.count_frame_bytes());
        length.is_multiple_of(frame_bytes).then_some(()).ok_or_else(|| {
            let message = format!("its {length} bytes are not a multiple of a frame's {frame_bytes}; check --raw");
            Error::invalid_file(path, message)
        })
    }

    pub(super) fn read_frames(self, mut reader: impl Read, format: &Format, sink: FrameSink) -> Result<()> {
        while let Some(frame) = self.read_frame(&mut reader)? {
            sink(convert_frame(frame, format))?;
        }
        Ok(())
    }

    /// Returns `None` at the end of the input.
    pub(super) fn read_frame(self, reader: impl Read) -> Result<Option<Frame>> {
        let (frame_bytes, mut bytes) = (self.count_frame_bytes(), Vec::new());
        match reader.take(frame_bytes).read_to_end(&mut bytes) {
            Ok(0) => Ok(None),
            Ok(count) if count as u64 == frame_bytes => Ok(Some(self.to_format().frame(self.decode_planes(&bytes)))),
            Ok(count) => Err(Error::invalid_data(format!(
                "the last frame has {count} of {frame_bytes} bytes; check --raw, or whether the input was cut"
            ))),
            Err(cause) => Err(Error::invalid_data(&cause).with_source(cause)),
        }
    }

    fn decode_planes(self, bytes: &[u8]) -> Vec<f32> {
        let iter_words = |is_big_endian: bool| {
            let decode = if is_big_endian { u16::from_be_bytes } else { u16::from_le_bytes };
            bytes.as_chunks().0.iter().map(move |&word| decode(word))
        };
        let split_planes = |pixels: Vec<[u8; 3]>| deinterleave(pixels.as_flattened(), 3, f32::from);
        match self.pixel_format {
            PixelFormat::Gray8 | PixelFormat::Text => deinterleave(bytes, 1, f32::from),
            PixelFormat::Gray16 { is_big_endian } => iter_words(is_big_endian).map(f32::from).collect(),
            PixelFormat::Signed16 => iter_words(false).map(|word| word.cast_signed().into()).collect(),
            PixelFormat::Float32 => bytes.as_chunks().0.iter().map(|&word| f32::from_le_bytes(word)).collect(),
            PixelFormat::Rgb24 => deinterleave(bytes, 3, f32::from),
            PixelFormat::Bgr24 => {
                split_planes(bytes.as_chunks().0.iter().map(|&[blue, green, red]| [red, green, blue]).collect())
            }
            PixelFormat::Rgb565 { is_big_endian } => {
                split_planes(iter_words(is_big_endian).map(expand_rgb565).collect())
            }
            PixelFormat::Yuv422 { luma_offset } => {
                let convert_pair = |pair: &[u8; 4]| {
                    [0, 2].map(|index| {
                        convert_ycbcr_to_rgb([pair[index + luma_offset], pair[1 - luma_offset], pair[3 - luma_offset]])
                    })
                };
                split_planes(bytes.as_chunks().0.iter().flat_map(convert_pair).collect())
            }
        }
    }
}

/// Repeats the high bits in the low ones, as the C export does.
fn expand_rgb565(word: u16) -> [u8; 3] {
    [((word >> 11) * 33) >> 2, ((word >> 5 & 63) * 65) >> 4, ((word & 31) * 33) >> 2].map(|value| value as u8)
}
