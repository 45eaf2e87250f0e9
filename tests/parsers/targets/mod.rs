//! What libFuzzer and the property tests both run. A target panics on a finding.

mod apis;
mod batches;
#[path = "../../sim/card.rs"]
#[expect(dead_code)]
mod card;
mod certificates;
mod clients;
pub mod extremes;
pub mod files;
pub mod folder;
#[path = "../../../src/cli/lines.rs"]
mod lines;
mod logins;
mod memory;
mod node;
mod operators;
mod panics;
pub mod peers;
mod requests;
pub mod script;
pub mod session;
mod texts;

pub struct Target {
    pub name: &'static str,
    /// Valid inputs, from which mutation starts.
    pub seeds: fn() -> Vec<Vec<u8>>,
    /// Says whether the parsers accepted the input.
    run: fn(&[u8]) -> bool,
    /// What any input may take, besides `BYTES_PER_INPUT_BYTE`.
    memory_bytes: usize,
}

/// An element of one byte on the wire may become a structure, and get an answer with a message.
const BYTES_PER_INPUT_BYTE: usize = 1024;

pub const TARGETS: [&Target; 5] =
    [&batches::TARGET, &files::TARGET, &peers::TARGET, &requests::TARGET, &texts::TARGET];

impl Target {
    pub fn check(&self, input: &[u8]) -> bool {
        let allowed = self.memory_bytes + input.len() * BYTES_PER_INPUT_BYTE;
        memory::within(allowed, || (self.run)(input))
    }
}
