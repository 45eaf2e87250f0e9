//! What people do to a site: give orders, add gateways and swap cards. And what time does to cards.

use pipit::wire::ids::NodeId;
use pipit::wire::kafka::*;
use pipit::wire::manage::{Order, Question};

use crate::card::Card;
use crate::history::Place;
use crate::route::decode;
use crate::site::Site;
use crate::world::PEER_PORT;

/// The kinds of file in a data folder, by how their names end.
pub const FILES: [&str; 6] =
    ["checkpoint.a", "checkpoint.b", "journal", ".log", ".index", "reserve"];

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Damage {
    Zeroed,
    Truncated,
    Deleted,
    Flipped,
}

pub const DAMAGES: [Damage; 4] =
    [Damage::Zeroed, Damage::Truncated, Damage::Deleted, Damage::Flipped];

impl Site {
    /// Does not wait for the answer, which may never come.
    pub fn tell<R: Request>(&mut self, node: usize, version: i16, request: &R) {
        if let Some(socket) = self.world.open_socket(node) {
            self.world.send(socket, version, request);
            self.world.close_socket(socket);
        }
    }

    pub fn order(&mut self, node: usize, order: Order) {
        if let Order::Remove(NodeId(id)) = order {
            self.unwanted.insert(id as usize);
        }
        let question =
            &serde_json::to_vec(&Question::Change { order, only_asking: false }).unwrap();
        self.tell(node, 0, &ManageRequest { question });
    }

    /// Gives the refusal, if there is one.
    pub fn order_and_wait(&mut self, node: usize, order: Order) -> Option<String> {
        let question =
            &serde_json::to_vec(&Question::Change { order, only_asking: false }).unwrap();
        let reply = self.ask(node, 0, &ManageRequest { question });
        decode::<ManageResponse<'_>>(&reply, 0).error_message.map(String::from)
    }

    /// `None` cancels a move.
    pub fn reassign(
        &mut self,
        node: usize,
        (name, partition_index): Place,
        replicas: Option<Vec<i32>>,
    ) {
        let topics = vec![ReassignableTopic {
            name,
            partitions: vec![ReassignablePartition { partition_index, replicas }],
        }];
        self.tell(node, 0, &AlterPartitionReassignmentsRequest { topics, ..Default::default() });
    }

    pub fn add_gateway(&mut self) -> usize {
        let node = self.world.add_node();
        self.world.nodes[node].settings.replicas = self.world.nodes[0].settings.replicas;
        self.world.start(node);
        node
    }

    /// Switches a node off, and gives it a blank card that is set up to join.
    pub fn swap_card(&mut self, node: usize) {
        self.world.cut_power(node);
        let seeds =
            self.world.nodes.iter().map(|node| format!("{}:{PEER_PORT}", node.address)).collect();
        let (card, node) = (Card::new(self.world.rng.u64(..)), &mut self.world.nodes[node]);
        (node.card, node.settings.cluster.may_found, node.settings.cluster.seeds) =
            (card, false, seeds);
    }

    /// Hits one file of that kind, if the node has any.
    pub fn damage(&mut self, node: usize, kind: &str, damage: Damage) {
        let (rng, mut card) = (&mut self.world.rng, self.world.nodes[node].card.state());
        let files = card.files().into_iter().filter(|path| path.ends_with(kind));
        let Some(path) = rng.choice(files.collect::<Vec<_>>()) else { return };
        log::debug!("{path} on node {node} is {damage:?}");
        match damage {
            Damage::Zeroed => card.rot(&path, |bytes| bytes.fill(0)),
            Damage::Truncated => card.rot(&path, |bytes| bytes.truncate(rng.usize(..=bytes.len()))),
            Damage::Deleted => card.lose_file(&path),
            Damage::Flipped => card.rot(&path, |bytes| {
                let written: Vec<usize> = (0..bytes.len()).filter(|&at| bytes[at] != 0).collect();
                rng.choice(written).into_iter().for_each(|at| bytes[at] ^= 1 << rng.u8(..8));
            }),
        }
    }

    /// Spoils the journal's latest frame, which then passes for a write that was cut short.
    pub fn lose_last_frame(&mut self, node: usize) {
        self.world.nodes[node].card.state().rot("journal", |bytes| {
            let sequence = |page: &[u8]| u64::from_le_bytes(*page.first_chunk().unwrap());
            let frames = bytes.chunks_mut(4096).filter(|page| sequence(page) < 1 << 16);
            frames.max_by_key(|page| sequence(page)).unwrap()[30] ^= 1;
        });
    }

    /// Nothing gets to or from these nodes, but for clients and each other.
    pub fn isolate(&mut self, nodes: &[usize]) {
        for other in (0..self.world.nodes.len()).filter(|other| !nodes.contains(other)) {
            self.world
                .blocked
                .extend(nodes.iter().flat_map(|&node| [(node, other), (other, node)]));
        }
    }
}
