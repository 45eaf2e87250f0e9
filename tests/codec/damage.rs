//! Damages bytes in the ways that trouble decoders.

use fastrand::Rng;
use rustix::process::{Resource, Rlimit, setrlimit};

/// Makes the process abort if a decoder believes a declared size, even if it never uses the memory.
pub fn cap_memory() {
    let limit = Some(512 << 20);
    setrlimit(Resource::Data, Rlimit { current: limit, maximum: limit }).unwrap();
}

pub fn damaged(rng: &mut Rng, bytes: &[u8]) -> Vec<u8> {
    const HUGE_LENGTHS: [&[u8]; 4] = [
        b"\x7f\xff\xff\xff",
        b"\xff\xff\xff\xff\x07",
        b"\xfe\xff\xff\xff\x0f",
        b"\xff\xff\xff\x7f",
    ];
    let mut bytes = bytes.to_vec();
    for _ in 0..rng.u8(1..4) {
        let at = rng.usize(..=bytes.len());
        let (removed, inserted) = match rng.u8(..8) {
            0 => (bytes.len(), Vec::new()),
            1 => (1, Vec::new()),
            2 => (0, vec![rng.u8(..)]),
            3 => (1, rng.choice(HUGE_LENGTHS).unwrap().to_vec()),
            4 => (4, rng.choice(HUGE_LENGTHS).unwrap().to_vec()),
            5 => (1, vec![rng.choice([0, 1, 0x7f, 0x80, 0xff]).unwrap()]),
            _ => (1, vec![bytes.get(at).unwrap_or(&0) ^ (1 << rng.u8(..8))]),
        };
        bytes.splice(at..bytes.len().min(at + removed), inserted);
    }
    bytes
}
