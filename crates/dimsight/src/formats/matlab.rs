//! Numeric arrays in MATLAB's level 5 files.
//!
//! The `matfile` crate holds several copies of each array and prints to standard error on corrupt files, so this
//! module streams the subset that SVHN and camera files need.

use std::io::{self, BufRead, Read};

use flate2::bufread::ZlibDecoder;

use super::bytes::{read_array, read_declared_length};

const UINT8: u32 = 2;
const MATRIX: u32 = 14;
const COMPRESSED: u32 = 15;
const CELL_CLASS: u32 = 1;
const STRUCT_CLASS: u32 = 2;
const NUMERIC_CLASSES: std::ops::RangeInclusive<u32> = 6..=15;
const MAX_NESTING_DEPTH: usize = 8;
const MAX_NAME_LENGTH: usize = 63;

pub(crate) struct MatArray {
    /// The name of the variable or struct field that holds the array, directly or in a cell.
    pub name: String,
    /// The first axis varies fastest.
    pub shape: Vec<usize>,
    data: DataElement,
}

impl MatArray {
    /// Yields the elements. In a corrupt file, their count may not match `shape`.
    pub fn iter_numbers(&self) -> Option<impl Iterator<Item = f64>> {
        self.data.iter_numbers()
    }

    /// Returns the elements, if all are integers from 0 to 255 and their count matches `shape`.
    pub fn into_bytes(self) -> Option<Vec<u8>> {
        let count = self.shape.iter().try_fold(1usize, |count, &dimension| count.checked_mul(dimension))?;
        let bytes = if self.data.data_type == UINT8 {
            self.data.bytes
        } else {
            self.iter_numbers()?
                .map(|value| Some(value as u8).filter(|&byte| f64::from(byte) == value))
                .collect::<Option<_>>()?
        };
        (bytes.len() == count).then_some(bytes)
    }
}

struct DataElement {
    data_type: u32,
    bytes: Vec<u8>,
    byte_order: ByteOrder,
}

impl DataElement {
    fn iter_numbers(&self) -> Option<impl Iterator<Item = f64>> {
        let convert_unsigned: fn(u64) -> f64 = |bits| bits as f64;
        let (width, convert): (usize, fn(u64) -> f64) = match self.data_type {
            1 => (1, |bits| (bits as i8).into()),
            2 => (1, convert_unsigned),
            3 => (2, |bits| (bits as i16).into()),
            4 => (2, convert_unsigned),
            5 => (4, |bits| (bits as i32).into()),
            6 => (4, convert_unsigned),
            12 => (8, |bits| bits as i64 as f64),
            13 => (8, convert_unsigned),
            7 => (4, |bits| f32::from_bits(bits as u32).into()),
            9 => (8, f64::from_bits),
            _ => return None,
        };
        Some(self.bytes.chunks_exact(width).map(move |bytes| convert(self.byte_order.decode_integer(bytes))))
    }
}

#[derive(Clone, Copy)]
enum ByteOrder {
    Little,
    Big,
}

impl ByteOrder {
    fn decode_integer(self, bytes: &[u8]) -> u64 {
        let append_byte = |number: u64, &byte: &u8| number << 8 | u64::from(byte);
        match self {
            Self::Little => bytes.iter().rev().fold(0, append_byte),
            Self::Big => bytes.iter().fold(0, append_byte),
        }
    }

    fn read_u32(self, reader: impl Read) -> io::Result<u32> {
        Ok(self.decode_integer(&read_array::<4>(reader)?) as u32)
    }
}

/// Reads every numeric array in storage order, including those in cells and structs.
pub(crate) fn read_arrays(mut file: impl BufRead) -> io::Result<Vec<MatArray>> {
    let header: [u8; 128] = read_array(&mut file)?;
    let byte_order = match header[124..] {
        [0, 1, b'I', b'M'] => ByteOrder::Little,
        [1, 0, b'M', b'I'] => ByteOrder::Big,
        [0, 2, b'I', b'M'] | [2, 0, b'M', b'I'] => {
            return Err(io::Error::other("MATLAB v7.3 (HDF5) files are not supported; save it with -v7"));
        }
        _ => return Err(io::Error::other("not a MATLAB v5 to v7 file; save it with -v7")),
    };
    let mut arrays = Vec::new();
    while !file.fill_buf()?.is_empty() {
        let (data_type, length) = (byte_order.read_u32(&mut file)?, byte_order.read_u32(&mut file)?);
        let mut body = file.by_ref().take(length.into());
        if data_type == COMPRESSED {
            let mut decoder = ZlibDecoder::new(&mut body);
            let (data_type, _length) = (byte_order.read_u32(&mut decoder)?, byte_order.read_u32(&mut decoder)?);
            read_variable(data_type, &mut decoder, byte_order, ("", 0), &mut arrays)?;
        } else {
            read_variable(data_type, &mut body, byte_order, ("", 0), &mut arrays)?;
        }
        if body.limit() > 0 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
    }
    Ok(arrays)
}

/// Reads `body` to its end, which verifies the checksum of a compressed one.
fn read_variable(
    data_type: u32,
    mut body: &mut dyn Read,
    byte_order: ByteOrder,
    (outer_name, depth): (&str, usize),
    arrays: &mut Vec<MatArray>,
) -> io::Result<()> {
    let create_corruption_error = || io::Error::other("the MATLAB file is corrupt; copy or download it again");
    let get_first_number = |element: DataElement| {
        element.iter_numbers().and_then(|mut numbers| numbers.next()).ok_or_else(create_corruption_error)
    };
    if data_type != MATRIX {
        return Err(create_corruption_error());
    }
    let class = get_first_number(read_element(&mut body, byte_order)?)? as u32 & 0xff;
    if NUMERIC_CLASSES.contains(&class) || (matches!(class, CELL_CLASS | STRUCT_CLASS) && depth < MAX_NESTING_DEPTH) {
        let shape: Vec<_> = read_element(&mut body, byte_order)?
            .iter_numbers()
            .ok_or_else(create_corruption_error)?
            .map(|dimension| dimension as usize)
            .collect();
        let stored_name = parse_name(&read_element(&mut body, byte_order)?.bytes);
        let name = if depth == 0 { stored_name } else { outer_name.into() };
        let member_names = match class {
            CELL_CLASS => vec![name],
            STRUCT_CLASS => {
                let width = get_first_number(read_element(&mut body, byte_order)?)? as usize;
                read_element(&mut body, byte_order)?.bytes.chunks(width.max(1)).map(parse_name).collect()
            }
            _ => {
                arrays.push(MatArray { name, shape: shape.clone(), data: read_element(&mut body, byte_order)? });
                Vec::new()
            }
        };
        let member_count = shape.iter().fold(member_names.len(), |count, &dimension| count.saturating_mul(dimension));
        for name in member_names.iter().cycle().take(member_count) {
            let (data_type, length) = (byte_order.read_u32(&mut body)?, byte_order.read_u32(&mut body)?);
            if length > 0 {
                read_variable(data_type, &mut (&mut body).take(length.into()), byte_order, (name, depth + 1), arrays)?;
            }
        }
    }
    io::copy(&mut body, &mut io::sink())?;
    Ok(())
}

fn parse_name(bytes: &[u8]) -> String {
    bytes.iter().take(MAX_NAME_LENGTH).take_while(|&&byte| byte != 0).map(|&byte| char::from(byte)).collect()
}

fn read_element(mut reader: impl Read, byte_order: ByteOrder) -> io::Result<DataElement> {
    let tag = byte_order.read_u32(&mut reader)?;
    // In the small element format, the upper half of the tag is the length, and up to four data bytes follow.
    let (length, padding) = match tag >> 16 {
        0 => byte_order.read_u32(&mut reader).map(|length| (length, length.wrapping_neg() % 8))?,
        short_length => (short_length, 4u32.saturating_sub(short_length)),
    };
    let bytes = read_declared_length(&mut reader, length.into())?;
    io::copy(&mut reader.take(padding.into()), &mut io::sink())?;
    Ok(DataElement { data_type: tag & 0xffff, bytes, byte_order })
}
