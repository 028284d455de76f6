//! Decompressed small members. A job opens each image several times, and its header alone takes nearly as long to
//! decompress as a complete small file.

use std::collections::HashMap;
use std::io::{self, Read};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use super::member::{Compression, Member, MemberStream};

const MAX_MEMBER_BYTES: u64 = 256 << 10;
/// The limit for all archives together.
const MAX_TOTAL_BYTES: u64 = 128 << 20;

static TOTAL_BYTES: AtomicU64 = AtomicU64::new(0);

/// The content of members, by their offset in the archive.
#[derive(Default)]
pub(super) struct MemberCache(Mutex<HashMap<u64, Arc<[u8]>>>);

impl MemberCache {
    /// Returns `None` if `member` is not compressed, is too large, or no longer fits.
    pub fn get_or_read(
        &self,
        member: Member,
        open_member: impl FnOnce() -> io::Result<MemberStream>,
    ) -> io::Result<Option<Arc<[u8]>>> {
        let cached = self.lock().get(&member.offset).cloned();
        let is_full = TOTAL_BYTES.load(Ordering::Relaxed) >= MAX_TOTAL_BYTES;
        if cached.is_some() || is_full || member.length > MAX_MEMBER_BYTES || member.compression == Compression::None {
            return Ok(cached);
        }
        let mut bytes = vec![0; member.length as usize];
        open_member()?.read_exact(&mut bytes)?;
        let insert_bytes = || {
            TOTAL_BYTES.fetch_add(member.length, Ordering::Relaxed);
            bytes.into()
        };
        Ok(Some(self.lock().entry(member.offset).or_insert_with(insert_bytes).clone()))
    }

    fn lock(&self) -> MutexGuard<'_, HashMap<u64, Arc<[u8]>>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Drop for MemberCache {
    fn drop(&mut self) {
        TOTAL_BYTES.fetch_sub(self.lock().values().map(|bytes| bytes.len() as u64).sum(), Ordering::Relaxed);
    }
}
