//! Hands libFuzzer's inputs to the target named by `PIPIT_FUZZ_TARGET`. See docs/fuzzing.md.

#![no_main]

#[path = "../../parsers/targets/mod.rs"]
mod targets;

use std::path::Path;
use std::sync::LazyLock;

use targets::{TARGETS, Target};

static TARGET: LazyLock<&Target> = LazyLock::new(|| {
    let name = std::env::var("PIPIT_FUZZ_TARGET").unwrap_or_default();
    let target = TARGETS.iter().find(|target| target.name == name);
    target.unwrap_or_else(|| panic!("there is no fuzz target {name:?}; see docs/fuzzing.md"))
});

fn write_seeds() {
    let Some(corpus) = std::env::var_os("PIPIT_FUZZ_CORPUS") else { return };
    for (number, seed) in (TARGET.seeds)().into_iter().enumerate() {
        std::fs::write(Path::new(&corpus).join(format!("seed-{number}")), seed).unwrap();
    }
}

libfuzzer_sys::fuzz_target!(init: write_seeds(), |input: &[u8]| {
    TARGET.check(input);
});

libfuzzer_sys::fuzz_mutator!(|data: &mut [u8], size: usize, most: usize, seed: u32| {
    let mut rng = fastrand::Rng::with_seed(seed.into());
    if rng.u8(..3) > 0 {
        return libfuzzer_sys::fuzzer_mutate(data, size, most);
    }
    let mut input = data[..size].to_vec();
    targets::extremes::put_extreme(&mut rng, &mut input);
    input.truncate(most);
    data[..input.len()].copy_from_slice(&input);
    input.len()
});
