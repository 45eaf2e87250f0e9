//! The key that peer links rest on, and the cluster's record of its changes.

use ring::{digest, hkdf};
use serde::{Deserialize, Serialize};

use super::ids::StoreId;

/// Derived from the cluster secret, and as secret as that.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct LinkKey(pub [u8; 32]);

/// Tells keys apart, and is of no use in their place.
pub type Fingerprint = u64;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Keyring {
    pub current: LinkKey,
    /// While the secret is being changed: the key to come, and the stores that must have it first.
    pub next: Option<(LinkKey, Vec<StoreId>)>,
    /// Oldest first.
    pub retired: Vec<Fingerprint>,
}

impl LinkKey {
    pub fn from_secret(secret: &str) -> Self {
        let (salt, mut key) =
            (hkdf::Salt::new(hkdf::HKDF_SHA256, b"pipit cluster secret"), [0; 32]);
        let derived = salt.extract(secret.as_bytes());
        let expanded = derived.expand(&[b"peer link key 1"], hkdf::HKDF_SHA256);
        expanded.and_then(|it| it.fill(&mut key)).expect("the key is as long as the hash");
        Self(key)
    }

    pub fn fingerprint(&self) -> Fingerprint {
        let hash = digest::digest(&digest::SHA256, &self.0);
        hash.as_ref().iter().fold(0, |sum, &byte| sum << 8 | u64::from(byte))
    }
}

impl std::fmt::Debug for LinkKey {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.write_str("(hidden)")
    }
}
