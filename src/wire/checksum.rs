//! CRC-32C by the quickest way on each processor. `tests/run bench-checksums` counts their instructions.

use crc::{CRC_32_ISCSI, Crc, Table};

static TABLES: Crc<u32, Table<16>> = Crc::<u32, Table<16>>::new(&CRC_32_ISCSI);

/// For pipit's own frames and files.
pub fn of_parts(parts: &[&[u8]]) -> u32 {
    let mut digest = TABLES.digest();
    parts.iter().for_each(|part| digest.update(part));
    digest.finalize()
}

/// For record batches, which are nearly all the bytes.
pub fn of_batch(bytes: &[u8]) -> u32 {
    #[cfg(target_arch = "aarch64")]
    if std::arch::is_aarch64_feature_detected!("crc") {
        #[allow(unsafe_code, reason = "the instructions are optional in ARMv8.0")]
        // SAFETY: this processor has them.
        return unsafe { by_instructions(bytes) };
    }
    if cfg!(target_arch = "arm") { by_words(bytes) } else { crc32c::crc32c(bytes) }
}

/// `crc32c` uses the same instructions, but through a call for each.
#[cfg(target_arch = "aarch64")]
#[target_feature(enable = "crc")]
fn by_instructions(mut bytes: &[u8]) -> u32 {
    use std::arch::aarch64::{__crc32cb, __crc32cd};
    let mut sum = !0;
    while let Some((block, rest)) = bytes.split_first_chunk::<32>() {
        let [a, b, c, d] = block.as_chunks().0 else { break };
        sum = __crc32cd(__crc32cd(sum, u64::from_le_bytes(*a)), u64::from_le_bytes(*b));
        sum = __crc32cd(__crc32cd(sum, u64::from_le_bytes(*c)), u64::from_le_bytes(*d));
        bytes = rest;
    }
    !bytes.iter().fold(sum, |sum, &byte| __crc32cb(sum, byte))
}

/// Eight bytes a step, in words of 32 bits. `crc32c` works in 64, and `crc` byte by byte.
fn by_words(bytes: &[u8]) -> u32 {
    #[inline(always)]
    fn spread(tables: &[[u32; 256]; 16], first: usize, word: u32) -> u32 {
        tables[first + 3][word as u8 as usize]
            ^ tables[first + 2][(word >> 8) as u8 as usize]
            ^ tables[first + 1][(word >> 16) as u8 as usize]
            ^ tables[first][(word >> 24) as usize]
    }
    let tables = TABLES.table();
    let by_bytes = |sum, bytes: &[u8]| {
        bytes.iter().fold(sum, |sum, &byte| tables[0][usize::from(sum as u8 ^ byte)] ^ sum >> 8)
    };
    #[allow(unsafe_code, reason = "ARMv6 reads a word at once only where it is aligned")]
    // SAFETY: any four bytes are a `u32`.
    let (head, mut steps, tail) = unsafe { bytes.align_to::<[u32; 4]>() };
    let mut sum = by_bytes(!0, head);
    while let [[a, b, c, d], rest @ ..] = steps {
        sum = spread(tables, 4, sum ^ a.to_le()) ^ spread(tables, 0, b.to_le());
        sum = spread(tables, 4, sum ^ c.to_le()) ^ spread(tables, 0, d.to_le());
        steps = rest;
    }
    !by_bytes(sum, tail)
}

#[cfg(test)]
mod tests {
    #[test]
    fn every_way_gives_the_same_at_any_place_and_length() {
        let bytes: Vec<u8> = (0..100_u8).map(|it| it.wrapping_mul(157)).collect();
        for part in (0..9).flat_map(|start| (start..100).map(move |end| start..end)) {
            let part = &bytes[part];
            let sums = [super::of_batch(part), super::by_words(part), super::of_parts(&[part])];
            assert_eq!(sums, [crc32c::crc32c(part); 3]);
        }
    }
}
