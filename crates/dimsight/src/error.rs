//! The library's error type. The variant says whose fault the error is, and each displays as one line.

use std::fmt::{self, Display};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use dimsight_nn as nn;

use crate::text::escape_name;

pub type Result<T> = std::result::Result<T, Error>;

/// The underlying error, whose text is already part of the message.
type Source = Box<dyn std::error::Error + Send + Sync>;

#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The operating system failed to read or write `path`.
    #[error("{}: {}", to_single_line(path.display()), describe_io_error(source))]
    Io { path: PathBuf, source: io::Error },
    /// The content of a file or directory cannot be used.
    #[error("{}: {}", to_single_line(path.display()), to_single_line(message))]
    InvalidFile { path: PathBuf, message: String, source: Option<Source> },
    /// Data in memory, such as an array or the bytes of a model, cannot be used.
    #[error("{}", to_single_line(message))]
    InvalidData { message: String, source: Option<Source> },
    /// An option is invalid, or conflicts with another.
    #[error("{}", to_single_line(message))]
    InvalidArgument { message: String, source: Option<Source> },
    /// The input is valid, but this version of dimsight or this machine cannot handle it.
    #[error("{}", to_single_line(message))]
    Unsupported { message: String, source: Option<Source> },
    /// The job exceeds a documented limit or the available memory.
    #[error("{}", to_single_line(message))]
    LimitExceeded { message: String, source: Option<Source> },
    /// The loss or a weight became infinite or NaN.
    #[error("{}", to_single_line(.0))]
    Diverged(String),
    /// The [`crate::progress::Listener`] cancelled the job.
    #[error("the job was cancelled")]
    Cancelled,
}

impl Error {
    pub fn io(path: impl AsRef<Path>, source: io::Error) -> Self {
        Self::Io { path: path.as_ref().into(), source }
    }

    pub fn invalid_file(path: impl AsRef<Path>, message: impl Display) -> Self {
        Self::InvalidFile { path: path.as_ref().into(), message: message.to_string(), source: None }
    }

    pub fn invalid_data(message: impl Display) -> Self {
        Self::InvalidData { message: message.to_string(), source: None }
    }

    pub fn invalid_argument(message: impl Display) -> Self {
        Self::InvalidArgument { message: message.to_string(), source: None }
    }

    pub fn unsupported(message: impl Display) -> Self {
        Self::Unsupported { message: message.to_string(), source: None }
    }

    pub fn limit_exceeded(message: impl Display) -> Self {
        Self::LimitExceeded { message: message.to_string(), source: None }
    }

    /// Records `cause` as the source. The message does not change.
    #[must_use]
    pub fn with_source(mut self, cause: impl Into<Source>) -> Self {
        if let Some((_, source)) = self.get_fields_mut() {
            *source = Some(cause.into());
        }
        self
    }

    /// Prefixes the message with `context`, such as `image 3`. An error that names its file needs none.
    #[must_use]
    pub fn with_context(mut self, context: impl Display) -> Self {
        let has_path = matches!(self, Self::InvalidFile { .. });
        if let Some((message, _)) = self.get_fields_mut().filter(|_| !has_path) {
            *message = format!("{context}: {message}");
        }
        self
    }

    /// Attributes this error to the file at `path`, and keeps it as the source. An error that already names a file,
    /// a cancellation, and any error for an empty `path` are returned unchanged.
    #[must_use]
    pub fn in_file(self, path: impl AsRef<Path>) -> Self {
        match self {
            Self::Io { .. } | Self::InvalidFile { .. } | Self::Cancelled => self,
            // Data in memory has an empty path.
            cause if path.as_ref().as_os_str().is_empty() => cause,
            cause => Self::invalid_file(path, &cause).with_source(cause),
        }
    }

    /// Returns the message without its path.
    pub fn reason(&self) -> String {
        match self {
            Self::Io { source, .. } => describe_io_error(source),
            Self::InvalidFile { message, .. } => to_single_line(message),
            other => other.to_string(),
        }
    }

    fn get_fields_mut(&mut self) -> Option<(&mut String, &mut Option<Source>)> {
        match self {
            Self::InvalidFile { message, source, .. }
            | Self::InvalidData { message, source }
            | Self::InvalidArgument { message, source }
            | Self::Unsupported { message, source }
            | Self::LimitExceeded { message, source } => Some((message, source)),
            Self::Io { .. } | Self::Diverged(_) | Self::Cancelled => None,
        }
    }
}

/// Adds the hints about options that the `nn` crate cannot give.
impl From<nn::Error> for Error {
    fn from(cause: nn::Error) -> Self {
        let error = match cause.kind {
            nn::ErrorKind::InvalidGraph => Self::invalid_argument(&cause),
            nn::ErrorKind::InputTooSmall => {
                Self::invalid_argument(format!("{cause}; pool less, or use a larger --size"))
            }
            nn::ErrorKind::Unsupported => Self::unsupported(&cause),
            nn::ErrorKind::LimitExceeded => Self::limit_exceeded(format!("{cause}; use a smaller network or --size")),
            nn::ErrorKind::Mismatch => Self::invalid_data(&cause),
        };
        error.with_source(cause)
    }
}

/// A file that a job continued without.
#[derive(Clone, Debug, PartialEq, serde::Serialize)]
pub struct SkippedFile {
    pub file: String,
    pub reason: String,
}

impl SkippedFile {
    pub fn new(file: &Path, reason: impl Display) -> Self {
        Self { file: escape_name(file), reason: reason.to_string() }
    }
}

impl Display for SkippedFile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", to_single_line(&self.file), self.reason)
    }
}

fn describe_io_error(error: &io::Error) -> String {
    match error.kind() {
        ErrorKind::NotFound => "no such file or directory; check the path".into(),
        ErrorKind::PermissionDenied => "permission denied; change its permissions or use another path".into(),
        ErrorKind::IsADirectory => "this is a directory; name a file".into(),
        ErrorKind::UnexpectedEof => "the file is truncated; copy or download it again".into(),
        ErrorKind::StorageFull => "the disk is full; free some space".into(),
        _ => to_single_line(error),
    }
}

/// Replaces control characters, since file names and the messages of decoders may contain line breaks.
fn to_single_line(text: impl Display) -> String {
    text.to_string().trim_end().replace(char::is_control, " ")
}
