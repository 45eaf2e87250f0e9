//! The bytes that a client has sent and the broker has not taken, in a buffer no larger than they need.

use crate::broker::Frame;
use crate::status::http::{HEAD_BYTES_MAX, end_of_head};
use crate::store::{Buffer, Pool};

const LENGTH_BYTES: usize = 4;
/// What an idle connection holds, and the budget counts with the connection itself.
pub const SMALL_BYTES: usize = 2 << 10;
/// What a connection gets while it has many small requests waiting, if there is room.
const BUSY_BYTES: usize = 32 << 10;

pub struct Inbox {
    buffer: Buffer,
    start: usize,
    end: usize,
    /// Its requests end with a blank line, and do not start with their length.
    is_http: bool,
}

impl Inbox {
    pub fn new(pool: &Pool, is_http: bool) -> Self {
        Self { buffer: pool.adopt(vec![0; SMALL_BYTES]), start: 0, end: 0, is_http }
    }

    pub fn held(&self) -> &[u8] {
        &self.buffer[self.start..self.end]
    }

    /// What the next request says that it takes, or 0 before it has said.
    pub fn declared(&self) -> usize {
        if self.is_http {
            return usize::from(self.held().len() >= SMALL_BYTES) * HEAD_BYTES_MAX;
        }
        self.held().first_chunk().map_or(0, |&length| u32::from_be_bytes(length) as usize)
    }

    /// The next request without its length, if all of it is there.
    pub fn take_request(&mut self, pool: &Pool) -> Option<Frame<'_>> {
        let (body, length) = match self.is_http {
            true => (self.start, end_of_head(self.held())?),
            false => (self.start + LENGTH_BYTES, self.declared()),
        };
        self.start = body.checked_add(length).filter(|&end| end <= self.end)?;
        if self.buffer.len() > BUSY_BYTES && self.start == self.end {
            let end = std::mem::take(&mut self.start);
            self.end = 0;
            return Some(Frame::Given(
                std::mem::replace(&mut self.buffer, pool.take(0)),
                body..end,
            ));
        }
        Some(Frame::Lent(&mut self.buffer[body..self.start]))
    }

    /// The least size in which to read on, and the best. A large request is read to its end and no
    /// further, so that all its room can be given back.
    pub fn sizes(&self) -> [usize; 2] {
        let (least, size) = ((LENGTH_BYTES + self.declared()).max(SMALL_BYTES), self.buffer.len());
        let was_filled = self.start > 0 && self.end == size;
        let is_busy =
            was_filled && size <= BUSY_BYTES || size == BUSY_BYTES && !self.held().is_empty();
        [least, if is_busy { least.max(BUSY_BYTES) } else { least }]
    }

    /// Gives the place to read into.
    pub fn resize(&mut self, size: usize, pool: &Pool) -> &mut [u8] {
        if size == self.buffer.len() {
            self.buffer.copy_within(self.start..self.end, 0);
        } else {
            let mut buffer = pool.take_filled(size);
            buffer[..self.end - self.start].copy_from_slice(self.held());
            self.buffer = buffer;
        }
        (self.start, self.end) = (0, self.end - self.start);
        &mut self.buffer[self.end..]
    }

    /// Says whether that filled the buffer.
    pub fn received(&mut self, count: usize) -> bool {
        self.end += count;
        self.end == self.buffer.len()
    }
}
