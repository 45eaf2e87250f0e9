//! What clients may take, and how the one memory budget is shared out. `docs/limits.md` explains it.

use std::time::Duration;

use crate::wire::records::MAX_RECORDS_BYTES;

pub const MEMORY_BYTES_MIN: usize = 32 << 20;
/// For the program, the records on their way to the card, and spare buffers.
const OWN_BYTES: usize = 16 << 20;
/// What an element of a request takes at most while it is decoded and answered.
const ELEMENT_BYTES: usize = 512;

#[derive(Clone, Copy, Debug)]
pub struct Limits {
    pub memory_bytes: usize,
    pub connections: usize,
    pub connections_per_address: usize,
    pub request_bytes: usize,
    pub request_elements: usize,
    pub decompressed_bytes: usize,
    pub login_timeout: Duration,
    pub request_timeout: Duration,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            memory_bytes: 128 << 20,
            connections: 2048,
            connections_per_address: 1024,
            request_bytes: 32 << 20,
            request_elements: 100_000,
            decompressed_bytes: MAX_RECORDS_BYTES,
            login_timeout: Duration::from_secs(10),
            request_timeout: Duration::from_mins(1),
        }
    }
}

impl Limits {
    /// Lowers those that the budget cannot bear.
    pub fn fitted(mut self) -> Self {
        self.decompressed_bytes = self.decompressed_bytes.min(self.memory_bytes / 8);
        let [_, _, large] = self.shares();
        self.request_bytes = self.request_bytes.min(large / 3 * 2);
        self.request_elements = self.request_elements.min(large / ELEMENT_BYTES);
        self
    }

    /// Spare buffers are those that requests and replies take next, so they count towards those shares too.
    pub fn spare_bytes(&self) -> usize {
        self.memory_bytes / 10
    }

    /// For the connections themselves, for those that hold little, and for those that hold much.
    pub fn shares(&self) -> [usize; 3] {
        // One large batch is decompressed at a time, and zstd needs its size twice.
        let eighth = self.memory_bytes.saturating_sub(OWN_BYTES + 2 * self.decompressed_bytes) / 8;
        [2, 1, 5].map(|eighths| eighths * eighth)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_default_budget_lowers_no_default() {
        assert_eq!(format!("{:?}", Limits::default().fitted()), format!("{:?}", Limits::default()));
    }
}
