//! One page of a TIFF file. The `tiff` crate decompresses the samples, and this module interprets them.

mod directory;
mod sample_layout;

use bytemuck::pod_collect_to_vec;
use image::metadata::Orientation;
use image::{DynamicImage, ImageBuffer};
use tiff::decoder::{ChunkType, Decoder, DecodingResult, Limits};
use tiff::tags::{CompressionMethod, PhotometricInterpretation as Photometric, Tag};

use super::decoder_input::{DecodeResult, DecoderInput};
use crate::frame::{Color, SampleType, Size};
use directory::PageReader;
pub(super) use directory::find_page_offsets;
use sample_layout::SampleLayout;

/// A tile may be larger than its image, but not without limit: it is allocated before it is read.
const MAX_OVERSIZED_TILE_PIXELS: usize = 4096 * 4096;

pub(super) struct TiffReader<'a> {
    file: DecoderInput<'a>,
    ifd_offset: u64,
    layout: SampleLayout,
    pub size: Size,
    pub color: Color,
    /// This is float for signed integers and for more than 16 bits.
    pub sample_type: SampleType,
    pub orientation: Option<Orientation>,
}

type PageDecoder<'a, 'b> = Decoder<PageReader<'a, 'b>>;

impl<'a> TiffReader<'a> {
    pub fn open(mut file: DecoderInput<'a>, ifd_offset: u64) -> DecodeResult<Self> {
        let mut decoder = Decoder::new(PageReader::new(&mut file, ifd_offset)?)?;
        let (width, height) = decoder.dimensions()?;
        let orientation = decoder.find_tag_unsigned(Tag::Orientation)?.and_then(Orientation::from_exif);
        let layout = SampleLayout::read(&mut decoder)?;
        let color = if layout.is_gray() { Color::Gray } else { Color::Rgb };
        let (size, sample) = (Size::new(width as usize, height as usize), layout.sample_type());
        Ok(Self { file, ifd_offset, layout, size, color, sample_type: sample, orientation })
    }

    pub fn has_alpha(&self) -> bool {
        self.layout.alpha.is_some()
    }

    /// Returns an upper bound on the bytes that [`Self::decode`] allocates for each pixel.
    pub fn bytes_per_pixel(&self) -> usize {
        let SampleLayout { bit_depth, sample_count, .. } = self.layout;
        let output_channels = if self.sample_type == SampleType::F32 { 4 } else { self.color.channel_count() };
        sample_count * bit_depth.div_ceil(8) + sample_count.max(output_channels) * self.sample_type.byte_width()
    }

    /// Decodes the page. Float gray is repeated in three channels, since the `image` crate has no type for it.
    pub fn decode(mut self) -> DecodeResult<DynamicImage> {
        let (layout, size) = (self.layout, self.size);
        let mut reader = PageReader::new(&mut self.file, self.ifd_offset)?;
        if !layout.is_gray() {
            reader.disable_color_interpretation()?;
        } else if layout.is_packed() {
            reader.split_samples_into_bits(layout.bit_depth as u32)?;
        }
        let mut limits = Limits::default();
        limits.intermediate_buffer_size = usize::MAX;
        limits.decoding_buffer_size =
            limits.decoding_buffer_size.max(size.pixel_count() * layout.bit_depth.div_ceil(8) * layout.sample_count);
        let mut decoder = Decoder::new(reader)?.with_limits(limits);
        let palette = match layout.photometric {
            Photometric::RGBPalette => Some(decoder.get_tag_u16_vec(Tag::ColorMap)?),
            Photometric::WhiteIsZero | Photometric::BlackIsZero if layout.bit_depth < 8 => {
                let max_level = (1 << layout.bit_depth) - 1;
                Some(Vec::from_iter((0..=max_level).map(|level| u16::MAX / max_level * level)).repeat(3))
            }
            _ => None,
        };
        let bytes = if layout.is_packed() {
            let bit_layout = SampleLayout { bit_depth: 1, ..layout };
            let bits = read_samples(&mut decoder, Size::new(size.width * layout.bit_depth, size.height), bit_layout)?;
            iter_packed_samples(&bits, size, layout.bit_depth).flat_map(u16::to_ne_bytes).collect()
        } else {
            read_samples(&mut decoder, size, layout)?
        };
        if let Some(palette) = palette {
            let image = expand_palette(&bytes, &palette, size, layout.bit_depth)?;
            return Ok(if layout.is_gray() { image.into_luma8().into() } else { image });
        }
        let (width, height) = (size.width as u32, size.height as u32);
        macro_rules! build_image {
            ($samples:expr, $($channel_count:pat => $variant:ident),+) => {{
                let samples = $samples;
                match samples.len() / size.pixel_count() {
                    $($channel_count => ImageBuffer::from_raw(width, height, samples).map(DynamicImage::$variant),)+
                }
            }};
        }
        let image = match self.sample_type {
            SampleType::U8 => build_image!(
                layout.interpret(bytes, 255.0, |value| value as u8, f32::round),
                1 => ImageLuma8, 2 => ImageLumaA8, 3 => ImageRgb8, _ => ImageRgba8
            ),
            SampleType::U16 => build_image!(
                layout.interpret(pod_collect_to_vec(&bytes), 65535.0, |value| value as u16, f32::round),
                1 => ImageLuma16, 2 => ImageLumaA16, 3 => ImageRgb16, _ => ImageRgba16
            ),
            SampleType::F32 => {
                let mut samples =
                    layout.interpret(layout.convert_to_floats(&bytes)?, 1.0, |value| value, |value| value);
                if layout.is_gray() {
                    samples = samples.into_iter().flat_map(|gray| [gray; 3]).collect();
                }
                build_image!(samples, 3 => ImageRgb32F, _ => ImageRgba32F)
            }
        };
        Ok(image.ok_or("the decoder returned too few pixels")?)
    }
}

/// Returns the interleaved samples, in native byte order.
fn read_samples(decoder: &mut PageDecoder, size: Size, layout: SampleLayout) -> DecodeResult<Vec<u8>> {
    let is_tiled = decoder.get_chunk_type() == ChunkType::Tile;
    let (chunk_width, chunk_height) = decoder.chunk_dimensions();
    let chunk_size = Size::new(chunk_width as usize, chunk_height as usize);
    if is_tiled && chunk_size.pixel_count() > MAX_OVERSIZED_TILE_PIXELS.max(4 * size.pixel_count()) {
        return Err(format!("the TIFF's tile size {chunk_size} is too large for a {size} image").into());
    }
    if decoder.get_tag_u64_vec(if is_tiled { Tag::TileOffsets } else { Tag::StripOffsets })?.contains(&0) {
        return Err("a strip or tile of the TIFF is missing".into());
    }
    let mut has_value = |tag, value: u16| decoder.find_tag_unsigned(tag).is_ok_and(|found| found == Some(value));
    let is_planar = has_value(Tag::PlanarConfiguration, 2) && layout.sample_count > 1;
    // FillOrder applies to the compressed bytes, except for JPEG, which has a fixed bit order.
    let reverses_bits =
        has_value(Tag::FillOrder, 2) && !has_value(Tag::Compression, CompressionMethod::ModernJPEG.to_u16());
    decoder.inner().reverses_bits = reverses_bits;

    let row_bytes = (size.width * layout.sample_count * layout.bit_depth).div_ceil(8);
    let mut bytes = vec![0; row_bytes * size.height];
    if !is_planar && !is_tiled {
        decoder.read_image_bytes(&mut bytes)?;
        return Ok(bytes);
    }
    // Each chunk is decoded separately and at its full width. The crate would write the padding of bottom tiles into
    // the next plane, and its LZW reader can fail if it is read row by row.
    let plane_count = if is_planar { layout.sample_count } else { 1 };
    let chunk_row_bits = chunk_size.width * layout.sample_count / plane_count * layout.bit_depth;
    if !chunk_row_bits.is_multiple_of(8) {
        return Err(format!("the TIFF's tile width {chunk_width} is not a multiple of 16").into());
    }
    let (column_count, row_count) = (size.width.div_ceil(chunk_size.width), size.height.div_ceil(chunk_size.height));
    let (chunk_row_bytes, sample_bytes, mut chunk) =
        (chunk_row_bits / 8, layout.bit_depth / 8, DecodingResult::U8(Vec::new()));
    for index in 0..plane_count * row_count * column_count {
        let (plane, row, column) =
            (index / column_count / row_count, index / column_count % row_count, index % column_count);
        decoder.read_chunk_to_buffer(&mut chunk, index as u32, chunk_row_bytes)?;
        let output_rows = bytes[row * chunk_size.height * row_bytes..].chunks_exact_mut(row_bytes);
        for (output_row, chunk_row) in output_rows.zip(chunk.as_buffer(0).as_bytes().chunks_exact(chunk_row_bytes)) {
            let output = &mut output_row[column * chunk_row_bytes * plane_count..];
            if is_planar {
                let pixels = output.chunks_exact_mut(plane_count * sample_bytes);
                for (pixel, sample) in pixels.zip(chunk_row.chunks_exact(sample_bytes)) {
                    pixel[plane * sample_bytes..][..sample_bytes].copy_from_slice(sample);
                }
            } else {
                let length = output.len().min(chunk_row_bytes);
                output[..length].copy_from_slice(&chunk_row[..length]);
            }
        }
    }
    Ok(bytes)
}

/// `palette` holds all red entries, then all green and all blue.
fn expand_palette(indices: &[u8], palette: &[u16], size: Size, bit_depth: usize) -> DecodeResult<DynamicImage> {
    if palette.len() != 3 << bit_depth {
        return Err(format!("the TIFF's ColorMap has {} entries instead of {}", palette.len(), 3 << bit_depth).into());
    }
    let get_color =
        |index: u16| [0, 1, 2].map(|channel| (palette[(channel << bit_depth) + usize::from(index)] >> 8) as u8);
    let pixels = iter_packed_samples(indices, size, bit_depth).flat_map(get_color).collect();
    let image = ImageBuffer::from_raw(size.width as u32, size.height as u32, pixels);
    Ok(DynamicImage::ImageRgb8(image.ok_or("the decoder returned too few pixels")?))
}

/// Yields samples of up to 16 bits, which are stored from the most significant bit. Each row starts on a byte boundary.
fn iter_packed_samples(bytes: &[u8], size: Size, bit_depth: usize) -> impl Iterator<Item = u16> {
    bytes.chunks_exact((size.width * bit_depth).div_ceil(8)).flat_map(move |row| {
        (0..size.width).map(move |x| {
            let window = [0, 1, 2, 3].map(|index| row.get(x * bit_depth / 8 + index).copied().unwrap_or(0));
            (u32::from_be_bytes(window) << (x * bit_depth % 8) >> (32 - bit_depth)) as u16
        })
    })
}
