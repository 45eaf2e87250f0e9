//! Ties the coordinators of groups and of transactions to their topics: FindCoordinator, handing
//! them requests, and writing what they decide.

use std::time::Duration;

use super::admissions::Entrant;
use super::commit_waits::Writer;
use super::errands::Purpose;
use super::loading::Kind;
use super::metadata::AUTO_CREATE_TIMEOUT;
use super::{Broker, Offer};
use crate::auth::{Resource, Rights};
use crate::cluster::Image;
use crate::group::{self, Groups, WriteId};
use crate::txn::{self, Transactions};
use crate::wire::access::Operation;
use crate::wire::batch::Batch;
use crate::wire::ids::{LogId, TopicId};
use crate::wire::kafka::*;
use crate::wire::peer::Errand;

/// Small segments and short-lived tombstones and markers, so that little is left to replay.
pub const INTERNAL_SETTINGS: [(&str, &str); 3] =
    [("cleanup.policy", "compact"), ("delete.retention.ms", "600000"), ("segment.bytes", "262144")];
/// Longer than it takes to drop a slow follower, so only a write with no way forward runs out.
const WRITE_TIMEOUT: Duration = Duration::from_secs(15);
const FIRST_VERSION_WITH_ABORTABLE: i16 = 4;
const FIRST_VERSION_TO_ADD_ITSELF: i16 = 5;

impl group::Topics for Image {
    fn find(&self, name: &str) -> Option<(Uuid, i32)> {
        self.topic_named(name).map(|(id, topic)| (id.0, topic.partitions.len() as i32))
    }

    fn name_of(&self, id: &Uuid) -> Option<&str> {
        self.topic(TopicId(*id)).map(|topic| &*topic.name)
    }

    fn starting_at(&self, id: Uuid) -> Box<dyn Iterator<Item = (Uuid, &str)> + '_> {
        Box::new(self.topics_from(TopicId(id)).map(|(id, topic)| (id.0, &*topic.name)))
    }
}

fn kind_of(request: &FindCoordinatorRequest<'_>) -> Option<Kind> {
    [Kind::Groups, Kind::Transactions].get(usize::try_from(request.key_type).ok()?).copied()
}

fn keys_of<'r, 'a>(request: &'r FindCoordinatorRequest<'a>, version: i16) -> &'r [&'a str] {
    if version < 4 { std::slice::from_ref(&request.key) } else { &request.coordinator_keys }
}

fn may_find(rights: &Rights, kind: Kind, key: &str) -> Result<(), ErrorCode> {
    let resource =
        if kind == Kind::Groups { Resource::Group(key) } else { Resource::Transaction(key) };
    rights.check(Operation::Describe, resource)
}

impl Broker {
    pub(super) fn find_coordinator(
        &mut self,
        to: ReplyTo,
        request: &FindCoordinatorRequest<'_>,
        body: &[u8],
    ) {
        let (keys, rights) = (keys_of(request, to.version), self.rights(to));
        let missing = kind_of(request).filter(|&kind| {
            self.log_named(kind.topic(), 0).is_err()
                && self.cluster.controller_node().is_some()
                && keys.iter().any(|key| may_find(&rights, kind, key).is_ok())
        });
        let creation = missing.map(|kind| Ok(self.default_topic(kind.topic())));
        self.call_controller(
            ApiKey::FindCoordinator,
            to,
            body,
            creation.into_iter().collect(),
            AUTO_CREATE_TIMEOUT,
        );
    }

    /// The log that holds a group or a transactional id.
    fn log_of(&self, kind: Kind, key: &str) -> Option<LogId> {
        let (topic, found) = self.cluster.image()?.topic_named(kind.topic())?;
        Some(LogId { topic, partition: group::partition_for(key, found.partitions.len() as i32) })
    }

    pub(super) fn answer_find_coordinator(
        &mut self,
        to: ReplyTo,
        request: &FindCoordinatorRequest<'_>,
    ) {
        let (keys, rights) = (keys_of(request, to.version), self.rights(to));
        let denial = |key| may_find(&rights, kind_of(request)?, key).err();
        let locate = |&key| {
            let log = self.log_of(kind_of(request)?, key).filter(|_| denial(key).is_none())?;
            let node = self.serving_node(log, self.cluster.image()?.partition(log)?)?;
            Some((node.0, self.address_of(to, node)?))
        };
        let found: Vec<_> = keys.iter().map(locate).collect();
        let (error_code, message) = match kind_of(request) {
            Some(_) => (ErrorCode::COORDINATOR_NOT_AVAILABLE, "the coordinator is not available"),
            None => (ErrorCode::INVALID_REQUEST, "pipit coordinates only groups and transactions"),
        };
        let coordinators = keys.iter().zip(&found).map(|(key, found)| match found {
            &Some((node_id, (ref host, port))) => {
                FoundCoordinator { key, node_id, host, port, ..Default::default() }
            }
            None => {
                let (error_code, message) = denial(key).map_or((error_code, message), |code| {
                    (code, "no ACL allows this user describe on it")
                });
                let error_message = Some(message.into());
                FoundCoordinator { key, node_id: -1, host: "", port: -1, error_code, error_message }
            }
        });
        let mut response =
            FindCoordinatorResponse { coordinators: coordinators.collect(), ..Default::default() };
        if let Some(FoundCoordinator { node_id, host, port, error_code, error_message, .. }) =
            response.coordinators.first().cloned()
        {
            response = FindCoordinatorResponse {
                node_id,
                host,
                port,
                error_code,
                error_message,
                ..response
            };
        }
        self.connections.reply(to, &response);
    }

    /// Lets `work` hand a request to the coordinators. `None` if its connection is gone.
    pub(super) fn coordinate<T>(
        &mut self,
        to: ReplyTo,
        work: impl FnOnce(&mut group::Context<'_>, &mut Groups, &mut Transactions) -> T,
    ) -> Option<T> {
        self.review_sureness();
        let mut context = group::Context {
            rights: self.rights(to),
            clock: self.clock,
            rng: &mut self.rng,
            topics: self.cluster.image()?,
            client_address: self.connections.get(to.connection)?.remote,
            surely_current: self.cluster.is_surely_current(self.clock.now),
        };
        let result = work(&mut context, &mut self.groups, &mut self.transactions);
        // At once, so that no marker gets between a write and the check that let it in.
        self.take_group_outputs();
        Some(result)
    }

    pub(super) fn coordinator_request(
        &mut self,
        to: ReplyTo,
        header: &RequestHeader<'_>,
        body: &[u8],
    ) -> Result<(), Malformed> {
        if let (ApiKey::EndTxn, Some(image)) = (header.api_key, self.cluster.image())
            && self.transactions.is_late(image, &header.body(body)?, to)
        {
            // If anyone is still there, it asks again on a new connection.
            self.connections.close(to.connection);
        }
        let handled = self.coordinate(to, |context, groups, transactions| {
            if Groups::serves(header.api_key) {
                groups.handle(context, header, body, to)
            } else {
                transactions.handle(context, header, body, to)
            }
        });
        if self.connections.repeatable.is_some() {
            self.take_transaction_outputs();
        }
        handled.unwrap_or(Ok(()))
    }

    pub(super) fn commit_in_transaction(
        &mut self,
        to: ReplyTo,
        request: &TxnOffsetCommitRequest<'_>,
    ) -> Offer {
        let entrant = Entrant {
            transactional_id: request.transactional_id,
            producer: (request.producer_id, request.producer_epoch),
            adds: to.version >= FIRST_VERSION_TO_ADD_ITSELF,
        };
        let rights = self.rights(to);
        let allowed = (rights
            .check(Operation::Write, Resource::Transaction(request.transactional_id)))
        .and(rights.check(Operation::Read, Resource::Group(request.group_id)));
        // A commit in which every topic is refused does not join the transaction.
        let is_denied = |topic: &TxnOffsetCommitRequestTopic<'_>| {
            !rights.allows(Operation::Read, Resource::Topic(topic.name))
        };
        let is_void =
            allowed.is_err() || !request.topics.is_empty() && request.topics.iter().all(is_denied);
        let log = self.log_of(Kind::Groups, request.group_id).filter(|_| !is_void);
        if self.awaits_admission(to, log.map(|log| (log, entrant))) {
            return Offer::Wait;
        }
        let admitted = match log.filter(|&log| self.writable(log).is_ok()) {
            Some(log) => self.take_admission(to, log, entrant.producer),
            None => allowed.and(Err(ErrorCode::NOT_COORDINATOR)),
        };
        let admitted = admitted.map_err(|code| match code {
            ErrorCode::NOT_COORDINATOR => code,
            ErrorCode::TRANSACTION_ABORTABLE if to.version < FIRST_VERSION_WITH_ABORTABLE => {
                ErrorCode::INVALID_TXN_STATE
            }
            _ if code.is_retriable() => ErrorCode::COORDINATOR_LOAD_IN_PROGRESS,
            _ => code,
        });
        self.coordinate(to, |context, groups, _| {
            groups.commit_in_transaction(context, request, admitted, to)
        });
        Offer::Taken
    }

    pub(super) fn poll_coordinators(&mut self) {
        self.poll_loading();
        self.groups.handle_timeout(self.clock);
        self.take_group_outputs();
        self.transactions.poll(self.clock, &mut self.rng);
        self.take_transaction_outputs();
    }

    fn take_transaction_outputs(&mut self) {
        while let Some(output) = self.transactions.poll_output() {
            match output {
                txn::Output::Reply(to, frame) => self.connections.reply_frame(to, frame),
                txn::Output::Verdict(asker, code, epoch) => self.answer_errand(asker, code, epoch),
                txn::Output::Write { partition, id, batch } => {
                    self.write_for(Kind::Transactions, partition, id, &batch)
                }
                txn::Output::Mark { partition, id, place, marker } => {
                    let purpose = Purpose::Marker(partition, id);
                    self.errands.start(purpose, place, Errand::Mark(marker), None)
                }
            }
        }
    }

    fn take_group_outputs(&mut self) {
        while let Some(output) = self.groups.poll_output() {
            match output {
                group::Output::Reply(to, frame) => self.connections.reply_frame(to, frame),
                group::Output::Write { partition, id, batch } => {
                    self.write_for(Kind::Groups, partition, id, &batch)
                }
            }
        }
    }

    fn write_for(&mut self, kind: Kind, partition: i32, id: WriteId, batch: &[u8]) {
        if let Some(log) = self.coordinated.get(&(kind, partition)).map(|load| load.log)
            && let Err(code) = self.write_own(log, batch, Writer::Coordinator(id))
        {
            self.coordinator_write_settled(log, id, Err(code));
        }
    }

    /// Appends a batch that this node has made. `writer` hears when it is replicated.
    pub(super) fn write_own(
        &mut self,
        log: LogId,
        batch: &[u8],
        writer: Writer,
    ) -> Result<(), ErrorCode> {
        let batch = Batch::first(batch).map_err(|_| ErrorCode::RECORD_LIST_TOO_LARGE)?;
        let (leader, _) = self.writable(log)?;
        if !leader.has_min_in_sync() {
            return Err(ErrorCode::NOT_ENOUGH_REPLICAS);
        }
        self.logs.append(log, batch, leader.epoch);
        self.replicas.appended(self.clock.now, log, batch.size());
        let end = self.logs.open(log).summary.end;
        self.commit_waits.add(log, end, writer, self.clock.now + WRITE_TIMEOUT);
        Ok(())
    }

    pub(super) fn coordinator_write_settled(
        &mut self,
        log: LogId,
        id: WriteId,
        result: Result<(), ErrorCode>,
    ) {
        let Some(kind) = self.coordinated_with(log) else { return };
        let is_held = match kind {
            Kind::Groups => {
                self.groups.written(self.clock, log.partition, id, result);
                self.groups.holds(log.partition)
            }
            Kind::Transactions => {
                self.transactions.written(self.clock.now, log.partition, id, result);
                self.transactions.holds(log.partition)
            }
        };
        // After a failed write the coordinator no longer knows what the log holds.
        if !is_held {
            self.reload(kind, log);
        }
    }

    /// `commits` is an error if the marker may or may not have been replicated.
    pub(super) fn tell_groups_of_marker(
        &mut self,
        log: LogId,
        producer_id: i64,
        commits: Result<bool, ErrorCode>,
    ) {
        match (self.coordinated_with(log), commits) {
            (Some(Kind::Groups), Ok(commits)) => {
                self.groups.end_transaction(log.partition, producer_id, commits)
            }
            (Some(Kind::Groups), Err(_)) => self.reload(Kind::Groups, log),
            _ => {}
        }
    }
}
