//! What an operator can ask of the controller: to rebalance, to remove a node, and to change a
//! topic's replication factor. Each is planned first, and refused or started as a whole.

use super::draft::Draft;
use super::image::{Image, Standing};
use super::placement::Placement;
use super::topics::{Limits, check_factor, check_fullest};
use crate::wire::ids::{LogId, NodeId};
use crate::wire::kafka::ErrorCode;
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

impl Draft {
    pub fn manage(&mut self, order: &Order, only_asking: bool, limits: &Limits) -> Outcome {
        let before = Placement::of(&self.image);
        self.attempt(only_asking, |draft| {
            let mut plan = Plan::default();
            let targets = match order {
                Order::Rebalance => Placement::of(&draft.image).rebalance(&draft.image),
                Order::Remove(node) => draft.plan_removal(*node, &mut plan.notes)?,
                Order::Replicas { topic, count } => {
                    draft.plan_factor(topic, usize::from(*count))?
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
        if let Some((log, ..)) =
            image.partitions().find(|(.., it)| it.leader.is_none() && it.replicas.contains(&node))
        {
            return refuse(format!(
                "node {node} holds {}, whose only complete copies are on nodes that are down; start one of them, or delete that topic first",
                image.describe(log)
            ));
        }
        notes.push(format!(
            "node {node} leaves the cluster for good, and cannot return with its data folder"
        ));
        self.edit_member(node, |member| member.standing = Standing::Leaving);
        Ok(evacuation(&self.image))
    }

    fn plan_factor(&mut self, name: &str, factor: usize) -> Result<Targets, Refusal> {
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
                ranks.sort_by_key(|rank| std::cmp::Reverse(worth(rank)));
                ranks.truncate(factor);
                ranks.sort_unstable();
                *target = ranks.iter().map(|&rank| target[rank]).collect();
            });
            targets.extend((target != *partition.target()).then_some((log, target)));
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
