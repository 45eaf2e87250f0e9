//! What an operator can ask of the controller: to rebalance, to remove a node, and to change a
//! topic's replication factor. Each is planned first, and refused or started as a whole.

use super::draft::Draft;
use super::image::{Image, Standing};
use super::placement::Placement;
use super::rebirth::EPOCH_LEAP;
use super::topics::{Limits, check_factor, check_fullest};
use crate::wire::ids::{LogId, NodeId};
use crate::wire::kafka::ErrorCode;
use crate::wire::lean::sort_few;
use crate::wire::manage::{Move, Order, Plan};
use crate::wire::peer::{Done, Nodes, Outcome, Refusal};

type Targets = Vec<(LogId, Nodes)>;

fn refuse<T>(message: String) -> Result<T, Refusal> {
    Err(Refusal::new(ErrorCode::INVALID_REQUEST, message))
}

/// New replicas for the partitions that are still meant for a node that is leaving.
fn evacuation(image: &Image) -> Targets {
    let is_leaving =
        |node: &NodeId| image.members.get(node).is_some_and(|it| it.standing == Standing::Leaving);
    let mut placement = None;
    let stranded =
        image.partitions().filter(|(.., partition)| partition.target().iter().any(is_leaving));
    let replace = |(log, _, partition): (LogId, _, &super::Partition)| {
        let (placement, mut target) =
            (placement.get_or_insert_with(|| Placement::of(image)), partition.target().clone());
        placement.edit(&mut target, |placement, target| {
            while let Some(rank) = target.iter().position(is_leaving) {
                match placement.emptiest_besides(target) {
                    Some(node) => target[rank] = node,
                    None => _ = target.remove(rank),
                }
            }
        });
        (log, target)
    };
    stranded.map(replace).filter(|(_, target)| !target.is_empty()).collect()
}

fn check_none_offline(image: &Image, node: NodeId) -> Result<(), Refusal> {
    if let Some((log, ..)) =
        image.partitions().find(|(.., it)| it.leader.is_none() && it.replicas.contains(&node))
    {
        return refuse(format!(
            "node {node} holds {}, whose only complete copies are on nodes that are down; start one of them, or pass --abandon to give those records up",
            image.describe(log)
        ));
    }
    Ok(())
}

impl Draft {
    pub fn manage(&mut self, order: &Order, only_asking: bool, limits: &Limits) -> Outcome {
        let before = Placement::of(&self.image);
        self.attempt(only_asking, |draft| {
            let mut plan = Plan::default();
            let targets = match order {
                Order::Rebalance => Placement::of(&draft.image).rebalance(&draft.image),
                Order::Remove(node) => {
                    check_none_offline(&draft.image, *node)?;
                    draft.plan_removal(*node, &mut plan.notes)?
                }
                Order::Abandon(node) => {
                    draft.abandon(*node, &mut plan.notes)?;
                    draft.plan_removal(*node, &mut plan.notes)?
                }
                Order::Keep(node) => draft.plan_stay(*node, &mut plan.notes)?,
                Order::Replicas { topic, count } => {
                    draft.plan_factor(topic, usize::from(*count), &mut plan.notes)?
                }
                Order::Recover => {
                    return refuse(
                        "the cluster has a controller, and needs no recovery".to_owned(),
                    );
                }
            };
            for (log, target) in targets {
                let from =
                    draft.image.partition(log).map(|it| it.target().to_vec()).unwrap_or_default();
                plan.moves.push(Move {
                    partition: draft.image.describe(log),
                    from,
                    to: target.to_vec(),
                });
                draft.move_partition(log, &target)?;
            }
            let shrunk = plan.moves.iter().filter(|it| it.to.len() < it.from.len()).count();
            plan.notes.extend((shrunk > 0).then(|| {
                format!(
                    "partitions that will have fewer replicas, and survive fewer failures: {shrunk}"
                )
            }));
            check_fullest(&before, &Placement::of(&draft.image), limits)?;
            Ok(Done::Plan(plan))
        })
    }

    fn plan_removal(&mut self, node: NodeId, notes: &mut Vec<String>) -> Result<Targets, Refusal> {
        let image = &self.image;
        if !image.members.contains_key(&node) {
            return refuse(format!(
                "the cluster has no node {node}; `pipit cluster status` lists them"
            ));
        }
        if image.brokers().all(|other| other == node) {
            return refuse(format!("node {node} is the only broker; add another first"));
        }
        if image.brokers().all(|other| other == node || !image.is_live(other)) {
            return refuse(format!(
                "every broker but node {node} is down; start one, or add another first"
            ));
        }
        notes.push(format!(
            "node {node} leaves the cluster for good, and cannot return with its data folder"
        ));
        notes.extend((image.uplink.forwarder == Some(node)).then(|| {
            "it is the uplink's forwarder; unless another node has [uplink] in its settings, forwarding ends, and what is unsent expires like other records".to_owned()
        }));
        let could_fail_over = image.voters_wanted() > 1;
        self.edit_member(node, |member| member.standing = Standing::Leaving);
        if could_fail_over && self.image.voters_wanted() == 1 {
            notes.push("the two nodes that are left will have one voter, and stop taking writes if it fails".to_owned());
        }
        Ok(evacuation(&self.image))
    }

    /// Lets running brokers lead the partitions that depend on that node, with whatever they hold.
    fn abandon(&mut self, node: NodeId, notes: &mut Vec<String>) -> Result<(), Refusal> {
        if self.image.is_live(node) {
            return refuse(format!(
                "node {node} is running, so nothing need be given up; leave out --abandon"
            ));
        }
        let (mut placement, mut names, mut waiting) = (Placement::of(&self.image), Vec::new(), 0);
        let stranded = self
            .image
            .partitions()
            .filter(|(.., it)| it.leader.is_none() && it.replicas.contains(&node));
        for (log, mut partition) in
            stranded.map(|(log, _, it)| (log, it.clone())).collect::<Vec<_>>()
        {
            if partition.eligible.iter().any(|&other| other != node) {
                partition.distrust(node);
                self.set_partition(log, partition);
                waiting += 1;
                continue;
            }
            let holder = partition.replicas.iter().copied().find(|&it| self.image.is_live(it));
            let newcomer = placement.emptiest_besides(&partition.replicas);
            let Some(heir) = holder.or(newcomer).filter(|&it| self.image.is_live(it)) else {
                continue;
            };
            if holder.is_none() {
                partition.moving = None;
                placement.edit(&mut partition.replicas, |_, replicas| {
                    replicas.iter_mut().filter(|it| **it == node).for_each(|it| *it = heir)
                });
            }
            partition.eligible.clear();
            // A replica that returns with more then sets it aside, and does not discard it.
            partition.leader_epoch = partition.leader_epoch.saturating_add(EPOCH_LEAP);
            partition.hand_to(Some(heir));
            self.set_partition(log, partition);
            names.push(self.image.describe(log));
        }
        notes.extend((waiting > 0).then(|| {
            format!("partitions that wait for another node that is down, and has all their records: {waiting}")
        }))
        ;
        if !names.is_empty() {
            notes.push(format!("records that no running node holds are lost, and their offsets are used again, in: {}", names.join(", ")));
        }
        Ok(())
    }

    /// Calls a removal off, with the moves away from that node that are not done.
    fn plan_stay(&mut self, node: NodeId, notes: &mut Vec<String>) -> Result<Targets, Refusal> {
        if self.image.members.get(&node).is_none_or(|it| it.standing != Standing::Leaving) {
            return refuse(format!("node {node} is not being removed; see `pipit cluster status`"));
        }
        notes.push(format!("node {node} stays in the cluster"));
        self.edit_member(node, |member| member.standing = Standing::Regular);
        let way_back = |(log, _, partition): (LogId, _, &super::Partition)| {
            let moving = partition.moving.as_ref()?;
            let leaves_it = moving.origin.contains(&node) && !moving.target.contains(&node);
            leaves_it.then(|| (log, moving.origin.clone()))
        };
        Ok(self.image.partitions().filter_map(way_back).collect())
    }

    fn plan_factor(
        &mut self,
        name: &str,
        factor: usize,
        notes: &mut Vec<String>,
    ) -> Result<Targets, Refusal> {
        let Some((id, topic)) = self.image.topic_named(name) else {
            return Err(Refusal::new(
                ErrorCode::UNKNOWN_TOPIC_OR_PARTITION,
                format!("there is no topic {name:?}"),
            ));
        };
        let (mut placement, mut targets) = (Placement::of(&self.image), Vec::new());
        check_factor(factor, placement.brokers())?;
        for (log, partition) in topic.logs(id).zip(&topic.partitions) {
            let mut target = partition.target().clone();
            placement.edit(&mut target, |placement, target| {
                while target.len() < factor
                    && let Some(node) = placement.emptiest_besides(target)
                {
                    let _ = target.push(node);
                }
                // The preferred leader goes last, unless it is out of sync.
                let worth = |&rank: &usize| {
                    (
                        partition.in_sync.contains(&target[rank]),
                        rank == 0,
                        usize::MAX - placement.replicas_on(target[rank]),
                    )
                };
                let mut ranks: Vec<usize> = (0..target.len()).collect();
                sort_few(&mut ranks, |rank| std::cmp::Reverse(worth(rank)));
                ranks.truncate(factor);
                ranks.sort_unstable();
                *target = ranks.iter().map(|&rank| target[rank]).collect();
            });
            targets.extend((target != *partition.target()).then_some((log, target)));
        }
        if topic.follows_default_factor {
            notes.push(format!("topic {name:?} will no longer gain replicas as brokers join"));
        }
        self.fix_factor(id);
        Ok(targets)
    }

    /// Moves on whatever has become possible, down to dropping a member that holds nothing more.
    pub fn advance_orders(&mut self, controller: NodeId) {
        self.edit_partitions(|_, topic, partition| partition.advance(topic));
        let leaving =
            self.image.members.iter().filter(|(_, member)| member.standing == Standing::Leaving);
        let leaving: Vec<(NodeId, bool)> =
            leaving.map(|(&node, member)| (node, member.is_voter)).collect();
        if leaving.is_empty() {
            return;
        }
        for (log, target) in evacuation(&self.image) {
            // One that has too many replicas just now gets its turn when its move is done.
            let _ = self.move_partition(log, &target);
        }
        let holds_any = |node| self.image.partitions().any(|(.., it)| it.replicas.contains(&node));
        if let Some(&(node, _)) =
            leaving.iter().find(|&&(node, votes)| !votes && node != controller && !holds_any(node))
        {
            log::info!("node {node} is removed from the cluster");
            self.remove_member(node);
        }
    }
}
