//! How a store becomes a member: by founding a cluster, or by being admitted to one.
//!
//! It first asks whether it would be admitted and only then writes its identity, so a wrong secret
//! or a duplicate id leaves a blank card blank. Founding is never an accident: it takes a node
//! that stands alone, or else no member that answers and either `--found` or a majority of
//! `cluster.size`.

use std::time::Duration;

use super::image::{Image, Member, Standing};
use super::metadata_log::MetadataLog;
use super::notes::{self, Identity};
use super::{Cluster, Quorum};
use crate::store::{Logs, Ticket};
use crate::wire::ids::{NodeId, StoreId};
use crate::wire::kafka::ErrorCode;
use crate::wire::peer::{
    Applicant, Boot, ClusterMark, FORMAT_LEVEL, Message, Outcome, Request, Snapshot, encode,
};

const ASK_EVERY: Duration = Duration::from_millis(500);
/// How long a founder listens for a cluster that is already there.
const FOUND_AFTER: Duration = Duration::from_secs(2);
/// A card that was just swapped must outwait its predecessor's session, and a change of controller.
const DUPLICATE_PATIENCE: Duration = Duration::from_secs(4);

const FIRST_REMINDER: Duration = Duration::from_secs(7);
const REMIND_EVERY: Duration = Duration::from_secs(30);

#[derive(Default)]
pub struct Joining {
    /// Makes the identity durable. `None` while the card is untouched.
    pub identity_written: Option<Ticket>,
    ask_at: Duration,
    asked: usize,
    remind_at: Option<Duration>,
    pub met_member: Option<StoreId>,
    /// The cluster's last word, if that was to wait.
    put_off: Option<String>,
    duplicate_since: Option<Duration>,
}

impl Joining {
    pub fn after(identity_written: Option<Ticket>) -> Self {
        Self { identity_written, ..Self::default() }
    }
}

impl Identity {
    pub fn new(node: Option<NodeId>, rng: &mut fastrand::Rng) -> Self {
        Self {
            store: StoreId(rng.u64(1..)),
            lineage: Default::default(),
            node,
            cluster: None,
            predecessor: None,
            known_members: Vec::new(),
            keyring: None,
            pledge: None,
        }
    }

    pub fn write(&self, logs: &mut Logs) -> Ticket {
        logs.note(notes::IDENTITY, Some(encode(self)))
    }
}

impl Cluster {
    pub(super) fn poll_joining(&mut self, now: Duration, logs: &mut Logs) {
        let members: Vec<StoreId> = self
            .links
            .peers()
            .filter(|peer| peer.cluster.is_some())
            .map(|peer| peer.store)
            .collect();
        let joining = &mut self.joining;
        joining.met_member = members.first().copied().or(joining.met_member);
        let listens = self.settings.listens_first
            || self.settings.discovers
            || !self.settings.seeds.is_empty();
        let has_listened = !listens || now >= self.started_at + FOUND_AFTER;
        let may_found = self.settings.may_found
            && joining.identity_written.is_none()
            && joining.met_member.is_none();
        if may_found && has_listened || self.poll_founding(now, logs) {
            return self.found(logs);
        }
        if *self.joining.remind_at.get_or_insert(now + FIRST_REMINDER) <= now {
            self.joining.remind_at = Some(now + REMIND_EVERY);
            let seeds: Vec<_> =
                self.settings.seeds.iter().map(|seed| format!(" at {seed}")).collect();
            log::warn!("still waiting to join{}: {}", seeds.join(" or"), self.reason_to_wait());
        }
        let joining = &mut self.joining;
        if members.is_empty()
            || now < joining.ask_at
            || joining.identity_written.is_some_and(|ticket| !logs.is_flushed(ticket))
        {
            return;
        }
        (joining.ask_at, joining.asked) = (now + ASK_EVERY, joining.asked.wrapping_add(1));
        let applicant = Applicant {
            node: self.identity.node,
            store: self.identity.store,
            predecessor: self.identity.predecessor,
            is_intact: self.doubt.is_some_and(|doubt| !doubt.lost_writes),
            is_witness: self.settings.is_witness,
            endpoints: self.endpoints.clone(),
            format_level: FORMAT_LEVEL,
            only_asking: joining.identity_written.is_none(),
            vacancy: self.settings.vacancy(),
        };
        let call =
            Message::Call { id: joining.asked as u64, request: Request::Join(Box::new(applicant)) };
        self.links.send(members[joining.asked % members.len()], &call);
    }

    /// For a node that is no member yet.
    pub fn reason_to_wait(&self) -> String {
        let usual = if self.links.peers().any(|peer| peer.cluster.is_some()) {
            "the cluster has no controller; start a majority of its voters, or see `pipit cluster recover`"
        } else if let Some(reason) = self.reason_not_to_found() {
            return reason;
        } else if self.settings.seeds.is_empty() {
            return "no member answers by mDNS; start one, or name one in cluster.join if the network blocks multicast; a new cluster needs --found or cluster.size".to_owned();
        } else {
            return "no member answers; check cluster.join and the network".to_owned();
        };
        self.joining.put_off.clone().unwrap_or_else(|| usual.to_owned())
    }

    pub(super) fn join_answered(&mut self, now: Duration, outcome: Outcome, logs: &mut Logs) {
        let joining = &mut self.joining;
        match outcome {
            Ok(_) if joining.identity_written.is_none() => {
                (joining.identity_written, joining.ask_at) = (Some(self.identity.write(logs)), now);
            }
            Ok(_) => {}
            Err(refusal) if refusal.code == ErrorCode::REQUEST_TIMED_OUT.0 => {
                joining.put_off = None
            }
            Err(refusal) if refusal.code == ErrorCode::BROKER_NOT_AVAILABLE.0 => {
                joining.put_off = Some(refusal.message);
                // Or two cards that wait could found a second cluster after a power cut.
                if self.identity.cluster.is_none() {
                    self.identity.cluster =
                        self.links.peers().find_map(|peer| Some(peer.cluster?.id));
                    joining.identity_written = Some(self.identity.write(logs));
                }
            }
            Err(refusal) => {
                let is_reborn = self.identity.predecessor.is_some();
                let patience = DUPLICATE_PATIENCE * if is_reborn { 5 } else { 1 };
                if refusal.code != ErrorCode::DUPLICATE_BROKER_REGISTRATION.0
                    || now >= *joining.duplicate_since.get_or_insert(now) + patience
                {
                    self.fail(format!("cannot join the cluster: {}", refusal.message));
                }
            }
        }
    }

    fn found(&mut self, logs: &mut Logs) {
        let mark = ClusterMark {
            id: self.rng.u128(1 << 64..0xf8 << 120).to_be_bytes(),
            incarnation: 0,
            begun_by: None,
            format_level: FORMAT_LEVEL,
        };
        let founder = Member {
            store: self.identity.store,
            predecessor: None,
            boot: Boot::default(),
            is_live: false,
            is_voter: true,
            is_witness: self.settings.is_witness,
            standing: Standing::Regular,
            endpoints: self.endpoints.clone(),
            format_level: FORMAT_LEVEL,
        };
        let image = Image::new(mark, self.identity.node.unwrap_or(NodeId(1)), founder);
        self.enter(&Snapshot { index: 1, term: 1, image: encode(&image) }, logs);
    }

    /// Becomes a member, if the snapshot names this store.
    pub(super) fn enter(&mut self, snapshot: &Snapshot, logs: &mut Logs) {
        let Ok(log) = MetadataLog::from_snapshot(snapshot) else { return };
        let Some(node) = log.image.node_of(self.identity.store) else { return };
        let cluster = log.image.mark.id;
        let Ok(quorum) = Quorum::new(log, self.identity.store, self.rng.fork()) else { return };
        (self.identity.node, self.identity.cluster) = (Some(node), Some(cluster));
        (self.identity.pledge, self.founding) = Default::default();
        logs.note(notes::SNAPSHOT, Some(encode(snapshot)));
        self.boot_written = self.identity.write(logs);
        (self.quorum, self.keys_as_of) = (Some(quorum), None);
        self.touched.everything = true;
        // The peers know these links as an applicant's.
        self.links.close_all();
    }
}
