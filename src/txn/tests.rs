//! The coordinator against a log that the test replicates. What one broker answers in the usual
//! cases is compared with Kafka in the system tests, and faults are the simulator's.

use std::collections::BTreeSet;

use super::coordinator::Coordinator;
use super::entry::{Identity, Phase};
use super::*;
use crate::wire::batch::Batch;
use crate::wire::records::records;

struct Bench {
    coordinator: Coordinator,
    settings: Settings,
    clock: Clock,
    rng: fastrand::Rng,
    out: VecDeque<Output>,
    log: Vec<Vec<u8>>,
    markers: Vec<Marker>,
}

impl Bench {
    fn new(settings: Settings) -> Self {
        let (clock, rng) = (Clock { now: Duration::ZERO, wall_ms: 0 }, fastrand::Rng::with_seed(1));
        let (out, log, markers) = Default::default();
        Self {
            coordinator: Coordinator::new(2, 0, 1, settings),
            settings,
            clock,
            rng,
            out,
            log,
            markers,
        }
    }

    /// Replicates every write, and every marker if `marks`.
    fn settle(&mut self, marks: bool) {
        self.coordinator.handle_timeout(self.clock, &mut self.rng, &mut self.out);
        self.coordinator.flush(self.clock, &mut self.out);
        while let Some(output) = self.out.pop_front() {
            match output {
                Output::Write { id, batch, .. } => {
                    self.log.push(batch);
                    self.coordinator.written(self.clock.now, id, &mut self.out);
                }
                Output::Mark { id, place, marker, .. } if marks => {
                    self.markers.push(marker);
                    self.coordinator.marked(self.clock, &id, &place, &mut self.out);
                }
                _ => {}
            }
        }
    }

    fn fail_over(&mut self) {
        self.coordinator = Coordinator::new(2, self.coordinator.epoch + 1, 1, self.settings);
        for batch in &self.log {
            for record in records(Batch::first(batch).unwrap(), &mut Vec::new()).unwrap().flatten()
            {
                self.coordinator.load(record.key.unwrap(), record.value).unwrap();
            }
        }
        self.coordinator.finish_loading(self.clock.now, &mut self.out);
    }

    fn init(&mut self, id: &str, held: Option<Identity>) -> Result<Identity, ErrorCode> {
        self.coordinator.init(self.clock, &mut self.rng, id, 10_000, held)
    }

    fn add(&mut self, id: &str, producer: Identity, partitions: i32) -> Result<(), ErrorCode> {
        let places = BTreeSet::from_iter((0..partitions).map(|index| ("lines".into(), index)));
        self.coordinator.add(self.clock, (id, producer), places, 0)
    }

    fn commit(&mut self, id: &str, producer: Identity) -> Result<Identity, ErrorCode> {
        self.coordinator.end(self.clock, (id, producer), true, Some(&mut self.rng)).map(|it| it.0)
    }
}

#[test]
fn no_marker_is_sent_before_the_decision_is_replicated_and_a_successor_sends_them_all() {
    let mut bench = Bench::new(Settings::default());
    let producer = bench.init("a", None).unwrap();
    bench.add("a", producer, 2).unwrap();
    let next = bench.commit("a", producer).unwrap();
    bench.coordinator.flush(bench.clock, &mut bench.out);
    assert!(matches!(bench.out.make_contiguous(), [Output::Write { .. }]));
    bench.settle(false);

    bench.fail_over();
    assert_eq!(bench.add("a", next, 1), Err(ErrorCode::CONCURRENT_TRANSACTIONS));
    bench.settle(true);
    let marker =
        Marker { producer_id: next.0, producer_epoch: 1, coordinator_epoch: 1, commits: true };
    assert_eq!(bench.markers, [marker; 2]);
    assert_eq!(bench.commit("a", producer), Ok(next), "a retry is known for one");
}

#[test]
fn a_producer_gets_a_new_id_when_its_epochs_run_out() {
    let mut bench = Bench::new(Settings::default());
    let first = bench.init("a", None).unwrap();
    let mut last = first;
    while last.1 < i16::MAX - 1 {
        last = bench.init("a", Some(last)).unwrap();
    }
    bench.add("a", last, 1).unwrap();
    let next = bench.commit("a", last).unwrap();
    assert_eq!((next.0 != first.0, partition_of_producer(next.0), next.1), (true, 2, 0));
    bench.settle(false);
    bench.fail_over();
    bench.settle(true);
    assert_eq!(
        (bench.markers[0].producer_id, bench.markers[0].producer_epoch),
        (first.0, i16::MAX)
    );
    assert_eq!(bench.commit("a", last), Ok(next));
    assert_eq!(bench.add("a", last, 1), Err(ErrorCode::PRODUCER_FENCED));
    assert_eq!(bench.add("a", next, 1), Ok(()));
}

#[test]
fn a_producer_whose_transaction_timed_out_is_fenced_and_may_ask_for_the_new_epoch() {
    let mut bench = Bench::new(Settings::default());
    let producer = bench.init("a", None).unwrap();
    bench.add("a", producer, 1).unwrap();
    for (milliseconds, phase) in
        [(9_999, Phase::Ongoing), (10_000, Phase::Complete { commits: false })]
    {
        bench.clock.now = Duration::from_millis(milliseconds);
        bench.settle(true);
        assert_eq!(bench.coordinator.entries["a"].phase, phase);
    }
    assert_eq!(bench.add("a", producer, 1), Err(ErrorCode::PRODUCER_FENCED));
    assert_eq!(bench.init("a", Some(producer)), Ok((producer.0, 1)));
}

#[test]
fn at_the_limit_of_ids_the_one_idle_longest_goes_but_never_an_open_one() {
    let mut bench = Bench::new(Settings { max_ids: 3, ..Settings::default() });
    let open = bench.init("open", None).unwrap();
    bench.add("open", open, 1).unwrap();
    for id in ["z", "b", "c"] {
        bench.init(id, None).unwrap();
        bench.settle(true);
        bench.fail_over();
    }
    assert!(bench.coordinator.entries.keys().map(|id| &**id).eq(["b", "c", "open"]));
}

#[test]
fn open_transactions_and_their_partitions_are_limited_until_one_ends() {
    let mut bench =
        Bench::new(Settings { max_open: 1, max_partition_bytes: 100, ..Settings::default() });
    let [a, b] = ["a", "b"].map(|id| bench.init(id, None).unwrap());
    assert_eq!(bench.add("a", a, 3), Err(ErrorCode::POLICY_VIOLATION));
    assert_eq!(bench.add("a", a, 1), Ok(()));
    bench.settle(true);
    bench.fail_over();
    assert_eq!(bench.add("b", b, 1), Err(ErrorCode::POLICY_VIOLATION));
    bench.commit("a", a).unwrap();
    bench.settle(true);
    assert_eq!(bench.add("b", b, 2), Ok(()));
}
