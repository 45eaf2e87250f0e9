//! The command line's producer, consumer and requests, since a gateway has no other client.
//!
//! The first two work on one topic, with one request in flight to each broker, and carry on through a
//! change of leader or coordinator. They have no transactions.

mod assignor;
mod cluster;
mod consumer;
mod coordinator;
mod groups;
mod manage;
mod member;
mod offsets;
mod producer;
mod retry;
mod security;
mod set_aside;
mod topics;

pub use cluster::Cluster;
pub use consumer::Consumer;
pub use coordinator::Coordinator;
pub use groups::{Group, Reader};
pub use member::Member;
pub use offsets::{Bounds, Positions, Start};
pub use producer::{Acks, Draft, Producer, Unsent};
pub use topics::{Disk, Layout, NewTopic, Place, Setting};
