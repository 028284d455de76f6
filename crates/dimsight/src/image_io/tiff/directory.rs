//! The image file directories (IFDs) of a TIFF file, and a view of the file that selects one of them.

use std::collections::HashSet;
use std::io::{self, Read, Seek, SeekFrom};

use tiff::decoder::{Decoder, IfdDecoder};
use tiff::tags::{PhotometricInterpretation, Tag, Type};

use crate::error::Error;
use crate::image_io::decoder_input::{DecodeResult, DecoderInput};

/// Bits of NewSubfileType.
const REDUCED_RESOLUTION: u32 = 1;
const TRANSPARENCY_MASK: u32 = 4;

/// Returns the IFD offsets of the full-resolution pages. Thumbnails, pyramid levels and masks are not pages.
pub(in crate::image_io) fn find_page_offsets(file: &mut DecoderInput) -> DecodeResult<Vec<u64>> {
    let file_length = file.seek(SeekFrom::End(0))?;
    file.rewind()?;
    let mut decoder = Decoder::new(file)?;
    let first_ifd = decoder.ifd_pointer().ok_or("the TIFF has no image file directory")?;
    let (mut offsets, mut visited, mut ifd_bytes) = (Vec::new(), HashSet::new(), 0);
    let mut next_ifd = Some(first_ifd);
    while let Some(ifd) = next_ifd.filter(|ifd| visited.insert(ifd.0)) {
        let describe_corruption = || format!("the TIFF is truncated or corrupt at page {}", offsets.len() + 1);
        let directory = decoder
            .read_directory(ifd)
            .map_err(|cause| Error::invalid_data(describe_corruption()).with_source(cause))?;
        // Overlapping directories would take quadratic time.
        ifd_bytes += decoder.inner().stream_position()? - ifd.0;
        if ifd_bytes > file_length || !directory.contains(Tag::ImageWidth) {
            return Err(describe_corruption().into());
        }
        if is_page(decoder.read_directory_tags(&directory)) {
            offsets.push(ifd.0);
        }
        next_ifd = directory.next();
    }
    if visited.len() == 1 && omits_directories(&mut decoder, file_length) {
        return Err(Error::unsupported(
            "the TIFF is a stack with one directory for all of its pages, which is not supported",
        )
        .into());
    }
    // A pyramid level that was saved alone is still marked as reduced.
    Ok(if offsets.is_empty() { vec![first_ifd.0] } else { offsets })
}

fn is_page(mut tags: IfdDecoder) -> bool {
    let mut get_tag = |tag| tags.find_tag_unsigned::<u32>(tag).ok().flatten().unwrap_or(0);
    get_tag(Tag::NewSubfileType) & (REDUCED_RESOLUTION | TRANSPARENCY_MASK) == 0
        && get_tag(Tag::SubfileType) != 2
        && get_tag(Tag::PhotometricInterpretation) != u32::from(PhotometricInterpretation::TransparencyMask.to_u16())
}

/// ImageJ and tifffile store large stacks as uncompressed pages after a single directory.
fn omits_directories(decoder: &mut Decoder<impl Read + Seek>, file_length: u64) -> bool {
    let description = decoder.get_tag_ascii_string(Tag::ImageDescription).unwrap_or_default();
    let is_stack_size = |line: &str| line.strip_prefix("images=").is_some_and(|count| count != "1");
    let describes_stack = (description.starts_with("ImageJ=") && description.lines().any(is_stack_size))
        || (description.starts_with('{') && description.contains(r#""truncated": true"#));
    // A page that was extracted from a stack may keep the description, but its file is too short for two pages.
    describes_stack && decoder.image_buffer_layout().is_ok_and(|layout| layout.complete_len as u64 <= file_length / 2)
}

/// Presents one page as the first of its file, and adapts it to the limitations of the `tiff` crate.
pub(super) struct PageReader<'a, 'b> {
    file: &'b mut DecoderInput<'a>,
    offset: u64,
    /// Replacement bytes with their file offsets.
    patches: Vec<(u64, u8)>,
    is_big_endian: bool,
    is_big_tiff: bool,
    ifd_offset: u64,
    /// Whether to reverse the bits of each byte, as FillOrder=2 requires while strips or tiles are read.
    pub reverses_bits: bool,
}

impl<'a, 'b> PageReader<'a, 'b> {
    pub fn new(file: &'b mut DecoderInput<'a>, ifd_offset: u64) -> io::Result<Self> {
        let mut header = [0; 4];
        file.rewind()?;
        file.read_exact(&mut header)?;
        file.seek_relative(-4)?;
        let (is_big_endian, is_big_tiff) = (header[0] == b'M', header.contains(&b'+'));
        let mut reader =
            Self { file, offset: 0, patches: Vec::new(), is_big_endian, is_big_tiff, ifd_offset, reverses_bits: false };
        // In both variants, the offset of the first IFD is as many bytes into the header as it is long.
        let offset_size = reader.offset_size();
        reader.patch(offset_size as u64, ifd_offset, offset_size);
        Ok(reader)
    }

    /// Marks the page as BlackIsZero, so that the decoder returns every sample as it is stored. Otherwise it rejects
    /// palettes, and applies the predictor wrongly if there are extra samples.
    pub fn disable_color_interpretation(&mut self) -> io::Result<()> {
        self.replace_tag(Tag::PhotometricInterpretation, PhotometricInterpretation::BlackIsZero.to_u16().into())
    }

    /// Presents each bit of a gray page as a pixel, since the decoder rejects samples of 9 to 15 bits.
    pub fn split_samples_into_bits(&mut self, bit_depth: u32) -> DecodeResult<()> {
        let mut decoder = Decoder::new(&mut *self)?;
        let widths = [Tag::ImageWidth, Tag::TileWidth].map(|tag| (tag, decoder.find_tag_unsigned::<u32>(tag)));
        for (tag, width) in widths {
            if let Some(width) = width? {
                self.replace_tag(tag, width.checked_mul(bit_depth).ok_or("the TIFF's tile width is too large")?)?;
            }
        }
        Ok(self.replace_tag(Tag::BitsPerSample, 1)?)
    }

    /// Replaces the value of `tag`, which the page must have with one value, and rewinds.
    fn replace_tag(&mut self, tag: Tag, value: u32) -> io::Result<()> {
        let (count_size, offset_size) = (if self.is_big_tiff { 8 } else { 2 }, self.offset_size());
        let mut entry_offset = self.ifd_offset + count_size;
        loop {
            let mut entry_tag = [0; 2];
            self.seek(SeekFrom::Start(entry_offset))?;
            self.read_exact(&mut entry_tag)?;
            if entry_tag[..] == self.encode(tag.to_u16().into(), 2) {
                break;
            }
            entry_offset += 4 + 2 * offset_size as u64;
        }
        let (value_type, value_size) = if value > u16::MAX.into() { (Type::LONG, 4) } else { (Type::SHORT, 2) };
        self.patch(entry_offset + 2, value_type.to_u16().into(), 2);
        self.patch(entry_offset + 4 + offset_size as u64, value.into(), value_size);
        self.rewind()
    }

    fn offset_size(&self) -> usize {
        if self.is_big_tiff { 8 } else { 4 }
    }

    fn encode(&self, value: u64, size: usize) -> Vec<u8> {
        if self.is_big_endian { value.to_be_bytes()[8 - size..].into() } else { value.to_le_bytes()[..size].into() }
    }

    fn patch(&mut self, offset: u64, value: u64, size: usize) {
        self.patches.extend((offset..).zip(self.encode(value, size)));
    }
}

impl Read for PageReader<'_, '_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.file.read(buffer)?;
        let range = self.offset..self.offset + count as u64;
        for &(offset, byte) in self.patches.iter().filter(|(offset, _)| range.contains(offset)) {
            buffer[(offset - range.start) as usize] = byte;
        }
        if self.reverses_bits {
            buffer[..count].iter_mut().for_each(|byte| *byte = byte.reverse_bits());
        }
        self.offset = range.end;
        Ok(count)
    }
}

impl Seek for PageReader<'_, '_> {
    fn seek(&mut self, target: SeekFrom) -> io::Result<u64> {
        self.offset = match target {
            // A relative seek keeps the buffer, which often holds a small image completely.
            SeekFrom::Start(offset) if let Some(distance) = offset.checked_signed_diff(self.offset) => {
                self.file.seek_relative(distance).map(|()| offset)?
            }
            _ => self.file.seek(target)?,
        };
        Ok(self.offset)
    }
}
