//! Frames from a pipe or a device. Each is passed on as it arrives, and none is kept.

use std::io::{BufRead, BufReader, Read};

use super::frames::{FrameSink, ShapeHint};
use super::log_line::{self, MIN_ROW_VALUES, build_frame, is_index_header};
use super::raw::RawFormat;
use super::video;
use crate::error::{Error, Result};
use crate::frame::{Color, Format, Size};

/// The starts of video streams that begin with text: Y4M, PNM, and MJPEG over HTTP.
const VIDEO_PREFIXES: [&[u8]; 6] = [b"YUV4MPEG", b"P5", b"P6", b"P7", b"--", b"\r\n--"];
/// A longer line is cut, which bounds the memory for input without line breaks.
const MAX_BYTES_PER_VALUE: usize = 256;

/// Passes each frame of `stream` to `sink`, in `format`. The frames are headerless if `raw` is given. Otherwise the
/// first bytes select between lines of numbers and video.
pub fn read_stream(
    stream: impl Read + Send + 'static,
    raw: Option<RawFormat>,
    fps: Option<f64>,
    format: &Format,
    sink: FrameSink,
) -> Result<()> {
    let mut reader = BufReader::new(stream);
    match raw {
        Some(raw) if raw.is_text() => read_lines(reader, raw.size, format, sink),
        Some(raw) => raw.read_frames(reader, format, sink),
        None if is_text(reader.fill_buf().map_err(Error::invalid_data)?) => {
            read_lines(reader, format.size, format, sink)
        }
        None => video::read_stream(reader, fps, format, sink).map_err(|error| match error {
            Error::InvalidData { .. } => error.with_context("without --raw, binary input is read as video"),
            _ => error,
        }),
    }
}

fn is_text(start: &[u8]) -> bool {
    let is_binary = |byte: &u8| byte.is_ascii_control() && !byte.is_ascii_whitespace();
    let is_utf8 = str::from_utf8(start).err().is_none_or(|error| error.error_len().is_none());
    is_utf8 && !start.iter().any(is_binary) && !VIDEO_PREFIXES.iter().any(|prefix| start.starts_with(prefix))
}

/// Reads frames of `size` that each have one line, or one line for each row of pixels. Lines of text are ignored.
pub(super) fn read_lines(mut reader: impl BufRead, size: Size, format: &Format, sink: FrameSink) -> Result<()> {
    let (pixel_count, is_rgb) = (size.pixel_count(), ShapeHint::from(format).is_rgb);
    let (mut line, mut pending_rows, mut is_first_row) = (Vec::new(), Vec::new(), true);
    let create_length_error = |count: usize| {
        Error::invalid_data(format!(
            "it has {count} values, expected {pixel_count} for {size}; remove other columns, or use --raw WxH:text"
        ))
    };
    while read_line(&mut reader, &mut line, MAX_BYTES_PER_VALUE * pixel_count).map_err(Error::invalid_data)? {
        let values = log_line::parse_values(&String::from_utf8_lossy(&line));
        if values.len() >= MIN_ROW_VALUES && std::mem::take(&mut is_first_row) && is_index_header(&values) {
            continue;
        }
        if values.len() == size.width {
            pending_rows.extend(values);
            if pending_rows.len() == pixel_count {
                sink(build_frame(&std::mem::take(&mut pending_rows), size, Color::Gray, format))?;
            }
            continue;
        }
        if !pending_rows.is_empty() {
            sink(Err(create_length_error(std::mem::take(&mut pending_rows).len())))?;
        }
        match values.len() {
            count if count == pixel_count => sink(build_frame(&values, size, Color::Gray, format))?,
            count if count == 3 * pixel_count && is_rgb => sink(build_frame(&values, size, Color::Rgb, format))?,
            count @ MIN_ROW_VALUES.. => sink(Err(create_length_error(count)))?,
            _ => {}
        }
    }
    pending_rows.is_empty().then_some(()).ok_or_else(|| create_length_error(pending_rows.len()))
}

/// Reads up to `max_length` bytes of the next line into `line`, which keeps its terminator: LF or CR. The LF after a
/// CR is skipped by the next call, so that a line is returned without waiting for more input.
fn read_line(reader: &mut impl BufRead, line: &mut Vec<u8>, max_length: usize) -> std::io::Result<bool> {
    if line.last() == Some(&b'\r') && reader.fill_buf()?.starts_with(b"\n") {
        reader.consume(1);
    }
    line.clear();
    loop {
        let buffer = reader.fill_buf()?;
        let end = memchr::memchr2(b'\n', b'\r', buffer).map(|index| index + 1);
        let length = end.unwrap_or(buffer.len());
        line.extend(buffer[..length].iter().take(max_length.saturating_sub(line.len())));
        reader.consume(length);
        if end.is_some() || length == 0 {
            return Ok(!line.is_empty());
        }
    }
}
