//! Input files, atomic output files, and the overwrite rule.
//!
//! An input is never replaced. Without `force`, an output replaces only an empty file, or a file of the same kind that
//! dimsight wrote. The rule is checked before the job starts and again on writing.

mod atomic_file;
mod cache;
mod destination;
mod file_kind;
mod identity;
pub(crate) mod input;
mod temporary;

pub use atomic_file::{AtomicFile, NO_INPUTS};
pub(crate) use cache::get_cache_directory;
pub use destination::Destination;
pub use file_kind::FileKind;
pub(crate) use file_kind::{has_marker, read_prefix, read_safetensors_metadata};
pub use identity::check_not_input;
pub(crate) use identity::{follow_symlinks, get_file_id};
