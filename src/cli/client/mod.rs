//! A small blocking Kafka client for the command line, since a gateway has no other.
//!
//! It works on one topic, with one request in flight to each broker, and carries on through a
//! change of leader or coordinator. It has no TLS, SASL or transactions.

mod assignor;
mod cluster;
mod connection;
mod consumer;
mod manage;
mod member;
mod partitioner;
mod producer;
mod retry;

pub use cluster::Cluster;
pub use connection::Address;
pub use consumer::{Consumer, Positions, Start};
pub use member::Member;
pub use producer::{Acks, Producer, Unsent};
