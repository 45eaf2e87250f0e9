//! The heap. The static builds' own allocator rounds each block up to a power of two, and never
//! lends what was freed to another size or thread, which doubles the memory of a busy node.

#![allow(unsafe_code, reason = "an allocator cannot be declared without it")]

use std::alloc::{GlobalAlloc, Layout};
use std::ptr::null_mut;

use dlmalloc::GlobalDlmalloc;
use rustix::mm::{MapFlags, MremapFlags, ProtFlags, mmap_anonymous, mremap, munmap};

/// From this size on a block is a mapping of its own, which goes back to the kernel when it is freed.
const MAPPED_BYTES_MIN: usize = 32 << 10;
const PAGE_BYTES_MIN: usize = 4096;

pub struct Allocator;

fn is_mapped(layout: Layout) -> bool {
    layout.size() >= MAPPED_BYTES_MIN && layout.align() <= PAGE_BYTES_MIN
}

/// Zeroed.
fn map(bytes: usize) -> *mut u8 {
    let access = ProtFlags::READ | ProtFlags::WRITE;
    // SAFETY: the kernel chooses the place, so nothing that is in use changes.
    let block = unsafe { mmap_anonymous(null_mut(), bytes, access, MapFlags::PRIVATE) };
    block.map_or(null_mut(), <*mut _>::cast)
}

// SAFETY: a block's layout tells where it came from, and a mapping is one whole block.
unsafe impl GlobalAlloc for Allocator {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        match is_mapped(layout) {
            true => map(layout.size()),
            false => unsafe { GlobalDlmalloc.alloc(layout) },
        }
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        match is_mapped(layout) {
            true => map(layout.size()),
            false => unsafe { GlobalDlmalloc.alloc_zeroed(layout) },
        }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        match is_mapped(layout) {
            true => _ = unsafe { munmap(block.cast(), layout.size()) },
            false => unsafe { GlobalDlmalloc.dealloc(block, layout) },
        }
    }

    unsafe fn realloc(&self, block: *mut u8, old: Layout, size: usize) -> *mut u8 {
        // SAFETY: the caller vouches for the size.
        let new = unsafe { Layout::from_size_align_unchecked(size, old.align()) };
        match (is_mapped(old), is_mapped(new)) {
            (false, false) => unsafe { GlobalDlmalloc.realloc(block, old, size) },
            (true, true) => unsafe { mremap(block.cast(), old.size(), size, MremapFlags::MAYMOVE) }
                .map_or(null_mut(), <*mut _>::cast),
            // SAFETY: both blocks have the bytes that are copied.
            _ => unsafe {
                let moved = self.alloc(new);
                if !moved.is_null() {
                    moved.copy_from_nonoverlapping(block, size.min(old.size()));
                    self.dealloc(block, old);
                }
                moved
            },
        }
    }
}
