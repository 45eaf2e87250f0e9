//! What a node does when its promises to the quorum no longer hold.
//!
//! It joins again as a new store. If it was the only voter, a new incarnation of the cluster begins
//! from what the best informed node knows, and the other members join that. Either way its records
//! stay, to be checked like any follower's.

use std::net::SocketAddr;
use std::time::Duration;

use super::Cluster;
use super::draft::Draft;
use super::image::{Image, Standing};
use super::joining::Joining;
use super::notes::{self, Doubt, Identity};
use crate::store::Logs;
use crate::wire::ids::{NodeId, StoreId};
use crate::wire::kafka::ErrorCode;
use crate::wire::manage::Plan;
use crate::wire::peer::{Applicant, ClusterMark, Done, Nodes, Outcome, Refusal, Snapshot, encode};

const KNOWN_MEMBERS_MAX: usize = 32;
const CLONE_PATIENCE: Duration = Duration::from_secs(5);
const NOT_NEEDED: &str = "this node is in touch with a controller, so the cluster needs no recovery; `pipit cluster remove` drops a node that is gone for good";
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
        self.called_clone = None;
        log::warn!(
            "this data folder is older than the cluster remembers it (a clone or a restored image)"
        );
        self.overruled(logs);
    }

    /// For a store that found by itself that it has lost writes. No peer need know better.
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
        self.begin_incarnation(me, distrusting(&image, me, self.identity.store), logs);
    }

    /// When the only voter applies as a new store, its old one is gone, and nobody could admit it.
    pub(super) fn succeed_sole_voter(
        &mut self,
        now: Duration,
        applicant: &Applicant,
        logs: &mut Logs,
    ) {
        let went_back = applicant.predecessor.filter(|_| !applicant.is_intact);
        let Some(store) = went_back.filter(|_| self.is_cut_off(now)) else { return };
        let latest = self.quorum.as_ref().map(|quorum| quorum.latest_image());
        let Some((me, image)) = self.identity.node.zip(latest) else { return };
        let is_sole_voter = |node: &NodeId| image.members[node].is_voter && image.voters() == 1;
        let Some(voter) = image.node_of(store).filter(is_sole_voter) else { return };
        log::warn!("node {voter}, the only voter, is back with older data; this node takes over");
        let mut draft = distrusting(&image, voter, store);
        draft.take_over(me, &[voter]);
        self.raise_doubt(false, logs);
        self.begin_incarnation(me, draft, logs);
    }

    pub(super) fn overruled(&mut self, logs: &mut Logs) {
        self.raise_doubt(true, logs);
        self.start_over(logs);
    }

    pub(super) fn outlived(&mut self, logs: &mut Logs) {
        log::warn!("the cluster was recovered without this node");
        // The node that recovered it may have gone back, and has made up for that.
        self.remembered.clear();
        self.raise_doubt(false, logs);
        self.start_over(logs);
    }

    /// Carries on without the quorum, with this node and those that it has links to.
    pub fn recover(&mut self, now: Duration, only_asking: bool, logs: &mut Logs) -> Outcome {
        let latest = self.quorum.as_ref().map(|quorum| quorum.latest_image());
        let Some((me, image)) = self.identity.node.zip(latest).filter(|_| self.is_cut_off(now))
        else {
            return Err(match self.controller_node() {
                Some(_) => Refusal::new(ErrorCode::INVALID_REQUEST, NOT_NEEDED),
                None => Refusal::new(
                    ErrorCode::NOT_CONTROLLER,
                    "the cluster is electing a controller; try again",
                ),
            });
        };
        self.check_best_informed(&image)?;
        let is_here = |node: NodeId| {
            node == me
                || image.members.get(&node).is_some_and(|it| self.links.to(it.store).is_some())
        };
        let (mut draft, mut counts) = (Draft::new(&image), [0; 3]);
        draft.edit_partitions(|_, _, partition| {
            let present: Nodes =
                partition.replicas.iter().copied().filter(|&node| is_here(node)).collect();
            let complete: Nodes =
                present.iter().copied().filter(|&node| partition.is_complete_on(node)).collect();
            counts[usize::from(complete.is_empty()) + usize::from(present.is_empty())] += 1;
            if !present.is_empty() {
                (partition.in_sync, partition.min_in_sync) = (Nodes::new(), 1);
                partition.eligible = if complete.is_empty() { present } else { complete };
            }
        });
        let absent: Vec<NodeId> =
            image.members.keys().copied().filter(|&node| !is_here(node)).collect();
        let names = absent.iter().map(NodeId::to_string).collect::<Vec<_>>().join(", ");
        let [whole, stale, gone] = counts;
        let notes = vec![
            format!("node {me} takes over the cluster, without these nodes: {names}"),
            format!("partitions in sync here, as far as these nodes last heard: {whole}; what the others took after that may be lost"),
            format!("partitions that had fallen behind here: {stale}; their latest records may be lost"),
            format!("partitions with no copy here: {gone}; they stay offline until a node that holds them returns"),
            "nodes that are only out of reach may run on and take writes; when they return, those records are set aside".to_owned(),
        ];
        if !only_asking {
            log::warn!("recovering the cluster without these nodes: {names}");
            draft.take_over(me, &absent);
            draft.image.mark.begun_by = None;
            self.raise_doubt(false, logs);
            self.begin_incarnation(me, draft, logs);
        }
        Ok(Done::Plan(Plan { moves: Vec::new(), notes }))
    }

    /// Of two nodes, the one without the vote cannot tell a dead peer from a cut cable, so it takes
    /// over only if the settings say so.
    pub(super) fn recover_unaided(&mut self, now: Duration, logs: &mut Logs) {
        let waited = self.leaderless_since.zip(self.settings.recover_after);
        let is_left_alone = |(me, image): (NodeId, &Image)| {
            let mut others = image.members.iter().filter(|&(&node, _)| node != me);
            image.members.len() == 2 && others.all(|(_, it)| self.links.to(it.store).is_none())
        };
        if waited.is_some_and(|(since, wait)| now >= since + wait)
            && self.view().is_some_and(is_left_alone)
        {
            let _ = self.recover(now, false, logs);
        }
    }

    /// Older metadata would drop later topics, and let replicas lead that have since fallen behind.
    fn check_best_informed(&self, image: &Image) -> Result<(), Refusal> {
        let own = self.quorum.as_ref().map(|quorum| quorum.tip());
        let linked = image.members.iter().filter(|(_, it)| self.links.to(it.store).is_some());
        let tips = linked
            .map(|(&node, member)| Some((self.links.progress_of(member.store)?.metadata, node)));
        let Some(tips) = tips.collect::<Option<Vec<_>>>() else {
            let message = "the nodes that are left are still meeting; try again";
            return Err(Refusal::new(ErrorCode::NOT_CONTROLLER, message));
        };
        match tips.into_iter().max().filter(|&(tip, _)| Some(tip) > own) {
            Some((_, node)) => Err(Refusal::new(
                ErrorCode::INVALID_REQUEST,
                format!(
                    "node {node} knows of later changes than this node; run `pipit cluster recover` against node {node}"
                ),
            )),
            None => Ok(()),
        }
    }

    /// A node that is back at once after a power cut looks like a clone until its old link falls
    /// silent. Meanwhile this node decides nothing.
    pub(super) fn called_a_clone(&mut self, now: Duration) {
        let since = self.called_clone.as_ref().map_or(now, |times| times.start);
        self.called_clone = Some(since..now);
        if now >= since + CLONE_PATIENCE {
            self.fail("this data folder is a clone of a node that is running; start this node on a blank folder, with a node.id of its own or none".to_owned());
        }
    }

    /// Makes `draft` the metadata, with this node as its only voter and nobody live.
    fn begin_incarnation(&mut self, me: NodeId, mut draft: Draft, logs: &mut Logs) {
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
            lineage: self.identity.lineage,
            cluster: self.identity.cluster,
            keyring: self.identity.keyring.take(),
            predecessor: Some(self.identity.store),
            known_members: other_addresses(quorum.image(), self.identity.node),
            ..Identity::new(self.identity.node, &mut self.rng)
        };
        quorum.erase(logs);
        self.joining = Joining::after(Some(self.identity.write(logs)));
        (self.controller, self.leaderless_since) = (None, None);
        self.touched.everything = true;
        self.links.close_all();
    }
}

impl Draft {
    fn take_over(&mut self, me: NodeId, absent: &[NodeId]) {
        for &node in absent {
            self.edit_member(node, |member| {
                if member.standing != Standing::Leaving {
                    member.standing = Standing::WrittenOff;
                }
            });
        }
        self.edit_member(me, |member| member.standing = Standing::Regular);
    }
}

/// The metadata for the incarnation that follows the only voter's loss of writes.
fn distrusting(image: &Image, voter: NodeId, store: StoreId) -> Draft {
    let mut draft = Draft::new(image);
    draft.edit_partitions(|_, _, partition| partition.distrust(voter));
    draft.image.mark.begun_by = Some(store);
    draft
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

/// Whether a later incarnation was begun unasked, for a store that is not this one's only voter.
pub fn is_usurped(image: &Image, later: ClusterMark) -> bool {
    let has_other_voter = |store| image.members.values().any(|it| it.is_voter && it.store != store);
    later.incarnation >> 32 <= (image.mark.incarnation >> 32) + 1
        && later.begun_by.is_some_and(has_other_voter)
}
