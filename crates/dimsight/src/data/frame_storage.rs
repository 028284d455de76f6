//! The stored form of a frame: planar, little-endian samples. A gradient level is one signed byte.

use crate::error::{Error, Result};
use crate::frame::raster::PixelValue;
use crate::frame::{Format, Frame, SampleType, Size};
use crate::memory::MAX_SPLIT_BYTES;

pub(crate) fn compute_frame_bytes(format: &Format) -> usize {
    format.size.pixel_count() * iter_sample_types(format).map(get_sample_bytes).sum::<usize>()
}

/// Allocates `frame_count` zeroed frames, or fails where a plain allocation would abort.
pub(crate) fn allocate_frames(frame_count: usize, format: &Format) -> Result<Vec<u8>> {
    let (mut pixels, length) = (Vec::new(), frame_count.saturating_mul(compute_frame_bytes(format)));
    if length as u64 > MAX_SPLIT_BYTES || pixels.try_reserve_exact(length).is_err() {
        let (size, gigabytes) = (format.size, length as f64 / 1e9);
        return Err(Error::limit_exceeded(format!(
            "{frame_count} frames of {size} need {gigabytes:.1} GB of memory; use a smaller --size"
        )));
    }
    pixels.resize(length, 0);
    Ok(pixels)
}

/// Appends a zeroed frame to those of a recording, and returns it.
pub(super) fn append_frame_slot<'a>(pixels: &'a mut Vec<u8>, format: &Format) -> Result<&'a mut [u8]> {
    let (offset, frame_bytes) = (pixels.len(), compute_frame_bytes(format));
    if offset as u64 > MAX_SPLIT_BYTES || pixels.try_reserve(frame_bytes).is_err() {
        let (size, gigabytes) = (format.size, offset as f64 / 1e9);
        return Err(Error::limit_exceeded(format!(
            "a recording's frames of {size} need over {gigabytes:.1} GB of memory; use a smaller --size or --fps"
        )));
    }
    pixels.resize(offset + frame_bytes, 0);
    Ok(&mut pixels[offset..])
}

pub(crate) fn store_frame(frame: &Frame, mut slot: &mut [u8]) {
    fn encode_plane<const N: usize>(slot: &mut [u8], values: &[f32], encode: impl Fn(f32) -> [u8; N]) {
        slot.as_chunks_mut().0.iter_mut().zip(values).for_each(|(bytes, &value)| *bytes = encode(value));
    }
    for (sample, plane) in iter_sample_types(&frame.format()).zip(frame.planes()) {
        let slot = slot.split_off_mut(..plane.len() * get_sample_bytes(sample)).expect("the slot fits the frame");
        match sample {
            None => encode_plane(slot, plane, |value| (value as i8).to_le_bytes()),
            Some(SampleType::U8) => encode_plane(slot, plane, |value| [u8::from_f32(value)]),
            Some(SampleType::U16) => encode_plane(slot, plane, |value| (value as u16).to_le_bytes()),
            Some(SampleType::F32) => encode_plane(slot, plane, f32::to_le_bytes),
        }
    }
}

/// Appends the stored values to `frame`, which must have its format and no values.
pub(super) fn load_frame(mut stored: &[u8], frame: &mut Frame) {
    for sample in iter_sample_types(&frame.format()) {
        let plane =
            stored.split_off(..frame.size.pixel_count() * get_sample_bytes(sample)).expect("the bytes fit the format");
        let values = &mut frame.values;
        match sample {
            None => values.extend(plane.iter().map(|&byte| f32::from(byte as i8))),
            Some(SampleType::U8) => values.extend(plane.iter().map(|&byte| f32::from(byte))),
            Some(SampleType::U16) => {
                values.extend(plane.as_chunks().0.iter().map(|&bytes| f32::from(u16::from_le_bytes(bytes))))
            }
            Some(SampleType::F32) => values.extend(plane.as_chunks().0.iter().map(|&bytes| f32::from_le_bytes(bytes))),
        }
    }
}

/// Returns the value that [`super::Dataset::content_hash`] has for this frame.
pub(crate) fn compute_content_hash(frame: &Frame) -> u64 {
    ContentHash::from_frame(frame).value
}

pub(crate) fn serialize_frame(frame: &Frame) -> Vec<u8> {
    let mut bytes = vec![0; compute_frame_bytes(&frame.format())];
    store_frame(frame, &mut bytes);
    bytes
}

/// A hash of a frame's pixels, and whether a match proves that two frames are copies.
#[derive(Clone, Copy, Debug)]
pub(crate) struct ContentHash {
    pub value: u64,
    /// Whether the frame has too much detail to recur by chance, unlike a constant or nearly empty one.
    pub is_distinctive: bool,
}

impl ContentHash {
    pub fn new(stored: &[u8], format: &Format) -> Self {
        let mut remaining = stored;
        let is_distinctive = iter_sample_types(format).map(get_sample_bytes).any(|sample_bytes| {
            let plane =
                remaining.split_off(..format.size.pixel_count() * sample_bytes).expect("the bytes fit the format");
            has_detail(plane, sample_bytes, format.size)
        });
        Self { value: xxhash_rust::xxh3::xxh3_64(stored), is_distinctive }
    }

    pub fn from_frame(frame: &Frame) -> Self {
        Self::new(&serialize_frame(frame), &frame.format())
    }
}

/// Whether enough samples differ from both their left and upper neighbors. Flat areas and straight edges have none.
fn has_detail(plane: &[u8], sample_bytes: usize, size: Size) -> bool {
    // The count grows with the frame, as that of a sensor's stuck pixels does.
    let min_count = (size.pixel_count() / 64).clamp(24, 256).min(size.pixel_count() / 2).max(8);
    let get_sample = |index: usize| &plane[index * sample_bytes..][..sample_bytes];
    let differs = |index: usize, offset| index < offset || get_sample(index) != get_sample(index - offset);
    let mut details = (0..size.pixel_count()).filter(|&index| differs(index, 1) && differs(index, size.width));
    details.nth(min_count - 1).is_some()
}

/// Yields each plane's sample type, or `None` for gradient levels.
fn iter_sample_types(format: &Format) -> impl Iterator<Item = Option<SampleType>> + use<> {
    let is_pixels = format.quantized.is_none();
    let levels = std::iter::repeat_n(format.levels, format.color.channel_count()).chain(format.depth);
    levels.map(move |levels| is_pixels.then_some(levels.sample))
}

fn get_sample_bytes(sample: Option<SampleType>) -> usize {
    sample.map_or(1, SampleType::byte_width)
}
