//! An output file that is checked before a job and written atomically after it.

use std::fs::{self, Metadata};
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};

use tempfile::NamedTempFile;

use super::file_kind::FileKind;
use super::identity::{check_not_input, follow_symlinks};
use super::temporary::{copy_permissions, create_temporary, persist_new};
use crate::error::{Error, Result};

/// The `inputs` argument of [`AtomicFile::new`] for an output that has none.
pub const NO_INPUTS: [&Path; 0] = [];

/// A path that was writable when it was checked. Nothing is on disk until [`AtomicFile::write`].
#[derive(Clone, Debug)]
pub struct AtomicFile {
    path: PathBuf,
    /// The only kind of file that may be replaced, or `None` if any file may be.
    replaceable_kind: Option<FileKind>,
}

impl AtomicFile {
    /// Checks the overwrite rule, and that the directory is writable. `inputs` is iterated only if `path` exists.
    pub fn new(
        path: impl AsRef<Path>,
        kind: FileKind,
        force: bool,
        inputs: impl IntoIterator<Item = impl AsRef<Path>>,
    ) -> Result<Self> {
        let Self { path, .. } = Self::create(path)?;
        check_not_input(&path, inputs)?;
        Self::without_probe(&path, kind, force)
    }

    /// Creates an output that replaces any file, as [`fs::write`] does, for caches and for calls that save one file.
    pub fn create(path: impl AsRef<Path>) -> Result<Self> {
        let output = Self { path: path.as_ref().into(), replaceable_kind: None };
        output.inspect_existing()?;
        create_temporary(&follow_symlinks(&output.path)).map_err(|cause| output.convert_io_error(cause))?;
        Ok(output)
    }

    /// Creates one of many outputs. The caller checks the inputs, and the directory need not exist yet.
    pub(crate) fn without_probe(path: &Path, kind: FileKind, force: bool) -> Result<Self> {
        let output = Self { path: path.into(), replaceable_kind: (!force).then_some(kind) };
        match output.find_conflict(output.inspect_existing()?.as_ref()) {
            Some(conflict) => {
                Err(Error::invalid_file(path, format!("{conflict}; use another path, or --force to replace it")))
            }
            None => Ok(output),
        }
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Writes `bytes` atomically. It follows symbolic links, and keeps the permissions of the file that it replaces.
    pub fn write(&self, bytes: &[u8]) -> Result<()> {
        self.stage_content(bytes)?.commit()
    }

    /// Writes `bytes` unless `path` exists, even as a dangling symbolic link. Returns whether it wrote them.
    pub(crate) fn write_if_absent(path: &Path, bytes: &[u8]) -> Result<bool> {
        let write_file = || {
            let mut file = create_temporary(path)?;
            file.as_file_mut().write_all(bytes)?;
            persist_new(file, path)
        };
        match path.symlink_metadata().is_err().then(write_file) {
            Some(Err(cause)) if cause.kind() != ErrorKind::AlreadyExists => Err(Error::io(path, cause)),
            result => Ok(matches!(result, Some(Ok(())))),
        }
    }

    /// Writes all of `files`, or none of them.
    pub fn write_all<'a>(files: impl IntoIterator<Item = (&'a Self, &'a [u8])>) -> Result<()> {
        let staged_files: Vec<_> =
            files.into_iter().map(|(output, bytes)| output.stage_content(bytes)).collect::<Result<_>>()?;
        let backups: Vec<_> = staged_files.iter().map(StagedFile::create_backup).collect::<Result<_>>()?;
        for (index, file) in staged_files.into_iter().enumerate() {
            if let Err(error) = file.commit() {
                backups.into_iter().take(index).for_each(Backup::roll_back);
                return Err(error);
            }
        }
        Ok(())
    }

    /// Returns the metadata of the existing file, if any. Fails unless it is a regular, writable file.
    fn inspect_existing(&self) -> Result<Option<Metadata>> {
        let path = &self.path;
        let names_directory = path.to_string_lossy().ends_with(std::path::is_separator) || path.file_name().is_none();
        match fs::metadata(path) {
            _ if names_directory => Err(Error::io(path, ErrorKind::IsADirectory.into())),
            Ok(metadata) if metadata.is_dir() => Err(Error::io(path, ErrorKind::IsADirectory.into())),
            // A rename would replace a device or a pipe instead of writing to it.
            Ok(metadata) if !metadata.is_file() => {
                Err(Error::invalid_file(path, "not a regular file; use another path"))
            }
            Ok(metadata) if metadata.permissions().readonly() => {
                Err(Error::io(path, ErrorKind::PermissionDenied.into()))
            }
            Ok(metadata) => Ok(Some(metadata)),
            Err(cause) if cause.kind() == ErrorKind::NotFound => Ok(None),
            Err(cause) => Err(Error::io(path, cause)),
        }
    }

    /// Returns the reason why the `existing` file must not be replaced, if there is one.
    fn find_conflict(&self, existing: Option<&Metadata>) -> Option<String> {
        let kind = self.replaceable_kind.filter(|_| existing.is_some_and(|existing| existing.len() > 0))?;
        (!(kind.matches)(&self.path)).then(|| format!("the file exists, and is not {} that dimsight wrote", kind.name))
    }

    /// Writes `bytes` to a temporary file, and checks the rule again, since the path may have changed during the job.
    fn stage_content(&self, bytes: &[u8]) -> Result<StagedFile<'_>> {
        let (existing, target) = (self.inspect_existing()?, follow_symlinks(&self.path));
        if existing.is_some() && self.replaceable_kind.is_some_and(|kind| (kind.loses_data)(&self.path, bytes)) {
            let message = "the file is lossless, and the output differs; use another path, or --force to replace it";
            return Err(Error::invalid_file(&self.path, message));
        }
        let write_temporary = || -> io::Result<_> {
            let mut file = create_temporary(&target)?;
            if let Some(existing) = &existing {
                copy_permissions(existing, file.as_file());
            }
            file.as_file_mut().write_all(bytes).map(|()| file)
        };
        let file = write_temporary().map_err(|cause| self.convert_io_error(cause))?;
        match self.find_conflict(existing.as_ref()) {
            Some(conflict) => Err(self.save_under_unused_name(file, &conflict)),
            None => Ok(StagedFile { output: self, file, target, target_exists: existing.is_some() }),
        }
    }

    /// Saves `file` beside the conflicting file, so that neither is lost, and returns the error that says so.
    fn save_under_unused_name(&self, file: NamedTempFile, conflict: &str) -> Error {
        let extension = self.path.extension().unwrap_or_default();
        let mut paths = (1..).map(|index| self.path.with_extension(index.to_string()).with_added_extension(extension));
        let path = paths.find(|path| path.symlink_metadata().is_err()).expect("a directory is finite");
        match persist_new(file, &path) {
            Ok(()) => {
                Error::invalid_file(&self.path, format!("{conflict}; the output was saved as {}", path.display()))
            }
            Err(cause) => Error::io(path, cause),
        }
    }

    fn convert_io_error(&self, cause: io::Error) -> Error {
        match cause.kind() {
            ErrorKind::NotFound => {
                Error::invalid_file(&self.path, "its directory does not exist; create it or use another path")
                    .with_source(cause)
            }
            _ => Error::io(&self.path, cause),
        }
    }
}

/// The complete content of an output, in a temporary file.
struct StagedFile<'a> {
    output: &'a AtomicFile,
    file: NamedTempFile,
    /// The output's path, with symbolic links followed.
    target: PathBuf,
    target_exists: bool,
}

impl StagedFile<'_> {
    fn commit(self) -> Result<()> {
        let result = if self.target_exists || self.output.replaceable_kind.is_none() {
            self.file.persist(&self.target).map(drop).map_err(io::Error::from)
        } else {
            persist_new(self.file, &self.target)
        };
        result.map_err(|cause| self.output.convert_io_error(cause))
    }

    fn create_backup(&self) -> Result<Backup> {
        let copy_target = || -> io::Result<_> {
            let file = create_temporary(&self.target)?;
            fs::copy(&self.target, &file).map(|_| file)
        };
        let file = self.target_exists.then(copy_target).transpose();
        Ok(Backup { target: self.target.clone(), file: file.map_err(|cause| self.output.convert_io_error(cause))? })
    }
}

/// The state of `target` before a commit. `file` is `None` if it did not exist.
struct Backup {
    target: PathBuf,
    file: Option<NamedTempFile>,
}

impl Backup {
    /// Restores `target`. Errors are ignored, because the caller reports the one that caused the rollback.
    fn roll_back(self) {
        match self.file {
            Some(file) => drop(file.persist(self.target)),
            None => drop(fs::remove_file(self.target)),
        }
    }
}
