//! JPEG files. The `image` crate reads a complete file to return its size, and cannot stream decoded rows.

mod scans;

use std::io::Cursor;

use image::metadata::Orientation;
use image::{DynamicImage, ImageBuffer};
use zune_jpeg::zune_core::bytestream::ZByteReaderTrait;
use zune_jpeg::zune_core::colorspace::ColorSpace;
use zune_jpeg::zune_core::options::DecoderOptions;
use zune_jpeg::{JpegDecoder, ScanlineReadStatus};

use super::decoder_input::{DecodeResult, DecoderInput};
use crate::frame::{Color, Size};
use scans::{Scans, TRUNCATED};

/// Each block of 8×8 pixels takes at least one bit.
const MAX_PIXELS_PER_BYTE: usize = 512;
/// The maximum number of rows that the decoder outputs in one call.
const STRIPE_ROWS: usize = 32;

pub(super) struct JpegReader<'a> {
    file: DecoderInput<'a>,
    /// The size before orientation.
    pub size: Size,
    pub color: Color,
    pub orientation: Option<Orientation>,
    /// The memory that the decoder needs for each pixel, in addition to its output.
    pub working_bytes_per_pixel: usize,
}

impl<'a> JpegReader<'a> {
    pub fn open(mut file: DecoderInput<'a>) -> DecodeResult<Self> {
        let mut decoder = create_decoder(&mut file, Color::Rgb);
        if let Err(cause) = decoder.decode_headers() {
            return Err(read_scans(&mut file).err().unwrap_or(cause.into()));
        }
        let (width, height) = decoder.dimensions().ok_or("the JPEG header has no dimensions")?;
        let color = if decoder.input_colorspace() == Some(ColorSpace::Luma) { Color::Gray } else { Color::Rgb };
        let orientation = decoder.exif().and_then(|exif| Orientation::from_exif_chunk(exif));
        let working_bytes =
            if decoder.buffers_all_coefficients() == Some(true) { 2 * color.channel_count() } else { 0 };
        Ok(Self { file, size: Size::new(width, height), color, orientation, working_bytes_per_pixel: working_bytes })
    }

    pub fn decode(mut self) -> DecodeResult<DynamicImage> {
        let scans = self.read_scans()?;
        let mut decoder = create_checked_decoder(&scans, self.color)?;
        let pixels = decoder.decode().map_err(|cause| format!("{TRUNCATED} or corrupt: {cause}"))?;
        check_scan_count(&decoder, &scans)?;
        let (width, height) = (self.size.width as u32, self.size.height as u32);
        let image = match self.color {
            Color::Gray => ImageBuffer::from_raw(width, height, pixels).map(DynamicImage::ImageLuma8),
            _ => ImageBuffer::from_raw(width, height, pixels).map(DynamicImage::ImageRgb8),
        };
        Ok(image.ok_or("the decoder returned too few pixels")?)
    }

    /// Passes each row and its index to `consume_row`, and returns whether all rows were decoded. If not,
    /// [`Self::decode`] returns the image or the error.
    pub fn for_each_row(&mut self, consume_row: &mut dyn FnMut(usize, &[u8])) -> DecodeResult<bool> {
        let (scans, row_len) = (self.read_scans()?, self.size.width * self.color.channel_count());
        let (mut decoder, mut stripe) = (create_checked_decoder(&scans, self.color)?, vec![0; STRIPE_ROWS * row_len]);
        let mut session = decoder.scanline_output();
        while let Ok(ScanlineReadStatus::RowsProcessed { rows: stripe_row_count @ 1.. }) =
            session.read_scanlines(&mut stripe, row_len)
        {
            let row_indices = session.output_scanline() - stripe_row_count..;
            row_indices
                .zip(stripe.chunks_exact(row_len).take(stripe_row_count))
                .for_each(|(row_index, row)| consume_row(row_index, row));
        }
        let row_count = session.output_scanline();
        drop(session);
        Ok(row_count == self.size.height && check_scan_count(&decoder, &scans).is_ok())
    }

    fn read_scans(&mut self) -> DecodeResult<Scans> {
        let scans = read_scans(&mut self.file)?;
        if self.size.pixel_count() / MAX_PIXELS_PER_BYTE > scans.bytes.len() {
            return Err(format!("the JPEG is too short for the {} pixels that its header declares", self.size).into());
        }
        Ok(scans)
    }
}

fn create_decoder<T: ZByteReaderTrait>(file: T, color: Color) -> JpegDecoder<T> {
    let output = if color == Color::Gray { ColorSpace::Luma } else { ColorSpace::RGB };
    let options = DecoderOptions::default().set_strict_mode(false).jpeg_set_out_colorspace(output);
    JpegDecoder::new_with_options(file, options.set_max_width(usize::MAX).set_max_height(usize::MAX))
}

/// Strict mode detects a sequential scan that ends early. It is enabled after the headers, whose flaws are harmless.
fn create_checked_decoder(scans: &Scans, color: Color) -> DecodeResult<JpegDecoder<Cursor<&[u8]>>> {
    let mut decoder = create_decoder(Cursor::new(&scans.bytes[..]), color);
    decoder.decode_headers()?;
    decoder.set_options(decoder.options().set_strict_mode(scans.progressive_scan_count.is_none()));
    Ok(decoder)
}

/// The decoder stops without an error at the first invalid progressive scan.
fn check_scan_count(decoder: &JpegDecoder<Cursor<&[u8]>>, scans: &Scans) -> DecodeResult<()> {
    if decoder.decoded_scans() < scans.progressive_scan_count {
        return Err(format!("{TRUNCATED} or corrupt: a progressive scan is incomplete").into());
    }
    Ok(())
}

fn read_scans(file: &mut DecoderInput) -> DecodeResult<Scans> {
    let mut bytes = Vec::new();
    file.rewind()?;
    file.read_to_end(&mut bytes)?;
    Scans::parse(bytes)
}
