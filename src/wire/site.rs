//! What identical cards tell each other to found a site, and what their file declares for it.

use serde::{Deserialize, Serialize};

use super::access::{Acl, UserEdit};
use super::ids::StoreId;
use super::peer::{NewTopic, encode};

/// One attempt of a store to found: the run, and a count within it. It only ever rises.
pub type Round = (u64, u32);

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Pledge {
    pub founder: StoreId,
    pub round: Round,
}

/// From a blank node to the others. It says only what is flushed.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Stance {
    pub size: u16,
    pub round: Round,
    /// It asks for pledges to this round.
    pub is_standing: bool,
    pub pledge: Option<Pledge>,
}

/// An applicant's terms: a site with this many nodes has room only in the place of an absent one.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Vacancy {
    pub size: u16,
    pub absent_ms: u64,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Declaration {
    pub topics: Vec<NewTopic>,
    pub users: Vec<(String, Vec<UserEdit>)>,
    pub acls: Vec<Acl>,
}

/// Tells one file's declarations from another's.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Edition {
    pub revision: u32,
    pub checksum: u32,
}

/// What the cluster remembers of the last that it applied.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Applied {
    pub edition: Edition,
    /// The first few things that were not done, each with its reason.
    pub left_out: Vec<String>,
}

impl Declaration {
    pub fn has_a_password(&self) -> bool {
        self.users.iter().flat_map(|(_, edits)| edits).any(|edit| matches!(edit, UserEdit::Set(_)))
    }

    /// `None` if it declares nothing.
    pub fn edition(&self, revision: u32) -> Option<Edition> {
        let is_empty = self.topics.is_empty() && self.users.is_empty() && self.acls.is_empty();
        (!is_empty).then(|| Edition { revision, checksum: crc32c::crc32c(&encode(self)) })
    }
}
