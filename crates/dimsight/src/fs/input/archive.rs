//! The index of a ZIP or tar archive. Member names are only keys in it, and never become paths on disk.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::fs::{File, Metadata};
use std::io::{self, BufReader, BufWriter, ErrorKind, Read, Seek, Write};
use std::ops::Bound;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::SystemTime;

use flate2::read::MultiGzDecoder;
use zip::{CompressionMethod, ZipArchive};

use super::member::{Compression, Member, MemberStream};
use super::member_cache::MemberCache;
use crate::fs::cache::create_cache_file;
use crate::memory::MAX_SPLIT_BYTES;

/// The members may together be this many times as large as the archive, or [`MIN_UNPACKED_LIMIT`] if that is more.
const MAX_COMPRESSION_RATIO: u64 = 100;
const MIN_UNPACKED_LIMIT: u64 = 64 << 20;
const TAR_BLOCK_BYTES: u64 = 512;

pub(super) struct Archive {
    path: PathBuf,
    /// The file's length and modification time when it was indexed.
    version: (u64, Option<SystemTime>),
    /// The members of a compressed tar file, which has no random access, in an unnamed file in the cache directory.
    unpacked_file: Option<Arc<Mutex<File>>>,
    members: BTreeMap<PathBuf, Member>,
    unpacked_bytes: u64,
    cache: MemberCache,
}

impl Archive {
    pub fn open(path: &Path, metadata: &Metadata) -> io::Result<Self> {
        let (version, members) = (get_version(metadata), BTreeMap::new());
        let mut archive = Self {
            path: path.into(),
            version,
            unpacked_file: None,
            members,
            unpacked_bytes: 0,
            cache: MemberCache::default(),
        };
        let (mut file, mut signature) = (File::open(path)?, [0; 2]);
        let result = file.read_exact(&mut signature).and_then(|()| file.rewind()).and_then(|()| match signature {
            _ if path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("zip")) => {
                archive.index_zip(file)
            }
            [0x1f, 0x8b] => archive.unpack_gzip(file),
            _ => archive.index_tar(file),
        });
        match result {
            Err(cause) if !matches!(cause.kind(), ErrorKind::Unsupported | ErrorKind::StorageFull) => {
                Err(io::Error::other(format!("truncated or corrupt archive ({cause}); copy or download it again")))
            }
            result => result.map(|()| archive),
        }
    }

    pub fn is_current(&self, metadata: &Metadata) -> bool {
        self.version == get_version(metadata)
    }

    pub fn get_member_length(&self, name: &Path) -> Option<u64> {
        Some(self.members.get(name)?.length)
    }

    /// Yields the members under `directory` in sorted order, relative to it.
    pub fn iter_members<'a>(&'a self, directory: &'a Path) -> impl Iterator<Item = &'a Path> {
        let following = self.members.range::<Path, _>((Bound::Excluded(directory), Bound::Unbounded));
        following.map_while(move |(name, _)| name.strip_prefix(directory).ok())
    }

    /// Returns the content of a member, if it is one to keep in memory.
    pub fn read_cached_member(&self, name: &Path) -> io::Result<Option<Arc<[u8]>>> {
        self.members.get(name).map_or(Ok(None), |&member| self.cache.get_or_read(member, || self.open_member(name)))
    }

    pub fn open_member(&self, name: &Path) -> io::Result<MemberStream> {
        let Some(&member) = self.members.get(name) else {
            return Err(if name.as_os_str().is_empty() { ErrorKind::IsADirectory } else { ErrorKind::NotFound }.into());
        };
        let open_archive = || File::open(&self.path).map(|file| Arc::new(Mutex::new(file)));
        Ok(MemberStream::new(self.unpacked_file.clone().map_or_else(open_archive, Ok)?, member))
    }

    fn index_zip(&mut self, file: File) -> io::Result<()> {
        // Only headers are read, and they are far apart.
        let mut zip = ZipArchive::new(BufReader::with_capacity(512, file))?;
        for index in 0..zip.len() {
            let entry = zip.by_index_raw(index)?;
            if !entry.is_file() {
                continue;
            }
            let compression = match entry.compression() {
                _ if entry.encrypted() => return Err(create_unsupported_error("the archive is encrypted")),
                CompressionMethod::STORE => Compression::None,
                CompressionMethod::DEFLATE => Compression::Deflate,
                CompressionMethod::DEFLATE64 => Compression::Deflate64,
                _ => return Err(create_unsupported_error("the archive's compression method is not Deflate")),
            };
            // macOS and Info-ZIP write UTF-8 names without the flag that declares them.
            let name = str::from_utf8(entry.name_raw()).map_or_else(|_| entry.name(), |name| Ok(name.into()))?;
            let (offset, stored_length) = (entry.data_start().ok_or(ErrorKind::InvalidData)?, entry.compressed_size());
            self.count_unpacked_bytes(entry.size())?;
            let checksum = Some(entry.crc32());
            self.add_member(&name, Member { offset, stored_length, length: entry.size(), compression, checksum });
        }
        Ok(())
    }

    fn index_tar(&mut self, file: File) -> io::Result<()> {
        let mut end_offset = 0;
        for entry in tar::Archive::new(file).entries_with_seek()? {
            let entry = entry?;
            end_offset = entry.raw_file_position().saturating_add(entry.size());
            self.add_tar_entry(&entry, entry.raw_file_position())?;
        }
        // A file that was cut between two members lacks only the end marker.
        let has_end_marker = end_offset.saturating_add(TAR_BLOCK_BYTES) <= self.version.0;
        has_end_marker.then_some(()).ok_or(ErrorKind::UnexpectedEof.into())
    }

    fn unpack_gzip(&mut self, file: File) -> io::Result<()> {
        let unpacked_file = create_cache_file(|directory| tempfile::tempfile_in(directory))
            .map_err(|cause| io::Error::new(ErrorKind::Unsupported, cause))?;
        // The limit also covers headers and long names, which are not members.
        let mut tar = tar::Archive::new(MultiGzDecoder::new(&file).take(compute_unpacked_limit(self.version.0)));
        let (mut writer, mut offset) = (BufWriter::new(&unpacked_file), 0);
        for entry in tar.entries()? {
            let mut entry = entry?;
            self.add_tar_entry(&entry, offset)?;
            offset += io::copy(&mut entry, &mut writer)?;
            // The total size is unknown until the end, so the part that has been read must have a valid ratio too.
            check_unpacked_bytes(offset, (&file).stream_position()?)?;
        }
        writer.flush()?;
        drop(writer);
        // Reading to the end verifies the checksum.
        let mut remainder = tar.into_inner();
        io::copy(&mut remainder, &mut io::sink())?;
        self.unpacked_file = Some(Arc::new(Mutex::new(unpacked_file)));
        self.count_unpacked_bytes(if remainder.limit() == 0 { u64::MAX } else { 0 })
    }

    /// Symbolic links are omitted, since they may point outside the archive.
    fn add_tar_entry(&mut self, entry: &tar::Entry<impl Read>, offset: u64) -> io::Result<()> {
        let (length, kind) = (entry.size(), entry.header().entry_type());
        self.count_unpacked_bytes(length)?;
        let member = match entry.link_name_bytes() {
            Some(target) if kind.is_hard_link() => {
                normalize_name(&String::from_utf8_lossy(&target)).and_then(|name| self.members.get(&name).copied())
            }
            _ if kind.is_file() => {
                Some(Member { offset, stored_length: length, length, compression: Compression::None, checksum: None })
            }
            _ => None,
        };
        member.into_iter().for_each(|member| self.add_member(&String::from_utf8_lossy(&entry.path_bytes()), member));
        Ok(())
    }

    fn add_member(&mut self, name: &str, member: Member) {
        self.members.extend(normalize_name(name).map(|name| (name, member)));
    }

    fn count_unpacked_bytes(&mut self, length: u64) -> io::Result<()> {
        self.unpacked_bytes = self.unpacked_bytes.saturating_add(length);
        check_unpacked_bytes(self.unpacked_bytes, self.version.0)
    }
}

fn compute_unpacked_limit(packed_bytes: u64) -> u64 {
    packed_bytes.saturating_mul(MAX_COMPRESSION_RATIO).clamp(MIN_UNPACKED_LIMIT, MAX_SPLIT_BYTES)
}

fn check_unpacked_bytes(unpacked_bytes: u64, packed_bytes: u64) -> io::Result<()> {
    (unpacked_bytes <= compute_unpacked_limit(packed_bytes)).then_some(()).ok_or_else(|| {
        create_unsupported_error(format!(
            "it unpacks to over {MAX_COMPRESSION_RATIO} times its size, or to over 64 GiB"
        ))
    })
}

fn get_version(metadata: &Metadata) -> (u64, Option<SystemTime>) {
    (metadata.len(), metadata.modified().ok())
}

/// Returns a relative path, or `None` for a name that leaves the archive. Some Windows tools write backslashes.
fn normalize_name(name: &str) -> Option<PathBuf> {
    let parts = name.split(['/', '\\']).filter(|part| !matches!(*part, "" | "."));
    let path: PathBuf = parts.map(|part| (part != "..").then_some(part)).collect::<Option<_>>()?;
    (path.is_relative() && path.file_name().is_some()).then_some(path)
}

fn create_unsupported_error(cause: impl Display) -> io::Error {
    io::Error::new(ErrorKind::Unsupported, format!("{cause}; if you trust it, extract it and pass the directory"))
}
