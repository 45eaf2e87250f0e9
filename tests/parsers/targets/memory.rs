//! Counts each thread's heap, to catch a parser that believes a declared size, or a path that takes many blocks.

#![allow(unsafe_code)]

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

thread_local! {
    static HELD: Cell<isize> = const { Cell::new(0) };
    pub static BLOCKS: Cell<usize> = const { Cell::new(0) };
    static PEAK: Cell<isize> = const { Cell::new(0) };
}

struct Counting;

#[global_allocator]
static ALLOCATOR: Counting = Counting;

fn count(change: isize) {
    BLOCKS.set(BLOCKS.get().wrapping_add(usize::from(change > 0)));
    HELD.set(HELD.get().saturating_add(change));
    PEAK.set(PEAK.get().max(HELD.get()));
}

// SAFETY: every call goes to the system's allocator unchanged.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        count(layout.size() as isize);
        unsafe { System.alloc(layout) }
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        count(size as isize - layout.size() as isize);
        unsafe { System.realloc(block, layout, size) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        count(-(layout.size() as isize));
        unsafe { System.dealloc(block, layout) }
    }
}

/// Panics if `work` ever holds more than `allowed` bytes, even ones that it never touches.
pub fn within<T>(allowed: usize, work: impl FnOnce() -> T) -> T {
    let (before, outer_peak) = (HELD.get(), PEAK.replace(HELD.get()));
    let outcome = work();
    let taken = (PEAK.get() - before) as usize;
    PEAK.set(PEAK.get().max(outer_peak));
    assert!(taken <= allowed, "it took {taken} bytes of memory, and may take {allowed}");
    outcome
}
