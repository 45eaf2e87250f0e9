//! What a node keeps about its cluster in the store's notes, and under which keys.

use std::collections::BTreeMap;

use bytes::Bytes;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::wire::ids::{NodeId, StoreId};
use crate::wire::peer::Lineage;
use crate::wire::secret::Keyring;
use crate::wire::site::Pledge;

pub const IDENTITY: u64 = 0;
pub const SNAPSHOT: u64 = 1;
pub const VOTE: u64 = 2;
pub const DOUBT: u64 = 3;
/// The metadata log's entry `n` has the key `ENTRIES + n`.
pub const ENTRIES: u64 = 1 << 32;

pub type Notes = BTreeMap<u64, Bytes>;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Identity {
    pub store: StoreId,
    pub lineage: Lineage,
    /// `None` until the cluster has given one.
    pub node: Option<NodeId>,
    /// The cluster that this card's records belong to.
    pub cluster: Option<[u8; 16]>,
    /// The store that this card was before it was found to have lost writes.
    pub predecessor: Option<StoreId>,
    /// Where the predecessor last knew its peers to be.
    pub known_members: Vec<String>,
    /// As the metadata last had it, for while this store has none.
    pub keyring: Option<Keyring>,
    /// The founding that this card backs, while it is blank.
    pub pledge: Option<Pledge>,
}

/// The logs on this card may not be what the metadata takes them for.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Doubt {
    /// They may also be shorter than clients were told.
    pub lost_writes: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Vote {
    pub term: u64,
    pub voted_for: u64,
    pub commit: u64,
}

pub fn read<T: DeserializeOwned>(notes: &Notes, key: u64) -> postcard::Result<Option<T>> {
    notes.get(&key).map(|bytes| postcard::from_bytes(bytes)).transpose()
}
