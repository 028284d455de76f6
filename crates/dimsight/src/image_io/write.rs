//! Writing frames to image files at their bit depth.

use std::fs::File;
use std::io::{self, BufReader, Cursor, Read, Seek, SeekFrom};
use std::path::Path;

use image::codecs::jpeg::JpegEncoder;
use image::{DynamicImage, ImageBuffer, ImageFormat};
use tiff::encoder::{TiffEncoder, TiffValue, colortype};
use tiff::tags::Tag;

use super::find::has_extension;
use crate::error::{Error, Result};
use crate::frame::raster::{PixelValue, Raster, deinterleave, interleave};
use crate::frame::{Frame, SampleType, Size};
use crate::fs::input::InputFile;
use crate::fs::{AtomicFile, FileKind};

type EncodeResult<T> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

const JPEG_QUALITY: u8 = 95;
/// The `Software` tag of PNG and TIFF outputs, by which a later run recognizes files that it may replace.
const SOFTWARE_TAG: &str = "dimsight";
/// The comment by which a later run recognizes the other formats.
const SIGNATURE: &str = "Written by dimsight";
/// Comments lie within this many bytes of the file's start or end.
const COMMENT_AREA_BYTES: u64 = 512;

pub(crate) const IMAGE_FILE: FileKind = FileKind::new("an image", has_software_tag);

/// Returns whether dimsight wrote this image.
fn has_software_tag(path: &Path) -> bool {
    let open_file = || File::open(path).map(BufReader::new).ok();
    let read_png_tag = || {
        Some(png::Decoder::new(open_file()?).read_info().ok()?.info().uncompressed_latin1_text.first()?.text.clone())
    };
    let read_tiff_tag = || tiff::decoder::Decoder::new(open_file()?).ok()?.get_tag_ascii_string(Tag::Software).ok();
    read_png_tag().or_else(read_tiff_tag).is_some_and(|software| software == SOFTWARE_TAG)
        || read_comment_area(path).is_ok_and(|bytes| memchr::memmem::find(&bytes, SIGNATURE.as_bytes()).is_some())
}

/// Reads the part of a file where [`insert_comment`] writes: the end of a TIFF, BMP or WebP file, else the start.
pub(crate) fn read_comment_area(path: &Path) -> io::Result<Vec<u8>> {
    let (mut file, mut bytes) = (InputFile::open(path)?, Vec::with_capacity(2 * COMMENT_AREA_BYTES as usize));
    file.by_ref().take(COMMENT_AREA_BYTES).read_to_end(&mut bytes)?;
    let is_at_end = [&b"II"[..], b"MM", b"BM", b"RIFF"].iter().any(|signature| bytes.starts_with(signature));
    if is_at_end && file.seek(SeekFrom::End(-(COMMENT_AREA_BYTES as i64))).is_ok() {
        bytes.clear();
        file.take(COMMENT_AREA_BYTES).read_to_end(&mut bytes)?;
    }
    Ok(bytes)
}

/// Adds one short line of ASCII to the `bytes` of an image that this module encoded, where decoders skip it.
pub(crate) fn insert_comment(mut bytes: Vec<u8>, comment: &str) -> Vec<u8> {
    // The comment follows the signature, the header chunk and the `Software` chunk.
    const PNG_OFFSET: usize = 8 + 25 + 12 + "Software\0".len() + SOFTWARE_TAG.len();
    let (text, file_length) = (comment.as_bytes(), bytes.len());
    let (offset, segment) = match bytes[..] {
        [0x89, b'P', ..] => {
            let (chunk, mut crc) = ([b"tEXtComment\0", text].concat(), flate2::Crc::new());
            crc.update(&chunk);
            (PNG_OFFSET, [&(chunk.len() as u32 - 4).to_be_bytes()[..], &chunk, &crc.sum().to_be_bytes()].concat())
        }
        // JFIF requires its APP0 segment to come first.
        [0xff, 0xd8, _, _, high, low, ..] => (
            4 + usize::from(u16::from_be_bytes([high, low])),
            [&[0xff, 0xfe], &(text.len() as u16 + 2).to_be_bytes(), text].concat(),
        ),
        [b'P', ..] => ("P5\n".len(), [b"# ", text, b"\n"].concat()),
        [b'R', ..] => {
            let chunk = [b"dims", &(text.len() as u32).to_le_bytes(), text, &[0][..text.len() % 2]].concat();
            bytes[4..8].copy_from_slice(&((file_length + chunk.len() - 8) as u32).to_le_bytes());
            (file_length, chunk)
        }
        [b'B', ..] => {
            bytes[2..6].copy_from_slice(&((file_length + text.len()) as u32).to_le_bytes());
            (file_length, text.to_vec())
        }
        // A TIFF reader follows offsets, and so never reaches these bytes.
        _ => (file_length, text.to_vec()),
    };
    bytes.splice(offset..offset, segment);
    bytes
}

impl Frame {
    /// Writes the frame in the format that the extension of `path` selects, which must support its sample type.
    pub fn write(&self, path: impl AsRef<Path>) -> Result<()> {
        let bytes = self.encode_for_path(path.as_ref())?;
        AtomicFile::create(path)?.write(&bytes)
    }

    /// Returns the bytes that [`Self::write`] would write to `path`.
    pub fn encode_for_path(&self, path: &Path) -> Result<Vec<u8>> {
        use ImageFormat::{Bmp, Jpeg, Png, Pnm, Tiff, WebP};
        let (image_formats, extensions): (&[ImageFormat], _) = match self.levels.sample {
            SampleType::U8 => (&[Png, Jpeg, Tiff, Bmp, WebP, Pnm], ".png, .jpg, .tif, .bmp, .webp or .pnm"),
            SampleType::U16 => (&[Png, Tiff], ".png or .tif"),
            SampleType::F32 => (&[Tiff], ".tif"),
        };
        let image_format = ImageFormat::from_path(path)
            .ok()
            .filter(|image_format| image_formats.contains(image_format))
            .ok_or_else(|| {
                Error::invalid_file(
                    path,
                    format!("{} frames cannot be saved with this file extension; use {extensions}", self.levels.sample),
                )
            })?;
        self.encode(image_format).map_err(|cause| encode_error(path, cause))
    }

    fn encode(&self, image_format: ImageFormat) -> EncodeResult<Vec<u8>> {
        use image::codecs::pnm::{PnmEncoder, PnmSubtype, SampleEncoding::Binary};
        self.validate()?;
        let mut bytes = Cursor::new(Vec::new());
        match (image_format, self.levels.sample, self.channels) {
            (_, _, 2 | 4) => return Err("color channels and depth must be written to separate files".into()),
            (ImageFormat::Png, ..) => return self.encode_png(),
            (ImageFormat::Tiff, SampleType::U8, 1) => return self.encode_tiff::<colortype::Gray8>(|value| value as u8),
            (ImageFormat::Tiff, SampleType::U8, _) => return self.encode_tiff::<colortype::RGB8>(|value| value as u8),
            (ImageFormat::Tiff, SampleType::U16, 1) => {
                return self.encode_tiff::<colortype::Gray16>(|value| value as u16);
            }
            (ImageFormat::Tiff, SampleType::U16, _) => {
                return self.encode_tiff::<colortype::RGB16>(|value| value as u16);
            }
            (ImageFormat::Tiff, SampleType::F32, 1) => {
                return self.encode_tiff::<colortype::Gray32Float>(|value| value);
            }
            (ImageFormat::Tiff, SampleType::F32, _) => return self.encode_tiff::<colortype::RGB32Float>(|value| value),
            _ => {}
        }
        let image = to_image(self).ok_or("the frame is neither gray nor RGB")?;
        match image_format {
            ImageFormat::Jpeg => image.write_with_encoder(JpegEncoder::new_with_quality(&mut bytes, JPEG_QUALITY))?,
            // The encoder's default is PAM, which few programs read.
            ImageFormat::Pnm => {
                let subtype = if self.channels == 1 { PnmSubtype::Graymap(Binary) } else { PnmSubtype::Pixmap(Binary) };
                image.write_with_encoder(PnmEncoder::new(&mut bytes).with_subtype(subtype))?;
            }
            _ => image.write_to(&mut bytes, image_format)?,
        }
        Ok(insert_comment(bytes.into_inner(), SIGNATURE))
    }

    fn encode_png(&self) -> EncodeResult<Vec<u8>> {
        let samples = match self.levels.sample {
            SampleType::U8 => self.to_interleaved_bytes(),
            _ => self.to_interleaved(|value| (value as u16).to_be_bytes()).into_flattened(),
        };
        encode_png_samples(self.size, self.channels, &samples)
    }

    fn encode_tiff<C: colortype::ColorType<Inner: Copy + Default + Send>>(
        &self,
        convert: fn(f32) -> C::Inner,
    ) -> EncodeResult<Vec<u8>>
    where
        [C::Inner]: TiffValue,
    {
        let mut bytes = Cursor::new(Vec::new());
        let mut file = TiffEncoder::new(&mut bytes)?;
        let mut image = file.new_image::<C>(self.size.width as u32, self.size.height as u32)?;
        image.encoder().write_tag(Tag::Software, SOFTWARE_TAG)?;
        image.write_data(&self.to_interleaved(convert))?;
        Ok(bytes.into_inner())
    }

    /// Returns the interleaved values, rounded to the sample type.
    fn to_interleaved<T: Copy + Default + Send>(&self, convert: impl Fn(f32) -> T + Sync) -> Vec<T> {
        let sample = self.levels.sample;
        interleave(&self.values, self.channels, |value| convert(sample.round(value.into())))
    }

    /// Is [`Self::to_interleaved`] for an 8-bit frame.
    pub(crate) fn to_interleaved_bytes(&self) -> Vec<u8> {
        interleave(&self.values, self.channels, |value| u8::from_f32(SampleType::U8.round(value.into())))
    }
}

impl Raster<'_, u8> {
    /// Is [`Frame::encode_for_path`] for an interleaved raster.
    pub fn encode_for_path(&self, path: &Path) -> Result<Vec<u8>> {
        if has_extension(path, &["png"]) {
            return encode_png_samples(self.size, self.pixel_stride, &self.values)
                .map_err(|cause| encode_error(path, cause));
        }
        let values = deinterleave(&self.values, self.pixel_stride, f32::from);
        Frame { size: self.size, channels: self.pixel_stride, values, ..Frame::default() }.encode_for_path(path)
    }
}

fn encode_error(path: &Path, cause: Box<dyn std::error::Error + Send + Sync>) -> Error {
    Error::invalid_file(path, format!("cannot be encoded ({cause})")).with_source(cause)
}

/// Encodes interleaved `samples`, each of which is one byte or two big-endian bytes.
fn encode_png_samples(size: Size, channel_count: usize, samples: &[u8]) -> EncodeResult<Vec<u8>> {
    let mut bytes = Vec::with_capacity(samples.len());
    let mut encoder = png::Encoder::new(&mut bytes, size.width as u32, size.height as u32);
    encoder.set_color(if channel_count == 1 { png::ColorType::Grayscale } else { png::ColorType::Rgb });
    encoder.set_depth(if samples.len() == size.pixel_count() * channel_count {
        png::BitDepth::Eight
    } else {
        png::BitDepth::Sixteen
    });
    encoder.set_compression(png::Compression::Fast);
    encoder.add_text_chunk("Software".into(), SOFTWARE_TAG.into())?;
    let mut writer = encoder.write_header()?;
    writer.write_image_data(samples)?;
    writer.finish()?;
    Ok(bytes)
}

/// Returns `None` unless the frame is 8-bit, and gray or RGB.
fn to_image(frame: &Frame) -> Option<DynamicImage> {
    let (width, height, samples) = (frame.size.width as u32, frame.size.height as u32, frame.to_interleaved_bytes());
    match (frame.levels.sample, frame.channels) {
        (SampleType::U8, 1) => ImageBuffer::from_vec(width, height, samples).map(DynamicImage::ImageLuma8),
        (SampleType::U8, 3) => ImageBuffer::from_vec(width, height, samples).map(DynamicImage::ImageRgb8),
        _ => None,
    }
}
