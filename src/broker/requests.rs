//! A client's way in: its connection, the room for its requests, and each request's handler.

use std::net::{IpAddr, SocketAddr};

use super::budget::{Use, Verdict};
use super::connections::REPLY_BYTES;
use super::{Broker, CLIENT_LOG, Frame, Offer, configs, manage};
use crate::auth::Session;
use crate::group::Groups;
use crate::txn::Transactions;
use crate::wire::access::Direction;
use crate::wire::kafka::*;
use crate::wire::peer::Request;

/// Far above any login that can succeed.
const LOGIN_BYTES_MAX: usize = 16 << 10;
/// What a request may come to while it waits, for each of its bytes.
const WORK_PER_BYTE: usize = 16;
/// One up to this size is counted with its connection, so that no heartbeat waits for room.
const TRIFLING_BYTES: usize = 256;

/// Whether a request changes nothing, so that it can be served later if there is no room for its reply.
fn only_asks(api: ApiKey) -> bool {
    use ApiKey::*;
    matches!(
        api,
        Metadata | DescribeTopicPartitions | DescribeCluster | DescribeConfigs | DescribeLogDirs
    ) || matches!(
        api,
        ListGroups | DescribeGroups | ConsumerGroupDescribe | OffsetFetch | FindCoordinator
    ) || matches!(
        api,
        ListTransactions | DescribeTransactions | DescribeProducers | OffsetForLeaderEpoch
    ) || matches!(api, DescribeAcls | DescribeUserScramCredentials | DescribeClientQuotas)
        || matches!(api, ListPartitionReassignments)
}

impl Broker {
    /// `door` is the place of its listener in the settings. `None` if there is no room for it.
    pub fn client_connected(
        &mut self,
        door: usize,
        local: SocketAddr,
        remote: IpAddr,
    ) -> Option<u64> {
        let rules = self.settings.auth.doors.get(door)?;
        let (session, has_tls) = (Session::new(door, rules), rules.has_tls);
        while let Some((setting, victim)) = self.connections.budget.obstacle(remote, has_tls) {
            let Some(victim) = victim else {
                log::warn!(target: CLIENT_LOG, "refusing {remote}: the limit of connections is reached ({setting})");
                return None;
            };
            self.evict(victim, "connection", setting);
        }
        Some(self.connections.add(local, remote, session, has_tls))
    }

    pub fn client_closed(&mut self, connection: u64) {
        self.connections.close(connection);
        self.drop_jobs_of(connection);
        self.fetches.forget(connection);
        self.throttles.forget(connection);
        self.forwarded.forget(connection);
        self.markers.forget(connection);
        self.produces.forget(connection);
        self.lookups.retain(|to, _| to.connection != connection);
        self.deletions.retain(|to, _| to.connection != connection);
        self.refusals.forget(connection);
        self.gathering.forget(connection);
    }

    /// Many requests may come between two polls, and each may hold more than it seemed to need.
    pub(super) fn evict_excess(&mut self) {
        while let Some(excess) = self.connections.budget.excess() {
            self.evict(excess, "request", "limits.memory");
        }
    }

    fn evict(&mut self, connection: u64, what: &str, setting: &str) {
        if let Some(remote) = self.connections.get(connection).map(|it| it.remote) {
            log::warn!(target: CLIENT_LOG, "closing a connection from {remote} to make room for another's {what} ({setting})");
        }
        self.client_closed(connection);
    }

    /// The largest request that the connection may send now, and why.
    pub fn request_limit(&self, connection: u64) -> (usize, &'static str) {
        match self.must_log_in(connection) {
            true => (LOGIN_BYTES_MAX, "before a login"),
            false => {
                (self.settings.limits.request_bytes, "kafka.max_request_size and limits.memory")
            }
        }
    }

    /// Makes the room for the bytes that are being received this large, if it can. If it `is_needed`,
    /// a `false` is followed by [`ClientOutput::Resume`](super::ClientOutput::Resume) when it can.
    pub fn size_inbox(&mut self, connection: u64, bytes: usize, is_needed: bool) -> bool {
        let budget = &mut self.connections.budget;
        let has_room = match is_needed {
            true => budget.reserve(connection, Use::Inbox, bytes),
            false => {
                budget.has_room_to_spare() && budget.try_reserve(connection, Use::Inbox, bytes)
            }
        };
        if has_room {
            budget.set(connection, Use::Inbox, bytes);
        }
        has_room
    }

    /// The client is getting on with a large request or reply.
    pub fn client_moved(&mut self, connection: u64) {
        self.connections.budget.moved(connection);
    }

    /// This many replies, of this size in all, have left. Says whether that calls for a poll.
    pub fn client_sent(&mut self, connection: u64, count: usize, bytes: usize) -> bool {
        self.connections.budget.remove(connection, Use::Unsent, count * REPLY_BYTES + bytes);
        let is_over = self
            .connections
            .get(connection)
            .is_some_and(|it| it.is_dismissed && it.visit.is_some());
        if is_over && self.connections.budget.held(connection, Use::Unsent) == 0 {
            self.connections.close(connection);
        }
        is_over || self.connections.budget.has_waiters()
    }

    pub(super) fn poll_budget(&mut self) {
        while let Some(verdict) = self.connections.budget.review() {
            match verdict {
                Verdict::Evict(connection) => self.evict(connection, "request", "limits.memory"),
                Verdict::Granted(connection, usage) => {
                    if usage == Use::Inbox || !self.fetches.wake(connection) {
                        self.connections.resume([connection]);
                    }
                }
            }
        }
    }

    /// A frame that is taken may be left empty. After an error the connection must be closed.
    pub fn offer_request(
        &mut self,
        connection: u64,
        frame: &mut Frame<'_>,
    ) -> Result<Offer, BadRequest> {
        match self.connections.get(connection) {
            Some(it) if it.is_dismissed => self.connections.close(connection),
            Some(it) if it.session.expects_raw_token() => return self.raw_token(connection, frame),
            _ => {}
        }
        self.evict_excess();
        let (mut header, body) = RequestHeader::decode(frame)?;
        header.max_elements = self.settings.limits.request_elements;
        let api = header.api_key;
        let Some(to) = self.connections.admit(connection, header.correlation_id, header.version)
        else {
            return Ok(Offer::Wait);
        };
        if !self.cluster.may_serve(self.clock.now) {
            self.connections.hold_back(to);
            return Ok(Offer::Wait);
        }
        if self.refuses(to, &header, body)? {
            return Ok(Offer::Taken);
        }
        match api {
            ApiKey::Produce | ApiKey::Fetch => {
                let direction =
                    if api == ApiKey::Fetch { Direction::Fetch } else { Direction::Produce };
                if self.is_throttled(to, direction, header.client_id) {
                    return Ok(Offer::Wait);
                } else if api == ApiKey::Produce {
                    let start = frame.len() - body.len();
                    return Ok(self.produce(to, frame, start)?);
                }
            }
            // Groups and logins have limits of their own on what they hold.
            ApiKey::JoinGroup | ApiKey::SyncGroup | ApiKey::SaslAuthenticate => {}
            _ if body.len() <= TRIFLING_BYTES => {}
            _ if self.connections.reserve_work(to, body.len().saturating_mul(WORK_PER_BYTE)) => {}
            _ => return Ok(Offer::Wait),
        }
        self.connections.repeatable = only_asks(api).then_some(to);
        let offer = self.handle(to, &header, body);
        let was_put_off = only_asks(api) && self.connections.repeatable.is_none();
        self.connections.repeatable = None;
        if was_put_off { Ok(Offer::Wait) } else { offer }
    }

    fn handle(
        &mut self,
        to: ReplyTo,
        header: &RequestHeader<'_>,
        body: &[u8],
    ) -> Result<Offer, BadRequest> {
        match header.api_key {
            ApiKey::ApiVersions => {
                let mut reply = Vec::new();
                write_api_versions(&mut reply, header);
                self.connections.reply_frame(to, reply);
            }
            ApiKey::SaslHandshake => self.sasl_handshake(to, &header.body(body)?),
            ApiKey::SaslAuthenticate => {
                self.sasl_token(to, header.body::<SaslAuthenticateRequest<'_>>(body)?.auth_bytes)?
            }
            ApiKey::Fetch => self.fetch(to, header.body(body)?),
            ApiKey::ListOffsets => self.list_offsets(to, header.body(body)?),
            ApiKey::OffsetForLeaderEpoch => self.offset_for_leader_epoch(to, &header.body(body)?),
            ApiKey::InitProducerId => self.init_producer_id(to, &header.body(body)?),
            // The client then asks a node that knows who leads now.
            ApiKey::Metadata if self.cluster.is_stuck(&self.logs) => {
                self.connections.close(to.connection)
            }
            ApiKey::Metadata => self.metadata(to, &header.body(body)?, body),
            ApiKey::DescribeTopicPartitions => self.describe_partitions(to, &header.body(body)?),
            ApiKey::DescribeConfigs => self.describe_configs(to, &header.body(body)?),
            api @ (ApiKey::AlterConfigs | ApiKey::IncrementalAlterConfigs) => {
                self.alter_configs(api, to, &configs::alterations(header, body)?, body)
            }
            ApiKey::DescribeCluster => self.describe_cluster(to, &header.body(body)?),
            ApiKey::CreateTopics => self.create_topics(to, &header.body(body)?, body),
            ApiKey::DeleteTopics => self.delete_topics(to, &header.body(body)?, body),
            ApiKey::DeleteRecords => self.delete_records(to, &header.body(body)?),
            ApiKey::CreatePartitions => self.create_partitions(to, &header.body(body)?, body),
            ApiKey::AlterPartitionReassignments => self.reassign(to, &header.body(body)?, body),
            ApiKey::ListPartitionReassignments => self.list_reassignments(to, &header.body(body)?),
            ApiKey::DescribeLogDirs => self.describe_log_dirs(to, &header.body(body)?),
            ApiKey::ElectLeaders => self.elect_leaders(to, &header.body(body)?, body),
            api @ ApiKey::DescribeQuorum => {
                header.body::<DescribeQuorumRequest<'_>>(body)?;
                self.call_controller(
                    api,
                    to,
                    body,
                    vec![Ok(Request::DescribeQuorum)],
                    manage::TIMEOUT,
                );
            }
            ApiKey::DescribeAcls => self.describe_acls(to, &header.body(body)?),
            ApiKey::CreateAcls => self.create_acls(to, &header.body(body)?, body),
            ApiKey::DeleteAcls => self.delete_acls(to, &header.body(body)?, body),
            ApiKey::DescribeUserScramCredentials => {
                self.describe_credentials(to, &header.body(body)?)
            }
            ApiKey::AlterUserScramCredentials => {
                self.alter_credentials(to, &header.body(body)?, body)
            }
            ApiKey::DescribeClientQuotas => self.describe_quotas(to, &header.body(body)?),
            ApiKey::AlterClientQuotas => self.alter_quotas(to, &header.body(body)?, body),
            ApiKey::Manage => self.manage(to, &header.body(body)?, body),
            ApiKey::FindCoordinator => self.find_coordinator(to, &header.body(body)?, body),
            ApiKey::TxnOffsetCommit => {
                return Ok(self.commit_in_transaction(to, &header.body(body)?));
            }
            ApiKey::WriteTxnMarkers => self.write_markers(to, &header.body(body)?, body)?,
            ApiKey::DescribeProducers => self.describe_producers(to, &header.body(body)?),
            api if Groups::serves(api) || Transactions::serves(api) => {
                self.coordinator_request(to, header, body)?
            }
            api => return Err(BadRequest::UnknownApi(api as i16)),
        }
        Ok(Offer::Taken)
    }
}
