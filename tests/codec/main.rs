//! The Kafka codec against the `kafka-protocol` crate, and against damaged and hostile bytes.
//!
//! Everything random is seeded. `PIPIT_CODEC_SEEDS` sets how many seeds each property gets.

mod compression;
mod damage;
mod fields;
mod frames;
mod messages;
mod records;

use fastrand::Rng;

fn seeds() -> impl Iterator<Item = (u64, Rng)> {
    let count = std::env::var("PIPIT_CODEC_SEEDS").map_or(25, |count| count.parse().unwrap());
    (0..count).map(|seed| (seed, Rng::with_seed(seed)))
}
