//! Text files: UTF-8, or the encoding that a byte order mark declares.

use std::io::Read;
use std::path::Path;

use crate::error::{Error, Result};
use crate::fs::input::InputFile;

const MAX_FILE_BYTES: u64 = 1 << 30;

pub(crate) fn read(path: &Path) -> Result<String> {
    decode(&read_bytes(path)?).map_err(|error| error.in_file(path))
}

/// Reads a text file without decoding it.
pub(crate) fn read_bytes(path: &Path) -> Result<Vec<u8>> {
    let (to_io_error, mut bytes) = (|cause| Error::io(path, cause), Vec::new());
    let file = InputFile::open(path).map_err(to_io_error)?;
    if file.get_length().map_err(to_io_error)? > MAX_FILE_BYTES {
        return Err(
            Error::limit_exceeded("over 1 GiB, which is the limit for a text file; check the path").in_file(path)
        );
    }
    file.take(MAX_FILE_BYTES).read_to_end(&mut bytes).map_err(to_io_error)?;
    Ok(bytes)
}

/// Decodes the content of a text file. The error names the first malformed line.
pub(crate) fn decode(bytes: &[u8]) -> Result<String> {
    let (text, encoding, is_malformed) = encoding_rs::UTF_8.decode(bytes);
    if is_malformed {
        let valid_prefix = text.split(char::REPLACEMENT_CHARACTER).next().unwrap_or_default();
        let line_number = 1 + valid_prefix.matches('\n').count();
        let message = format!("line {line_number} is not valid {}; save the file as UTF-8", encoding.name());
        return Err(Error::invalid_data(message));
    }
    Ok(text.into_owned())
}

/// Replaces malformed bytes by U+FFFD. This is for searching a file, not for parsing it.
pub(crate) fn decode_lossy(bytes: &[u8]) -> String {
    encoding_rs::UTF_8.decode(bytes).0.into_owned()
}

/// Yields the trimmed lines that are not empty. A line ends at LF, CR or both.
pub(crate) fn split_lines(text: &str) -> impl Iterator<Item = &str> {
    text.split(['\n', '\r']).map(str::trim).filter(|line| !line.is_empty())
}

/// Parses a number, with a decimal point or the decimal comma that localized programs write.
pub(crate) fn parse_number(text: &str) -> Option<f64> {
    let text = text.trim();
    text.parse().ok().or_else(|| {
        text.split_once(',')
            .is_some_and(|(_, fraction)| !fraction.is_empty())
            .then(|| text.replacen(',', ".", 1).parse().ok())?
    })
}

pub(crate) fn parse_finite_number(text: &str) -> Option<f64> {
    parse_number(text).filter(|number| number.is_finite())
}
