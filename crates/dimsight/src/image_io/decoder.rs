//! Format detection, and one interface to the decoders of all image formats.

use std::io::{BufRead, Seek, SeekFrom};
use std::panic::{AssertUnwindSafe, catch_unwind};

use image::codecs::png::PngDecoder;
use image::codecs::webp::WebPDecoder;
use image::metadata::Orientation;
use image::{AnimationDecoder, ColorType, DynamicImage, Frames, ImageDecoder, ImageFormat, ImageReader, Limits};

use super::decoder_input::{DecodeResult, DecoderInput};
use super::dynamic_image::{convert_to_frame, get_sample_type};
use super::exif::ExifTransform;
use super::jpeg::JpegReader;
use super::pnm::{self, PnmReader};
use super::streaming_resize::StreamingResizer;
use super::tiff::{self, TiffReader};
use crate::error::{Error, Result};
use crate::frame::raster::Raster;
use crate::frame::{Color, Format, Frame, Levels, SampleType, Size};
use crate::memory;

/// An image file whose header has been parsed and whose size is within the limits.
pub(super) struct ImageFileDecoder<'a> {
    decoder: FormatDecoder<'a>,
    pub orientation: Orientation,
    /// The format, with the size after orientation.
    pub format: Format,
    /// This exceeds 1 if a recording was opened as a single image, which can then be probed but not loaded.
    page_count: usize,
}

enum FormatDecoder<'a> {
    Generic(Box<dyn ImageDecoder + 'a>),
    /// APNG or animated WebP, which is an image only if it has a single frame.
    Animation(Box<dyn FnOnce() -> DecodeResult<Frames<'a>> + 'a>),
    Jpeg(JpegReader<'a>),
    Pnm(PnmReader<'a>),
    Tiff(TiffReader<'a>),
}

impl<'a> ImageFileDecoder<'a> {
    pub fn open(mut file: DecoderInput<'a>) -> Result<Self> {
        let image_format = detect_format(&mut file)?;
        let offsets = run_decoder(|| scan_pages(&mut file, image_format))?;
        Ok(Self { page_count: offsets.len(), ..Self::open_as(file, image_format, offsets[0])? })
    }

    /// Opens the page at `offset`, which comes from [`find_page_offsets`].
    pub fn open_page(mut file: DecoderInput<'a>, offset: u64) -> Result<Self> {
        let image_format = detect_format(&mut file)?;
        Self::open_as(file, image_format, offset)
    }

    fn open_as(file: DecoderInput<'a>, image_format: ImageFormat, page_offset: u64) -> Result<Self> {
        let decoder = run_decoder(|| Self::read_header(file, image_format, page_offset))?;
        decoder.format.size.validate().map(|_| decoder)
    }

    fn read_header(mut file: DecoderInput<'a>, image_format: ImageFormat, page_offset: u64) -> DecodeResult<Self> {
        let wrap_still = |decoder: Box<dyn ImageDecoder + 'a>| FormatDecoder::Generic(decoder);
        Ok(match image_format {
            ImageFormat::Jpeg => {
                let jpeg = JpegReader::open(file)?;
                Self::new(jpeg.orientation, jpeg.size, jpeg.color, SampleType::U8, FormatDecoder::Jpeg(jpeg))
            }
            ImageFormat::Tiff => {
                let tiff = TiffReader::open(file, page_offset)?;
                Self::new(tiff.orientation, tiff.size, tiff.color, tiff.sample_type, FormatDecoder::Tiff(tiff))
            }
            ImageFormat::Pnm => {
                file.seek(SeekFrom::Start(page_offset))?;
                let pnm = PnmReader::open(file)?;
                Self::new(None, pnm.size, pnm.color, pnm.sample_type, FormatDecoder::Pnm(pnm))
            }
            ImageFormat::Png => match PngDecoder::with_limits(file, Limits::default())? {
                png if png.is_apng()? => {
                    Self::from_decoder(png, |png| FormatDecoder::Animation(Box::new(|| Ok(png.apng()?.into_frames()))))
                }
                png => Self::from_decoder(png, |png| wrap_still(Box::new(png))),
            },
            ImageFormat::WebP => match WebPDecoder::new(file)? {
                webp if webp.has_animation() => {
                    Self::from_decoder(webp, |webp| FormatDecoder::Animation(Box::new(|| Ok(webp.into_frames()))))
                }
                webp => Self::from_decoder(webp, |webp| wrap_still(Box::new(webp))),
            },
            _ => Self::from_decoder(ImageReader::with_format(file, image_format).into_decoder()?, |other| {
                wrap_still(Box::new(other))
            }),
        })
    }

    fn from_decoder<D: ImageDecoder>(mut decoder: D, wrap: impl FnOnce(D) -> FormatDecoder<'a>) -> Self {
        // Many writers copy the prefix of a JPEG's APP1 segment into the EXIF chunk of a WebP or PNG file.
        let exif = decoder.exif_metadata().ok().flatten().unwrap_or_default();
        let orientation = Orientation::from_exif_chunk(exif.strip_prefix(b"Exif\0\0").unwrap_or(&exif));
        let ((width, height), color_type) = (decoder.dimensions(), decoder.color_type());
        let color = if color_type.has_color() { Color::Rgb } else { Color::Gray };
        Self::new(
            orientation,
            Size::new(width as usize, height as usize),
            color,
            get_sample_type(color_type),
            wrap(decoder),
        )
    }

    fn new(
        orientation: Option<Orientation>,
        stored_size: Size,
        color: Color,
        sample: SampleType,
        decoder: FormatDecoder<'a>,
    ) -> Self {
        let orientation = orientation.unwrap_or(Orientation::NoTransforms);
        Self {
            decoder,
            orientation,
            format: Format::new(
                ExifTransform::from(orientation).transform_size(stored_size),
                color,
                Levels::from_values(sample, []),
            ),
            page_count: 1,
        }
    }

    /// Scales the samples of a PNM file so that maxval becomes 255 or 65535. Other formats are not affected.
    pub fn rescale_by_maxval(&mut self) {
        if let FormatDecoder::Pnm(pnm) = &mut self.decoder {
            pnm.rescales = true;
        }
    }

    /// Decodes and orients the image, and returns it both as a frame and with its alpha channel.
    pub fn load(self) -> Result<(Frame, DynamicImage)> {
        let (Format { color, .. }, orientation) = (self.format, self.orientation);
        self.check_available_memory(self.decoded_bytes_per_pixel() + size_of::<f32>() * color.channel_count())?;
        let mut image = self.decode()?;
        image.apply_orientation(orientation);
        Ok((convert_to_frame(&image, color), image))
    }

    /// Is [`Self::load`], but shrinks an opaque 8-bit image to the size of `target` while decoding, to save memory.
    pub fn load_for_format(mut self, target: &Format) -> Result<Frame> {
        let (Format { size, color, .. }, transform) = (self.format, ExifTransform::from(self.orientation));
        let is_u8_target =
            target.levels.sample == SampleType::U8 && target.quantized.is_none() && target.validate().is_ok();
        if !(self.is_opaque_u8() && is_u8_target && size.pixel_count() > target.size.pixel_count()) {
            return Ok(self.load()?.0);
        }
        let create_resizer = || StreamingResizer::new(transform.transform_size(size), color, transform, target);
        self.check_available_memory(0)?;
        if let FormatDecoder::Jpeg(jpeg) = &mut self.decoder {
            let mut resizer = create_resizer();
            if run_decoder(|| jpeg.for_each_row(&mut |row_index, row| resizer.push_row(row_index, row)))? {
                return Ok(resizer.finish());
            }
        }
        self.check_available_memory(self.decoded_bytes_per_pixel())?;
        let (image, mut resizer) = (self.decode()?, create_resizer());
        let rows = image.as_bytes().chunks_exact(transform.transform_size(size).width * color.channel_count());
        rows.enumerate().for_each(|(row_index, row)| resizer.push_row(row_index, row));
        Ok(resizer.finish())
    }

    pub fn is_opaque_u8(&self) -> bool {
        match &self.decoder {
            FormatDecoder::Generic(decoder) => matches!(decoder.color_type(), ColorType::L8 | ColorType::Rgb8),
            FormatDecoder::Animation(_) => false,
            FormatDecoder::Jpeg(_) => true,
            FormatDecoder::Pnm(pnm) => pnm.sample_type == SampleType::U8 && !pnm.has_alpha(),
            FormatDecoder::Tiff(tiff) => tiff.sample_type == SampleType::U8 && !tiff.has_alpha(),
        }
    }

    /// Decodes and orients an opaque 8-bit image, without converting its bytes.
    pub fn load_u8_raster(self) -> Result<Raster<'static, u8>> {
        let (Format { size, color, levels, .. }, orientation) = (self.format, self.orientation);
        // A filter allocates a second copy of the image, and the encoder a third.
        self.check_available_memory(3 * self.decoded_bytes_per_pixel())?;
        let mut image = self.decode()?;
        image.apply_orientation(orientation);
        Ok(Raster { size, pixel_stride: color.channel_count(), levels, values: image.into_bytes().into() })
    }

    /// Decodes the image without applying its orientation.
    fn decode(self) -> Result<DynamicImage> {
        let reject_recording = |description: &str| {
            Error::invalid_data(format!(
                "the file is {description}, where a single image is expected; save each frame as a separate file"
            ))
        };
        if self.page_count > 1 {
            return Err(reject_recording(&format!("a recording of {} pages", self.page_count)));
        }
        match self.decoder {
            FormatDecoder::Generic(decoder) => run_decoder(|| Ok(DynamicImage::from_decoder(decoder)?)),
            FormatDecoder::Animation(open_frames) => {
                let mut frames = run_decoder(|| Ok(open_frames()?.take(2).collect::<image::ImageResult<Vec<_>>>()?))?;
                let frame =
                    frames.pop().filter(|_| frames.is_empty()).ok_or_else(|| reject_recording("an animation"))?;
                Ok(frame.into_buffer().into())
            }
            FormatDecoder::Jpeg(jpeg) => run_decoder(|| jpeg.decode()),
            FormatDecoder::Pnm(pnm) => run_decoder(|| pnm.decode()),
            FormatDecoder::Tiff(tiff) => run_decoder(|| tiff.decode()),
        }
    }

    fn decoded_bytes_per_pixel(&self) -> usize {
        match &self.decoder {
            FormatDecoder::Generic(decoder) => decoder.color_type().bytes_per_pixel().into(),
            FormatDecoder::Jpeg(jpeg) => jpeg.color.channel_count(),
            // The decoder's canvas, its working buffer and two frames, all RGBA.
            FormatDecoder::Animation(_) => 16,
            FormatDecoder::Pnm(pnm) => pnm.bytes_per_pixel(),
            FormatDecoder::Tiff(tiff) => tiff.bytes_per_pixel(),
        }
    }

    /// Checks the available memory in advance, since decoders abort the process if an allocation fails.
    fn check_available_memory(&self, bytes_per_pixel: usize) -> Result<()> {
        let working_bytes =
            if let FormatDecoder::Jpeg(jpeg) = &self.decoder { jpeg.working_bytes_per_pixel } else { 0 };
        let size = self.format.size;
        memory::check_available_memory(
            size.pixel_count().saturating_mul(bytes_per_pixel + working_bytes),
            format_args!("a {size} image"),
            "reduce its resolution",
        )
    }
}

/// Returns the offset of each page of a file. There is at least one.
pub(super) fn find_page_offsets(mut file: DecoderInput) -> Result<Vec<u64>> {
    let image_format = detect_format(&mut file)?;
    run_decoder(|| scan_pages(&mut file, image_format))
}

fn scan_pages(file: &mut DecoderInput, image_format: ImageFormat) -> DecodeResult<Vec<u64>> {
    match image_format {
        ImageFormat::Tiff => tiff::find_page_offsets(file),
        ImageFormat::Pnm => pnm::find_page_offsets(file),
        _ => Ok(vec![0]),
    }
}

fn detect_format(file: &mut DecoderInput) -> Result<ImageFormat> {
    let prefix = file.fill_buf().map_err(|cause| convert_decoder_error(cause.into()))?;
    let is_big_tiff = prefix.starts_with(b"II+\0") || prefix.starts_with(b"MM\0+");
    let image_format = if is_big_tiff { Some(ImageFormat::Tiff) } else { image::guess_format(prefix).ok() };
    let create_error = || Error::unsupported("not a PNG, JPEG, TIFF, BMP, WebP or PNM image; convert or remove it");
    image_format.filter(ImageFormat::reading_enabled).ok_or_else(create_error)
}

/// Runs a decoder, and converts its error or panic to an [`Error`]. Every call to a decoder must use this function.
fn run_decoder<T>(decode: impl FnOnce() -> DecodeResult<T>) -> Result<T> {
    let result = catch_unwind(AssertUnwindSafe(decode)).unwrap_or_else(|_| Err("the decoder panicked".into()));
    result.map_err(convert_decoder_error)
}

fn convert_decoder_error(cause: Box<dyn std::error::Error + Send + Sync>) -> Error {
    let message = format!("cannot be decoded ({}); save it again or remove it", cause.to_string().trim());
    let is_unsupported = matches!(cause.downcast_ref(), Some(Error::Unsupported { .. }))
        || matches!(cause.downcast_ref(), Some(image::ImageError::Unsupported(_)))
        || matches!(cause.downcast_ref(), Some(::tiff::TiffError::UnsupportedError(_)));
    let error = if is_unsupported { Error::unsupported(message) } else { Error::invalid_data(message) };
    error.with_source(cause)
}
