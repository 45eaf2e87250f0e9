//! What a node does when its promises to the quorum no longer hold.
//!
//! With other voters to vouch for the metadata it joins again as a new store. With none, it starts
//! a new incarnation of the cluster from what it knows, and the other members join that. Either way
//! its records stay, to be checked like any follower's.

use std::net::SocketAddr;

use super::Cluster;
use super::draft::Draft;
use super::image::Image;
use super::joining::Joining;
use super::notes::{self, Doubt, Identity};
use crate::store::Logs;
use crate::wire::ids::NodeId;
use crate::wire::peer::{Snapshot, encode};

const KNOWN_MEMBERS_MAX: usize = 32;
/// Leader epochs move at least this far ahead in a new incarnation, past any that the old one used.
pub const EPOCH_LEAP: i32 = 1 << 16;
/// The same for the quorum's term and index.
const LOG_LEAP: u64 = 1 << 24;

impl Cluster {
    /// Once, for the first metadata after the doubt arose. The caller settles it in the same commit.
    pub fn take_doubt(&mut self, logs: &mut Logs) -> Option<Doubt> {
        let doubt = self.doubt.take_if(|_| self.quorum.is_some())?;
        logs.note(notes::DOUBT, None);
        Some(doubt)
    }

    fn raise_doubt(&mut self, lost_writes: bool, logs: &mut Logs) {
        let lost_writes = lost_writes || self.doubt.is_some_and(|doubt| doubt.lost_writes);
        logs.note(notes::DOUBT, Some(encode(self.doubt.insert(Doubt { lost_writes }))));
    }

    pub(super) fn went_back(&mut self, logs: &mut Logs) {
        log::warn!(
            "this data folder is older than the cluster remembers it (a clone or a restored image)"
        );
        self.lost_writes(logs);
    }

    pub(super) fn lost_writes(&mut self, logs: &mut Logs) {
        self.raise_doubt(true, logs);
        let Some((me, image)) =
            self.identity.node.zip(self.quorum.as_ref().map(|quorum| quorum.latest_image()))
        else {
            return;
        };
        if image.members.iter().any(|(&node, member)| member.is_voter && node != me) {
            return self.start_over(logs);
        }
        let mut draft = Draft::new(&image);
        draft.edit_partitions(|_, _, partition| partition.distrust(me));
        self.begin_incarnation(me, draft, logs);
    }

    pub(super) fn outlived(&mut self, logs: &mut Logs) {
        log::warn!("the cluster was recovered without this node");
        // The node that recovered it may have gone back, and has made up for that.
        self.remembered.clear();
        self.raise_doubt(false, logs);
        self.start_over(logs);
    }

    /// Makes `draft` the metadata, with this node as its only voter and nobody live.
    pub(super) fn begin_incarnation(&mut self, me: NodeId, mut draft: Draft, logs: &mut Logs) {
        let Some(quorum) = self.quorum.take() else { return };
        let nodes: Vec<NodeId> = draft.image.members.keys().copied().collect();
        draft.fence(&nodes);
        nodes
            .iter()
            .for_each(|&node| draft.edit_member(node, |member| member.is_voter = node == me));
        // Two nodes may recover apart, and must not then use the same epochs.
        let leap = EPOCH_LEAP + self.rng.i32(0..EPOCH_LEAP);
        draft.edit_partitions(|_, _, partition| {
            partition.leader_epoch = partition.leader_epoch.saturating_add(leap);
        });
        let mark = &mut draft.image.mark;
        mark.incarnation = ((mark.incarnation >> 32) + 1) << 32 | u64::from(self.rng.u32(..));
        let Snapshot { index, term, .. } = quorum.snapshot();
        quorum.erase(logs);
        self.controller = None;
        let image = encode(&draft.image);
        self.enter(&Snapshot { index: index + LOG_LEAP, term: term + LOG_LEAP, image }, logs);
    }

    fn start_over(&mut self, logs: &mut Logs) {
        let Some(quorum) = self.quorum.take() else { return };
        log::warn!("joining the cluster again as a new store");
        self.identity = Identity {
            cluster: self.identity.cluster,
            predecessor: Some(self.identity.store),
            known_members: other_addresses(quorum.image(), self.identity.node),
            ..Identity::new(self.identity.node, &mut self.rng)
        };
        quorum.erase(logs);
        self.joining = Joining::after(Some(self.identity.write(logs)));
        self.controller = None;
        self.touched.everything = true;
        self.links.close_all();
    }
}

fn other_addresses(image: &Image, me: Option<NodeId>) -> Vec<String> {
    let others = image.members.iter().filter(|&(&node, _)| Some(node) != me);
    let addresses = others.flat_map(|(_, member)| {
        let peer = &member.endpoints.peer;
        peer.interfaces
            .iter()
            .map(|interface| SocketAddr::new(interface.address, peer.port).to_string())
    });
    addresses.take(KNOWN_MEMBERS_MAX).collect()
}
