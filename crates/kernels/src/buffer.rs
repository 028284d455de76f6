//! Aligned memory that is allocated once and reused.

use std::alloc::{Layout, handle_alloc_error};
use std::cell::RefCell;
use std::ops::{Deref, DerefMut};

use memmap2::{MmapMut, MmapOptions};

const HUGE_PAGE_BYTES: usize = 2 << 20;

/// A page-aligned `f32` buffer. It uses huge pages where available, because a tile accesses many pages at once.
#[derive(Default)]
pub struct Buffer {
    memory: Option<MmapMut>,
    len: usize,
}

impl Buffer {
    pub fn zeros(len: usize) -> Self {
        let byte_count = (len * size_of::<f32>()).max(1);
        let byte_count =
            if byte_count > HUGE_PAGE_BYTES / 8 { byte_count.next_multiple_of(HUGE_PAGE_BYTES) } else { byte_count };
        let memory = map_anonymous(byte_count, &mut MmapOptions::new());
        // The result is ignored because the mapping also works without huge pages.
        #[cfg(target_os = "linux")]
        let _ = memory.advise(memmap2::Advice::HugePage);
        Self { memory: Some(memory), len }
    }

    /// Allocates exactly `len` values and populates their pages in one system call, for data that is written
    /// immediately and read sequentially.
    pub(crate) fn with_exact_len(len: usize) -> Self {
        Self { memory: Some(map_anonymous((len * size_of::<f32>()).max(1), MmapOptions::new().populate())), len }
    }

    pub fn capacity(&self) -> usize {
        self.memory.as_ref().map_or(0, |memory| memory.len() / size_of::<f32>())
    }

    /// Sets the length, leaving the values unspecified.
    pub fn resize_for_overwrite(&mut self, len: usize) {
        if len > self.capacity() {
            *self = Self::zeros(len);
        }
        self.len = len;
    }
}

fn map_anonymous(byte_count: usize, options: &mut MmapOptions) -> MmapMut {
    let memory = options.len(byte_count).map_anon();
    memory.unwrap_or_else(|_| handle_alloc_error(Layout::array::<u8>(byte_count).unwrap_or(Layout::new::<u8>())))
}

impl Deref for Buffer {
    type Target = [f32];

    fn deref(&self) -> &[f32] {
        self.memory.as_ref().map_or(&[], |memory| bytemuck::cast_slice(&memory[..self.len * size_of::<f32>()]))
    }
}

impl DerefMut for Buffer {
    fn deref_mut(&mut self) -> &mut [f32] {
        let byte_count = self.len * size_of::<f32>();
        self.memory.as_mut().map_or(&mut [], |memory| bytemuck::cast_slice_mut(&mut memory[..byte_count]))
    }
}

pub(crate) const FLOATS_PER_CACHE_LINE: usize = 64 / size_of::<f32>();

/// Returns a stride of at least `len` values. It is a multiple of the cache line size, chosen so that consecutive rows
/// do not map to the same few cache sets.
pub(crate) fn compute_row_stride(len: usize) -> usize {
    let line_count = len.div_ceil(FLOATS_PER_CACHE_LINE);
    (line_count + usize::from(line_count.is_multiple_of(4))) * FLOATS_PER_CACHE_LINE
}

/// Calls `body` with slices of thread-local scratch memory, which have the lengths `lens` and unspecified contents. All
/// layers use the same memory, so it stays in cache.
pub(crate) fn with_scratch<const N: usize, R>(lens: [usize; N], body: impl FnOnce([&mut [f32]; N]) -> R) -> R {
    thread_local!(static FREE_BUFFERS: RefCell<Vec<Buffer>> = const { RefCell::new(Vec::new()) });
    let mut buffer = FREE_BUFFERS.with_borrow_mut(Vec::pop).unwrap_or_default();
    buffer.resize_for_overwrite(lens.iter().map(|len| len.next_multiple_of(FLOATS_PER_CACHE_LINE)).sum());
    let mut remaining = &mut *buffer;
    let result = body(lens.map(|len| {
        &mut remaining
            .split_off_mut(..len.next_multiple_of(FLOATS_PER_CACHE_LINE))
            .expect("the buffer holds the sum of the padded lengths")[..len]
    }));
    FREE_BUFFERS.with_borrow_mut(|free_buffers| free_buffers.push(buffer));
    result
}
