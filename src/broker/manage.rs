//! The broker's side of `pipit cluster`.

use std::collections::BTreeMap;
use std::time::Duration;

use super::Broker;
use super::metadata::show_id;
use super::topics::verdict;
use crate::cluster::Standing;
use crate::wire::ids::NodeId;
use crate::wire::kafka::{ApiKey, ErrorCode, ManageRequest, ManageResponse, ReplyTo};
use crate::wire::manage::{NodeStatus, Order, Question, Status};
use crate::wire::peer::{self, Done, Outcome, Refusal};

/// Within the command line's own patience.
pub const TIMEOUT: Duration = Duration::from_secs(10);
const QUESTION_BYTES_MAX: usize = 1024;

impl Broker {
    pub(super) fn manage(&mut self, to: ReplyTo, request: &ManageRequest<'_>, body: &[u8]) {
        let question =
            Some(request.question).filter(|question| question.len() <= QUESTION_BYTES_MAX);
        let outcome = match question.and_then(|question| serde_json::from_slice(question).ok()) {
            Some(Question::Status) => {
                let answer = &serde_json::to_vec(&self.status(to)).unwrap_or_default();
                return self
                    .connections
                    .reply(to, &ManageResponse { answer, ..Default::default() });
            }
            Some(Question::Change { order: Order::Recover, only_asking }) => {
                self.cluster.recover(self.clock.now, only_asking, &mut self.logs)
            }
            Some(Question::Change { order, only_asking }) => {
                let items = vec![Ok(peer::Request::Manage { order, only_asking })];
                return self.call_controller(ApiKey::Manage, to, body, items, TIMEOUT);
            }
            _ => Err(Refusal::new(
                ErrorCode::INVALID_REQUEST,
                "the broker does not know this command; upgrade pipit there",
            )),
        };
        self.answer_manage(to, &outcome);
    }

    pub(super) fn answer_manage(&mut self, to: ReplyTo, outcome: &Outcome) {
        let answer = match outcome {
            Ok(Done::Plan(plan)) => &serde_json::to_vec(plan).unwrap_or_default(),
            _ => &[][..],
        };
        let (error_code, error_message) = verdict(outcome);
        self.connections.reply(to, &ManageResponse { error_code, error_message, answer });
    }

    fn status(&self, to: ReplyTo) -> Option<Status> {
        let (me, image) = self.cluster.view()?;
        // Without a controller nobody is fenced, and the links are all that there is to go by.
        let is_cut_off = self.cluster.controller_node().is_none();
        let node = |(&id, member): (&NodeId, &crate::cluster::Member)| {
            let address = self.address_of(to, id).map(|(host, port)| format!("{host}:{port}"));
            let is_linked = id == me || self.cluster.links.to(member.store).is_some();
            let live = if is_cut_off { is_linked } else { member.is_live };
            let (voter, witness, leaving) =
                (member.is_voter, member.is_witness, member.standing == Standing::Leaving);
            (id, NodeStatus { id, address, live, voter, witness, leaving, replicas: 0, leaders: 0 })
        };
        let mut nodes: BTreeMap<NodeId, NodeStatus> = image.members.iter().map(node).collect();
        let [mut offline, mut under_replicated, mut moving] = Default::default();
        for (log, _, partition) in image.partitions() {
            for id in &partition.replicas {
                nodes.entry(*id).and_modify(|node| {
                    node.replicas += 1;
                    node.leaders += usize::from(partition.leader == Some(*id));
                });
            }
            let is_live = |node: &NodeId| nodes.get(node).is_some_and(|node| node.live);
            let adding = partition.moving.as_ref().map_or(0, |moving| moving.adding().len());
            let copies = partition.in_sync.iter().filter(|node| is_live(node)).count();
            let lists: [(&mut Vec<String>, bool); 3] = [
                (&mut offline, !partition.leader.as_ref().is_some_and(is_live)),
                (&mut under_replicated, copies < partition.replicas.len() - adding),
                (&mut moving, partition.moving.is_some()),
            ];
            lists
                .into_iter()
                .for_each(|(list, belongs)| list.extend(belongs.then(|| image.describe(log))));
        }
        // Just after a start the metadata may be from before it, and show this node as it was then.
        nodes.entry(me).and_modify(|node| node.live = is_cut_off || self.cluster.is_registered());
        let (cluster_id, controller) = (show_id(image.mark.id), self.cluster.controller_node());
        Some(Status {
            cluster_id,
            node: me,
            controller,
            nodes: nodes.into_values().collect(),
            offline,
            under_replicated,
            moving,
        })
    }
}
