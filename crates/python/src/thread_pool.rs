//! Thread pools that are cached for each Python thread, and are safe across `fork`.

use std::cell::{OnceCell, RefCell};
use std::sync::Arc;

use dimsight::error::Result;
use dimsight_cli::build_thread_pool;
use rayon::{ThreadPool, ThreadPoolBuilder};

/// Worker threads do not survive a fork, so a child process must neither use nor drop its parent's pool.
struct ForkSafePool<T> {
    process_id: u32,
    pool: Option<T>,
}

impl<T> ForkSafePool<T> {
    fn new(pool: T) -> Self {
        Self { process_id: std::process::id(), pool: Some(pool) }
    }

    fn get(&self) -> Option<&T> {
        self.pool.as_ref().filter(|_| self.process_id == std::process::id())
    }
}

impl<T> Drop for ForkSafePool<T> {
    fn drop(&mut self) {
        if self.get().is_none() {
            std::mem::forget(self.pool.take());
        }
    }
}

/// Returns the calling thread's pool, which is rebuilt if `thread_count` has changed. Python threads use separate
/// pools, so that the job of one never waits for that of another.
pub fn get_thread_pool(thread_count: Option<usize>) -> Result<Arc<ThreadPool>> {
    type CacheEntry = (Option<usize>, Arc<ThreadPool>);
    thread_local!(static CACHE: RefCell<Option<ForkSafePool<CacheEntry>>> = const { RefCell::new(None) });
    CACHE.with_borrow_mut(|cache| match cache.as_ref().and_then(ForkSafePool::get) {
        Some((cached_count, pool)) if *cached_count == thread_count => Ok(pool.clone()),
        _ => {
            let pool = Arc::new(build_thread_pool(thread_count)?);
            *cache = Some(ForkSafePool::new((thread_count, pool.clone())));
            Ok(pool)
        }
    })
}

/// Makes the calling thread a worker of a pool, and returns whether it is one. A thread can join only one pool in its
/// lifetime, so this fails after a fork; the caller then falls back to [`get_thread_pool`].
pub fn try_join_local_pool() -> bool {
    thread_local!(static LOCAL_POOL: OnceCell<ForkSafePool<Option<ThreadPool>>> = const { OnceCell::new() });
    let build_pool = || ForkSafePool::new(ThreadPoolBuilder::new().use_current_thread().build().ok());
    LOCAL_POOL.with(|cell| cell.get_or_init(build_pool).get().is_some_and(Option::is_some))
}
