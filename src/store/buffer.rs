//! Large buffers that are used again. The allocator hands each one back to the kernel, and
//! faulting it in anew costs more than filling it.

use std::ops::{Deref, DerefMut};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use bytes::Bytes;

/// Enough for a commit of bulk appends from three leaders.
const SPARE_BYTES_MAX: usize = 12 << 20;
/// Smaller buffers are cheap to allocate, and would make the search for a fit long.
const POOLED_BYTES_MIN: usize = 32 << 10;

#[derive(Clone, Default)]
pub struct Pool(Arc<Mutex<Spare>>);

#[derive(Default)]
struct Spare {
    buffers: Vec<Vec<u8>>,
    /// Since the last `trim`.
    was_used: bool,
    limit: Option<usize>,
}

/// Returns to its pool when dropped.
pub struct Buffer {
    bytes: Vec<u8>,
    pool: Pool,
}

impl Pool {
    fn spare(&self) -> MutexGuard<'_, Spare> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Keeps fewer spare buffers than it would.
    pub fn limit(&self, spare_bytes: usize) {
        self.spare().limit = Some(spare_bytes.min(SPARE_BYTES_MAX));
    }

    /// An empty buffer with room for `capacity` bytes, and for not much more, since the budget counts only those.
    pub fn take(&self, capacity: usize) -> Buffer {
        let mut buffer = self.take_used(capacity);
        buffer.clear();
        buffer
    }

    /// The same with that length, to be read into. It holds whatever its last user left.
    pub fn take_filled(&self, length: usize) -> Buffer {
        let mut buffer = self.take_used(length);
        buffer.resize(length, 0);
        buffer
    }

    fn take_used(&self, capacity: usize) -> Buffer {
        if capacity < POOLED_BYTES_MIN {
            return self.adopt(Vec::with_capacity(capacity));
        }
        let rounded = capacity.next_multiple_of(POOLED_BYTES_MIN);
        // These zeros are the kernel's, and cost nothing until they are touched.
        let mut bytes = self.nearest(capacity).unwrap_or_else(|| vec![0; rounded]);
        if !(capacity..=rounded + capacity / 4).contains(&bytes.capacity()) {
            // Its pages stay, and the pool does not grow while it has some to spare.
            bytes.truncate(rounded);
            bytes.shrink_to(rounded);
            bytes.reserve_exact(rounded - bytes.len());
        }
        self.adopt(bytes)
    }

    /// The spare buffer that is nearest to that size, unless it is much larger.
    fn nearest(&self, capacity: usize) -> Option<Vec<u8>> {
        let spare = &mut self.spare().buffers;
        let usable = spare.iter().enumerate().rev().filter(|(_, it)| it.capacity() / 2 <= capacity);
        let (place, _) = usable.min_by_key(|(_, it)| it.capacity().abs_diff(capacity))?;
        Some(spare.remove(place))
    }

    pub fn adopt(&self, bytes: Vec<u8>) -> Buffer {
        Buffer { bytes, pool: self.clone() }
    }

    pub fn copy(&self, bytes: &[u8]) -> Buffer {
        let mut buffer = self.take(bytes.len());
        buffer.extend_from_slice(bytes);
        buffer
    }

    /// Gives the spare buffers back to the system if none has come back since the last call, and says so.
    pub fn trim(&self) -> bool {
        let mut spare = self.spare();
        let is_idle = !std::mem::take(&mut spare.was_used);
        spare.buffers.retain(|_| !is_idle);
        is_idle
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
        let Spare { buffers: spare, was_used, limit } = &mut *self.pool.spare();
        *was_used = true;
        spare.push(std::mem::take(&mut self.bytes));
        while spare.iter().map(Vec::capacity).sum::<usize>() > limit.unwrap_or(SPARE_BYTES_MAX) {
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_spare_buffer_is_fitted_to_its_next_use_and_goes_when_it_is_not_used() {
        let pool = Pool::default();
        let spare =
            || pool.spare().buffers.iter().map(|it| it.capacity() >> 10).collect::<Vec<_>>();
        for (kib, after) in
            [(1024, &[1024][..]), (900, &[1024]), (2048, &[2048]), (64, &[2048, 64])]
        {
            assert_eq!(pool.take_filled(kib << 10).len(), kib << 10);
            assert_eq!(spare(), after);
        }
        assert!(pool.take(64 << 10).is_empty());
        assert_eq!((pool.trim(), spare().len()), (false, 2));
        assert_eq!((pool.trim(), spare().len()), (true, 0));
    }
}
