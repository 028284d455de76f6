//! Parses the markers of a JPEG file, so that missing data is an error. The decoder would fill it with gray.

use crate::image_io::decoder_input::DecodeResult;

pub(super) const TRUNCATED: &str = "the JPEG is truncated";

const SOF_PROGRESSIVE_HUFFMAN: u8 = 0xc2;
const SOF_PROGRESSIVE_ARITHMETIC: u8 = 0xca;
const SOS: u8 = 0xda;
const DRI: u8 = 0xdd;
const EOI: u8 = 0xd9;
/// Byte-stuffed one bits, which are never a Huffman code. A decoder reads them only if its scan is incomplete.
const SENTINEL: [u8; 16] = [0xff, 0, 0xff, 0, 0xff, 0, 0xff, 0, 0xff, 0, 0xff, 0, 0xff, 0, 0xff, 0];

/// A JPEG whose scans cover every coefficient of every component. Only decoding shows whether each scan is complete.
pub(super) struct Scans {
    /// The file up to the end of the last required scan, followed by an end marker.
    pub bytes: Vec<u8>,
    /// The scan count of a progressive file, in which [`SENTINEL`] follows each Huffman scan.
    pub progressive_scan_count: Option<usize>,
}

#[derive(Default)]
struct FrameHeader {
    marker: u8,
    width: usize,
    height: usize,
    components: Vec<Component>,
}

struct Component {
    id: u8,
    horizontal_sampling: usize,
    vertical_sampling: usize,
    /// A bit for each coefficient that has not yet been sent at full precision.
    missing_coefficients: u64,
}

impl Scans {
    pub fn parse(mut bytes: Vec<u8>) -> DecodeResult<Self> {
        let (mut frame, mut restart_interval, mut scan_ends) = (FrameHeader::default(), 0, Vec::new());
        let mut next = find_marker(&bytes, 0)?;
        while next.code != EOI {
            // Skipping a segment by its length also skips any thumbnail in it, which contains further markers.
            let start = next.offset + 2;
            let length = bytes[start..].first_chunk().map(|&length| usize::from(u16::from_be_bytes(length)));
            let segment = length.and_then(|length| bytes.get(start + 2..start + length.max(2))).ok_or(TRUNCATED)?;
            let code = std::mem::replace(&mut next, find_marker(&bytes, start + 2 + segment.len())?).code;
            match (code, segment) {
                (0xc0..=0xc3 | 0xc9..=0xcb, _) if scan_ends.is_empty() => {
                    frame = FrameHeader::parse(code, segment).ok_or("the JPEG's frame header is invalid")?;
                }
                (DRI, &[high, low]) => restart_interval = usize::from(u16::from_be_bytes([high, low])),
                (SOS, _) if !frame.is_complete() => {
                    let mcu_count = frame.record_scan(segment).ok_or("the JPEG's scan header is invalid")?;
                    if restart_interval > 0 && next.restart_count + 1 < mcu_count.div_ceil(restart_interval) {
                        return Err(TRUNCATED.into());
                    }
                    scan_ends.push(next.data_end);
                }
                _ => {}
            }
        }
        bytes.truncate(*scan_ends.last().filter(|_| frame.is_complete()).ok_or(TRUNCATED)?);
        if frame.marker == SOF_PROGRESSIVE_HUFFMAN {
            let starts = [0].into_iter().chain(scan_ends.iter().copied());
            let parts = starts.zip(&scan_ends).flat_map(|(start, &end)| [&bytes[start..end], &SENTINEL]);
            bytes = parts.collect::<Vec<_>>().concat();
        }
        bytes.extend([0xff, EOI]);
        Ok(Self { bytes, progressive_scan_count: frame.is_progressive().then_some(scan_ends.len()) })
    }
}

impl FrameHeader {
    fn parse(marker: u8, segment: &[u8]) -> Option<Self> {
        let (&[_, height_high, height_low, width_high, width_low, _], components) = segment.split_first_chunk()?;
        let components = components.as_chunks().0.iter().map(|&[id, sampling, _]| Component {
            id,
            horizontal_sampling: usize::from(sampling >> 4).max(1),
            vertical_sampling: usize::from(sampling & 15).max(1),
            missing_coefficients: u64::MAX,
        });
        let [width, height] = [[width_high, width_low], [height_high, height_low]].map(u16::from_be_bytes);
        Some(Self { marker, width: width.into(), height: height.into(), components: components.take(4).collect() })
    }

    fn is_progressive(&self) -> bool {
        matches!(self.marker, SOF_PROGRESSIVE_HUFFMAN | SOF_PROGRESSIVE_ARITHMETIC)
    }

    fn is_complete(&self) -> bool {
        self.marker != 0 && self.components.iter().all(|component| component.missing_coefficients == 0)
    }

    /// Marks the coefficients that a scan completes, and returns its number of minimum coded units (MCUs).
    fn record_scan(&mut self, header: &[u8]) -> Option<usize> {
        let (selectors, &[first, last, approximation]) = header.get(1..)?.split_last_chunk()?;
        let completed = match (self.is_progressive(), approximation & 15) {
            (false, _) => u64::MAX,
            (true, 0) => (u64::MAX << first.min(63)) & (u64::MAX >> (63 - last.min(63))),
            (true, _) => 0,
        };
        let max_horizontal = self.components.iter().map(|component| component.horizontal_sampling).max()?;
        let max_vertical = self.components.iter().map(|component| component.vertical_sampling).max()?;
        // The MCU of a scan with one component is a single block of that component.
        let (mut horizontal, mut vertical, is_interleaved) = (1, 1, selectors.len() > 2);
        // Some writers number the components inconsistently, which is harmless in a scan of all of them.
        let has_all = selectors.len() / 2 == self.components.len();
        for component in &mut self.components {
            if has_all || selectors.iter().step_by(2).any(|&id| id == component.id) {
                component.missing_coefficients &= !completed;
                if !is_interleaved {
                    (horizontal, vertical) = (component.horizontal_sampling, component.vertical_sampling);
                }
            }
        }
        Some(
            (self.width * horizontal).div_ceil(8 * max_horizontal)
                * (self.height * vertical).div_ceil(8 * max_vertical),
        )
    }
}

/// A marker that starts a segment or ends the image.
struct Marker {
    code: u8,
    offset: usize,
    /// The offset before any fill bytes.
    data_end: usize,
    /// The number of restart markers between the start of the search and this marker.
    restart_count: usize,
}

fn find_marker(bytes: &[u8], start: usize) -> DecodeResult<Marker> {
    let mut restart_count = 0;
    for offset in memchr::memchr_iter(0xff, &bytes[start..]).map(|index| start + index) {
        match bytes.get(offset + 1) {
            Some(0xd0..=0xd7) => restart_count += 1,
            Some(&code @ (0xc0..=0xcf | 0xd9..=0xfe)) => {
                let fill_count = bytes[start..offset].iter().rev().take_while(|&&byte| byte == 0xff).count();
                return Ok(Marker { code, offset, data_end: offset - fill_count, restart_count });
            }
            _ => {}
        }
    }
    Err(TRUNCATED.into())
}
