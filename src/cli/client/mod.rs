//! The command line's producer, consumer and requests, since a gateway has no other client.
//!
//! It works on one topic, with one request in flight to each broker, and carries on through a
//! change of leader or coordinator. It has no transactions.

mod assignor;
mod cluster;
mod consumer;
mod manage;
mod member;
mod producer;
mod retry;
mod security;

pub use cluster::Cluster;
pub use consumer::{Consumer, Positions, Start};
pub use member::Member;
pub use producer::{Acks, Producer, Unsent};
