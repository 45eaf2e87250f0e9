//! Changes that the controller is about to propose, and the metadata as it would be after them.

use super::image::{Change, Image, Member, Partition, Topic, Touched};
use crate::wire::ids::{LogId, NodeId};
use crate::wire::peer::Outcome;

pub struct Draft {
    pub image: Image,
    pub changes: Vec<Change>,
    /// Whether the quorum's membership changes. Raft allows one such change at a time.
    pub reconfigures: bool,
}

impl Draft {
    pub fn new(image: &Image) -> Self {
        Self { image: image.clone(), changes: Vec::new(), reconfigures: false }
    }

    pub fn apply(&mut self, change: Change) {
        self.image.apply(change.clone(), &mut Touched::default());
        self.changes.push(change);
    }

    /// Keeps what `work` changes only if it succeeds, and was not just a question.
    pub fn attempt(
        &mut self,
        only_asking: bool,
        work: impl FnOnce(&mut Self) -> Outcome,
    ) -> Outcome {
        let mut trial = Self::new(&self.image);
        let done = work(&mut trial)?;
        if !only_asking {
            self.changes.append(&mut trial.changes);
            (self.image, self.reconfigures) =
                (trial.image, self.reconfigures || trial.reconfigures);
        }
        Ok(done)
    }

    pub fn remove_member(&mut self, node: NodeId) {
        self.reconfigures = true;
        self.apply(Change::Member(node, None));
    }

    pub fn set_member(&mut self, node: NodeId, member: Member) {
        let old = self.image.members.get(&node);
        self.reconfigures |=
            old.is_none_or(|old| (old.store, old.is_voter) != (member.store, member.is_voter));
        self.apply(Change::Member(node, Some(Box::new(member))));
    }

    pub fn edit_member(&mut self, node: NodeId, edit: impl FnOnce(&mut Member)) {
        if let Some(mut member) = self.image.members.get(&node).cloned() {
            edit(&mut member);
            self.set_member(node, member);
        }
    }

    pub fn set_partition(&mut self, log: LogId, mut partition: Partition) {
        partition.version = partition.version.wrapping_add(1);
        self.apply(Change::Partition(log, partition));
    }

    /// Offers every partition to `edit`, and keeps those that it changes.
    pub fn edit_partitions(&mut self, mut edit: impl FnMut(&Image, &Topic, &mut Partition)) {
        let edited = self.image.partitions().filter_map(|(log, topic, old)| {
            let mut partition = old.clone();
            edit(&self.image, topic, &mut partition);
            (partition != *old).then_some((log, partition))
        });
        for (log, partition) in edited.collect::<Vec<_>>() {
            self.set_partition(log, partition);
        }
    }
}
