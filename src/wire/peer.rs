//! What nodes say to each other. A frame is a run of postcard values; a link's first frame in each
//! direction is the protocol version and a [`Hello`].
//!
//! postcard numbers variants and fields by position, so new ones go at the end, and are sent only
//! once the cluster's format level says that every member reads them.

use std::net::IpAddr;
use std::ops::Range;

use bytes::Bytes;
use postcard::ser_flavors::Flavor;
use serde::{Deserialize, Serialize, Serializer};

use super::access::{Acl, AclFilter, Direction, Entity, User, UserEdit};
use super::census::CensusMessage;
use super::ids::{LogId, NodeId, StoreId, TopicId};
use super::manage::{Order, Plan};
use super::records::Marker;
use super::secret::LinkKey;
use super::site::{Declaration, Edition, Stance, Vacancy};
use super::uplink::{UplinkChange, UplinkMessage};

/// Covers the framing and the hello alone. Everything after that follows the format level.
pub const PROTOCOL_VERSION: u16 = 1;
/// The highest format level that this build reads and writes.
pub const FORMAT_LEVEL: u16 = 1;
/// Room for the largest batch, or for the metadata of the largest cluster.
pub const FRAME_BYTES_MAX: usize = super::batch::MAX_BATCH_BYTES + (1 << 20);

/// The most replicas that one partition can have, also while it is being moved.
pub const REPLICAS_MAX: usize = 10;
pub type Nodes = heapless::Vec<NodeId, REPLICAS_MAX, u8>;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Hello {
    pub store: StoreId,
    pub boot: Boot,
    pub lineage: Lineage,
    /// `None` until the sender has joined a cluster.
    pub cluster: Option<ClusterMark>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct ClusterMark {
    pub id: [u8; 16],
    /// Changes when a cluster is recovered without its quorum.
    pub incarnation: u64,
    /// The store whose lost writes began this incarnation unasked, as it seemed the only voter.
    pub begun_by: Option<StoreId>,
    pub format_level: u16,
}

/// One run of a node's process.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Boot {
    pub id: u64,
    /// The commits that its store had flushed: in a hello when it started, later when last heard.
    pub commits: u64,
}

/// The ids of a store's latest runs, newest first. Each is a run's number and 32 random bits.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Lineage([u64; 16]);

impl Lineage {
    /// Gives the new run's id.
    pub fn begin_run(&mut self, random: u32) -> u64 {
        self.0.rotate_right(1);
        self.0[0] = (self.0[1] >> 32).wrapping_add(1) << 32 | u64::from(random);
        self.0[0]
    }

    /// Whether that run cannot have been one of this store's, so that this is an older copy.
    pub fn excludes(&self, run: u64) -> bool {
        run > self.0[self.0.len() - 1] && !self.0.contains(&run)
    }
}

/// How far a store has come.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Progress {
    pub commits: u64,
    /// The term and index of its last metadata entry.
    pub metadata: (u64, u64),
}

/// Where a node listens.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Endpoints {
    pub clients: Vec<ClientEndpoint>,
    pub peer: Listener,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ClientEndpoint {
    /// Empty for the one in `[kafka]`.
    pub name: String,
    pub listener: Listener,
    /// A host and port to give every client, in place of `listener`.
    pub advertised: Option<(String, u16)>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Listener {
    pub interfaces: heapless::Vec<Interface, 8, u8>,
    pub port: u16,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Interface {
    pub address: IpAddr,
    pub prefix_bits: u8,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Message<'a> {
    /// Keeps a link open, and tells how far the sender's store has come.
    Ping(Progress),
    /// The sender wants no link with this store.
    Rejected(Rejection),
    Raft(RaftMessage),
    /// For the controller. A member passes on the call of a node that is joining.
    Call {
        id: u64,
        request: Request,
    },
    /// The outcome holds in the metadata from `index` on.
    Answer {
        id: u64,
        index: u64,
        outcome: Outcome,
    },
    /// The metadata, for a node that has just been admitted.
    Welcome(Snapshot),
    Replica(#[serde(borrow)] ReplicaMessage<'a>),
    Transaction(TransactionMessage),
    Uplink(UplinkMessage),
    Census(CensusMessage),
    Stance(Stance),
}

/// Between a transaction's coordinator and the leaders of its partitions. A link keeps these in
/// order, which is what stops a repeated marker from ending the next transaction.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum TransactionMessage {
    /// For the leader of `log`, in that epoch alone.
    Ask { attempt: u64, log: LogId, leader_epoch: i32, errand: Errand },
    /// With one of Kafka's error codes.
    Answer { attempt: u64, code: i16, coordinator_epoch: i32 },
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Errand {
    /// For a coordinator: may this producer begin to write to `log`? If `adds`, the log joins the
    /// transaction; if not, it must have been added before.
    Admit { transactional_id: String, producer: (i64, i16), log: LogId, adds: bool },
    /// For a coordinator: is it still going to end this producer's transaction in `log`?
    Probe { producer_id: i64, log: LogId },
    /// For a partition's leader. It answers once the marker is replicated.
    Mark(Marker),
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Rejection {
    /// The store has flushed less than it once had: it is a clone or an old image.
    WentBack,
    /// The cluster has removed the store, or given its node id to another.
    Retired,
    /// Another run of the same store is in touch.
    Cloned,
    /// Its incarnation was begun from metadata so old that it did not show the other voters.
    Overruled,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RaftMessage {
    pub kind: RaftKind,
    pub term: u64,
    pub log_term: u64,
    /// In a heartbeat, the leader's last entry.
    pub index: u64,
    pub commit: u64,
    pub commit_term: u64,
    pub reject: bool,
    pub reject_hint: u64,
    /// Marks the votes of an election that the last leader asked for.
    pub is_transfer: bool,
    /// They follow `index` in order.
    pub entries: Vec<RaftEntry>,
    pub snapshot: Option<Snapshot>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum RaftKind {
    Append,
    AppendReply,
    PreVote,
    PreVoteReply,
    Vote,
    VoteReply,
    Heartbeat,
    HeartbeatReply,
    Snapshot,
    TakeOver,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RaftEntry {
    pub term: u64,
    /// Whether the changes add, remove, promote or demote a member.
    pub reconfigures: bool,
    pub changes: Bytes,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Snapshot {
    pub index: u64,
    pub term: u64,
    pub image: Bytes,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Request {
    Join(Box<Applicant>),
    /// This run of the node is up and has caught up with the metadata.
    Register {
        node: NodeId,
        store: StoreId,
        boot: Boot,
        endpoints: Box<Endpoints>,
        format_level: u16,
    },
    /// This run of the node is about to end.
    Leave {
        node: NodeId,
        boot: u64,
    },
    ChangeInSync {
        leader: NodeId,
        changes: Vec<InSyncChange>,
    },
    CreateTopic(Box<NewTopic>),
    DeleteTopic(TopicRef),
    /// `count` is the new total. If `assignments` is given, it names each new partition's replicas.
    AddPartitions {
        topic: String,
        count: u32,
        assignments: Option<Vec<Nodes>>,
        only_asking: bool,
    },
    /// Each with its new replicas, or `None` to cancel its move.
    Reassign {
        moves: Vec<(LogId, Option<Nodes>)>,
        may_change_factor: bool,
    },
    Elect {
        logs: Vec<LogId>,
        is_unclean: bool,
    },
    Manage {
        order: Order,
        only_asking: bool,
    },
    DescribeQuorum,
    /// With `replaces_all`, the settings that are not named go back to their defaults.
    AlterSettings {
        topic: String,
        edits: Vec<(String, Edit)>,
        replaces_all: bool,
        only_asking: bool,
    },
    /// `initial` is what the user is if the metadata does not have it yet.
    EditUser {
        name: String,
        initial: User,
        edits: Vec<UserEdit>,
    },
    CreateAcl(Acl),
    DeleteAcls(AclFilter),
    /// `None` removes a rate.
    SetQuotas {
        entity: Entity,
        rates: Vec<(Direction, Option<f64>)>,
    },
    /// `current` is the key that the caller's links rest on.
    ChangeSecret {
        current: LinkKey,
        next: LinkKey,
        only_asking: bool,
    },
    ChangeUplink(Box<UplinkChange>),
    /// `default_partitions` is for its new topics that name no number.
    Declare {
        edition: Edition,
        declaration: Box<Declaration>,
        default_partitions: u32,
    },
}

/// Each may be made twice without harm, since calls are repeated.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Edit {
    Set(String),
    Delete,
    Append(String),
    Subtract(String),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Applicant {
    /// `None` lets the cluster choose.
    pub node: Option<NodeId>,
    pub store: StoreId,
    /// The store that this card was before it started over.
    pub predecessor: Option<StoreId>,
    /// It still holds all that its predecessor flushed.
    pub is_intact: bool,
    pub is_witness: bool,
    pub endpoints: Endpoints,
    pub format_level: u16,
    /// Asks whether it would be admitted, so that a refusal finds its card still blank.
    pub only_asking: bool,
    pub vacancy: Option<Vacancy>,
}

/// Compare-and-set on a partition's in-sync set.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct InSyncChange {
    pub log: LogId,
    pub version: u32,
    pub remove: Nodes,
    /// Each with the boot that caught up.
    pub add: Vec<(NodeId, u64)>,
    /// A replica that holds more than the leader, and should lead instead.
    pub successor: Option<NodeId>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct NewTopic {
    /// Chosen by the caller, so that a repeated call is known for what it is.
    pub id: TopicId,
    pub name: String,
    pub partitions: Option<u32>,
    pub factor: Option<u16>,
    /// The replicas of each partition. If empty, the controller places them.
    pub assignments: Vec<Nodes>,
    pub settings: Vec<(String, String)>,
    pub only_asking: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum TopicRef {
    Id(TopicId),
    Name(String),
}

pub type Outcome = Result<Done, Refusal>;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Done {
    Nothing,
    Topic {
        id: TopicId,
        name: String,
        partitions: u32,
        factor: u16,
    },
    /// For each partition of a request, why nothing was done if nothing was.
    Each(Vec<(LogId, Option<Refusal>)>),
    Plan(Plan),
    /// With the last entry that each member holds, and how many milliseconds ago it was heard.
    Quorum {
        leader: NodeId,
        term: u64,
        commit: u64,
        members: Vec<(NodeId, u64, u32)>,
    },
    /// Those that were deleted.
    Acls(Vec<Acl>),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Refusal {
    /// One of Kafka's error codes.
    pub code: i16,
    pub message: String,
}

/// Replication. A message between a leader and a follower names the leader epoch it belongs to, and
/// is ignored in any other.
#[derive(Debug, Serialize, Deserialize)]
pub enum ReplicaMessage<'a> {
    /// From a leader: asks for a `Follow`.
    Lead { log: LogId, epoch: i32 },
    /// From a follower: how its copy ends.
    Follow { log: LogId, epoch: i32, last_epoch: i32, end: i64, flushed: i64 },
    /// From a leader: in its log, `shared_epoch` is the last that the follower may share, and
    /// ends at `end`.
    Diverged { log: LogId, epoch: i32, shared_epoch: i32, end: i64 },
    /// From a leader: the next batches, if any, and the watermark.
    Records {
        log: LogId,
        epoch: i32,
        watermark: i64,
        /// How long ago the last of them arrived, by the leader's retention clock.
        age_ms: i64,
        #[serde(serialize_with = "in_one_piece")]
        batches: &'a [u8],
    },
    /// From a follower.
    Flushed { log: LogId, epoch: i32, start: i64, offset: i64 },
    /// From a follower: it no longer holds this many bytes of `Records` in memory.
    Credit { bytes: u32 },
    /// From a leader: its log starts here now. If that is urgent, it waits for a `Flushed`.
    Start { log: LogId, epoch: i32, offset: i64, is_urgent: bool },
    /// From a leader: it holds nothing before `offset`, and `last_epoch` wrote the one before.
    Restart { log: LogId, epoch: i32, offset: i64, last_epoch: i32 },
    /// From a follower that is short of room: asks for a `Start`.
    Trim { log: LogId, epoch: i32, offset: i64 },
    /// From a follower that has no room: send no more until the next `Follow`. A `Lead` answers.
    Pause { log: LogId, epoch: i32 },
    /// From any replica to any other: these offsets, of which `epoch` wrote the first, are damaged.
    /// The sender no longer knows which transactions below `erased_until` were aborted. `whole` runs from
    /// the end of its last hole to its watermark.
    Want { log: LogId, offsets: Range<i64>, epoch: i32, erased_until: i64, whole: Range<i64> },
    /// The first batches that were wanted.
    Patch {
        log: LogId,
        #[serde(serialize_with = "in_one_piece")]
        batches: &'a [u8],
    },
    /// The first offsets that were wanted are not to be had here.
    Lacks { log: LogId, offsets: Range<i64> },
}

/// serde would otherwise take a slice byte by byte.
fn in_one_piece<S: Serializer>(bytes: &[u8], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_bytes(bytes)
}

impl Refusal {
    pub fn new(code: super::kafka::ErrorCode, message: impl Into<String>) -> Self {
        Self { code: code.0, message: message.into() }
    }
}

impl Interface {
    pub fn is_on_network_of(&self, other: IpAddr) -> bool {
        let differing_at = match (self.address, other) {
            (IpAddr::V4(a), IpAddr::V4(b)) => (a.to_bits() ^ b.to_bits()).leading_zeros(),
            (IpAddr::V6(a), IpAddr::V6(b)) => (a.to_bits() ^ b.to_bits()).leading_zeros(),
            _ => return false,
        };
        differing_at >= u32::from(self.prefix_bits)
    }
}

impl Listener {
    /// The address to give someone who reached the cluster at `near`.
    pub fn address_near(&self, near: IpAddr) -> Option<IpAddr> {
        let distance = |interface: &&Interface| {
            (!interface.is_on_network_of(near), interface.address.is_ipv4() != near.is_ipv4())
        };
        self.interfaces.iter().min_by_key(distance).map(|interface| interface.address)
    }
}

/// postcard's own writer would take each byte through a slice.
struct Appending<'a>(&'a mut Vec<u8>);

impl Flavor for Appending<'_> {
    type Output = ();

    #[inline(always)]
    fn try_push(&mut self, byte: u8) -> postcard::Result<()> {
        self.0.push(byte);
        Ok(())
    }

    fn try_extend(&mut self, bytes: &[u8]) -> postcard::Result<()> {
        self.0.extend_from_slice(bytes);
        Ok(())
    }

    fn finalize(self) -> postcard::Result<()> {
        Ok(())
    }
}

/// Encodes a value of one of our own formats at the end of `out`.
pub fn encode_into(value: &impl Serialize, out: &mut Vec<u8>) {
    postcard::serialize_with_flavor(value, Appending(out))
        .expect("our own types encode into memory");
}

pub fn encode(value: &impl Serialize) -> Bytes {
    let mut out = Vec::new();
    encode_into(value, &mut out);
    out.into_boxed_slice().into()
}
