//! A small blocking Kafka client for the command line, since a gateway has no other.
//!
//! It works on one topic, with one request in flight to each broker, and carries on through a
//! change of leader or coordinator. It has no transactions.

mod assignor;
mod cluster;
mod connection;
mod consumer;
mod login;
mod manage;
mod member;
mod partitioner;
mod producer;
mod retry;
mod security;
mod stream;

pub use cluster::Cluster;
pub use connection::{Access, Address};
pub use consumer::{Consumer, Positions, Start};
pub use login::{Login, Mechanism};
pub use member::Member;
pub use producer::{Acks, Producer, Unsent};
