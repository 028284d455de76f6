//! Validation around the Parquet reader, which allocates whatever size a header declares and may panic on corrupt files.

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::panic::{self, AssertUnwindSafe};
use std::path::Path;

use bytes::Bytes;
use parquet::basic::Compression;
use parquet::errors::ParquetError;
use parquet::file::reader::{ChunkReader, FileReader, Length, SerializedFileReader};

use crate::error::{Error, Result};
use crate::fs::input::LocalFile;

/// Snappy's maximum compression ratio is 22, and gzip's is 1,032.
const MAX_COMPRESSION_RATIO: u64 = 1100;
/// Pages up to this size may exceed that ratio, as runs of equal values do with zstd.
const MAX_UNCHECKED_PAGE_BYTES: u64 = 16 << 20;
const FOOTER_BYTES: u64 = 8;
const OVERSIZE_MESSAGE: &str = "a declared size exceeds the file's length";

/// Opens `local_file`, which has the content of `path`.
pub(crate) fn open_file(path: &Path, local_file: &LocalFile) -> Result<impl FileReader + use<>> {
    let file = File::open(local_file.path()).map_err(|cause| Error::io(path, cause))?;
    let length = file.len();
    let file = catch_reader_panic(path, || SerializedFileReader::new(ValidatingReader { file, length }))?;
    let groups = file.metadata().row_groups();
    let row_count = groups.iter().fold(0, |row_count: u64, group| row_count.saturating_add(group.num_rows() as u64));
    for column in groups.iter().flat_map(|group| group.columns()) {
        if !matches!(
            column.compression(),
            Compression::UNCOMPRESSED | Compression::SNAPPY | Compression::GZIP(_) | Compression::ZSTD(_)
        ) {
            let codec = format!("{:?}", column.compression()).to_lowercase();
            let codec = codec.split('(').next().unwrap_or_default();
            let message =
                format!("{codec} compression is not supported; write the file with snappy, gzip, zstd or none");
            return Err(Error::unsupported(message).in_file(path));
        }
        let extents =
            [column.data_page_offset(), column.dictionary_page_offset().unwrap_or(0), column.compressed_size()];
        if row_count > length || extents.iter().any(|&extent| extent as u64 > length) {
            return Err(create_corruption_error(path, OVERSIZE_MESSAGE));
        }
    }
    Ok(file)
}

/// Calls `read`, and converts a panic of the Parquet reader to an error.
pub(crate) fn catch_reader_panic<T>(path: &Path, read: impl FnOnce() -> parquet::errors::Result<T>) -> Result<T> {
    let result = panic::catch_unwind(AssertUnwindSafe(read));
    result
        .map_err(|_| create_corruption_error(path, "the Parquet reader panicked"))?
        .map_err(|cause| create_corruption_error(path, &cause).with_source(cause))
}

pub(crate) fn create_corruption_error(path: &Path, cause: impl std::fmt::Display) -> Error {
    Error::invalid_file(path, format!("truncated or corrupt Parquet file ({cause}); copy or download it again"))
}

struct ValidatingReader {
    file: File,
    length: u64,
}

impl Length for ValidatingReader {
    fn len(&self) -> u64 {
        self.length
    }
}

impl ChunkReader for ValidatingReader {
    type T = BufReader<File>;

    /// The reader asks for a stream only at the footer, and at each page's header.
    fn get_read(&self, start: u64) -> parquet::errors::Result<Self::T> {
        let mut stream = self.file.get_read(start)?;
        let is_valid =
            start + FOOTER_BYTES == self.length || is_page_size_valid(stream.fill_buf()?, self.length) == Some(true);
        is_valid.then_some(stream).ok_or_else(|| ParquetError::General(OVERSIZE_MESSAGE.into()))
    }

    fn get_bytes(&self, start: u64, length: usize) -> parquet::errors::Result<Bytes> {
        self.file.get_bytes(start, length)
    }
}

/// A page's header is a Thrift struct: its kind, two sizes, perhaps a checksum, and a struct that starts with a count.
fn is_page_size_valid(mut header: &[u8], file_length: u64) -> Option<bool> {
    const DICTIONARY: u64 = 2;
    const STRUCT: u8 = 12;
    let [page_type, uncompressed_size, compressed_size] = [(); 3].map(|()| read_i32_field(&mut header));
    let are_sizes_valid = compressed_size? <= file_length
        && uncompressed_size?.saturating_sub(MAX_UNCHECKED_PAGE_BYTES) / MAX_COMPRESSION_RATIO <= compressed_size?;
    read_i32_field(&mut header);
    (header.split_off_first()? & 15 == STRUCT).then_some(())?;
    Some(are_sizes_valid && (page_type? != DICTIONARY || read_i32_field(&mut header)? <= uncompressed_size?))
}

/// Reads the next field, if it is a non-negative 32-bit integer.
fn read_i32_field(bytes: &mut &[u8]) -> Option<u64> {
    const NEXT_I32: u8 = 0x15;
    let remaining = bytes.strip_prefix(&[NEXT_I32])?;
    let (digits, remaining) = remaining.split_at(remaining.iter().take(5).position(|&byte| byte < 128)? + 1);
    let zigzag = digits.iter().rev().fold(0, |number, &byte| number << 7 | u64::from(byte & 127));
    *bytes = remaining;
    zigzag.is_multiple_of(2).then_some(zigzag / 2)
}
