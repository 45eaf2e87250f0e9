//! One node's part in the cluster: its identity, its links, its copy of the metadata and, while it
//! leads the quorum, the controller.
//!
//! A lone gateway is a cluster of one on the same code. The metadata is served from this node's own
//! copy whether or not a quorum is in reach. Records are not this module's business.

mod access;
mod calls;
mod contact;
mod controller;
mod declared;
mod draft;
mod election;
mod fit;
mod founding;
mod handshake;
mod image;
mod joining;
mod links;
mod members;
mod metadata_log;
mod moves;
mod neighbours;
mod notes;
mod orders;
mod placement;
mod quorum;
mod raft_wire;
mod rebirth;
mod secret;
mod session;
mod setting_table;
mod topic_settings;
mod topics;
mod uplink;
mod voters;

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::Duration;

pub use access::Access;
pub use calls::CallId;
pub use election::default_min_in_sync;
pub use handshake::Closure;
pub use image::{Image, Member, Partition, Standing, Topic, Touched};
pub use links::{Lane, LinkId, LinkOutput, Links};
pub use notes::Doubt;
pub use rebirth::EPOCH_LEAP;
pub use secret::LinkKeys;
pub use setting_table::{SETTINGS, Setting};
pub use topic_settings::{Cleanup, Compacting, TopicSettings, WhenFull, could_delete};
pub use topics::{Limits, check_name};

use self::calls::{Calls, Waiter};
use self::controller::{Answer, Caller, Controller};
use self::joining::Joining;
use self::links::Target;
use self::metadata_log::MetadataLog;
use self::notes::{Identity, Notes};
use self::quorum::Quorum;
use self::session::Phase;
use crate::store::{LOST_WRITES, Logs, Ticket};
use crate::wire::ids::{NodeId, StoreId};
use crate::wire::peer::{
    Boot, Endpoints, Message, Outcome, Progress, RaftKind, Rejection, Request,
};
use crate::wire::secret::LinkKey;
use crate::wire::site::{Declaration, Edition, Vacancy};

/// The unit of every timeout in the quorum and the controller.
const TICK: Duration = Duration::from_millis(100);
const CUT_OFF_AFTER: Duration = Duration::from_secs(2);
const PAUSE: Duration = Duration::from_millis(500);
/// Longer than a gateway takes to reboot, with a check of its card.
const REPLACE_AFTER: Duration = Duration::from_secs(300);
const RELAY_TIMEOUT: Duration = Duration::from_secs(3);

#[derive(Clone, Debug, Default)]
pub struct ClusterSettings {
    pub node_id: Option<NodeId>,
    pub is_witness: bool,
    /// From the secret in the settings. Without one the node can have no peers.
    pub key: Option<LinkKey>,
    /// Whether a blank store may start a new cluster.
    pub may_found: bool,
    /// Whether it first gives the members of an existing one time to call.
    pub listens_first: bool,
    /// Peer addresses at which to look for members.
    pub seeds: Vec<String>,
    /// Whether the runtime looks for them by mDNS.
    pub discovers: bool,
    /// How many nodes the site is to have.
    pub size: Option<u16>,
    pub replace_after: Option<Duration>,
    pub recover_after: Option<Duration>,
    pub declaration: Declaration,
    pub revision: Option<u32>,
    pub default_partitions: Option<u32>,
    pub limits: Limits,
}

impl ClusterSettings {
    pub fn vacancy(&self) -> Option<Vacancy> {
        let absent_ms = self.replace_after.unwrap_or(REPLACE_AFTER).as_millis() as u64;
        Some(Vacancy { size: self.size?, absent_ms })
    }
}

pub struct Cluster {
    settings: ClusterSettings,
    identity: Identity,
    boot: Boot,
    /// Every run flushes once before it registers, so that a later run's count is higher.
    boot_written: Ticket,
    endpoints: Endpoints,
    rng: fastrand::Rng,
    /// `None` until this store is a member.
    quorum: Option<Quorum>,
    joining: Joining,
    founding: founding::Founding,
    neighbours: Vec<neighbours::Neighbour>,
    /// Of the declaration in the settings.
    edition: Option<Edition>,
    gather_until: Option<Duration>,
    declare_at: Duration,
    rival_met_at: Option<Duration>,
    retired_met_at: Option<Duration>,
    controller: Option<Controller>,
    last_leader: Option<StoreId>,
    leaderless_since: Option<Duration>,
    phase: Phase,
    own_call: Option<CallId>,
    calls: Calls,
    finished: Vec<(CallId, Outcome)>,
    pub links: Links,
    link_keys: LinkKeys,
    /// The last entry and the last applied one, when those were worked out.
    keys_as_of: Option<((u64, u64), u64)>,
    /// The furthest that each member's store has been seen to come.
    remembered: BTreeMap<StoreId, Boot>,
    doubt: Option<Doubt>,
    touched: Touched,
    peers_changed: bool,
    started_at: Duration,
    tick_at: Duration,
    trusts_ticks_at: Duration,
    complain_at: Duration,
    /// When a node that this one was told to join was last refused, and why.
    seed_refusal: Option<(Duration, String)>,
    /// When peers first and last said that this node is a clone.
    called_clone: Option<Range<Duration>>,
    failure: Option<String>,
}

/// What has happened since the last poll.
#[derive(Default)]
pub struct News {
    pub touched: Touched,
    /// A link came or went.
    pub peers_changed: bool,
    pub finished: Vec<(CallId, Outcome)>,
}

/// The metadata in a store's notes, for reading a folder with no broker running.
pub fn stored_image(notes: &Notes) -> Option<Image> {
    Some(MetadataLog::restore(notes).ok()??.image)
}

impl Cluster {
    /// Fails, with the cause and the way out, if the settings do not fit the store.
    pub fn new(
        now: Duration,
        mut settings: ClusterSettings,
        endpoints: Endpoints,
        notes: &Notes,
        logs: &mut Logs,
        mut rng: fastrand::Rng,
    ) -> Result<Self, String> {
        let unreadable = |error: &dyn std::fmt::Display| {
            format!(
                "the metadata in the data folder cannot be read ({error}); if a newer pipit wrote it, upgrade pipit"
            )
        };
        let mut stored: Option<Identity> =
            notes::read(notes, notes::IDENTITY).map_err(|error| unreadable(&error))?;
        let mut log = MetadataLog::restore(notes).map_err(|error| unreadable(&error))?;
        let is_superseded = |log: &mut MetadataLog| {
            logs.ids().next().is_none() && fit::is_superseded(&settings, &log.latest_image())
        };
        let superseded = log.take_if(is_superseded);
        stored.take_if(|_| superseded.is_some());
        // As any lone node does that is given a secret and nobody to join.
        settings.may_found |= superseded.is_some()
            && settings.seeds.is_empty()
            && settings.size.is_none()
            && !settings.is_witness;
        fit::check(&settings, stored.as_ref(), log.as_ref().map(|log| &log.image))?;
        if let Some(mut log) = superseded {
            log::info!("this node ran alone and holds no topics, so it starts afresh");
            log.erase(logs);
            logs.note(notes::IDENTITY, None);
        }
        let is_stored = stored.is_some();
        let mut identity = stored.unwrap_or_else(|| Identity::new(None, &mut rng));
        let boot = Boot { id: identity.lineage.begin_run(rng.u32(..)), commits: logs.commits() };
        let written = is_stored.then(|| identity.write(logs));
        identity.node = identity.node.or(settings.node_id);
        let quorum = log
            .map(|log| Quorum::new(log, identity.store, rng.fork()))
            .transpose()
            .map_err(|error| unreadable(&error))?;

        let mut cluster = Self {
            doubt: notes::read(notes, notes::DOUBT).map_err(|error| unreadable(&error))?,
            edition: settings.declaration.edition(settings.revision.unwrap_or(1)),
            founding: Default::default(),
            neighbours: Vec::new(),
            gather_until: None,
            declare_at: now,
            rival_met_at: None,
            retired_met_at: None,
            settings,
            identity,
            boot,
            boot_written: written.unwrap_or_default(),
            endpoints,
            quorum,
            joining: Joining::after(written),
            controller: None,
            last_leader: None,
            leaderless_since: None,
            phase: Phase::Running,
            own_call: None,
            calls: Calls::new(rng.u64(..)),
            finished: Vec::new(),
            links: Links::new(logs.pool().clone()),
            link_keys: LinkKeys::new(),
            keys_as_of: None,
            remembered: BTreeMap::new(),
            touched: Touched { everything: true, ..Touched::default() },
            peers_changed: false,
            started_at: now,
            tick_at: now,
            trusts_ticks_at: now,
            complain_at: now,
            seed_refusal: None,
            called_clone: None,
            failure: None,
            rng,
        };
        cluster.review_keys();
        if notes.contains_key(&LOST_WRITES) {
            cluster.lost_writes(logs);
            // Entries past a gap in the metadata log are in no copy of it that is still used.
            notes.range(notes::ENTRIES..).for_each(|(&key, _)| _ = logs.note(key, None));
        }
        Ok(cluster)
    }

    pub fn image(&self) -> Option<&Image> {
        self.quorum.as_ref().map(Quorum::image)
    }

    /// This node's id and the metadata, once it is a member.
    pub fn view(&self) -> Option<(NodeId, &Image)> {
        self.identity.node.zip(self.image())
    }

    /// The same, with the links to send on.
    pub fn view_and_links(&mut self) -> Option<(NodeId, &Image, &mut Links)> {
        Some((self.identity.node?, self.quorum.as_ref()?.image(), &mut self.links))
    }

    pub fn endpoints(&self) -> &Endpoints {
        &self.endpoints
    }

    pub fn set_endpoints(&mut self, endpoints: Endpoints) {
        self.endpoints = endpoints;
    }

    /// Whether the controller has taken in this run of the node, and so renewed its leader epochs.
    pub fn is_registered(&self) -> bool {
        self.view().is_some_and(|(me, image)| image.is_live_as(me, self.boot.id))
    }

    /// Registered, and the quorum has the voters that it can have: a site whose third node is ready
    /// survives the loss of any one.
    pub fn is_ready(&self) -> bool {
        let is_promoting = |image: &Image| {
            image.voters() < image.voters_wanted()
                && image.members.values().all(|member| member.is_live)
        };
        self.is_registered()
            && !self.image().is_some_and(is_promoting)
            && self.unapplied().is_none()
    }

    /// Whether clients may be served: it is a member, and no peer takes it for a clone. After a
    /// start it first looks for the controller, since its old metadata may contradict a node that
    /// stands in for it, and librdkafka can stick with the wrong one of two leaders of one epoch.
    pub fn may_serve(&self, now: Duration) -> bool {
        let has_looked = self.last_leader.is_some() || now >= self.started_at + CUT_OFF_AFTER;
        let is_alone = |image: &Image| image.members.len() == 1;
        self.view().is_some_and(|(_, image)| has_looked || is_alone(image))
            && self.called_clone.is_none()
    }

    /// Whether to give clients this node's address for the site's name.
    pub fn answers_for_the_site(&self, now: Duration) -> bool {
        let is_usable = self.is_ready() || self.is_cut_off(now);
        self.may_serve(now)
            && is_usable
            && self.phase == Phase::Running
            && !self.settings.is_witness
    }

    /// Whether the card has taken a write since this run began.
    pub fn has_written_boot(&self, logs: &Logs) -> bool {
        logs.is_flushed(self.boot_written)
    }

    /// Whether no controller has been in reach for longer than an election takes.
    pub fn is_cut_off(&self, now: Duration) -> bool {
        self.leaderless_since.is_some_and(|since| now >= since + CUT_OFF_AFTER)
    }

    /// Whether the controller has sent changes that this node has yet to apply.
    pub fn is_catching_up(&self) -> bool {
        self.quorum.as_ref().is_some_and(|quorum| quorum.leader().is_some() && !quorum.is_settled())
    }

    /// Whether this node's card keeps it from following changes that other members serve.
    pub fn is_stuck(&self, logs: &Logs) -> bool {
        let has_others = self.image().is_some_and(|image| image.members.len() > 1);
        logs.is_broken() && has_others && self.controller.is_none() && self.is_catching_up()
    }

    /// Whether this node cannot have been fenced without knowing it. Ticks do not count a pause of
    /// the process, so after one it takes the quorum's word only once that has had time to change.
    pub fn is_surely_current(&self, now: Duration) -> bool {
        let is_alone = self.image().is_some_and(|image| image.members.len() == 1);
        let has_kept_time = now < self.tick_at + PAUSE && now >= self.trusts_ticks_at;
        (is_alone || has_kept_time)
            && self.is_registered()
            && self
                .quorum
                .as_ref()
                .is_some_and(|quorum| quorum.is_in_touch() && quorum.is_settled())
    }

    pub fn controller_node(&self) -> Option<NodeId> {
        self.image()?.node_of(self.quorum.as_ref()?.leader()?)
    }

    /// Why the node cannot go on, if it cannot.
    pub fn failure(&self) -> Option<&str> {
        self.failure.as_deref()
    }

    fn fail(&mut self, message: String) {
        self.failure.get_or_insert(message);
    }

    fn seeds(&self) -> impl Iterator<Item = &String> {
        self.settings.seeds.iter().chain(&self.identity.known_members)
    }

    /// The outcome comes back in [`News`], once this node's metadata shows it.
    pub fn call(&mut self, request: Request, deadline: Duration) -> CallId {
        self.calls.start(request, Waiter::Broker, deadline)
    }

    /// For a request whose effect the caller watches for in the metadata.
    pub fn tell(&mut self, request: Request, deadline: Duration) {
        self.calls.start(request, Waiter::Nobody, deadline);
    }

    /// Takes in a frame, and hands the messages that are about records to `on_replica`.
    pub fn frame_received(
        &mut self,
        now: Duration,
        link: LinkId,
        mut frame: &[u8],
        logs: &mut Logs,
        mut pass_on: impl FnMut(&mut Self, &mut Logs, Message<'_>),
    ) {
        if !self.links.heard(now, link) {
            return;
        }
        if self.links.peer(link).is_none() {
            return self.hello_received(now, link, frame, logs);
        }
        while !frame.is_empty()
            && let Some(from) = self.links.peer(link).map(|peer| peer.store)
        {
            let Ok((message, rest)) = postcard::take_from_bytes(frame) else {
                log::warn!("closing the link to a peer that sent an unreadable message");
                return self.links.close(link);
            };
            frame = rest;
            match message {
                Message::Replica(_)
                | Message::Transaction(_)
                | Message::Uplink(_)
                | Message::Census(_) => pass_on(self, logs, message),
                Message::Ping(progress) => {
                    self.links.pinged(link, progress);
                    self.remember(link, progress.commits);
                }
                other => self.message_received(now, from, other, logs),
            }
        }
    }

    fn message_received(
        &mut self,
        now: Duration,
        from: StoreId,
        message: Message<'_>,
        logs: &mut Logs,
    ) {
        let Some(quorum) = &mut self.quorum else {
            return match message {
                Message::Answer { outcome, .. } => self.join_answered(now, outcome, logs),
                Message::Stance(stance) => self.stance_received(from, stance),
                Message::Welcome(snapshot) if self.joining.identity_written.is_some() => {
                    self.enter(&snapshot, logs)
                }
                _ => {}
            };
        };
        match message {
            Message::Raft(message) => {
                let is_reply =
                    matches!(message.kind, RaftKind::HeartbeatReply | RaftKind::AppendReply);
                if is_reply
                    && let Some((controller, node)) =
                        self.controller.as_mut().zip(quorum.image().node_of(from))
                {
                    controller.heard_from(node);
                }
                if !quorum.receive(from, message) {
                    self.went_back(logs);
                }
            }
            Message::Call { id, request } => {
                let caller = Caller { store: from, id };
                if let Request::Join(applicant) = &request
                    && applicant.store == from
                {
                    if applicant.predecessor.is_some_and(|store| quorum.image().is_gone(store)) {
                        self.retired_met_at = Some(now);
                    }
                    self.succeed_sole_voter(now, applicant, logs);
                    self.calls.start(request, Waiter::Applicant(caller), now + RELAY_TIMEOUT);
                } else if let Some(controller) = &mut self.controller {
                    controller.enqueue(caller, request);
                }
            }
            Message::Answer { id, index, outcome } => {
                self.calls.answered(CallId(id), index, outcome)
            }
            Message::Rejected(Rejection::WentBack) => self.went_back(logs),
            Message::Rejected(Rejection::Retired) => self.retire(),
            Message::Rejected(Rejection::Cloned) => self.called_a_clone(now),
            Message::Rejected(Rejection::Overruled)
            | Message::Welcome(_)
            | Message::Stance(_)
            | Message::Ping(_)
            | Message::Replica(_)
            | Message::Transaction(_)
            | Message::Uplink(_)
            | Message::Census(_) => {}
        }
    }

    /// Does all that is due.
    pub fn poll(&mut self, now: Duration, logs: &mut Logs) -> News {
        if self.quorum.is_none() {
            self.poll_joining(now, logs);
        }
        self.drive_quorum(now, logs);
        if now >= self.tick_at {
            if now >= self.tick_at + PAUSE {
                self.trusts_ticks_at = now + CUT_OFF_AFTER;
            }
            self.tick_at = now + TICK;
            self.tick(now, logs);
            self.dial_neighbours(now);
            self.recover_unaided(now, logs);
        }
        self.declare(now);
        self.keep_session(now, logs);
        self.send_calls(now);
        // Only a controller that hears no other run of this store registers this one.
        let is_cleared =
            self.called_clone.is_some() && self.controller.is_none() && self.is_registered();
        self.called_clone.take_if(|times| is_cleared || now >= times.end + CUT_OFF_AFTER);
        if self.called_clone.is_none() {
            self.drive_controller(now, logs);
        }
        self.finish_calls(now);
        if self.touched.everything {
            self.dismiss_retired();
        }
        News {
            touched: std::mem::take(&mut self.touched),
            peers_changed: std::mem::take(&mut self.peers_changed),
            finished: std::mem::take(&mut self.finished),
        }
    }

    /// A lone node with nothing to do needs no timer.
    pub fn next_deadline(&self) -> Option<Duration> {
        let is_alone = self.image().is_some_and(|image| image.members.len() == 1)
            && self.links.is_empty()
            && self.settings.seeds.is_empty()
            && self.neighbours.is_empty();
        let is_idle = is_alone
            && self.is_registered()
            && self.calls.is_empty()
            && self.unapplied().is_none()
            && self.phase == Phase::Running;
        (!is_idle).then_some(self.tick_at)
    }

    fn tick(&mut self, now: Duration, logs: &Logs) {
        let metadata = self.quorum.as_ref().map_or((0, 0), Quorum::tip);
        self.links.tick(now, Progress { commits: logs.commits(), metadata });
        if let Some(quorum) = &mut self.quorum {
            quorum.tick();
            if let Some(controller) = &mut self.controller {
                controller.tick(quorum.image());
            }
            // A node that has only ever run alone must learn that --join names another cluster.
            if quorum.leader().is_some() && quorum.image().members.len() > 1 {
                return;
            }
            if self.leaderless_since.is_some_and(|since| now >= since + 3 * CUT_OFF_AFTER)
                && now >= self.complain_at
            {
                self.complain_at = now + handshake::COMPLAIN_EVERY;
                log::warn!(
                    "no controller is in reach, so elections and topic changes wait; start a majority of the voters, or see `pipit cluster recover`"
                );
            }
            // The voters may know this node only by an address that it no longer has.
            // After a while it tries the rest too, since the voters may have changed.
            let tries_all = self.leaderless_since.is_some_and(|since| now >= since + CUT_OFF_AFTER);
            let others = quorum
                .image()
                .members
                .values()
                .filter(|member| member.store != self.identity.store);
            others.filter(|member| member.is_voter || tries_all).for_each(|member| {
                self.links.want_store(now, member.store, &member.endpoints.peer)
            });
        }
        for (seed, address) in
            self.settings.seeds.iter().chain(&self.identity.known_members).enumerate()
        {
            self.links.want(now, Target::Seed(seed), address, self.identity.store);
        }
    }

    fn drive_quorum(&mut self, now: Duration, logs: &mut Logs) {
        let lost = std::mem::take(&mut self.links.lost);
        self.peers_changed |= !lost.is_empty();
        let Some((quorum, me)) = self.quorum.as_mut().zip(self.identity.node) else { return };
        lost.into_iter().for_each(|store| quorum.link_lost(store));
        let messages =
            match quorum.poll(logs, &mut self.touched) {
                Ok(messages) => messages,
                Err(error) => return self.fail(format!(
                    "the cluster's metadata cannot be read ({error}); upgrade pipit on this node"
                )),
            };
        // Before anything leaves, since a new key must reach nobody who is shut out.
        self.review_keys();
        let Some(quorum) = &mut self.quorum else { return };
        for (to, message) in messages {
            if !self.links.send(to, &Message::Raft(message)) {
                quorum.link_lost(to);
                if let Some(member) =
                    quorum.image().members.values().find(|member| member.store == to)
                {
                    self.links.want_store(now, to, &member.endpoints.peer);
                }
            }
        }
        self.leaderless_since =
            quorum.leader().is_none().then(|| self.leaderless_since.unwrap_or(now));
        let term = quorum.leading_term();
        if term != self.controller.as_ref().map(|controller| controller.term) {
            let predecessor = self.last_leader.and_then(|store| quorum.image().node_of(store));
            self.controller = term.map(|term| Controller::new(me, term, predecessor));
        }
        if let Some(leader) = quorum.leader().filter(|&leader| Some(leader) != self.last_leader) {
            self.last_leader = Some(leader);
            if let Some(node) =
                quorum.image().node_of(leader).filter(|_| quorum.image().members.len() > 1)
            {
                log::info!("node {node} is the controller");
            }
        }
    }

    fn send_calls(&mut self, now: Duration) {
        let Some(leader) = self.quorum.as_ref().and_then(Quorum::leader) else { return };
        self.calls.send_due(now, leader, |CallId(id), request| match &mut self.controller {
            Some(controller) => {
                controller.enqueue(Caller { store: leader, id }, request);
                true
            }
            None => self.links.send(leader, &Message::Call { id, request }),
        });
    }

    fn drive_controller(&mut self, now: Duration, logs: &mut Logs) {
        if let Some((controller, quorum)) = self.controller.as_mut().zip(self.quorum.as_mut()) {
            for Answer { caller, index, outcome } in controller.poll(quorum, &self.settings.limits)
            {
                if caller.store == self.identity.store {
                    self.calls.answered(CallId(caller.id), index, outcome);
                } else {
                    self.links
                        .send(caller.store, &Message::Answer { id: caller.id, index, outcome });
                }
            }
        }
        self.drive_quorum(now, logs);
    }

    fn finish_calls(&mut self, now: Duration) {
        let applied = self.quorum.as_ref().map_or(0, Quorum::applied);
        for (id, waiter, outcome) in self.calls.take_finished(now, applied) {
            match waiter {
                Waiter::Nobody => {}
                Waiter::Broker => self.finished.push((id, outcome)),
                Waiter::Applicant(Caller { store, id }) => {
                    let admitted = self
                        .quorum
                        .as_ref()
                        .filter(|quorum| quorum.image().node_of(store).is_some());
                    let message = admitted
                        .map_or(Message::Answer { id, index: applied, outcome }, |quorum| {
                            Message::Welcome(quorum.snapshot())
                        });
                    self.links.send(store, &message);
                }
            }
        }
    }
}
