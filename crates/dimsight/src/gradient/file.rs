//! Serialization of `.dsg` files, as `docs/gradient-file.md` specifies.

use std::fmt::Display;
use std::io::Read;
use std::path::Path;

use rayon::prelude::*;

use super::arithmetic::{ArithmeticDecoder, ArithmeticEncoder};
use super::context_model::{Band, compute_band_rows};
use super::encoded::EncodedChannel;
use super::{BlockMeans, Coding, Encoded, Quantizer, rice};
use crate::error::{Error, Result};
use crate::frame::raster::dispatch_simd;
use crate::frame::{Color, Format, Levels, SampleType, Size};
use crate::fs::input::{self, InputFile};

pub const FORMAT_VERSION: u8 = 2;
/// The version whose bands are Rice codes. Files that need none are written as version 1.
const RICE_FORMAT_VERSION: u8 = 2;
const SIGNATURE: &[u8] = b"\x89DSG";
const HEADER_BYTES: usize = 20;
/// The size of a band's length field, and of the checksum.
const WORD_BYTES: usize = 4;
const FLAG_ANCHORS: u8 = 1;
const FLAG_16_BIT: u8 = 2;
const FLAG_DEPTH: u8 = 4;
/// The coder cannot compress further, so this bound stops a small corrupt file from causing a large allocation.
const MAX_VALUES_PER_BYTE: usize = 4096;
const MAX_FILE_BYTES: u64 = 2 << 30;

/// Returns whether the file starts with the `.dsg` signature, regardless of its extension.
pub fn is_gradient_file(path: &Path) -> bool {
    let mut start = [0; SIGNATURE.len()];
    InputFile::open(path).and_then(|mut file| file.read_exact(&mut start)).is_ok() && has_signature(&start)
}

pub(crate) fn has_signature(bytes: &[u8]) -> bool {
    bytes.starts_with(SIGNATURE)
}

/// Returns the format that a file decodes to, from its `header`: pixels at full precision, and otherwise levels.
pub(crate) fn probe(header: &[u8]) -> Result<Format> {
    let (format, Coding { quantizer, .. }) = parse_header(header)?;
    Ok(Format { quantized: Some(quantizer).filter(|&quantizer| quantizer != Quantizer::Full), ..format })
}

impl Encoded {
    /// Returns the size of the file's header, band lengths and checksum.
    pub fn overhead_bytes(&self) -> usize {
        HEADER_BYTES + WORD_BYTES * (count_bands(&self.format) + 1)
    }

    /// Returns the format version that [`Self::into_bytes`] writes. If at least half of the differences are 0, the
    /// arithmetic coder of version 1 is fast and needs far less than one bit for each.
    pub fn version(&self) -> u8 {
        let count_zeros =
            |channel: &EncodedChannel| channel.differences.iter().filter(|&&difference| difference == 0).count();
        let allows_rice_codes = self.coding.quantizer == Quantizer::Full && self.format.depth.is_none();
        if allows_rice_codes && 2 * self.channels.iter().map(count_zeros).sum::<usize>() < self.format.element_count() {
            RICE_FORMAT_VERSION
        } else {
            1
        }
    }

    pub fn into_bytes(mut self) -> Vec<u8> {
        let Format { size, levels, depth, .. } = self.format;
        let thresholds = self.coding.quantizer.thresholds().to_vec();
        let encode_flag = |is_set: bool, flag: u8| if is_set { flag } else { 0 };
        let flags = encode_flag(self.coding.anchors, FLAG_ANCHORS)
            | encode_flag(levels.sample == SampleType::U16, FLAG_16_BIT)
            | encode_flag(depth.is_some(), FLAG_DEPTH);
        let mut bytes = SIGNATURE.to_vec();
        let version = self.version();
        bytes.extend([version, thresholds.len() as u8, flags, self.format.channel_count() as u8]);
        let [low, high] = [0, 1].map(|index| thresholds.get(index).copied().unwrap_or(0));
        let fields = [size.width as u16, size.height as u16, low, high, levels.black as u16, levels.span() as u16];
        bytes.extend(fields.into_iter().flat_map(u16::to_le_bytes));
        let encode_band = |band: Band| {
            dispatch_simd(
                #[inline(always)]
                || {
                    if version == RICE_FORMAT_VERSION {
                        return rice::encode(band.differences, band.width);
                    }
                    let mut bytes = Vec::new();
                    let mut encoder = ArithmeticEncoder::new(&mut bytes);
                    band.code_band(&mut encoder, thresholds.len() as i32);
                    encoder.finish();
                    bytes
                },
            )
        };
        for band in self.bands_mut().into_par_iter().with_max_len(1).map(encode_band).collect::<Vec<_>>() {
            bytes.extend((band.len() as u32).to_le_bytes());
            bytes.extend(band);
        }
        bytes.extend(compute_checksum(&bytes));
        bytes
    }

    pub fn read(path: impl AsRef<Path>) -> Result<Self> {
        let (path, to_io_error) = (path.as_ref(), |cause| Error::io(&path, cause));
        if input::get_file_length(path).map_err(to_io_error)? > MAX_FILE_BYTES {
            return Err(signature_error().in_file(path));
        }
        Self::from_bytes(&input::read_file(path).map_err(to_io_error)?).map_err(|error| error.in_file(path))
    }

    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        let (format, coding) = parse_header(bytes)?;
        let (content, checksum) = bytes.split_at(bytes.len() - WORD_BYTES);
        if compute_checksum(content) != checksum {
            return Err(corrupt_file_error("checksum mismatch: it is truncated or modified"));
        }
        let streams = content.get(HEADER_BYTES..).and_then(split_bands);
        let streams = streams.filter(|streams| {
            streams.len() == count_bands(&format) && format.element_count() <= MAX_VALUES_PER_BYTE * bytes.len()
        });
        let streams =
            streams.ok_or_else(|| corrupt_file_error(format!("its bands do not match a {} image", format.size)))?;
        let mut encoded = Self::zeros(format, coding);
        let decode_band = |(band, stream): (Band, &[u8])| {
            if bytes[SIGNATURE.len()] == RICE_FORMAT_VERSION {
                return rice::decode(stream, band.differences, band.width);
            }
            let mut decoder = ArithmeticDecoder::new(stream);
            band.code_band(&mut decoder, coding.quantizer.thresholds().len() as i32);
            decoder.is_at_end()
        };
        let is_valid = encoded.bands_mut().into_par_iter().zip(streams).with_max_len(1).all(decode_band);
        let mut block_means = encoded.channels.iter().flat_map(|channel| &channel.block_means);
        if is_valid && block_means.all(|means| means.codes.iter().all(|code| (0..=means.max_code).contains(code))) {
            Ok(encoded)
        } else {
            Err(corrupt_file_error("its content does not match its header"))
        }
    }

    fn zeros(format: Format, coding: Coding) -> Self {
        let select_length = |is_used: bool| if is_used { format.size.pixel_count() } else { 0 };
        let is_full = coding.quantizer == Quantizer::Full;
        let create_channel = |_| EncodedChannel {
            invalid_mask: vec![false; select_length(format.depth.is_some())],
            block_means: coding.anchors.then(|| BlockMeans::zeros(format.size, format.levels, format.depth.is_some())),
            levels: vec![0; select_length(!is_full)],
            differences: vec![0; select_length(is_full)],
        };
        Self { format, coding, channels: (0..format.channel_count()).map(create_channel).collect() }
    }

    fn bands_mut(&mut self) -> Vec<Band<'_>> {
        let Size { width, height } = self.format.size;
        let (band_row_count, mut bands) = (compute_band_rows(width), Vec::new());
        for EncodedChannel { invalid_mask, block_means, levels, differences } in &mut self.channels {
            let codes = block_means.as_mut().map_or(&mut [][..], |means| &mut means.codes);
            let mut block_means =
                codes.chunks_mut(band_row_count / BlockMeans::BLOCK_SIZE * width.div_ceil(BlockMeans::BLOCK_SIZE));
            let band_pixel_count = band_row_count * width;
            let (mut invalid_mask, mut levels, mut differences) = (
                invalid_mask.chunks_mut(band_pixel_count),
                levels.chunks_mut(band_pixel_count),
                differences.chunks_mut(band_pixel_count),
            );
            bands.extend((0..height.div_ceil(band_row_count)).map(|_| Band {
                width,
                invalid_mask: invalid_mask.next().unwrap_or_default(),
                block_means: block_means.next().unwrap_or_default(),
                levels: levels.next().unwrap_or_default(),
                differences: differences.next().unwrap_or_default(),
            }));
        }
        bands
    }
}

fn parse_header(bytes: &[u8]) -> Result<(Format, Coding)> {
    let rest = bytes.strip_prefix(SIGNATURE).ok_or_else(signature_error)?;
    if let Some(version) = rest.first().filter(|&&version| version > FORMAT_VERSION) {
        return Err(Error::unsupported(format!(
            "the gradient file has format version {version}, and this dimsight reads up to version {FORMAT_VERSION}; \
             upgrade dimsight"
        )));
    }
    let header = bytes.first_chunk::<HEADER_BYTES>().ok_or_else(|| corrupt_file_error("its header is truncated"))?;
    let [_, _, _, _, version, threshold_count, flags, channel_count, ref fields @ ..] = *header;
    let [width, height, low, high, black, span] =
        std::array::from_fn(|field| u16::from_le_bytes([fields[2 * field], fields[2 * field + 1]]));
    let size = Size::new(width.into(), height.into()).validate()?;
    let quantizer = [Quantizer::Full, Quantizer::Three([low]), Quantizer::Five([low, high])]
        .get(usize::from(threshold_count))
        .copied();
    let color = match (channel_count, flags & FLAG_DEPTH) {
        (1, 0) => Some(Color::Gray),
        (3, 0) => Some(Color::Rgb),
        (1, FLAG_DEPTH) => Some(Color::None),
        _ => None,
    };
    let matches_version = version == 1
        || (version == RICE_FORMAT_VERSION && threshold_count == 0 && flags & (FLAG_ANCHORS | FLAG_DEPTH) == 0);
    let has_valid_fields = matches_version && flags & !(FLAG_ANCHORS | FLAG_16_BIT | FLAG_DEPTH) == 0 && span > 0;
    let (Some(quantizer), Some(color), true) =
        (quantizer.filter(|quantizer| quantizer.is_valid()), color, has_valid_fields)
    else {
        return Err(corrupt_file_error("its header is invalid"));
    };
    let sample = if flags & FLAG_16_BIT == 0 { SampleType::U8 } else { SampleType::U16 };
    let levels = Levels { sample, black: black.into(), white: f32::from(black) + f32::from(span) };
    let format = Format { depth: (color == Color::None).then_some(levels), ..Format::new(size, color, levels) };
    Ok((format, Coding { quantizer, anchors: flags & FLAG_ANCHORS != 0 }))
}

fn count_bands(format: &Format) -> usize {
    format.channel_count() * format.size.height.div_ceil(compute_band_rows(format.size.width))
}

fn split_bands(mut bytes: &[u8]) -> Option<Vec<&[u8]>> {
    let mut bands = Vec::new();
    while !bytes.is_empty() {
        let length = u32::from_le_bytes(bytes.split_off(..WORD_BYTES)?.try_into().ok()?);
        bands.push(bytes.split_off(..length as usize).filter(|band| !band.is_empty())?);
    }
    Some(bands)
}

fn compute_checksum(bytes: &[u8]) -> [u8; WORD_BYTES] {
    let mut crc = flate2::Crc::new();
    crc.update(bytes);
    crc.sum().to_le_bytes()
}

fn signature_error() -> Error {
    Error::invalid_data("not a gradient file; name one that `dimsight encode` wrote")
}

fn corrupt_file_error(cause: impl Display) -> Error {
    Error::invalid_data(format!("the gradient file is corrupt ({cause}); copy it again or re-encode the image"))
}
