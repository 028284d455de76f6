//! PBM, PGM, PPM and PAM files. The `image` crate scales samples by maxval, but a sensor's raw values must be kept.

use std::io::{BufRead, Cursor, Read, Seek, SeekFrom};

use image::codecs::pnm::{ArbitraryTuplType, PnmDecoder, PnmHeader, PnmSubtype, SampleEncoding};
use image::{DynamicImage, ImageDecoder};

use super::decoder_input::{DecodeResult, DecoderInput};
use crate::error::Error;
use crate::frame::{Color, SampleType, Size};

pub(super) struct PnmReader<'a> {
    /// The input, positioned at the first sample.
    file: DecoderInput<'a>,
    header: PnmHeader,
    channel_count: usize,
    pub size: Size,
    pub color: Color,
    pub sample_type: SampleType,
    /// Whether maxval becomes the sample type's maximum.
    pub rescales: bool,
}

impl<'a> PnmReader<'a> {
    /// `file` must be positioned at a header.
    pub fn open(mut file: DecoderInput<'a>) -> DecodeResult<Self> {
        let (header, channel_count) = read_header(&mut file)?;
        // A bilevel image has no raw scale: its two values mean black and white.
        let rescales = matches!(
            header.as_arbitrary().and_then(|pam| pam.tupltype.as_ref()),
            Some(ArbitraryTuplType::BlackAndWhite | ArbitraryTuplType::BlackAndWhiteAlpha)
        );
        let size = Size::new(header.width() as usize, header.height() as usize);
        let color = if channel_count < 3 { Color::Gray } else { Color::Rgb };
        Ok(Self { file, sample_type: get_sample_type(&header), header, channel_count, size, color, rescales })
    }

    pub fn has_alpha(&self) -> bool {
        self.channel_count > self.color.channel_count()
    }

    pub fn bytes_per_pixel(&self) -> usize {
        self.channel_count * self.sample_type.byte_width()
    }

    pub fn decode(mut self) -> DecodeResult<DynamicImage> {
        let Self { size: Size { width, height }, channel_count, .. } = self;
        let (maxval, type_max) = (self.header.maximal_sample(), (1 << (8 * self.sample_type.byte_width())) - 1);
        // The decoder leaves samples unchanged if its header states the type's maximum.
        let stated_max = if self.rescales { maxval } else { type_max };
        let magic = str::from_utf8(self.header.subtype().magic_constant())?;
        let header = match self.header.subtype() {
            PnmSubtype::Bitmap(_) => format!("{magic} {width} {height}\n"),
            PnmSubtype::ArbitraryMap => format!(
                "P7\nWIDTH {width}\nHEIGHT {height}\nDEPTH {channel_count}\nMAXVAL {stated_max}\nTUPLTYPE {}\nENDHDR\n",
                ["GRAYSCALE", "GRAYSCALE_ALPHA", "RGB", "RGB_ALPHA"][channel_count - 1]
            ),
            _ => format!("{magic} {width} {height} {stated_max}\n"),
        };
        let mut image = DynamicImage::from_decoder(PnmDecoder::new(Cursor::new(header).chain(&mut self.file))?)?;
        if self.header.subtype().sample_encoding() == SampleEncoding::Ascii && skip_to_header(&mut self.file)? {
            return Err(Error::unsupported("a plain (ASCII) PNM file with several images is not supported").into());
        }
        if stated_max != maxval {
            match &mut image {
                DynamicImage::ImageLumaA8(image) => {
                    composite_over_white(image, channel_count, maxval, |value| value as u8)
                }
                DynamicImage::ImageRgba8(image) => {
                    composite_over_white(image, channel_count, maxval, |value| value as u8)
                }
                DynamicImage::ImageLumaA16(image) => {
                    composite_over_white(image, channel_count, maxval, |value| value as u16)
                }
                DynamicImage::ImageRgba16(image) => {
                    composite_over_white(image, channel_count, maxval, |value| value as u16)
                }
                _ => {}
            }
        }
        Ok(image)
    }
}

/// Makes every pixel opaque. Both white and full opacity are `maxval` in the input. `cast` must saturate.
fn composite_over_white<T: Copy + Into<f64>>(
    samples: &mut [T],
    channel_count: usize,
    maxval: u32,
    cast: impl Fn(f64) -> T,
) {
    let white = f64::from(maxval);
    for (alpha, colors) in samples.chunks_exact_mut(channel_count).filter_map(<[T]>::split_last_mut) {
        let opacity = ((*alpha).into() / white).min(1.0);
        colors
            .iter_mut()
            .for_each(|color| *color = cast(((*color).into() * opacity + white * (1.0 - opacity)).round()));
        *alpha = cast(f64::MAX);
    }
}

/// Returns the header offset of each image in a file. The binary formats allow several consecutive images.
pub(super) fn find_page_offsets(file: &mut DecoderInput) -> DecodeResult<Vec<u64>> {
    let mut offsets = vec![0];
    loop {
        let (header, channel_count) = read_header(file)?;
        let width = i64::from(header.width());
        let row_bytes = match header.subtype() {
            subtype if subtype.sample_encoding() == SampleEncoding::Ascii => break,
            PnmSubtype::Bitmap(_) => (width + 7) / 8,
            _ => width * (channel_count * get_sample_type(&header).byte_width()) as i64,
        };
        // An impossible size is reported when the image is opened.
        if file.seek_relative(row_bytes.saturating_mul(header.height().into())).is_err() || !skip_to_header(file)? {
            break;
        }
        offsets.push(file.stream_position()?);
    }
    file.seek(SeekFrom::Start(0))?;
    Ok(offsets)
}

/// Returns the header and the number of channels.
fn read_header(file: &mut DecoderInput) -> DecodeResult<(PnmHeader, usize)> {
    let decoder = PnmDecoder::new(file)?;
    let channel_count = decoder.color_type().channel_count().into();
    Ok((decoder.into_inner().1, channel_count))
}

fn get_sample_type(header: &PnmHeader) -> SampleType {
    if header.maximal_sample() > 255 { SampleType::U16 } else { SampleType::U8 }
}

/// Skips whitespace, and returns whether a PNM signature follows.
fn skip_to_header(file: &mut DecoderInput) -> DecodeResult<bool> {
    while file.fill_buf()?.first().is_some_and(u8::is_ascii_whitespace) {
        file.consume(1);
    }
    let mut signature = Vec::with_capacity(3);
    let byte_count = file.by_ref().take(3).read_to_end(&mut signature)?;
    file.seek_relative(-(byte_count as i64))?;
    Ok(matches!(signature[..], [b'P', b'1'..=b'7', next] if next.is_ascii_whitespace() || next == b'#'))
}
