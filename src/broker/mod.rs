//! One node as a state machine. It touches nothing: the time, requests, peers' frames and finished
//! disk work go in, and [`Broker::poll`] gives what to send, write, run and wake up for.
//!
//! Inputs only note what is to be done, so the caller may feed in all that is ready and poll once.
//! `requests` takes clients in, and each family of requests has a file of its own.

mod access;
mod acls;
mod addresses;
mod admissions;
mod ahead;
mod budget;
mod census;
mod checking;
mod commit_waits;
mod configs;
mod connections;
mod coordinator;
mod deletions;
mod errands;
mod fetch;
mod forwarding;
mod frame;
mod http;
mod jobs;
mod lanes;
mod limits;
mod loading;
mod logins;
mod manage;
mod markers;
mod metadata;
mod moves;
mod offsets;
mod partitions;
mod produce;
mod producers;
mod quotas;
mod requests;
mod rules;
mod sessions;
mod strays;
mod topics;
mod uplink;
mod uplink_source;
mod users;

use std::collections::BTreeMap;
use std::time::Duration;

use bytes::Bytes;
pub use connections::{ClientOutput, KEPT_PLACES};
pub use frame::Frame;
pub use jobs::{Finished, Job};
pub use limits::{Limits, MEMORY_BYTES_MIN};

use self::budget::Budget;
use self::jobs::{Outcome, Reader, Task};
use crate::auth;
use crate::cluster::{Cluster, ClusterSettings, LinkId, LinkOutput, News};
pub use crate::group::Clock;
use crate::group::{self, Groups};
use crate::replica::{self, Replicas};
use crate::store::{
    Chunk, Command, Event, Logs, Pool, Read, ReadError, Recovered, StoreSettings, Trouble,
};
use crate::txn::{self, Transactions};
use crate::wire::kafka::{ErrorCode, ReplyTo};
use crate::wire::peer::{Endpoints, Message, Request};

/// The target of log lines that any client can cause at will, which have an allowance of their own.
pub const CLIENT_LOG: &str = "pipit::clients";
/// Threads that jobs need, so that a read finds one free.
pub const JOB_THREADS: usize = lanes::Lanes::COUNT + 1;
/// Spare buffers go back to the system when they have not been used for a whole such period.
const TRIM_AFTER: Duration = Duration::from_secs(5);
/// A leader repeats a change to an in-sync set every second until it is applied.
const IN_SYNC_TIMEOUT: Duration = Duration::from_millis(900);

#[derive(Clone, Debug)]
pub struct BrokerSettings {
    /// Only to be shown.
    pub data_dir: String,
    /// Likewise.
    pub segment_bytes: u32,
    pub auto_create: bool,
    /// `None` follows the number of brokers.
    pub default_partitions: Option<u32>,
    pub auth: auth::Settings,
    pub limits: Limits,
    pub cluster: ClusterSettings,
    pub groups: group::Settings,
    pub transactions: txn::Settings,
    pub replicas: replica::Settings,
    pub uplink: crate::uplink::Settings,
}

pub struct Broker {
    settings: BrokerSettings,
    clock: Clock,
    rng: fastrand::Rng,
    logs: Logs,
    cluster: Cluster,
    replicas: Replicas,
    groups: Groups,
    transactions: Transactions,
    coordinated: loading::Coordinated,
    admissions: admissions::Admissions,
    errands: errands::Errands,
    markers: markers::Markers,
    connections: connections::Connections,
    commit_waits: commit_waits::CommitWaits,
    produces: produce::Produces,
    fetches: fetch::Fetches,
    lookups: BTreeMap<ReplyTo, offsets::Lookup>,
    deletions: BTreeMap<ReplyTo, deletions::Deletion>,
    forwarded: forwarding::Forwarded,
    refusals: logins::Refusals,
    throttles: quotas::Throttles,
    lanes: lanes::Lanes,
    uplink: uplink::Uplinking,
    gathering: census::Gathering,
    jobs: Vec<Job>,
    trim_at: Option<Duration>,
    complain_at: Duration,
    wants_poll: bool,
}

/// What became of a request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Offer {
    Taken,
    /// Offer it again after [`ClientOutput::Resume`], and read no further until then.
    Wait,
}

pub struct Outputs {
    /// For the store, to be submitted together: one commit must cover them all or none.
    pub commands: Vec<Command>,
    pub jobs: Vec<Job>,
    pub links: Vec<LinkOutput>,
    pub clients: Vec<ClientOutput>,
    /// The forwarder is to be woken.
    pub stirs_uplink: bool,
    /// When to poll again if nothing else happens.
    pub deadline: Option<Duration>,
}

fn milliseconds(count: i32) -> Duration {
    Duration::from_millis(count.max(0) as u64)
}

/// Runs `work` on the replicas, if the node is a member.
fn replicate(
    now: Duration,
    cluster: &mut Cluster,
    logs: &mut Logs,
    work: impl FnOnce(&mut replica::Context<'_>),
) {
    let is_registered = cluster.is_registered();
    if let Some((me, image, links)) = cluster.view_and_links() {
        work(&mut replica::Context { now, me, is_registered, image, links, logs });
    }
}

impl Default for BrokerSettings {
    fn default() -> Self {
        Self {
            data_dir: String::new(),
            segment_bytes: StoreSettings::default().segment_bytes,
            auto_create: true,
            default_partitions: None,
            auth: auth::Settings::default(),
            limits: Limits::default(),
            cluster: ClusterSettings::default(),
            groups: group::Settings::default(),
            transactions: txn::Settings::default(),
            replicas: replica::Settings::default(),
            uplink: Default::default(),
        }
    }
}

impl Broker {
    /// Fails, with the cause and the way out, if the settings do not fit what was recovered.
    pub fn new(
        clock: Clock,
        mut settings: BrokerSettings,
        endpoints: Endpoints,
        mut recovered: Recovered,
        pool: Pool,
        seed: u64,
    ) -> Result<Self, String> {
        let mut rng = fastrand::Rng::with_seed(seed);
        let notes = std::mem::take(&mut recovered.notes);
        recovered.problems.iter().for_each(|problem| log::error!("{problem}"));
        settings.cluster.listens_first =
            settings.cluster.key.is_some() && !recovered.problems.is_empty();
        settings.cluster.default_partitions = settings.default_partitions;
        settings.limits = settings.limits.fitted();
        pool.limit(settings.limits.spare_bytes());
        let mut logs = Logs::new(recovered, pool.clone());
        logs.set_time(clock.now);
        let cluster = Cluster::new(
            clock.now,
            settings.cluster.clone(),
            endpoints,
            &notes,
            &mut logs,
            rng.fork(),
        )?;
        Ok(Self {
            groups: Groups::new(settings.groups),
            transactions: Transactions::new(settings.transactions),
            replicas: Replicas::new(settings.replicas, &logs),
            connections: connections::Connections::new(pool, Budget::new(settings.limits)),
            uplink: uplink::Uplinking::new(&settings.uplink),
            settings,
            clock,
            rng,
            logs,
            cluster,
            coordinated: BTreeMap::new(),
            admissions: Default::default(),
            errands: Default::default(),
            markers: Default::default(),
            commit_waits: Default::default(),
            produces: Default::default(),
            fetches: Default::default(),
            lookups: BTreeMap::new(),
            deletions: BTreeMap::new(),
            forwarded: Default::default(),
            refusals: Default::default(),
            throttles: Default::default(),
            lanes: Default::default(),
            gathering: Default::default(),
            jobs: Vec::new(),
            trim_at: None,
            complain_at: Duration::ZERO,
            wants_poll: false,
        })
    }

    /// To be called before each group of inputs. `now` never goes back.
    pub fn set_clock(&mut self, clock: Clock) {
        (self.clock, self.connections.budget.now) = (clock, clock.now);
        self.logs.set_time(clock.now);
        self.keep_history();
    }

    /// To be called every so often, with whether the kernel calls the date synchronised.
    pub fn date_checked(&mut self, is_synchronised: bool) {
        self.gathering.is_date_synchronised = is_synchronised;
        self.logs.set_date(is_synchronised.then_some(self.clock.wall_ms));
    }

    pub fn cluster(&self) -> &Cluster {
        &self.cluster
    }

    /// For links coming and going, new addresses, and stopping.
    pub fn cluster_mut(&mut self) -> &mut Cluster {
        &mut self.cluster
    }

    /// A member whose card takes no writes will do no more than serve reads, and does that now.
    pub fn is_ready(&self) -> bool {
        self.cluster.is_ready() || self.logs.is_broken() && self.cluster.view().is_some()
    }

    pub fn logs(&self) -> &Logs {
        &self.logs
    }

    pub fn peer_frame(&mut self, link: LinkId, frame: Bytes) {
        self.logs.set_frame(frame.clone());
        let (now, replicas, mut errands) = (self.clock.now, &mut self.replicas, Vec::new());
        let (mut of_uplink, mut of_census) = (Vec::new(), Vec::new());
        self.cluster.frame_received(now, link, &frame, &mut self.logs, |cluster, logs, message| {
            match message {
                Message::Replica(message) => replicate(now, cluster, logs, |context| {
                    replicas.message_received(context, link, message)
                }),
                Message::Transaction(message) if !cluster.links.is_outdated(link) => {
                    errands.push(message)
                }
                Message::Uplink(message) => of_uplink.push(message),
                Message::Census(message) => of_census.push(message),
                _ => {}
            }
        });
        self.logs.set_frame(Bytes::new());
        errands.into_iter().for_each(|message| self.transaction_message(Some(link), message));
        of_uplink.into_iter().for_each(|message| self.uplink_message(Some(link), message));
        of_census.into_iter().for_each(|message| self.census_message(link, message));
    }

    pub fn store_event(&mut self, event: Event) {
        match &event {
            Event::Trouble(Some(Trouble { cause, .. })) => log::error!(
                "cannot write to the data folder ({cause}); writes are refused until it works again"
            ),
            Event::Lost { log, offsets } => self
                .cluster
                .image()
                .into_iter()
                .for_each(|image| replica::report_loss(image, *log, offsets)),
            Event::Trouble(None) => log::info!("the data folder takes writes again"),
            _ => {}
        }
        let mut flushed = Vec::new();
        self.logs.handle(event, |log| flushed.push(log));
        flushed.sort_unstable();
        flushed.dedup();
        replicate(self.clock.now, &mut self.cluster, &mut self.logs, |context| {
            flushed.into_iter().for_each(|log| self.replicas.flushed(context, log));
        });
    }

    pub fn job_finished(&mut self, Finished { outcome, connection, lane }: Finished) {
        lane.into_iter().for_each(|lane| self.leave_lane(lane));
        match outcome {
            Outcome::Tried(to, credential) => self.password_tried(to, credential),
            Outcome::Rendered(bodies) => self.census_rendered(&bodies),
            Outcome::Leafed(to, answer) => self.answer_with_leaf(to, answer),
            Outcome::Checked(checking) => self.produce_checked(checking),
            Outcome::Converted(fetch) => self.answer_fetch(*fetch),
            Outcome::Searched(to, result) => self.search_done(to, Some(Ok(result))),
            Outcome::Looked(to, read, result) => {
                let result = self.logs.accept(&read, None).then_some(result);
                if let Some(Err(_)) = result {
                    self.logs.suspect(&read);
                }
                self.search_done(to, result.map(|it| it.or(Err(ErrorCode::KAFKA_STORAGE_ERROR))))
            }
            Outcome::Read(reader, read, result) => self.read_done(reader, &read, result),
        }
        // Only now, so that a closed connection still counts if this has led to another job.
        connection.into_iter().for_each(|id| self.connections.budget.count_job(id, false));
    }

    fn read_done(&mut self, reader: Reader, read: &Read, result: Result<Chunk, ReadError>) {
        if result.is_err() && self.logs.accept(read, None) {
            self.logs.suspect(read);
        }
        match reader {
            Reader::Fetch(to) => self.fetch_read_done(to, read, result),
            Reader::Ahead => self.read_ahead_done(result),
            Reader::Uplink(reading) => self.uplink_read_done(reading, read, result),
            Reader::Coordinator => self.coordinator_read_done(read, result),
            Reader::Replica(recipient) => {
                replicate(self.clock.now, &mut self.cluster, &mut self.logs, |context| {
                    self.replicas.read_done(context, recipient, read, result);
                })
            }
        }
    }

    pub fn poll(&mut self) -> Outputs {
        let now = self.clock.now;
        self.wants_poll = true;
        while std::mem::take(&mut self.wants_poll) {
            let news = self.cluster.poll(now, &mut self.logs);
            self.take_news(news);
            while let Some(log) = self.replicas.changed.pop_first() {
                self.settle_waits(log);
                self.review_coordination(log);
                self.fetches.stir(log);
                self.uplink.source.note_change(log);
            }
            self.expire_waits();
            self.poll_coordinators();
            self.look_for_hanging();
            self.poll_errands();
            self.poll_uplink();
            self.poll_replicas();
            self.wants_poll |= !self.replicas.changed.is_empty();
        }
        self.poll_census();
        self.poll_deletions();
        self.poll_refusals();
        self.poll_throttles();
        self.poll_fetches();
        self.poll_budget();
        self.poll_fetches();
        self.poll_lanes();
        if self.cluster.may_serve(now) && !self.logs.is_busy() && !self.cluster.is_catching_up() {
            self.connections.resume_all();
        }
        let commands = self.logs.take_commands();
        let mut has_spares = !commands.is_empty() || !self.jobs.is_empty();
        if self.trim_at.take_if(|at| *at <= now).is_some() {
            has_spares |= !self.fetches.ahead.forget() | !self.logs.pool().trim();
        }
        self.trim_at = self.trim_at.or(has_spares.then_some(now + TRIM_AFTER));
        Outputs {
            commands,
            jobs: std::mem::take(&mut self.jobs),
            links: self.cluster.links.take_outputs(),
            clients: std::mem::take(&mut self.connections.outputs),
            stirs_uplink: std::mem::take(&mut self.uplink.stirs),
            deadline: self.next_deadline(),
        }
    }

    fn take_news(&mut self, News { touched, peers_changed, finished }: News) {
        if self.cluster.view().is_none() && touched.everything {
            self.replicas.resign(&self.logs);
            self.connections.close_all();
        }
        if peers_changed || touched.everything || !touched.logs.is_empty() {
            self.errands.stir();
        }
        if touched.everything || !touched.logs.is_empty() {
            self.groups.topics_changed();
        }
        if peers_changed || touched.everything || touched.uplink || !touched.logs.is_empty() {
            self.uplink.stir();
        }
        if touched.acls {
            self.groups.rights_changed();
        }
        if touched.quotas {
            self.throttles.forgive();
        }
        let doubt = self.cluster.take_doubt(&mut self.logs);
        replicate(self.clock.now, &mut self.cluster, &mut self.logs, |context| {
            if let Some(doubt) = doubt {
                self.replicas.settle_doubt(context, doubt);
            }
            if peers_changed || touched.everything {
                self.replicas.peers_changed(context);
            }
            self.replicas.metadata_changed(context, &touched);
        });
        for name in &touched.deleted_topics {
            if self.log_named(name, 0).is_err() {
                self.groups.forget_topic(self.clock, name);
            }
        }
        for (call, outcome) in finished {
            self.call_finished(call, outcome);
        }
    }

    fn poll_replicas(&mut self) {
        replicate(self.clock.now, &mut self.cluster, &mut self.logs, |context| {
            self.replicas.poll(context)
        });
        for (recipient, read) in std::mem::take(&mut self.replicas.reads) {
            self.start(Task::Read(Reader::Replica(recipient), read));
        }
        let changes = std::mem::take(&mut self.replicas.proposals);
        if let Some((leader, _)) = self.cluster.view().filter(|_| !changes.is_empty()) {
            self.cluster
                .tell(Request::ChangeInSync { leader, changes }, self.clock.now + IN_SYNC_TIMEOUT);
            self.wants_poll = true;
        }
    }

    fn next_deadline(&self) -> Option<Duration> {
        let deadlines = [
            self.cluster.next_deadline(),
            self.replicas.next_deadline(),
            self.groups.next_deadline(),
            self.transactions.next_deadline(),
            self.errands.due,
            Some(self.markers.probe_at),
            self.fetches.next_deadline(),
            self.commit_waits.earliest,
            self.deletions.values().map(|deletion| deletion.deadline).min(),
            self.coordinated.values().filter_map(|load| load.retry_at).min(),
            self.trim_at,
            self.gathering.next_deadline(),
            self.uplink.next_deadline(),
            self.refusals.next_deadline(),
            self.throttles.next_deadline(),
            self.connections.budget.next_deadline(),
        ];
        deadlines.into_iter().flatten().min()
    }
}
