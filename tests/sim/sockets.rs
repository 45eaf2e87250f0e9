//! Clients' connections. Clients reach every running node, whatever divides the nodes themselves.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::net::{Ipv4Addr, SocketAddr};
use std::rc::Rc;
use std::time::Duration;

use pipit::broker::{ClientOutput, Frame, Offer};
use pipit::store::Pool;
use pipit::wire::kafka::Request;

use crate::world::{Run, World, frame_of, ms};

pub struct Socket {
    run: Run,
    connection: u64,
    /// Without their lengths.
    pub replies: VecDeque<Vec<u8>>,
    pub is_closed: bool,
    last_arrival: Duration,
    /// Events that a pause put off may run in any order, and requests may not.
    in_transit: Rc<RefCell<VecDeque<Vec<u8>>>>,
}

impl World {
    /// `None` if the node is down.
    pub fn open_socket(&mut self, node: usize) -> Option<u64> {
        let run = self.run_of(node).filter(|_| !self.nodes[node].is_hidden)?;
        let local = SocketAddr::new(self.nodes[node].address.into(), 9092);
        let connection = self.feed(node, |broker, _| {
            broker.client_connected(0, local, Ipv4Addr::new(192, 0, 2, 200).into())
        })?;
        self.next_socket += 1;
        let id = self.next_socket;
        self.process(node).connections.insert(connection, (id, VecDeque::new()));
        self.sockets.insert(
            id,
            Socket {
                run,
                connection,
                replies: VecDeque::new(),
                is_closed: false,
                last_arrival: self.now,
                in_transit: Rc::default(),
            },
        );
        Some(id)
    }

    fn arrive(&mut self, id: u64, action: impl FnOnce(&mut World, usize, u64) + 'static) {
        let time = self.now + self.jitter(self.network_delay);
        let socket = self.sockets.get_mut(&id).unwrap();
        socket.last_arrival = socket.last_arrival.max(time);
        let Socket { run, connection, last_arrival, .. } = *socket;
        self.at_node(last_arrival, run, move |world| action(world, run.0, connection));
    }

    /// Requests are sent in the newest version that still names topics by name.
    pub fn send<R: Request>(&mut self, id: u64, version: i16, request: &R) {
        self.send_frame(id, frame_of(version, request));
    }

    pub fn send_frame(&mut self, id: u64, frame: Vec<u8>) {
        let in_transit = self.sockets[&id].in_transit.clone();
        in_transit.borrow_mut().push_back(frame);
        self.arrive(id, move |world, node, connection| {
            if let Some((_, requests)) = world.process(node).connections.get_mut(&connection) {
                requests.extend(in_transit.borrow_mut().pop_front());
                if requests.len() == 1 {
                    world.offer_requests(node, connection);
                }
            }
        });
    }

    /// What was sent before may still be worked on, long after the client has given up on it.
    pub fn close_socket(&mut self, id: u64) {
        let linger = self.jitter(ms(3000));
        self.arrive(id, move |world, node, connection| {
            let run = world.run_of(node).unwrap();
            world.at_node(world.now + linger, run, move |world| {
                world.drop_connection(node, connection)
            });
        });
        self.sockets.remove(&id);
    }

    fn offer_requests(&mut self, node: usize, connection: u64) {
        while let Some(frame) = self
            .process(node)
            .connections
            .get_mut(&connection)
            .and_then(|(_, requests)| requests.pop_front())
        {
            let mut given = Frame::Given(Pool::default().copy(&frame), 0..frame.len());
            if self.feed(node, |broker, _| broker.offer_request(connection, &mut given)).unwrap()
                == Offer::Wait
            {
                return self
                    .process(node)
                    .connections
                    .get_mut(&connection)
                    .unwrap()
                    .1
                    .push_front(frame);
            }
        }
    }

    pub fn drop_connection(&mut self, node: usize, connection: u64) {
        if let Some((id, _)) = self.process(node).connections.remove(&connection) {
            self.feed(node, |broker, _| broker.client_closed(connection));
            self.sockets.entry(id).and_modify(|socket| socket.is_closed = true);
        }
    }

    pub fn client_output(&mut self, Run(node, _): Run, output: ClientOutput) {
        match output {
            ClientOutput::Reply(connection, frame) => {
                self.note(&frame);
                self.feed(node, |broker, _| broker.client_sent(connection, 1, frame.len()));
                if let Some(&(id, _)) = self.process(node).connections.get(&connection) {
                    self.sockets
                        .entry(id)
                        .and_modify(|socket| socket.replies.push_back(frame[4..].to_vec()));
                }
            }
            ClientOutput::Resume(connection) => self.offer_requests(node, connection),
            ClientOutput::Close(connection) => self.drop_connection(node, connection),
        }
    }
}
