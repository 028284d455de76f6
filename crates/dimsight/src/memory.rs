//! Memory checks that precede large allocations, whose failure would abort the process.

use std::fmt::Display;
use std::sync::LazyLock;

use crate::error::{Error, Result};

/// The maximum size of one split's frames.
pub(crate) const MAX_SPLIT_BYTES: u64 = 64 << 30;

/// The cgroup memory limit. Linux grants allocations beyond it, and kills the process when it uses them.
static CONTAINER_LIMIT_BYTES: LazyLock<Option<usize>> =
    LazyLock::new(|| std::fs::read_to_string("/sys/fs/cgroup/memory.max").ok()?.trim().parse().ok());

/// Fails unless `byte_count` bytes can be allocated now. The error message names `operation` and ends with `hint`.
pub(crate) fn check_available_memory(byte_count: usize, operation: impl Display, hint: &str) -> Result<()> {
    let mut probe = Vec::<u8>::new();
    let is_available =
        CONTAINER_LIMIT_BYTES.is_none_or(|limit| byte_count <= limit) && probe.try_reserve_exact(byte_count).is_ok();
    // An unused allocation may be optimized away, and would then always succeed.
    std::hint::black_box(&probe);
    is_available.ok_or_else(|| {
        let megabytes = byte_count / 1_000_000;
        Error::limit_exceeded(format!("{operation} needs {megabytes} MB of memory, more than is available; {hint}"))
    })
}
