//! One member of a group: who it is, what it asked for, and which of its requests are waiting.

use std::time::Duration;

use super::duration_from_ms;
use super::layout::MemberValue;
use super::outbox::Outbox;
use crate::wire::kafka::{
    ErrorCode, JoinGroupRequest, JoinGroupResponse, ReplyTo, SyncGroupResponse,
};

/// What a member and each of its protocols take besides their text and bytes.
pub(super) const MEMBER_BYTES: usize = 256;
const PROTOCOL_BYTES: usize = 48;

#[derive(PartialEq, Eq)]
pub(super) struct Protocol {
    pub name: String,
    pub metadata: Vec<u8>,
}

/// The part of a member that each JoinGroup replaces.
#[derive(Default)]
pub(super) struct Terms {
    pub session_timeout_ms: i32,
    pub rebalance_timeout_ms: i32,
    /// The member's favourite comes first.
    pub protocols: Vec<Protocol>,
}

impl Terms {
    fn new(session_timeout_ms: i32, rebalance_timeout_ms: i32, protocols: Vec<Protocol>) -> Self {
        // The oldest requests and records have only the one timeout.
        let rebalance_timeout_ms =
            if rebalance_timeout_ms < 0 { session_timeout_ms } else { rebalance_timeout_ms };
        Self { session_timeout_ms, rebalance_timeout_ms, protocols }
    }

    pub fn of(request: &JoinGroupRequest<'_>) -> Self {
        let protocols = request.protocols.iter().map(|protocol| Protocol {
            name: protocol.name.into(),
            metadata: protocol.metadata.into(),
        });
        Self::new(request.session_timeout_ms, request.rebalance_timeout_ms, protocols.collect())
    }

    pub fn metadata(&self, protocol: &str) -> Option<&[u8]> {
        self.protocols.iter().find(|known| known.name == protocol).map(|known| &*known.metadata)
    }

    pub fn bytes(&self) -> usize {
        let bytes = |known: &Protocol| PROTOCOL_BYTES + known.name.len() + known.metadata.len();
        self.protocols.iter().map(bytes).sum()
    }
}

#[derive(Default)]
pub(super) struct Member {
    /// Set for a static member, which keeps its place across restarts.
    pub instance_id: Option<String>,
    pub client_id: String,
    pub client_host: String,
    pub terms: Terms,
    pub assignment: Vec<u8>,
    pub expires: Duration,
    /// It has not yet been part of a generation.
    pub is_new: bool,
    /// It has not yet asked for its assignment in this generation.
    pub owes_sync: bool,
    pub waiting_join: Option<ReplyTo>,
    pub waiting_sync: Option<ReplyTo>,
}

impl Member {
    pub fn restore(stored: &MemberValue<'_>, protocol: &str) -> Self {
        let protocol = Protocol { name: protocol.into(), metadata: stored.subscription.into() };
        Self {
            instance_id: stored.group_instance_id.map(String::from),
            client_id: stored.client_id.into(),
            client_host: stored.client_host.into(),
            terms: Terms::new(
                stored.session_timeout_ms,
                stored.rebalance_timeout_ms,
                vec![protocol],
            ),
            assignment: stored.assignment.into(),
            ..Self::default()
        }
    }

    pub fn stored<'a>(&'a self, member_id: &'a str, protocol: &str) -> MemberValue<'a> {
        MemberValue {
            member_id,
            group_instance_id: self.instance_id.as_deref(),
            client_id: &self.client_id,
            client_host: &self.client_host,
            rebalance_timeout_ms: self.terms.rebalance_timeout_ms,
            session_timeout_ms: self.terms.session_timeout_ms,
            subscription: self.terms.metadata(protocol).unwrap_or_default(),
            assignment: &self.assignment,
        }
    }

    pub fn bytes(&self) -> usize {
        let names = self.instance_id.as_ref().map_or(0, String::len) + self.client_id.len();
        MEMBER_BYTES + names + self.terms.bytes() + self.assignment.len()
    }

    pub fn renew_session(&mut self, now: Duration) {
        self.expires = now + duration_from_ms(self.terms.session_timeout_ms);
    }

    /// A member cannot send heartbeats while its request waits, so it does not expire then. A new
    /// one does: its client may have given up and joined again under another id.
    pub fn deadline(&self) -> Option<Duration> {
        let is_waiting = self.waiting_join.is_some() || self.waiting_sync.is_some();
        (self.is_new || !is_waiting).then_some(self.expires)
    }

    pub fn refuse_waiting(&mut self, error_code: ErrorCode, out: &mut Outbox) {
        if let Some(to) = self.waiting_join.take() {
            out.reply(to, &JoinGroupResponse { error_code, ..Default::default() });
        }
        if let Some(to) = self.waiting_sync.take() {
            out.reply(to, &SyncGroupResponse { error_code, ..Default::default() });
        }
    }
}
