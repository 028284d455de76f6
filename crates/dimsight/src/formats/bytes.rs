//! Bounded reads from binary files.

use std::io::{self, ErrorKind, Read};

use crate::memory::MAX_SPLIT_BYTES;

/// Reads `length` bytes, as declared by an untrusted header. Memory grows only with the bytes that are read.
pub(crate) fn read_declared_length(reader: impl Read, length: u64) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    if length > MAX_SPLIT_BYTES {
        return Err(io::Error::other("truncated, or larger than the limit of 64 GiB; copy or download it again"));
    }
    if (reader.take(length).read_to_end(&mut bytes)? as u64) < length {
        return Err(ErrorKind::UnexpectedEof.into());
    }
    Ok(bytes)
}

pub(crate) fn read_array<const N: usize>(mut reader: impl Read) -> io::Result<[u8; N]> {
    let mut bytes = [0; N];
    reader.read_exact(&mut bytes).map(|()| bytes)
}
