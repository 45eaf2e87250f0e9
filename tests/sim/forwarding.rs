//! A site with an uplink to a far pipit, and the check that all has arrived there.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use pipit::client::Address;
use pipit::uplink::{Report, Settings};
use pipit::wire::batch::Batch;
use pipit::wire::ids::LogId;
use pipit::wire::records::records;

use crate::site::Site;
use crate::wan::Wan;
use crate::world::{World, ms, seconds};

pub const PREFIX: &str = "site.";

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Stored {
    pub partition: i32,
    pub offset: i64,
    pub key: Option<Vec<u8>>,
    pub value: Option<Vec<u8>>,
    pub timestamp: i64,
    pub headers: Vec<(Vec<u8>, Option<Vec<u8>>)>,
}

pub fn settings() -> Settings {
    Settings {
        bootstrap: vec![Address { host: "192.0.2.1".into(), port: 9092 }],
        topics: vec![".*".into()],
        prefix: PREFIX.into(),
        interval: ms(300),
        timeout: seconds(4),
        transaction_timeout: seconds(8),
        ..Settings::default()
    }
}

impl World {
    /// Before any node is started.
    pub fn connect_to(&mut self, far: Site, settings: &Settings) {
        self.nodes.iter_mut().for_each(|node| node.settings.uplink = settings.clone());
        self.now = far.world.now;
        self.wan = Some(Box::new(Wan::to(far.world)));
    }

    /// What a `read_committed` consumer would get from the leaders.
    pub fn committed(&self, topic: &str) -> Vec<Stored> {
        let mut found = Vec::new();
        let image = self.image(self.running()[0]).unwrap();
        let Some((id, topic)) = image.topic_named(topic) else { return found };
        for (id @ LogId { partition, .. }, state) in topic.logs(id).zip(&topic.partitions) {
            let leader = state.leader.unwrap().0 as usize;
            let log = self.broker(leader).unwrap().logs().get(id).unwrap();
            let visible = log.summary.start..log.summary.stable();
            let visit = |batch: Batch<'_>| {
                if batch.is_control() || log.summary.transactions.has_aborted(batch) {
                    return;
                }
                let mut scratch = Vec::new();
                let all = records(batch, &mut scratch).unwrap().map(Result::unwrap);
                found.extend(all.filter(|it| visible.contains(&it.offset)).map(|it| {
                    Stored {
                        partition,
                        offset: it.offset,
                        key: it.key.map(Vec::from),
                        value: it.value.map(Vec::from),
                        timestamp: it.timestamp,
                        headers: it
                            .headers
                            .iter()
                            .map(|(name, it)| (name.into(), it.map(Vec::from)))
                            .collect(),
                    }
                }));
            };
            assert_eq!(log.verify(&self.nodes[leader].card, id, visit), [""; 0]);
        }
        found
    }

    pub fn forwarder(&self) -> Option<usize> {
        let node = self
            .running()
            .into_iter()
            .filter_map(|node| self.image(node))
            .max_by_key(|it| it.uplink.version);
        Some(node?.uplink.forwarder?.0 as usize)
    }

    pub fn report(&mut self) -> Option<Report> {
        let node = self.forwarder()?;
        let (now, process) = (self.now, self.nodes[node].process.as_ref()?);
        let ledger = process.broker.uplink_ledger()?;
        Some(ledger.lock()).filter(|it| it.is_forwarder).map(|it| it.report(now - process.started))
    }

    pub fn arrived(&mut self, topic: &str) -> Vec<Stored> {
        self.wan().far.committed(&format!("{PREFIX}{topic}"))
    }

    pub fn is_drained(&mut self) -> bool {
        self.report().is_some_and(|report| report.topics.iter().all(|it| it.backlog == Some(0)))
    }

    /// Says how long it took.
    pub fn drain(&mut self, patience: Duration) -> Duration {
        let start = self.now;
        // The leaders' news, and at the end the far side's markers, take a moment.
        self.run_for(ms(500));
        while !self.is_drained() {
            assert!(self.now < start + patience, "no progress: {:#?}", self.report());
            self.run_for(ms(100));
        }
        let took = self.now - start;
        self.run_for(seconds(1));
        took
    }
}

/// In each partition's order.
fn contents(records: Vec<Stored>) -> Vec<Stored> {
    records.into_iter().map(|it| Stored { offset: 0, ..it }).collect()
}

impl Site {
    pub fn upset_uplink(&mut self) {
        let (mut rng, size) = (self.world.rng.fork(), self.world.nodes.len());
        let node = self.world.forwarder().unwrap_or(rng.usize(..size));
        let (fault, wan) = (rng.u8(..12), self.world.wan());
        let far_node = rng.usize(..wan.far.nodes.len());
        log::debug!("uplink fault {fault} on node {node} (and far node {far_node})");
        match fault {
            0 => wan.cut(),
            1 => _ = wan.mute.insert(node),
            2 | 3 => _ = wan.deaf.insert(node),
            4 => wan.far.kill(far_node),
            5 => wan.far.cut_power(far_node),
            6 => self.world.cut_power(node),
            7 => self.isolate(&[node]),
            _ => self.mend_uplink(),
        }
    }

    fn mend_uplink(&mut self) {
        let wan = self.world.wan();
        wan.mend();
        (0..wan.far.nodes.len()).for_each(|node| wan.far.start(node));
    }

    /// For a site that has finished.
    pub fn check_forwarding(&mut self) {
        self.mend_uplink();
        self.world.run_for(seconds(15));
        self.world.drain(seconds(400));
        // A transaction that was cut short holds readers back until its forwarder returns.
        self.world.run_for(seconds(10));
        let topics = self.agreed_image().unwrap().topics().filter(|(_, it)| !it.is_internal());
        for name in topics.map(|(_, topic)| topic.name.to_string()).collect::<Vec<_>>() {
            let (here, there) =
                (contents(self.world.committed(&name)), contents(self.world.arrived(&name)));
            if !name.starts_with("compacted") {
                assert_eq!(here.len(), there.len(), "records of {name}");
                assert!(here == there, "the records of {name} differ");
                continue;
            }
            assert_eq!(
                there.iter().collect::<BTreeSet<_>>().len(),
                there.len(),
                "{name} has repeats"
            );
            let latest = |all: Vec<Stored>| -> BTreeMap<_, _> {
                all.into_iter().map(|it| (it.key.clone(), it)).collect()
            };
            assert!(latest(here) == latest(there), "the latest records of {name} differ");
        }
    }
}
