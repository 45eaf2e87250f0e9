//! How a simulated client finds its broker and talks to it: it asks any node for the way, and starts
//! over after an error, a closed connection or a long silence.

use std::time::Duration;

use pipit::wire::kafka::*;

use crate::world::{World, frame_of, ms, seconds};

const PATIENCE: Duration = seconds(4);
/// The newest versions that name topics by name.
pub const PRODUCE: i16 = 12;
pub const FETCH: i16 = 12;
pub const COMMIT: i16 = 8;
const METADATA: i16 = 12;
const FIND_COORDINATOR: i16 = 3;

pub enum Destination {
    Leader(&'static str, i32),
    Coordinator(String),
    Transactions(String),
}

pub struct Route {
    destination: Destination,
    socket: Option<u64>,
    node: Option<usize>,
    is_asking_the_way: bool,
    pub leader_epoch: i32,
    /// Old clients know nothing of epochs.
    pub minds_epochs: bool,
    pub in_flight: usize,
    heard_at: Duration,
    not_before: Duration,
}

pub enum News {
    Nothing,
    /// Connected; whatever was in flight before is lost.
    Arrived,
    Reply(Vec<u8>),
}

pub fn decode<'a, R: Response + Decode<'a>>(frame: &'a [u8], version: i16) -> R {
    read_response(frame, version).unwrap().1
}

impl Route {
    pub fn new(destination: Destination) -> Self {
        let zero = Duration::ZERO;
        Self {
            destination,
            socket: None,
            node: None,
            is_asking_the_way: false,
            leader_epoch: -1,
            minds_epochs: true,
            in_flight: 0,
            heard_at: zero,
            not_before: zero,
        }
    }

    pub fn is_open(&self) -> bool {
        self.socket.is_some() && !self.is_asking_the_way
    }

    /// The node that it is connected to, if it waits for no answer.
    pub fn idle_node(&self) -> Option<usize> {
        self.node.filter(|_| self.is_open() && self.in_flight == 0)
    }

    pub fn send<R: Request>(&mut self, world: &mut World, version: i16, request: &R) {
        self.send_frame(world, frame_of(version, request));
    }

    pub fn send_frame(&mut self, world: &mut World, frame: Vec<u8>) {
        if self.in_flight == 0 {
            self.heard_at = world.now;
        }
        self.in_flight += 1;
        world.send_frame(self.socket.unwrap(), frame);
    }

    pub fn start_over(&mut self, world: &mut World) {
        self.socket.take().into_iter().for_each(|socket| world.close_socket(socket));
        (self.in_flight, self.not_before) = (0, world.now + world.jitter(ms(200)));
    }

    pub fn poll(&mut self, world: &mut World) -> News {
        let Some(socket) = self.socket.map(|id| world.sockets.get_mut(&id).unwrap()) else {
            self.ask_the_way(world);
            return News::Nothing;
        };
        let Some(reply) = socket.replies.pop_front() else {
            if socket.is_closed || self.in_flight > 0 && world.now > self.heard_at + PATIENCE {
                self.start_over(world);
            }
            return News::Nothing;
        };
        (self.in_flight, self.heard_at) = (self.in_flight - 1, world.now);
        if !std::mem::take(&mut self.is_asking_the_way) {
            return News::Reply(reply);
        }
        self.start_over(world);
        self.node = self.read_the_way(&reply);
        self.socket = self.node.and_then(|node| world.open_socket(node));
        if self.socket.is_some() { News::Arrived } else { News::Nothing }
    }

    fn ask_the_way(&mut self, world: &mut World) {
        if world.now < self.not_before {
            return;
        }
        let node = world.rng.usize(..world.nodes.len());
        let Some(socket) = world.open_socket(node) else { return };
        (self.socket, self.is_asking_the_way, self.in_flight, self.heard_at) =
            (Some(socket), true, 1, world.now);
        match &self.destination {
            Destination::Leader(topic, _) => {
                let topics =
                    Some(vec![MetadataRequestTopic { name: Some(topic), ..Default::default() }]);
                world.send(
                    socket,
                    METADATA,
                    &MetadataRequest {
                        topics,
                        allow_auto_topic_creation: false,
                        ..Default::default()
                    },
                );
            }
            Destination::Coordinator(key) | Destination::Transactions(key) => {
                let key_type = matches!(self.destination, Destination::Transactions(_)).into();
                let request = FindCoordinatorRequest { key, key_type, ..Default::default() };
                world.send(socket, FIND_COORDINATOR, &request)
            }
        }
    }

    fn read_the_way(&mut self, reply: &[u8]) -> Option<usize> {
        let node = match self.destination {
            Destination::Leader(_, partition) => {
                let response: MetadataResponse<'_> = decode(reply, METADATA);
                let partition = response.topics[0].partitions.get(partition as usize)?;
                // Like real clients, it does not go back to a leader that it knows to be replaced.
                if partition.leader_epoch < self.leader_epoch && self.minds_epochs {
                    return None;
                }
                self.leader_epoch = partition.leader_epoch;
                partition.leader_id
            }
            Destination::Coordinator(_) | Destination::Transactions(_) => {
                decode::<FindCoordinatorResponse<'_>>(reply, FIND_COORDINATOR).node_id
            }
        };
        usize::try_from(node).ok()
    }
}
