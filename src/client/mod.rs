//! What the command line and the uplink share of a Kafka client: connections, logins, and finding
//! a partition's leader.
//!
//! It is blocking code over a [`Network`], which the runtime and the simulator each supply.

mod brokers;
mod connection;
mod failure;
mod login;
mod network;
mod partitioner;
mod setback;

pub use brokers::{Brokers, Topic};
pub use connection::{Access, Connection, REPLY_TIMEOUT};
pub use failure::{Exit, Failure};
pub use login::Login;
pub use network::{Address, Network, Stream, Terms, is_closure};
pub use partitioner::partition_for_key;
pub use setback::{Setback, harmless, worse};
