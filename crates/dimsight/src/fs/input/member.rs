//! Decompression of one member of an archive.

use std::fs::File;
use std::io::{self, BufReader, ErrorKind, Read, Seek, SeekFrom};
use std::sync::{Arc, Mutex, PoisonError};

use deflate64::Deflate64Decoder;
use flate2::CrcReader;
use flate2::bufread::DeflateDecoder;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Compression {
    None,
    Deflate,
    Deflate64,
}

#[derive(Clone, Copy)]
pub(super) struct Member {
    /// The offset of the stored bytes in the archive.
    pub offset: u64,
    pub stored_length: u64,
    pub length: u64,
    pub compression: Compression,
    pub checksum: Option<u32>,
}

/// A read cursor in a file that several threads may share.
struct SharedFileCursor {
    file: Arc<Mutex<File>>,
    offset: u64,
}

impl Read for SharedFileCursor {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let mut file = self.file.lock().unwrap_or_else(PoisonError::into_inner);
        file.seek(SeekFrom::Start(self.offset))?;
        file.read(buffer).inspect(|&count| self.offset += count as u64)
    }
}

/// The content of a member. It never exceeds the declared length, and reading its last byte verifies the checksum.
pub(super) struct MemberStream {
    content: io::Take<CrcReader<Box<dyn Read + Send>>>,
    member: Member,
}

impl MemberStream {
    pub fn new(file: Arc<Mutex<File>>, member: Member) -> Self {
        let stored = SharedFileCursor { file, offset: member.offset }.take(member.stored_length);
        let content: Box<dyn Read + Send> = match member.compression {
            Compression::None => Box::new(stored),
            Compression::Deflate => Box::new(DeflateDecoder::new(BufReader::new(stored))),
            Compression::Deflate64 => Box::new(Deflate64Decoder::new(stored)),
        };
        Self { content: CrcReader::new(content).take(member.length), member }
    }
}

impl Read for MemberStream {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.content.read(buffer)?;
        let is_intact = match self.content.limit() {
            0 => self.member.checksum.is_none_or(|expected| expected == self.content.get_ref().crc().sum()),
            _ => count > 0 || buffer.is_empty(),
        };
        let create_error = || io::Error::other("its archive is corrupt; copy or download the archive again");
        is_intact.then_some(count).ok_or_else(create_error)
    }
}

/// A member with random access. It is decompressed only as far as it is read, so reading a header is cheap.
pub(crate) struct MemberReader {
    stream: MemberStream,
    prefix: Vec<u8>,
    offset: u64,
}

impl MemberReader {
    pub(super) fn new(stream: MemberStream) -> Self {
        Self { stream, prefix: Vec::new(), offset: 0 }
    }

    pub fn length(&self) -> u64 {
        self.stream.member.length
    }

    /// Returns the next `max_length` bytes, or fewer at the end, and advances past them.
    fn take_bytes(&mut self, max_length: u64) -> io::Result<&[u8]> {
        let [start, end] =
            [self.offset, self.offset.saturating_add(max_length)].map(|offset| offset.min(self.length()));
        let missing_length = end.saturating_sub(self.prefix.len() as u64);
        if missing_length > 0 {
            self.prefix.try_reserve(missing_length as usize)?;
            self.stream.by_ref().take(missing_length).read_to_end(&mut self.prefix)?;
        }
        self.offset += end - start;
        self.prefix.get(start as usize..end as usize).ok_or(ErrorKind::UnexpectedEof.into())
    }
}

impl Read for MemberReader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.take_bytes(buffer.len() as u64)?.read(buffer)
    }

    fn read_to_end(&mut self, bytes: &mut Vec<u8>) -> io::Result<usize> {
        self.take_bytes(u64::MAX)?.read_to_end(bytes)
    }
}

impl Seek for MemberReader {
    fn seek(&mut self, target: SeekFrom) -> io::Result<u64> {
        let offset = match target {
            SeekFrom::Start(offset) => Some(offset),
            SeekFrom::Current(distance) => self.offset.checked_add_signed(distance),
            SeekFrom::End(distance) => self.length().checked_add_signed(distance),
        };
        self.offset = offset.ok_or(ErrorKind::InvalidInput)?;
        Ok(self.offset)
    }
}
