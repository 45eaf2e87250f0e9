//! Where appended batches are held until they are settled, at the least cost in copies and blocks.

use std::ops::Range;

use bytes::{Bytes, BytesMut};

use super::buffer::Pool;

/// Smaller batches lie side by side in blocks, each of which is freed with the last of them.
const PACKED_BYTES_MAX: usize = 2 << 10;
const BLOCK_BYTES: usize = 64 << 10;
/// A batch of this size is settled by the next commit, so it keeps its frame for no longer.
pub const SHARED_BYTES_MIN: usize = 64 << 10;
/// Nor does any keep more than this many times its size, in case that commit fails.
const FRAME_SHARE: usize = 8;

pub struct Intake {
    pub pool: Pool,
    block: BytesMut,
    /// The request or the peer's frame that is being handled, and how much of it has been kept.
    frame: Bytes,
    shared_bytes: usize,
}

pub fn packed_bytes(chunks: &[Bytes]) -> usize {
    chunks.iter().map(Bytes::len).filter(|&bytes| bytes <= PACKED_BYTES_MAX).sum()
}

impl Intake {
    pub fn new(pool: Pool) -> Self {
        Self { pool, block: BytesMut::new(), frame: Bytes::new(), shared_bytes: 0 }
    }

    /// Gives the bytes of the last frame that now stay in memory without being part of a batch.
    pub fn set_frame(&mut self, frame: Bytes) -> usize {
        let (last, shared) =
            (std::mem::replace(&mut self.frame, frame), std::mem::take(&mut self.shared_bytes));
        if shared > 0 { last.len().saturating_sub(shared) } else { 0 }
    }

    fn place_in_frame(&self, bytes: &[u8]) -> Option<Range<usize>> {
        let start = self.frame.element_offset(bytes.first()?)?;
        Some(start..start + bytes.len()).filter(|place| place.end <= self.frame.len())
    }

    /// These very bytes, if they are a good part of the frame.
    pub fn share(&mut self, bytes: &[u8]) -> Option<Bytes> {
        let is_worth_it = bytes.len() >= SHARED_BYTES_MIN.max(self.frame.len() / FRAME_SHARE);
        let place = is_worth_it.then(|| self.place_in_frame(bytes))??;
        self.shared_bytes += bytes.len();
        Some(self.frame.slice(place))
    }

    pub fn copy(&mut self, bytes: &[u8], edit: impl FnOnce(&mut [u8])) -> Bytes {
        if bytes.len() > PACKED_BYTES_MAX {
            let mut copy = self.pool.copy(bytes);
            edit(&mut copy);
            return copy.freeze();
        }
        if self.block.capacity() < bytes.len() {
            self.block = BytesMut::with_capacity(BLOCK_BYTES);
        }
        self.block.extend_from_slice(bytes);
        edit(&mut self.block);
        self.block.split().freeze()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_large_part_of_the_frame_is_shared_and_the_rest_is_counted() {
        let (frame, mut intake) = (Bytes::from(vec![0; 1 << 20]), Intake::new(Pool::default()));
        intake.set_frame(frame.clone());
        assert_eq!(intake.share(&frame[..100 << 10]), None);
        assert_eq!(intake.share(&vec![0; 512 << 10]), None);
        assert_eq!(intake.share(&frame[9..][..512 << 10]).unwrap().as_ptr(), frame[9..].as_ptr());
        assert_eq!(intake.set_frame(frame.clone()), 512 << 10);
        assert_eq!(intake.set_frame(Bytes::new()), 0);
    }
}
