//! The broker's side of `pipit cluster`, `user`, `uplink` and `status`.

use std::collections::BTreeMap;
use std::time::Duration;

use super::Broker;
use super::jobs::Task;
use super::topics::{invalid_request, verdict};
use crate::auth::Resource;
use crate::cluster::Standing;
use crate::status::Format;
use crate::wire::access::{Operation, UserEdit};
use crate::wire::ids::{NodeId, show_id};
use crate::wire::kafka::{ApiKey, ErrorCode, ManageRequest, ManageResponse, ReplyTo};
use crate::wire::lean::Gather;
use crate::wire::manage::{NodeStatus, Order, Plan, Question, Status};
use crate::wire::peer::{self, Done, Outcome, Refusal};
use crate::wire::secret::LinkKey;

/// Within the command line's own patience.
pub const TIMEOUT: Duration = Duration::from_secs(10);
const QUESTION_BYTES_MAX: usize = 1024;

impl Broker {
    pub(super) fn manage(&mut self, to: ReplyTo, request: &ManageRequest<'_>, body: &[u8]) {
        let question =
            Some(request.question).filter(|question| question.len() <= QUESTION_BYTES_MAX);
        let question = question.and_then(|question| serde_json::from_slice(question).ok());
        let item = match question.map(|question| self.check_question(to, question)) {
            Some(Ok(Question::Status)) => return self.answer_in_json(to, &self.status(to)),
            Some(Ok(Question::Uplink)) => return self.ask_for_census(to, Format::Uplink),
            Some(Ok(Question::Site { as_json })) => {
                return self.ask_for_census(to, if as_json { Format::Json } else { Format::Text });
            }
            Some(Ok(Question::SetAside { topic, from })) => {
                return match self.cluster.image().and_then(|image| image.topic_named(&topic)) {
                    Some((id, _)) => self.start(Task::Leaf(to, id, Box::new(from))),
                    None => self
                        .answer_with_leaf(to, Err(std::io::Error::other("there is no such topic"))),
                };
            }
            Some(Ok(Question::Users)) => return self.answer_in_json(to, &self.list_users()),
            Some(Ok(Question::Change { order: Order::Recover, only_asking })) => {
                let outcome = self.cluster.recover(self.clock.now, only_asking, &mut self.logs);
                return self.answer_manage(to, &outcome);
            }
            Some(Ok(Question::Change { order, only_asking })) => {
                Ok(peer::Request::Manage { order, only_asking })
            }
            Some(Ok(Question::SetAdmin { user, is_admin })) => {
                self.edit_user(to, &user, vec![UserEdit::Admin(is_admin)])
            }
            Some(Ok(Question::DeleteUser { user })) => self.delete_user(to, &user),
            Some(Ok(Question::ChangeSecret { key, only_asking })) => {
                self.change_secret(to, key, only_asking)
            }
            Some(Err(refusal)) => Err(refusal),
            None => invalid_request("the broker does not know this command; upgrade pipit there"),
        };
        self.call_controller(ApiKey::Manage, to, body, vec![item], TIMEOUT);
    }

    fn check_question(&self, to: ReplyTo, question: Question) -> Result<Question, Refusal> {
        let rights = self.rights(to);
        match &question {
            Question::SetAside { topic, .. } => {
                rights.require(Operation::Describe, Resource::Cluster)?;
                rights.require(Operation::Read, Resource::Topic(topic))?
            }
            Question::Status | Question::Users | Question::Uplink | Question::Site { .. } => {
                rights.require(Operation::Describe, Resource::Cluster)?
            }
            Question::Change { .. } | Question::DeleteUser { .. } | Question::SetAdmin { .. } => {
                rights.require(Operation::Alter, Resource::Cluster)?
            }
            Question::ChangeSecret { .. } if rights.is_admin() => {}
            Question::ChangeSecret { .. } => {
                return Err(Refusal::new(
                    ErrorCode::CLUSTER_AUTHORIZATION_FAILED,
                    "only an administrator may do that",
                ));
            }
        }
        Ok(question)
    }

    fn change_secret(
        &self,
        to: ReplyTo,
        next: LinkKey,
        only_asking: bool,
    ) -> Result<peer::Request, Refusal> {
        let is_private = self.connections.get(to.connection).is_some_and(|it| {
            let is_local = it.remote.is_loopback() || it.remote == it.local.ip();
            is_local || self.settings.auth.doors[it.session.door].has_tls
        });
        match self.cluster.link_keys().last() {
            None => invalid_request("this node has no cluster.secret, and stands alone"),
            Some(_) if !is_private => invalid_request(
                "the new secret has crossed the network in the clear; take another, on the gateway itself or over TLS",
            ),
            Some(&current) => Ok(peer::Request::ChangeSecret { current, next, only_asking }),
        }
    }

    fn ask_for_census(&mut self, to: ReplyTo, format: Format) {
        if !self.await_census(to, format) {
            let busy =
                Refusal::new(ErrorCode::NOT_CONTROLLER, "too many are asking for the status");
            self.answer_manage(to, &Err(busy));
        }
    }

    pub(super) fn answer_with_leaf(&mut self, to: ReplyTo, answer: std::io::Result<Vec<u8>>) {
        match answer {
            Ok(answer) => self.answer_with_json(to, &answer),
            Err(error) => {
                let message = format!("cannot read what was set aside: {error}");
                self.answer_manage(to, &Err(Refusal::new(ErrorCode::KAFKA_STORAGE_ERROR, message)))
            }
        }
    }

    fn answer_in_json(&mut self, to: ReplyTo, value: &impl serde::Serialize) {
        self.answer_with_json(to, &serde_json::to_vec(value).unwrap_or_default());
    }

    pub(super) fn answer_with_json(&mut self, to: ReplyTo, answer: &[u8]) {
        self.connections.reply(to, &ManageResponse { answer, ..Default::default() });
    }

    pub(super) fn answer_manage(&mut self, to: ReplyTo, outcome: &Outcome) {
        let (error_code, error_message) = verdict(outcome);
        match outcome {
            Ok(Done::Plan(plan)) => self.answer_in_json(to, plan),
            Ok(_) => self.answer_in_json(to, &Plan::default()),
            Err(_) => self
                .connections
                .reply(to, &ManageResponse { error_code, error_message, answer: &[] }),
        }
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
        let mut nodes: BTreeMap<NodeId, NodeStatus> = image.members.iter().map(node).gather();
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
            changing_secret: image.changing_secret(),
        })
    }
}
