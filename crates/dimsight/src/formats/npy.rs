//! NumPy's `.npy` format. `npyz` parses and writes headers. The data is read in bulk, which is faster than by element.

use std::io::{self, BufReader, Read};
use std::path::Path;

use npyz::{DType, Endianness, NpyHeader, Order, TypeChar, TypeStr, WriteOptions, WriterBuilder};

use super::array::{Array, ArrayHeader, ElementType};
use super::bytes::{read_array, read_declared_length};
use crate::error::{Error, Result};
use crate::fs::input::InputFile;

const SIGNATURE: [u8; 6] = *b"\x93NUMPY";
const MAX_HEADER_BYTES: u32 = 1 << 16;
const INVALID_HEADER_MESSAGE: &str = "not a NumPy array; write it with numpy.save";
const UNSUPPORTED_DTYPE_MESSAGE: &str = "unsupported dtype, such as Python objects or records; use numbers or strings";

pub(crate) fn is_npy(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("npy"))
}

pub(crate) fn read_file(path: &Path) -> Result<Array> {
    open_file(path).and_then(|(file, file_length)| read(file, file_length)).map_err(|cause| Error::io(path, cause))
}

/// Reads only the header.
pub(crate) fn probe(path: &Path) -> Result<ArrayHeader> {
    let header = open_file(path).and_then(|(mut file, file_length)| read_header(&mut file, file_length));
    Ok(header.map_err(|cause| Error::io(path, cause))?.0)
}

pub(crate) fn read(mut file: impl Read, file_length: u64) -> io::Result<Array> {
    let (header, is_big_endian) = read_header(&mut file, file_length)?;
    let bytes = read_declared_length(&mut file, header.byte_len())?;
    // Reading to the end also makes a ZIP reader verify its checksum.
    if file.read(&mut [0])? > 0 {
        return Err(io::Error::other("trailing data after the first array; save all frames as one array"));
    }
    Ok(Array::from_bytes(header, bytes, is_big_endian))
}

/// Returns an NPY file of booleans in C order. Panics unless `values` has one item for each element of `shape`.
pub(crate) fn encode_bool_array(shape: &[usize], values: impl IntoIterator<Item = bool>) -> Vec<u8> {
    let dimensions: Vec<_> = shape.iter().map(|&dimension| dimension as u64).collect();
    let options = WriteOptions::new_header_only().dtype(DType::Plain("|b1".parse().expect("the dtype is valid")));
    let mut bytes = options.shape(&dimensions).writer(Vec::new()).write_header_only().expect("a Vec accepts writes");
    let (header_length, element_count) = (bytes.len(), shape.iter().product());
    bytes.reserve_exact(element_count);
    values.into_iter().for_each(|value| bytes.push(value.into()));
    assert_eq!(bytes.len() - header_length, element_count, "the value count must match the shape");
    bytes
}

fn open_file(path: &Path) -> io::Result<(BufReader<InputFile>, u64)> {
    let file = InputFile::open(path)?;
    let file_length = file.get_length()?;
    Ok((BufReader::new(file), file_length))
}

/// Returns the header, and whether the data is big-endian.
fn read_header(file: &mut dyn Read, file_length: u64) -> io::Result<(ArrayHeader, bool)> {
    let text = sanitize_header(&read_header_text(file)?)?;
    let prefix = [&SIGNATURE[..], &[2, 0], &(text.len() as u32).to_le_bytes()].concat();
    let parsed = NpyHeader::from_reader(prefix.chain(text.as_bytes()))
        .map_err(|cause| io::Error::other(Error::invalid_data(INVALID_HEADER_MESSAGE).with_source(cause)))?;
    let (element_type, is_big_endian) = match parsed.dtype() {
        DType::Plain(dtype) if let Some(converted) = convert_dtype(&dtype) => converted,
        _ => return Err(io::Error::other(UNSUPPORTED_DTYPE_MESSAGE)),
    };
    let shape = parsed.shape().iter().map(|&dimension| dimension.try_into().unwrap_or(usize::MAX)).collect();
    let header = ArrayHeader { shape, element_type, is_fortran_order: parsed.order() == Order::Fortran };
    match header.byte_len() {
        0 => Err(io::Error::other(format!("the {} array is empty; remove it", header.format_shape()))),
        byte_count if byte_count > file_length => Err(create_truncation_error(&header.format_shape())),
        _ => Ok((header, is_big_endian)),
    }
}

/// Reads the header's dictionary. `npyz` would allocate the declared length, up to 4 GiB, without a check.
fn read_header_text(file: &mut dyn Read) -> io::Result<String> {
    let [signature @ .., major_version, _] = read_array::<8>(&mut *file)?;
    let header_length = match (signature, major_version) {
        (SIGNATURE, 1) => u16::from_le_bytes(read_array(&mut *file)?).into(),
        (SIGNATURE, 2 | 3) => u32::from_le_bytes(read_array(&mut *file)?),
        _ => return Err(io::Error::other(INVALID_HEADER_MESSAGE)),
    };
    if header_length > MAX_HEADER_BYTES {
        return Err(io::Error::other(INVALID_HEADER_MESSAGE));
    }
    Ok(String::from_utf8_lossy(&read_declared_length(file, header_length.into())?).into_owned())
}

/// Rewrites valid headers that `npyz` rejects, and rejects those that would overflow its stack or its arithmetic.
fn sanitize_header(text: &str) -> io::Result<String> {
    // Only record dtypes have brackets besides those of the dictionary and the shape.
    if text.matches(['{', '(', '[']).count() > 2 {
        return Err(io::Error::other(UNSUPPORTED_DTYPE_MESSAGE));
    }
    // Python 2 wrote an `L` after long integers.
    let mut text = text.replace([' ', '\n', '\0', 'L'], "").replace('"', "'");
    if let Some((before, dtype)) = text.split_once("'descr':'") {
        text = format!("{before}'descr':'{}", normalize_byte_order(dtype));
    }
    let dimensions = text.split_once("'shape':(").and_then(|(_, suffix)| suffix.split_once(')')).unwrap_or_default().0;
    let mut element_count = (text.matches("'shape'").count() == 1).then_some(1u64);
    for dimension in dimensions.split_terminator(',') {
        let dimension: u64 = dimension.parse().map_err(|_| io::Error::other(INVALID_HEADER_MESSAGE))?;
        element_count = element_count.and_then(|count| count.checked_mul(dimension.max(1)));
    }
    match element_count {
        Some(_) if text.contains("'shape':(") => Ok(text),
        None if !dimensions.is_empty() => Err(create_truncation_error(&dimensions.replace(',', "x"))),
        _ => Err(io::Error::other(INVALID_HEADER_MESSAGE)),
    }
}

fn create_truncation_error(shape: &str) -> io::Error {
    io::Error::other(format!("too short for the {shape} array that its header declares; copy or save it again"))
}

/// Gives `dtype` an explicit byte order, which `npyz` requires. It is little-endian unless it starts with `>`.
fn normalize_byte_order(dtype: &str) -> String {
    format!("{}{}", if dtype.starts_with('>') { '>' } else { '<' }, dtype.trim_start_matches(['<', '>', '|', '=']))
}

/// Returns the element type and whether it is big-endian, or `None` for an unsupported dtype.
fn convert_dtype(dtype: &TypeStr) -> Option<(ElementType, bool)> {
    let element_type = match (dtype.type_char(), usize::from(u16::try_from(dtype.size_field()).ok()?)) {
        (TypeChar::Bool, _) => ElementType::Bool,
        (TypeChar::Uint, width) => ElementType::Unsigned(width),
        (TypeChar::Int, width) => ElementType::Signed(width),
        (TypeChar::Float, width @ ..=8) => ElementType::Float(width),
        (TypeChar::ByteStr, width @ 1..) => ElementType::Bytes(width),
        (TypeChar::UnicodeStr, char_count @ 1..) => ElementType::Text(4 * char_count),
        _ => return None,
    };
    Some((element_type, dtype.endianness() == Endianness::Big))
}

impl Array {
    /// Creates an array from a NumPy `dtype` string, such as `<f4`, and `bytes` in C order.
    pub fn from_numpy(dtype: &str, shape: Vec<usize>, bytes: Vec<u8>) -> Result<Self> {
        let Some((element_type, is_big_endian)) =
            normalize_byte_order(dtype).parse().ok().as_ref().and_then(convert_dtype)
        else {
            return Err(Error::invalid_data(format!("the array's dtype is {dtype}: {UNSUPPORTED_DTYPE_MESSAGE}")));
        };
        let header = ArrayHeader { shape, element_type, is_fortran_order: false };
        if header.byte_len() != bytes.len() as u64 {
            let (shape, expected, actual) = (header.format_shape(), header.byte_len(), bytes.len());
            return Err(Error::invalid_data(format!(
                "a {shape} array of {dtype} needs {expected} bytes, got {actual}"
            )));
        }
        Ok(Self::from_bytes(header, bytes, is_big_endian))
    }

    /// Returns the dtype, the shape and the bytes, as [`Self::from_numpy`] takes them.
    pub fn into_numpy(self) -> (String, Vec<usize>, Vec<u8>) {
        let dtype = match self.header.element_type {
            ElementType::Bool => "|b1".into(),
            ElementType::Unsigned(width) => format!("<u{width}"),
            ElementType::Signed(width) => format!("<i{width}"),
            ElementType::Float(width) => format!("<f{width}"),
            ElementType::Bytes(width) => format!("|S{width}"),
            ElementType::Text(width) => format!("<U{}", width / 4),
        };
        (dtype, self.header.shape, self.bytes)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse_header(dtype: &str, shape: &str) -> io::Result<ArrayHeader> {
        let text = format!("{{'descr': {dtype}, 'fortran_order': False, 'shape': {shape}, }}  \n");
        let file = [&SIGNATURE[..], &[1, 0], &(text.len() as u16).to_le_bytes(), text.as_bytes()].concat();
        Ok(read_header(&mut &file[..], 1000)?.0)
    }

    #[test]
    fn encode_bool_array_round_trips() {
        let file = encode_bool_array(&[2, 1, 2], [true, false, false, true]);
        let array = read(&file[..], file.len() as u64).unwrap();
        assert_eq!(array.into_numpy(), ("|b1".into(), vec![2, 1, 2], vec![1, 0, 0, 1]));
    }

    #[test]
    fn read_header_accepts_long_suffix_and_implicit_byte_order() {
        for dtype in ["'<f4'", "'=f4'", "'|f4'", "\"f4\""] {
            let header = parse_header(dtype, "(2L, 3L)").unwrap();
            assert_eq!((header.shape, header.element_type), (vec![2, 3], ElementType::Float(4)), "{dtype}");
        }
    }

    #[test]
    fn read_header_rejects_invalid_dtype_or_shape() {
        let cases = [
            ("'<c8'", "(2,)", "unsupported dtype"),
            ("[('a', '<f4')]", "(2,)", "unsupported dtype"),
            (&"[".repeat(20_000), "(2,)", "unsupported dtype"),
            ("'|u1'", "(4294967296, 4294967296, 2)", "too short"),
            ("'|u1'", "(-1, 2)", "not a NumPy array"),
            ("'|u1'", "(0, 2)", "is empty"),
        ];
        for (dtype, shape, expected_message) in cases {
            let message = parse_header(dtype, shape).unwrap_err().to_string();
            assert!(message.contains(expected_message), "{shape}: {message}");
        }
    }
}
