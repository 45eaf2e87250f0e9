//! Who a client is, what it may do, and how fast. `docs/security.md` has the threat model.
//!
//! Users, ACLs and quotas are part of the cluster's metadata, so every node judges by its own copy
//! and needs no quorum for it.

mod quotas;
mod rights;
pub mod scram;
mod session;

use std::time::Duration;

pub use quotas::{Payer, Quotas};
pub use rights::{Resource, Rights};
pub use session::{Mechanism, Password, Session, Step};

use crate::cluster::Access;
use crate::wire::access::{Hash, User};

/// What a listener offers a client that does not log in.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Anonymous {
    Nothing,
    ByAcl,
    Everything,
}

/// The rules of one listener.
#[derive(Clone, Debug)]
pub struct Door {
    pub anonymous: Anonymous,
    pub mechanisms: Vec<Mechanism>,
    pub has_tls: bool,
}

#[derive(Clone, Debug)]
pub struct Settings {
    /// In the order of the node's endpoints.
    pub doors: Vec<Door>,
    /// The first administrator. It counts until the metadata has a user of its name.
    pub admin: Option<(String, User)>,
    pub reauthenticate_after: Option<Duration>,
    /// Secret, and new with each start. SCRAM's nonces come from it.
    pub entropy: [u8; 32],
}

impl Default for Settings {
    fn default() -> Self {
        let (anonymous, mechanisms) = (Anonymous::Everything, Mechanism::ALL.into());
        let doors = vec![Door { anonymous, mechanisms, has_tls: false }];
        Self { doors, admin: None, reauthenticate_after: None, entropy: [0; 32] }
    }
}

impl Settings {
    pub fn random(&self, purpose: &[u8]) -> Vec<u8> {
        let mut bytes = scram::sign(Hash::Sha256, &self.entropy, purpose);
        bytes.truncate(scram::SALT_BYTES);
        bytes
    }

    /// Slow, as hashing a password is.
    pub fn set_admin(&mut self, name: &str, password: &str) {
        let (salt, iterations) = (self.random(b"salt"), *scram::ITERATIONS.start());
        let credentials = Hash::ALL.iter().map(|&hash| {
            let salted = scram::salted_password(hash, password.as_bytes(), &salt, iterations);
            scram::credential(hash, &salted, &salt, iterations)
        });
        self.admin =
            Some((name.into(), User { is_admin: true, credentials: credentials.collect() }));
    }
}

/// The users that a node knows: the cluster's, and the administrator in its settings.
#[derive(Clone, Copy)]
pub struct Users<'a>(pub &'a Settings, pub &'a Access);

impl<'a> Users<'a> {
    /// The administrator, if it still counts.
    pub fn of_settings(self) -> Option<(&'a str, &'a User)> {
        let (name, user) = self.0.admin.as_ref()?;
        (!self.1.users.contains_key(name)).then_some((name, user))
    }

    pub fn get(self, name: &str) -> Option<&'a User> {
        self.1.users.get(name).or_else(|| Some(self.of_settings().filter(|it| it.0 == name)?.1))
    }

    pub fn all(self) -> impl Iterator<Item = (&'a str, &'a User)> {
        let stored = self.1.users.iter().map(|(name, user)| (&**name, user));
        self.of_settings().into_iter().chain(stored).filter(|(_, user)| **user != User::default())
    }
}
