//! What `pipit cluster` and `pipit user` ask a broker, and what they are told. The answers are also
//! their JSON output.

use serde::{Deserialize, Serialize};

use super::ids::NodeId;
use super::secret::LinkKey;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Question {
    /// Answered with a [`Status`].
    Status,
    /// Answered with a [`Plan`], and carried out unless `only_asking`.
    Change {
        order: Order,
        only_asking: bool,
    },
    /// The same.
    ChangeSecret {
        key: LinkKey,
        only_asking: bool,
    },
    /// Answered with a list of [`UserStatus`].
    Users,
    /// Makes the user if need be. This and the next are answered with an empty [`Plan`].
    SetAdmin {
        user: String,
        is_admin: bool,
    },
    DeleteUser {
        user: String,
    },
    /// Answered with the uplink's report.
    Uplink,
    /// Answered with the site's status, as `/status.json` has it or as text.
    Site {
        as_json: bool,
    },
    /// Answered by the node that is asked, and not in JSON: an optional [`Leaf`] as postcard, and
    /// then record batches.
    SetAside {
        topic: String,
        from: Bookmark,
    },
}

/// A place among the files that a node has set aside. The default is before all.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Bookmark {
    pub folder: String,
    pub file: String,
    pub position: u64,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Leaf {
    pub partition: i32,
    /// The cluster has kept the records before it.
    pub first_offset: i64,
    /// The rest of the file is passed over.
    pub is_damaged: bool,
    pub next: Bookmark,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Order {
    Rebalance,
    Remove(NodeId),
    Replicas {
        topic: String,
        count: u16,
    },
    /// For the node that is asked, not for the controller.
    Recover,
    /// Calls a removal off.
    Keep(NodeId),
    /// Removes a node that is down, although no running node has all of its records.
    Abandon(NodeId),
}

/// As one node knows it. Partitions are named `topic-index`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Status {
    pub cluster_id: String,
    pub node: NodeId,
    pub controller: Option<NodeId>,
    pub nodes: Vec<NodeStatus>,
    pub offline: Vec<String>,
    pub under_replicated: Vec<String>,
    pub moving: Vec<String>,
    /// While the cluster secret is being changed, the nodes that must all have the new one first.
    pub changing_secret: Option<Vec<NodeId>>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct NodeStatus {
    pub id: NodeId,
    pub address: Option<String>,
    pub live: bool,
    pub voter: bool,
    pub witness: bool,
    pub leaving: bool,
    pub replicas: usize,
    pub leaders: usize,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct UserStatus {
    pub name: String,
    pub admin: bool,
    /// Those for which it has a credential. PLAIN works with any.
    pub mechanisms: Vec<String>,
    /// It is in the settings of the node that answers, and not in the cluster's metadata.
    pub from_settings: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Plan {
    pub moves: Vec<Move>,
    /// What else will happen, or may.
    pub notes: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Move {
    pub partition: String,
    pub from: Vec<NodeId>,
    pub to: Vec<NodeId>,
}
