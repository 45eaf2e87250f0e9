//! The power is cut at every step that a store takes on its card, and again while it recovers.

use std::collections::BTreeSet;
use std::panic::Location;

use pipit::store::Leftovers;

use crate::bench::{Bench, COMPACTED, Dead, log};
use crate::card::Card;

type Site = &'static Location<'static>;

#[derive(Clone, Copy, Debug)]
enum Fault {
    PowerCut,
    /// The process dies, so the next one finds bytes that are not on the card yet.
    Kill,
    KillAndLoseJournal,
    KillAndLoseCheckpoints,
}

const FAULTS: [Fault; 4] =
    [Fault::PowerCut, Fault::Kill, Fault::KillAndLoseJournal, Fault::KillAndLoseCheckpoints];

/// Appends of every size, rolls, truncations, checkpoints, compactions and deletions.
fn live(bench: &mut Bench) -> Result<(), Dead> {
    for bytes in [100, 6000, 100, 6000, 70_000, 6000] {
        bench.append(log(1), bytes);
        bench.append(COMPACTED, 3000);
        bench.flush()?;
    }
    bench.truncate(log(1), 2, Leftovers::Discard);
    bench.append(log(1), 6000);
    bench.flush()?;
    bench.compact()?;
    // Enough logs for a checkpoint to sync the whole volume.
    for _ in 0..2 {
        (1..15).for_each(|partition| bench.append(log(partition), 200));
        bench.flush()?;
        bench.rest()?;
    }
    bench.append(log(2), 200);
    bench.truncate(log(2), 2, Leftovers::SetAside);
    bench.flush()?;
    bench.expire(log(1), 2);
    bench.delete(log(3));
    bench.restart(log(4), 50);
    bench.flush()?;
    for partition in 0..5 {
        bench.append(log(partition), 6000);
        bench.append(log(partition), 100);
        bench.flush()?;
    }
    bench.compact()?;
    bench.rest()
}

fn live_on(bench: &mut Bench) -> Result<(), Dead> {
    for bytes in [100, 6000] {
        bench.append(log(1), bytes);
        bench.append(COMPACTED, 100);
        bench.flush()?;
    }
    bench.rest()
}

/// Gives the places that synced.
fn trial(
    seed: u64,
    step: u32,
    fault: Fault,
    ignored: Option<Site>,
) -> Result<BTreeSet<Site>, String> {
    let card = Card::new(seed << 32 | u64::from(step));
    card.state().ignored_sync = ignored;
    let mut bench = Bench::new(card.clone());
    card.state().steps_left = Some(step);
    let _ = live(&mut bench);
    card.state().steps_left = None;
    let lost: &[&str] = match fault {
        Fault::PowerCut | Fault::Kill => &[],
        Fault::KillAndLoseJournal => &["journal"],
        Fault::KillAndLoseCheckpoints => &["checkpoint.a", "checkpoint.b"],
    };
    if matches!(fault, Fault::PowerCut | Fault::KillAndLoseCheckpoints) {
        card.state().cut_power();
    }
    let in_files = bench.in_files("logs/");
    lost.iter().for_each(|path| card.state().lose_file(path));
    let mut rng = fastrand::Rng::with_seed(seed << 32 | u64::from(step));
    // Once while it opens and mends the folder, and once after.
    card.state().steps_left = Some(rng.u32(1..36));
    bench.reopen();
    if bench.flush().is_err() {
        card.state().cut_power();
        bench.reopen();
    }
    card.state().steps_left = None;
    if lost.is_empty() {
        bench.check()?;
    } else {
        bench.take_as_found();
        let _ = bench.flush();
    }
    card.state().steps_left = Some(rng.u32(1..40));
    let _ = live_on(&mut bench);
    card.state().cut_power();
    bench.reopen();
    bench.check()?;
    if matches!(fault, Fault::KillAndLoseCheckpoints) {
        bench.check_set_aside(&in_files)?;
    }
    Ok(card.state().sync_sites.clone())
}

fn trials(seeds: u64) -> impl Iterator<Item = (u64, u32, Fault)> {
    let mut bench = Bench::new(Card::new(0));
    assert!(live(&mut bench).is_ok());
    let steps = bench.card.state().steps;
    (0..seeds).flat_map(move |seed| {
        (1..=steps + 1).flat_map(move |step| FAULTS.map(|fault| (seed, step, fault)))
    })
}

fn syncs_in_the_source() -> usize {
    let files = std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/src/store")).unwrap();
    let callers = files.map(|file| file.unwrap().path()).filter(|path| !path.ends_with("meter.rs"));
    let count = |text: String| {
        ["file.sync(", ".sync_folder(", ".sync_everything("].map(|call| text.matches(call).count())
    };
    callers.flat_map(|path| count(std::fs::read_to_string(path).unwrap())).sum()
}

#[test]
fn nothing_flushed_is_lost_at_any_step_and_every_sync_is_needed_for_that() {
    let mut sites = BTreeSet::new();
    for (seed, step, fault) in trials(2) {
        let result = trial(seed, step, fault, None);
        sites.extend(
            result.unwrap_or_else(|error| panic!("seed {seed}, step {step}, {fault:?}: {error}")),
        );
    }
    assert_eq!(
        sites.len(),
        syncs_in_the_source(),
        "a sync was never reached; these were: {sites:#?}"
    );
    for site in sites {
        // The first steps make the folder, and few trials end there.
        let early = trials(200).filter(|&(_, step, _)| step < 12);
        let mut all = trials(1).chain(early).chain(trials(20));
        let caught = all.find(|&(seed, step, fault)| trial(seed, step, fault, Some(site)).is_err());
        println!("without the sync at {site}: {caught:?}");
        assert!(caught.is_some(), "nothing is lost without the sync at {site}");
    }
}

#[test]
fn a_write_that_a_crash_cut_short_does_not_come_back_when_the_journal_is_damaged() {
    for step in 1..12 {
        let mut bench = Bench::new(Card::new(0));
        bench.append(log(1), 6000);
        assert!(bench.flush().and_then(|()| bench.rest()).is_ok());
        bench.card.state().steps_left = Some(step);
        bench.append(log(1), 6000);
        let _ = bench.flush();
        bench.card.state().steps_left = None;
        bench.reopen();
        bench.check().unwrap();
        // The frame that is hit holds another log's record, and nothing else.
        for (partition, bytes) in [(2, 3000), (1, 100)] {
            bench.append(log(partition), bytes);
            assert!(bench.flush().is_ok());
        }
        let expected = bench.records(log(1));
        bench.card.state().rot("journal", |bytes| {
            let run =
                |window: &[u8]| window[0] != 0 && window.iter().all(|&byte| byte == window[0]);
            let at = (0..bytes.len() - 2900).rfind(|&at| run(&bytes[at..at + 2900])).unwrap();
            bytes[at] ^= 0xff;
        });
        bench.reopen();
        assert_eq!(bench.records(log(1)), expected, "step {step}");
    }
}
