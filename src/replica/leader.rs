//! One partition as its leader sees it: how far each follower has come, and so where the watermark
//! and the in-sync set should be.

use std::time::Duration;

use super::canvass::Canvass;
use crate::cluster::Partition;
use crate::store::Log;
use crate::wire::ids::{LogId, NodeId};
use crate::wire::peer::{InSyncChange, Nodes};

/// A follower leaves the in-sync set when it has taken this long to flush what the leader had.
/// Cards stall for seconds at a time, and one that is merely slow should not cause churn.
const LAG_MAX: Duration = Duration::from_secs(10);

pub struct Leader {
    pub epoch: i32,
    /// Where the log ended when this epoch began.
    epoch_start: i64,
    version: u32,
    in_sync_count: usize,
    min_in_sync: usize,
    /// Whether the log may be sent to followers: its epoch is this run's, and it is marked shared.
    pub may_share: bool,
    pub followers: Vec<Progress>,
    /// A change to the in-sync set that the controller may still apply.
    pub pending: Option<Box<InSyncChange>>,
    pub(super) canvass: Option<Box<Canvass>>,
    /// Followers are to flush a start up to this one at once.
    pub(super) urgent_start: i64,
}

pub struct Progress {
    pub node: NodeId,
    pub is_in_sync: bool,
    pub flushed: i64,
    pub flushed_start: i64,
    /// `None` until its log is known to be a prefix of ours.
    pub stream: Option<Stream>,
    /// Since when it has been short of which offset.
    behind: Option<(Duration, i64)>,
    /// What it was dropped for lacking. The watermark is no measure, having waited for it.
    owed: i64,
}

pub struct Stream {
    /// The run of the follower that this stream goes to.
    pub boot: u64,
    pub next: i64,
    pub told_watermark: i64,
    pub told_start: i64,
    /// The follower has no room for records.
    pub is_paused: bool,
}

impl Leader {
    pub(super) fn new(epoch: i32, log_end: i64, canvass: Option<Box<Canvass>>) -> Self {
        Self {
            canvass,
            urgent_start: 0,
            epoch,
            epoch_start: log_end,
            version: 0,
            in_sync_count: 0,
            min_in_sync: 0,
            may_share: false,
            followers: Vec::new(),
            pending: None,
        }
    }

    /// Takes in the partition's metadata.
    pub fn update(&mut self, me: NodeId, partition: &Partition) {
        self.pending.take_if(|change| change.version != partition.version);
        self.version = partition.version;
        // A leader that runs without the controller is in the eligible set, and is all there is.
        self.in_sync_count = partition.in_sync.len().max(1);
        self.min_in_sync = partition.min_in_sync.into();
        self.followers.retain(|follower| partition.replicas.contains(&follower.node));
        for &node in partition.replicas.iter().filter(|&&node| node != me) {
            if self.follower(node).is_none() {
                self.followers.reserve_exact(1);
                self.followers.push(Progress {
                    node,
                    is_in_sync: false,
                    flushed: 0,
                    flushed_start: 0,
                    stream: None,
                    behind: None,
                    owed: 0,
                });
            }
        }
        for follower in &mut self.followers {
            follower.is_in_sync = partition.in_sync.contains(&follower.node);
        }
    }

    pub fn follower(&mut self, node: NodeId) -> Option<&mut Progress> {
        self.followers.iter_mut().find(|follower| follower.node == node)
    }

    pub fn has_min_in_sync(&self) -> bool {
        self.in_sync_count >= self.min_in_sync
    }

    /// Until the watermark reaches this epoch it may be lower than one that an earlier leader gave
    /// out, so it must not be reported as the latest offset.
    pub fn knows_watermark(&self, log: &Log) -> bool {
        log.summary.watermark >= self.epoch_start
    }

    /// The lowest flushed offset of everyone who is in sync or may be about to be. Below the
    /// minimum it stands still, which is what keeps the eligible replicas complete.
    pub fn watermark(&self, log: &Log) -> Option<i64> {
        let is_joining = |node| {
            self.pending
                .as_ref()
                .is_some_and(|change| change.add.iter().any(|&(added, _)| added == node))
        };
        let counted = self
            .followers
            .iter()
            .filter(|follower| follower.is_in_sync || is_joining(follower.node));
        self.has_min_in_sync()
            .then(|| counted.map(|follower| follower.flushed).fold(log.flushed, i64::min))
    }

    /// The start that holds whichever in-sync replica leads next.
    pub fn flushed_start(&self, log: &Log) -> i64 {
        let in_sync = self.followers.iter().filter(|follower| follower.is_in_sync);
        in_sync.map(|follower| follower.flushed_start).fold(log.flushed_start, i64::min)
    }

    pub(super) fn yield_to(&mut self, log: LogId, successor: NodeId) {
        let (remove, add, successor) = (Nodes::new(), Vec::new(), Some(successor));
        self.pending =
            Some(Box::new(InSyncChange { log, version: self.version, remove, add, successor }));
    }

    /// Starts a change that adds the followers that have caught up, and says whether it did.
    pub fn admit_followers(
        &mut self,
        id: LogId,
        log: &Log,
        is_live_as: impl Fn(NodeId, u64) -> bool,
    ) -> bool {
        let needed = log.summary.watermark.max(self.epoch_start);
        let ready = self.followers.iter().filter(|follower| {
            !follower.is_in_sync && follower.flushed >= needed.max(follower.owed)
        });
        let ready = ready.filter_map(|follower| {
            Some((follower.node, follower.stream.as_ref().filter(|stream| !stream.is_paused)?.boot))
        });
        let add = ready.filter(|&(node, boot)| is_live_as(node, boot)).collect();
        self.propose(id, Nodes::new(), add)
    }

    /// Starts a change that drops the followers that lag. Says whether any is behind at all.
    pub fn drop_laggards(&mut self, now: Duration, id: LogId, log: &Log) -> bool {
        for follower in &mut self.followers {
            follower
                .behind
                .take_if(|&mut (_, target)| follower.flushed >= target || !follower.is_in_sync);
            if follower.is_in_sync && follower.flushed < log.summary.end {
                let (since, _) = *follower.behind.get_or_insert((now, log.summary.end));
                follower.owed =
                    if now >= since + LAG_MAX { log.summary.end } else { follower.owed };
            }
        }
        let late = self
            .followers
            .iter()
            .filter(|follower| follower.behind.is_some_and(|(since, _)| now >= since + LAG_MAX));
        self.propose(id, late.map(|follower| follower.node).collect(), Vec::new());
        self.followers.iter().any(|follower| follower.behind.is_some())
    }

    fn propose(&mut self, log: LogId, remove: Nodes, add: Vec<(NodeId, u64)>) -> bool {
        let starts = self.pending.is_none() && !(remove.is_empty() && add.is_empty());
        if starts {
            self.pending = Some(Box::new(InSyncChange {
                log,
                version: self.version,
                remove,
                add,
                successor: None,
            }));
        }
        starts
    }
}
