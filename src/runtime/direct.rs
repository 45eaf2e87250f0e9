//! Writes that go around the page cache. For bulk data that takes a fraction of the processor time,
//! and leaves the cache to the gateway's other programs.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

use rustix::fs::{OFlags, fcntl_getfl, fcntl_setfl};

use crate::store::{Buffer, Pool};

/// Of the memory, the position and the length of such a write.
pub const ALIGNMENT: usize = 4096;
const GATHERED_BYTES_MAX: usize = 1 << 20;

/// Bytes for a file, from an aligned position on.
pub struct Gathered {
    buffer: Buffer,
    /// Where they start in the buffer, and in the file.
    start: usize,
    position: u64,
}

impl Gathered {
    pub fn new(pool: &Pool, position: u64) -> Self {
        let mut buffer = pool.take(GATHERED_BYTES_MAX + ALIGNMENT);
        let start = buffer.as_ptr().addr().wrapping_neg() % ALIGNMENT;
        buffer.resize(start, 0);
        Self { buffer, start, position }
    }

    /// The position of the next byte.
    pub fn end(&self) -> u64 {
        self.position + (self.buffer.len() - self.start) as u64
    }

    pub fn add(&mut self, file: &File, mut bytes: &[u8]) -> io::Result<()> {
        loop {
            let room = self.start + GATHERED_BYTES_MAX - self.buffer.len();
            let Some(filling) = bytes.split_off(..room) else {
                self.buffer.extend_from_slice(bytes);
                return Ok(());
            };
            self.buffer.extend_from_slice(filling);
            self.write(file)?;
        }
    }

    /// What is no whole page goes through the cache, as does all where the file system knows no other way.
    pub fn write(&mut self, file: &File) -> io::Result<()> {
        let bytes = &self.buffer[self.start..];
        let (mut written, flags) = (bytes.len() / ALIGNMENT * ALIGNMENT, fcntl_getfl(file)?);
        if fcntl_setfl(file, flags | OFlags::DIRECT).is_ok() {
            let result = file.write_all_at(&bytes[..written], self.position);
            fcntl_setfl(file, flags)?;
            match result {
                Err(error) if error.kind() == io::ErrorKind::InvalidInput => written = 0,
                other => other?,
            }
        } else {
            written = 0;
        }
        file.write_all_at(&bytes[written..], self.position + written as u64)?;
        self.position = self.end();
        self.buffer.truncate(self.start);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pieces_of_any_size_arrive_in_order_with_their_last_part_of_a_page() {
        let bytes: Vec<u8> = (0..2_500_000_u32).map(|it| (it % 251) as u8).collect();
        for piece in [1000, GATHERED_BYTES_MAX, bytes.len()] {
            let file = tempfile::tempfile().unwrap();
            let mut gathered = Gathered::new(&Pool::default(), ALIGNMENT as u64);
            bytes.chunks(piece).for_each(|piece| gathered.add(&file, piece).unwrap());
            gathered.write(&file).unwrap();
            let mut found = vec![0; bytes.len()];
            file.read_exact_at(&mut found, ALIGNMENT as u64).unwrap();
            assert!(found == bytes && file.metadata().unwrap().len() == gathered.end());
        }
    }
}
