//! `checksums WAY BYTES` prints the CRC-32C of that many bytes.

#[allow(dead_code)]
#[path = "../../../src/wire/checksum.rs"]
mod checksum;

use crc::{CRC_32_ISCSI, Crc, Table};

static ONE_TABLE: Crc<u32, Table<1>> = Crc::<u32, Table<1>>::new(&CRC_32_ISCSI);
static SIXTEEN_TABLES: Crc<u32, Table<16>> = Crc::<u32, Table<16>>::new(&CRC_32_ISCSI);
static BYTES: [u8; 1 << 16] = [0x5a; 1 << 16];

fn main() {
    let arguments: Vec<String> = std::env::args().collect();
    // At an odd address, like the checked part of a batch.
    let bytes = &std::hint::black_box(&BYTES)[1..][..arguments[2].parse().unwrap()];
    let sum = match &*arguments[1] {
        "pipit" => checksum::of_batch(bytes),
        "crc32c" => crc32c::crc32c(bytes),
        "crc, 1 table" => ONE_TABLE.checksum(bytes),
        "crc, 16 tables" => SIXTEEN_TABLES.checksum(bytes),
        other => panic!("there is no way called {other}"),
    };
    println!("{sum:08x}");
}
