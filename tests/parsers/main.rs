//! Every fuzz target, on its seeds and on random mutations of them. See docs/fuzzing.md.

#[path = "../codec/damage.rs"]
#[expect(dead_code)]
mod damage;
mod findings;
mod targets;

use fastrand::Rng;

use crate::damage::damaged;
use crate::targets::TARGETS;
use crate::targets::extremes::put_extreme;

/// `PIPIT_PARSERS_EFFORT` multiplies the number of mutations.
fn check(name: &str, mutations: u64) {
    let target = TARGETS.iter().find(|target| target.name == name).unwrap();
    let seeds = (target.seeds)();
    for (number, seed) in seeds.iter().enumerate() {
        assert!(target.check(seed), "seed {number} is refused, so mutation starts outside");
    }
    let effort = std::env::var("PIPIT_PARSERS_EFFORT").map_or(1, |effort| effort.parse().unwrap());
    let mut findings = 0;
    for (number, seed) in (0..mutations * effort).zip(seeds.iter().cycle()) {
        let (mut rng, mut input) = (Rng::with_seed(number), seed.clone());
        match rng.bool() {
            true => put_extreme(&mut rng, &mut input),
            false => input = damaged(&mut rng, seed),
        }
        if std::panic::catch_unwind(|| target.check(&input)).is_err() {
            let path = format!("{}/{name}-{number}", env!("CARGO_TARGET_TMPDIR"));
            std::fs::write(&path, input).unwrap();
            eprintln!("that input is in {path}");
            findings += 1;
        }
    }
    assert_eq!(findings, 0);
}

#[test]
fn batches() {
    check("batches", 5000);
}

#[test]
fn files() {
    check("files", 300);
}

#[test]
fn peers() {
    check("peers", 100);
}

#[test]
fn requests() {
    check("requests", 1000);
}

#[test]
fn texts() {
    check("texts", 5000);
}
