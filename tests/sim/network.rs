//! Peer links over a simulated network. As with TCP, frames arrive in order or not at all: those
//! sent into a partition wait for it to heal, and a node that lost power says nothing.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::net::SocketAddr;
use std::rc::Rc;

use pipit::cluster::{Closure, Lane, LinkId, LinkOutput};
use pipit::wire::secret::LinkKey;

use crate::world::{Run, World, ms};

/// One direction of a link.
#[derive(Clone)]
pub struct Wire {
    from: usize,
    to: (Run, LinkId),
    queue: Rc<RefCell<VecDeque<Frame>>>,
}

/// `None` is the end of the stream.
type Frame = (Lane, Option<Vec<u8>>);

impl World {
    pub fn link_output(&mut self, run @ Run(node, _): Run, output: LinkOutput) {
        match output {
            LinkOutput::Dial { link, address } => {
                let time = self.now + self.jitter(self.network_delay * 4);
                self.at_node(time, run, move |world| {
                    world.connect(run, link, address.parse().unwrap())
                });
            }
            LinkOutput::Send { link, lane, frame } => {
                self.note(&frame);
                if let Some(wire) = self.process(node).wires.get(&link).cloned() {
                    self.transmit(wire, lane, Some(frame.to_vec()));
                }
            }
            LinkOutput::Close(link) => self.hang_up(node, link),
        }
    }

    fn connect(&mut self, run @ Run(node, _): Run, link: LinkId, address: SocketAddr) {
        let is_open = |other: &usize| {
            !self.blocked.contains(&(node, *other)) && !self.blocked.contains(&(*other, node))
        };
        let is_awake = |other: &usize| self.nodes[*other].paused_until <= self.now;
        let target =
            self.running().into_iter().find(|&other| self.nodes[other].address == address.ip());
        let accepted = match target {
            Some(other) if !is_open(&other) || !is_awake(&other) => return,
            Some(other) => {
                self.common_key(node, other).ok_or(Closure::WrongSecret).and_then(|key| {
                    let far = self
                        .feed(other, |broker, now| broker.cluster_mut().link_accepted(now, key));
                    Ok((other, far.ok_or(Closure::Lost)?, key))
                })
            }
            None => Err(Closure::Lost),
        };
        let (other, far, key) = match accepted {
            Ok(accepted) => accepted,
            Err(closure) => {
                return self.feed(node, |broker, now| {
                    broker.cluster_mut().link_closed(now, link, closure)
                });
            }
        };
        let far_run = self.run_of(other).unwrap();
        self.process(node)
            .wires
            .insert(link, Wire { from: node, to: (far_run, far), queue: Rc::default() });
        self.process(other)
            .wires
            .insert(far, Wire { from: other, to: (run, link), queue: Rc::default() });
        self.feed(node, |broker, _| broker.cluster_mut().link_opened(link, key));
    }

    fn common_key(&mut self, dialler: usize, listener: usize) -> Option<LinkKey> {
        let [ours, theirs] =
            [dialler, listener].map(|it| self.process(it).broker.cluster().link_keys().clone());
        ours.into_iter().find(|key| theirs.contains(key))
    }

    pub fn hang_up(&mut self, node: usize, link: LinkId) {
        if let Some(wire) = self.process(node).wires.remove(&link) {
            self.transmit(wire, Lane::Bulk, None);
        }
    }

    fn transmit(&mut self, wire: Wire, lane: Lane, frame: Option<Vec<u8>>) {
        let mut queue = wire.queue.borrow_mut();
        // A control frame may overtake records that are still waiting at the sender.
        let overtaken = if lane == Lane::Control {
            queue.iter().rev().take_while(|(lane, _)| *lane == Lane::Bulk).count()
        } else {
            0
        };
        let place = queue.len() - self.rng.usize(..=overtaken);
        queue.insert(place, (lane, frame));
        let is_first = queue.len() == 1;
        drop(queue);
        if is_first {
            let time = self.now + self.jitter(self.network_delay);
            self.at_node(time, wire.to.0, |world| world.deliver(wire));
        }
    }

    fn deliver(&mut self, wire: Wire) {
        let (run @ Run(node, _), link) = wire.to;
        if !self.blocked.contains(&(wire.from, node)) {
            for (_, frame) in wire.queue.take() {
                match frame {
                    Some(frame) => {
                        self.feed(node, |broker, _| broker.peer_frame(link, frame.to_vec().into()))
                    }
                    None => self.feed(node, |broker, now| {
                        broker.cluster_mut().link_closed(now, link, Closure::Lost)
                    }),
                }
            }
        } else if self.process(node).wires.contains_key(&link) {
            self.at_node(self.now + ms(200), run, |world| world.deliver(wire));
        }
    }
}
