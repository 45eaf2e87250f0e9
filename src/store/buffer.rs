//! Large buffers that are used again. musl's allocator hands each one back to the kernel, and
//! faulting it in anew costs more than filling it.

use std::ops::{Deref, DerefMut};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use bytes::Bytes;

/// Enough for a commit of bulk appends; more would only be held against the memory target.
const SPARE_BYTES_MAX: usize = 6 << 20;
/// Smaller buffers are cheap to allocate, and would make the search for a fit long.
const POOLED_BYTES_MIN: usize = 32 << 10;

#[derive(Clone, Default)]
pub struct Pool(Arc<Mutex<Vec<Vec<u8>>>>);

/// Returns to its pool when dropped.
pub struct Buffer {
    bytes: Vec<u8>,
    pool: Pool,
}

impl Pool {
    fn spare(&self) -> MutexGuard<'_, Vec<Vec<u8>>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// An empty buffer with room for `capacity` bytes, and for not much more, since the budget counts only those.
    pub fn take(&self, capacity: usize) -> Buffer {
        let bytes = if capacity < POOLED_BYTES_MIN {
            Vec::with_capacity(capacity)
        } else {
            let mut spare = self.spare();
            let fits = |bytes: &Vec<u8>| {
                (capacity..=capacity + capacity / 4 + POOLED_BYTES_MIN).contains(&bytes.capacity())
            };
            match spare.iter().rposition(fits) {
                Some(index) => spare.remove(index),
                None => Vec::with_capacity(capacity.next_multiple_of(POOLED_BYTES_MIN)),
            }
        };
        self.adopt(bytes)
    }

    pub fn adopt(&self, bytes: Vec<u8>) -> Buffer {
        Buffer { bytes, pool: self.clone() }
    }

    pub fn copy(&self, bytes: &[u8]) -> Buffer {
        let mut buffer = self.take(bytes.len());
        buffer.extend_from_slice(bytes);
        buffer
    }

    /// Gives the spare buffers back to the system.
    pub fn trim(&self) {
        self.spare().clear();
    }
}

impl Buffer {
    pub fn freeze(mut self) -> Bytes {
        if self.bytes.capacity() < POOLED_BYTES_MIN {
            return std::mem::take(&mut self.bytes).into();
        }
        Bytes::from_owner(self)
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        if !(POOLED_BYTES_MIN..=SPARE_BYTES_MAX).contains(&self.bytes.capacity()) {
            return;
        }
        self.bytes.clear();
        let mut spare = self.pool.spare();
        spare.push(std::mem::take(&mut self.bytes));
        while spare.iter().map(Vec::capacity).sum::<usize>() > SPARE_BYTES_MAX {
            spare.remove(0);
        }
    }
}

impl Deref for Buffer {
    type Target = Vec<u8>;

    fn deref(&self) -> &Vec<u8> {
        &self.bytes
    }
}

impl DerefMut for Buffer {
    fn deref_mut(&mut self) -> &mut Vec<u8> {
        &mut self.bytes
    }
}

impl AsRef<[u8]> for Buffer {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}
