//! Reads some partitions of a topic from their leaders, in order within each.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::ControlFlow;
use std::time::{Duration, Instant};

use super::retry::Patience;
use super::{Cluster, Positions, Start};
use crate::cli::{Failure, say};
use crate::client::{Address, REPLY_TIMEOUT, Setback, Topic, worse};
use crate::wire::batch::{Batch, Unframed, batches};
use crate::wire::kafka::{
    ErrorCode, FetchPartition, FetchPartitionResponse, FetchRequest, FetchTopic, READ_COMMITTED,
    list_offsets,
};
use crate::wire::lean::Gather;
use crate::wire::records::{Record, records};

const PARTITION_FETCH_BYTES: i32 = 1 << 20;
const FETCH_BYTES: i32 = 4 << 20;
/// A round lasts as long as its idlest leader waits, so this bounds the delay of a new record.
const IDLE_WAIT_MS: i32 = 250;
/// How soon a follower of the topic notices new partitions.
const REFRESH_INTERVAL: Duration = Duration::from_secs(30);

/// Takes a record with its partition, and says whether it wants another.
pub type Sink<'a> = dyn FnMut(i32, &Record<'_>) -> ControlFlow<()> + 'a;

struct Cursor {
    position: i64,
    /// Records below it are passed over: the user's offset may lie beyond a partition's end.
    first_wanted: i64,
    /// Where the partition ended when reading began.
    first_end: i64,
    /// A saved position lies beyond `first_end`, and no fetch has yet said whether it is valid.
    is_past_end: bool,
}

impl Cursor {
    /// Hands over the wanted records below `end`. The last batch of a fetch may be cut short.
    fn read(
        &mut self,
        answer: &FetchPartitionResponse<'_>,
        end: i64,
        scratch: &mut Vec<u8>,
        sink: &mut Sink<'_>,
    ) -> Result<ControlFlow<()>, String> {
        let (bytes, mut aborting) = (answer.records, BTreeSet::new());
        let mut aborted = answer.aborted_transactions.clone().unwrap_or_default();
        aborted.sort_unstable_by_key(|it| std::cmp::Reverse(it.first_offset));
        if let Err(Unframed::OtherFormat(_) | Unframed::BadLength) = Batch::first(bytes) {
            return Err("the batch is damaged, or in a format older than Kafka 0.11".into());
        }
        for batch in batches(bytes) {
            if !batch.checksum_holds() {
                return Err("the batch does not match its checksum".into());
            }
            while let Some(begun) = aborted.pop_if(|it| it.first_offset < batch.end_offset()) {
                aborting.insert(begun.producer_id);
            }
            if batch.is_control() {
                aborting.remove(&batch.producer_id());
            }
            let is_hidden = batch.is_control()
                || batch.is_transactional() && aborting.contains(&batch.producer_id());
            for record in records(batch, scratch).map_err(|bad| bad.to_string())? {
                let record = record.map_err(|bad| bad.to_string())?;
                let wanted = self.position.max(self.first_wanted)..end;
                if wanted.contains(&record.offset) && !is_hidden {
                    self.position = record.offset + 1;
                    if sink(answer.partition_index, &record).is_break() {
                        return Ok(ControlFlow::Break(()));
                    }
                }
            }
            self.position = self.position.max(batch.end_offset().min(end));
        }
        Ok(ControlFlow::Continue(()))
    }
}

pub struct Consumer {
    cluster: Cluster,
    topic: Topic,
    start: Start,
    follows: bool,
    cursors: BTreeMap<i32, Cursor>,
    patience: Patience,
    next_refresh: Instant,
    /// The last round brought records, so the next should not wait for idle leaders.
    is_busy: bool,
    rounds: usize,
    scratch: Vec<u8>,
}

impl Consumer {
    pub fn new(mut cluster: Cluster, topic: Topic, start: Start, follows: bool) -> Self {
        cluster.isolation_level = READ_COMMITTED;
        Self {
            patience: cluster.patience(),
            cluster,
            topic,
            start,
            follows,
            cursors: BTreeMap::new(),
            next_refresh: Instant::now() + REFRESH_INTERVAL,
            is_busy: true,
            rounds: 0,
            scratch: Vec::new(),
        }
    }

    pub fn topic(&self) -> &Topic {
        &self.topic
    }

    pub fn partition_count(&self) -> i32 {
        self.topic.partition_count()
    }

    pub fn positions(&self) -> Positions {
        self.cursors.iter().map(|(&partition, cursor)| (partition, cursor.position)).gather()
    }

    pub fn is_finished(&self) -> bool {
        !self.follows && self.unfinished().next().is_none()
    }

    fn unfinished(&self) -> impl Iterator<Item = i32> {
        let has_more = |it: &Cursor| self.follows || it.is_past_end || it.position < it.first_end;
        self.cursors.iter().filter(move |(_, cursor)| has_more(cursor)).map(|(&index, _)| index)
    }

    /// Lets go of every partition, and looks at the topic afresh.
    pub fn reset(&mut self) -> Result<(), Failure> {
        self.cursors.clear();
        self.cluster.patience().retry(|| self.cluster.refresh(&mut self.topic))
    }

    /// Begins to read `partitions`: at `resume` where that has a position, else at the start.
    pub fn add(&mut self, partitions: &[i32], resume: &Positions) -> Result<(), Failure> {
        let bounds = self.cluster.bounds(&mut self.topic, partitions, self.start)?;
        for (&partition, bounds) in partitions.iter().zip(bounds) {
            let first_end = bounds.end;
            let (position, first_wanted) = match (resume.get(&partition), self.start) {
                (Some(&position), _) => (position, 0),
                (None, Start::Offset(offset)) => (offset.min(first_end), offset),
                (None, _) => (bounds.wanted, 0),
            };
            // The end may only seem lower, as a new leader catches up.
            let is_past_end = position > first_end;
            self.cursors
                .insert(partition, Cursor { position, first_wanted, first_end, is_past_end });
        }
        Ok(())
    }

    /// Refuses a starting offset that no partition has reached.
    pub fn check_start(&self) -> Result<(), Failure> {
        let end = self.cursors.values().map(|cursor| cursor.first_end).max().unwrap_or(0);
        match self.start {
            Start::Offset(offset) if offset > end => Err(Failure::failed(format!(
                "offset {offset} is beyond the end of topic {:?}; offsets count within each \
                 partition, so choose one from 0 to {end}",
                self.topic.name
            ))),
            _ => Ok(()),
        }
    }

    /// Fetches once from each leader. Trouble that may pass ends the round early, not the reading.
    pub fn poll(&mut self, sink: &mut Sink<'_>) -> Result<(), Failure> {
        let mut outcome = Ok(());
        if Instant::now() >= self.next_refresh {
            self.next_refresh = Instant::now() + REFRESH_INTERVAL;
            outcome = self.cluster.refresh(&mut self.topic);
        }
        let before = self.positions();
        outcome = worse(outcome, self.fetch_round(sink));
        self.is_busy = self.positions() != before;
        if !self.is_busy && !self.follows && !self.is_finished() {
            let action = format!("read topic {:?} to its end", self.topic.name);
            outcome = outcome.and(Setback::unless_ok(action, ErrorCode::OFFSET_NOT_AVAILABLE));
        }
        let Err(setback) = outcome else {
            self.patience.recover();
            return Ok(());
        };
        self.cluster.try_another_contact();
        self.next_refresh = Instant::now();
        match setback {
            // Partitions that work are not held up by those that do not.
            Setback::Passing(_) if self.is_busy => Ok(()),
            setback => self.patience.endure(setback),
        }
    }

    fn fetch_round(&mut self, sink: &mut Sink<'_>) -> Result<(), Setback> {
        let (routes, mut outcome) = self.cluster.route(&self.topic, self.unfinished());
        if routes.is_empty() {
            std::thread::sleep(Duration::from_millis(IDLE_WAIT_MS as u64));
        }
        self.rounds = self.rounds.wrapping_add(1);
        let mut asked = Vec::new();
        for (address, partitions) in routes {
            match self.send_fetch(&address, partitions) {
                Ok(()) => asked.push(address),
                failed => outcome = worse(outcome, failed),
            }
        }
        let mut out_of_range = Vec::new();
        for address in asked {
            match self.receive_fetch(&address, &mut out_of_range, sink) {
                Ok(ControlFlow::Break(())) => return Ok(()),
                received => outcome = worse(outcome, received.map(drop)),
            }
        }
        worse(outcome, self.restart(&out_of_range))
    }

    fn send_fetch(&mut self, address: &Address, mut partitions: Vec<i32>) -> Result<(), Setback> {
        // A broker fills its reply in the order asked, so each partition gets a turn at the front.
        let turn = self.rounds % partitions.len();
        partitions.rotate_left(turn);
        let partitions = partitions.into_iter().map(|partition| FetchPartition {
            partition,
            fetch_offset: self.cursors[&partition].position,
            partition_max_bytes: PARTITION_FETCH_BYTES,
            ..Default::default()
        });
        let (topic, topic_id) = (&self.topic.name, self.topic.id);
        self.cluster.connection(address)?.send(&FetchRequest {
            max_wait_ms: if self.is_busy { 0 } else { IDLE_WAIT_MS },
            min_bytes: 1,
            max_bytes: FETCH_BYTES,
            isolation_level: READ_COMMITTED,
            topics: vec![FetchTopic { topic, topic_id, partitions: partitions.collect() }],
            ..Default::default()
        })
    }

    fn receive_fetch(
        &mut self,
        address: &Address,
        out_of_range: &mut Vec<i32>,
        sink: &mut Sink<'_>,
    ) -> Result<ControlFlow<()>, Setback> {
        let response = self.cluster.in_use(address).receive::<FetchRequest<'_>>(REPLY_TIMEOUT)?;
        let name = &self.topic.name;
        let mut outcome =
            Setback::unless_ok(format_args!("read topic {name:?}"), response.error_code);
        for answer in response.responses.iter().flat_map(|topic| &topic.partitions) {
            let partition = answer.partition_index;
            let Some(cursor) = self.cursors.get_mut(&partition) else { continue };
            let action = || format!("read {}", self.topic.describe(partition));
            match answer.error_code {
                ErrorCode::NONE => cursor.is_past_end = false,
                ErrorCode::OFFSET_OUT_OF_RANGE => out_of_range.push(partition),
                code => outcome = worse(outcome, Err(Setback::refused(action(), code, None))),
            }
            let end = if self.follows { i64::MAX } else { cursor.first_end };
            let flow = cursor.read(answer, end, &mut self.scratch, sink).map_err(|cause| {
                Setback::Final(Failure::failed(format!(
                    "cannot {} at offset {}: {cause}; start after it with --partition and --from",
                    action(),
                    cursor.position
                )))
            })?;
            if flow.is_break() {
                return Ok(flow);
            }
        }
        outcome.map(ControlFlow::Continue)
    }

    /// Goes to the oldest record that is left, which skips nothing that could still be read.
    fn restart(&mut self, partitions: &[i32]) -> Result<(), Setback> {
        let oldest = self.cluster.list_offsets(&self.topic, partitions, list_offsets::EARLIEST)?;
        for (partition, earliest) in oldest {
            let Some(cursor) = self.cursors.get_mut(&partition) else { continue };
            if earliest == cursor.position {
                let action = format!("read {}", self.topic.describe(partition));
                return Setback::unless_ok(action, ErrorCode::OFFSET_NOT_AVAILABLE);
            }
            say(format_args!(
                "{} does not hold offset {}; going on from its oldest, {earliest}",
                self.topic.describe(partition),
                cursor.position
            ));
            (cursor.position, cursor.is_past_end) = (earliest, false);
        }
        Ok(())
    }
}
