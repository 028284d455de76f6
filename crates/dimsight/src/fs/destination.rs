//! The output argument of a job that writes several files.

use std::path::{Path, PathBuf};

/// An output path with its overwrite options. Any path converts to one.
#[derive(Clone, Debug, Default)]
pub struct Destination {
    pub path: PathBuf,
    /// Whether any file that is not an input may be replaced.
    pub force: bool,
    /// Files that the caller has read for the job, such as a model. They are never replaced.
    pub inputs: Vec<PathBuf>,
}

impl<P: AsRef<Path>> From<P> for Destination {
    fn from(path: P) -> Self {
        Self { path: path.as_ref().into(), ..Self::default() }
    }
}
