//! The forwarder's loop: when to talk to the far side, and how to start over after a failure.

use std::sync::Arc;
use std::time::Duration;

use super::desk::{Desk, Halt};
use super::far::{Far, NEWEST_VERSIONS, Want};
use super::load::Load;
use super::outgoing::{Backoff, Outgoing, Problem};
use super::pace::Paced;
use super::pipe::Pipe;
use super::shipment::Shipment;
use super::{Delivery, Host, Ledger, SharedLedger, positions};
use crate::client::{
    Access, Brokers, Exit, Failure, Login, Network, Setback, Terms, partition_for_key,
};
use crate::wire::ids::TopicId;
use crate::wire::uplink::BULK;

pub const TERMS: Terms = Terms {
    bootstrap: "uplink.bootstrap",
    tls: "uplink.tls and uplink.ca",
    ca: "uplink.ca",
    certificate: "uplink.certificate",
    key: "uplink.key",
    login: "uplink.user",
    mechanism: "uplink.mechanism",
    way_to_use_tls: "set uplink.tls = true",
    way_to_log_in: "set uplink.user and uplink.password",
};

const RETRY_MAX: Duration = Duration::from_secs(60);
/// After a refusal, where each try costs a whole handshake.
const REFUSED_RETRY_MAX: Duration = Duration::from_secs(600);
/// Sooner than routers forget a silent connection, after which it would cost a timeout.
const HANG_UP_AFTER: Duration = Duration::from_secs(100);
/// A shipment's time. It triples with each commit, so a link that often drops still gets some.
const FIRST_SPAN: Duration = Duration::from_secs(1);
/// Kafka's default limit.
const TRANSACTION_TIMEOUT_MAX: Duration = Duration::from_secs(900);
/// A session without transactions is renewed this often, in case they are allowed by then.
const ASK_AGAIN_AFTER: Duration = Duration::from_secs(3600);
const TOO_SLOW: &str = "a record cannot cross within the 15 minutes of a transaction; raise \
    uplink.max_rate, or set uplink.delivery = \"at-least-once\"";

struct Session {
    /// `None` for at least once.
    positions_route: Option<usize>,
    until: Duration,
}

pub struct Forwarder {
    desk: Desk,
    far: Far,
    pipe: Pipe,
    session: Option<Session>,
    /// To abort a transaction, or to find out whether the settings work.
    must_connect: bool,
    retry: Backoff,
    bulk_at: Duration,
    status_at: Duration,
    hang_up_at: Duration,
    span: Duration,
    transaction_timeout: Duration,
    turn: u64,
}

fn refusal(message: String) -> Halt {
    Halt::Link(Setback::Final(Failure::failed(message)))
}

impl Forwarder {
    pub fn new(
        shared: SharedLedger,
        host: Arc<dyn Host>,
        has_tls: bool,
        login: Option<Login>,
    ) -> Self {
        let settings = shared.lock().settings.clone();
        let network: Arc<dyn Network> = match settings.bytes_per_second {
            Some(rate) => Arc::new(Paced::new(host.clone(), rate)),
            None => host.clone(),
        };
        let (timeout, newest_versions) = (Some(settings.timeout), NEWEST_VERSIONS);
        let access = Access { network, has_tls, login, terms: &TERMS, timeout, newest_versions };
        let brokers = Brokers::new(settings.bootstrap.clone(), Arc::new(access));
        let (routes, transactor, notices) = Default::default();
        Self {
            far: Far { host: host.clone(), brokers, routes, transactor, notices },
            pipe: Pipe::default(),
            session: None,
            must_connect: true,
            retry: Backoff::default(),
            bulk_at: Duration::ZERO,
            status_at: Duration::ZERO,
            hang_up_at: Duration::MAX,
            span: FIRST_SPAN,
            transaction_timeout: settings.transaction_timeout,
            turn: 0,
            desk: Desk { host, shared, settings, tenure: 0, cluster_id: String::new() },
        }
    }

    /// Until the node ends.
    pub fn run(mut self) {
        loop {
            let next = self.step();
            if !self.desk.host.wait(next) {
                return;
            }
        }
    }

    /// Says when there will be more to do, unless the core has news before.
    fn step(&mut self) -> Duration {
        let (now, shared) = (self.desk.now(), self.desk.shared.clone());
        let mut ledger = shared.lock();
        let is_new_tenure = ledger.tenure != self.desk.tenure;
        if is_new_tenure {
            (self.desk.tenure, self.desk.cluster_id) = (ledger.tenure, ledger.cluster_id.clone());
            (self.must_connect, self.retry, self.hang_up_at) = (true, Backoff::default(), now);
            self.end_session();
        }
        let mut due = if ledger.is_forwarder { self.due(&ledger, now) } else { Duration::MAX };
        self.session.take_if(|session| {
            session.until <= now || self.far.routes.len() > 2 * ledger.topics.len() + 16
        });
        // An open session needs no such care, since a successor fences it.
        let is_fenceable = self.session.as_ref().is_some_and(|it| it.positions_route.is_some());
        if due <= now && !is_fenceable && !ledger.is_sure {
            due = Duration::MAX;
        }
        // Connecting changes the positions, so it comes before any plan.
        let plan = (due <= now && self.session.is_some()).then(|| self.plan(&mut ledger, now));
        drop(ledger);
        if now >= self.hang_up_at {
            self.far.brokers.hang_up(0);
            self.hang_up_at = Duration::MAX;
        }
        let topics: Vec<_> = plan.iter().flat_map(|(loads, _)| loads).map(|it| it.id).collect();
        let outcome = match plan {
            Some((loads, ends_wait)) => self.round(loads, ends_wait),
            None if due <= now => self.connect(),
            None => return due.min(self.hang_up_at),
        };
        self.conclude(outcome, now, &topics);
        self.desk.host.nudge();
        now
    }

    fn due(&self, ledger: &Ledger, now: Duration) -> Duration {
        let topics = ledger.chosen().map(|topic| self.due_of(topic, now));
        let status = self.desk.settings.status_topic.as_ref().map(|_| self.status_at);
        let first = topics.chain(status).chain(self.must_connect.then_some(now)).min();
        first.unwrap_or(Duration::MAX).max(self.retry.until)
    }

    fn due_of(&self, topic: &Outgoing, now: Duration) -> Duration {
        let rested_at = if topic.goes_alone(now) { topic.rests_until } else { self.bulk_at };
        topic.ready_at(now).max(if topic.rank == Some(BULK) { rested_at } else { Duration::ZERO })
    }

    /// Also says whether it takes all the bulk that waits. Troubled topics get every other turn,
    /// and fewer while more urgent ones wait.
    fn plan(&mut self, ledger: &mut Ledger, now: Duration) -> (Vec<Load>, bool) {
        self.turn += 1;
        let due = || ledger.chosen().filter(|topic| self.due_of(topic, now) <= now);
        let together: Vec<_> = due().filter(|topic| !topic.goes_alone(now)).collect();
        let alone =
            due().filter(|topic| topic.goes_alone(now)).min_by_key(|it| (it.rank, it.tried));
        let top_rank = together.iter().map(|topic| topic.rank).min();
        let has_turn = |rank, top| self.turn.is_multiple_of(if rank <= top { 2 } else { 8 });
        let alone = alone.filter(|it| top_rank.is_none_or(|top| has_turn(it.rank, top)));
        let load = |topic| Load::of(topic, &self.desk.settings, now);
        let Some(alone) = alone.map(load) else {
            let loads: Vec<_> = together.into_iter().map(load).collect();
            let ends_wait = self.bulk_at <= now && loads.iter().any(|load| load.rank == BULK);
            return (loads, ends_wait);
        };
        ledger.topic(alone.id).into_iter().for_each(|topic| topic.tried = self.turn);
        (vec![alone], false)
    }

    fn round(&mut self, mut loads: Vec<Load>, ends_wait: bool) -> Result<(), Halt> {
        let started = self.desk.now();
        let positions_route = self.session.as_ref().and_then(|it| it.positions_route);
        self.locate(&mut loads)?;
        if !loads.is_empty() {
            let parts = (&self.desk, &mut self.far, &mut self.pipe);
            let is_through =
                Shipment::new(parts, loads, positions_route, self.span).run(self.turn)?;
            self.pipe.set_backlogged(&mut self.far, !is_through);
            self.span = (3 * self.span).min(self.desk.settings.transaction_timeout / 4);
            if is_through && ends_wait {
                self.bulk_at = started + self.desk.settings.interval;
            }
        }
        self.retry = Backoff::default();
        self.note_problem(None)?;
        self.send_status()
    }

    fn end_session(&mut self) {
        self.must_connect |= self.far.transactor.take().is_some_and(|it| it.is_open);
        (self.session, self.far.routes) = (None, Vec::new());
        self.pipe.forget_flights();
    }

    fn connect(&mut self) -> Result<(), Halt> {
        self.end_session();
        self.far.brokers.look_up(&[], false)?;
        let (settings, far_id) = (&self.desk.settings, &self.far.brokers.cluster_id);
        if *far_id == self.desk.cluster_id {
            return Err(refusal(
                "uplink.bootstrap leads to this very site; name the far cluster".into(),
            ));
        }
        let destination = format!("cluster {far_id:?} with the prefix {:?}", settings.prefix);
        self.desk.ledger()?.set_destination(destination, self.desk.now());
        let begun = match settings.delivery {
            Some(Delivery::AtLeastOnce) => Err("uplink.delivery says so".to_owned()),
            _ => self.begin_transactions()?,
        };
        let (delivery, mut until) = (self.desk.settings.delivery, Duration::MAX);
        let in_force = match &begun {
            Ok(_) => (Delivery::ExactlyOnce, None),
            Err(cause) if delivery == Some(Delivery::ExactlyOnce) => {
                return Err(refusal(cause.clone()));
            }
            Err(cause) => {
                (self.far.transactor, until) = (None, self.desk.now() + ASK_AGAIN_AFTER);
                (Delivery::AtLeastOnce, Some(cause.clone()))
            }
        };
        self.desk.ledger()?.set_delivery(in_force);
        (self.session, self.must_connect) =
            (Some(Session { positions_route: begun.ok(), until }), false);
        let (now, ledger) = (self.desk.now(), self.desk.ledger()?);
        let is_idle = ledger.chosen().all(|topic| self.due_of(topic, now) > now);
        drop(ledger);
        // Otherwise only a shipment shows that it works.
        if is_idle {
            self.retry = Backoff::default();
            self.note_problem(None)?;
        }
        Ok(())
    }

    /// Gives the route of the positions, or else why the far side allows no transactions.
    fn begin_transactions(&mut self) -> Result<Result<usize, String>, Halt> {
        let name = self.desk.settings.transactional_id(&self.desk.cluster_id);
        let timeout = self.transaction_timeout;
        let fenced = self.far.fence(name, timeout).inspect_err(|setback| {
            // A stretched timeout may be more than the far side allows.
            if matches!(setback, Setback::Final(_)) {
                self.transaction_timeout = self.desk.settings.transaction_timeout;
            }
        })?;
        if let Err(cause) = fenced {
            return Ok(Err(cause));
        }
        let name = self.desk.settings.positions_topic();
        match self.far.locate(&[positions::want(&name)])?.remove(0) {
            Ok(route) => Ok(positions::catch_up(&self.desk, &mut self.far, route)?.map(|()| route)),
            Err(Setback::Final(failure)) => Ok(Err(failure.message)),
            Err(setback) => Err(setback.into()),
        }
    }

    /// Finds the far topics, and leaves out the loads that have none.
    fn locate(&mut self, loads: &mut Vec<Load>) -> Result<(), Halt> {
        let wants: Vec<_> = loads.iter().map(Load::want).collect();
        let (mut routes, far) = (self.far.locate(&wants)?.into_iter(), &mut self.far);
        loads.retain_mut(|load| match routes.next() {
            Some(Ok(route)) => {
                load.set_route(route, &far.routes[route].topic);
                true
            }
            Some(Err(setback)) => {
                self.desk.blame(load.id, setback.into_failure().message);
                false
            }
            None => false,
        });
        Ok(())
    }

    /// Its failure is no reason to hold records back.
    fn send_status(&mut self) -> Result<(), Halt> {
        let (now, settings) = (self.desk.now(), &self.desk.settings);
        let Some(name) = settings.status_topic.as_deref().filter(|_| self.status_at <= now) else {
            return Ok(());
        };
        let report = self.desk.ledger()?.report(now);
        let value = serde_json::to_vec(&report).unwrap_or_default();
        // The far side's date says when a site was last heard; its own may be wrong.
        let stamped = vec![("message.timestamp.type", "LogAppendTime")];
        let want = Want { name, partitions: 1, settings: stamped, essential: 0 };
        let sent = self.far.locate(&[want])?.remove(0).and_then(|route| {
            let partition = partition_for_key(
                report.site.as_bytes(),
                self.far.routes[route].topic.partition_count(),
            );
            let sent =
                self.far.append((route, partition), &report.site, &value, settings.compression);
            sent.flatten().inspect_err(|_| self.far.routes[route].fresh_until = now)
        });
        self.status_at = now + settings.status_interval;
        match sent.map_err(Setback::into_failure) {
            Err(failure) if failure.exit == Exit::Unreachable => {
                self.status_at = now;
                return Err(Setback::Passing(failure).into());
            }
            Err(failure) => self.far.notices.push(format!("the status was not sent: {failure}")),
            Ok(_) => {}
        }
        Ok(())
    }

    fn conclude(&mut self, outcome: Result<(), Halt>, started: Duration, topics: &[TopicId]) {
        let now = self.desk.now();
        self.hang_up_at = now + HANG_UP_AFTER;
        if let Ok(mut ledger) = self.desk.ledger() {
            self.far.notices.drain(..).for_each(|notice| ledger.notice(notice));
        }
        self.far.notices.clear();
        let Err(halt) = outcome else { return };
        let was_open = self.far.transactor.as_ref().is_some_and(|it| it.is_open);
        self.end_session();
        let Halt::Link(setback) = halt else { return };
        let is_final = matches!(setback, Setback::Final(_));
        self.retry.fail(now, if is_final { REFUSED_RETRY_MAX } else { RETRY_MAX });
        let failure = setback.into_failure();
        if failure.exit == Exit::Unreachable {
            self.pipe.slow_down();
            (self.span, self.hang_up_at) = (FIRST_SPAN, now);
        } else if was_open && now > started + self.transaction_timeout {
            // The link works, but is too slow for some large record.
            self.pipe.slow_down();
            for &topic in
                topics.iter().filter(|_| self.transaction_timeout == TRANSACTION_TIMEOUT_MAX)
            {
                self.desk.blame(topic, TOO_SLOW.to_owned());
            }
            self.transaction_timeout = TRANSACTION_TIMEOUT_MAX.min(2 * self.transaction_timeout);
        }
        self.far.brokers.try_another_contact();
        self.must_connect = true;
        let _ = self.note_problem(Some(failure.message));
    }

    /// Logs each change.
    fn note_problem(&self, cause: Option<String>) -> Result<(), Halt> {
        let mut ledger = self.desk.ledger()?;
        match (ledger.problem.take(), &cause) {
            (Some(old), Some(cause)) if old.cause == *cause => {}
            (_, Some(cause)) => log::warn!("uplink: {cause}"),
            (Some(_), None) => log::info!("uplink: working again"),
            (None, None) => {}
        }
        ledger.problem = cause.map(|cause| Problem { cause, at: self.desk.now() });
        Ok(())
    }
}
