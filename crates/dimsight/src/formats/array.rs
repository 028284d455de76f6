//! N-dimensional arrays with NumPy's element types.

use crate::error::{Error, Result};

/// Images or labels in memory.
#[derive(Clone)]
pub struct Array {
    pub(crate) header: ArrayHeader,
    /// The elements, in little-endian byte order.
    pub(crate) bytes: Vec<u8>,
}

#[derive(Clone, Debug)]
pub(crate) struct ArrayHeader {
    pub shape: Vec<usize>,
    pub element_type: ElementType,
    /// Whether the first axis varies fastest, instead of the last.
    pub is_fortran_order: bool,
}

/// An element type, with its width in bytes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ElementType {
    Bool,
    Unsigned(usize),
    Signed(usize),
    Float(usize),
    /// UTF-8, padded with zeros.
    Bytes(usize),
    /// UTF-32, padded with zeros.
    Text(usize),
}

impl ElementType {
    pub(crate) fn byte_width(self) -> usize {
        match self {
            Self::Bool => 1,
            Self::Unsigned(width) | Self::Signed(width) | Self::Float(width) => width,
            Self::Bytes(width) | Self::Text(width) => width,
        }
    }

    pub(crate) fn is_numeric(self) -> bool {
        !matches!(self, Self::Bytes(_) | Self::Text(_))
    }
}

/// A type that arrays can hold.
pub trait Number: bytemuck::NoUninit {
    const ELEMENT_TYPE: ElementType;
}

macro_rules! impl_number {
    ($($kind:ident: $($number:ty),+;)+) => {
        $($(impl Number for $number {
            const ELEMENT_TYPE: ElementType = ElementType::$kind(size_of::<$number>());
        })+)+
    };
}
impl_number! { Unsigned: u8, u16, u32, u64; Signed: i8, i16, i32, i64; Float: f32, f64; }

impl Number for bool {
    const ELEMENT_TYPE: ElementType = ElementType::Bool;
}

impl ArrayHeader {
    pub fn byte_len(&self) -> u64 {
        self.shape
            .iter()
            .fold(self.element_type.byte_width() as u64, |length, &dimension| length.saturating_mul(dimension as u64))
    }

    /// Returns the stride of each axis, in elements.
    pub fn strides(&self) -> Vec<usize> {
        let get_inner_dimensions =
            |axis: usize| if self.is_fortran_order { &self.shape[..axis] } else { &self.shape[axis + 1..] };
        (0..self.shape.len()).map(|axis| get_inner_dimensions(axis).iter().product()).collect()
    }

    /// Returns text such as `60000x28x28`.
    pub fn format_shape(&self) -> String {
        let shape: Vec<_> = self.shape.iter().map(ToString::to_string).collect();
        if shape.is_empty() { "1".into() } else { shape.join("x") }
    }
}

impl Array {
    /// Creates an array from `values` in C order, in which the last axis varies fastest.
    pub fn new<T: Number>(shape: &[usize], values: &[T]) -> Result<Self> {
        let header = ArrayHeader { shape: shape.into(), element_type: T::ELEMENT_TYPE, is_fortran_order: false };
        if header.byte_len() != size_of_val(values) as u64 {
            let message = format!("cannot create a {} array from {} values", header.format_shape(), values.len());
            return Err(Error::invalid_argument(message));
        }
        Ok(Self::from_bytes(header, bytemuck::cast_slice(values).into(), cfg!(target_endian = "big")))
    }

    /// Creates a vector of strings, for labels or groups.
    pub fn from_names(names: &[impl AsRef<str>]) -> Self {
        let width = names.iter().map(|name| name.as_ref().len()).fold(1, usize::max);
        let bytes =
            names.iter().flat_map(|name| name.as_ref().bytes().chain(std::iter::repeat(0)).take(width)).collect();
        Self {
            header: ArrayHeader {
                shape: vec![names.len()],
                element_type: ElementType::Bytes(width),
                is_fortran_order: false,
            },
            bytes,
        }
    }

    pub fn shape(&self) -> &[usize] {
        &self.header.shape
    }

    /// Splits along the first axis into `count` equal arrays, if that is possible without reordering.
    pub(crate) fn split_evenly(&self, count: usize) -> Option<Vec<Self>> {
        let mut header = self.header.clone();
        let is_contiguous = !self.bytes.is_empty() && (!header.is_fortran_order || header.shape.len() == 1);
        *header.shape.first_mut().filter(|length| is_contiguous && length.is_multiple_of(count))? /= count;
        let parts = self.bytes.chunks(self.bytes.len() / count);
        Some(parts.map(|bytes| Self { header: header.clone(), bytes: bytes.into() }).collect())
    }

    pub(crate) fn from_bytes(header: ArrayHeader, mut bytes: Vec<u8>, is_big_endian: bool) -> Self {
        match header.element_type {
            ElementType::Text(_) if is_big_endian => bytes.chunks_mut(4).for_each(<[u8]>::reverse),
            element_type if is_big_endian && element_type.is_numeric() => {
                bytes.chunks_mut(element_type.byte_width()).for_each(<[u8]>::reverse)
            }
            _ => {}
        }
        Self { header, bytes }
    }

    pub(crate) fn len(&self) -> usize {
        self.bytes.len() / self.header.element_type.byte_width()
    }

    /// Returns element `index` in storage order, or NaN for a string.
    #[inline]
    pub(crate) fn get_number(&self, index: usize) -> f64 {
        fn get_bytes<const N: usize>(bytes: &[u8], index: usize) -> [u8; N] {
            bytes.as_chunks().0[index]
        }
        let bytes = &self.bytes;
        match self.header.element_type {
            ElementType::Bool => f64::from(bytes[index] != 0),
            ElementType::Unsigned(1) => bytes[index].into(),
            ElementType::Unsigned(2) => u16::from_le_bytes(get_bytes(bytes, index)).into(),
            ElementType::Unsigned(4) => u32::from_le_bytes(get_bytes(bytes, index)).into(),
            ElementType::Unsigned(_) => u64::from_le_bytes(get_bytes(bytes, index)) as f64,
            ElementType::Signed(1) => (bytes[index] as i8).into(),
            ElementType::Signed(2) => i16::from_le_bytes(get_bytes(bytes, index)).into(),
            ElementType::Signed(4) => i32::from_le_bytes(get_bytes(bytes, index)).into(),
            ElementType::Signed(_) => i64::from_le_bytes(get_bytes(bytes, index)) as f64,
            ElementType::Float(2) => half::f16::from_le_bytes(get_bytes(bytes, index)).into(),
            ElementType::Float(4) => f32::from_le_bytes(get_bytes(bytes, index)).into(),
            ElementType::Float(_) => f64::from_le_bytes(get_bytes(bytes, index)),
            ElementType::Bytes(_) | ElementType::Text(_) => f64::NAN,
        }
    }

    pub(crate) fn iter_numbers(&self) -> impl Iterator<Item = f64> {
        (0..self.len()).map(|index| self.get_number(index))
    }

    /// Returns a name for each row: its string, its integer, or the index of the 1 in a one-hot row.
    pub fn to_label_names(&self) -> Result<Vec<String>> {
        let (row_count, column_count) = match self.header.shape[..] {
            [row_count] | [row_count, 1] | [1, row_count] if row_count == self.len() && !self.is_one_hot_row() => {
                (row_count, 1)
            }
            [row_count, column_count] if column_count > 1 => (row_count, column_count),
            _ => {
                return Err(Error::invalid_data(format!(
                    "the array's shape is {}; give one value or one-hot row for each image",
                    self.header.format_shape()
                )));
            }
        };
        let strides = self.header.strides();
        let parse_row = |row: usize| {
            if column_count == 1 {
                return self.get_name(row).ok_or("is not an integer or a string; give classes, not measurements");
            }
            let values =
                (0..column_count).map(|column| (column, self.get_number(row * strides[0] + column * strides[1])));
            match values.filter(|&(_, value)| value != 0.0).collect::<Vec<_>>()[..] {
                [(column, 1.0)] => Ok(column.to_string()),
                _ => Err("is not one-hot; give each image exactly one class"),
            }
        };
        (0..row_count)
            .map(|row| parse_row(row).map_err(|message| Error::invalid_data(format!("row {row} {message}"))))
            .collect()
    }

    /// Returns each element of a vector as a name, which is empty if the element is blank or not an integer.
    pub(crate) fn list_optional_names(&self) -> Option<Vec<String>> {
        let is_vector = self.header.shape.contains(&self.len());
        is_vector.then(|| (0..self.len()).map(|index| self.get_name(index).unwrap_or_default()).collect())
    }

    /// Distinguishes one one-hot row from a row vector of labels, as MATLAB saves them.
    fn is_one_hot_row(&self) -> bool {
        matches!(self.header.shape[..], [1, column_count] if column_count > 1)
            && self.iter_numbers().filter(|&value| value != 0.0).eq([1.0])
    }

    fn get_name(&self, index: usize) -> Option<String> {
        let width = self.header.element_type.byte_width();
        let bytes = &self.bytes[index * width..][..width];
        let text: String = match self.header.element_type {
            ElementType::Bytes(_) => String::from_utf8(bytes.into()).ok()?,
            ElementType::Text(_) => bytes
                .as_chunks()
                .0
                .iter()
                .map(|&code| char::from_u32(u32::from_le_bytes(code)))
                .collect::<Option<_>>()?,
            _ => Some(self.get_number(index))
                .filter(|number| number.fract() == 0.0)
                .map(|number| (number as i128).to_string())?,
        };
        Some(text.trim_end_matches('\0').trim().to_string()).filter(|name| !name.is_empty())
    }
}
