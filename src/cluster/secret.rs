//! Changing the cluster secret, and which keys a node's links may use.
//!
//! The change takes two entries in the metadata. The first gives the new key to the members that
//! are running, which then take both keys, but the old one only from each other. The second drops the old key,
//! once each of them has flushed the first. So a power cut leaves any two of them a key in common.

use super::Cluster;
use super::draft::Draft;
use super::image::Change;
use super::quorum::Quorum;
use crate::wire::ids::{NodeId, StoreId};
use crate::wire::kafka::ErrorCode;
use crate::wire::manage::Plan;
use crate::wire::peer::{Done, Outcome, Refusal};
use crate::wire::secret::{Keyring, LinkKey};

const RETIRED_MAX: usize = 256;

/// The newest first.
pub type LinkKeys = heapless::Vec<LinkKey, 2>;

/// The secret in the settings counts if the cluster has never had it: the operator gave it to a node
/// that missed the change. Otherwise the cluster's record does, so an old file undoes nothing.
fn keys_in_use(configured: LinkKey, keyring: Option<&Keyring>) -> LinkKeys {
    let next = keyring.and_then(|ring| Some(ring.next.as_ref()?.0));
    let knows = |ring: &&Keyring| {
        [Some(ring.current), next].contains(&Some(configured))
            || ring.retired.contains(&configured.fingerprint())
    };
    match keyring.filter(knows) {
        Some(ring) => next.into_iter().chain([ring.current]).collect(),
        None => [configured].into(),
    }
}

impl Cluster {
    /// Empty on a node that stands alone.
    pub fn link_keys(&self) -> &LinkKeys {
        &self.link_keys
    }

    /// Whether the secret in the settings is one that the cluster has given up.
    pub fn has_outdated_secret(&self) -> bool {
        self.settings.key.is_some_and(|key| !self.link_keys.contains(&key))
    }

    pub(super) fn may_link(&self, key: LinkKey, store: Option<StoreId>) -> bool {
        let next = self.identity.keyring.as_ref().and_then(|ring| ring.next.as_ref());
        let is_shut_out = next
            .zip(store)
            .is_some_and(|((next, stores), store)| key != *next && !stores.contains(&store));
        self.link_keys.contains(&key) && !is_shut_out
    }

    /// Follows the metadata. The first entry counts even before it is known to be committed, since
    /// the others may be past the second.
    pub(super) fn review_keys(&mut self) {
        if let Some(quorum) = &self.quorum {
            let state = (quorum.tip(), quorum.applied());
            if self.keys_as_of.replace(state) == Some(state) {
                return;
            }
            let pending = quorum.unapplied().filter_map(|change| match change {
                Change::Keyring(ring) if ring.next.is_some() => Some(*ring),
                _ => None,
            });
            self.identity.keyring = pending.last().or_else(|| quorum.image().keyring.clone());
        }
        let keyring = self.identity.keyring.as_ref();
        self.link_keys = self.settings.key.map(|key| keys_in_use(key, keyring)).unwrap_or_default();
        let barred = self.links.keys().filter(|&(_, key, store)| !self.may_link(key, store));
        for link in barred.map(|(link, ..)| link).collect::<Vec<_>>() {
            self.links.close(link);
        }
    }
}

impl Draft {
    pub fn change_secret(&mut self, current: LinkKey, next: LinkKey) -> Outcome {
        let refuse = |message| Err(Refusal::new(ErrorCode::INVALID_REQUEST, message));
        let old = self.image.keyring.clone();
        let mut retired = old.as_ref().map(|old| old.retired.clone()).unwrap_or_default();
        if next == current
            || old.as_ref().is_some_and(|old| old.current == next && old.next.is_none())
        {
            return Ok(Done::Plan(Plan::default()));
        } else if retired.contains(&next.fingerprint()) {
            return refuse("the cluster has had that secret before; make a new one");
        } else if retired.contains(&current.fingerprint()) {
            return refuse("the secret has just been changed; try again");
        }
        let passed = old.iter().flat_map(|old| old.next.iter().map(|it| it.0).chain([old.current]));
        retired
            .extend(passed.filter(|key| ![current, next].contains(key)).map(|it| it.fingerprint()));
        retired.drain(..retired.len().saturating_sub(RETIRED_MAX));
        let (mut stores, mut names) = (Vec::new(), [Vec::new(), Vec::new()]);
        for (node, member) in &self.image.members {
            stores.extend(member.is_live.then_some(member.store));
            names[usize::from(member.is_live)].push(node.to_string());
        }
        let [down, up] = names.map(|names| names.join(", "));
        let mut notes = vec![format!("these nodes take the new secret and drop the old one: {up}")];
        notes.extend((!down.is_empty()).then(|| {
            format!(
                "these are down, and are shut out until their settings have the new secret: {down}"
            )
        }));
        self.apply(Change::Keyring(Box::new(Keyring {
            current,
            next: Some((next, stores)),
            retired,
        })));
        Ok(Done::Plan(Plan { moves: Vec::new(), notes }))
    }
}

impl Quorum {
    /// On the leader: the second entry of a change of the secret, if its time has come.
    pub fn end_of_change_of_secret(&self) -> Option<Change> {
        let (image, ring) = (self.image(), self.image().keyring.as_ref()?);
        let (next, stores) = ring.next.as_ref()?;
        let has_it = |&store: &StoreId| {
            self.matched(store) >= self.applied() || image.node_of(store).is_none()
        };
        let retired = ring.retired.iter().copied().chain([ring.current.fingerprint()]).collect();
        stores
            .iter()
            .all(has_it)
            .then(|| Change::Keyring(Box::new(Keyring { current: *next, next: None, retired })))
    }
}

impl super::Image {
    /// While the secret is being changed, the members that take part.
    pub fn changing_secret(&self) -> Option<Vec<NodeId>> {
        let (_, stores) = self.keyring.as_ref()?.next.as_ref()?;
        Some(stores.iter().filter_map(|&store| self.node_of(store)).collect())
    }
}
