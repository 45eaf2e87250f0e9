//! The cap on bandwidth, over all connections to the far side.

use std::io::{self, Read};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use super::Host;
use crate::client::{Address, Network, Stream, Terms};

/// Unused time is made up for this long, which covers the pause of a commit.
const BURST: Duration = Duration::from_secs(1);
/// Links are metered with their IP and TCP headers.
const PACKET_PAYLOAD_BYTES: usize = 1448;
const PACKET_HEADER_BYTES: usize = 52;
const SLICES_PER_SECOND: u64 = 10;

#[derive(Clone)]
pub struct Paced {
    host: Arc<dyn Host>,
    bytes_per_second: u64,
    /// When all that has been sent is paid for.
    paid_at: Arc<Mutex<Duration>>,
}

struct PacedStream {
    stream: Box<dyn Stream>,
    pace: Paced,
}

impl Paced {
    pub fn new(host: Arc<dyn Host>, bytes_per_second: u64) -> Self {
        Self { host, bytes_per_second, paid_at: Arc::default() }
    }

    fn pay(&self, bytes: usize) {
        let headers = bytes.div_ceil(PACKET_PAYLOAD_BYTES) * PACKET_HEADER_BYTES;
        let cost_ns = (bytes + headers) as u64 * 1_000_000_000 / self.bytes_per_second;
        let mut paid_at = self.paid_at.lock().unwrap_or_else(PoisonError::into_inner);
        *paid_at =
            self.host.now().saturating_sub(BURST).max(*paid_at) + Duration::from_nanos(cost_ns);
        self.host.sleep(*paid_at);
    }
}

impl Network for Paced {
    fn now(&self) -> Duration {
        self.host.now()
    }

    fn nonce(&self) -> Result<[u8; 24], String> {
        self.host.nonce()
    }

    fn dial(&self, to: &Address, with_tls: bool, timeout: Duration) -> io::Result<Box<dyn Stream>> {
        let stream = self.host.dial(to, with_tls, timeout)?;
        Ok(Box::new(PacedStream { stream, pace: self.clone() }))
    }

    fn tls_refusal(&self, error: &io::Error, terms: &Terms) -> Option<String> {
        self.host.tls_refusal(error, terms)
    }
}

impl Stream for PacedStream {
    fn send(&mut self, bytes: &[u8]) -> io::Result<()> {
        let packets = self.pace.bytes_per_second / SLICES_PER_SECOND / PACKET_PAYLOAD_BYTES as u64;
        for slice in bytes.chunks(packets.clamp(1, 1024) as usize * PACKET_PAYLOAD_BYTES) {
            self.pace.pay(slice.len());
            self.stream.send(slice)?;
        }
        Ok(())
    }

    fn set_timeout(&mut self, timeout: Duration) -> io::Result<()> {
        self.stream.set_timeout(timeout)
    }

    fn is_silent(&self) -> bool {
        self.stream.is_silent()
    }

    fn is_private(&self) -> bool {
        self.stream.is_private()
    }

    fn abandon(&mut self) {
        self.stream.abandon();
    }
}

impl Read for PacedStream {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.stream.read(buffer)
    }
}
