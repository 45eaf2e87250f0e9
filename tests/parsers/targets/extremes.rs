//! A mutation that random bytes would seldom make.

use fastrand::Rng;

const VARINTS: [&[u8]; 8] = [
    b"\0",
    b"\xff\xff\x03",
    b"\xfe\xff\xff\xff\x0f",
    b"\xff\xff\xff\xff\x0f",
    b"\xff\xff\xff\xff\x07",
    b"\xfe\xff\xff\xff\xff\xff\xff\xff\x3f",
    b"\xfe\xff\xff\xff\xff\xff\xff\xff\xff\x01",
    b"\xff\xff\xff\xff\xff\xff\xff\xff\xff\x01",
];

/// Puts the least or the greatest of some kind of number at a random place.
pub fn put_extreme(rng: &mut Rng, bytes: &mut Vec<u8>) {
    let at = rng.usize(..=bytes.len());
    let (removed, inserted) = if rng.bool() {
        let length = bytes[at..].iter().take(9).take_while(|&&byte| byte >= 0x80).count() + 1;
        (length, rng.choice(VARINTS).unwrap().to_vec())
    } else {
        let length = rng.choice([2, 4, 8]).unwrap();
        (length, rng.choice([i64::MIN, -1, 0, i64::MAX]).unwrap().to_be_bytes()[..length].to_vec())
    };
    bytes.splice(at..bytes.len().min(at + removed), inserted);
}
