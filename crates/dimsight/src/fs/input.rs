//! Read access to input files. A ZIP or tar archive is a directory here, so `data.zip/cat/0.png` is a file.

mod archive;
mod member;
mod member_cache;

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, Cursor, ErrorKind, Read, Seek, SeekFrom};
use std::path::{Component, Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};

use tempfile::{NamedTempFile, TempPath};

use super::cache::create_cache_file;
use archive::Archive;
use member::MemberReader;

const ARCHIVE_SUFFIXES: [&str; 4] = [".zip", ".tar", ".tar.gz", ".tgz"];

/// The index of each archive that has been opened. An index is replaced when its file changes.
static ARCHIVES: Mutex<BTreeMap<PathBuf, Arc<Archive>>> = Mutex::new(BTreeMap::new());

pub(crate) enum InputFile {
    Disk(File),
    Member(MemberReader),
    Cached(Cursor<Arc<[u8]>>),
}

impl InputFile {
    pub fn open(path: &Path) -> io::Result<Self> {
        match locate_member(path)? {
            Some((archive, name)) if let Some(bytes) = archive.read_cached_member(&name)? => {
                Ok(Self::Cached(Cursor::new(bytes)))
            }
            Some((archive, name)) => Ok(Self::Member(MemberReader::new(archive.open_member(&name)?))),
            None => File::open(path).map(Self::Disk),
        }
    }

    pub fn get_length(&self) -> io::Result<u64> {
        match self {
            Self::Disk(file) => Ok(file.metadata()?.len()),
            Self::Member(member) => Ok(member.length()),
            Self::Cached(bytes) => Ok(bytes.get_ref().len() as u64),
        }
    }
}

impl Read for InputFile {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        match self {
            Self::Disk(file) => file.read(buffer),
            Self::Member(member) => member.read(buffer),
            Self::Cached(cursor) => cursor.read(buffer),
        }
    }

    fn read_to_end(&mut self, bytes: &mut Vec<u8>) -> io::Result<usize> {
        match self {
            Self::Disk(file) => file.read_to_end(bytes),
            Self::Member(member) => member.read_to_end(bytes),
            Self::Cached(cursor) => cursor.read_to_end(bytes),
        }
    }
}

impl Seek for InputFile {
    fn seek(&mut self, target: SeekFrom) -> io::Result<u64> {
        match self {
            Self::Disk(file) => file.seek(target),
            Self::Member(member) => member.seek(target),
            Self::Cached(cursor) => cursor.seek(target),
        }
    }
}

/// An input file on disk, for readers that need random access to a large file, and for other programs.
#[derive(Debug)]
pub(crate) enum LocalFile {
    Original(PathBuf),
    /// A copy of an archive's member in the cache directory, which is deleted on drop.
    Copy(TempPath),
}

impl LocalFile {
    pub fn new(path: &Path) -> io::Result<Self> {
        let Some((archive, name)) = locate_member(path)? else { return Ok(Self::Original(path.into())) };
        let mut copy = create_cache_file(|directory| NamedTempFile::new_in(directory))?;
        io::copy(&mut archive.open_member(&name)?, &mut copy)?;
        Ok(Self::Copy(copy.into_temp_path()))
    }

    pub fn path(&self) -> &Path {
        match self {
            Self::Original(path) => path,
            Self::Copy(path) => path,
        }
    }
}

pub(crate) fn read_file(path: &Path) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    InputFile::open(path)?.read_to_end(&mut bytes).map(|_| bytes)
}

pub(crate) fn get_file_length(path: &Path) -> io::Result<u64> {
    match locate_member(path)? {
        Some((archive, name)) => archive.get_member_length(&name).ok_or(ErrorKind::NotFound.into()),
        None => Ok(path.metadata()?.len()),
    }
}

pub(crate) fn is_file(path: &Path) -> bool {
    match locate_member(path) {
        Ok(None) => path.is_file(),
        member => member.ok().flatten().is_some_and(|(archive, name)| archive.get_member_length(&name).is_some()),
    }
}

/// An archive that cannot be opened is a directory too, so that listing it reports the error.
pub(crate) fn is_directory(path: &Path) -> bool {
    match locate_member(path) {
        Ok(None) => path.is_dir(),
        Ok(Some((archive, name))) => name.as_os_str().is_empty() || archive.iter_members(&name).next().is_some(),
        Err(_) => true,
    }
}

/// Returns the paths of the members under `directory`, relative to it, or `None` if it is not in an archive.
pub(crate) fn list_members(directory: &Path) -> io::Result<Option<Vec<PathBuf>>> {
    Ok(locate_member(directory)?.map(|(archive, name)| archive.iter_members(&name).map(Path::to_path_buf).collect()))
}

/// Returns the archive that is or contains `path`.
pub(crate) fn find_archive(path: &Path) -> Option<&Path> {
    path.ancestors().find(|ancestor| has_archive_name(ancestor) && ancestor.is_file())
}

pub(crate) fn has_archive_name(path: &Path) -> bool {
    path.file_name().and_then(OsStr::to_str).and_then(strip_archive_suffix).is_some()
}

pub(crate) fn strip_archive_suffix(name: &str) -> Option<&str> {
    ARCHIVE_SUFFIXES.iter().find_map(|expected| {
        let (stem, suffix) = name.split_at_checked(name.len().checked_sub(expected.len())?)?;
        suffix.eq_ignore_ascii_case(expected).then_some(stem)
    })
}

/// Returns the archive that is or contains `path`, and the normalized path inside it.
fn locate_member(path: &Path) -> io::Result<Option<(Arc<Archive>, PathBuf)>> {
    let mut candidates = path.ancestors().filter(|ancestor| has_archive_name(ancestor));
    let get_file_metadata = |path: &Path| path.metadata().ok().filter(std::fs::Metadata::is_file);
    let Some((archive_path, metadata)) = candidates.find_map(|path| Some((path, get_file_metadata(path)?))) else {
        return Ok(None);
    };
    let mut name = PathBuf::new();
    for component in path.components().skip(archive_path.components().count()) {
        match component {
            Component::ParentDir if name.pop() => {}
            _ => name.push(component),
        }
    }
    let mut archives = ARCHIVES.lock().unwrap_or_else(PoisonError::into_inner);
    if let Some(archive) = archives.get(archive_path).filter(|archive| archive.is_current(&metadata)) {
        return Ok(Some((archive.clone(), name)));
    }
    let archive = Arc::new(Archive::open(archive_path, &metadata)?);
    archives.insert(archive_path.into(), archive.clone());
    Ok(Some((archive, name)))
}
