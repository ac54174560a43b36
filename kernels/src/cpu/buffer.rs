//! Uninitialised buffers, and a thread-local pool of scratch buffers.

use std::cell::RefCell;
use std::ops::{Deref, DerefMut};

use bytemuck::Pod;

use crate::simd::LANES;

/// Allocates `len` uninitialised values, all of which the caller must overwrite. Debug builds fill them with NaN.
pub fn allocate_uninit<T: Pod>(len: usize) -> Vec<T> {
    let mut values = Vec::<T>::with_capacity(len);
    #[cfg(target_os = "linux")]
    request_huge_pages(values.as_ptr().addr(), len * size_of::<T>());
    // SAFETY: the capacity is `len`, and every bit pattern is a valid `T`. The compiler treats the memory as
    // initialised, because it is either filled here or passed to an assembly block that may have written to it.
    unsafe {
        if cfg!(debug_assertions) {
            values.as_mut_ptr().write_bytes(0xff, len);
        }
        std::arch::asm!("/* {0} */", in(reg) values.as_mut_ptr(), options(nostack, preserves_flags));
        values.set_len(len);
    }
    values
}

/// Requests transparent huge pages for a large buffer, which reduces page faults and the TLB misses of gathers.
#[cfg(target_os = "linux")]
fn request_huge_pages(address: usize, bytes: usize) {
    const HUGE_PAGE: usize = 2 << 20;
    if bytes >= HUGE_PAGE / 2 {
        let (start, end) = (address / HUGE_PAGE * HUGE_PAGE, (address + bytes).next_multiple_of(HUGE_PAGE));
        // SAFETY: `MADV_HUGEPAGE` does not modify memory, and is ignored for unmapped ranges.
        unsafe { libc::madvise(std::ptr::without_provenance_mut(start), end - start, libc::MADV_HUGEPAGE) };
    }
}

/// A cache-line-aligned temporary buffer. Small buffers are pooled and reused in LIFO order, while still in cache.
pub struct Scratch {
    values: Vec<f32>,
    start: usize,
    len: usize,
}

/// Number of size classes in the pool. Class `i` holds buffers of `2^i` values.
const SIZE_CLASS_COUNT: usize = 16;
const MAX_BUFFERS_PER_CLASS: usize = 8;

thread_local! {
    static POOL: RefCell<[Vec<Vec<f32>>; SIZE_CLASS_COUNT]> = RefCell::default();
}

fn with_pool<R>(len: usize, callback: impl FnOnce(&mut Vec<Vec<f32>>) -> Option<R>) -> Option<R> {
    let size_class = len.next_power_of_two().ilog2() as usize;
    POOL.try_with(|pool| callback(pool.borrow_mut().get_mut(size_class)?)).ok()?
}

impl Drop for Scratch {
    fn drop(&mut self) {
        let values = std::mem::take(&mut self.values);
        with_pool(self.len, |pool| (pool.len() < MAX_BUFFERS_PER_CLASS).then(|| pool.push(values)));
    }
}

impl Scratch {
    pub fn allocate_uninit(len: usize) -> Self {
        let capacity = if len.next_power_of_two() < 1 << SIZE_CLASS_COUNT { len.next_power_of_two() } else { len };
        let mut values = with_pool(len, Vec::pop).unwrap_or_else(|| allocate_uninit(capacity + LANES));
        if cfg!(debug_assertions) {
            values.fill(f32::NAN);
        }
        let start = values.as_ptr().align_offset(LANES * size_of::<f32>()).min(LANES);
        Self { values, start, len }
    }

    pub fn zeros(len: usize) -> Self {
        let mut scratch = Self::allocate_uninit(len);
        scratch.fill(0.0);
        scratch
    }
}

impl Deref for Scratch {
    type Target = [f32];

    #[inline(always)]
    fn deref(&self) -> &[f32] {
        &self.values[self.start..self.start + self.len]
    }
}

impl DerefMut for Scratch {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut [f32] {
        &mut self.values[self.start..self.start + self.len]
    }
}
